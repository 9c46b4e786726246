"""Polars frames from and to those of pandas, and several frames as one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from polyurn.base.errors import InputError
from polyurn.base.libraries import is_a
from polyurn.data.columns import are_sorted_words, as_categories, column_of
from polyurn.data.headings import is_id_heading
from polyurn.data.ids import checked_ids, id_column

if TYPE_CHECKING:
    import pandas as pd


def as_frame(table: Any, what: str) -> pl.DataFrame:
    if is_a(table, "pandas", "DataFrame"):
        table = from_pandas(table, what)
    if not isinstance(table, pl.DataFrame):
        raise InputError(
            f"{what} must be a pandas or Polars DataFrame, not {type(table).__name__}; pu.read() takes files."
        )
    if not table.width:
        raise InputError(f"{what} has no columns.")
    return table


def index_holds_ids(frame: pd.DataFrame) -> bool:
    """Whether the index holds ids. Unnamed numbers do not, unless nothing else could."""
    if frame.index.nlevels > 1 or frame.columns.nlevels > 1:
        raise InputError("The frame has several levels of ids. Keep one, as with reset_index() or droplevel().")
    is_numbered = frame.index.name is None and frame.index.dtype.kind in "iu"
    if not is_numbered or not frame.shape[1]:
        return True
    return frame.dtypes.iloc[0].kind in "iuf" and not is_id_heading(str(frame.columns[0]))


def index_texts(index: Any) -> list[str]:
    return ["" if missing else str(name) for name, missing in zip(index, index.isna(), strict=True)]


def from_pandas(frame: pd.DataFrame, what: str) -> pl.DataFrame:
    """The frame with its index first, if that holds ids. Polars' own conversion would need pyarrow."""
    names = checked_ids(index_texts(frame.columns), "column", what)
    columns = [_series(name, column) for name, (_, column) in zip(names, frame.items(), strict=True)]
    if not index_holds_ids(frame):
        return pl.DataFrame(columns)
    name = str(frame.index.name or {"samples": "sample", "taxonomy": "feature"}.get(what, "id"))
    return pl.DataFrame([id_column(name, index_texts(frame.index), names), *columns])


def _series(name: str, column: Any) -> pl.Series:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufb":
        return pl.Series(name, column.to_numpy(copy=True), nan_to_null=True)
    values = [None if missing else value for value, missing in zip(column.tolist(), column.isna(), strict=True)]
    if column.dtype.name == "category":
        levels = list(dict.fromkeys(index_texts(column.cat.categories)))
        return as_categories(name, [None if one is None else str(one) for one in values], levels, column.cat.ordered)
    return column_of(name, values)


def to_pandas(table: pl.DataFrame) -> pd.DataFrame:
    import pandas as pd

    def values(column: pl.Series) -> Any:
        if isinstance(column.dtype, pl.Enum):
            levels = column.dtype.categories.to_list()
            # Sorted levels would not read back as a declared order otherwise.
            return pd.Categorical(column.to_list(), levels, ordered=are_sorted_words(levels))
        if column.dtype == pl.Categorical:
            return pd.Categorical(column.to_list())
        if column.has_nulls() and (column.dtype.is_integer() or column.dtype == pl.Boolean):
            return pd.array(column.to_list())
        return column.to_numpy(writable=True)

    ids, *others = table.get_columns()
    return pd.DataFrame({one.name: values(one) for one in others}, pd.Index(ids.to_list(), name=ids.name))


def stack(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The rows of all the tables, with the ids under the heading that the first gives them."""
    first = tables[0].columns[0]
    try:
        return pl.concat([table.rename({table.columns[0]: first}) for table in tables], how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(f"The studies' annotations do not fit together: {error}") from error
