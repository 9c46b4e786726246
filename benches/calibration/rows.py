"""The rows of the calibration table, and how each is measured."""

import warnings
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import polyurn as pu
from polyurn.stats.multiplicity import DISCOVERY

from calibration.designs import Design, Random, Trial
from calibration.sources import Source

LEVEL = 0.05
QUIET = {"threads": 1, "progress": False}
MOST_REJECTIONS, MOST_FALSE_LISTS, LEAST_COVERAGE = 0.075, 0.13, 0.85


class Figures(NamedTuple):
    """Fractions of the runs, and among features also of the features. One that does not apply is None."""

    rejections: float | None = None
    false_lists: float | None = None
    power: float | None = None
    coverage: float | None = None

    @property
    def is_over_its_limit(self) -> bool:
        return (
            (self.rejections or 0) > MOST_REJECTIONS
            or (self.false_lists or 0) > MOST_FALSE_LISTS
            or (self.coverage is not None and self.coverage < LEAST_COVERAGE)
        )


def mean_of(figures: Iterable[Figures]) -> Figures:
    known = [[value for value in values if value is not None] for values in zip(*figures, strict=True)]
    return Figures(*(float(np.mean(values)) if values else None for values in known))


@dataclass(frozen=True)
class Row:
    """`call` is the public name, and `variant` any option that sets the row apart."""

    call: str
    variant: str
    design: str

    def measure(self, source: Source, runs: range) -> Figures:
        with warnings.catch_warnings(action="ignore", category=pu.PolyurnWarning):
            return mean_of(self._of_run(source, run) for run in runs)

    def _of_run(self, source: Source, run: int) -> Figures:
        raise NotImplementedError

    def _random(self, run: int) -> Random:
        """Every call gets the same tables in one design."""
        return np.random.default_rng([zlib.crc32(self.design.encode()), run])


def null_figures(table: pl.DataFrame, power: float | None = None) -> Figures:
    """Of one run's table, in which nothing truly differs."""
    p_values, q_values = (table[name].drop_nulls().to_numpy() for name in ("p_value", "q_value"))
    return Figures(np.mean(p_values <= LEVEL) if len(p_values) else None, (q_values <= DISCOVERY).any(), power)


def power_of(found: float | pl.DataFrame, trial: Trial) -> float:
    """Whether a test rejects, or the fraction of the changed features that it does."""
    if not isinstance(found, pl.DataFrame):
        return found <= LEVEL
    rejected = set(found.filter(pl.col("p_value") <= LEVEL)["feature"])
    return float(np.mean([f"f{row}" in rejected for row in trial.changed]))


@dataclass(frozen=True)
class PValues(Row):
    """`test(trial, seed)` gives one p-value, or a table of features. Every fifth run also gets an effect."""

    make: Design
    test: Callable[[Trial, int], float | pl.DataFrame]

    def _of_run(self, source: Source, run: int) -> Figures:
        random = self._random(run)
        trial = self.make(source, random)
        null = self.test(trial, run)
        figures = null_figures(null) if isinstance(null, pl.DataFrame) else Figures(null <= LEVEL)
        if run % 5:
            return figures
        trial = trial.with_effect(random)
        return figures._replace(power=power_of(self.test(trial, run), trial))


@dataclass(frozen=True)
class Outcomes(Row):
    """For what is no p-value. `outcome(source, random)` gives one run's figures, such as whether an interval covers."""

    outcome: Callable[[Source, Random], Figures]

    def _of_run(self, source: Source, run: int) -> Figures:
        return self.outcome(source, self._random(run))
