"""What the test of one term asks: its columns, those that it is adjusted for, and the units of its samples."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self, TypeAlias

import numpy as np

from polyurn.base.arrays import Floats, Indices, sparse
from polyurn.design.matrix import Design, Term
from polyurn.design.random_terms import RandomTerm, varies_within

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
        numbers: The design's numeric variables, any of which may be time.
    """

    tested: Floats
    adjusted: Floats
    rest: Floats
    variables: Floats
    random: tuple[RandomTerm, ...]
    numbers: tuple[Floats, ...] = ()

    @classmethod
    def of_term(cls, design: Design, term: Term, by: By = "margin") -> Self:
        """A factor that is nested in the term is one more kind of unit for it."""
        nested = [other for other in design.terms if other.is_nested_in(term)]
        adjusted = adjusted_for(design, term, by)
        used = {*adjusted, *term.columns, *(column for other in nested for column in other.columns)}
        intercept = design.matrix[:, :1]
        variables = np.hstack([one.values for one in term.variables])
        inner = [RandomTerm(other.name, _renumbered(other.variables[0].codes), intercept) for other in nested]
        # A term that names the units is tested on what lies inside them. Of a unit's random terms, slopes count.
        units = sorted((*inner, *design.random), key=lambda one: bool(one.slopes))
        random = {one.name: one for one in units if one.name != term.name}
        return cls(
            design.matrix[:, term.columns],
            design.matrix[:, adjusted],
            np.delete(design.matrix, list(used), axis=1),
            variables,
            tuple(random.values()),
            tuple(one.values[:, 0] for one in design.variables if not one.levels and one.values.shape[1] == 1),
        )

    def is_followed_by(self, depths: Floats) -> bool:
        """Whether the samples' depths change along the term, clearly and by enough to matter."""
        from scipy.special import fdtrc

        adjusted = basis(self.adjusted)
        tested, logs = basis(self.tested, adjusted), outside(adjusted, np.log(np.maximum(depths, 1)))
        fitted = tested @ (tested.T @ logs)
        df = (tested.shape[1], len(logs) - tested.shape[1] - adjusted.shape[1])
        statistic = np.var(fitted) / (np.var(logs - fitted) + 1e-12) * df[1] / df[0]
        return bool(np.ptp(fitted) > np.log(_NOTABLE_DEPTH_RATIO) and fdtrc(*df, statistic) < _DEPTH_LEVEL)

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


def by_unit(codes: Indices, values: Floats) -> Sparse:
    """Samples × units, with each sample's value in its unit's column."""
    from scipy.sparse import coo_array

    return sparse(coo_array((values, (np.arange(len(codes)), codes))))


def unit_sums(codes: Indices, weights: Floats, values: Floats) -> Floats:
    """For each unit, the weighted sum of its samples' rows."""
    return np.asarray(by_unit(codes, weights).T @ values)


def unit_basis(codes: Indices, scales: Floats) -> Sparse:
    """Orthonormal columns for the units' intercepts, once each sample is multiplied by its scale."""
    return by_unit(codes, scales / np.sqrt(np.bincount(codes, np.square(scales)))[codes])


def _renumbered(codes: Indices) -> Indices:
    return np.unique(codes, return_inverse=True)[1]
