"""Maps of samples: ordinations and graphs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from polyurn.base.arrays import Floats, Indices
from polyurn.community.eigen import principal_coordinates
from polyurn.data.ids import take_rows
from polyurn.data.labels import feature_labels
from polyurn.plot.style import BLUE, COLOURS, GREY, TEXT, colour_bar, dot_size, label, legend, panels

if TYPE_CHECKING:
    from polyurn.community.distances import Distances
    from polyurn.community.ordination import Ordination

_MARKERS = "os^D"
_FEATURES_NAMED = 8
_MOST_RELAXED = 600


def _draw_samples(panel: Axes, points: Floats, column: pl.Series | None, outlines: Floats | None = None) -> None:
    """`outlines` holds a polygon for each sample; the dots are then small, so as not to hide it."""
    size = dot_size(len(points)) + 0.5 if outlines is None else dot_size(len(points)) / 2
    fills = to_rgba_array([BLUE if column is None else GREY] * len(points))
    values = [] if column is None else column.to_list()
    levels = sorted({value for value in values if value is not None})
    if column is None:
        panel.plot(*points.T, "o", color=BLUE, ms=size, mew=0, alpha=0.8)
    elif column.dtype.is_numeric() and len(levels) > len(COLOURS):
        shades = np.array(values, dtype=np.float64)
        panel.plot(*points[np.isnan(shades)].T, "o", color=GREY, ms=size, mew=0)
        dots = panel.scatter(points[:, 0], points[:, 1], size**2, shades, cmap="viridis", linewidths=0, zorder=3)
        colour_bar(panel, dots, column.name)
        fills[~np.isnan(shades)] = dots.to_rgba(shades[~np.isnan(shades)])
    else:
        levels = levels[: len(COLOURS) * len(_MARKERS)]
        groups = [[value == level for value in values] for level in levels] + [[v not in levels for v in values]]
        styles = [(COLOURS[k % len(COLOURS)], _MARKERS[k // len(COLOURS)]) for k in range(len(levels))] + [(GREY, "o")]
        names = [*map(str, levels), "other or missing"][: len(levels) + any(groups[-1])]
        handles = [
            panel.plot(*points[members].T, marker, color=colour, ms=size, mew=0, alpha=0.85)[0]
            for members, (colour, marker), _ in zip(groups, styles, names, strict=False)
        ]
        for members, (colour, _) in zip(groups, styles, strict=True):
            fills[members] = to_rgba_array(colour)
        legend(
            panel,
            handles,
            names,
            title=column.name,
            loc="center left",
            bbox_to_anchor=(1.01, 0.5),
            ncols=1 + len(names) // 18,
        )
    if outlines is not None:
        faces = fills * [1, 1, 1, 0.2]
        panel.add_collection(PolyCollection(list(outlines), facecolors=faces, edgecolors=fills, linewidths=0.5))
        panel.autoscale_view()
    panel.set_aspect("equal", adjustable="datalim")


def _on_axes(table: pl.DataFrame, axes: tuple[int, int]) -> Floats:
    names = [f"axis_{axis}" for axis in axes]
    return np.column_stack(
        [table[name].to_numpy() if name in table.columns else np.zeros(table.height) for name in names]
    )


def sample_map(
    result: Ordination,
    column: pl.Series | None,
    axes: tuple[int, int],
    biplot: bool,
    ax: Axes | None,
    outlines: Floats | None = None,
) -> Figure:
    """A unit is as long on one axis as on the other, so each axis's extent follows its eigenvalue."""
    figure, (panel,) = panels(1, ax, (6.6, 4.8))
    points = _on_axes(result.table, axes)
    if biplot:
        scores = np.nan_to_num(_on_axes(result.features, axes))
        if result.settings["method"] in ("pca", "adaptive_gpca"):
            scores *= 0.9 * np.abs(points).max() / np.abs(scores).max()
        panel.plot(*scores.T, ".", color=GREY, ms=2, mew=0, zorder=1, rasterized=len(scores) > 5000)
        _name_features(panel, result, scores, np.ptp(np.vstack([points, scores]), axis=0).max())
    _draw_samples(panel, points, column, outlines)
    shares = [f" ({result.explained[axis - 1]:.1%})" if axis <= len(result.explained) else "" for axis in axes]
    title = result.settings["method"] + ("" if result.stress is None else f", stress {result.stress:.3f}")
    title += "" if outlines is None else f", with {100 * result.settings['level']:g}% regions"
    label(panel, title, f"axis {axes[0]}{shares[0]}", f"axis {axes[1]}{shares[1]}")
    return figure


def _name_features(panel: Axes, result: Ordination, scores: Floats, extent: float) -> None:
    """Names the features that weigh most on the map, passing over any whose name would cover another."""
    named: list[int] = []
    for feature in np.argsort(-np.square(scores).sum(axis=1) * result._feature_weights)[:200].tolist():
        if (
            len(named) < _FEATURES_NAMED
            and not (np.abs(scores[named] - scores[feature]) < [0.3 * extent, 0.045 * extent]).all(axis=1).any()
        ):
            named.append(feature)
    for (x, y), name in zip(scores[named], feature_labels(take_rows(result.features, named), 30), strict=True):
        panel.plot(x, y, "+", color="black", ms=5, zorder=4)
        side = "right" if x > 0 else "left"
        panel.annotate(name, (x, y), xytext=(0, 3), textcoords="offset points", ha=side, fontsize=7, zorder=5, **TEXT)


def scree(explained: Floats, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax)
    panel.bar(np.arange(len(explained[:20])) + 1, explained[:20], color=BLUE)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    label(panel, x="axis", y="share of the variation")
    return figure


def graph(distances: Distances, ends: Indices, column: pl.Series | None, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax, (6.6, 5))
    points = _layout(distances.to_numpy(), ends)
    labels = np.array([""] * len(points) if column is None else list(map(str, column.to_list())))
    pure = labels[ends[0]] == labels[ends[1]]
    for chosen, style in ((pure, "solid"), (~pure, "dashed")):
        lines = list(points[ends.T[chosen]])
        panel.add_collection(LineCollection(lines, colors="#707070", linewidths=0.6, linestyles=style, zorder=1))
    _draw_samples(panel, points, column)
    panel.set_axis_off()
    return figure


def _layout(matrix: Floats, ends: Indices) -> Floats:
    """Principal coordinates; for a small graph, relaxed so that distances on the page follow steps in the graph."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import shortest_path

    small = len(matrix) <= _MOST_RELAXED
    if small:
        steps = shortest_path(
            coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=matrix.shape).tocsr(), directed=False
        )
        matrix = np.where(
            np.isfinite(steps), steps, steps[np.isfinite(steps)].max() + 2 + matrix / (matrix.max() + 1e-300)
        )
    points = principal_coordinates(matrix, 2).samples
    points = np.pad(points, [(0, 0), (0, 2 - points.shape[1])])
    if small:
        points += np.random.default_rng(0).normal(0, 0.05, points.shape)
        weights = (1 - np.eye(len(matrix))) / np.maximum(matrix, 1) ** 2
        for _ in range(150):
            pushes = weights * matrix / (np.hypot(*(points.T[:, :, None] - points.T[:, None])) + 1e-9)
            points = ((weights - pushes) @ points + pushes.sum(axis=1)[:, None] * points) / weights.sum(axis=1)[:, None]
    return points
