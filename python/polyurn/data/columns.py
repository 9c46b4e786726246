"""The types of the columns in a sample table or taxonomy."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import polars as pl

MISSING = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"}
# Anything that was meant as a number, readable or not.
NUMBER_LIKE = re.compile(r"[\d.,'’\s%()+−–—-]+|[+-]?[\d.,]+[eE][+-]?\d+|[+-]?[iI]nf|#[A-Z/0]+[!?]")
_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)


class Annotations(NamedTuple):
    """A sample table or taxonomy, and the columns that its file declares to be amounts."""

    frame: pl.DataFrame
    numeric: frozenset[str] = frozenset()


def text_column(name: str, texts: Iterable[str | None]) -> pl.Series:
    values = [None if text is None or text in MISSING else text.replace("\xa0", " ") for text in texts]
    return pl.Series(name, values, dtype=pl.String)


def column_of(name: str, values: Sequence[Any]) -> pl.Series:
    """Python values as numbers or truth values if they all are, and otherwise as text."""
    present = [None if value is None or value != value else value for value in values]
    kinds = set(map(type, present)) - {type(None)}
    if kinds and (kinds == {bool} or kinds <= {int, float}):
        return pl.Series(name, present, dtype=pl.Float64 if float in kinds else None, strict=False)
    texts = ["; ".join(map(str, value)) if isinstance(value, list | tuple) else value for value in present]
    return pl.Series(name, [None if text is None else str(text) for text in texts], dtype=pl.String)


def with_numbers(table: pl.DataFrame, decimal_comma: bool = False) -> pl.DataFrame:
    """`table` with numbers for each column of text, after the ids, that holds only numbers."""
    ids, *others = table.get_columns()
    return pl.DataFrame([ids, *(as_numbers(column, decimal_comma) for column in others)])


def as_numbers(column: pl.Series, decimal_comma: bool = False) -> pl.Series:
    """Numbers if every value is one, unless that would lose a leading zero, make two labels equal or be a guess."""
    if column.dtype != pl.String:
        return column
    texts = [text and text.replace("−", "-") for text in column.to_list()]
    texts = [text and text.replace(",", ".") for text in texts] if decimal_comma else texts
    distinct = {text for text in texts if text}
    if not distinct or not all(map(_NUMBER.fullmatch, distinct)):
        return column
    if all(re.fullmatch(r"[+-]?\d{1,18}", text) for text in distinct):
        return pl.Series(column.name, [int(text) if text else None for text in texts], dtype=pl.Int64)
    if _have_thousands_marks(distinct):
        return column
    # 2 and 2.0 are one number, but 1.1 and 1.10 are likelier two labels.
    if len(set(map(float, distinct))) < len({re.sub(r"\.0*$", "", text) for text in distinct}):
        return column
    return pl.Series(column.name, [float(text) if text else None for text in texts], dtype=pl.Float64)


def as_declared_numbers(column: pl.Series) -> pl.Series:
    """Text that is known to be amounts, so that 007 is 7 and 1.10 is 1.1. A stray word leaves it text."""
    try:
        return pl.Series(column.name, [float(text) if text else None for text in column.to_list()], dtype=pl.Float64)
    except ValueError:
        return column


def as_categories(name: str, values: Sequence[str | None], levels: Sequence[str], ordered: bool) -> pl.Series:
    """A factor of R or pandas. Both sort the levels by default, so only another order, or `ordered`, declares one."""
    return pl.Series(name, values, dtype=pl.Enum(levels) if ordered or not are_sorted_words(levels) else pl.Categorical)


def are_sorted_words(levels: Sequence[str]) -> bool:
    """Whether these are in the order of Python's alphabet, or of that of a locale of R."""
    keys = (str, str.casefold, lambda level: re.sub(r"[\W_]", "", level.casefold()))
    is_sorted = any(list(levels) == sorted(levels, key=key) for key in keys)
    return is_sorted and not all(map(_NUMBER.fullmatch, levels))


def _have_thousands_marks(numbers: set[str]) -> bool:
    """Beside 980, 1.200 and 2.215 are likelier thousands than decimals."""
    marked = {text for text in numbers if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text)}
    whole = numbers - marked
    if not (marked and whole and all(re.fullmatch(r"-?\d{1,3}", text) for text in whole)):
        return False
    return max(map(float, whole)) > 10 * min(abs(float(text)) for text in marked) or (
        whole != {"0"} and any(text.endswith("0") for text in marked)
    )
