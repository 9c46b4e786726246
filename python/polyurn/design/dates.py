"""Dates and times, whether they are stored as such or typed as text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats
from polyurn.base.errors import DesignError, listing
from polyurn.data.ids import label
from polyurn.design.spelling import backquoted

_DAY = timedelta(days=1)
_WORD = r"[A-Za-z]{3,9}"
# The shapes that dates have, and the formats that each may be in once its separators are dashes.
_SHAPES = {
    r"\d{4}[-/.]\d\d?[-/.]\d\d?": ["%Y-%m-%d"],
    r"(19|20)\d\d[01]\d[0-3]\d": ["%Y%m%d"],
    r"\d\d?[-/.] ?\d\d?[-/.] ?\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    # 1.2.10 and 1-2-10 are likelier labels.
    r"\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d": ["%d-%m-%y", "%m-%d-%y"],
    rf"\d\d?[-/. ]+{_WORD}[-/., ]+(\d\d)?\d\d": ["%d-%b-%Y", "%d-%B-%Y", "%d-%b-%y", "%d-%B-%y"],
    rf"\d\d?{_WORD}\d{{4}}": ["%d%b%Y"],
    rf"{_WORD}[-/. ]+\d\d?[-/., ]+\d{{4}}": ["%b-%d-%Y", "%B-%d-%Y"],
    rf"{_WORD}[-/. ]+\d{{4}}": ["%b-%Y", "%B-%Y"],
}
_DAY_AND_CLOCK = re.compile(
    r"(?P<day>.*?)(?:(?:T|,? +)(?P<clock>\d\d?:\d\d(?P<seconds>:\d\d)?(?P<fraction>\.\d+)?"
    r" ?(?P<half>[AP]M)?(?P<zone>Z|[+-][\d:]+)?))?",
    re.DOTALL | re.IGNORECASE,
)
_CLOCK_PARTS = {"seconds": ":%S", "fraction": ".%f", "half": "%p", "zone": "%z"}


class UnclearDatesError(DesignError):
    """A column is meant as dates, but does not say which."""


class PartlyDatesError(UnclearDatesError):
    """Some values of a column are dates, and others are not."""


def days_of(column: pl.Series) -> Floats | None:
    """Each date in days since 1970, or each duration in days; none if the column holds something else."""
    values = column.to_list()
    if column.dtype == pl.Duration:
        return np.array([value / _DAY for value in values])
    if column.dtype in (pl.Date, pl.Datetime):
        return np.array([_days(value) for value in values])
    # Of numbers, only those such as 20210213 are dates.
    if column.dtype.is_temporal() or (column.dtype.is_numeric() and min(values) < 19000101):
        return None
    return read_days(column.name, [label(value) for value in values])


def read_days(name: str, texts: Sequence[str]) -> Floats | None:
    """As `days_of`. All the texts must be in one format, and only one reading of that may fit them all."""
    distinct = list(dict.fromkeys(texts))
    readings: dict[str, dict[str, float]] = {}
    for text in distinct:
        for form, day in _readings(text).items():
            readings.setdefault(form, {})[text] = day
    readable = {text for found in readings.values() for text in found}
    remedy = "Write them all as year-month-day, such as 2021-02-13"
    if strays := [text for text in distinct if text not in readable]:
        if len(readable) <= max(2, len(strays)) or all(map(str.isdecimal, readable)):
            return None
        raise PartlyDatesError(
            f"{name!r} holds dates, but {listing(strays, 4)} cannot be read as one. {remedy}, or write "
            f"C({backquoted(name)}) to take them as labels."
        )
    whole = [found for found in readings.values() if len(found) == len(distinct)]
    if not whole:
        commonest = max(readings.values(), key=len)
        odd = [text for text in distinct if text not in commonest]
        raise UnclearDatesError(
            f"{name!r} holds dates such as {next(iter(commonest))!r}, but {listing(odd, 4)} cannot be read in the "
            f"same way. {remedy}."
        )
    if unclear := [text for text in distinct if whole[0][text] != whole[-1][text]]:
        raise UnclearDatesError(
            f"{name!r} holds dates that could be day-first or month-first: {listing(unclear, 4)}. {remedy}."
        )
    return np.array([whole[0][text] for text in texts])


def times_of(column: pl.Series) -> Floats:
    """Numbers that put a column of times in order."""
    if column.dtype.is_numeric() or column.dtype.is_temporal() or column.dtype in (pl.Enum, pl.Boolean):
        return np.asarray(column.to_physical().to_numpy(), dtype=np.float64)
    if (days := days_of(column)) is not None:
        return days
    try:
        # ISO's years and months: 2024, 2024-03.
        return np.array(column.to_list(), dtype="datetime64[s]").astype(np.float64)
    except ValueError:
        raise DesignError(
            f"{column.name!r} must hold numbers, or dates such as 2024-03-01, not {listing(column.to_list(), 3)}."
        ) from None


def _readings(text: str) -> dict[str, float]:
    """The day that the text names, in each format that fits it."""
    parts = _DAY_AND_CLOCK.fullmatch(text.strip())
    assert parts
    plain, ending = re.sub(r"[-/., ]+", "-", parts["day"]), ""
    if parts["clock"]:
        plain += " " + parts["clock"].replace(" ", "")
        ending = " %I:%M" if parts["half"] else " %H:%M"
        ending += "".join(code for part, code in _CLOCK_PARTS.items() if parts[part])
    found = {}
    for form in next((forms for shape, forms in _SHAPES.items() if re.fullmatch(shape, parts["day"])), []):
        with suppress(ValueError):
            # Feb and February are one format.
            found[form.replace("%B", "%b")] = _days(datetime.strptime(plain, form + ending))
    return found


def _days(value: date) -> float:
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / _DAY.total_seconds()
