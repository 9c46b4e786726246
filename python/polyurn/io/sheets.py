"""Columns under a header in a text, before it is known which of them hold the counts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.base.arrays import sparse
from polyurn.base.errors import InputError
from polyurn.base.running import Run
from polyurn.data.columns import MISSING, NUMBER_LIKE, text_column
from polyurn.data.sheets import are_words, columns_beside
from polyurn.data.table import TOTAL, Table
from polyurn.io.text import Layout, restored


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
        return not "".join(first[place : place + 1]).isdigit() and are_words(self.first_values(column))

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
        beside = columns_beside(row_ids, self.names[ids], columns, self.source)
        return Table(matrix, row_ids, [self.names[k] for k in numbers], self.source, beside=beside)

    def has_no_header(self) -> bool:
        """Whether this is one sample's ids and counts from the first line on."""
        return len(self.names) == 2 and NUMBER_LIKE.fullmatch(self.names[1]) is not None

    def take_without_header(self) -> Table:
        """The counts of a sheet that `has_no_header`, as those of a sample with the id ""."""
        return replace(self, layout=self.layout.without_header(["feature", ""])).take(0, [1])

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
