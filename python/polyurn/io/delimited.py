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

MISSING = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"}
_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)


def read_counts(path: Path) -> Table:
    text = load(path)
    layout = Layout.find(text, path)
    numbers = _core.parse_numbers(
        text, ord(layout.separator), layout.header_line + 1, list(layout.columns), Run(threads=1)
    )
    if numbers["problem"]:
        line, row, field, content = numbers["problem"]
        raise InputError(f"{path}, line {line}: {_describe_bad_cell(row, layout.columns.get(field), content)}")
    if "" in numbers["ids"]:
        raise InputError(f"{path}, line {numbers['lines'][numbers['ids'].index('')]}: the row has no id.")
    names = list(layout.columns.values())[1:]
    if not names or not numbers["ids"]:
        raise InputError(f"{path} has no counts.")
    matrix = sparse((numbers["values"], numbers["columns"], numbers["row_starts"]), (len(numbers["ids"]), len(names)))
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
    """A sample sheet or taxonomy. Everything is text unless `typed`, and the first column always is."""
    text = load(path)
    layout = Layout.find(text, path)
    cells = []
    for line, fields in rows(text, layout.separator, path):
        if line <= layout.header_line or is_comment(fields) or fields[0] == "#q2:types":
            continue
        stray = next((field for place, field in enumerate(fields) if field and place not in layout.columns), None)
        if stray is not None:
            raise InputError(f"{path}, line {line}: {stray!r} is under no heading. Does a value contain the separator?")
        cells.append([restored(fields[place]) if place < len(fields) else "" for place in layout.columns])
        if not cells[-1][0]:
            raise InputError(f"{path}, line {line}: the row has no {kind} id.")
    names = [name or (f"column_{place + 1}" if place else kind) for place, name in enumerate(layout.columns.values())]
    checked_ids(names, "column", str(path))
    ids, *others = zip(*cells, strict=True) if cells else [()] * len(names)
    columns = [pl.Series(names[0], ids, dtype=pl.String)]
    for name, texts in zip(names[1:], others, strict=True):
        values = [None if text in MISSING else text.replace("\xa0", " ") for text in texts]
        numbers = _as_numbers(name, values, layout.separator) if typed else None
        columns.append(pl.Series(name, values, dtype=pl.String) if numbers is None else numbers)
    return pl.DataFrame(columns)


def _as_numbers(name: str, values: list[str | None], separator: str) -> pl.Series | None:
    """Numbers if every value is one, unless that would lose a leading zero or make two labels equal."""
    texts = [value and value.replace(",", ".") for value in values] if separator == ";" else values
    distinct = {text for text in texts if text}
    if not distinct or not all(map(_NUMBER.fullmatch, distinct)):
        return None
    if all(re.fullmatch(r"[+-]?\d{1,18}", text) for text in distinct):
        return pl.Series(name, [text and int(text) for text in texts], dtype=pl.Int64)
    # 2 and 2.0 are one number, but 1.1 and 1.10 are likelier two labels.
    if len(set(map(float, distinct))) < len({re.sub(r"\.0*$", "", text) for text in distinct}):
        return None
    return pl.Series(name, [text and float(text) for text in texts], dtype=pl.Float64)
