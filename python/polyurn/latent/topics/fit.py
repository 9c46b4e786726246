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
from polyurn.latent.topics.modes import TIE, Problem, search
from polyurn.latent.topics.posterior import COLUMNS, Plan, entries, matrix, warn_if_poor
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of

_KEPT_DRAWS = 200
_FEWEST_KEPT_DRAWS = 50
_MOST_KEPT_NUMBERS = 20_000_000
# A mode that the chains visit has about 5% of its θ outside the intervals, at the very most.
_UNVISITED = 0.1


@analysis
def topics(
    study: Study,
    topics: int,
    *,
    alpha: float = 0.8,
    gamma: float = 0.5,
    starts: int = 16,
    chains: int = 4,
    ess: int = 400,
    max_sweeps: int = 100_000,
    replicates: int = 100,
    by: str | None = None,
    seed: Seed = 0,
    threads: Threads = None,
    executor: Workers = None,
    progress: Progress = True,
) -> TopicModel:
    """Describe each sample as a mixture of communities, or topics, with intervals.

    This is latent Dirichlet allocation as Jeganathan and Holmes (2021) use it. Its posterior has far-apart
    modes, so the best is searched for first, and chains of Hamiltonian Monte Carlo then start around it.

    Args:
        study: The counts.
        topics: The number of topics; choose_topics helps to choose it.
        alpha: The Dirichlet prior of each sample's topic proportions, θ. Less means fewer topics in a sample.
        gamma: The Dirichlet prior of each topic's feature proportions, β.
        starts: The independent starts of the search.
        chains: The number of chains.
        ess: The effective sample size that the chains run until, for 95% of θ.
        max_sweeps: The passes over the table after which a chain stops, mixed or not.
        replicates: The tables to simulate for the predictive check; 0 leaves it out.
        by: The column of the sample table that groups the samples in plots.

    >>> import polyurn as pu
    >>> model = pu.topics(pu.example(), 2, starts=2, ess=100)
    >>> model.theta.shape, model.beta.shape
    ((16, 2), (2, 300))
    """
    problem, plan = Problem.of(study, topics, alpha, gamma), Plan(chains, ess, max_sweeps)
    check_number("starts", starts, 1, 10_000, whole=True)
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
    options = {"alpha": alpha, "gamma": gamma, "starts": starts, "chains": chains, "ess": ess}
    return TopicModel(
        table,
        settings_of("topics", topics=topics, **options, max_sweeps=max_sweeps, replicates=replicates, by=by, seed=seed),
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
