"""Permutations of labels, and the null distribution that a test ends with."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from polyurn import _core
from polyurn.base.arrays import Floats, Indices, as_array, require_memory
from polyurn.base.errors import InputError, check_number
from polyurn.base.options import Option, ShellForm
from polyurn.base.running import Run
from polyurn.design.random_terms import RandomTerm, varies_within

Permutations: TypeAlias = Annotated[
    int | ArrayLike,
    Option(
        "How many to draw. If there are no more than this, all are used and the p-value is exact.", shell=ShellForm(int)
    ),
]

MOST_PERMUTATIONS = 10_000_000


@dataclass(frozen=True)
class PermutationPlan:
    """How the core is to permute `labels`. `indices` are each sample's `unit`, or the given rows."""

    labels: list[int]
    shuffle: Literal["free", "within", "whole", "given"]
    indices: list[int]
    count: int
    unit: str = ""

    @classmethod
    def of(cls, labels: Indices, random: tuple[RandomTerm, ...], permutations: Permutations) -> Self:
        """Permutes within the one kind of unit if the labels vary inside any, and whole units if they do not."""
        if is_given(permutations):
            if random:
                raise InputError("Give either unit= or a matrix of permutations, which already says how to permute.")
            rows = _checked_rows(permutations, len(labels))
            # As in vegan, a row lists the samples in their new order, and the design stays.
            return cls(labels.tolist(), "given", np.argsort(rows).ravel().tolist(), len(rows))
        count = checked_count(permutations)
        if not random:
            return cls(labels.tolist(), "free", [], count)
        (units,) = random
        shuffle: Literal["within", "whole"] = "within" if varies_within(labels, units.codes) else "whole"
        return cls(labels.tolist(), shuffle, units.codes.tolist(), count, units.name)

    def rearrangements(self, run: Run) -> "Rearrangements":
        require_memory(
            8 * self.count * len(self.labels), f"{self.count:,} permutations of {len(self.labels):,} samples"
        )
        sources, exact = _core.permutation_sources(self, run)
        return Rearrangements(sources.reshape(-1, len(self.labels)), exact)

    def describe(self) -> str:
        in_units = {"within": f"within each {self.unit}", "whole": f"by whole {self.unit}"}
        return {"free": "freely", "given": "as given", **in_units}[self.shuffle]


@dataclass(frozen=True, eq=False)
class Rearrangements:
    """In each row of `sources`, sample j takes the label of sample `sources[j]`. `exact` says that they are all."""

    sources: NDArray[np.uint32]
    exact: bool

    def p_value(self, observed: float, null: Floats) -> float:
        return _core.permutation_p_value(observed, np.ascontiguousarray(null, dtype=np.float64), self.exact)


@dataclass(frozen=True, eq=False)
class Null:
    """A test's `observed` statistic among those of its rearrangements. `exact` says that they are all."""

    observed: float
    statistics: Floats
    exact: bool
    permuted: str
    test: Literal["permutations", "sign flips", "rotations"] = "permutations"

    @property
    def p_value(self) -> float:
        statistics = np.ascontiguousarray(self.statistics, dtype=np.float64)
        return _core.permutation_p_value(self.observed, statistics, self.exact)

    def scaled_to(self, statistic: float) -> Floats:
        """The statistics, multiplied so that the observed one is `statistic`; or shifted, if that cannot be."""
        if self.observed > 0 and statistic > 0:
            return self.statistics * (statistic / self.observed)
        return self.statistics + (statistic - self.observed)

    def columns(self) -> dict[str, float | str]:
        """What a table says about the test."""
        count = len(self.statistics)
        return {"p_value": self.p_value, "permuted": self.permuted, "permutations": count, "test": self.test}


def how_tested(row: dict[str, Any]) -> str:
    """Such as `9,999 sign flips, within each subject`. A table that was saved without `test` had permutations."""
    if not row["permutations"]:
        return str(row["permuted"])
    return f"{row['permutations']:,} {row.get('test', 'permutations')}, {row['permuted']}"


def is_given(permutations: Permutations) -> bool:
    return as_array(permutations).ndim > 0


def checked_count(permutations: Permutations) -> int:
    check_number("permutations", permutations, 1, MOST_PERMUTATIONS, whole=True)
    return int(np.asarray(permutations))


def count_for_pairs(permutations: Permutations) -> int:
    """A given matrix does not fit the samples of a pair of levels, so theirs are drawn."""
    return 9999 if is_given(permutations) else checked_count(permutations)


def _checked_rows(permutations: ArrayLike, samples: int) -> Indices:
    rows = np.asarray(permutations)
    if rows.ndim != 2 or rows.shape[1] != samples or not len(rows) or (np.sort(rows) != np.arange(samples)).any():
        raise InputError(
            f"Each row of a matrix of permutations must hold the numbers 0 to {samples - 1} once each. "
            "Subtract 1 from a matrix made in R."
        )
    return rows.astype(np.intp)
