"""Taking each column or expression of a formula as a number or as a factor."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, Indices
from polyurn.base.errors import DesignError, listing
from polyurn.data.ids import ids_where, label, sample_column
from polyurn.design.dates import days_of
from polyurn.design.expressions import evaluate
from polyurn.design.formula import Factor, columns_in
from polyurn.design.kinds import is_factor
from polyurn.design.levels import check_spellings, level_index, ordered_levels

_CALL_ON_COLUMN = re.compile(r"([CI])\(\s*(?:`([^`]+)`|([^\W\d]\w*))\s*\)")
_MOST_INDICATORS = 50_000_000


@dataclass(frozen=True, eq=False)
class Variable:
    """A factor, whose `levels` start with the reference, or numbers, which have no levels.

    `values` has a row for each sample: a factor's indicators, or the numbers. `scale` says how dates became numbers.
    """

    name: str
    values: Floats
    levels: tuple[str, ...] = ()
    scale: str = ""

    @property
    def codes(self) -> Indices:
        """Each sample's level."""
        return np.asarray(self.values.argmax(axis=1))

    def level_index(self, level: object) -> int:
        return level_index(self.name, self.levels, level)

    def lacks_replicates(self, rows: np.ndarray | slice = slice(None)) -> bool:
        """Whether it is a factor that has, among these samples, no two levels of at least two samples."""
        return bool(self.levels) and bool((self.values[rows].sum(axis=0) >= 2).sum() < 2)

    def describe(self) -> str:
        if not self.levels:
            kind = "a number" if self.values.shape[1] == 1 else "a curve in a number"
            return f"{self.name}: {kind}, {self.scale}" if self.scale else f"{self.name}: {kind}"
        sizes = [f"{level} ({size:.0f})" for level, size in zip(self.levels, self.values.sum(axis=0), strict=True)]
        more = f" and {len(sizes) - 8} more" if len(sizes) > 8 else ""
        return f"{self.name}: a factor with reference {sizes[0]}, against {', '.join(sizes[1:8])}{more}"


def variable(
    factor: Factor,
    samples: pl.DataFrame,
    reference: Mapping[str, object],
    units: Collection[str] = (),
    numeric: Collection[str] = (),
) -> Variable:
    """`units` and `numeric` name the columns that are given as `unit=`, and those that are declared numeric."""
    name = factor.text
    if not factor.is_expression:
        column = complete_column(samples, name)
        if name in reference or is_factor(column, is_unit=name in units, is_declared_numeric=name in numeric):
            return as_factor(column, reference.get(name))
        return _per_day(name, column) or _as_numbers(name, np.array([column.to_list()], dtype=np.float64).T, samples)
    if call := _CALL_ON_COLUMN.fullmatch(name):
        column = complete_column(samples, call[2] or call[3])
        if call[1] == "C":
            return as_factor(column, reference.get(column.name))
        if trend := _per_day(name, column):
            return trend
    used = [complete_column(samples, one) for one in columns_in(name, samples.columns)]
    values, scale = evaluate(name, used, samples.height)
    if isinstance(values, pl.Series):
        return as_factor(values, reference.get(name))
    return _as_numbers(name, values, samples, scale)


def complete_column(samples: pl.DataFrame, name: str) -> pl.Series:
    """A column of the sample table that has a value for every sample."""
    column = sample_column(samples, name)
    missing = [value is None or value != value or not str(value).strip() for value in column.to_list()]
    if any(missing):
        raise DesignError(
            f"{name!r} is missing (empty or NA) for samples {listing(ids_where(samples, missing))}. Fill it in, "
            f"or leave them out with filter_samples(pl.col({name!r}).is_not_null()) (--where '{name}!=')."
        )
    return column


def as_groups(column: pl.Series, *, compared: bool = False) -> Variable:
    """A column that can only be labels. Groups that are `compared` may not be unclear dates; a plot's may."""
    if column.dtype == pl.String:
        check_spellings(column.name, "cast the column to a pl.Enum", list(dict.fromkeys(column.to_list())))
    return _with_levels(column, ordered_levels(column, needs_baseline=compared))


def as_factor(column: pl.Series, reference: object = None) -> Variable:
    """The levels are in their usual order, with any `reference` moved to the front."""
    levels = ordered_levels(column, needs_baseline=reference is None, is_declared_factor=True)
    if reference is not None:
        levels.insert(0, levels.pop(level_index(column.name, [label(one) for one in levels], reference)))
    return _with_levels(column, levels)


def _with_levels(column: pl.Series, levels: list[object]) -> Variable:
    if len(levels) * len(column) > _MOST_INDICATORS:
        raise DesignError(f"{column.name!r} has {len(levels):,} levels, which is too many for a factor.")
    codes = {level: code for code, level in enumerate(levels)}
    indicators = np.array([codes[value] for value in column.to_list()])[:, None] == np.arange(len(levels))
    return Variable(column.name, indicators.astype(np.float64), tuple(map(label, levels)))


def _per_day(name: str, column: pl.Series) -> Variable | None:
    """The slope of a column of dates or durations."""
    if (days := days_of(column)) is None:
        return None
    if column.dtype == pl.Duration:
        return Variable(name, days[:, None], scale="with a slope per day")
    earliest = label(column[int(days.argmin())])
    return Variable(name, days[:, None] - days.min(), scale=f"with a slope per day since {earliest}")


def _as_numbers(name: str, values: Floats, samples: pl.DataFrame, scale: str = "") -> Variable:
    unusable = np.asarray(~np.isfinite(values).all(axis=1))
    if unusable.any():
        raise DesignError(f"{name} is not a finite number for samples {listing(ids_where(samples, unusable))}.")
    return Variable(name, values, scale=scale)
