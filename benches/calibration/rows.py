"""The rows of the calibration table, and how each is measured."""

import warnings
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polyurn as pu
from polyurn.stats.multiplicity import DISCOVERY, q_values

from calibration.designs import Design, Random, Trial
from calibration.sources import Source

LEVEL = 0.05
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


@dataclass(frozen=True)
class Row:
    """`call` is the public name, and `variant` any option that sets the row apart."""

    call: str
    variant: str
    design: str

    def measure(self, source: Source, runs: range) -> Figures:
        with warnings.catch_warnings(action="ignore", category=pu.PolyurnWarning):
            return self._measure(source, runs)

    def _measure(self, source: Source, runs: range) -> Figures:
        raise NotImplementedError

    def _random(self, run: int) -> Random:
        """Every call gets the same tables in one design."""
        return np.random.default_rng([zlib.crc32(self.design.encode()), run])


@dataclass(frozen=True)
class PValues(Row):
    """`test(trial, seed)` gives one p-value, or one for each feature by its id. Every fifth run also gets an effect."""

    make: Design
    test: Callable[[Trial, int], float | Mapping[str, float]]

    def _measure(self, source: Source, runs: range) -> Figures:
        rejections, false_lists, powers = [], [], []
        for run in runs:
            random = self._random(run)
            trial = self.make(source, random)
            null = self.test(trial, run)
            p_values = np.array(list(null.values()) if isinstance(null, Mapping) else [null], dtype=np.float64)
            rejections.append(np.mean(p_values[~np.isnan(p_values)] <= LEVEL) if len(p_values) else 0)
            if isinstance(null, Mapping):
                false_lists.append((q_values(p_values) <= DISCOVERY).any())
            if run % 5 == 0:
                trial = trial.with_effect(random)
                found = self.test(trial, run)
                changed = [found.get(f"f{row}", 1) for row in trial.changed] if isinstance(found, Mapping) else [found]
                powers.append(np.mean(np.array(changed, dtype=np.float64) <= LEVEL))
        return Figures(*(float(np.mean(values)) if values else None for values in (rejections, false_lists, powers)))


@dataclass(frozen=True)
class Outcomes(Row):
    """For what is no p-value. `outcome(source, random)` gives one run's figures, such as whether an interval covers."""

    outcome: Callable[[Source, Random], Figures]

    def _measure(self, source: Source, runs: range) -> Figures:
        by_figure = zip(*(self.outcome(source, self._random(run)) for run in runs), strict=True)
        known = [[value for value in values if value is not None] for values in by_figure]
        return Figures(*(float(np.mean(values)) if values else None for values in known))
