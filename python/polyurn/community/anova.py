"""Permutation F tests of a design's terms, for distances or for one measurement (McArdle and Anderson 2001).

With G the Gower-centred matrix of −d²/2, the sum of squares along a unit vector v is v'Gv; for a measurement y it is
(v'y)². A term's SS adds those of an orthonormal basis of its columns, taken after the columns that it is adjusted for:

    F = (SS / the term's columns) / ((tr G − the whole model's SS) / (samples − coefficients))
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Protocol, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polyurn import _core
from polyurn.base.arrays import Floats
from polyurn.base.errors import InputError
from polyurn.base.running import Run
from polyurn.design import Design, Term
from polyurn.design.permutations import PermutationPlan, Permutations, Rearrangements
from polyurn.design.random_terms import varies_within

By = Literal["margin", "terms"]
Sources = NDArray[np.uint32]

COLUMNS = pl.Schema(
    {
        "term": pl.String,
        "df": pl.Int64,
        "sum_of_squares": pl.Float64,
        "r2": pl.Float64,
        "statistic": pl.Float64,
        "p_value": pl.Float64,
        "permuted": pl.String,
        "permutations": pl.Int64,
    }
)

# Designs that must be made anew for each rearrangement are made about this many numbers at a time.
_NUMBERS_AT_ONCE = 4_000_000
# A generous bound on what single precision gets wrong, relative to the largest sum of squares and to the total.
_ERROR_OF_LARGEST, _ERROR_OF_TOTAL = 2e-5, 2e-7


class Response(Protocol):
    """Sums of squares along unit vectors that sum to zero, given as rows."""

    @property
    def total(self) -> float: ...
    def exact(self, vectors: Floats) -> Floats: ...
    def rearranged(self, vectors: Floats, sources: Sources) -> Floats:
        """One row for each rearrangement, right to about 1e-6 of the total."""


@dataclass(frozen=True, eq=False)
class Measurement:
    values: Floats

    @property
    def total(self) -> float:
        return float(self.values.var() * len(self.values))

    def exact(self, vectors: Floats) -> Floats:
        return np.asarray(np.square(vectors @ (self.values - self.values.mean())))

    def rearranged(self, vectors: Floats, sources: Sources) -> Floats:
        return np.column_stack([self.exact(vector[sources]) for vector in vectors])


@dataclass(frozen=True, eq=False)
class Dissimilarity:
    matrix: Floats
    gower: _core.Gower
    run: Run

    @classmethod
    def of(cls, matrix: Floats, run: Run) -> Self:
        return cls(matrix, _core.Gower(matrix, run), run)

    @property
    def total(self) -> float:
        return self.gower.total()

    def exact(self, vectors: Floats) -> Floats:
        return self.gower.exact(self.matrix, vectors, self.run)

    def rearranged(self, vectors: Floats, sources: Sources) -> Floats:
        return self.gower.rearranged(vectors, sources, self.run).reshape(len(sources), -1)


@dataclass(frozen=True, eq=False)
class Anova:
    """`table` has a row for each term, and `null` each term's permuted statistics."""

    table: pl.DataFrame
    null: dict[str, Floats]
    residual_df: int
    residual_sum_of_squares: float


@dataclass(frozen=True, eq=False)
class _Partition:
    """The columns that each term is adjusted for, and how sums of squares make its F."""

    design: Design
    by: By

    def adjusted_for(self, term: Term) -> list[int]:
        terms = self.design.terms
        if self.by == "terms":
            others = terms[: terms.index(term)]
        else:
            others = tuple(other for other in terms if other is not term and not other.contains(term))
        return [0, *(column for other in others for column in other.columns)]

    def vectors(self, matrices: Floats) -> Floats:
        """For each design matrix, orthonormal rows: those of the whole model, then any that terms need of their own."""
        width, blocks = matrices.shape[-1], [np.linalg.qr(matrices)[0][..., 1:]]
        for term in self.design.terms:
            if (before := self.adjusted_for(term)) != list(range(term.columns.start)):
                blocks.append(np.linalg.qr(matrices[..., [*before, *term.columns]])[0][..., len(before) : width])
        return np.concatenate(blocks, axis=-1).swapaxes(-1, -2)

    def sums(self, squares: Floats) -> tuple[Floats, Floats]:
        """From the squares along `vectors`: each term's sum, and the whole model's."""
        start = modelled = len(self.design.names) - 1
        sums = []
        for term in self.design.terms:
            first = term.columns.start - 1
            if self.adjusted_for(term) != list(range(term.columns.start)):
                first, start = start, start + len(term.columns)
            sums.append(squares[..., first : first + len(term.columns)].sum(axis=-1))
        return np.stack(sums, axis=-1), squares[..., :modelled].sum(axis=-1, keepdims=True)

    def statistics(self, squares: Floats, total: float, error: float = 0) -> Floats:
        """Each term's F, or its bound if the sums of squares may be off by `error`."""
        sums, modelled = self.sums(squares)
        samples, width = self.design.matrix.shape
        residual = np.maximum(total - modelled - error, 1e-12 * total) / (samples - width)
        return np.asarray((sums + error) / [len(term.columns) for term in self.design.terms] / residual)


@dataclass(frozen=True, eq=False)
class _Null:
    """`statistics` is permutations × terms."""

    plan: PermutationPlan
    rearrangements: Rearrangements
    statistics: Floats


def anova(response: Response, design: Design, by: By, permutations: Permutations, run: Run) -> Anova:
    """Tests each term by the permutations that are valid for it, given the design's units."""
    if not response.total > 1e-24:
        raise InputError("The samples do not differ at all, so there is nothing to test.")
    partition = _Partition(design, by)
    vectors = partition.vectors(design.matrix)
    squares = response.exact(vectors)
    observed, (sums, modelled) = partition.statistics(squares, response.total), partition.sums(squares)

    @functools.cache
    def null_of(moved: tuple[int, ...]) -> _Null:
        return _null(response, partition, vectors, observed, list(moved), permutations, run)

    rows, null = [], {}
    for k, term in enumerate(design.terms):
        own = null_of(_moved_columns(design, term))
        null[term.name] = own.statistics[:, k]
        rows.append(
            {
                "term": term.name,
                "df": len(term.columns),
                "sum_of_squares": sums[k],
                "r2": sums[k] / response.total,
                "statistic": observed[k],
                "p_value": own.rearrangements.p_value(observed[k], null[term.name]),
                "permuted": own.plan.describe(),
                "permutations": len(own.statistics),
            }
        )
    table = pl.DataFrame({name: [row[name] for row in rows] for name in COLUMNS}, COLUMNS)
    return Anova(table, null, len(design.matrix) - len(design.names), response.total - float(modelled[0]))


def _moved_columns(design: Design, term: Term) -> tuple[int, ...]:
    """A term that is constant inside every unit moves with all such terms, and any other with the whole design."""

    def is_between_units(one: Term) -> bool:
        return any(not varies_within(design.matrix[:, one.columns], units.codes) for units in design.random)

    moved = filter(is_between_units, design.terms) if is_between_units(term) else design.terms
    return tuple(column for one in moved for column in one.columns)


def _null(
    response: Response,
    partition: _Partition,
    vectors: Floats,
    observed: Floats,
    moved: list[int],
    permutations: Permutations,
    run: Run,
) -> _Null:
    """Every term's F when the samples trade their rows in the `moved` columns of the design."""
    design, total = partition.design, response.total
    labels = np.unique(design.matrix[:, moved], axis=0, return_inverse=True)[1].ravel()
    plan = PermutationPlan.of(labels, design.random, permutations)
    rearrangements = plan.rearrangements(replace(run, report=None))
    sources = rearrangements.sources
    if plan.shuffle == "whole":
        permuted_vectors = functools.partial(_rebuilt_vectors, partition, moved)
        identity = np.arange(len(design.matrix), dtype=np.uint32)[None]
        squares = _in_chunks(lambda stack: response.rearranged(stack, identity)[0], permuted_vectors, sources, vectors)
    else:
        permuted_vectors = functools.partial(_moved_vectors, vectors)
        squares = response.rearranged(vectors, sources)

    # Single precision cannot tell a tie from a near tie, so those are taken again in double.
    error = _ERROR_OF_LARGEST * float(np.abs(squares).max()) + _ERROR_OF_TOTAL * total
    low, high = partition.statistics(squares, total, -error), partition.statistics(squares, total, error)
    near = ((low <= observed) & (observed <= high)).any(axis=1)
    if near.any():
        squares[near] = _in_chunks(response.exact, permuted_vectors, sources[near], vectors)
    return _Null(plan, rearrangements, partition.statistics(squares, total))


def _moved_vectors(vectors: Floats, sources: Sources) -> Floats:
    return vectors[:, sources].swapaxes(0, 1)


def _rebuilt_vectors(partition: _Partition, moved: list[int], sources: Sources) -> Floats:
    """When unequal units trade their rows, the design itself changes."""
    matrices = np.repeat(partition.design.matrix[None], len(sources), axis=0)
    matrices[..., moved] = partition.design.matrix[:, moved][sources]
    return partition.vectors(matrices)


def _in_chunks(
    squares: Callable[[Floats], Floats], rebuilt: Callable[[Sources], Floats], sources: Sources, like: Floats
) -> Floats:
    step = max(1, _NUMBERS_AT_ONCE // like.size)
    stacks = (rebuilt(sources[start : start + step]) for start in range(0, len(sources), step))
    return np.concatenate([squares(stack.reshape(-1, like.shape[1])) for stack in stacks]).reshape(len(sources), -1)
