"""Whether a design can carry an intercept for each subject, pair or cage."""

import numpy as np

from polyurn.base.arrays import Floats, Indices, indicator
from polyurn.base.errors import DesignError, counted
from polyurn.data.study import Study
from polyurn.design import Design
from polyurn.design.permutations import unit_codes


def unit_means(values: Floats, units: Indices) -> Floats:
    """Units × columns, from samples × columns."""
    sums: Floats = np.asarray(indicator(units, units.max() + 1).T @ values)
    return sums / np.bincount(units)[:, None]


def within_rank(matrix: Floats, units: Indices) -> int:
    """How many of a design's directions vary inside units."""
    orthonormal = np.linalg.qr(matrix)[0]
    return int(np.linalg.matrix_rank(orthonormal - unit_means(orthonormal, units)[units], tol=1e-8))


def random_units(study: Study, design: Design, unit: str | None) -> Indices | None:
    """Each sample's unit as a number; none if no two samples share one."""
    units = unit_codes(study.samples, unit)
    if units is None or (count := units.max() + 1) == len(units):
        return None
    if count <= len(design.names) - within_rank(design.matrix, units):
        raise DesignError(
            f"The formula already tells apart the {counted(count, 'unit')} of {unit!r}, so nothing is left to show how "
            f"units vary. Leave {unit!r} out of the formula; a comparison between units needs several in a group."
        )
    return units
