"""All that a bar plot, a heatmap or a tree plot shows, in its final order.

These are plain data, and stand apart from `plot.taxa`, which draws them, so that making one needs no matplotlib.
"""

from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, Indices
from polyurn.data.tree import Tree

OTHERS = "all others"


@dataclass(frozen=True, eq=False)
class Track:
    """An annotation of samples or features: places among `levels`, or numbers if there are none."""

    name: str
    values: Floats
    levels: tuple[str, ...]

    @property
    def codes(self) -> Indices:
        return self.values.astype(np.intp)

    def take(self, places: Indices) -> Self:
        return replace(self, values=self.values[places])


@dataclass(frozen=True, eq=False)
class Facet:
    """One panel of bars. `shares` is bars × taxa of relative abundances, and `codes` has each bar's group."""

    title: str
    shares: Floats
    codes: Indices
    samples: list[str | None]


@dataclass(frozen=True, eq=False)
class Bars:
    """With `has_others`, each facet has one more column than there are `taxa`, for all the rest."""

    facets: list[Facet]
    taxa: list[str]
    has_others: bool
    rank: str
    groups: Track
    mean: bool


@dataclass(frozen=True, eq=False)
class Rows:
    """The features of a figure from top to bottom: their taxonomy, the rank that colours them, and their tree."""

    taxonomy: pl.DataFrame
    taxa: Track | None
    tree: Tree | None = None

    @property
    def ids(self) -> list[str]:
        return self.taxonomy.to_series().to_list()


@dataclass(frozen=True, eq=False)
class Tiles:
    """`values` is rows × samples: relative abundances, unless `transform` names what they are."""

    values: Floats
    transform: str | None
    rows: Rows
    samples: list[str]
    groups: Track
    tracks: list[Track]


@dataclass(frozen=True, eq=False)
class Effects:
    """`table` has a row of differential abundance for each of `rows`, and `scale` names its effect."""

    rows: Rows
    table: pl.DataFrame
    term: str
    scale: str


Drawing: TypeAlias = Bars | Tiles | Effects
