"""Stacked compositions, a fit's margins, and the evidence for mixtures."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from polyurn.base.arrays import Floats, Indices
from polyurn.base.text import shortened
from polyurn.data.ids import rows_for
from polyurn.data.labels import feature_labels
from polyurn.plot.style import BLUE, GREY, MANY_COLOURS, RED, SKY, TEXT, label, legend, name_groups, panels, percent

_MOST_SEPARATE_BARS, _MOST_BARS = 80, 800


def stacked(
    proportions: Floats,
    classes: Sequence[str],
    taxonomy: pl.DataFrame,
    codes: Indices,
    groups: Sequence[str],
    by: str,
    ax: Axes | None,
) -> Figure:
    """One bar for each row of samples × classes. The largest classes get colours, and the rest are grey.

    A last class that the taxonomy lacks is the pool of the rare ones.
    """
    figure, (panel,) = panels(1, ax, (8.5, 4.4))
    unpooled = len(classes) if classes[-1] in taxonomy.to_series().to_list() else len(classes) - 1
    ranked = np.argsort(-proportions[:, :unpooled].mean(axis=0))[: len(MANY_COLOURS)]
    names = feature_labels(rows_for([classes[k] for k in ranked], taxonomy))
    layers, colours = proportions[:, ranked], list(MANY_COLOURS[: len(ranked)])
    if len(ranked) < len(classes):
        layers = np.column_stack([layers, np.maximum(1 - layers.sum(axis=1), 0)])
        names, colours = [*names, "all others"], [*colours, GREY]

    order = np.lexsort((-layers[:, 0], codes))
    areas = stack_bars(panel, layers[order], colours, codes[order], groups)
    label(panel, x=by, y="relative abundance")
    legend(panel, areas[::-1], names[::-1], loc="center left", bbox_to_anchor=(1.01, 0.5))
    return figure


def stack_bars(
    panel: Axes, layers: Floats, colours: Sequence[str], codes: Indices, groups: Sequence[str], room: int = 80
) -> list[Artist]:
    """A bar for each row of `layers`, whose `codes` are in order. Each group has its name, and a gap after it."""
    present, places = np.unique(codes, return_inverse=True)
    gap = 0 if len(present) == len(codes) else max(0.6, len(codes) / max(80, 4 * len(present)))
    left = np.arange(len(codes)) + places * gap
    # Neighbours that would share a pixel are drawn as one bar, their mean.
    in_group = np.arange(len(codes)) - np.searchsorted(codes, codes)
    starts = np.flatnonzero(in_group % math.ceil(len(codes) / _MOST_BARS) == 0)
    sizes = np.diff(starts, append=len(codes))
    between_bars = 0.1 if len(codes) <= _MOST_SEPARATE_BARS else 0
    edges = np.column_stack([left[starts], left[starts] + sizes - between_bars]).ravel()
    # Every second step is the gap between two bars. Drawing those that have no width would be slow.
    levels, steps = np.zeros((len(colours) + 1, len(edges))), np.append(np.diff(edges) > 1e-9, True)
    levels[1:, ::2] = (np.add.reduceat(layers, starts).T / sizes).cumsum(axis=0)
    areas: list[Artist] = [
        panel.fill_between(edges[steps], low[steps], high[steps], step="post", color=colour, linewidth=0)
        for low, high, colour in zip(levels, levels[1:], colours, strict=False)
    ]
    middles = np.bincount(places, left) / np.bincount(places) + 0.45
    name_groups(panel, [groups[code] for code in present], middles.tolist(), room)
    panel.set(xlim=(edges[0] - 0.3, edges[-1] + 0.3), ylim=(0, levels.max() or 1))
    panel.yaxis.set_major_formatter(percent)
    panel.tick_params(axis="x", length=0)
    return areas


def margins(proportions: Floats, classes: Sequence[str], alpha: Floats, ax: Axes | None, most: int = 20) -> Figure:
    """The largest classes in each sample, over the central 95% of their Beta(αⱼ, Σα − αⱼ) margins."""
    from scipy.special import betaincinv

    top = np.argsort(-alpha)[:most]
    figure, (panel,) = panels(1, ax, (6.5, 1.6 + 0.24 * len(top)))
    rows, proportions = np.arange(len(top)), proportions[:, top]
    low, high = (betaincinv(alpha[top], alpha.sum() - alpha[top], tail) for tail in (0.025, 0.975))
    ranges = panel.barh(rows, high - low, left=low, height=0.6, color=SKY, alpha=0.45)
    (points,) = panel.plot(
        proportions.ravel(), np.tile(rows, len(proportions)), "|", color="black", ms=6, mew=0.7, alpha=0.6
    )
    panel.set_yticks(rows, [shortened(classes[k], 32) for k in top], **TEXT)
    panel.invert_yaxis()
    panel.xaxis.set_major_formatter(PercentFormatter(1))
    label(panel, x="relative abundance")
    legend(panel, [points, ranges], ["samples", "the fit's central 95%"], loc="lower right")
    return figure


def evidence(table: pl.DataFrame, criterion: str, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax)
    components, chosen = table["components"].to_numpy(), table["chosen"].to_numpy()
    lines = [
        panel.plot(components, table[name].to_numpy(), marker, color=colour, ms=4)[0]
        for name, marker, colour in (("laplace", "o-", BLUE), ("bic", "s--", RED))
    ]
    (ring,) = panel.plot(components[chosen], table[criterion].to_numpy()[chosen], "o", ms=12, mfc="none", color="black")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    label(panel, x="components", y="−log evidence (lower is better)")
    legend(panel, [*lines, ring], ["Laplace", "BIC", "chosen"])
    return figure
