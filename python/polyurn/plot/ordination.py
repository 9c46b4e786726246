"""Samples in a plane: ordinations and graphs."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from polyurn.base.arrays import Floats, Indices
from polyurn.data.ids import take_rows
from polyurn.data.labels import feature_labels
from polyurn.plot.style import BLUE, COLOURS, GREY, TEXT, colour_bar, dot_size, label, legend, panels

_MARKERS = "os^D"
_FEATURES_NAMED = 8


@dataclass(frozen=True, eq=False)
class Biplot:
    """Features × two axes, the ids and taxonomy that name the features, and their weights in the choice of names."""

    scores: Floats
    taxonomy: pl.DataFrame
    weights: Floats | float


def _draw_samples(panel: Axes, points: Floats, column: pl.Series | None, outlines: Floats | None = None) -> None:
    """`outlines` holds a polygon for each sample; the dots are then small, so as not to hide it."""
    size = dot_size(len(points)) + 0.5 if outlines is None else dot_size(len(points)) / 2
    if column is None:
        panel.plot(*points.T, "o", color=BLUE, ms=size, mew=0, alpha=0.8)
        colours = to_rgba_array([BLUE] * len(points))
    elif column.dtype.is_numeric() and len(_levels(column)) > len(COLOURS):
        colours = _draw_shaded(panel, points, column, size)
    else:
        colours = _draw_grouped(panel, points, column, size)
    if outlines is not None:
        faces = colours * [1, 1, 1, 0.2]
        panel.add_collection(PolyCollection(list(outlines), facecolors=faces, edgecolors=colours, linewidths=0.5))
        panel.autoscale_view()
    panel.set_aspect("equal", adjustable="datalim")


def _levels(column: pl.Series) -> list[object]:
    return sorted({value for value in column.to_list() if value is not None})


def _draw_shaded(panel: Axes, points: Floats, column: pl.Series, size: float) -> Floats:
    """Returns each sample's colour."""
    shades = np.array(column.to_list(), dtype=np.float64)
    missing, colours = np.isnan(shades), to_rgba_array([GREY] * len(points))
    panel.plot(*points[missing].T, "o", color=GREY, ms=size, mew=0)
    dots = panel.scatter(points[:, 0], points[:, 1], size**2, shades, cmap="viridis", linewidths=0, zorder=3)
    colour_bar(panel, dots, column.name)
    colours[~missing] = dots.to_rgba(shades[~missing])
    return colours


def _draw_grouped(panel: Axes, points: Floats, column: pl.Series, size: float) -> Floats:
    """Returns each sample's colour."""
    values, levels = column.to_list(), _levels(column)[: len(COLOURS) * len(_MARKERS)]
    groups = [
        (str(level), [value == level for value in values], COLOURS[k % len(COLOURS)], _MARKERS[k // len(COLOURS)])
        for k, level in enumerate(levels)
    ]
    if any(others := [value not in levels for value in values]):
        groups.append(("other or missing", others, GREY, "o"))
    handles, colours = [], to_rgba_array([GREY] * len(points))
    for _, members, colour, marker in groups:
        handles += panel.plot(*points[members].T, marker, color=colour, ms=size, mew=0, alpha=0.85)
        colours[members] = to_rgba_array(colour)
    names, across = [name for name, *_ in groups], 1 + len(groups) // 18
    legend(panel, handles, names, title=column.name, loc="center left", bbox_to_anchor=(1.01, 0.5), ncols=across)
    return colours


def ordination_plot(
    points: Floats,
    column: pl.Series | None,
    title: str,
    axis_names: list[str],
    ax: Axes | None,
    *,
    biplot: Biplot | None = None,
    outlines: Floats | None = None,
) -> Figure:
    """A unit is as long on one axis as on the other, so each axis's extent follows its eigenvalue."""
    figure, (panel,) = panels(1, ax, (6.6, 4.8))
    if biplot is not None:
        panel.plot(*biplot.scores.T, ".", color=GREY, ms=2, mew=0, zorder=1, rasterized=len(biplot.scores) > 5000)
        _name_features(panel, biplot, np.ptp(np.vstack([points, biplot.scores]), axis=0).max())
    _draw_samples(panel, points, column, outlines)
    label(panel, title, axis_names[0], axis_names[1])
    return figure


def _name_features(panel: Axes, biplot: Biplot, extent: float) -> None:
    """Names the features that weigh most on these axes, passing over any whose name would cover another."""
    scores, name_size = biplot.scores, [0.3 * extent, 0.045 * extent]
    named: list[int] = []
    for feature in np.argsort(-np.square(scores).sum(axis=1) * biplot.weights)[:200].tolist():
        overlaps = (np.abs(scores[named] - scores[feature]) < name_size).all(axis=1).any()
        if len(named) < _FEATURES_NAMED and not overlaps:
            named.append(feature)
    for (x, y), name in zip(scores[named], feature_labels(take_rows(biplot.taxonomy, named), 30), strict=True):
        panel.plot(x, y, "+", color="black", ms=5, zorder=4)
        side = "right" if x > 0 else "left"
        panel.annotate(name, (x, y), xytext=(0, 3), textcoords="offset points", ha=side, fontsize=7, zorder=5, **TEXT)


def scree(explained: Floats, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax)
    panel.bar(np.arange(len(explained[:20])) + 1, explained[:20], color=BLUE)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    label(panel, x="axis", y="variance explained")
    return figure


def graph(points: Floats, ends: Indices, column: pl.Series | None, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax, (6.6, 5))
    labels = np.array([""] * len(points) if column is None else list(map(str, column.to_list())))
    pure = labels[ends[0]] == labels[ends[1]]
    for chosen, style in ((pure, "solid"), (~pure, "dashed")):
        lines = list(points[ends.T[chosen]])
        panel.add_collection(LineCollection(lines, colors="#707070", linewidths=0.6, linestyles=style, zorder=1))
    _draw_samples(panel, points, column)
    panel.set_axis_off()
    return figure
