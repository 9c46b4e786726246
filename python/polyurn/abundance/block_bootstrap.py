"""`pu.block_bootstrap`: differential abundance in time series, by resampling blocks of time and whole subjects."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.abundance.log_abundances import LogAbundances
from polyurn.abundance.problem import Answers, Estimates, Method, Problem
from polyurn.abundance.result import DifferentialAbundance, design_settings
from polyurn.abundance.series import Regressions, Series
from polyurn.abundance.units import unit_means
from polyurn.base.arrays import Floats, Indices
from polyurn.base.errors import DesignError, check_number
from polyurn.base.executors import Workers, spread
from polyurn.base.running import Progress, Run, Seed, Threads, running
from polyurn.data.study import Study, require_study
from polyurn.design import Design
from polyurn.design.dates import times_of
from polyurn.design.options import Contrasts, Formula, Reference
from polyurn.design.variables import complete_column
from polyurn.prepare.normalization import Center, Normalization
from polyurn.prepare.prevalence import MinPrevalence
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of
from polyurn.stats.tails import ln_f_tails, t_intervals, wald_statistics

_RESAMPLES_A_PIECE = 500
# From this many units on, a term inside them must also stand out from how the units differ in it.
_MANY_UNITS = 6


@analysis
def block_bootstrap(
    study: Study,
    formula: Formula,
    *,
    unit: str,
    time: str,
    reference: Reference = None,
    contrasts: Contrasts = (),
    block_length: int | None = None,
    resamples: int = 9999,
    normalization: Normalization = "total",
    center: Center = None,
    min_prevalence: MinPrevalence = 0.1,
    seed: Seed = 0,
    threads: Threads = None,
    executor: Workers = None,
    progress: Progress = True,
) -> DifferentialAbundance:
    """Find the features that differ in a longitudinal study, whatever the dependence between a subject's samples.

    A term that is constant within subjects is tested by resampling whole subjects, and any other by resampling
    blocks of consecutive samples within each subject.

    Args:
        study: The counts or proportions, and the sample table.
        formula: The design, such as "~ group" or "~ group * day".
        unit: The column of subjects.
        time: The column that orders each subject's samples. The gaps between them are ignored.
        block_length: The samples in a block; by default chosen from the autocorrelation of the residuals.
        resamples: The number of resamples. No p-value is below 1 over one more than this.
    """
    check_number("resamples", resamples, 99, 10_000_000, whole=True)
    if block_length is not None:
        check_number("block_length", block_length, 1, 100_000, whole=True)
    design = Design.of(formula, require_study(study), reference, unit=unit)
    names = np.array(complete_column(study.samples, unit).cast(pl.String).to_list())
    units = np.unique(names, return_inverse=True)[1]
    if units.max() + 1 == len(units):
        raise DesignError(
            f"No two samples share a value of {unit!r}, so there is no series. Use differential_abundance."
        )
    # Ids break ties, so that the order of the table's columns changes nothing.
    order = np.lexsort((np.array(study.sample_ids), times_of(complete_column(study.samples, time)), units))
    problem = Problem.of(
        study,
        design,
        normalization=normalization,
        center=center,
        min_prevalence=min_prevalence,
        units=units,
        centred_too=True,
    )
    block_length = block_length or _series(problem, LogAbundances.of(problem).values, order).block_length()
    method = BlockBootstrap(order, block_length, resamples, executor)
    settings = settings_of(
        "block_bootstrap",
        **design_settings(formula, design, contrasts),
        unit=unit,
        time=time,
        block_length=method.block_length,
        resamples=resamples,
        normalization=normalization,
        center=problem.center,
        min_prevalence=min_prevalence,
        seed=seed,
    )
    with running(seed, threads, progress) as run:
        return DifferentialAbundance.of(problem, method, contrasts, settings, run)


def _series(problem: Problem, logs: Floats, order: Indices) -> Series:
    assert problem.units is not None
    return Series(logs[:, order], problem.matrix[order], problem.units[order])


@dataclass(frozen=True, eq=False)
class _Test:
    """Some features' residuals to resample, and their `observed` ratios of tested to residual sums of squares."""

    basis: Floats
    tested: int
    part: Regressions
    residuals: Floats
    observed: Floats


@dataclass(frozen=True, eq=False)
class BlockBootstrap(Method):
    """`order` sorts the samples by unit and time."""

    order: Indices
    block_length: int
    resamples: int
    executor: Executor | None = None

    def fit(self, problem: Problem, contrasts: Floats, joint: Sequence[Floats], run: Run) -> Estimates:
        logs, chances, _ = LogAbundances.of(problem)
        series, features = _series(problem, logs, self.order), len(logs)

        def estimate(rows: Floats) -> tuple[Floats, Floats]:
            values, covariances = np.empty((features, 1)), np.empty((features, 1, 1))
            for part, _, own, part_values in series.parts(rows):
                values[part.features], covariances[part.features] = part_values, _covariances(part, own)
            return values, covariances

        shift, error = problem.common_shift(estimate, run)

        def answers(centred: bool) -> Answers:
            origin = (shift, error) if centred else (np.zeros_like(shift), np.zeros_like(error))
            return self._answers(series, [*contrasts[:, None], *joint], len(contrasts), origin, chances, run)

        return Estimates.of(problem, answers, (shift, error), replace(self, executor=None))

    def _answers(
        self,
        series: Series,
        hypotheses: Sequence[Floats],
        singles: int,
        origin: tuple[Floats, Floats],
        chances: Floats,
        run: Run,
    ) -> Answers:
        """Tests each hypothesis against the shift in `origin`, which comes with the covariance of its error."""
        (shift, error), features, tests, slots = origin, len(chances), [], []
        mean, sd, reach, ln_p_value = np.empty((4, features, len(hypotheses)))
        for column, hypothesis in enumerate(hypotheses):
            for part, rows, own, values in series.parts(hypothesis):
                values, covariances = values - rows @ shift, _covariances(part, own) + rows @ error @ rows.T
                statistics = wald_statistics(values, covariances)
                basis, slot = part.basis(own), (part.features, column)
                mean[slot], sd[slot] = values[:, 0], np.sqrt(covariances[:, 0, 0])
                ln_p_value[slot], reach[slot] = _across_units(series, part, basis, len(rows), statistics)
                if part.runs:
                    # A short series that alone informs a term has no residuals left to resample.
                    ln_p_value[slot] = np.maximum(ln_p_value[slot], ln_f_tails(statistics, len(rows), part.freedom))
                    reach[slot] = np.maximum(reach[slot], t_intervals(np.zeros(1), np.ones(1), part.freedom)[1])
                # A few units' residuals show their skew only if no effect is taken out of them first.
                unexplained = 0 if part.runs else values @ np.linalg.pinv(own @ part.inverse).T
                tests.append(_Test(basis, len(rows), part, part.residuals + unexplained, statistics / part.freedom))
                slots.append((slot, part.freedom))

        counts = np.diff([*range(0, self.resamples, _RESAMPLES_A_PIECE), self.resamples])
        shared = (tests, self.block_length, run.seed)
        pieces = spread(_resample, shared, list(enumerate(counts.tolist())), "resampling", self.executor, run)
        for (slot, freedom), outcomes in zip(slots, zip(*pieces, strict=True), strict=True):
            beyond, critical = np.stack(outcomes, axis=1)
            ln_p_value[slot] = np.maximum(ln_p_value[slot], np.log((1 + beyond.sum(axis=0)) / (1 + self.resamples)))
            reach[slot] = np.maximum(reach[slot], np.sqrt(freedom * (counts @ critical) / self.resamples))
        mean, sd, reach = (values[:, :singles] for values in (mean, sd, reach))
        ln_singles, ln_joint = np.hsplit(ln_p_value, [singles])
        return Answers(mean, sd, mean - reach * sd, mean + reach * sd, ln_singles, ln_joint, chances)


def _covariances(part: Regressions, own: Floats) -> Floats:
    weights = own @ part.inverse
    return np.asarray(part.variances[:, None, None] * (weights @ weights.T))


def _across_units(
    series: Series, part: Regressions, basis: Floats, tested: int, statistics: Floats
) -> tuple[Floats, Floats]:
    """The log p-values of a term inside units, and its interval's reach in standard errors, with the units as the
    replicates. Blocks cannot see that each unit may have an effect of its own."""
    shares = np.bincount(series.units, (basis[:, :tested] ** 2).mean(axis=1)) if part.runs else np.ones(1)
    if (shares > 1e-9).sum() < _MANY_UNITS:
        return np.full(len(statistics), -np.inf), np.zeros(len(statistics))

    def mean_square_score(values: Floats) -> Floats:
        sums = [
            unit_means(values * column[:, None], series.units) * series.lengths[:, None] for column in basis.T[:tested]
        ]
        return np.asarray(np.square(sums).sum(axis=1).mean(axis=0))

    # The fit absorbs the rest of the scores' variance.
    left = max(1 - mean_square_score(basis).sum(), 0.01)
    scales, freedom = (
        mean_square_score(part.residuals.T) / part.variances / left + 1e-12,
        max(left / (shares @ shares), 1),
    )
    return ln_f_tails(statistics / scales, tested, freedom), t_intervals(0 * scales, np.sqrt(scales), freedom)[1]


def _resample(shared: tuple[list[_Test], int, int], piece: tuple[int, int], threads: int) -> list[Floats]:
    """For each test, how many resamples reach each feature's observed ratio, and the ratios' 95% quantiles."""
    (tests, block_length, seed), (number, count) = shared, piece
    sources: dict[bool, np.ndarray] = {}
    outcomes = []
    for test in tests:
        if (inside := bool(test.part.runs)) not in sources:
            random = np.random.default_rng([seed, number, inside])
            lengths = np.array(test.part.runs or [len(test.basis)])
            sources[inside] = _circular_blocks(lengths, block_length if inside else 1, count, random)
        ratios = _core.resampled_ratios(
            test.basis, test.tested, test.part.runs, test.residuals, sources[inside], Run(0, threads)
        )
        ratios = ratios.reshape(count, -1)
        if inside:
            ratios *= test.part.doubts(block_length, count, np.random.default_rng([seed, number, 2]))[:, None]
        outcomes.append(
            np.array([(ratios >= test.observed * (1 - 1e-4)).sum(axis=0), np.quantile(ratios, 0.95, axis=0)])
        )
    return outcomes


def _circular_blocks(lengths: Indices, block_length: int, count: int, random: np.random.Generator) -> np.ndarray:
    """Resamples × places: each series is refilled with blocks of its own, which wrap around its end."""
    firsts, own_lengths = np.repeat(np.cumsum(lengths) - lengths, lengths), np.repeat(lengths, lengths)
    steps = (np.arange(len(firsts)) - firsts) % block_length
    starts = random.integers(own_lengths[steps == 0], size=(count, (steps == 0).sum()))
    return np.ascontiguousarray(firsts + (starts[:, np.cumsum(steps == 0) - 1] + steps) % own_lengths, dtype=np.uint32)
