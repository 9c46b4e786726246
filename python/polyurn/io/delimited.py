"""Count tables, sample sheets and taxonomies in TSV and CSV files."""

import re
from pathlib import Path

import polars as pl

from polyurn import _core
from polyurn.arrays import sparse
from polyurn.errors import InputError
from polyurn.ids import checked_ids
from polyurn.io.frames import Table
from polyurn.io.text import Layout, is_comment, load, restored, rows
from polyurn.running import Run

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
_NUMBER = r"^[+-]?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?$"


def read_counts(path: Path) -> Table:
    text = load(path)
    layout = Layout.find(text, path)
    numbers = _core.parse_numbers(
        text, ord(layout.separator), layout.header_line + 1, list(layout.columns), Run(threads=1)
    )
    if numbers["problem"]:
        line, row, field, content = numbers["problem"]
        raise InputError(
            f"{path}, line {line}: {_describe_bad_cell(row, layout.columns.get(field), content)}"
        )
    if "" in numbers["ids"]:
        raise InputError(f"{path}, line {numbers['lines'][numbers['ids'].index('')]}: the row has no id.")
    names = list(layout.columns.values())[1:]
    if not names or not numbers["ids"]:
        raise InputError(f"{path} has no counts.")
    matrix = sparse(
        (numbers["values"], numbers["columns"], numbers["row_starts"]), (len(numbers["ids"]), len(names))
    )
    return Table(matrix, [restored(name) for name in numbers["ids"]], names, str(path)).without_totals()


def _describe_bad_cell(row: str, column: str | None, content: str | None) -> str:
    if column is None:
        return f"row {row!r} has {content!r} under no heading. Does an id contain the separator?"
    if content is None:
        return f"row {row!r} ends before column {column!r}. Is the file cut short?"
    if content in MISSING:
        return f"row {row!r} has no value in column {column!r} ({content!r}). Write 0 for a feature that was not seen."
    separated = re.fullmatch(r"[\d.,'\s]+", content)
    remedy = " Write numbers with a decimal point and no thousands separator." if separated else ""
    return f"row {row!r} has {content[:60]!r} in column {column!r}, which is not a number.{remedy}"


def read_annotations(path: Path, kind: str, *, typed: bool) -> pl.DataFrame:
    """A sample sheet or taxonomy. Everything is text unless `typed`, and the ids always are."""
    text = load(path)
    layout = Layout.find(text, path)
    cells = []
    for line, fields in rows(text, layout.separator, path):
        if line <= layout.header_line or is_comment(fields) or fields[0] == "#q2:types":
            continue
        stray = next(
            (field for place, field in enumerate(fields) if field and place not in layout.columns), None
        )
        if stray is not None:
            raise InputError(
                f"{path}, line {line}: {stray!r} is under no heading. Does a value contain the separator?"
            )
        cells.append([restored(fields[place]) if place < len(fields) else "" for place in layout.columns])
        if not cells[-1][0]:
            raise InputError(f"{path}, line {line}: the row has no {kind} id.")
    names = [
        name or (f"column_{place + 1}" if place else kind)
        for place, name in enumerate(layout.columns.values())
    ]
    frame = pl.DataFrame(
        cells, dict.fromkeys(checked_ids(names, "column", str(path)), pl.String), orient="row"
    )
    ids, *others = frame.get_columns()
    others = [column.set(column.is_in(MISSING), None) for column in others]
    return pl.DataFrame(
        [ids, *(typed_column(column, layout.separator) if typed else column for column in others)]
    )


def typed_column(column: pl.Series, separator: str) -> pl.Series:
    """Numbers if every value is one, unless that would lose a leading zero or make two labels equal."""
    text = column.str.replace(",", ".", literal=True) if separator == ";" else column
    if text.null_count() == len(text) or not text.str.contains(_NUMBER).all():
        return column
    whole = text.cast(pl.Int64, strict=False)
    if whole.null_count() == text.null_count():
        return whole
    numbers = text.cast(pl.Float64)
    # 2 and 2.0 are one number, but 1.1 and 1.10 are likelier two labels.
    return numbers if numbers.n_unique() == text.str.replace(r"\.0*$", "").n_unique() else column
