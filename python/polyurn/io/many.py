"""Several files of counts as one table, such as one report for each sample."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from polyurn.base.arrays import cell_rows, sparse
from polyurn.base.errors import InputError, counted, listing
from polyurn.data.frames import stack
from polyurn.data.ids import coded, shorter_names
from polyurn.data.lineages import RANKS
from polyurn.data.nested import without_nesting
from polyurn.data.table import Table


def named_after_files(tables: Sequence[Table], paths: Sequence[Path]) -> list[Table]:
    """Lone samples that their files do not name, or all name alike, take the names of the files or their folders."""
    own = [table.column_ids for table in tables]
    if not (all(len(ids) == 1 for ids in own) and ([""] in own or len({ids[0] for ids in own}) < len(own))):
        return list(tables)
    stems = [shorter_names(path.name)[-1] for path in paths]
    for names in (stems, [path.absolute().parent.name for path in paths], [path.name for path in paths]):
        if len(set(names)) == len(names):
            return [replace(table, column_ids=[name]) for table, name in zip(tables, names, strict=True)]
    raise InputError(f"The names of the files do not tell their samples apart: {listing(paths, 4)}.")


def side_by_side(tables: Sequence[Table]) -> Table:
    """Tables with features in rows as one. A feature that a table lacks is zero there."""
    formats = {table.format: table.source for table in reversed(tables)}
    if len(formats) > 1:
        kinds = "; ".join(f"{source}: {format}" for format, source in formats.items())
        raise InputError(f"The files are of different kinds, so their values may not compare ({kinds}).")
    tables = [without_nesting(table.checked()) for table in tables]
    features, places, _ = coded([name for table in tables for name in table.row_ids])
    rows, columns, samples, start = [], [], list[str](), 0
    for table in tables:
        rows.append(places[start + cell_rows(table.matrix)])
        columns.append(table.matrix.indices + len(samples))
        samples += table.column_ids
        start += len(table.row_ids)
    values = np.concatenate([table.matrix.data for table in tables])
    matrix = sparse((values, (np.concatenate(rows), np.concatenate(columns))), (len(features), len(samples)))
    notes = tuple(dict.fromkeys(note for table in tables for note in table.notes))
    joined = Table(matrix, features, samples, f"the {counted(len(tables), 'file')}", notes, settled=True)
    return replace(
        joined,
        format=f"{tables[0].format}, {counted(len(tables), 'file')}",
        orientation="as in each file",
        samples=_stacked([table.samples for table in tables], "sample"),
        numeric=frozenset[str]().union(*(table.numeric for table in tables)),
        taxonomy=_stacked([table.taxonomy for table in tables], "feature"),
        tree=next((table.tree for table in tables if table.tree and set(table.tree.tips) >= set(features)), None),
    )


def _stacked(frames: Sequence[pl.DataFrame | None], kind: str) -> pl.DataFrame | None:
    """The first row for each id. One id with two lineages means that the files number their features apart."""
    present = [frame for frame in frames if frame is not None]
    if not present:
        return None
    stacked = stack(present).unique(maintain_order=True)
    ids = stacked.to_series()
    for rank in (name for name in stacked.columns[1:] if kind == "feature" and name.casefold() in RANKS):
        named = stacked.select(ids.name, rank).drop_nulls().unique(maintain_order=True).to_series()
        if named.is_duplicated().any():
            raise InputError(
                f"The files give {named.filter(named.is_duplicated())[0]!r} different values of {rank!r}. "
                "The same id must mean the same feature in each."
            )
    return stacked.filter(ids.is_first_distinct())
