"""Whether a design can carry an intercept for each subject, pair or cage."""

import numpy as np

from polyurn.base.arrays import Floats, Indices, means_by
from polyurn.base.errors import TooFewReplicates, counted
from polyurn.design import Design, RandomTerm
from polyurn.design.random_terms import varies_within


def within_rank(matrix: Floats, units: Indices) -> int:
    """How many of a design's directions vary inside units."""
    orthonormal = np.linalg.qr(matrix)[0]
    return int(np.linalg.matrix_rank(orthonormal - means_by(units, orthonormal)[units], tol=1e-8))


def between_df(matrix: Floats, units: Indices) -> int:
    """The residual degrees of freedom of the comparison between units."""
    return int(units.max() + 1 - matrix.shape[1] + within_rank(matrix, units))


def check_random_terms(design: Design) -> None:
    for term in design.random:
        if term.has_replicates and between_df(design.full_rank_matrix, term.codes) < 1:
            raise TooFewReplicates(_why_too_few(design, term))


def _why_too_few(design: Design, units: RandomTerm) -> str:
    name, count = repr(units.name), counted(units.unit_count, "unit")
    if units.unit_count == 1:
        return (
            f"All samples share one value of {name}, so nothing shows how such units vary. Leave it out of the units."
        )
    problem = f"The formula already tells apart the {count} of {name}, so nothing is left to show how they vary."
    if any(one.name == units.name for one in design.variables):
        return f"{problem} Leave {name} out of the formula."
    for one in design.variables:
        if len(one.levels) == units.unit_count and not varies_within(one.values, units.codes):
            return (
                f"Each level of {one.name!r} has one unit of {name}, so nothing shows how those units vary, and an "
                f"effect of {one.name!r} cannot be told from one of {name}. A comparison needs several in a level."
            )
    return f"{problem} It needs more units, or fewer terms that are constant inside them."
