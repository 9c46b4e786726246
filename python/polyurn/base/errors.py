"""polyurn's errors and warnings, and the phrases that their messages share."""

import contextlib
import difflib
import inspect
import math
import numbers
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextvars import ContextVar

# What stands before each warning; none where warnings are not given. Unlike Python's filters, it belongs to a thread.
_WARNING_PREFIX: ContextVar[str | None] = ContextVar("warning_prefix", default="")


class PolyurnError(Exception):
    """The base of every error that polyurn raises."""


class InputError(PolyurnError, ValueError):
    """A file, table or option cannot be used."""


class DesignError(InputError):
    """A formula cannot be fitted to the samples."""


class TooFewReplicates(DesignError):
    """The samples or their units are too few for a formula that more of them could carry."""


class OutputError(PolyurnError, OSError):
    """Results cannot be written where they were asked for."""


class PolyurnWarning(UserWarning):
    """The base of every warning that polyurn gives."""


class ConvergenceWarning(PolyurnWarning):
    """Some chains mixed poorly, so their results are imprecise."""


class DesignWarning(PolyurnWarning):
    """Part of a design rests on very few samples."""


class ControlWarning(PolyurnWarning):
    """The negative controls are missing, empty or like the specimens, so they reveal less than they should."""


def warn(message: str, category: type[PolyurnWarning]) -> None:
    """A warning that points at the line from which polyurn was called."""
    if (prefix := _WARNING_PREFIX.get()) is None:
        return
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("polyurn."):
        frame, level = frame.f_back, level + 1
    warnings.warn(prefix + message, category, stacklevel=level)


@contextlib.contextmanager
def _before_warnings(prefix: str | None) -> Iterator[None]:
    token = _WARNING_PREFIX.set(prefix)
    try:
        yield
    finally:
        _WARNING_PREFIX.reset(token)


def without_warnings() -> contextlib.AbstractContextManager[None]:
    """For a step whose warnings a later one gives again."""
    return _before_warnings(None)


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Says where a warning or an error in the input arose, such as in "cohort 'a'"."""
    try:
        with _before_warnings(f"In {place}: "):
            yield
    except InputError as error:
        raise (DesignError if isinstance(error, DesignError) else InputError)(f"In {place}: {error}") from error


def listing(values: Iterable[object], most: int = 8) -> str:
    """The first few values, quoted, and how many more there are."""
    shown = [repr(str(value)) for value in values]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def counted(count: int, noun: str) -> str:
    """Such as `1 sample` or `2,070 samples`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def nearest(name: str, choices: Iterable[str]) -> str | None:
    """The choice that `name` is most likely a misspelling of."""
    folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(name.casefold(), folded, n=1)
    return folded[matches[0]] if matches else None


def not_among(name: object, choices: Collection[str], what: str) -> str:
    """Says that `name` is not `what`, such as "a column of the sample table", and suggests what is."""
    near = nearest(str(name), choices)
    hint = f"Did you mean {near!r}?" if near else f"Choose from {listing(choices, 20)}." if choices else ""
    return f"{name!r} is not {what}. {hint}".rstrip()


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(not_among(value, choices, f"a choice of {option}"))


def check_number(option: str, value: object, low: float, high: float = math.inf, *, whole: bool = False) -> None:
    kind = numbers.Integral if whole else numbers.Real
    if isinstance(value, bool) or not isinstance(value, kind) or not low <= value <= high:  # type: ignore[operator]
        bounds = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{option} must be a {'whole number' if whole else 'number'} {bounds}, not {value!r}.")
