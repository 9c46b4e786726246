"""What it takes to be a format, and the open file that a format reads."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from polyurn.base.errors import InputError
from polyurn.data.columns import Annotations
from polyurn.data.study import Study
from polyurn.data.table import Table
from polyurn.data.tree import Tree
from polyurn.io.delimited import sheet_in
from polyurn.io.sheets import TextSheet
from polyurn.io.text import decoded


class Wanted(NamedTuple):
    """A table of each "sample" or "feature", all text unless `typed`. The `ids` of the counts help to find its own."""

    kind: str
    typed: bool
    ids: Collection[str]


@dataclass(frozen=True)
class Format:
    """One kind of file. A function that needs a library imports it itself, so that sniffing stays quick.

    Args:
        name: What messages call it.
        endings: Those under which a folder's `counts`, `samples` or `taxonomy` is looked for, and `write` is chosen.
        sniff: Whether a file is of this format, by what it holds.
        read: The counts, with whatever else the file says of the study.
        write: Writes a whole study to one file.
        is_text: Whether it is one way to lay out counts as plain text. Only such a format may use `File.sheet`.
        has_parts: Whether a file may hold several tables, of which `File.part` names one.
        read_annotations: A sample table or taxonomy. Without it, or if it gives None, that of the counts is taken.
        read_tree: A tree. Without it, that of the counts is taken. Any text has the last two of `table.FORMAT`.
    """

    name: str
    endings: tuple[str, ...]
    sniff: Callable[[File], bool]
    read: Callable[[File], Table]
    write: Callable[[Study, Path], None] | None = None
    is_text: bool = False
    has_parts: bool = False
    read_annotations: Callable[[File, Wanted], Annotations | None] | None = None
    read_tree: Callable[[File], Tree] | None = None


def starts_with(signature: bytes) -> Callable[[File], bool]:
    """Tells a file by a regular expression for its first bytes."""
    return lambda file: re.match(signature, file.content) is not None


@dataclass(frozen=True)
class File:
    """Unpacked `content`, which is of one of the `formats`.

    `source` is its path, or says which sheet of a workbook it is. `wrapper` names the kind of archive that it came in.
    """

    content: bytes
    source: str
    formats: Sequence[Format]
    part: str | None = None
    wrapper: str = ""

    @cached_property
    def text(self) -> str:
        return decoded(self.content, self.source)

    @cached_property
    def sheet(self) -> TextSheet:
        """The text as columns under a header."""
        return sheet_in(self.text, self.source)

    @cached_property
    def other_than_text(self) -> Format | None:
        """The file's format, unless only those of text are left."""
        return next((one for one in self.formats if not one.is_text and one.sniff(self)), None)

    @cached_property
    def format(self) -> Format:
        """The first that knows the file. Those of text are asked last, as they refuse a file that is none."""
        return self.other_than_text or next(one for one in self.formats if one.is_text and one.sniff(self))

    def counts(self) -> Table:
        table = self.format.read(self)
        if self.part is not None and not self.format.has_parts:
            raise InputError(f"{self.source} holds one table, so there is no part {self.part!r} to choose.")
        return replace(table, format=f"{table.format} in a {self.wrapper}") if self.wrapper else table

    def counts_in(self, sheet: TextSheet) -> Table:
        """The counts in one sheet of this file, which may be of any format of text."""
        return File(sheet.text.encode(), sheet.source, [one for one in self.formats if one.is_text]).counts()
