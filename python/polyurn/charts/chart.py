"""What the bar plot, the heatmap and the tree plot share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, TypeAlias

import numpy as np
import polars as pl

from polyurn.base.arrays import Indices
from polyurn.base.errors import InputError
from polyurn.base.options import Option
from polyurn.data.ids import sample_column, take_rows
from polyurn.data.lineages import RANKS, group_by_rank
from polyurn.data.study import Study
from polyurn.design.variables import as_groups
from polyurn.plot.drawings import Drawing, Track
from polyurn.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from polyurn.base.arrays import Sparse

By: TypeAlias = Annotated[str | None, Option("The column whose groups stand side by side.")]

# A numeric column with no more values than there are colours for groups is drawn as groups.
_FEW_NUMBERS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Chart(Result):
    """A figure, which `plot()` draws. `table` has the numbers in it, in the order in which they are drawn."""

    _title: str
    _drawing: Drawing

    def headline(self) -> str:
        return self._title

    def plot(self, *, ax: Axes | None = None) -> Figure:
        from polyurn.plot.taxa import draw

        return draw(self._drawing, ax)

    def _repr_html_(self) -> str:
        from polyurn.data.display import card
        from polyurn.plot.style import image_of

        return card(self.headline(), image=image_of(self.plot()))


def group_track(samples: pl.DataFrame, name: str | None) -> Track:
    """Samples without a value form the last group. Without a name, all samples are one group."""
    if name is None:
        return Track("", np.zeros(samples.height), ("",))
    column = sample_column(samples, name)
    known = np.array([value is not None and value == value and value != "" for value in column.to_list()])
    if not known.any():
        raise InputError(f"The column {name!r} is empty for all these samples.")
    groups = as_groups(take_rows(column.to_frame(), known).to_series())
    codes = np.full(len(known), float(len(groups.levels)))
    codes[known] = groups.codes
    return Track(name, codes, groups.levels if known.all() else (*groups.levels, "(missing)"))


def column_track(samples: pl.DataFrame, name: str) -> Track:
    """Numbers if the column has many, and else groups."""
    column = sample_column(samples, name)
    if column.dtype.is_numeric() and len(set(column.to_list())) > _FEW_NUMBERS:
        return Track(name, np.array(column.to_list(), dtype=np.float64), ())
    return group_track(samples, name)


def rank_track(taxonomy: pl.DataFrame, rank: str) -> Track:
    codes, taxa = group_by_rank(taxonomy, rank)
    return Track(rank, codes.astype(np.float64), tuple(taxa.to_series().to_list()))


def relative_abundances(study: Study, purpose: str) -> Sparse:
    """Features × samples, each sample adding up to 1."""
    study.require_reads(purpose)
    abundances = study.to_sparse().copy()
    abundances.data /= study.depths[abundances.indices]
    return abundances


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
