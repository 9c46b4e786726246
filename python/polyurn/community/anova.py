"""F tests of a design's terms, for distances or for one measurement (McArdle and Anderson 2001).

With G the Gower-centred matrix of −d²/2, the sum of squares along a unit vector v is v'Gv; for a measurement y it is
(v'y)². A term's SS adds those of an orthonormal basis of its columns, taken after the columns that it is adjusted for:

    F = (SS / the term's columns) / ((tr G − the whole model's SS) / (samples − coefficients))
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.base.arrays import Floats, Indices, means_by
from polyurn.base.errors import InputError
from polyurn.base.running import Run
from polyurn.design import Design, Term
from polyurn.design.flips import flip_test
from polyurn.design.hypotheses import By, Hypothesis, adjusted_for
from polyurn.design.permutations import Null, PermutationPlan, Permutations, is_given
from polyurn.design.responses import InnerProducts, LinearMap, Response, Sources, centered, chunks
from polyurn.design.schemes import Scheme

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
        "test": pl.String,
    }
)

# A generous bound on what single precision gets wrong, relative to the largest sum of squares and to the total.
_ERROR_OF_LARGEST, _ERROR_OF_TOTAL = 2e-5, 2e-7


@dataclass(frozen=True, eq=False)
class Dissimilarity:
    """Distances as a response, whose permutations the core goes through."""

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

    def squares(self) -> Floats:
        means = np.einsum("ij,ij->i", self.matrix, self.matrix) / len(self.matrix)
        return np.asarray(means - means.mean() / 2)

    def mapped(self, function: LinearMap) -> InnerProducts:
        return self._products.mapped(function)

    @functools.cached_property
    def _products(self) -> InnerProducts:
        return InnerProducts(np.square(self.matrix) / -2).mapped(centered)


@dataclass(frozen=True, eq=False)
class Anova:
    """`table` has a row for each term, the residual and the total. `null` is on the scale of each term's F."""

    table: pl.DataFrame
    null: dict[str, Floats]
    residual_df: int
    residual_sum_of_squares: float


@dataclass(frozen=True, eq=False)
class Partition:
    """The columns that each term is adjusted for, and how sums of squares make its F."""

    design: Design
    by: By

    @functools.cached_property
    def vectors(self) -> Floats:
        """Orthonormal rows: those of the whole model, then any that terms need of their own."""
        matrix = self.design.matrix
        blocks = [np.linalg.qr(matrix)[0][:, 1:]]
        for term, before in self._out_of_order.items():
            blocks.append(np.linalg.qr(matrix[:, [*before, *term.columns]])[0][:, len(before) :])
        return np.hstack(blocks).T

    @functools.cached_property
    def _out_of_order(self) -> dict[Term, list[int]]:
        """The terms that are not adjusted for just those before them, with the columns that they are adjusted for."""
        adjusted = {term: adjusted_for(self.design, term, self.by) for term in self.design.terms}
        return {term: before for term, before in adjusted.items() if before != list(range(term.columns.start))}

    def sums(self, squares: Floats) -> tuple[Floats, Floats]:
        """From the squares along `vectors`: each term's sum, and the whole model's."""
        start = modelled = len(self.design.names) - 1
        sums = []
        for term in self.design.terms:
            first = term.columns.start - 1
            if term in self._out_of_order:
                first, start = start, start + len(term.columns)
            sums.append(squares[..., first : first + len(term.columns)].sum(axis=-1))
        return np.stack(sums, axis=-1), squares[..., :modelled].sum(axis=-1, keepdims=True)

    def statistics(self, squares: Floats, total: float, error: float = 0) -> Floats:
        """Each term's F, or its bound if the sums of squares may be off by `error`."""
        sums, modelled = self.sums(squares)
        samples, width = self.design.matrix.shape
        residual = np.maximum(total - modelled - error, 1e-12 * total) / (samples - width)
        return np.asarray((sums + error) / [len(term.columns) for term in self.design.terms] / residual)

    def anova(self, response: Response, nulls: Sequence[Null]) -> Anova:
        """The table, given each term's test."""
        squares, total, (samples, width) = response.exact(self.vectors), response.total, self.design.matrix.shape
        observed, (sums, modelled) = self.statistics(squares, total), self.sums(squares)
        rows: list[dict[str, Any]] = []
        scaled, residual = {}, total - float(modelled[0])
        for term, own, statistic, null in zip(self.design.terms, sums, observed, nulls, strict=True):
            scaled[term.name] = null.scaled_to(statistic)
            row = {"term": term.name, "df": len(term.columns), "sum_of_squares": own, "statistic": statistic}
            rows.append(row | null.columns())
        rows.append({"term": "Residual", "df": samples - width, "sum_of_squares": residual})
        rows.append({"term": "Total", "df": samples - 1, "sum_of_squares": total})
        rows = [row | {"r2": row["sum_of_squares"] / total} for row in rows]
        table = pl.DataFrame({name: [row.get(name) for row in rows] for name in COLUMNS}, COLUMNS)
        return Anova(table, scaled, samples - width, residual)


def tested_rows(table: pl.DataFrame) -> list[dict[str, Any]]:
    """The rows of the terms, without the residual and the total."""
    return [row for row in table.rows(named=True) if row["p_value"] is not None]


def require_differences(response: Response) -> None:
    if not response.total > 1e-24:
        raise InputError("The samples do not differ at all, so there is nothing to test.")


def anova(
    response: Response, design: Design, samples: pl.DataFrame, by: By, permutations: Permutations, run: Run
) -> Anova:
    """Tests each term in the way that is valid for it, given the other terms and the design's units."""
    require_differences(response)
    partition = Partition(design, by)
    if is_given(permutations):
        plan = PermutationPlan.of(np.arange(len(design.matrix)), design.random, permutations)
        return partition.anova(response, _as_given(response, partition, plan, run))
    hypotheses = (Hypothesis.of_term(design, samples, term, by) for term in design.terms)
    return partition.anova(response, [_test(response, Scheme.of(one), permutations, run) for one in hypotheses])


def _test(response: Response, scheme: Scheme, permutations: Permutations, run: Run) -> Null:
    design = scheme.hypothesis.design
    if len(design.terms) == len(design.variables) == 1 and design.variables[0].levels and not scheme.inside:
        labels = np.unique(design.variables[0].codes, return_inverse=True)[1]
        if plan := scheme.plan(labels, permutations):
            return _one_factor(response, plan, run)
    return flip_test(scheme, response, permutations, run)


def _as_given(response: Response, partition: Partition, plan: PermutationPlan, run: Run) -> list[Null]:
    """As in vegan, every term's F when the samples are permuted against the whole design."""
    sources, total = plan.rearrangements(replace(run, report=None)).sources, response.total
    observed = partition.statistics(response.exact(partition.vectors), total)
    statistics = _permuted(
        response,
        partition.vectors,
        sources,
        observed,
        lambda squares, error: partition.statistics(squares, total, error),
    )
    return [Null(one, null, False, plan.describe()) for one, null in zip(observed, statistics.T, strict=True)]


def as_independent(response: Response, plan: PermutationPlan) -> tuple[Response, Indices]:
    """The response and the labels of what a plan takes as independent: its units' centroids, if they move whole."""
    labels = np.array(plan.labels)
    if plan.shuffle != "whole":
        return response, labels
    units = np.array(plan.indices)
    centroids = response.mapped(functools.partial(means_by, units))
    return centroids, labels[np.unique(units, return_index=True)[1]]


def _one_factor(response: Response, plan: PermutationPlan, run: Run) -> Null:
    """Permutes F₂ = SS / Σ (1 − nᵢ/n) Vᵢ (Anderson et al. 2017), where Vᵢ is group i's own variance.

    It is F if the groups are equally large. Otherwise it stays valid when they differ in dispersion, which F does not.
    """
    response, labels = as_independent(response, plan)
    sizes, total, samples = np.bincount(labels), response.total, len(labels)
    rearrangements = PermutationPlan.of(labels, (), plan.count).rearrangements(replace(run, report=None))
    # A group of one has no variance of its own, so then all share one.
    pooled = np.full(len(sizes), (len(sizes) - 1) / max(samples - len(sizes), 1))
    weights = (1 - sizes / samples) / (sizes - 1) if sizes.min() > 1 else pooled
    vectors, own = centered(np.eye(len(sizes))[labels]).T, response.squares()
    lengths = np.linalg.norm(vectors, axis=1)
    vectors, parts = vectors / lengths[:, None], np.diag(np.square(lengths) / sizes)
    if len(sizes) == 2:
        # The two groups' vectors are opposite, so one is enough.
        vectors, parts = vectors[:1], parts.sum(axis=0, keepdims=True)

    def statistics(spreads: Floats, squares: Floats, error: float = 0) -> Floats:
        between = squares @ parts
        within = np.maximum(spreads - between @ weights - error * weights.sum(), 1e-12 * abs(total) + 1e-300)
        return np.asarray((between.sum(axis=-1) + error) / within)[..., None]

    observed, sources = statistics(weights[labels] @ own, response.exact(vectors)), rearrangements.sources
    spreads = np.concatenate([weights[labels][chunk] @ own for chunk in chunks(sources, samples)])
    null = _permuted(response, vectors, sources, observed, functools.partial(statistics, spreads))
    return Null(float(observed[0]), null[:, 0], rearrangements.exact, plan.describe())


def _permuted(
    response: Response,
    vectors: Floats,
    sources: Sources,
    observed: Floats,
    statistics: Callable[[Floats, float], Floats],
) -> Floats:
    """Permutations × statistics, which are a function of the squares along `vectors` and of their possible error."""
    squares = response.rearranged(vectors, sources)
    # Single precision cannot tell a tie from a near tie, so those are taken again in double.
    error = _ERROR_OF_LARGEST * float(np.abs(squares).max()) + _ERROR_OF_TOTAL * response.total
    near = ((statistics(squares, -error) <= observed) & (observed <= statistics(squares, error))).any(axis=1)
    for rows in chunks(np.flatnonzero(near), vectors.size):
        moved = vectors[:, sources[rows]].swapaxes(0, 1).reshape(-1, vectors.shape[1])
        squares[rows] = response.exact(moved).reshape(len(rows), -1)
    return statistics(squares, 0)
