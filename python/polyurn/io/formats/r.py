"""R's .rds and .RData files: phyloseq objects, matrices, data frames and trees.

`r_objects` is imported only once such a file is read, because rdata brings pandas and xarray with it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from polyurn.base.errors import InputError, listing, not_among
from polyurn.data.columns import Annotations
from polyurn.data.layouts import table_in
from polyurn.data.sheets import FrameSheet
from polyurn.data.table import Table
from polyurn.data.tree import Tree
from polyurn.io.format import File, Format, Wanted, starts_with
from polyurn.io.packing import reading

if TYPE_CHECKING:
    from polyurn.io.r_objects import Value


def _read(file: File) -> Table:
    from polyurn.io.r_objects import as_frame, as_table, as_tree, objects_in

    source, part = file.source, file.part
    with reading(source, FORMAT.name):
        found = objects_in(file.content)
        if part is not None:
            if part not in found:
                raise InputError(not_among(part, found, f"an object in {source}"))
            found = {part: found[part]}
        whole = {name: one for name, one in found.items() if one.is_a("phyloseq")}
        tables = {name: one for name, one in found.items() if one.is_frame or (one.is_matrix and one.is_numeric)}
        what = "phyloseq object, matrix of numbers or data frame"
        value = _only(whole or tables, what, source, "Choose one with part= (--part)")
        if value.is_frame:
            table = table_in(FrameSheet(as_frame(value, "id", source), source))
            return replace(table, format=f"{table.format} in an R data frame")
        if not whole:
            return as_table(value, source)
        samples, taxonomy, tree = map(value.get, ("sam_data", "tax_table", "phy_tree"))
        return replace(
            as_table(value["otu_table"], source),
            format="phyloseq object",
            samples=as_frame(samples, "sample", source) if samples else None,
            taxonomy=as_frame(taxonomy, "feature", source) if taxonomy else None,
            tree=as_tree(tree, source) if tree else None,
        )


def _read_annotations(file: File, wanted: Wanted) -> Annotations:
    from polyurn.io.r_objects import as_frame, objects_in

    with reading(file.source, FORMAT.name):
        found = _with_slot(objects_in(file.content), "sam_data" if wanted.kind == "sample" else "tax_table")
        tables = {name: one for name, one in found.items() if one.is_frame or (one.is_matrix and not one.is_numeric)}
        return Annotations(as_frame(_only(tables, f"table of {wanted.kind}s", file.source), wanted.kind, file.source))


def _read_tree(file: File) -> Tree:
    from polyurn.io.r_objects import as_tree, objects_in

    with reading(file.source, FORMAT.name):
        found = _with_slot(objects_in(file.content), "phy_tree")
        trees = {name: one for name, one in found.items() if one.is_a("phylo")}
        return as_tree(_only(trees, "tree", file.source), file.source)


def _with_slot(objects: dict[str, Value], slot: str) -> dict[str, Value]:
    """The objects, with this slot in the place of each phyloseq object."""
    return {name: one.get(slot) or one for name, one in objects.items()}


def _only(choices: dict[str, Value], what: str, source: str, remedy: str = "Save one alone with saveRDS") -> Value:
    if not choices:
        raise InputError(f"{source} holds no {what}.")
    if len(choices) > 1:
        raise InputError(f"{source} holds more than one {what}. {remedy}: {listing(choices, 20)}.")
    return next(iter(choices.values()))


FORMAT: Format = Format(
    "R data",
    (".rds", ".RData"),
    starts_with(rb"(RDX[23]\n)?X\n\0\0\0[\2\3]"),
    _read,
    has_parts=True,
    read_annotations=_read_annotations,
    read_tree=_read_tree,
)
