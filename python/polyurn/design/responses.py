"""What a test measures in the samples, seen through G, the matrix of their inner products."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from polyurn.base.arrays import Floats, Indices

Sources: TypeAlias = NDArray[np.uint32]
LinearMap: TypeAlias = Callable[[Floats], Floats]

# Work that is repeated for each permutation is done on about this many numbers at a time.
NUMBERS_AT_ONCE = 4_000_000


class Response(Protocol):
    """`vectors` are rows that sum to zero, and the sum of squares along each is v'Gv."""

    @property
    def total(self) -> float: ...

    def exact(self, vectors: Floats) -> Floats: ...

    def rearranged(self, vectors: Floats, sources: Sources) -> Floats:
        """One row for each rearrangement, right to about 1e-6 of the total."""

    def squares(self) -> Floats:
        """Each sample's squared distance from the centroid of all."""

    def mapped(self, function: LinearMap) -> "Coordinates | InnerProducts":
        """The response after a linear function of its rows."""


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Samples × measurements, whose G is never formed."""

    values: Floats

    @property
    def total(self) -> float:
        return float(self.squares().sum())

    def exact(self, vectors: Floats) -> Floats:
        return np.asarray(np.square(vectors @ centered(self.values)).sum(axis=1))

    def rearranged(self, vectors: Floats, sources: Sources) -> Floats:
        return np.column_stack([self.exact(vector[sources]) for vector in vectors])

    def squares(self) -> Floats:
        return np.asarray(np.square(centered(self.values)).sum(axis=1))

    def mapped(self, function: LinearMap) -> "Coordinates":
        return Coordinates(function(self.values))

    def products(self, first: Indices, second: Indices) -> Floats:
        return np.asarray((self.values[first] * self.values[second]).sum(axis=1))


@dataclass(frozen=True, eq=False)
class InnerProducts:
    """G itself. It need not be centred, nor positive definite."""

    matrix: Floats

    @property
    def total(self) -> float:
        return float(self.squares().sum())

    def exact(self, vectors: Floats) -> Floats:
        return np.asarray(np.einsum("ij,ij->i", vectors @ self.matrix, vectors))

    def rearranged(self, vectors: Floats, sources: Sources) -> Floats:
        return np.column_stack([self.exact(vector[sources]) for vector in vectors])

    def squares(self) -> Floats:
        return np.asarray(np.diag(self.matrix) - 2 * self.matrix.mean(axis=1) + self.matrix.mean())

    def mapped(self, function: LinearMap) -> "InnerProducts":
        return InnerProducts(function(function(self.matrix).T))

    def products(self, first: Indices, second: Indices) -> Floats:
        return np.asarray(self.matrix[first, second])


def centered(values: Floats) -> Floats:
    return np.asarray(values - values.mean(axis=0))


def chunks(rows: np.ndarray, numbers_a_row: int) -> list[np.ndarray]:
    step = max(1, NUMBERS_AT_ONCE // numbers_a_row)
    return [rows[start : start + step] for start in range(0, len(rows), step)]
