"""Tests of linear hypotheses in time series, by resampling blocks of time and whole subjects."""

import functools
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.abundance.estimates import Answers, Estimates, Shift
from polyurn.abundance.log_abundances import LogAbundances
from polyurn.abundance.method import Fit, Method
from polyurn.abundance.problem import Hypotheses, Problem
from polyurn.abundance.series import Regressions, Series
from polyurn.base.arrays import Floats, Indices, means_by
from polyurn.base.executors import spread
from polyurn.base.running import Run
from polyurn.data.ids import coded
from polyurn.design import Design
from polyurn.design.dates import times_of
from polyurn.design.random_terms import MANY_UNITS
from polyurn.design.variables import complete_column
from polyurn.stats.tails import ln_f_tails, t_quantiles, wald_statistics

_RESAMPLES_A_PIECE = 500


@dataclass(frozen=True, kw_only=True)
class BlockBootstrap(Method):
    """The moving block bootstrap of Jeganathan et al. (2018), on the residuals of a linear model of log abundances:

        yₛₜ = xₛₜᵀ β + uₛ + εₛₜ,    with any dependence between the εₛₜ of a unit s that lie close in time t.

    The statistic is the tested over the residual sum of squares, and p = (1 + resamples that reach it) / (1 + all).
    """

    name = "block_bootstrap"
    has_random_terms = True

    time: str
    block_length: int | None
    resamples: int

    @property
    def description(self) -> str:
        return "a block bootstrap of a linear model of log abundances (Jeganathan et al. 2018)"

    def check_design(self, design: Design) -> None:
        """Any design will do: a term that the units cannot test is refused when it is asked about."""

    def fit(
        self, problem: Problem, hypotheses: Hypotheses, run: Run, executor: Executor | None = None
    ) -> tuple["BootstrapFit", Estimates]:
        samples = problem.study.samples
        units = np.array(complete_column(samples, problem.design.random[0].name).cast(pl.String).to_list())
        # Ids break ties, so that the order of the table's columns changes nothing.
        order = np.lexsort((np.array(problem.study.sample_ids), times_of(complete_column(samples, self.time)), units))
        logs = LogAbundances.of(problem)
        series = _series(problem, logs, order)

        def estimate(rows: Floats) -> tuple[Floats, Floats]:
            values, covariances = np.empty((len(logs.values), 1)), np.empty((len(logs.values), 1, 1))
            for part, _, own, part_values in series.parts(rows):
                values[part.features], covariances[part.features] = part_values, _covariances(part, own)
            return values, covariances

        block_length = self.block_length or series.block_length()
        fit = BootstrapFit(self, Shift.of(problem, estimate, run), order, block_length, run.seed)
        return fit, fit.estimates(problem, hypotheses, logs, series, run, executor)


class _Test(NamedTuple):
    """Some features' residuals to resample, and their `observed` ratios of tested to residual sums of squares.

    The first `rank` columns of `basis` are tested, and the answers go to the `cells` of features × hypotheses.
    """

    basis: Floats
    rank: int
    part: Regressions
    residuals: Floats
    observed: Floats
    cells: tuple[Indices, int]


@dataclass(frozen=True, eq=False)
class BootstrapFit(Fit):
    """`order` sorts the samples by unit and time. Each hypothesis needs resamples of its own."""

    method: BlockBootstrap
    order: Indices
    block_length: int
    seed: int

    def test(self, problem: Problem, hypotheses: Hypotheses, run: Run) -> Estimates:
        logs = LogAbundances.of(problem)
        return self.estimates(problem, hypotheses, logs, _series(problem, logs, self.order), run, None)

    def notes(self, problem: Problem) -> list[str]:
        return []

    def estimates(
        self,
        problem: Problem,
        hypotheses: Hypotheses,
        logs: LogAbundances,
        series: Series,
        run: Run,
        executor: Executor | None,
    ) -> Estimates:
        def answers(centred: bool) -> Answers:
            shift = self.shift if centred else Shift.none(problem)
            mean, sd, critical, ln_p_values, tests = _without_resampling(series, hypotheses, shift, len(logs.values))
            for test, (p_values, quantiles) in zip(tests, self._resampled(tests, run, executor), strict=True):
                ln_p_values[test.cells] = np.maximum(ln_p_values[test.cells], np.log(p_values))
                critical[test.cells] = np.maximum(critical[test.cells], np.sqrt(test.part.df * quantiles))
            contrasts = len(hypotheses.contrasts)
            mean, sd, margin = (values[:, :contrasts] for values in (mean, sd, critical * sd))
            ln_p_value, ln_joint_p_value = np.hsplit(ln_p_values, [contrasts])
            visible = logs.detection_probabilities
            return Answers(mean, sd, mean - margin, mean + margin, ln_p_value, ln_joint_p_value, visible)

        return Estimates.of(problem, answers)

    def _resampled(self, tests: list[_Test], run: Run, executor: Executor | None) -> list[tuple[Floats, Floats]]:
        """For each test, the features' p-values and the 95% quantiles of their resampled ratios."""
        resamples = self.method.resamples
        counts = np.diff([*range(0, resamples, _RESAMPLES_A_PIECE), resamples])
        shared = (tests, self.block_length, self.seed)
        pieces = spread(_resample, shared, list(enumerate(counts.tolist())), "resampling", executor, run)
        by_test = (np.stack(outcomes, axis=1) for outcomes in zip(*pieces, strict=True))
        return [((1 + beyond.sum(axis=0)) / (1 + resamples), counts @ upper / resamples) for beyond, upper in by_test]


def _series(problem: Problem, logs: LogAbundances, order: Indices) -> Series:
    units = coded(problem.design.random[0].codes[order].tolist())[1]
    return Series(logs.values[:, order], problem.matrix[order], units)


def _without_resampling(
    series: Series, hypotheses: Hypotheses, shift: Shift, features: int
) -> tuple[Floats, Floats, Floats, Floats, list[_Test]]:
    """Features × hypotheses: the estimates, their standard errors, and the least that their critical values of t and
    their log p-values can be. Last come the tests to resample."""
    mean, sd, critical, ln_p_values = np.empty((4, features, len(hypotheses.matrices)))
    tests = []
    for column, hypothesis in enumerate(hypotheses.matrices):
        under_wandering = functools.cache(functools.partial(series.under_wandering, hypothesis))
        for part, rows, own, unshifted in series.parts(hypothesis):
            values, covariances = shift.removed_from(rows, unshifted, _covariances(part, own))
            statistics, basis, cells = wald_statistics(values, covariances), part.basis(own), (part.features, column)
            mean[cells], sd[cells] = values[:, 0], np.sqrt(covariances[:, 0, 0])
            residuals = part.residuals
            if part.runs:
                if not (allowance := _across_units(series, part, basis, len(rows))):
                    # Blocks are too short to show a slow drift.
                    widened, df = (one[part.features] for one in under_wandering())
                    widened = shift.removed_from(rows, unshifted, widened)[1]
                    allowance = np.trace(np.linalg.solve(covariances, widened), axis1=1, axis2=2) / len(rows), df
                ratios, df = allowance
                # A short series that alone informs a term has no residuals left to resample.
                ln_p_values[cells] = np.maximum(
                    ln_f_tails(statistics / ratios, len(rows), df), ln_f_tails(statistics, len(rows), part.df)
                )
                critical[cells] = np.maximum(np.sqrt(ratios) * t_quantiles(df), t_quantiles(part.df))
            else:
                ln_p_values[cells], critical[cells] = -np.inf, 0
                # A few units' residuals show their skew only if no effect is taken out of them first.
                residuals = residuals + values @ np.linalg.pinv(own @ part.inverse).T
            tests.append(_Test(basis, len(rows), part, residuals, statistics / part.df, cells))
    return mean, sd, critical, ln_p_values, tests


def _covariances(part: Regressions, own: Floats) -> Floats:
    weights = own @ part.inverse
    return np.asarray(part.variances[:, None, None] * (weights @ weights.T))


def _across_units(series: Series, part: Regressions, basis: Floats, rank: int) -> tuple[Floats, Floats] | None:
    """A cluster-robust variance of a term inside units over the model's, and its df; none if the units are too few.

    Blocks cannot see that each unit may have an effect of its own.
    """
    unit_weights = np.bincount(series.units, (basis[:, :rank] ** 2).mean(axis=1))
    if (unit_weights > 1e-9).sum() < MANY_UNITS:
        return None

    def mean_square_score(values: Floats) -> Floats:
        sums = [means_by(series.units, values * column[:, None]) * series.lengths[:, None] for column in basis.T[:rank]]
        return np.asarray(np.square(sums).sum(axis=1).mean(axis=0))

    # The fit absorbs the rest of the scores' variance.
    unabsorbed = max(1 - mean_square_score(basis).sum(), 0.01)
    variance_ratios = mean_square_score(part.residuals.T) / part.variances / unabsorbed + 1e-12
    return variance_ratios, np.full(len(variance_ratios), max(unabsorbed / (unit_weights @ unit_weights), 1))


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
            test.basis, test.rank, test.part.runs, test.residuals, sources[inside], Run(0, threads)
        )
        ratios = ratios.reshape(count, -1)
        if inside:
            ratios *= test.part.variance_ratios(block_length, count, np.random.default_rng([seed, number, 2]))[:, None]
        outcomes.append(
            np.array([(ratios >= test.observed * (1 - 1e-4)).sum(axis=0), np.quantile(ratios, 0.95, axis=0)])
        )
    return outcomes


def _circular_blocks(lengths: Indices, block_length: int, count: int, random: np.random.Generator) -> np.ndarray:
    """Resamples × samples: each series is refilled with blocks of its own, which wrap around its end."""
    firsts, own_lengths = np.repeat(np.cumsum(lengths) - lengths, lengths), np.repeat(lengths, lengths)
    steps = (np.arange(len(firsts)) - firsts) % block_length
    starts = random.integers(own_lengths[steps == 0], size=(count, (steps == 0).sum()))
    return np.ascontiguousarray(firsts + (starts[:, np.cumsum(steps == 0) - 1] + steps) % own_lengths, dtype=np.uint32)
