"""Whether a design can carry an intercept for each subject, pair or cage."""

import numpy as np

from polyurn.base.arrays import Floats, Indices, means_by
from polyurn.base.errors import DesignError, counted
from polyurn.design import Design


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
            raise DesignError(
                f"The formula already tells apart the {counted(term.unit_count, 'unit')} of {term.name!r}, so nothing "
                f"is left to show how units vary. Leave {term.name!r} out of the formula; a comparison between units "
                "needs several in a group."
            )
