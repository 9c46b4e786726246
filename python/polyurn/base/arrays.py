"""The array types that polyurn passes around. SciPy is imported only when a table is made."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from polyurn.base.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    Sparse: TypeAlias = csr_array[np.float64, tuple[int, int]]

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
SparseParts: TypeAlias = tuple[NDArray[np.int64], NDArray[np.int32], Floats, int]


def sparse(source: Any, shape: tuple[int, int] | None = None) -> Sparse:
    """Anything that SciPy can make a sparse array of, row by row and with no stored zeros."""
    from scipy.sparse import csr_array

    matrix: Sparse = csr_array(source, shape=shape, dtype=np.float64)
    matrix.sum_duplicates()
    if not matrix.data.all():
        matrix = matrix.copy()
        matrix.eliminate_zeros()
    return matrix


def as_array(values: Any) -> NDArray[Any]:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError("The rows of a matrix must be equally long.") from error


def sparse_parts(matrix: Sparse) -> SparseParts:
    """The form in which the core takes a sparse array."""
    starts, columns = matrix.indptr.astype(np.int64), np.ascontiguousarray(matrix.indices, dtype=np.int32)
    return starts, columns, np.ascontiguousarray(matrix.data), matrix.shape[1]


def cell_rows(matrix: Sparse) -> Indices:
    """The row of each stored cell."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def ranks(values: Floats) -> Indices:
    """Each value's place in rising order, from 0. Ties keep their order."""
    return np.argsort(np.argsort(values, kind="stable"))


def doubled_midranks(values: Floats) -> Indices:
    """Twice each value's mean place among its ties, plus 1: whole numbers between 0 and twice the count."""
    ranked = np.sort(values)
    return np.searchsorted(ranked, values) + np.searchsorted(ranked, values, "right")


def group_medians(values: Floats, groups: NDArray[np.integer], count: int) -> Floats:
    """The median of each group's values; arbitrary but finite for a group that has none."""
    sizes = np.bincount(groups, minlength=count)
    ranked, starts = np.append(values[np.lexsort((values, groups))], 0), np.cumsum(sizes) - sizes
    return np.asarray((ranked[starts + (sizes - 1) // 2] + ranked[starts + sizes // 2]) / 2)


def require_memory(needed: float, purpose: str) -> None:
    """Refuses a job that needs more bytes than the machine has, where the system tells."""
    if hasattr(os, "sysconf") and needed > (installed := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")):
        raise InputError(
            f"{purpose} needs about {needed / 2**30:,.0f} GiB of memory, and this machine has "
            f"{installed / 2**30:,.0f}. Use fewer samples or features."
        )


def indicator(groups: Indices, width: int) -> Sparse:
    """One row for each member, with a 1 in its group's column."""
    return sparse((np.ones(len(groups)), groups, np.arange(len(groups) + 1)), (len(groups), width))


def sums_by(groups: Indices, values: Floats) -> Floats:
    """Groups × columns, from members × columns."""
    return np.asarray(indicator(groups, groups.max() + 1).T @ values)


def means_by(groups: Indices, values: Floats) -> Floats:
    return sums_by(groups, values) / np.bincount(groups)[:, None]
