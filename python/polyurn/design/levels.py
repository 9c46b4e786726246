"""The order of a factor's levels, of which the first is the reference."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from polyurn.base.errors import DesignError, not_among
from polyurn.data.ids import label
from polyurn.design.dates import PartlyDatesError, UnclearDatesError, YearlessDatesError, days_of, read_days

_BASELINE = re.compile(r"control|healthy|placebo|untreated|wild[\W_]*type|before|no", re.IGNORECASE)


def ordered_levels(column: pl.Series, *, needs_baseline: bool = True, is_declared_factor: bool = False) -> list[Any]:
    """The distinct values: in a declared order, or by date, or else a usual baseline and then the alphabet.

    Dates among words count as words. So do unclear dates, unless the order `needs_baseline` to be right. Dates
    without a year count as words then too, if the column `is_declared_factor`.
    """
    values = column.to_list()
    if isinstance(column.dtype, pl.Enum):
        return sorted(set(values), key=column.dtype.categories.to_list().index)
    if column.dtype not in (pl.String, pl.Categorical):
        return sorted(set(values))
    levels = sorted(set(values), key=lambda level: (level.casefold(), level))
    try:
        if (days := days_of(column)) is not None:
            return sorted(levels, key=dict(zip(values, days, strict=True)).__getitem__)
    except YearlessDatesError:
        if needs_baseline and not is_declared_factor:
            raise
    except UnclearDatesError as error:
        if needs_baseline and not isinstance(error, PartlyDatesError):
            raise
    baselines = [level for level in levels if _BASELINE.fullmatch(level.strip())]
    return list(dict.fromkeys([*baselines, *levels])) if len(baselines) == 1 else levels


def level_index(name: str, levels: Sequence[str], level: object) -> int:
    """Where a level stands. A truth value may be in any case, and a date in any clear format."""
    spellings = [str(level), str(level).upper(), str(level).lower()] if isinstance(level, bool) else [label(level)]
    for spelling in spellings:
        if spelling in levels:
            return levels.index(spelling)
    with suppress(UnclearDatesError):
        days, day = read_days(name, levels), read_days(name, spellings)
        if days is not None and day is not None and day[0] in days:
            return int(np.argmax(days == day[0]))
    raise DesignError(not_among(spellings[0], levels, f"a level of {name!r}"))


def check_spellings(name: str, remedy: str, labels: Sequence[str]) -> None:
    """Refuses labels that are likely one group typed twice. Short ones, such as the genotypes Aa and aa, pass."""
    plain = [" ".join(unicodedata.normalize("NFKC", text).removesuffix(".").split()) for text in labels]
    meanings: list[object] = [text.casefold() if len(text) > 3 else text for text in plain]
    with suppress(UnclearDatesError):
        if (days := read_days(name, labels)) is not None:
            meanings = days.tolist()
    seen: dict[object, str] = {}
    for text, meaning in zip(labels, meanings, strict=True):
        if (twin := seen.setdefault(meaning, text)) != text:
            raise DesignError(
                f"{name!r} has both {twin!r} and {text!r}. Spell them alike, or {remedy} if they are different groups."
            )
