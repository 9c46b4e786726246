"""Choosing the permutations that are valid for a design."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self, TypeAlias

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
        """Permutes within the design's units if the labels vary inside any, and whole units if they do not."""
        if as_array(permutations).ndim > 0:
            if random:
                raise InputError("Give either unit= or a matrix of permutations, which already says how to permute.")
            rows = _checked_rows(permutations, len(labels))
            # As in vegan, a row lists the samples in their new order, and the design stays.
            return cls(labels.tolist(), "given", np.argsort(rows).ravel().tolist(), len(rows))
        check_number("permutations", permutations, 1, MOST_PERMUTATIONS, whole=True)
        count = int(np.asarray(permutations))
        if not random:
            return cls(labels.tolist(), "free", [], count)
        if len(random) > 1:
            raise InputError("This test takes one column as unit=.")
        (term,) = random
        return cls._in_units(labels, term.codes, count, term.name)

    @classmethod
    def _in_units(cls, labels: Indices, units: Indices, count: int, unit: str) -> Self:
        return cls(labels.tolist(), "within" if varies_within(labels, units) else "whole", units.tolist(), count, unit)

    def among(self, chosen: np.ndarray, labels: Indices) -> Self:
        """As many permutations for some of the samples, under new labels. Given rows do not fit those, so are drawn."""
        if self.shuffle in ("free", "given"):
            return type(self)(labels.tolist(), "free", [], self.count)
        return self._in_units(labels, np.array(self.indices)[chosen], self.count, self.unit)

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


def _checked_rows(permutations: ArrayLike, samples: int) -> Indices:
    rows = np.asarray(permutations)
    if rows.ndim != 2 or rows.shape[1] != samples or not len(rows) or (np.sort(rows) != np.arange(samples)).any():
        raise InputError(
            f"Each row of a matrix of permutations must hold the numbers 0 to {samples - 1} once each. "
            "Subtract 1 from a matrix made in R."
        )
    return rows.astype(np.intp)
