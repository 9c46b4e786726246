"""The power of a permutation test of whole communities, from a pilot's effect and its confidence interval.

Real features move together, so a community varies in far fewer dimensions than it has features. With ν of them,
g groups and N units, the test behaves as an F test on ν(g − 1) and ν(N − g) degrees of freedom (Box 1954), whose
noncentrality grows in proportion to N. Inverting that distribution gives the interval for the effect (Steiger and
Fouladi 1997).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from scipy import optimize, special

from polyurn.base.arrays import Floats, Indices
from polyurn.base.errors import InputError
from polyurn.planning.curves import interval_table
from polyurn.planning.layout import Layout

PILOT_PERMUTATIONS = 999
# The probability of an F below the pilot's under the estimate, and under the two limits of the 95% interval.
_PROBABILITIES = (0.5, 0.975, 0.025)
_SIDES = np.array([0, -1, 1])
_MOST_DIMENSIONS = 10_000
# Far beyond these the power is 1, and the noncentral distribution is slow to compute.
_GREATEST_F, _GREATEST_NONCENTRALITY = 1e3, 1e6
_QUADRUPLES = 20_000
_FEWEST_FOR_DIMENSIONS = 6
# An R² does not say which way the groups differ, which adds this much to the interval of log ν. It is a
# judgement from real studies.
_DIRECTION_MARGIN = 0.5


class Effect(NamedTuple):
    """`noncentrality` is that of one unit."""

    dimensions: float
    noncentrality: float

    def power(self, layout: Layout, size: int, level: float) -> float:
        between, within = self.dimensions * (layout.groups - 1), self.dimensions * layout.units_at(size - 1)
        if not (attained := layout.attainable_level(size, level)):
            return 0
        critical = float(special.fdtri(between, within, 1 - attained))
        noncentrality = min(self.noncentrality * layout.units_at(size), _GREATEST_NONCENTRALITY)
        # The far lower tail underflows to NaN.
        return float(1 - np.nan_to_num(special.ncfdtr(between, within, noncentrality, critical)))


@dataclass(frozen=True)
class EffectInterval:
    """`effects` are the estimate, and the lower and the upper limit of its 95% interval."""

    layout: Layout
    effects: tuple[Effect, ...]

    @classmethod
    def of_test(cls, observed: float, null: Floats, layout: Layout) -> Self:
        """From a pilot's log likelihood ratio, on any scale, and its permutations.

        The ratio is a multiple of −log(1 − R²), which averages log((N − 1) / (N − g)) by chance, and which has the
        squared coefficient of variation of a χ² on ν(g − 1) degrees of freedom.
        """
        between, within = layout.groups - 1, layout.residual_df
        if layout.is_paired:
            # Pairs' statistics are multiples of the R² of their differences, which averages 1 / N by chance.
            r2 = np.append(observed, null) / max(null.mean(), 1e-12) / (within + 1)
            ratios = -np.log1p(-np.clip(r2, 0, 0.999))
            observed, null = ratios[0], ratios[1:]
        mean = max(null.mean(), 1e-12)
        dimensions = float(np.clip(2 * mean**2 / max(null.var(), 1e-24) / between, 1 / between, _MOST_DIMENSIONS))
        ratio = max(observed, 0) / mean * np.log1p(between / within)
        statistic = min(np.expm1(ratio) * within / between, _GREATEST_F)
        limits = (_noncentrality(dimensions * between, dimensions * within, statistic, one) for one in _PROBABILITIES)
        return cls(layout, tuple(Effect(dimensions, limit / layout.units_at(layout.size)) for limit in limits))

    @classmethod
    def of_signal_to_noise(
        cls, ratio: float, margin: float, distances: Floats, layout: Layout, random: np.random.Generator
    ) -> Self:
        """A stated effect, as R² / (1 − R²) with half of the 95% interval of its log. The pilot gives the dimensions.

        Power follows the ratio times √ν, and the errors of the two are taken as independent.
        """
        limits = _dimensions_within(layout.squares_between_units(distances), layout.unit_labels, random)
        of_dimensions = np.log(limits / limits[0]) / 2
        ratios = ratio * np.exp(_SIDES * np.hypot(margin, of_dimensions) - of_dimensions)
        return cls(layout, tuple(Effect(limit, limit * own) for limit, own in zip(limits, ratios, strict=True)))

    @classmethod
    def mean_of(cls, intervals: Sequence[Self]) -> Self:
        means = np.mean([interval.effects for interval in intervals], axis=0)
        return cls(intervals[0].layout, tuple(Effect(*mean) for mean in means))

    def scaled(self, factor: float) -> Self:
        return type(self)(
            self.layout, tuple(Effect(one.dimensions, factor * one.noncentrality) for one in self.effects)
        )

    def table(self, sizes: Sequence[int], level: float) -> pl.DataFrame:
        powers = np.array([[effect.power(self.layout, size, level) for size in sizes] for effect in self.effects])
        return interval_table(sizes, powers[0], powers.min(axis=0), powers.max(axis=0))


def check_pilot_of_noise(layout: Layout) -> None:
    if len(layout.unit_labels) < _FEWEST_FOR_DIMENSIONS:
        raise InputError(f"To plan for a stated effect, the pilot needs {_FEWEST_FOR_DIMENSIONS} samples, or units.")


def _noncentrality(between: float, within: float, statistic: float, probability: float) -> float:
    """The one under which F lies below `statistic` with this probability, or 0 if even chance gives less."""
    if special.fdtr(between, within, statistic) <= probability:
        return 0
    if special.ncfdtr(between, within, _GREATEST_NONCENTRALITY, statistic) > probability:
        return _GREATEST_NONCENTRALITY

    def excess(noncentrality: float) -> float:
        return float(np.nan_to_num(special.ncfdtr(between, within, noncentrality, statistic)) - probability)

    return float(optimize.brentq(excess, 0, _GREATEST_NONCENTRALITY))


def _dimensions_within(squares: Floats, labels: Indices, random: np.random.Generator) -> Floats:
    """ν = (tr Σ)² / tr Σ² for the covariance Σ inside the groups, and the limits of its jackknife interval.

    For two pairs of like samples, ‖a − b‖² averages 2 tr Σ, and ⟨a − b, c − d⟩² averages 4 tr Σ².
    """
    pairs = np.argwhere(np.triu(labels[:, None] == labels, 1))
    samples = len(labels)
    quadruples = random.choice(pairs, (_QUADRUPLES, 2)).reshape(-1, 4)
    quadruples = quadruples[np.diff(np.sort(quadruples)).all(axis=1)]
    a, b, c, d = quadruples.T
    products = (squares[a, d] + squares[b, c] - squares[a, c] - squares[b, d]) / 2
    terms = np.column_stack([squares[a, b] * squares[c, d], products**2])

    def ln_dimensions(sums: Floats) -> float:
        return float(np.log(np.clip(sums[0] / max(sums[1], 1e-300), 1, _MOST_DIMENSIONS)))

    left_out = [ln_dimensions(terms[(quadruples != sample).all(axis=1)].sum(axis=0)) for sample in range(samples)]
    margin = special.stdtrit(samples - 1, 0.975) * np.sqrt((samples - 1) * np.var(left_out))
    limits = np.exp(ln_dimensions(terms.sum(axis=0)) + _SIDES * np.hypot(margin, _DIRECTION_MARGIN))
    return np.asarray(np.clip(limits, 1, _MOST_DIMENSIONS))
