"""Permutation F tests of a design's terms, for distances or for one measurement."""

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
from polyurn.design.permutations import Permutations, Plan, Rearrangements, unit_codes, varies_within

By = Literal["margin", "terms"]
Sources = NDArray[np.uint32]

# Designs that must be made anew for each rearrangement are made about this many numbers at a time.
_NUMBERS_AT_ONCE = 4_000_000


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
class _Model:
    """The columns that each term is adjusted for, and how sums of squares make its F."""

    design: Design
    by: By

    def adjusted_for(self, term: Term) -> list[int]:
        terms = self.design.terms
        others = (
            terms[: terms.index(term)]
            if self.by == "terms"
            else [t for t in terms if not (t is term or t.contains(term))]
        )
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


def anova(
    response: Response,
    design: Design,
    samples: pl.DataFrame,
    by: By,
    unit: str | None,
    permutations: Permutations,
    run: Run,
) -> Anova:
    """Tests each term by the shuffle that is valid for it."""
    if not response.total > 1e-24:
        raise InputError("The samples do not differ at all, so there is nothing to test.")
    model, units = _Model(design, by), unit_codes(samples, unit)
    vectors = model.vectors(design.matrix)
    squares = response.exact(vectors)
    observed, (sums, modelled) = model.statistics(squares, response.total), model.sums(squares)

    varies = [units is None or varies_within(design.matrix[:, term.columns], units) for term in design.terms]
    tests: dict[bool, tuple[Plan, Rearrangements, Floats]] = {}
    for within in dict.fromkeys(varies):
        moved = [c for term, free in zip(design.terms, varies, strict=True) if within or not free for c in term.columns]
        plan = Plan.of(np.unique(design.matrix[:, moved], axis=0, return_inverse=True)[1].ravel(), units, permutations)
        shuffles = plan.rearrangements(replace(run, report=None))
        if plan.shuffle == "whole":
            rebuilt = functools.partial(_rebuilt_vectors, model, moved)
            same = np.arange(len(design.matrix), dtype=np.uint32)[None]
            quick = _in_chunks(lambda stack: response.rearranged(stack, same)[0], rebuilt, shuffles.sources, vectors)  # noqa: B023
        else:
            rebuilt = functools.partial(_moved_vectors, vectors)
            quick = response.rearranged(vectors, shuffles.sources)
        # Single precision cannot tell a tie from a near miss, so those are taken again in double.
        low, high = (model.statistics(quick, response.total, sign * _error(quick, response.total)) for sign in (-1, 1))
        near = ((low <= observed) & (observed <= high)).any(axis=1)
        if near.any():
            quick[near] = _in_chunks(response.exact, rebuilt, shuffles.sources[near], vectors)
        tests[within] = plan, shuffles, model.statistics(quick, response.total)

    chosen = [tests[within] for within in varies]
    null = {term.name: test[2][:, k] for k, (term, test) in enumerate(zip(design.terms, chosen, strict=True))}
    table = {
        "term": list(null),
        "df": [len(term.columns) for term in design.terms],
        "sum_of_squares": sums,
        "r2": sums / response.total,
        "statistic": observed,
        "p_value": [
            test[1].p_value(one, values) for test, one, values in zip(chosen, observed, null.values(), strict=True)
        ],
        "permuted": [test[0].describe(unit) for test in chosen],
        "permutations": [len(values) for values in null.values()],
    }
    return Anova(pl.DataFrame(table), null, len(design.matrix) - len(design.names), response.total - float(modelled[0]))


def _error(squares: Floats, total: float) -> float:
    """A generous bound on what single precision gets wrong."""
    return 2e-5 * float(np.abs(squares).max()) + 2e-7 * total


def _moved_vectors(vectors: Floats, sources: Sources) -> Floats:
    return vectors[:, sources].swapaxes(0, 1)


def _rebuilt_vectors(model: _Model, moved: list[int], sources: Sources) -> Floats:
    """When unequal units trade their rows, the design itself changes."""
    matrices = np.repeat(model.design.matrix[None], len(sources), axis=0)
    matrices[..., moved] = model.design.matrix[:, moved][sources]
    return model.vectors(matrices)


def _in_chunks(
    squares: Callable[[Floats], Floats], rebuilt: Callable[[Sources], Floats], sources: Sources, like: Floats
) -> Floats:
    step = max(1, _NUMBERS_AT_ONCE // like.size)
    stacks = (rebuilt(sources[start : start + step]) for start in range(0, len(sources), step))
    return np.concatenate([squares(stack.reshape(-1, like.shape[1])) for stack in stacks]).reshape(len(sources), -1)
