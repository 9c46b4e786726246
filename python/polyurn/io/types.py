"""The types of a table's columns, kept in a file beside its text where the text alone would not give them back."""

from collections.abc import Collection
from pathlib import Path
from typing import TypeAlias

import polars as pl

from polyurn.base.errors import InputError
from polyurn.data.columns import Annotations
from polyurn.io.delimited import annotations_in, cells_in
from polyurn.io.text import Layout

# Each column's type by name, or its levels in their order.
Types: TypeAlias = dict[str, str | list[str]]

_NAMED: dict[str, pl.DataType] = {
    "integer": pl.Int64(),
    "number": pl.Float64(),
    "boolean": pl.Boolean(),
    "date": pl.Date(),
    "text": pl.String(),
}
# Stands before the type of a column that is declared to hold amounts.
_DECLARED = "declared "


def types_beside(path: Path) -> Path:
    return path.with_name(f"{path.stem}.types.json")


def types_to_keep(table: pl.DataFrame, text: str, kind: str, numeric: Collection[str]) -> Types | None:
    """The types of `table`, unless reading its `text` gives them back anyway."""
    try:
        plain = annotations_in(text, "", kind, typed=kind == "sample").frame
    except InputError:
        plain = pl.DataFrame()
    types = _types(table)
    types |= {name: f"{_DECLARED}{types[name]}" for name in numeric if types.get(name) in ("integer", "number")}
    return None if _types(plain) == types and plain.equals(table) else types


def _types(table: pl.DataFrame) -> Types:
    def described(dtype: pl.DataType) -> str | list[str]:
        if isinstance(dtype, pl.Enum):
            return dtype.categories.to_list()
        named = next((name for name, known in _NAMED.items() if dtype == known), "text")
        return "integer" if dtype.is_integer() else "number" if dtype.is_numeric() else named

    return {column.name: described(column.dtype) for column in table.get_columns()}


def typed_as(text: str, types: Types, source: str, types_path: Path) -> Annotations:
    """The table in `text`, in which only an empty cell is missing. A column added since is read as usual."""
    usual = annotations_in(text, source, "sample", typed=True).frame
    numeric = frozenset(name for name, kept in types.items() if str(kept).startswith(_DECLARED))
    cells = [row for _, row in cells_in(text, Layout.find(text, source), source)][-usual.height :]
    columns = usual.get_columns()
    for place, name in enumerate(usual.columns):
        if place and name in types:
            kept, texts = types[name], pl.Series(name, [row[place] or None for row in cells], dtype=pl.String)
            try:
                if kept == "boolean":
                    truths = {None: None, "true": True, "false": False}
                    columns[place] = pl.Series(name, [truths[one and one.lower()] for one in texts], dtype=pl.Boolean)
                elif kept == "date":
                    columns[place] = texts.str.to_date("%F")
                else:
                    columns[place] = texts.cast(
                        pl.Enum(kept) if isinstance(kept, list) else _NAMED[kept.removeprefix(_DECLARED)]
                    )
            except (KeyError, pl.exceptions.PolarsError) as error:
                raise InputError(
                    f"In {source}, {name!r} is no longer {kept!r}, as {types_path.name} says. Mend or delete that file."
                ) from error
    return Annotations(pl.DataFrame(columns), numeric)
