"""Tables in which some rows are totals of others: every rank of a taxonomy, or functions above their strata."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from polyurn.base.arrays import sparse
from polyurn.base.errors import InputError, counted, listing
from polyurn.data.lineages import has_prefixes
from polyurn.data.table import Table

_STRATUM = re.compile(r"[^|]+\|(unclassified|[gs]__[^|]*)")
_UNKNOWN = {"UNKNOWN", "UNCLASSIFIED", "unclassified", "UNMAPPED", "UNINTEGRATED", "UNGROUPED", "READS_UNMAPPED"}
# MetaPhlAn prints percentages to five decimals.
_ROUNDING = 1e-5
_RANKS_NOTE = "The table holds several ranks. Each read was kept once, at the lowest rank that it reaches."


def without_nesting(table: Table, separator: str | None = None) -> Table:
    """The table, with features in rows, so that no read stands in two rows."""
    joined = "".join(table.row_ids)
    separator = separator or ("|" if "|" in joined else ";" if ";" in joined else None)
    if separator is None:
        return table
    places = {name.rstrip(separator): place for place, name in enumerate(table.row_ids)}
    parents = np.array([_parent(name.rstrip(separator), separator, places) for name in table.row_ids])
    below = np.flatnonzero(parents >= 0)
    if not len(below) or len(places) < len(parents):
        return table
    is_clades = has_prefixes(table.row_ids)
    if not is_clades and all(_STRATUM.fullmatch(table.row_ids[row]) for row in below):
        note = f"Kept the totals, and left out {counted(len(below), 'row')} that split them by taxon."
        return _noting_unknown(table.keeping(parents < 0).noting(note))
    return _at_lowest_ranks(table, parents, separator, must_add_up=is_clades and separator == "|")


def _parent(name: str, separator: str, places: dict[str, int]) -> int:
    while name := name.rpartition(separator)[0]:
        if name in places:
            return places[name]
    return -1


def _at_lowest_ranks(table: Table, parents: np.ndarray, separator: str, must_add_up: bool) -> Table:
    """Takes from each clade what its children hold. The rest, if any, becomes "unclassified" within it."""
    size, below = len(parents), np.flatnonzero(parents >= 0)
    children = sparse((np.ones(len(below)), (parents[below], below)), (size, size))
    sizes = np.diff(children.indptr)
    inner = np.flatnonzero(sizes)
    totals = table.matrix[inner].toarray()
    rest = totals - (children[inner] @ table.matrix).toarray()
    is_counts = (table.matrix.data == np.floor(table.matrix.data)).all()
    rounding = 0 if is_counts else _ROUNDING * table.matrix.max() / 100
    whole = totals[parents[inner] < 0].sum(axis=0)
    # MetaPhlAn 4 files a few clades under one parent at one rank and another at the next. Its lowest rank is whole.
    depths = np.array([name.rstrip(separator).count(separator) for name in table.row_ids])
    lowest = (depths == depths.max()) & (parents >= 0)
    if (np.abs(table.matrix[lowest].sum(axis=0) - whole) <= rounding * lowest.sum()).all():
        return _noting_unknown(table.keeping(lowest | ((parents < 0) & (sizes == 0))).noting(_RANKS_NOTE))
    rest[np.abs(rest) <= rounding * (sizes[inner, None] + 1)] = 0
    adds_up = (-np.minimum(rest, 0).sum(axis=0) <= 0.01 * whole).all()
    if must_add_up and not adds_up:
        row, column = np.unravel_index(rest.argmin(), rest.shape)
        raise InputError(
            f"{table.source} holds several ranks, but in {table.column_ids[column]!r} the clade "
            f"{table.row_ids[inner[row]]!r} has less than the clades within it. Keep the rows of one rank only."
        )
    # QIIME's collapsed tables have rows for higher ranks too, with only the reads that go no further.
    if not (must_add_up or (adds_up and (totals.any(axis=1) & ~rest.any(axis=1)).any())):
        return table

    from scipy.sparse import vstack

    order = np.arange(size)
    order[inner] = size + np.arange(len(inner))
    matrix = sparse(vstack([table.matrix, sparse(np.maximum(rest, 0))], format="csr")[order])
    ids, taken = list(table.row_ids), set(table.row_ids)
    for row in inner:
        while ids[row] in taken:
            ids[row] = f"{ids[row].rstrip(separator)}{separator}unclassified"
    kept = (sizes == 0) | (np.diff(matrix.indptr) > 0)
    # What stood beside the clades, such as their NCBI ids, follows their new ids.
    taxonomy = table.taxonomy
    if taxonomy is not None and taxonomy.to_series().to_list() == table.row_ids:
        taxonomy = taxonomy.clone().replace_column(0, pl.Series(taxonomy.columns[0], ids, dtype=pl.String))
    return _noting_unknown(
        replace(table, matrix=matrix, row_ids=ids, taxonomy=taxonomy).keeping(kept).noting(_RANKS_NOTE)
    )


def _noting_unknown(table: Table) -> Table:
    unknown = [name for name in table.row_ids if name in _UNKNOWN]
    return table.noting(f"What could not be assigned is among the features: {listing(unknown)}.") if unknown else table
