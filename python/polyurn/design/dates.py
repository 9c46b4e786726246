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
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_GAP = r"[-/.,_ ]"
_YEAR = r"(?:19|20)\d\d"
# What a date says as well without: a weekday, an ordinal's ending, and a month's letters after the third.
_PADDING = re.compile(
    rf"^(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?{_GAP}+(?:the )?"
    r"|(?<=\d)(?:st|nd|rd|th)(?: of)?"
    r"|(?<=jan)uary|(?<=feb)ruary|(?<=mar)ch|(?<=apr)il|(?<=jun)e|(?<=jul)y|(?<=aug)ust"
    r"|(?<=sep)t(?:ember)?|(?<=oct)ober|(?<=nov|dec)ember"
)
# 15-Feb and Feb-21. Without a gap, Mar1 and Sept7 are likelier labels.
_YEARLESS = re.compile(rf"\d\d?[-/. ]*{_MONTH}\.?|{_MONTH}[-/. ]+\d\d?")
# The shapes that dates have, and the formats that each may be in once its separators are dashes.
_SHAPES = {
    r"\d{4}[-/.]\d\d?[-/.]\d\d?": ["%Y-%m-%d"],
    r"(19|20)\d\d[01]\d[0-3]\d": ["%Y%m%d"],
    r"\d\d?[-/.] ?\d\d?[-/.] ?\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    # 1.2.10 and 1-2-10 are likelier labels.
    r"\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d": ["%d-%m-%y", "%m-%d-%y"],
    rf"\d\d?/{_YEAR}": ["%m-%Y"],
    rf"\d\d?{_GAP}*{_MONTH}{_GAP}*\d{{4}}": ["%d-%b-%Y"],
    rf"{_MONTH}({_GAP}+\d\d?{_GAP}+\d{{4}}|\d\d?{_GAP}+{_YEAR})": ["%b-%d-%Y"],
    # 1_Mar_10 and Mar1-10 are likelier labels.
    rf"\d\d?[-/. ]+{_MONTH}[-/., ]+'?\d\d|\d\d{_MONTH}\d\d": ["%d-%b-%y"],
    rf"{_MONTH}\.? \d\d?,? '?\d\d": ["%b-%d-%y"],
    rf"{_MONTH}({_GAP}+\d{{4}}|{_YEAR}|{_GAP}*'\d\d)": ["%b-%Y", "%b-%y"],
    rf"{_YEAR}{_GAP}*{_MONTH}({_GAP}*\d\d?)?": ["%Y-%b-%d", "%Y-%b"],
}
_DAY_AND_CLOCK = re.compile(
    r"(?P<day>.*?)(?:(?:T|,? +(?:at )?)(?P<clock>\d\d?:\d\d(?P<seconds>:\d\d)?(?P<fraction>\.\d+)?"
    r" ?(?P<half>[AP]M)? ?(?P<zone>Z|[+-][\d:]+)?)(?:UTC|GMT)?)?",
    re.DOTALL | re.IGNORECASE,
)
_CLOCK_PARTS = {"seconds": ":%S", "fraction": ".%f", "half": "%p", "zone": "%z"}


class UnclearDatesError(DesignError):
    """A column is meant as dates, but does not say which."""


class PartlyDatesError(UnclearDatesError):
    """Some values of a column are not whole dates, so the column may as well be labels."""


class YearlessDatesError(PartlyDatesError):
    """The dates lack their year, so that their order is unknown."""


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
    yearless = [text for text in distinct if _YEARLESS.fullmatch(_day_and_clock(text)[0])]
    readable = {text for found in readings.values() for text in found}.union(yearless)
    remedy = "Write them all as year-month-day, such as 2021-02-13"
    or_labels = f"or write C({backquoted(name)}) to take them as labels"
    if strays := [text for text in distinct if text not in readable]:
        if len(readable) <= max(2, len(strays)) or all(map(str.isdecimal, readable)):
            return None
        raise PartlyDatesError(
            f"{name!r} holds dates, but {listing(strays, 4)} cannot be read as one. {remedy}, {or_labels}."
        )
    if yearless:
        raise YearlessDatesError(
            f"{name!r} holds dates without a clear year, so the earliest is unknown: {listing(yearless, 4)}. "
            f"{remedy}, name the first with reference=, {or_labels}."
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
    day, clock, clock_form = _day_and_clock(text)
    dashed = "-".join(re.findall(r"\d+|[a-z]+", day))
    found = {}
    for form in next((forms for shape, forms in _SHAPES.items() if re.fullmatch(shape, day)), []):
        with suppress(ValueError):
            found[form] = _days(datetime.strptime(f"{dashed} {clock}", f"{form} {clock_form}"))
    return found


def _day_and_clock(text: str) -> tuple[str, str, str]:
    """The day in lower case and without padding, any time of day, and that time's format."""
    parts = _DAY_AND_CLOCK.fullmatch(text.strip())
    assert parts
    day = _PADDING.sub("", parts["day"].lower())
    if not parts["clock"]:
        return day, "", ""
    form = "%I:%M" if parts["half"] else "%H:%M"
    form += "".join(code for part, code in _CLOCK_PARTS.items() if parts[part])
    return day, parts["clock"].replace(" ", ""), form


def _days(value: date) -> float:
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / _DAY.total_seconds()
