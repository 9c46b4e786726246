"""Tables with one row for each sample, in which labels and classes stand side by side."""

import itertools
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, sparse
from polyurn.base.errors import InputError, listing, not_among
from polyurn.data.columns import MISSING
from polyurn.data.layouts import is_wide
from polyurn.data.layouts.wide import numbers_its_rows
from polyurn.data.study import Study
from polyurn.data.table import Table
from polyurn.io.delimited import annotations_in
from polyurn.io.files import opened
from polyurn.io.formats import excel, table
from polyurn.io.sheets import TextSheet
from polyurn.io.text import rows

_ID = re.compile(r"#?(sample[ _.-]?(id|name)?|id|)", re.IGNORECASE)


def read_sample_rows(path: Path, labels: Collection[str]) -> Study | None:
    """The study in a file that has a column of `labels`, or whose first column holds groups rather than ids."""
    file = opened(path)
    if file.format is excel.FORMAT and len(sheets := list(excel.sheets_in(file.content, file.source).values())) == 1:
        sheet = sheets[0]
    elif file.format is table.FORMAT:
        sheet = file.sheet
    else:
        return None
    if not is_wide(sheet):
        return None
    head = itertools.islice(rows(sheet.text, sheet.layout.separator, sheet.source), 200)
    first = sheet.layout.places[0]
    names = [tuple(fields[first : first + 1]) for line, fields in head if line > sheet.layout.header_line]
    if not (set(labels) & set(sheet.names) or len(set(names)) <= 0.6 * len(names)):
        return None
    frame = annotations_in(sheet.text, sheet.source, "sample", typed=True, has_ids=False).frame
    if frame.to_series().null_count() == frame.height:
        raise InputError(
            f"In {sheet.source}, the first column, {frame.columns[0]!r}, is empty. Fill it in or delete it."
        )
    if _starts_with_labels(sheet, labels):
        labels = [frame.columns[0], *labels]
    return study_of_rows(frame, labels, sheet.source)


def _starts_with_labels(sheet: TextSheet, labels: Collection[str]) -> bool:
    """The first column holds ids or groups, unless it starts the classes and the groups come after them."""
    (first, second, *_), values = sheet.names, sheet.first_values(0)
    is_apart = first in labels or second in labels or sheet.is_text(0) or sheet.is_text(1)
    if is_apart or not set(labels) & set(sheet.names) or _ID.fullmatch(first) or numbers_its_rows(sheet):
        return True
    if all(map(str.isdecimal, values)):
        raise InputError(
            f"In {sheet.source}, it is unclear whether {first!r} is a class or holds ids. "
            "Head it 'sample' if it holds ids, or else put the column of groups first."
        )
    return False


def study_of_rows(frame: pl.DataFrame, labels: Collection[str], source: str = "the table") -> Study:
    """Numeric columns are classes, in which a missing value is an absent class; the others describe the samples.

    `labels` names the columns that describe the samples even if they hold numbers.
    """
    for name in labels:
        if name not in frame.columns:
            raise InputError(not_among(name, frame.columns, f"a column of {source}"))
    classes, described = {}, []
    for column in frame.get_columns():
        values = None if column.name in labels or _ID.fullmatch(column.name) else _numbers(column, source)
        if values is None:
            described.append(column)
        else:
            classes[column.name] = values
    if not classes or not frame.height:
        raise InputError(f"There are no columns of numbers in {source}.")
    _refuse_labels_among(classes, source)
    named = [column for column in described if _ID.fullmatch(column.name)]
    if named and len(set(named[0].to_list()) - {None}) == frame.height:
        ids = named[0].cast(pl.String)
        described = [column for column in described if column is not named[0]]
    else:
        name = "row" + "_" * max(map(len, frame.columns)) if "row" in frame.columns else "row"
        ids = pl.Series(name, [f"row {row + 1}" for row in range(frame.height)])
    counts = Table(sparse(np.array(list(classes.values()))), list(classes), ids.to_list(), source).without_totals()
    return Study(counts, pl.DataFrame([ids, *described]), orientation="features_in_rows")


def _refuse_labels_among(classes: dict[str, Floats], source: str) -> None:
    """Where the fractional columns already make a whole, a column of whole numbers is no class but a label."""
    whole = [name for name, values in classes.items() if (values == np.floor(values)).all()]
    totals = sum((values for name, values in classes.items() if name not in whole), np.zeros(1))
    strays = [name for name in whole if classes[name].any()]
    if strays and any(np.allclose(totals, full, rtol=1e-3) for full in (1, 100)):
        raise InputError(
            f"In {source}, the classes add up to {totals[0]:.3g} without {listing(strays)}, which seems to describe "
            "the samples. Leave it out, or name it as the group or the unit."
        )


def _numbers(column: pl.Series, source: str) -> Floats | None:
    if not (column.dtype.is_numeric() or column.dtype in (pl.String, pl.Null)):
        return None
    values, odd = [], []
    for value in column.to_list():
        try:
            values.append(0.0 if value is None or value in MISSING else float(str(value).removesuffix("%")))
        except ValueError:
            odd.append(value)
    written = sum(value is not None and value not in MISSING for value in column.to_list())
    if odd and (len(odd) <= written / 2 or all(re.fullmatch(r"[\d.]*,[\d,.eE-]+", value) for value in odd)):
        raise InputError(f"In {source}, the column {column.name!r} holds numbers, but also {listing(odd, 3)}.")
    return None if odd else np.where(np.isnan(values), 0, values)
