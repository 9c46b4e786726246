"""`pu.topics`: which communities the samples are mixtures of."""

from __future__ import annotations

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.base.arrays import Floats, require_memory
from polyurn.base.errors import ConvergenceWarning, check_number, counted, warn
from polyurn.base.executors import Workers
from polyurn.base.running import Progress, Seed, Threads, running
from polyurn.data.labels import feature_columns
from polyurn.data.study import Study
from polyurn.design.variables import as_groups, complete_column
from polyurn.latent.topics.check import predictive_check
from polyurn.latent.topics.model import TopicModel
from polyurn.latent.topics.modes import TIE, TopicProblem, search
from polyurn.latent.topics.options import Alpha, Chains, Ess, Gamma, MaxSweeps, PlotGroups, Starts
from polyurn.latent.topics.posterior import COLUMNS, SamplingPlan, entries, matrix, warn_if_poor
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of

# Bounds on the size of a result: the draws that it keeps take up to 80 MB, unless that leaves too few.
_KEPT_DRAWS = 200
_FEWEST_KEPT_DRAWS = 50
_MOST_KEPT_NUMBERS = 20_000_000
# A mode that the chains visit has about 5% of its θ outside the intervals, at the very most. Twice that is a judgement.
_UNVISITED = 0.1


@analysis
def topics(
    study: Study,
    topics: int,
    *,
    alpha: Alpha = 0.8,
    gamma: Gamma = 0.5,
    starts: Starts = 16,
    chains: Chains = 4,
    ess: Ess = 400,
    max_sweeps: MaxSweeps = 100_000,
    replicates: int = 100,
    by: PlotGroups = None,
    seed: Seed = 0,
    threads: Threads = None,
    executor: Workers = None,
    progress: Progress = True,
) -> TopicModel:
    """Describe each sample as a mixture of communities, or topics, with intervals.

    This is latent Dirichlet allocation as Jeganathan and Holmes (2021) use it: a sample's reads are
    y ~ Multinomial(depth, θβ), with θ ~ Dirichlet(alpha) for each sample and β ~ Dirichlet(gamma) for each topic. The
    posterior has far-apart modes, so the best is searched for first, and chains of Hamiltonian Monte Carlo then start
    around it.

    Args:
        study: The counts.
        topics: The number of topics; choose_topics helps to choose it.
        replicates: The tables to simulate for the predictive check; 0 leaves it out.

    >>> import polyurn as pu
    >>> model = pu.topics(pu.example(), 2, starts=2, ess=100)
    >>> model.theta.shape, model.beta.shape
    ((16, 2), (2, 300))
    """
    problem, plan = TopicProblem.of(study, topics, alpha, gamma), SamplingPlan(chains, ess, max_sweeps)
    if replicates != 0:
        check_number("replicates, unless it is 0,", replicates, 40, 100_000, whole=True)
    if by is not None:
        as_groups(complete_column(study.samples, by))
    (features, samples), size = study.shape, sum(study.shape) * topics
    require_memory(4 * (size * (starts + 100 * chains) + samples * topics * 4 * ess), "This topic model")
    kept = min(max(_MOST_KEPT_NUMBERS // size, _FEWEST_KEPT_DRAWS), _KEPT_DRAWS)
    with running(seed, threads, progress) as run:
        found = search(problem, starts, executor, run)
        posterior = _core.topic_posterior(problem, found.best.amounts.ravel(), plan, kept, run)
        draws = posterior["draws"].reshape(-1, samples + features, topics)
        thetas, betas = draws[:, :samples].copy(), draws[:, samples:].transpose(0, 2, 1).copy()
        check = predictive_check(study, thetas, betas, replicates, run) if replicates else None

    table = entries(posterior, pl.DataFrame({"sample": study.sample_ids}), topics)
    profiles = entries(posterior, feature_columns(study.taxonomy, [*COLUMNS, "topic", "note"]), topics, samples)
    modes = found.table(study.sample_ids, (matrix(table, "lower"), matrix(table, "upper")))
    warn_if_poor(table, profiles, plan)
    _warn_about_modes(modes, found.found, starts)
    return TopicModel(
        table,
        settings_of("topics"),
        profiles=profiles,
        modes=modes,
        found=found.found,
        check=check,
        agreement=_agreement(posterior["chain_means"].reshape(chains, samples, topics)),
        theta_draws=thetas,
        beta_draws=betas,
        effort={
            "search_sweeps": found.sweeps,
            "sampler_sweeps": posterior["sweeps"],
            "draws": posterior["length"] * chains,
            "acceptance": posterior["acceptance"],
        },
        study=study,
    )


def _agreement(chain_means: Floats) -> Floats:
    """For each topic, the weakest correlation over the samples between two chains' means of θ."""
    centred = chain_means - chain_means.mean(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        scaled = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    return np.asarray(np.einsum("asK,bsK->abK", scaled, scaled).min(axis=(0, 1)))


def _warn_about_modes(modes: pl.DataFrame, found: int, starts: int) -> None:
    close = (modes["below_best"].to_numpy() < TIE) & (modes["outside_intervals"].to_numpy() > _UNVISITED)
    if close[1:].any():
        problem = (
            "Another mode fits as well as the best with other topics, and the intervals leave it out. "
            "Look at the table of modes, and fit fewer topics if you need one answer."
        )
    elif found < min(2, starts):
        problem = (
            f"The best mode was reached by {found} of {counted(starts, 'start')}, so a better one may exist. "
            "Raise starts, or fit fewer topics."
        )
    else:
        return
    warn(problem, ConvergenceWarning)
