"""What features are called in tables and figures."""

from __future__ import annotations

from collections.abc import Collection

import polars as pl

from polyurn.base.text import shortened
from polyurn.data.lineages import RANKS


def feature_columns(taxonomy: pl.DataFrame, taken: Collection[str]) -> pl.DataFrame:
    """The ids as `feature`, and the taxonomy beside them under names that are not `taken`."""
    names = ["feature"]
    for name in taxonomy.columns[1:]:
        while name in taken or name in names:
            name = f"feature_{name}"
        names.append(name)
    return taxonomy.rename(dict(zip(taxonomy.columns, names, strict=True)))


def feature_names(taxonomy: pl.DataFrame) -> list[str | None]:
    """Each feature's name, or else its lowest assigned rank; none if its id says that already."""
    texts = [column for column in taxonomy.get_columns()[1:] if column.dtype == pl.String]
    named = [column for column in texts if column.name.casefold() in ("name", "description")]
    ranked = [column for column in texts if column.name.casefold() in RANKS]
    columns, found = [taxonomy.to_series(), *(named or ranked or texts[:1])], []
    for feature, *names in zip(*(column.to_list() for column in columns), strict=True):
        name = next((name for name in reversed(names) if name and not name.endswith("__")), None)
        found.append(None if f" {name} " in f" {feature} " else name)
    return found


def feature_labels(taxonomy: pl.DataFrame, longest: int = 48) -> list[str]:
    """Each feature's id with its name."""
    return [
        shortened(f"{shortened(feature, 24)} {name}" if name else feature, longest)
        for feature, name in zip(taxonomy.to_series(), feature_names(taxonomy), strict=True)
    ]
