"""F tests of a design's terms, for distances or for one measurement (McArdle and Anderson 2001).

With G the Gower-centred matrix of −d²/2, the sum of squares along a unit vector v is v'Gv; for a measurement y it is
(v'y)². A term's SS adds those of an orthonormal basis of its columns, taken after the columns that it is adjusted for:

    F = (SS / the term's rank) / ((tr G − the whole model's SS) / (samples − the model's rank))
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.base.arrays import Floats, Indices, means_by
from polyurn.base.errors import DesignError, InputError, listing
from polyurn.base.running import Run
from polyurn.community.unequal_groups import adjusted_f2
from polyurn.design import Design, Term
from polyurn.design.hypotheses import By, Hypothesis, adjusted_for, basis
from polyurn.design.matrix import Sampled
from polyurn.design.options import Formula, Unit
from polyurn.design.permutations import Null, PermutationPlan, Permutations, is_given
from polyurn.design.residual_tests import residual_test
from polyurn.design.responses import Coordinates, InnerProducts, LinearMap, Response, Sources, centered, chunks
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

_NOTHING_LEFT = "too few combinations of its levels have samples"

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
    def _layout(self) -> tuple[Floats, list[range]]:
        """`vectors`, and for each term the places of its own among them."""
        terms = self.design.terms
        blocks, owners = [self._added(term, range(term.columns.start)) for term in terms], list(range(len(terms)))
        for place, term in enumerate(terms):
            if (before := adjusted_for(self.design, term, self.by)) != list(range(term.columns.start)):
                owners[place] = len(blocks)
                blocks.append(self._added(term, before))
        starts = np.cumsum([0, *(block.shape[1] for block in blocks)])
        return np.hstack(blocks).T, [range(starts[owner], starts[owner + 1]) for owner in owners]

    @property
    def vectors(self) -> Floats:
        """Orthonormal rows: those of the whole model, then any that terms need of their own."""
        return self._layout[0]

    @property
    def df(self) -> list[int]:
        """Of each term. An interaction loses one for each combination of its levels that has no samples."""
        return [len(places) for places in self._layout[1]]

    @property
    def model_df(self) -> int:
        return len(self.design.names) - len(self.design.aliased) - 1

    @property
    def residual_df(self) -> int:
        return len(self.design.matrix) - self.model_df - 1

    def refuse_confounding(self) -> None:
        """Empty cells may leave a term no degrees of freedom. If other terms do, the design is at fault."""
        for term in (term for term, df in zip(self.design.terms, self.df, strict=True) if not df):
            margins = [0, *(column for one in self.design.terms if term.contains(one) for column in one.columns)]
            if df := len(self._added(term, margins).T):
                others = [one for one in self.design.terms if not (one is term or term.contains(one))]
                rivals = [one for one in others if len(self._added(term, [*margins, *one.columns]).T) < df] or others
                raise DesignError(
                    f"{term.name!r} is a function of {listing([one.name for one in rivals])}, so their effects cannot "
                    "be told apart. Leave one of these terms out of the formula."
                )

    def _added(self, term: Term, before: Sequence[int]) -> Floats:
        return basis(self.design.matrix[:, term.columns], basis(self.design.matrix[:, before]))

    def sums(self, squares: Floats) -> tuple[Floats, Floats]:
        """From the squares along `vectors`: each term's sum, and the whole model's."""
        sums = [squares[..., places.start : places.stop].sum(axis=-1) for places in self._layout[1]]
        return np.stack(sums, axis=-1), squares[..., : self.model_df].sum(axis=-1, keepdims=True)

    def statistics(self, squares: Floats, total: float, error: float = 0) -> Floats:
        """Each term's F, or its bound if the sums of squares may be off by `error`."""
        sums, modelled = self.sums(squares)
        residual = np.maximum(total - modelled - error, 1e-12 * total) / self.residual_df
        return np.asarray((sums + error) / np.maximum(self.df, 1) / residual)

    def anova(self, response: Response, nulls: Sequence[Null]) -> Anova:
        """The table, given each term's test."""
        squares, total = response.exact(self.vectors), response.total
        observed, (sums, modelled) = self.statistics(squares, total), self.sums(squares)
        rows: list[dict[str, Any]] = []
        scaled, residual = {}, total - float(modelled[0])
        for term, df, own, statistic, null in zip(self.design.terms, self.df, sums, observed, nulls, strict=True):
            row = {"term": term.name, "df": df, "sum_of_squares": own, "permuted": f"not at all: {_NOTHING_LEFT}"}
            if df:
                scaled[term.name] = null.scaled_to(statistic)
                row |= {"statistic": statistic, **null.columns()}
            rows.append(row)
        rows.append({"term": "Residual", "df": self.residual_df, "sum_of_squares": residual})
        rows.append({"term": "Total", "df": len(self.design.matrix) - 1, "sum_of_squares": total})
        rows = [row | {"r2": row["sum_of_squares"] / total} for row in rows]
        table = pl.DataFrame({name: [row.get(name) for row in rows] for name in COLUMNS}, COLUMNS)
        return Anova(table, scaled, self.residual_df, residual)


def design_of_formula(formula: Formula, unit: Unit) -> Callable[[Sampled], Design]:
    """A term may be nested in another, or lack some combinations of its levels."""
    return functools.partial(Design.of, formula, unit=unit, nested=True, empty_cells=True)


def on_untested_terms(table: pl.DataFrame) -> list[str]:
    """A line of a headline for each term that has no degrees of freedom."""
    terms = (row["term"] for row in table.rows(named=True) if not row["df"])
    return [f"{term} cannot be tested, as {_NOTHING_LEFT}" for term in dict.fromkeys(terms)]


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
    partition.refuse_confounding()
    if is_given(permutations):
        plan = PermutationPlan.of(np.arange(len(design.matrix)), design.random, permutations)
        return partition.anova(response, _as_given(response, partition, plan, run))
    hypotheses = (Hypothesis.of_term(design, samples, term, by) for term in design.terms)
    return partition.anova(response, [_test(response, Scheme.of(one), permutations, run) for one in hypotheses])


def _test(response: Response, scheme: Scheme, permutations: Permutations, run: Run) -> Null:
    design = scheme.hypothesis.design
    if len(design.terms) == len(design.variables) == 1 and design.variables[0].levels and not scheme.inside:
        labels = np.unique(design.variables[0].codes, return_inverse=True)[1]
        if plan := scheme.studentized_plan(labels, permutations):
            return _one_factor(response, plan, run)
    return residual_test(scheme, response, permutations, run)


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
    if isinstance(response, Coordinates) and response.values.shape[1] == 1 and 1 < sizes.min() < sizes.max() and total:
        f_of = functools.partial(adjusted_f2, response.values.ravel())
        permuted = np.concatenate([f_of(labels[chunk]) for chunk in chunks(rearrangements.sources, samples)])
        return Null(float(f_of(labels[None])[0]), permuted, rearrangements.exact, plan.describe())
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
