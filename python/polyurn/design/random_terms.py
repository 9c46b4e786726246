"""The subjects, pairs or cages that make samples depend on one another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, Indices, means_by
from polyurn.base.errors import DesignError, DesignWarning, warn
from polyurn.data.ids import coded
from polyurn.design.variables import complete_column

# From this many units on, a term inside them is judged against how they differ in it.
MANY_UNITS = 6


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """lme4's `(columns | name)`: each unit has its own coefficient for each of the `columns`.

    Attributes:
        codes: Each sample's unit, numbered in the order of first appearance.
        columns: Samples × coefficients. A random intercept is one column of ones.
        slopes: The names of the columns beside any intercept.
        is_written_out: Whether a formula says which coefficients vary. `unit=` leaves that to the analysis.
    """

    name: str
    codes: Indices
    columns: Floats
    slopes: tuple[str, ...] = ()
    is_written_out: bool = False

    @classmethod
    def intercept(cls, samples: pl.DataFrame, *names: str) -> Self:
        """A unit is each combination of the named columns."""
        labels = list(zip(*(complete_column(samples, name).to_list() for name in names), strict=True))
        term = cls(":".join(names), coded(labels)[1], np.ones((samples.height, 1)))
        if not term.has_replicates:
            warn(
                f"No two samples share a value of {term.name!r}, so they are taken as independent. "
                "Are its ids spelt alike?",
                DesignWarning,
            )
        return term

    @property
    def notation(self) -> str:
        """As lme4 writes it."""
        has_intercept = bool((self.columns[:, 0] == 1).all())
        return f"({' + '.join(['1' if has_intercept else '0', *self.slopes])} | {self.name})"

    @property
    def unit_count(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def has_replicates(self) -> bool:
        return self.unit_count < len(self.codes)

    def is_nested_in(self, other: "RandomTerm") -> bool:
        """Whether each of these units lies inside one of the other's."""
        return not varies_within(other.codes, self.codes)

    def deviations(self, values: Floats) -> Floats:
        """Samples × columns, less each unit's mean."""
        return values - means_by(self.codes, values)[self.codes]

    def of_samples(self, chosen: np.ndarray) -> Self:
        return replace(self, codes=coded(self.codes[chosen].tolist())[1], columns=self.columns[chosen])


def random_terms(samples: pl.DataFrame, unit: str | Sequence[str] | None) -> tuple[RandomTerm, ...]:
    """What `unit=` means: an intercept for each column, nested or crossed as the ids show."""
    if unit is None:
        return ()
    names = [unit] if isinstance(unit, str) else unit
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise DesignError(f'unit must be a column, or a list of them such as ["cage", "mouse"], not {unit!r}.')
    return tuple(RandomTerm.intercept(samples, name) for name in dict.fromkeys(names))


def varies_within(values: Floats | Indices, units: Indices) -> bool:
    """Whether any unit has samples whose values, or rows of values, differ."""
    _, firsts, places = np.unique(units, return_index=True, return_inverse=True)
    return bool((values != values[firsts[places]]).any())
