"""Joining the counts, the sample table, the taxonomy and the tree by their ids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from polyurn.base.arrays import sparse
from polyurn.base.errors import InputError, check_choice, counted, listing
from polyurn.data.frames import as_frame
from polyurn.data.ids import describe_unmatched, rows_for, shorter_names, with_ids_first, with_text_ids
from polyurn.data.lineages import with_ranks
from polyurn.data.nested import without_nesting
from polyurn.data.table import Table
from polyurn.data.tree import Tree

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse


class Mismatch(NamedTuple):
    """The ids of the counts that another part of the study lacks, and the ids that only it has."""

    lacking: list[str]
    spare: list[str]

    @classmethod
    def between(cls, ids: Sequence[str], others: Sequence[str]) -> Mismatch:
        if ids == others:
            return cls([], [])
        own, known = set(ids), set(others)
        return cls([name for name in ids if name not in known], [name for name in others if name not in own])


@dataclass(frozen=True)
class Origin:
    """How a study was read. `mismatches` are by the part: "sample table", "taxonomy" or "tree".

    `numeric` names the columns of the sample table that its file declared to be amounts.
    """

    format: str
    orientation: str
    mismatches: dict[str, Mismatch]
    numeric: frozenset[str] = frozenset()


def joined(
    table: Table, samples: object, taxonomy: object, tree: object, unmatched: str, orientation: str
) -> tuple[Sparse, pl.DataFrame, pl.DataFrame, Tree | None, tuple[str, ...], Origin]:
    """The parts of a study. A part that is given replaces the one that came with the counts."""
    check_choice("unmatched", unmatched, ["error", "drop"])
    ids = {*table.row_ids, *table.column_ids}
    sheet = _keyed(table.samples if samples is None else samples, ids, "sample")
    ranks = _keyed(table.taxonomy if taxonomy is None else taxonomy, ids, "feature")
    had_text = table.beside is not None
    table = table.oriented(orientation, sheet, ranks).checked()
    if had_text and sheet is not None and table.taxonomy is not None:
        _refuse_samples_of_text(table, table.taxonomy, sheet)
    listed, table = table.row_ids, without_nesting(table)
    if sheet is None:
        sheet = _keyed(table.samples, ids, "sample")
    if taxonomy is None and (ranks is None or table.row_ids is not listed):
        ranks = None if table.taxonomy is None else _keyed(table.taxonomy, ids, "feature")

    mismatches = {}
    if ranks is not None:
        mismatches["taxonomy"] = Mismatch.between(table.row_ids, ranks.to_series().to_list())
        table = _noting_lack(table, "taxonomy", mismatches["taxonomy"])
    if sheet is not None:
        table = _named_as_in(table, sheet)
        if table.id_heading in set(sheet.to_series()).difference(table.column_ids):
            raise InputError(
                f"In {table.source}, the first column is headed {table.id_heading!r}, which is a sample. "
                "Is the column of ids missing, or the header shifted?"
            )
        mismatches["sample table"] = Mismatch.between(table.column_ids, sheet.to_series().to_list())
        table = _without_unmatched(table, sheet, mismatches["sample table"].lacking, unmatched)
    phylogeny = _as_tree(table.tree if tree is None else tree)
    if phylogeny is not None:
        mismatches["tree"] = Mismatch.between(table.row_ids, phylogeny.tips)
        table = _noting_lack(table, "tree", mismatches["tree"])
        if phylogeny.has_lengths and not phylogeny.is_rooted:
            table = table.noting("The tree is unrooted, and was rooted at its midpoint.")
            phylogeny = phylogeny.root_at_midpoint()
    return (
        table.matrix,
        _rows_for(table.column_ids, sheet, "sample"),
        with_ranks(_rows_for(table.row_ids, ranks, "feature")),
        phylogeny,
        table.notes,
        Origin(table.format, table.orientation, mismatches, table.numeric if samples is None else frozenset()),
    )


def _keyed(table: object, ids: set[str], kind: str) -> pl.DataFrame | None:
    if table is None:
        return None
    option, title = ("samples", "the sample table") if kind == "sample" else ("taxonomy", "the taxonomy")
    return with_text_ids(with_ids_first(as_frame(table, option), ids), kind, title)


def _rows_for(ids: list[str], table: pl.DataFrame | None, kind: str) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(kind, ids, dtype=pl.String)]) if table is None else rows_for(ids, table)


def _as_tree(tree: object) -> Tree | None:
    if tree is None or isinstance(tree, Tree):
        return tree
    if not isinstance(tree, str):
        raise InputError(f"tree must be a pu.Tree or Newick text, not {type(tree).__name__}.")
    return Tree.from_newick(tree)


def _refuse_samples_of_text(table: Table, beside: pl.DataFrame, sheet: pl.DataFrame) -> None:
    if samples := sorted(set(beside.columns[1:]).intersection(sheet.to_series())):
        raise InputError(f"In {table.source}, the sample {listing(samples)} holds text rather than counts.")


def _noting_lack(table: Table, part: str, mismatch: Mismatch) -> Table:
    if len(mismatch.lacking) == len(table.row_ids):
        raise InputError(
            f"The {part} shares no id with the counts. It has {listing(_short(mismatch.spare), 3)}; "
            f"the counts have {listing(_short(table.row_ids), 3)}."
        )
    return table.noting(f"The {part} lacks {counted(len(mismatch.lacking), 'feature')}.") if mismatch.lacking else table


def _short(ids: Sequence[str]) -> list[str]:
    return [name if len(name) <= 40 else f"{name[:39]}…" for name in ids]


def _named_as_in(table: Table, sheet: pl.DataFrame) -> Table:
    """Gives a sample the sheet's id if that is its own without what a pipeline added, and no other sample's."""
    known = set(sheet.to_series())
    ids = [
        name if name in known else next((form for form in shorter_names(name) if form in known), name)
        for name in table.column_ids
    ]
    changed = [(old, new) for old, new in zip(table.column_ids, ids, strict=True) if old != new]
    if not changed or len(set(ids)) < len(ids):
        return table
    note = f"Named {counted(len(changed), 'sample')} as the sample table does: {changed[0][0]!r} is {changed[0][1]!r}."
    return replace(table, column_ids=ids).noting(note)


def _without_unmatched(table: Table, sheet: pl.DataFrame, missing: list[str], unmatched: str) -> Table:
    if not missing:
        return table
    if unmatched == "error" or len(missing) == len(table.column_ids):
        raise InputError(describe_unmatched(missing, table.column_ids, sheet))
    lacking = set(missing)
    known = np.array([name not in lacking for name in table.column_ids])
    ids = [name for name in table.column_ids if name not in lacking]
    note = f"Left out {counted(len(missing), 'sample')} not in the sample table: {listing(missing)}."
    return replace(table, matrix=sparse(table.matrix[:, known]), column_ids=ids).noting(note)
