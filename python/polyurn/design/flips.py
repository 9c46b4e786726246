"""The sign-flipping score test of a term (Hemerik, Goeman and Finos 2020), standardized for each flip.

Let X be orthonormal columns for the term, after the columns that it is adjusted for, and R take residuals from those.
With one sign for each independent unit on the diagonal of E, and V = REX, the statistic is the mean square

    tr(V'GV) / tr(V'SV)

where the diagonal of S has each unit's variance over that of all. The observed one has every sign +1. Both traces are
quadratic forms in the signs.

A flip that does not balance the term puts more weight on some units than on others. With S = I, the units' variances
then spread the null distribution of many features, and interactions in 16 real series were rejected in under 4% of
runs at 5%. One measurement says too little of a unit's variance, and its tests keep S = I.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from polyurn.base.arrays import Floats, Indices, sums_by
from polyurn.base.running import Run
from polyurn.design.hypotheses import basis, outside, unit_basis
from polyurn.design.permutations import Null
from polyurn.design.random_terms import RandomTerm
from polyurn.design.responses import NUMBERS_AT_ONCE, Coordinates, LinearMap, Response
from polyurn.design.schemes import Scheme

# A generous bound on what single precision gets wrong in a quadratic form, relative to the norm of its matrix.
_SINGLE_ERROR = 1e-4


class _Numerator(NamedTuple):
    """The `observed` statistic, each unit's `own` squared score, and the `statistics` of signs and their scales."""

    observed: float
    own: Floats | None
    statistics: Callable[[Floats, Floats], Floats]


@dataclass(frozen=True, eq=False)
class Flips:
    """One way to flip a term's signs.

    Attributes:
        units: For each sample, the number of its sign.
        tested: X.
        adjusted: Orthonormal columns for what R takes out, but for intercepts that no flip can bring back.
        transform: What is done to the samples first, to weight or to whiten them.
    """

    units: Indices
    tested: Floats
    adjusted: Floats
    transform: LinearMap
    how: str

    @classmethod
    def of_units(cls, scheme: Scheme) -> list[Self]:
        """One for each kind of unit that the term is judged against, or else one that flips the samples."""
        # Units that are compared with one another count alike, however many samples each has.
        whole = scheme.whole.codes if scheme.whole else np.arange(len(scheme.hypothesis.tested))
        scales = np.bincount(whole)[whole, None] ** -0.5

        def weighted(values: Floats) -> Floats:
            return np.asarray(scales * values)

        flips = [cls.of(scheme, weighted, one) for one in scheme.flipped]
        return flips or [cls.of(scheme, weighted, None)]

    @classmethod
    def of(cls, scheme: Scheme, transform: LinearMap, flipped: RandomTerm | None) -> Self:
        hypothesis, ones = scheme.hypothesis, np.ones((len(scheme.hypothesis.tested), 1))
        units = flipped.codes if flipped else np.arange(len(ones))
        # Intercepts that lie inside the flipped units may be many, so they are kept sparse.
        kept = [one for one in scheme.inside if flipped and one.is_nested_in(flipped)]
        finest = max(kept, key=lambda one: one.unit_count, default=None)
        taken = [unit_basis(finest.codes, transform(ones)[:, 0])] if finest else []
        others = [one for one in scheme.inside if not (finest and finest.is_nested_in(one))]
        columns = [hypothesis.adjusted, *(np.eye(one.unit_count)[one.codes] for one in others)]
        adjusted = basis(transform(np.hstack(columns)), *taken)
        tested = basis(transform(hypothesis.tested), *taken, adjusted)
        rest = basis(transform(hypothesis.rest), *taken, adjusted, tested)
        # A unit that says nothing about the term needs no sign of its own.
        telling = np.bincount(units, np.square(tested).sum(axis=1)) > 1e-18
        signs = np.maximum(np.cumsum(telling) - 1, 0)[units]
        return cls(signs, tested, np.hstack([adjusted, rest]), transform, scheme.describe(flipped))

    @property
    def unit_count(self) -> int:
        return int(self.units.max()) + 1

    def is_exact(self, count: int) -> bool:
        return bool(self.unit_count <= np.log2(count + 1))

    def residuals(self, values: Floats) -> Floats:
        return outside(self.adjusted, self.transform(values))

    def scores(self, values: Floats) -> Floats:
        """Units × the term's columns × the columns of `values`."""
        return np.stack([sums_by(self.units, column[:, None] * values) for column in self.tested.T], axis=1)

    def signs(
        self, count: int, width: int, run: Run, variances: Floats | None = None
    ) -> Iterator[tuple[Floats, Floats]]:
        """Chunks of the flips' signs, with 1 / tr(V'SV) for each. `width` is how many numbers a flip takes to judge."""
        units, exact, random = self.unit_count, self.is_exact(count), np.random.default_rng(run.seed)
        count, lengths_of = 2**units if exact else count, self._lengths(variances)
        step = max(1, NUMBERS_AT_ONCE // max(width, units))
        for start in range(0, count, step):
            rows = np.arange(start, min(start + step, count))
            heads = rows[:, None] >> np.arange(units) & 1 if exact else random.random((len(rows), units)) < 0.5
            signs = np.where(heads, -1.0, 1.0)
            lengths = lengths_of(signs)
            # A flip can turn the term into one that is adjusted for, and then it explains nothing.
            yield signs, np.divide(1, lengths, out=np.zeros(len(rows)), where=lengths > 1e-9)
            if run.report:
                run.report("flipping signs", int(rows[-1]) + 1, count)

    @functools.cached_property
    def _overlaps(self) -> Floats:
        return self.scores(self.adjusted)

    def _lengths(self, variances: Floats | None) -> Callable[[Floats], Floats]:
        """tr(V'SV) for each row of signs. With Q the adjusted columns, V is EX − QQ'EX."""
        variances = np.ones(self.unit_count) if variances is None else variances
        own, overlaps = variances[self.units, None], self._overlaps.reshape(self.unit_count, -1)
        whole = float((own * np.square(self.tested)).sum())
        lost = 2 * variances[:, None, None] * self._overlaps - self._overlaps @ (
            self.adjusted.T @ (own * self.adjusted)
        )
        lost = lost.reshape(overlaps.shape)
        if overlaps.shape[1] > self.unit_count:
            overlaps, lost = overlaps @ lost.T, np.eye(self.unit_count)
        return lambda signs: whole - np.einsum("ij,ij->i", signs @ overlaps, signs @ lost)

    def _variances(self, squares: Floats) -> Floats | None:
        """S, from each unit's squared score. It is scaled so that tr(X'SX) is the term's degrees of freedom."""
        weights = np.bincount(self.units, np.square(self.tested).sum(axis=1))
        # Fitting the adjusted columns takes this much out of a unit's score.
        expected = weights - np.square(self._overlaps).sum(axis=(1, 2))
        variances = np.maximum(squares, 0) / np.maximum(expected, 1e-6 * weights)
        return variances * weights.sum() / total if (total := variances @ weights) > 0 else None

    def null(self, response: Response, count: int, run: Run) -> Null:
        if not self.tested.size:
            return Null(0, np.zeros(1), True, "not at all: the units' own differences hide it", "sign flips")
        residuals = response.mapped(self.residuals)
        if isinstance(residuals, Coordinates):
            observed, own, squares = self._of_coordinates(residuals.values)
        else:
            observed, own, squares = self._of_products(residuals.matrix)
        variances = None if own is None else self._variances(own)
        null = np.concatenate([squares(signs, scales) for signs, scales in self.signs(count, 1, run, variances)])
        return Null(observed, null, self.is_exact(count), self.how, "sign flips")

    def by_column(self, values: Floats, count: int, run: Run) -> tuple[Floats, Iterator[Floats]]:
        """The statistic of each column, on a scale that all share, and chunks of flips × columns."""
        scores = self.scores(self.residuals(values))
        # No flip changes the sum of a column's squared scores, so dividing by it puts all columns on one scale.
        scores /= np.sqrt(np.square(scores).sum(axis=(0, 1))) + 1e-10
        chunks = self.signs(count, scores[0].size, run)
        null = (np.square(np.tensordot(signs, scores, 1)).sum(axis=1) * scales[:, None] for signs, scales in chunks)
        return np.square(scores.sum(axis=0)).mean(axis=0), null

    def _of_coordinates(self, values: Floats) -> _Numerator:
        scores = self.scores(values).reshape(self.unit_count, -1)
        observed = float(np.square(scores.sum(axis=0)).sum()) / self.tested.shape[1]
        own = np.square(scores).sum(axis=1) if values.shape[1] > 1 else None
        return _Numerator(observed, own, lambda signs, scales: np.square(signs @ scores).sum(axis=1) * scales)

    def _of_products(self, products: Floats) -> _Numerator:
        form = sums_by(self.units, sums_by(self.units, self.tested @ self.tested.T * products).T)
        observed, error = float(form.sum()) / self.tested.shape[1], _SINGLE_ERROR * np.linalg.norm(form)
        single = form.astype(np.float32)

        def mean_squares(signs: Floats, scales: Floats) -> Floats:
            found = np.einsum("ij,ij->i", signs.astype(np.float32) @ single, signs) * scales
            # Single precision cannot tell a tie from a near tie, so those are taken again in double.
            near = np.abs(found - observed) <= error * scales
            found[near] = np.einsum("ij,ij->i", signs[near] @ form, signs[near]) * scales[near]
            return np.asarray(found)

        return _Numerator(observed, np.diag(form), mean_squares)
