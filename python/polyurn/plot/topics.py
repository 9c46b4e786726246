"""Topic proportions, the topics' features, the predictive check, and the choice of their number."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from polyurn.base.arrays import Floats
from polyurn.base.errors import InputError
from polyurn.base.text import shortened
from polyurn.data.ids import positions, rows_for, take_rows
from polyurn.data.labels import feature_labels
from polyurn.data.lineages import RANKS
from polyurn.data.tree import Tree
from polyurn.design.variables import as_groups, complete_column
from polyurn.plot.branches import elbows, node_depths, node_rows
from polyurn.plot.composition import stacked
from polyurn.plot.style import (
    BLUE,
    GREY,
    MANY_COLOURS,
    RED,
    SKY,
    TEXT,
    label,
    legend,
    name_groups,
    panels,
    percent,
    strips,
    typeset,
)

_MOST_NAMED_SAMPLES = 40
_MOST_TIPS = 400
# The lower end of the colour scale of β.
_LEAST_ABUNDANCE = 1e-4
# A band is drawn from a topic's main parent, and from any that gives it more than this fraction.
_LEAST_FLOW = 0.1


def proportions(theta: Floats, samples: pl.DataFrame, by: str | None, ax: Axes | None) -> Figure:
    """One bar for each sample, within its group or else beside those with the same largest topic."""
    names = [f"topic {topic + 1}" for topic in range(theta.shape[1])]
    codes, groups, axis = theta.argmax(axis=1), [name.split()[1] for name in names], "samples, by their largest topic"
    if by is not None:
        variable = as_groups(complete_column(samples, by))
        codes, groups, axis = variable.codes, list(variable.levels), by
    elif len(theta) <= _MOST_NAMED_SAMPLES:
        codes, groups, axis = np.arange(len(theta)), samples.to_series().to_list(), "sample"
    return stacked(theta, names, pl.DataFrame({"topic": names}), codes, groups, axis, ax)


def by_group(theta: Floats, samples: pl.DataFrame, by: str | None, ax: Axes | None) -> Figure:
    if by is None or ax is not None:
        raise InputError(
            "This plot needs by=, a column of the sample table, and draws its own axes, one for each topic."
        )
    groups = as_groups(complete_column(samples, by))
    figure, axes = panels(theta.shape[1], size=(min(2.4 + 0.12 * len(groups.levels), 6), 2.8), most_across=4)
    for number, (panel, values) in enumerate(zip(axes, theta.T, strict=True), 1):
        strips(panel, groups, values)
        panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        panel.set_ylim(bottom=-0.03 * values.max())
        label(panel, f"topic {number}")
    return figure


def _heat(panel: Axes, beta: Floats) -> None:
    """Features down and topics across, with the first topic at 1."""
    norm = LogNorm(_LEAST_ABUNDANCE, max(beta.max(), 10 * _LEAST_ABUNDANCE), clip=True)
    extent = (0.5, len(beta) + 0.5, beta.shape[1] - 0.5, -0.5)
    image = panel.imshow(beta.T, cmap="Blues", norm=norm, aspect="auto", interpolation="nearest", extent=extent)
    bar = panel.figure.colorbar(image, ax=panel, shrink=0.5, format=FuncFormatter(percent))
    bar.set_label("proportion of the topic", fontsize=9)
    bar.ax.tick_params(labelsize=8)
    panel.set_xticks(range(1, len(beta) + 1, len(beta) // 25 + 1))
    panel.spines[["left", "bottom"]].set_visible(False)
    panel.tick_params(length=0)
    label(panel, x="topic")


def features(beta: Floats, taxonomy: pl.DataFrame, ax: Axes | None) -> Figure:
    """`beta` is topics × features, and `taxonomy` has a row for each of those features."""
    figure, (panel,) = panels(1, ax, (4.6 + 0.25 * min(len(beta), 25), 1.2 + 0.16 * max(taxonomy.height, 10)))
    _heat(panel, beta)
    panel.set_yticks(range(taxonomy.height), feature_labels(taxonomy), fontsize=7, **TEXT)
    return figure


def along_tree(beta: Floats, taxonomy: pl.DataFrame, whole: Tree, ax: Axes | None) -> Figure:
    """Of these features, those that are most abundant in some topic, in the order of the tree."""
    ids = taxonomy.to_series().to_list()
    weights = beta[:, positions(whole.tips, ids, "feature")].max(axis=0)
    tree = whole.prune(np.array(whole.tips)[np.argsort(-weights)[:_MOST_TIPS]].tolist())
    depths, width = node_depths(tree), max(0.5 * len(beta), 2)
    x = 0.3 - width + width * depths / (depths.max() or 1)

    figure, (panel,) = panels(1, ax, (5.5 + 0.3 * min(len(beta), 25), 8))
    _heat(panel, beta[:, positions(tree.tips, ids, "feature")])
    panel.add_collection(LineCollection(elbows(tree, x, node_rows(tree)), colors="black", linewidths=0.4))
    panel.set_xlim(0.2 - width, len(beta) + 0.5)
    _name_clades(panel, rows_for(tree.tips, taxonomy))
    title = f"the {len(tree.tips):,} features with the largest proportions" if len(tree.tips) < len(ids) else ""
    label(panel, title, x="topic")
    return figure


def _name_clades(panel: Axes, taxonomy: pl.DataFrame) -> None:
    """Names the long runs of tips that share their class, or the nearest rank that there is."""
    ranks = [column for column in taxonomy.get_columns() if column.name.casefold() in RANKS]
    names = ranks[min(2, len(ranks) - 1)].to_list() if ranks else []
    places, texts, start = [], [], 0
    for name, run in itertools.groupby(names):
        size = len(list(run))
        if name and size >= len(names) / 50:
            places.append(start + (size - 1) / 2)
            texts.append(shortened(str(name), 28))
            panel.plot(
                [1.01] * 2, [start, start + size - 1], color=GREY, transform=panel.get_yaxis_transform(), clip_on=False
            )
        start += size
    panel.yaxis.tick_right()
    panel.set_yticks(places, texts, fontsize=7, **TEXT)
    panel.tick_params(axis="y", pad=8, length=0)


def predictive(table: pl.DataFrame, statistics: Mapping[str, str], ax: Axes | None) -> Figure:
    """A panel for each of the `statistics`, which maps their names in the table to what they are."""
    figure, axes = panels(len(statistics), ax, (4.2, 4))
    for panel, name in zip(axes, statistics, strict=False):
        rows = take_rows(table, table["statistic"].to_numpy() == name)
        seen, expected, low, high = (rows[column].to_numpy() for column in ("observed", "expected", "lower", "upper"))
        outside = (seen < low) | (seen > high)
        ranges = panel.vlines(expected, low, high, color=SKY, linewidth=1.5, alpha=0.5, rasterized=True)
        points = [
            panel.plot(expected[part], seen[part], "o", color=colour, ms=2.5, mew=0, alpha=0.6, rasterized=True)[0]
            for part, colour in ((~outside, "black"), (outside, RED))
        ]
        if name == "maximum":
            panel.set_xscale("symlog", linthresh=1, linscale=0.4)
            panel.set_yscale("symlog", linthresh=1, linscale=0.4)
        label(panel, f"{name}: {statistics[name]}", "simulated median", "observed")
        legend(
            panel, [ranges, *points], ["simulated 95%", "inside", f"outside ({outside.mean():.0%})"], loc="upper left"
        )
    return figure


def held_out(table: pl.DataFrame, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax)
    topics, scores, errors, chosen = (table[name].to_numpy() for name in ("topics", "held_out", "std_error", "chosen"))
    panel.errorbar(topics, scores, 2 * errors, fmt="o-", color=BLUE, ms=4)
    panel.plot(topics[chosen], scores[chosen], "o", ms=12, mfc="none", color="black")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    label(
        panel, "" if chosen.any() else "still rising: no number is chosen", "topics", "held-out log likelihood per read"
    )
    return figure


def splits(table: pl.DataFrame, ax: Axes | None) -> Figure:
    """Each model's topics as a column, placed beside their main parents, whose colour the largest child keeps."""
    sizes = table["topics"].to_numpy()
    flows = [table["share"].to_numpy()[sizes == size].reshape(size, -1) for size in np.unique(sizes)]
    figure, (panel,) = panels(1, ax, (min(3 + 0.55 * len(flows), 14), 5))
    palette = itertools.cycle(MANY_COLOURS)
    masses = flows[0].sum(axis=1)
    middles, colours = np.cumsum(masses) - masses / 2, [next(palette) for _ in masses]
    panel.bar(0, 0.9 * masses, 0.2, middles - 0.45 * masses, color=colours)
    for step, flow in enumerate(flows):
        masses, parents, heirs = flow.sum(axis=0), flow.argmax(axis=0), flow.argmax(axis=1)
        order, next_middles = np.lexsort((middles @ flow / masses, middles[parents])), np.empty(len(masses))
        next_middles[order] = np.cumsum(masses[order]) - masses[order] / 2
        for old, new in np.argwhere((flow > _LEAST_FLOW * masses) | (flow == flow.max(axis=0))):
            _band(panel, step, middles[old], next_middles[new], flow[old, new], colours[old])
        middles = next_middles
        colours = [colours[old] if heirs[old] == new else next(palette) for new, old in enumerate(parents)]
        panel.bar(step + 1, 0.9 * masses, 0.2, middles - 0.45 * masses, color=colours)
    name_groups(panel, [str(len(flows[0])), *(str(flow.shape[1]) for flow in flows)], room=1000)
    panel.set(ylim=(1, 0), yticks=[])
    panel.spines["left"].set_visible(False)
    label(panel, x="topics", y="proportion of the average sample")
    return figure


def _band(panel: Axes, column: int, start: float, end: float, mass: float, colour: str) -> None:
    """An S-shaped band from this column of topics to the next."""
    ease = (1 - np.cos(np.linspace(0, np.pi, 20))) / 2
    x, middle = np.linspace(column + 0.1, column + 0.9, len(ease)), start + ease * (end - start)
    panel.fill_between(x, middle - 0.35 * mass, middle + 0.35 * mass, color=colour, alpha=0.35, linewidth=0)


def changes(table: pl.DataFrame, terms: Sequence[str], level: float, effect: str, ax: Axes | None) -> Figure:
    count = len(set(table["topic"]))
    figure, axes = panels(len(terms), ax, (4.4, 1.6 + 0.24 * count))
    for panel, term in zip(axes, terms, strict=True):
        rows = take_rows(table, table["term"].to_numpy() == term)
        topic, change, low, high, q = (
            rows[name].to_numpy() for name in ("topic", "log2_fold_change", "lower", "upper", "q_value")
        )
        colours = np.where(q <= level, RED, GREY).tolist()
        panel.axvline(0, color="black", linewidth=0.6)
        panel.hlines(topic, low, high, colors=colours)
        panel.scatter(change, topic, s=18, c=colours, zorder=3)
        panel.set(yticks=range(1, count + 1), ylim=(count + 0.6, 0.4))
        label(panel, term, f"{typeset(effect)} (red: q ≤ {level})", "topic", 44)
    return figure
