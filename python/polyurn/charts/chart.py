"""What the bar plot, the heatmap and the tree plot share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, Indices
from polyurn.base.errors import InputError
from polyurn.data.ids import sample_column, take_rows
from polyurn.data.lineages import RANKS, group_by_rank
from polyurn.data.study import Study
from polyurn.design.variables import as_groups
from polyurn.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from polyurn.base.arrays import Sparse

MOST_ROWS = 300
_FEW_NUMBERS = 8


class Drawing(ABC):
    """All that a figure shows, in its final order."""

    @abstractmethod
    def draw(self, ax: Axes | None) -> Figure: ...


@dataclass(frozen=True, eq=False, repr=False)
class Chart(Result):
    """A figure, which `plot()` draws. `table` has the numbers in it, in the order in which they are drawn."""

    _title: str
    _drawing: Drawing

    def headline(self) -> str:
        return self._title

    def plot(self, *, ax: Axes | None = None) -> Figure:
        return self._drawing.draw(ax)

    def _repr_html_(self) -> str:
        from polyurn.data.display import card
        from polyurn.plot.style import image_of

        return card(self.headline(), image=image_of(self.plot()))


@dataclass(frozen=True, eq=False)
class Track:
    """An annotation of samples or features: places among `levels`, or numbers if there are none."""

    name: str
    values: Floats
    levels: tuple[str, ...]

    @classmethod
    def of_groups(cls, samples: pl.DataFrame, name: str | None) -> Self:
        """Samples without a value form the last group. Without a name, all samples are one group."""
        if name is None:
            return cls("", np.zeros(samples.height), ("",))
        column = sample_column(samples, name)
        known = np.array([value is not None and value == value and value != "" for value in column.to_list()])
        if not known.any():
            raise InputError(f"The column {name!r} is empty for all these samples.")
        groups = as_groups(take_rows(column.to_frame(), known).to_series())
        codes = np.full(len(known), float(len(groups.levels)))
        codes[known] = groups.codes
        return cls(name, codes, groups.levels + ("(missing)",) * (not known.all()))

    @classmethod
    def of_column(cls, samples: pl.DataFrame, name: str) -> Self:
        column = sample_column(samples, name)
        if column.dtype.is_numeric() and len(set(column.to_list())) > _FEW_NUMBERS:
            return cls(name, np.array(column.to_list(), dtype=np.float64), ())
        return cls.of_groups(samples, name)

    @classmethod
    def of_rank(cls, taxonomy: pl.DataFrame, rank: str) -> Self:
        codes, taxa = group_by_rank(taxonomy, rank)
        return cls(rank, codes.astype(np.float64), tuple(taxa.to_series().to_list()))

    @property
    def codes(self) -> Indices:
        return self.values.astype(np.intp)

    def take(self, places: Indices) -> Self:
        return type(self)(self.name, self.values[places], self.levels)


def shares_of(study: Study, purpose: str) -> Sparse:
    """Features × samples, each sample adding up to 1."""
    study.require_reads(purpose)
    shares = study.to_sparse().copy()
    shares.data /= study.depths[shares.indices]
    return shares


def largest(totals: np.ndarray, count: int) -> Indices:
    """The places of the largest totals above zero, the largest first."""
    return np.argsort(-totals, kind="stable")[: min(count, np.count_nonzero(totals))]


def ranks_of(taxonomy: pl.DataFrame) -> list[str]:
    """The taxonomy's columns that are named as ranks, from the highest."""
    named = [name for name in taxonomy.columns[1:] if name.casefold() in RANKS]
    return sorted(named, key=lambda name: RANKS.index(name.casefold()))


def telling_rank(taxonomy: pl.DataFrame, fewest: int) -> str | None:
    """The highest rank that has this many names, or else the one with the most. None if none tells features apart."""
    names = {rank: len(set(taxonomy.get_column(rank).to_list()) - {None}) for rank in ranks_of(taxonomy)}
    best = max(names, key=lambda rank: min(names[rank], fewest), default=None)
    return best if best and names[best] > 1 else None
