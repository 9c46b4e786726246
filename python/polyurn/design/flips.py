"""The sign-flipping score test of a term (Hemerik, Goeman and Finos 2020), standardized for each flip.

Let X be orthonormal columns for the term, after the columns that it is adjusted for, and R take residuals from those.
With one sign for each independent unit on the diagonal of E, and V = REX, the statistic is the mean square

    tr(V'GV) / tr(V'V)

and the observed one has every sign +1. Both traces are quadratic forms in the signs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from polyurn.base.arrays import Floats, Indices, sums_by
from polyurn.base.running import Run
from polyurn.design.hypotheses import basis, outside, unit_basis
from polyurn.design.permutations import Null, Permutations, checked_count
from polyurn.design.random_terms import RandomTerm
from polyurn.design.responses import NUMBERS_AT_ONCE, Coordinates, LinearMap, Response
from polyurn.design.schemes import Scheme
from polyurn.design.series import Series

# A generous bound on what single precision gets wrong in a quadratic form, relative to the norm of its matrix.
_SINGLE_ERROR = 1e-4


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
    def all_of(cls, scheme: Scheme, response: Response) -> list[Self]:
        """Crossed units give several ways, and a term must stand out in each."""
        if scheme.too_few and not scheme.flipped:
            return [cls._of(scheme, Series.of(response, scheme).whitened, None)]
        # Units that are compared with one another count alike, however many samples each has.
        whole = scheme.whole.codes if scheme.whole else np.arange(len(scheme.hypothesis.tested))
        scales = np.bincount(whole)[whole, None] ** -0.5

        def weighted(values: Floats) -> Floats:
            return np.asarray(scales * values)

        flips = [cls._of(scheme, weighted, one) for one in scheme.flipped]
        return flips or [cls._of(scheme, weighted, None)]

    @classmethod
    def _of(cls, scheme: Scheme, transform: LinearMap, flipped: RandomTerm | None) -> Self:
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

    def signs(self, count: int, width: int, run: Run) -> Iterator[tuple[Floats, Floats]]:
        """Chunks of the flips' signs, with 1 / tr(V'V) for each. `width` is how many numbers a flip takes to judge."""
        units, exact, random = self.unit_count, self.is_exact(count), np.random.default_rng(run.seed)
        count = 2**units if exact else count
        overlaps = self.scores(self.adjusted).reshape(units, -1)
        if overlaps.shape[1] > units:
            overlaps = np.linalg.qr(overlaps.T)[1].T
        step = max(1, NUMBERS_AT_ONCE // max(width, units))
        for start in range(0, count, step):
            rows = np.arange(start, min(start + step, count))
            heads = rows[:, None] >> np.arange(units) & 1 if exact else random.random((len(rows), units)) < 0.5
            signs = np.where(heads, -1.0, 1.0)
            lengths = self.tested.shape[1] - np.square(signs @ overlaps).sum(axis=1)
            # A flip can turn the term into one that is adjusted for, and then it explains nothing.
            yield signs, np.divide(1, lengths, out=np.zeros(len(rows)), where=lengths > 1e-9)
            if run.report:
                run.report("flipping signs", int(rows[-1]) + 1, count)

    def null(self, response: Response, count: int, run: Run) -> Null:
        if not self.tested.size:
            return Null(0, np.zeros(1), True, "not at all: the units' own differences hide it", "sign flips")
        residuals = response.mapped(self.residuals)
        if isinstance(residuals, Coordinates):
            observed, squares = self._of_coordinates(residuals.values)
        else:
            observed, squares = self._of_products(residuals.matrix)
        null = np.concatenate([squares(signs, scales) for signs, scales in self.signs(count, 1, run)])
        return Null(observed, null, self.is_exact(count), self.how, "sign flips")

    def _of_coordinates(self, values: Floats) -> tuple[float, Callable[[Floats, Floats], Floats]]:
        scores = self.scores(values).reshape(self.unit_count, -1)
        observed = float(np.square(scores.sum(axis=0)).sum()) / self.tested.shape[1]
        return observed, lambda signs, scales: np.square(signs @ scores).sum(axis=1) * scales

    def _of_products(self, products: Floats) -> tuple[float, Callable[[Floats, Floats], Floats]]:
        form = sums_by(self.units, sums_by(self.units, self.tested @ self.tested.T * products).T)
        observed, error = float(form.sum()) / self.tested.shape[1], _SINGLE_ERROR * np.linalg.norm(form)
        single = form.astype(np.float32)

        def mean_squares(signs: Floats, scales: Floats) -> Floats:
            found = np.einsum("ij,ij->i", signs.astype(np.float32) @ single, signs) * scales
            # Single precision cannot tell a tie from a near tie, so those are taken again in double.
            near = np.abs(found - observed) <= error * scales
            found[near] = np.einsum("ij,ij->i", signs[near] @ form, signs[near]) * scales[near]
            return np.asarray(found)

        return observed, mean_squares


def flip_test(scheme: Scheme, response: Response, permutations: Permutations, run: Run) -> Null:
    nulls = [flips.null(response, checked_count(permutations), run) for flips in Flips.all_of(scheme, response)]
    return max(nulls, key=lambda null: null.p_value)
