"""What the test of one term asks: its columns, those that it is adjusted for, and the units of its samples."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self, TypeAlias

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, Indices, indicator
from polyurn.design.matrix import Design, Term
from polyurn.design.random_terms import RandomTerm, varies_within
from polyurn.stats.even_depths import depth_trend

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse

By: TypeAlias = Literal["margin", "terms"]

# Judgements. Depth follows a term if it moves by this factor along it, with an F test at this level.
_NOTABLE_DEPTH_RATIO, _DEPTH_LEVEL = 1.3, 0.05


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """That the `tested` columns explain nothing beyond the `adjusted` ones.

    Attributes:
        rest: The model's other columns. What they explain beyond the first two sets is not noise.
        variables: The values of the variables that the term is made of.
        samples: The sample table, which with the `design` says in which order a unit's samples were taken.
    """

    tested: Floats
    adjusted: Floats
    rest: Floats
    variables: Floats
    random: tuple[RandomTerm, ...]
    design: Design
    samples: pl.DataFrame

    @classmethod
    def of_term(cls, design: Design, samples: pl.DataFrame, term: Term, by: By = "margin") -> Self:
        """A factor that is nested in the term is one more kind of unit for it."""
        nested = {other: cells for other in design.terms if (cells := nested_units(design, other, term))}
        adjusted = adjusted_for(design, term, by)
        used = {*adjusted, *term.columns, *(column for other in nested for column in other.columns)}
        variables = np.hstack([one.values for one in term.variables])
        # A term that names the units is tested on what lies inside them. Of a unit's random terms, slopes count.
        units = sorted((*nested.values(), *design.random), key=lambda one: bool(one.slopes))
        random = {one.name: one for one in units if one.name != term.name}
        return cls(
            design.matrix[:, term.columns],
            design.matrix[:, adjusted],
            np.delete(design.matrix, list(used), axis=1),
            variables,
            tuple(random.values()),
            design,
            samples,
        )

    @property
    def df(self) -> int:
        """Fewer than the term's columns if a combination of its levels has no samples."""
        return len(basis(self.tested, basis(self.adjusted)).T)

    def units_that_vary(self, units: RandomTerm) -> np.ndarray:
        """For each unit, whether the term varies inside it."""
        firsts = np.unique(units.codes, return_index=True)[1]
        differs = (self.variables != self.variables[firsts[units.codes]]).any(axis=1)
        return np.bincount(units.codes, differs) > 0

    def rank_within(self, units: RandomTerm) -> int:
        """How many of the term's degrees of freedom are left in comparisons inside the units."""
        if not varies_within(self.tested, units.codes):
            return 0
        means = unit_basis(units.codes, np.ones(len(units.codes)))
        return len(basis(self.tested, means, basis(self.adjusted, means)).T)


def nested_units(design: Design, inner: Term, outer: Term) -> RandomTerm | None:
    """The units by which one term is nested in another, as cages are in `donor + cage` and in `donor / cage`."""
    added = tuple(one for one in inner.variables if one not in outer.variables)
    if inner.is_nested_in(outer) or (inner.contains(outer) and replace(inner, variables=added).is_nested_in(outer)):
        factors = added
    elif _is_declared_nested(design, inner, outer):
        factors = inner.variables
    else:
        return None
    cells = np.unique(np.column_stack([one.codes for one in factors]), axis=0, return_inverse=True)[1].ravel()
    return RandomTerm(":".join(one.name for one in factors), cells, design.matrix[:, :1])


def _is_declared_nested(design: Design, inner: Term, outer: Term) -> bool:
    """Whether a factor of `inner` only ever stands with `outer`, so that its ids may start again in each level."""
    # With two relative variables, the term crosses a nested factor with something else.
    if not (inner.contains(outer) and all(one.levels for one in inner.variables) and sum(inner.relative) <= 1):
        return False
    return any(all(term.contains(outer) for term in design.terms if one in term.variables) for one in inner.variables)


def depth_follows(depths: Floats, design: Design, term: Term) -> bool:
    """Whether the samples' depths change along the term, clearly and by enough to matter."""
    tested, adjusted = design.matrix[:, term.columns], design.matrix[:, adjusted_for(design, term, "margin")]
    fitted, p_value = depth_trend(np.log(np.maximum(depths, 1)), tested, adjusted)
    return bool(np.ptp(fitted) > np.log(_NOTABLE_DEPTH_RATIO) and p_value < _DEPTH_LEVEL)


def adjusted_for(design: Design, term: Term, by: By) -> list[int]:
    """The columns that a term is adjusted for, the intercept first."""
    terms = design.terms
    if by == "terms":
        others = terms[: terms.index(term)]
    else:
        others = tuple(one for one in terms if not (one is term or one.contains(term) or one.is_nested_in(term)))
    return [0, *(column for other in others for column in other.columns)]


def outside(orthonormal: Floats | Sparse, values: Floats) -> Floats:
    """The residuals of a regression on orthonormal columns."""
    return np.asarray(values - orthonormal @ (orthonormal.T @ values))


def basis(columns: Floats, *taken: Floats | Sparse) -> Floats:
    """Orthonormal columns for what `columns` add to those `taken`, which are orthonormal together."""
    columns = columns / (np.linalg.norm(columns, axis=0) + 1e-300)
    for one in taken:
        columns = outside(one, columns)
    vectors, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(vectors[:, lengths > 1e-8])


def unit_basis(codes: Indices, scales: Floats) -> Sparse:
    """Orthonormal columns for the units' intercepts, once each sample is multiplied by its scale."""
    columns = indicator(codes, codes.max() + 1)
    columns.data = scales / np.sqrt(np.bincount(codes, np.square(scales)))[codes]
    return columns
