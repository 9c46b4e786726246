"""Columns under a header, in a text or a frame, before it is known which of them hold the counts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.arrays import sparse
from polyurn.errors import InputError
from polyurn.ids import checked_ids
from polyurn.io.columns import MISSING, NUMBER_LIKE, text_column
from polyurn.io.frames import TOTAL, Table
from polyurn.io.text import Layout, restored
from polyurn.running import Run

# A frame is made sparse this many cells at a time, so that it is never copied whole.
_CELLS_AT_ONCE = 4_000_000
_ROWS_EXAMINED = 60


class Sheet(Protocol):
    """Columns are picked by their places among `names`."""

    @property
    def source(self) -> str: ...

    @property
    def names(self) -> list[str]: ...

    def first_values(self, column: int) -> list[str]: ...

    def is_text(self, column: int) -> bool:
        """Whether the column starts with words, and nothing that was meant as a number."""

    def take(self, ids: int, numbers: Sequence[int], texts: Sequence[int] = (), more_ids: bool = False) -> Table:
        """The table of the `numbers`, with the `texts` beside it. With `more_ids`, the first of those holds ids."""


def _are_words(values: Sequence[str]) -> bool:
    return not any(map(NUMBER_LIKE.fullmatch, values)) and not MISSING.issuperset(values)


def _beside(ids: list[str], id_name: str, columns: Sequence[pl.Series], source: str) -> pl.DataFrame | None:
    names = [column.name or f"column_{place + 2}" for place, column in enumerate(columns)]
    first, *names = checked_ids([id_name or "id", *names], "column", source)
    named = [column.alias(name) for column, name in zip(columns, names, strict=True)]
    return pl.DataFrame([pl.Series(first, ids, dtype=pl.String), *named]) if named else None


@dataclass(frozen=True)
class TextSheet:
    text: str
    layout: Layout
    source: str

    @property
    def names(self) -> list[str]:
        return self.layout.names

    def first_values(self, column: int) -> list[str]:
        return self.layout.first_values(self.layout.places[column])

    def is_text(self, column: int) -> bool:
        place, (_, first) = self.layout.places[column], self.layout.head[0]
        return not "".join(first[place : place + 1]).isdigit() and _are_words(self.first_values(column))

    def take(self, ids: int, numbers: Sequence[int], texts: Sequence[int] = (), more_ids: bool = False) -> Table:
        layout, taken = self.layout, {ids, *numbers, *texts}
        passed = [column for column in range(len(self.names)) if column not in taken]
        text_places, number_places = ([layout.places[k] for k in part] for part in ([ids, *texts, *passed], numbers))
        read = _core.parse_numbers(
            self.text, ord(layout.separator), layout.header_line + 1, text_places, number_places, Run(threads=1)
        )
        if read["problem"]:
            line, row, field, content = read["problem"]
            problem = _describe_bad_cell(row, layout.columns.get(field), content)
            raise InputError(f"{self.source}, line {line}: {problem}")
        row_ids, *others = read["texts"]
        row_ids = [restored(name) for name in row_ids]
        matrix = sparse((read["values"], read["columns"], read["row_starts"]), (len(row_ids), len(numbers)))
        if len(row_ids) > 2 and not row_ids[-1] and np.allclose(2 * matrix[[-1]].toarray(), matrix.sum(axis=0)):
            row_ids[-1] = "Total"
        if "" in row_ids:
            lack = "the row has no id" if any(row_ids) else f"the column of ids, {self.names[ids]!r}, is empty"
            raise InputError(f"{self.source}, line {read['lines'][row_ids.index('')]}: {lack}.")
        self._refuse_thousands(matrix.data)
        columns = [text_column(self.names[k], map(restored, one)) for k, one in zip(texts, others, strict=False)]
        if more_ids:
            columns[0] = pl.Series(columns[0].name, list(map(restored, others[0])), dtype=pl.String)
        beside = _beside(row_ids, self.names[ids], columns, self.source)
        return Table(matrix, row_ids, [self.names[k] for k in numbers], self.source, beside=beside)

    def _refuse_thousands(self, values: np.ndarray) -> None:
        """Counts such as 7, 512 and 1.053 have a thousands separator, which would pass for a decimal point."""
        if not len(values) or values.max() >= 1000 or values.min() < 1 or (values == np.floor(values)).all():
            return
        separator = self.layout.separator
        mark = "[.]" if separator == "," else "[.,]"
        decimals = re.findall(rf'{separator}"?(\d+{mark}(\d+))"?(?=[{separator}\n]|$)', self.text)
        if decimals and all(len(digits) == 3 for _, digits in decimals) and len(decimals) < len(values):
            raise InputError(
                f"In {self.source}, numbers such as {decimals[0][0]!r} seem to have a thousands separator. "
                "Save the counts without one, or else with another number of decimals than three."
            )


def _describe_bad_cell(row: str, column: str | None, content: str | None) -> str:
    if column is None:
        return f"row {row!r} has {content!r} under no heading. Does an id contain the separator?"
    if content is None:
        return f"row {row[:60]!r} ends before column {column!r}. Is the file cut short? Start a remark with #."
    if content in MISSING:
        remedy = "Delete the row." if TOTAL.fullmatch(row) else "Write 0 for a feature that was not seen."
        return f"row {row[:60]!r} has no value in column {column!r} ({content!r}). {remedy}"
    separated = re.fullmatch(r"[\d.,'’\s]+", content)
    remedy = " Write numbers with a decimal point and no thousands separator." if separated else ""
    return f"row {row!r} has {content[:60]!r} in column {column!r}, which is not a number.{remedy}"


class FrameSheet:
    def __init__(self, frame: pl.DataFrame, source: str) -> None:
        if frame.width < 2 or not frame.height:
            raise InputError(f"There must be ids, at least one column of numbers and at least one row in {source}.")
        self.source, self.names, self._columns = source, frame.columns, frame.get_columns()

    def first_values(self, column: int) -> list[str]:
        return ["" if value is None else str(value) for value in self._columns[column].head(_ROWS_EXAMINED).to_list()]

    def is_text(self, column: int) -> bool:
        kind = self._columns[column].dtype
        return kind in (pl.Categorical, pl.Enum) or (kind == pl.String and _are_words(self.first_values(column)))

    def take(self, ids: int, numbers: Sequence[int], texts: Sequence[int] = (), more_ids: bool = False) -> Table:
        from scipy.sparse import hstack

        names, columns = self._columns[ids], [self._columns[k] for k in numbers]
        if not (names.dtype in (pl.String, pl.Categorical, pl.Enum) or names.dtype.is_integer()):
            raise InputError(
                f"The first column of {self.source} must hold ids, but {names.name!r} holds {names.dtype}."
            )
        if (wrong := next((column for column in columns if not column.dtype.is_numeric()), None)) is not None:
            raise InputError(f"In {self.source}, the column {wrong.name!r} holds {wrong.dtype} rather than numbers.")
        step = max(1, _CELLS_AT_ONCE // len(names))
        blocks = [
            sparse(np.column_stack([one.cast(pl.Float64).to_numpy() for one in columns[start : start + step]]))
            for start in range(0, len(columns), step)
        ]
        row_ids = [name or "" for name in names.cast(pl.String).to_list()]
        beside = _beside(row_ids, names.name, [self._columns[k] for k in texts], self.source)
        return Table(sparse(hstack(blocks)), row_ids, [one.name for one in columns], self.source, beside=beside)


def from_frame(frame: pl.DataFrame, source: str = "the counts") -> Table:
    """The table in a frame of ids and then nothing but numbers."""
    return FrameSheet(frame, source).take(0, range(1, frame.width))
