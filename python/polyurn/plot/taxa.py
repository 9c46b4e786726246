"""Drawing bar plots, heatmaps, and trees beside them."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm, Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator

from polyurn.base.arrays import Floats
from polyurn.base.text import shortened
from polyurn.data.labels import feature_labels
from polyurn.data.tree import Tree
from polyurn.plot.branches import elbows, node_depths, node_rows
from polyurn.plot.composition import stack_bars
from polyurn.plot.drawings import OTHERS, Bars, Drawing, Effects, Rows, Tiles, Track
from polyurn.plot.style import (
    BLUE,
    COLOURS,
    GREY,
    MANY_COLOURS,
    RED,
    TEXT,
    colour_bar,
    divided,
    label,
    legend,
    name_groups,
    panels,
    percent,
    typeset,
)
from polyurn.stats.multiplicity import DISCOVERY

_MOST_NAMED = 48
_ROW_INCHES, _KEY_INCHES = 0.135, 0.17
# The parts of the axes' width that the tree and the strip of taxa take.
_TREE, _STRIP = 0.25, 0.035
_ABSENT = "#F0F0F0"
_RAMPS = ("Greys", "Purples", "Oranges", "Greens")


def draw(chart: Drawing, ax: Axes | None) -> Figure:
    if isinstance(chart, Bars):
        return _bars(chart, ax)
    if isinstance(chart, Tiles):
        return _tiles(chart, ax)
    return _effects(chart, ax)


def _facets_across(count: int, most_bars: int) -> int:
    if most_bars <= 24:
        return min(count, 3)
    return 1 if count <= 4 else 2


def _bars(chart: Bars, ax: Axes | None) -> Figure:
    count, widest = len(chart.facets), max(len(facet.codes) for facet in chart.facets)
    across = _facets_across(count, widest)
    width = 9.5 if widest > 8 or count > 1 else 7.5
    figure, (whole,) = panels(1, ax, (width, max(4.4, 2.7 * math.ceil(count / across))))
    axes, characters = divided(whole, count, across), int(14 * (width - 3) / across)
    colours, names = list(MANY_COLOURS[: len(chart.taxa)]), list(chart.taxa)
    if chart.has_others:
        colours.append(GREY)
        names.append(OTHERS)
    quantity = "mean relative abundance" if chart.mean else "relative abundance"
    for place, (panel, facet) in enumerate(zip(axes, chart.facets, strict=True)):
        stack_bars(panel, facet.shares, colours, facet.codes, chart.groups.levels, characters)
        if not chart.groups.name and not chart.mean and len(facet.codes) <= _MOST_NAMED / across:
            middles = (np.arange(len(facet.codes)) + 0.45).tolist()
            name_groups(panel, list(map(str, facet.samples)), middles, characters)
        is_lowest, is_leftmost = place >= count - across, place % across == 0
        label(panel, facet.title, chart.groups.name if is_lowest else "", quantity if is_leftmost else "", characters)
    keys = [Patch(color=colour) for colour in colours]
    corner = axes[across - 1]
    box = legend(corner, keys[::-1], names[::-1], title=chart.rank, loc="upper left", bbox_to_anchor=(1.01, 1))
    if count > across:
        # The key is taller than one facet, so the layout is only told how wide it is.
        box.set_in_layout(False)
        longest = max((text.get_text() for text in box.get_texts()), key=len)
        corner.annotate(longest, (1, 1), (44, -10), "axes fraction", "offset points", fontsize=8, alpha=0, **TEXT)
    return figure


class _Key:
    """One legend for several annotations, which hands out their colours."""

    def __init__(self) -> None:
        self._handles: list[Artist] = []
        self._names: list[str] = []
        self._headings: list[int] = []
        self._colours, self._ramps = itertools.cycle(COLOURS), itertools.cycle(_RAMPS)

    @property
    def inches(self) -> float:
        return _KEY_INCHES * len(self._names)

    def add(self, heading: str, entries: list[tuple[Artist, str]]) -> None:
        self._headings.append(len(self._names))
        for handle, name in [(Patch(visible=False), heading), *entries]:
            self._handles.append(handle)
            self._names.append(shortened(name, 28))

    def colours_of(self, track: Track, palette: tuple[str, ...] | None = None) -> Floats:
        """RGBA for each value. With more levels than colours, the commonest get them and the others share grey."""
        if not track.levels:
            known = track.values[np.isfinite(track.values)]
            ramp, scale = colormaps[next(self._ramps)], Normalize(known.min() - 0.2 * np.ptp(known), known.max())
            marks = np.linspace(known.min(), known.max(), 3)
            self.add(track.name, [(Patch(color=ramp(scale(mark))), f"{mark:.4g}") for mark in marks])
            return np.asarray(ramp(scale(track.values)))
        palette = palette or (MANY_COLOURS if len(track.levels) > len(COLOURS) else None)
        source: Iterator[str] = iter(palette) if palette else self._colours
        shown = np.sort(np.argsort(-np.bincount(track.codes), kind="stable")[: len(MANY_COLOURS)])
        colours = to_rgba_array([GREY] * len(track.levels))
        colours[shown] = to_rgba_array([next(source) for _ in shown])
        entries: list[tuple[Artist, str]] = [(Patch(color=tuple(colours[code])), track.levels[code]) for code in shown]
        if others := len(track.levels) - len(shown):
            entries.append((Patch(color=GREY), f"{others:,} more"))
        self.add(track.name, entries)
        return np.asarray(colours[track.codes])

    def draw(self, panel: Axes) -> None:
        if self._names:
            box = legend(panel, self._handles, self._names, loc="upper right", bbox_to_anchor=(0, 1), handlelength=1)
            for place in self._headings:
                box.get_texts()[place].set_fontweight("bold")


def _tiles(chart: Tiles, ax: Axes | None) -> Figure:
    key, (height, width) = _Key(), chart.values.shape
    strips = [key.colours_of(track) for track in chart.tracks]
    taxa = key.colours_of(chart.rows.taxa, MANY_COLOURS) if chart.rows.taxa else None
    figure, (panel,) = panels(1, ax, (10, 1.9 + max(_ROW_INCHES * (height + len(strips)), key.inches, 1)))

    most = chart.values.max(initial=1e-6)
    least = np.clip(chart.values[chart.values > 0].min(initial=most), most / 1e5, most / 10)
    scale = Normalize() if chart.transform else LogNorm(least, most)
    # Each cell keeps its own colour: smoothing would blend neighbouring rows.
    cells = {"aspect": "auto", "interpolation": "nearest"}
    shades = colormaps["viridis_r"].with_extremes(bad=_ABSENT)
    image = panel.imshow(chart.values, shades, scale, extent=(0, width, height, 0), **cells)  # type: ignore[arg-type]
    tops = -1.3 - 1.1 * np.arange(len(strips))[::-1]
    for colours, top in zip(strips, tops, strict=True):
        panel.imshow(colours[None], extent=(0, width, top + 1, top), **cells)  # type: ignore[arg-type]

    codes, starts, sizes = np.unique(chart.groups.codes, return_index=True, return_counts=True)
    panel.vlines(starts[1:], tops.min(initial=0), height, color="white", linewidth=min(2, 40 / len(codes)))
    if width <= _MOST_NAMED:
        names = [shortened(name, 20) for name in chart.samples]
        panel.set_xticks(np.arange(width) + 0.5, names, rotation=90, fontsize=6, **TEXT)
    else:
        name_groups(panel, [chart.groups.levels[code] for code in codes], (starts + sizes / 2).tolist(), 56)
    _beside(panel, chart.rows, taxa, (0, width), dict(zip(tops, (one.name for one in chart.tracks), strict=True)))
    panel.spines["bottom"].set_visible(False)
    panel.tick_params(length=0)
    key.draw(panel)

    name = chart.transform or "relative abundance"
    if chart.transform is None and (chart.values == 0).any():
        name += " (pale grey: absent)"
    bar = colour_bar(panel, image, name, location="bottom", aspect=30, pad=0.01)
    if chart.transform is None:
        bar.ax.xaxis.set_major_formatter(percent)
        bar.minorticks_off()
        if most < 300 * least:
            bar.ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    return figure


def _effects(chart: Effects, ax: Axes | None) -> Figure:
    key, count = _Key(), chart.table.height
    taxa = key.colours_of(chart.rows.taxa, MANY_COLOURS) if chart.rows.taxa else None
    figure, (panel,) = panels(1, ax, (9.5, 1.1 + max(_ROW_INCHES * count, key.inches + 4 * _KEY_INCHES, 1)))
    change, lower, upper, q = (
        chart.table[name].to_numpy() for name in ("log2_fold_change", "lower", "upper", "q_value")
    )
    rows, found, entries = np.arange(count) + 0.5, q <= DISCOVERY, list[tuple[Artist, str]]()
    for own, colour, name in (
        (found & (change > 0), RED, f"up, q ≤ {DISCOVERY}"),
        (found & (change < 0), BLUE, f"down, q ≤ {DISCOVERY}"),
        (q > DISCOVERY, GREY, f"q > {DISCOVERY}"),
    ):
        if own.any():
            panel.hlines(rows[own], lower[own], upper[own], color=colour, linewidth=1)
            entries.append((panel.plot(change[own], rows[own], "o", color=colour, ms=4, mew=0)[0], name))
    key.add("evidence", entries)
    for row in rows[np.isnan(q)]:
        panel.text(0, row, " not tested", va="center", fontsize=6)
    panel.axvline(0, color="black", linewidth=0.6, zorder=1)
    panel.grid(axis="y", color=_ABSENT, linewidth=0.6)
    panel.set_axisbelow(True)

    low, high = np.nanmin([*lower, -0.5]), np.nanmax([*upper, 0.5])
    low, high = low - 0.04 * (high - low), high + 0.04 * (high - low)
    panel.set_xticks([tick for tick in MaxNLocator(7).tick_values(low, high) if low <= tick <= high])
    panel.spines["bottom"].set_bounds(low, high)
    _beside(panel, chart.rows, taxa, (low, high), {})
    label(panel, chart.term, f"{typeset(chart.scale)}, with its 95% interval")
    key.draw(panel)
    return figure


def _beside(panel: Axes, rows: Rows, taxa: Floats | None, span: tuple[float, float], tracks: dict[float, str]) -> None:
    """Widens the axes to the left of `span` for the tree and the taxa's strip, and names the rows on the right."""
    names = feature_labels(rows.taxonomy, 44)
    taken = (0 if rows.tree is None else _TREE) + (0 if taxa is None else _STRIP)
    width = (span[1] - span[0]) / (1 - taken)
    if taxa is not None:
        extent = (span[0] - _STRIP * width, span[0] - 0.2 * _STRIP * width, len(names), 0)
        panel.imshow(taxa[:, None], extent=extent, aspect="auto", interpolation="nearest", zorder=2)
    if rows.tree is not None:
        _draw_tree(panel, rows.tree)
    panel.set(xlim=(span[1] - width, span[1]), ylim=(len(names), min(tracks, default=0)))
    texts = [*names, *(shortened(name, 40) for name in tracks.values())]
    panel.set_yticks(np.array([*range(len(names)), *tracks]) + 0.5, texts, **TEXT)
    panel.tick_params(axis="y", length=0, labelleft=False, labelright=True, labelsize=7)
    panel.spines["left"].set_visible(False)


def _draw_tree(panel: Axes, tree: Tree) -> None:
    """In the left part of the axes, with tip k at k + ½, and a dotted line from each tip to its row."""
    depths, y = node_depths(tree), node_rows(tree) + 0.5
    # The path from the root to the first fork tells nothing about these tips.
    forks = np.bincount(tree.parents[1:].astype(np.intp), minlength=len(depths)) > 1
    depths = np.maximum(depths - depths[forks].min(initial=depths.max()), 0)
    x = 0.005 + (_TREE - 0.015) * depths / (depths.max() or 1)
    edges = elbows(tree, x, y)
    leaders = [[(x[tip], y[tip]), (_TREE - 0.005, y[tip])] for tip in tree.nodes_of(tree.tips)]
    for lines, colour, dashes in ((leaders, GREY, "dotted"), (edges, "black", "solid")):
        drawn = LineCollection(lines, colors=colour, linewidths=0.7, linestyles=dashes)
        drawn.set_transform(panel.get_yaxis_transform())
        panel.add_collection(drawn, autolim=False)
