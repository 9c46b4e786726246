"""Any text that no other format knows: TSV or CSV, or Newick where a tree is wanted."""

import json
from pathlib import Path

from polyurn.data.columns import Annotations
from polyurn.data.layouts import table_in
from polyurn.data.table import Table
from polyurn.data.tree import Tree
from polyurn.io.delimited import annotations_in
from polyurn.io.format import File, Format, Wanted
from polyurn.io.packing import reading
from polyurn.io.types import typed_as, types_beside


def _read(file: File) -> Table:
    return table_in(file.sheet).without_totals()


def _read_annotations(file: File, wanted: Wanted) -> Annotations:
    types = types_beside(Path(file.source))
    if types.is_file():
        with reading(types):
            return typed_as(file.text, json.loads(types.read_bytes()), file.source, types)
    return annotations_in(file.text, file.source, wanted.kind, typed=wanted.typed, ids=wanted.ids)


def _read_tree(file: File) -> Tree:
    return Tree.from_newick(file.text, file.source)


FORMAT = Format(
    "table",
    (".tsv", ".csv", ".txt"),
    lambda _: True,
    _read,
    is_text=True,
    read_annotations=_read_annotations,
    read_tree=_read_tree,
)
