"""Whether a column that a formula names bare is a factor or a slope. Where a guess could mislead, it is an error."""

import re

import numpy as np
import polars as pl

from polyurn.base.errors import DesignError, listing
from polyurn.data.ids import label
from polyurn.design.dates import days_of
from polyurn.design.levels import check_spellings
from polyurn.design.spelling import backquoted

# Up to this many distinct whole numbers may well be labels, and up to this many dates are visits.
_FEW = 12
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_LIKE_A_NUMBER = re.compile(r"[<>~+-]?\s*(?:0|[1-9][\d ]*)?(?:[.,]\d+)*(?:[eE][+-]?\d+)?\s*%?")

_NUMBERED = r"(?:id|no|nr|num|number|code)"
_SUBJECT = r"(?:patient|participant|donor|animal|individual|pair)"
_LABEL_WORD = re.compile(
    rf"(?:id|subject|mouse|cage|plate|batch|run)(?:e?s|{_NUMBERED})?|mice|(?:{_SUBJECT}|sample|subj|host|study)id"
)
# These say label only as the whole name: patient_age is an amount.
_LABEL_NAME = re.compile(rf"{_SUBJECT}{_NUMBERED}?")
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def is_factor(column: pl.Series, *, is_unit: bool, is_declared_numeric: bool) -> bool:
    name, distinct = column.name, list(dict.fromkeys(column.to_list()))
    if column.dtype in (pl.Enum, pl.Categorical, pl.Boolean):
        return True
    objection = "is also the unit" if is_unit else "is named like a label" if _says_label(name) else None
    if days_of(column) is not None:
        is_few = len(distinct) <= _FEW and not is_declared_numeric
        if is_few and column.dtype == pl.String:
            check_spellings(name, f"write C({backquoted(name)})", distinct)
        if objection and not is_few:
            raise _undecided(name, f"holds dates, but {objection}")
        return is_few
    if column.dtype == pl.Time and len(distinct) > _FEW:
        raise DesignError(
            f"{name!r} holds times of day. Add a column of hours for a trend, or write C({backquoted(name)})."
        )
    if column.dtype == pl.String:
        _check_text(name, distinct)
    if not column.dtype.is_numeric():
        return True

    values = np.unique(np.array(distinct, dtype=np.float64))
    are_whole = bool((values == np.floor(values)).all())
    if are_whole and len(values) <= 2:
        return bool(objection) or not is_declared_numeric
    shown = listing(map(label, values))
    if is_unit or (are_whole and objection):
        raise _undecided(name, f"holds numbers ({shown}), but {objection}")
    if are_whole and not is_declared_numeric and len(values) <= min(_FEW, len(column) * 2 / 3):
        raise _undecided(name, f"holds a few repeated whole numbers ({shown}), which may be labels or amounts")
    return False


def _says_label(name: str) -> bool:
    """Goes by whole words, so that SubjectID and run2 do, and lipid does not."""
    words = re.findall(r"[^\W\d_]+", _WORD_START.sub(" ", name).casefold())
    return any(map(_LABEL_WORD.fullmatch, words)) or bool(_LABEL_NAME.fullmatch("".join(words)))


def _undecided(name: str, cause: str) -> DesignError:
    quoted = backquoted(name)
    return DesignError(
        f"{name!r} {cause}. In the formula, write C({quoted}) to compare them as groups, or I({quoted}) to fit a slope."
    )


def _check_text(name: str, distinct: list[str]) -> None:
    """Refuses text that may be numbers."""
    remedy = f"write C({backquoted(name)})"
    check_spellings(name, remedy, distinct)
    odd = [value for value in distinct if not _NUMBER.fullmatch(value)]
    numeric = sum(bool(_LIKE_A_NUMBER.fullmatch(value)) for value in distinct)
    if numeric > max(2 if odd else _FEW, len(distinct) / 2):
        cause = f"but {listing(odd, 4)} cannot be read as one" if odd else "but it is stored as text"
        raise DesignError(f"{name!r} looks like a number, {cause}. Mend that, or {remedy} for a factor.")
