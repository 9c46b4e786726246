"""The findings of a tree test, on the paths that lead to them."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polyurn.plot.style import BLUE, GREY, RED, TEXT, label, legend, panels

_MOST_SHOWN = 50


def findings(nodes: pl.DataFrame, found: pl.Series, term: str, ax: Axes | None) -> Figure:
    """`nodes` has parents before their children, and `found` names the findings, the strongest first."""
    rows = {row["node"]: row for row in nodes.iter_rows(named=True)}
    shown = set(found[:_MOST_SHOWN])
    tips = [node for node in rows if node in shown]
    figure, (panel,) = panels(1, ax, (7.5, 1.6 + 0.17 * max(len(tips), 4)))

    # Children follow their parents, so going backwards places each node after all below it.
    places, spans = {node: (0, float(place)) for place, node in enumerate(tips)}, dict[str, list[tuple[int, float]]]()
    for node, row in reversed(rows.items()):
        if below := spans.get(node):
            x, heights = min(x for x, _ in below) - (len(below) > 1), [y for _, y in below]
            places[node] = (x, (min(heights) + max(heights)) / 2)
            panel.plot([x, x], [min(heights), max(heights)], color=GREY, linewidth=1)
            panel.hlines(heights, x, [end for end, _ in below], color=GREY, linewidth=1)
        if node in places:
            spans.setdefault(row["parent"], []).append(places[node])

    changes = np.array([rows[node]["log2_fold_change"] or 0 for node in tips])
    clades = np.array([rows[node]["rank"] != "feature" for node in tips], dtype=bool)
    handles, names = [], []
    for direction, colour, chosen in (
        ("up", RED, changes > 0),
        ("down", BLUE, changes < 0),
        ("differs", "black", changes == 0),
    ):
        for kind, marker, own in (("feature", "o", chosen & ~clades), ("clade", "<", chosen & clades)):
            if own.any():
                handles += panel.plot(np.zeros(own.sum()), np.flatnonzero(own), marker, color=colour, ms=5)
                names.append(f"{kind} {direction}")
    if handles:
        legend(panel, handles, names, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=4)
    texts = [
        rows[node]["label"] + (f"  {change:+.1f}" if change else "") for node, change in zip(tips, changes, strict=True)
    ]
    panel.set_yticks(range(len(tips)), texts, **TEXT)
    panel.tick_params(length=0, labelleft=False, labelright=True, labelbottom=False)
    panel.spines[:].set_visible(False)
    panel.set_ylim(max(len(tips), 1) - 0.3, -0.7)
    count = f"{len(tips)} strongest of {len(found)}" if len(tips) < len(found) else len(tips)
    title = f"{term}\n{count} findings"
    label(panel, f"{title}, with log₂ fold changes" if changes.any() else title)
    return figure
