"""Columns under a header, before it is known which of them hold the counts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import polars as pl

from polyurn.base.arrays import sparse
from polyurn.base.errors import InputError
from polyurn.data.columns import MISSING, NUMBER_LIKE
from polyurn.data.ids import checked_ids
from polyurn.data.table import Table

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


def are_words(values: Sequence[str]) -> bool:
    return not any(map(NUMBER_LIKE.fullmatch, values)) and not MISSING.issuperset(values)


def columns_beside(ids: list[str], id_name: str, columns: Sequence[pl.Series], source: str) -> pl.DataFrame | None:
    names = [column.name or f"column_{place + 2}" for place, column in enumerate(columns)]
    first, *names = checked_ids([id_name or "id", *names], "column", source)
    named = [column.alias(name) for column, name in zip(columns, names, strict=True)]
    return pl.DataFrame([pl.Series(first, ids, dtype=pl.String), *named]) if named else None


class FrameSheet:
    def __init__(self, frame: pl.DataFrame, source: str) -> None:
        if frame.width < 2 or not frame.height:
            raise InputError(f"There must be ids, at least one column of numbers and at least one row in {source}.")
        self.source, self.names, self._columns = source, frame.columns, frame.get_columns()

    def first_values(self, column: int) -> list[str]:
        return ["" if value is None else str(value) for value in self._columns[column].head(_ROWS_EXAMINED).to_list()]

    def is_text(self, column: int) -> bool:
        kind = self._columns[column].dtype
        return kind in (pl.Categorical, pl.Enum) or (kind == pl.String and are_words(self.first_values(column)))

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
        beside = columns_beside(row_ids, names.name, [self._columns[k] for k in texts], self.source)
        return Table(sparse(hstack(blocks)), row_ids, [one.name for one in columns], self.source, beside=beside)


def from_frame(frame: pl.DataFrame, source: str = "the counts") -> Table:
    """The table in a frame of ids and then nothing but numbers."""
    return FrameSheet(frame, source).take(0, range(1, frame.width))
