"""`pu.bayesian_ordination`: an ordination with credible regions, from the factor model of Ren et al. 2017."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias, cast, get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polyurn import _core
from polyurn.base.arrays import Floats, sparse, sparse_parts
from polyurn.base.errors import ConvergenceWarning, InputError, check_choice, check_number, warn
from polyurn.base.options import Bounds, Option, ShellForm
from polyurn.base.running import Progress, Run, Seed, Threads, running
from polyurn.community.metrics import DEPTH_SENSITIVE, TREE_BASED
from polyurn.data.ids import wide_frame
from polyurn.data.study import Study, require_study
from polyurn.latent.ordination.consensus import (
    MOST_DRAWS,
    ConsensusOrdination,
    check_ordination,
    distances_of,
    ensemble_fields,
)
from polyurn.latent.ordination.distatis import distatis, most_held
from polyurn.latent.ordination.options import AxisCount, Color, Level, Squared
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of
from polyurn.stats.convergence import GREATEST_R_HAT, mixing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Metric: TypeAlias = Literal[
    "bray_curtis", "euclidean", "chi_square", "weighted_unifrac", "wasserstein", "dpcoa", "correlation"
]
_Draw: TypeAlias = tuple[NDArray[np.float32], Floats, Floats, list[float]]

# The defaults are judgements that trade time against mixing, and the warning says when they fall short.
_SWEEPS, _LARGE_TABLE_SWEEPS, _LARGE_TABLE_CELLS = 4000, 2000, 50_000
_MOST_DEFAULT_FACTORS = 100
# Below this, a mean is uncertain by more than a tenth of its standard deviation.
_LEAST_ESS = 100
# These set only the memory in use, and how often progress is reported.
_BATCH_BYTES, _MOST_DRAWS_A_BATCH, _WARMUP_STAGES = 32e6, 25, 10


@dataclass(frozen=True, eq=False, repr=False)
class BayesianOrdination(ConsensusOrdination):
    """A `ConsensusOrdination` of posterior draws, whose regions are credible regions.

    Attributes:
        table: Each `sample`'s scores, with the least `ess` and the greatest `r_hat` among them.
        draws: Draws × samples × axes, with the first draw of each chain, then the second of each, and so on.
        proportions: Samples × features: the posterior mean of each sample's composition.
        correlation: Samples × samples: the posterior mean of the correlation between their latent values.
        mixing: The `ess` and `r_hat` of each axis at its worst sample, and of that correlation's first eigenvalues.
    """

    proportions: Floats
    correlation: Floats
    mixing: pl.DataFrame
    _eigenvalue_draws: Floats

    def headline(self) -> str:
        ess, r_hat = _worst(self.mixing)
        verdict = "" if _mixed_well(ess, r_hat) else ": the chains mixed poorly"
        return f"{super().headline()}\n  least ESS {ess:,.0f}, greatest R-hat {r_hat:.3f}{verdict}"

    def tables(self) -> dict[str, pl.DataFrame]:
        ids = self.table.to_series().to_list()
        correlation = wide_frame(ids, ids, self.correlation, "sample")
        return super().tables() | {"mixing": self.mixing, "correlation": correlation}

    def figures(self) -> dict[str, Figure]:
        return super().figures() | {"chains": self.plot_chains()}

    def plot_chains(self, *, ax: Axes | None = None) -> Figure:
        """Each chain's path in the leading eigenvalues of the correlation, which are the slowest to mix."""
        from polyurn.plot.chains import eigenvalue_traces

        return eigenvalue_traces(self._eigenvalue_draws, self.settings["warmup"], self.settings["sweeps"], ax)


@analysis
def bayesian_ordination(
    study: Study,
    *,
    # Any text gets past the declared check, so that a distance of presence can be refused with its remedy.
    metric: Annotated[Metric | str, Option(shell=ShellForm(Metric))] = "bray_curtis",
    factors: Annotated[int | None, Option(bounds=Bounds(1, whole=True))] = None,
    sweeps: Annotated[int | None, Option(bounds=Bounds(20, 10**9, whole=True))] = None,
    chains: Annotated[int, Option(bounds=Bounds(1, 256, whole=True))] = 4,
    draws: int = 1000,
    axes: AxisCount = 5,
    squared: Squared = False,
    level: Level = 0.95,
    color: Color = None,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> BayesianOrdination:
    """Ordinate the samples with a credible region for each, from a Bayesian factor model of the counts.

    The model is that of Ren et al. (2017). The reads of sample i are multinomial, with the relative abundance of
    feature j proportional to σ[j] × max(Q[i, j], 0)². The latent value Q[i, j] is normal around Σ Y[h, i] X[h, j], a
    sum over latent factors h of scores × loadings. Each posterior draw gives a distance matrix, and DISTATIS puts
    them all on common axes.

    A region shows how well a sample's reads fix its place. It does not show how replicates would vary.

    Args:
        study: Counts of reads.
        metric: The distance between drawn compositions, or "correlation" for 1 − the samples' latent correlation.
        factors: The most latent factors; the prior shrinks those that are not needed. By default one a sample,
            up to 100.
        sweeps: The sweeps of each chain, of which at least the first quarter are warm-up. By default 4,000, or
            2,000 for a table of more than 50,000 cells.
        chains: The number of chains.
        draws: How many draws to take in all, evenly from the chains; fewer if there are too few sweeps.
        level: The probability of each credible region.
        threads: The number of threads; by default one for each core. A chain uses one.
    """
    present, metric = _checked(study, metric), cast(Metric, metric)
    samples, features = study.shape[1], int(present.sum())
    if sweeps is None:
        sweeps = _LARGE_TABLE_SWEEPS if samples * features > _LARGE_TABLE_CELLS else _SWEEPS
    schedule = _Schedule.of(sweeps, chains, draws)
    factors = min(samples, _MOST_DEFAULT_FACTORS) if factors is None else factors
    if factors > samples:
        raise InputError(
            f"Cannot fit {factors:,} factors for {samples:,} samples: one for each is the most there can be."
        )
    held = min(schedule.draws * chains, most_held(samples))
    draw_bytes = 4 * samples * features + 16 * samples**2
    chain_bytes = 4 * draw_bytes + 32 * factors * (samples + features)
    result_bytes = 40 * samples * (study.shape[0] + schedule.draws * chains * min(axes, samples))
    check_ordination(study.samples, squared, color, held, chains * chain_bytes + result_bytes)

    with running(seed, threads, progress) as run:
        posterior = _Posterior(study, present, metric, run)
        counts = sparse_parts(sparse(study.to_sparse()[np.flatnonzero(present)].T))
        drawn = _draws(_core.FactorChains(counts, factors, chains, run), schedule, draw_bytes, run)
        ensemble = distatis(map(posterior.add, drawn), samples, held, axes, squared)

    eigenvalues = np.reshape(posterior.eigenvalues, (schedule.draws, chains, -1))
    by_sample, diagnosed = _diagnose(ensemble.draws.reshape(schedule.draws, chains, samples, -1), eigenvalues)
    _warn_if_poor(diagnosed, schedule)
    subject = f"{samples:,} samples and {features:,} features with reads, by {metric}"
    fields = ensemble_fields(ensemble, study.samples, study, subject)
    fields["table"] = fields["table"].hstack(by_sample)
    count = len(ensemble.draws)
    resolved = {"factors": factors, "sweeps": sweeps, "warmup": schedule.warmup, "draws": count}
    return BayesianOrdination(
        settings=settings_of("bayesian_ordination", method="Bayesian ordination", **resolved),
        **fields,
        proportions=posterior.proportions(),
        correlation=posterior.correlation_sums / count,
        mixing=diagnosed,
        _eigenvalue_draws=eigenvalues,
    )


def _checked(study: Study, metric: str) -> NDArray[np.bool_]:
    """Refuses what the model cannot take, and says which features have reads."""
    require_study(study).require_counts("Bayesian ordination")
    study.require_reads("Bayesian ordination")
    if metric in DEPTH_SENSITIVE:
        raise InputError(
            f"The {metric} distance turns on which features have reads, and is no function of the composition that "
            "the model estimates. For its regions, use pu.consensus_ordination (polyurn consensus-ordination)."
        )
    check_choice("metric", metric, get_args(Metric))
    if metric in TREE_BASED:
        study.require_tree(f"The {metric} distance")
    present = np.asarray(study.to_sparse().sum(axis=1) > 0)
    if present.sum() < 2:
        raise InputError("Bayesian ordination needs at least two features with reads.")
    return present


@dataclass(frozen=True)
class _Schedule:
    """For each chain: `warmup` sweeps, and then `draws` draws that are `apart` sweeps apart."""

    chains: int
    sweeps: int
    draws: int
    apart: int

    @classmethod
    def of(cls, sweeps: int, chains: int, draws: int) -> _Schedule:
        check_number(f"With {chains} chains, draws", draws, 10 * chains, MOST_DRAWS, whole=True)
        usable = sweeps * 3 // 4
        each = min(math.ceil(draws / chains), usable)
        return cls(chains, sweeps, each, usable // each)

    @property
    def warmup(self) -> int:
        return self.sweeps - self.draws * self.apart


def _draws(chains: _core.FactorChains, plan: _Schedule, draw_bytes: int, run: Run) -> Iterator[_Draw]:
    """From each chain in turn. Only a batch of them exists at a time."""
    report, done = run.report, 0
    watched = replace(run, report=report and (lambda *_: report("sampling", done, plan.sweeps)))
    for stage in range(1, _WARMUP_STAGES + 1):
        chains.advance(1, plan.warmup * stage // _WARMUP_STAGES - done, watched)
        done = plan.warmup * stage // _WARMUP_STAGES
    batch = int(np.clip(_BATCH_BYTES / (draw_bytes * plan.chains), 1, _MOST_DRAWS_A_BATCH))
    for first in range(0, plan.draws, batch):
        count = min(batch, plan.draws - first)
        for draws in zip(*chains.advance(count, plan.apart, watched), strict=True):
            yield from draws
        done += count * plan.apart
    if report:
        report("sampling", done, plan.sweeps)


class _Posterior:
    """What is kept of the draws as they pass."""

    def __init__(self, study: Study, present: NDArray[np.bool_], metric: Metric, run: Run) -> None:
        self._study, self._present, self._metric, self._run = study, present, metric, run
        self._abundance_sums = np.zeros((study.shape[1], present.sum()))
        self.correlation_sums = np.zeros((study.shape[1],) * 2)
        self.eigenvalues: list[list[float]] = []

    def add(self, draw: _Draw) -> Floats:
        """Takes a draw in, and gives its distances."""
        abundances, bray_curtis, correlation, eigenvalues = draw
        self._abundance_sums += abundances
        self.correlation_sums += correlation
        self.eigenvalues.append(eigenvalues)
        if self._metric == "bray_curtis":
            return bray_curtis
        if self._metric == "correlation":
            return 1 - correlation
        # Expected counts, because the chi-square distance weighs the samples by their depths.
        expected = self._of_all_features(abundances) * self._study.depths[:, None]
        return distances_of(self._study, sparse(expected), self._metric, self._run)

    def proportions(self) -> Floats:
        return self._of_all_features(self._abundance_sums / len(self.eigenvalues))

    def _of_all_features(self, abundances: NDArray[np.floating]) -> Floats:
        whole = np.zeros(self._study.shape[::-1])
        whole[:, self._present] = abundances
        return whole


def _diagnose(scores: Floats, eigenvalues: Floats) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The worst ESS and R-hat by sample, and by quantity. Both arrays start with draws × chains."""
    (ess, r_hat), (eigenvalue_ess, eigenvalue_r_hat) = _mixing_of_each(scores), _mixing_of_each(eigenvalues)
    by_sample = {"ess": ess.min(axis=1), "r_hat": r_hat.max(axis=1)}
    names = [f"axis {axis + 1}" for axis in range(ess.shape[1])]
    names += [f"correlation eigenvalue {rank + 1}" for rank in range(len(eigenvalue_ess))]
    by_quantity = {
        "quantity": names,
        "ess": np.append(ess.min(axis=0), eigenvalue_ess),
        "r_hat": np.append(r_hat.max(axis=0), eigenvalue_r_hat),
    }
    return pl.DataFrame(by_sample), pl.DataFrame(by_quantity)


def _mixing_of_each(draws: Floats) -> Floats:
    """From draws × chains × any shape, the ESS and the R-hat in that shape."""
    series = draws.reshape(*draws.shape[:2], -1).T
    return np.array([mixing(one) for one in series]).T.reshape(2, *draws.shape[2:])


def _worst(diagnosed: pl.DataFrame) -> tuple[float, float]:
    return float(diagnosed["ess"].to_numpy().min()), float(diagnosed["r_hat"].to_numpy().max())


def _mixed_well(ess: float, r_hat: float) -> bool:
    return ess >= _LEAST_ESS and r_hat <= GREATEST_R_HAT


def _warn_if_poor(diagnosed: pl.DataFrame, plan: _Schedule) -> None:
    poor = [name for name, ess, r_hat in diagnosed.iter_rows() if not _mixed_well(ess, r_hat)]
    if not poor:
        return
    ess, r_hat = _worst(diagnosed)
    # ESS grows in proportion to the sweeps. The advice aims at three times the least, as a low ESS is itself noisy.
    longer = plan.sweeps * int(np.clip(np.ceil(np.nan_to_num(3 * _LEAST_ESS / ess)), 2, 10))
    longer = max(longer, _LARGE_TABLE_SWEEPS)
    advice = f"sweeps={longer} (--sweeps {longer})"
    if plan.draws * plan.chains < 4 * _LEAST_ESS:
        advice += " and draws=1000 (--draws 1000)"
    harm = "The regions are imprecise"
    if not any(name.startswith("axis") for name in poor):
        harm = "The samples' scores mixed well, but the latent correlation is imprecise"
    warn(
        f"The chains mixed poorly in {', '.join(poor)}: ESS is down to {ess:.0f} (want {_LEAST_ESS}) and R-hat up to "
        f"{r_hat:.2f} (want {GREATEST_R_HAT}). {harm}. Run again with {advice}, or leave out the rarest features, "
        "which slow the chains most.",
        ConvergenceWarning,
    )
