"""Telling a file's format by what it holds, whatever it is called, and reading it as the part of a study asked for."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import polars as pl

from polyurn.base.errors import InputError
from polyurn.data.columns import Annotations
from polyurn.data.table import Table
from polyurn.data.tree import Tree
from polyurn.io.format import File, Format, Wanted
from polyurn.io.formats import FORMATS, table
from polyurn.io.locating import PathLike, as_path
from polyurn.io.packing import ZIP, unpacked, unwrapped


def opened(path: Path, part: str | None = None) -> File:
    """The file, or the one inside it if it is a zip archive of no format of its own."""
    file = File(unpacked(path), str(path), FORMATS, part)
    if file.content.startswith(ZIP) and file.other_than_text is None:
        content, wrapper = unwrapped(file.content, file.source)
        return replace(file, content=content, wrapper=wrapper)
    return file


def read_counts(path: Path, part: str | None = None) -> Table:
    """A lone sample that the file does not name has the id ""."""
    return opened(path, part).counts()


def read_annotations(path: Path, kind: str, *, typed: bool, ids: Collection[str] = ()) -> pl.DataFrame:
    """A table of each "sample" or "feature". The `ids` of the counts help to find its own."""
    return read_with_declarations(path, kind, typed=typed, ids=ids).frame


def read_with_declarations(path: Path, kind: str, *, typed: bool, ids: Collection[str] = ()) -> Annotations:
    file = opened(path)
    read = _format_beside_counts(file).read_annotations
    if read and (annotations := read(file, Wanted(kind, typed, ids))):
        return annotations
    counts = file.counts()
    found = counts.samples if kind == "sample" else counts.taxonomy
    if found is None:
        raise InputError(f"{file.source} holds counts ({counts.format}), and nothing that describes the {kind}s.")
    return Annotations(found, counts.numeric)


def read_tree(path: PathLike) -> Tree:
    file = opened(as_path(path))
    if read := _format_beside_counts(file).read_tree:
        return read(file)
    counts = file.counts()
    if counts.tree is None:
        raise InputError(f"{file.source} holds counts ({counts.format}), and no tree.")
    return counts.tree


def _format_beside_counts(file: File) -> Format:
    """A text that is given as another part of a study is not searched for a tool's counts."""
    return file.other_than_text or table.FORMAT
