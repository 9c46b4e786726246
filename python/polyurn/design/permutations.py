"""Choosing the shuffle that is valid for a design."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from polyurn import _core
from polyurn.base.arrays import Floats, Indices, as_array, require_memory
from polyurn.base.errors import InputError, check_number
from polyurn.base.options import Option, ShellForm
from polyurn.base.running import Run
from polyurn.design.random_terms import RandomTerm

Permutations: TypeAlias = Annotated[
    int | ArrayLike,
    Option(
        "How many to draw. If there are no more than this, all are used and the p-value is exact.", shell=ShellForm(int)
    ),
]

MOST_PERMUTATIONS = 10_000_000


@dataclass(frozen=True)
class Plan:
    """The rearrangements of `labels` for the core. `indices` are each sample's unit, or the given rows."""

    labels: list[int]
    shuffle: Literal["free", "within", "whole", "given"]
    indices: list[int]
    count: int

    @classmethod
    def of(cls, labels: Indices, units: Indices | None, permutations: Permutations) -> Self:
        """Shuffles within units if the labels vary inside any, and whole units if they do not."""
        if as_array(permutations).ndim > 0:
            if units is not None:
                raise InputError("Give either unit= or a matrix of permutations, which already says how to shuffle.")
            rows = _checked_rows(permutations, len(labels))
            # As in vegan, a row lists the samples in their new order, and the design stays.
            return cls(labels.tolist(), "given", np.argsort(rows).ravel().tolist(), len(rows))
        check_number("permutations", permutations, 1, MOST_PERMUTATIONS, whole=True)
        count = int(np.asarray(permutations))
        if units is None:
            return cls(labels.tolist(), "free", [], count)
        return cls(labels.tolist(), "within" if varies_within(labels, units) else "whole", units.tolist(), count)

    def rearrangements(self, run: Run) -> "Rearrangements":
        require_memory(
            8 * self.count * len(self.labels), f"{self.count:,} permutations of {len(self.labels):,} samples"
        )
        sources, exact = _core.permutation_sources(self, run)
        return Rearrangements(sources.reshape(-1, len(self.labels)), exact)

    def describe(self, unit: str | None) -> str:
        ways = {"free": "freely", "within": f"within each {unit}", "whole": f"by whole {unit}", "given": "as given"}
        return ways[self.shuffle]


@dataclass(frozen=True, eq=False)
class Rearrangements:
    """In each row of `sources`, sample j takes the label of sample `sources[j]`. `exact` says that they are all."""

    sources: NDArray[np.uint32]
    exact: bool

    def p_value(self, observed: float, null: Floats) -> float:
        return _core.permutation_p_value(observed, np.ascontiguousarray(null, dtype=np.float64), self.exact)


def unit_codes(samples: pl.DataFrame, unit: str | None) -> Indices | None:
    """Each sample's subject, pair or cage, as a number."""
    return None if unit is None else RandomTerm.intercept(samples, unit).codes


def varies_within(values: Floats | Indices, units: Indices) -> bool:
    """Whether any unit has samples whose values, or rows of values, differ."""
    _, firsts, places = np.unique(units, return_index=True, return_inverse=True)
    return bool((values != values[firsts[places]]).any())


def _checked_rows(permutations: ArrayLike, samples: int) -> Indices:
    rows = np.asarray(permutations)
    if rows.ndim != 2 or rows.shape[1] != samples or not len(rows) or (np.sort(rows) != np.arange(samples)).any():
        raise InputError(
            f"Each row of a matrix of permutations must hold the numbers 0 to {samples - 1} once each. "
            "Subtract 1 from a matrix made in R."
        )
    return rows.astype(np.intp)
