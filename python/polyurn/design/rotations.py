"""The test of a phase in a few series, by turning each series' labels round in time.

Let X be orthonormal columns for the term, and R take residuals from the other columns and the units' intercepts.
P moves each unit's rows of X on by a number of samples, and those that leave the end come back at the start. With
V = RPX and the series' covariances in Σ, the statistic is

    tr(V'GV) / tr(V'ΣV)

The samples stay where they are, so whatever correlation they have is in the null distribution. Σ only allows for a
phase at one end of a series standing out more than one in its middle. Unlike a test of whitened series, which sees
little but the step into a phase, this one finds a response that takes some samples to set in.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from polyurn.base.arrays import Floats, Indices
from polyurn.base.running import Run
from polyurn.design.hypotheses import outside
from polyurn.design.permutations import Null
from polyurn.design.responses import NUMBERS_AT_ONCE, Response
from polyurn.design.schemes import Scheme
from polyurn.design.series import Series

# Rotations that only rename the levels tie. With this many distinct ones for each level, p can still reach 0.02.
_FEWEST_A_LEVEL = 50


def can_rotate(scheme: Scheme) -> bool:
    """Series that are short, or whose phases recur, have too few distinct rotations."""
    if not scheme.has_phases:
        return False
    periods = [_period(scheme.hypothesis.variables[series]) for series in scheme.series]
    return math.prod(periods) >= _FEWEST_A_LEVEL * (scheme.hypothesis.df + 1)


def _period(rows: Floats) -> int:
    steps = (step for step in range(1, len(rows) + 1) if len(rows) % step == 0)
    return next(step for step in steps if (rows == np.roll(rows, step, axis=0)).all())


@dataclass(frozen=True, eq=False)
class Rotations:
    """`tested` is X, and `adjusted` has orthonormal columns for what R takes out."""

    tested: Floats
    adjusted: Floats
    series: Series
    how: str

    def is_exact(self, count: int) -> bool:
        return math.prod(self.series.lengths.tolist()) <= count + 1

    def null(self, response: Response, count: int, run: Run) -> Null:
        residuals = response.mapped(lambda values: outside(self.adjusted, values))

        def statistics(vectors: Floats, scales: Floats) -> Floats:
            squares = residuals.exact(vectors.reshape(len(vectors), -1).T)
            return np.asarray(squares.reshape(len(scales), -1).sum(axis=1) * scales)

        null = np.concatenate([statistics(*chunk) for chunk in self._rotated(count, 1, run)])
        # This makes the observed statistic the term's mean square.
        vectors, scales = self._observed
        scale = 1 / (scales[0] * self.tested.shape[1])
        return Null(statistics(vectors, scales)[0] * scale, null * scale, self.is_exact(count), self.how, "rotations")

    def by_column(self, values: Floats, count: int, run: Run) -> tuple[Floats, Iterator[Floats]]:
        """The statistic of each column, on a scale that all share, and chunks of rotations × columns."""
        residuals = outside(self.adjusted, values)
        residuals /= np.linalg.norm(residuals, axis=0) + 1e-10

        def statistics(vectors: Floats, scales: Floats) -> Floats:
            return np.asarray(np.square(np.tensordot(vectors, residuals, (0, 0))).sum(axis=1) * scales[:, None])

        chunks = self._rotated(count, values.shape[1], run)
        return statistics(*self._observed)[0], (statistics(*chunk) for chunk in chunks)

    @property
    def _observed(self) -> tuple[Floats, Floats]:
        return self._moved(np.zeros((1, len(self.series.lengths)), dtype=np.intp))

    def _rotated(self, count: int, width: int, run: Run) -> Iterator[tuple[Floats, Floats]]:
        lengths, exact, random = self.series.lengths, self.is_exact(count), np.random.default_rng(run.seed)
        count = math.prod(lengths.tolist()) if exact else count
        step = max(1, NUMBERS_AT_ONCE // (max(width, len(self.tested)) * self.tested.shape[1]))
        for start in range(0, count, step):
            rows = np.arange(start, min(start + step, count))
            if exact:
                yield self._moved(rows[:, None] // (np.cumprod(lengths) // lengths) % lengths)
            else:
                yield self._moved((random.random((len(rows), len(lengths))) * lengths).astype(np.intp))
            if run.report:
                run.report("rotating series", int(rows[-1]) + 1, count)

    def _moved(self, shifts: Indices) -> tuple[Floats, Floats]:
        """From rotations × units: V as samples × rotations × columns, and 1 / tr(V'ΣV)."""
        moved = self.tested[self.series.rotated(shifts)]
        vectors = outside(self.adjusted, moved.reshape(len(moved), -1))
        variances = self.series.variances(vectors).reshape(len(shifts), -1).sum(axis=1)
        # A rotation can turn the term into one that is adjusted for, and then it explains nothing.
        return vectors.reshape(moved.shape), np.divide(1, variances, out=np.zeros(len(shifts)), where=variances > 1e-9)
