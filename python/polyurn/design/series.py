"""Allowing for serial correlation inside units that are too few to be flipped whole."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polyurn.base.arrays import Floats, Indices, sums_by
from polyurn.design.hypotheses import basis, outside
from polyurn.design.responses import Response
from polyurn.design.schemes import Scheme
from polyurn.stats.serial import Autoregression

# A judgement. Whitening at a correlation of 1 would leave nothing of a level.
_GREATEST_CORRELATION = 0.95
# Real series are a slow drift under noise, so they remember more than the correlation r of neighbours shows. They are
# given 1 − (1 − r) to this power. In three real series of 20, PERMANOVA rejected 12% of true nulls at a power of
# 1, 5% at 1.5 and 2% at 2.
_MEMORY = 1.5
# A drift as slow as the series looks like a step between its phases, and leaves no trace once they are fitted. So a
# series of L samples has at least the correlation 1 − this / L. In three real series of 24, cut in half, PERMANOVA's
# rotations rejected 16% of true nulls without that, 10% at 5 and 8% at 3.5.
_SHORTEST_MEMORIES = 3
# Real series have trends too, as infants do. Without a slope of this variance, from a series' middle to its end, the
# same rotations rejected 7.8%. Five times as much costs over half of their power.
_SLOPE_VARIANCE = 0.1


@dataclass(frozen=True, eq=False)
class Series(Autoregression):
    """Each unit's samples as a first-order autoregression, with one correlation for the whole response."""

    @classmethod
    def of(cls, response: Response, scheme: Scheme) -> Self:
        hypothesis, units, order = scheme.hypothesis, scheme.innermost.codes, scheme.time_order.order
        samples, (earlier, later) = np.arange(len(units)), Autoregression(units, order, 0).neighbors
        intercepts = np.eye(scheme.innermost.unit_count)[units]
        model = basis(np.hstack([intercepts, hypothesis.adjusted, hypothesis.tested, hypothesis.rest]))
        residuals = response.mapped(lambda values: outside(model, values))
        variance, df = residuals.products(samples, samples).mean(), len(units) - model.shape[1]
        seen = residuals.products(earlier, later).mean() / variance if df and variance > 0 else 0
        # Fitting makes neighbours' residuals less alike, the more so the more they were (Kendall 1954).
        bias = (model[earlier] * model[later]).sum(axis=1).mean() * len(units) / max(df, 1)
        neighbors = float(np.clip(seen + bias * (1 + 3 * max(seen, 0)), 0, _GREATEST_CORRELATION))
        least = 1 - _SHORTEST_MEMORIES / np.bincount(units)[units].mean() if scheme.has_phases else 0
        return cls(units, order, max(1 - (1 - neighbors) ** _MEMORY, least))

    @property
    def lengths(self) -> Indices:
        return np.bincount(self.series)

    @property
    def _starts(self) -> Indices:
        """For each sample, where its series starts in `order`."""
        return np.asarray(np.cumsum(self.lengths) - self.lengths)[self.series]

    @property
    def _places(self) -> Indices:
        return np.argsort(self.order) - self._starts

    def rotated(self, shifts: Indices) -> Indices:
        """From rotations × units: samples × rotations, with the sample that lies so many places on in its series."""
        places = (self._places[:, None] + shifts.T[self.series]) % self.lengths[self.series, None]
        return np.asarray(self.order[self._starts[:, None] + places])

    def variances(self, weights: Floats) -> Floats:
        """For each column of weights, the variance of that sum, under an autoregression of variance 1 and a slope."""
        times = (2 * self._places + 1) / self.lengths[self.series] - 1
        slopes = np.square(sums_by(self.series, times[:, None] * weights)).sum(axis=0)
        return np.asarray(super().variances(weights) + _SLOPE_VARIANCE * slopes)
