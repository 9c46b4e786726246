"""Plots of diversity, distances and presence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from polyurn.base.arrays import Floats, Indices, cell_rows
from polyurn.base.text import shortened
from polyurn.design import Variable
from polyurn.plot.style import BLUE, RED, TEXT, colour_bar, label, panels, strips

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse

_MOST_NAMED = 60
_MOST_PIXELS = 1000


def by_variable(measures: Mapping[str, tuple[Floats, str]], variable: Variable, ax: Axes | None) -> Figure:
    """One panel for each measure, which has its values and a title."""
    figure, axes = panels(len(measures), ax, (3.8, 3.5), most_across=4)
    for panel, (name, (values, title)) in zip(axes, measures.items(), strict=False):
        strips(panel, variable, values)
        label(panel, title, variable.name, name)
    return figure


def curves(table: pl.DataFrame, metric: str, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax)
    samples = table["sample"].to_numpy()
    points = np.column_stack([table["depth"].to_numpy(), table[metric].to_numpy()])
    lines = np.split(points, np.flatnonzero(samples[1:] != samples[:-1]) + 1)
    panel.add_collection(
        LineCollection(lines, colors=BLUE, linewidths=0.8, alpha=float(np.clip(30 / len(lines), 0.05, 0.8)))
    )
    panel.autoscale()
    label(panel, x="reads", y=metric)
    return figure


def distance_heatmap(matrix: Floats, ids: Sequence[str], order: Indices, metric: str, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax, (7, 6))
    shown = order[:: 1 + len(order) // _MOST_PIXELS]
    image = panel.imshow(matrix[np.ix_(shown, shown)], cmap="viridis", interpolation="nearest")
    names = [shortened(ids[k], 24) for k in shown] if len(order) <= _MOST_NAMED else []
    panel.set_xticks(range(len(names)), names, rotation=90, fontsize=6, **TEXT)
    panel.set_yticks(range(len(names)), names, fontsize=6, **TEXT)
    colour_bar(panel, image, f"{metric} distance")
    return figure


def dendrogram(linkage: Floats, ids: Sequence[str], order: Sequence[str], ax: Axes | None) -> Figure:
    """Drawn from the merges in turn, since SciPy's own drawing recurses."""
    figure, (panel,) = panels(1, ax, (9, 4.2))
    places = {name: place for place, name in enumerate(order)}
    tops, lines = [(float(places[name]), 0.0) for name in ids], []
    for first, second, height, _ in linkage:
        left, right = tops[int(first)], tops[int(second)]
        lines.append([left, (left[0], height), (right[0], height), right])
        tops.append(((left[0] + right[0]) / 2, height))
    panel.add_collection(LineCollection(lines, colors="black", linewidths=0.7))
    panel.autoscale()
    names = [shortened(name, 24) for name in order] if len(order) <= 100 else []
    panel.set_xticks(range(len(names)), names, rotation=90, fontsize=6, **TEXT)
    label(panel, y="distance")
    return figure


def block_heatmap(presence: Sparse, feature_blocks: Indices, sample_blocks: Indices, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax, (6.5, 6))
    blocks, cells = (feature_blocks, sample_blocks), (cell_rows(presence), presence.indices)
    places = [np.argsort(np.lexsort((-presence.sum(axis=1 - side), blocks[side])))[cells[side]] for side in (0, 1)]
    bins = [min(size, _MOST_PIXELS) for size in presence.shape]
    image = np.histogram2d(places[0], places[1], bins, [(0, size) for size in presence.shape])[0]
    panel.imshow(image, cmap="Greys", aspect="auto", extent=(0, presence.shape[1], presence.shape[0], 0))
    for side, line, ticks in ((0, panel.axhline, panel.set_yticks), (1, panel.axvline, panel.set_xticks)):
        sizes = np.bincount(blocks[side])[1:]
        for end in np.cumsum(sizes)[:-1]:
            line(end, color=RED, linewidth=0.7)
        ticks(np.cumsum(sizes) - sizes / 2, map(str, range(1, len(sizes) + 1)))
    label(panel, "presence", "samples, by block", "features, by block")
    return figure


def pair_counts(values: Floats, names: Sequence[str], is_counts: bool, ax: Axes | None) -> Figure:
    """Two features, the rows of `values`, against each other."""
    figure, (panel,) = panels(1, ax, (4.4, 4.2))
    first, second = values
    panel.plot(first, second, "o", color=BLUE, ms=5, mew=0, alpha=0.6)
    if is_counts:
        panel.set_xscale("symlog", linthresh=1, linscale=0.4)
        panel.set_yscale("symlog", linthresh=1, linscale=0.4)
        panel.set(xlim=(-0.3, 2 * first.max()), ylim=(-0.3, 2 * second.max()))
    label(panel, x=names[0], y=names[1])
    return figure
