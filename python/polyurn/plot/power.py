"""Power against the number of samples."""

import itertools

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from polyurn.plot.style import COLOURS, GREY, RED, label, legend, panels


def power_curve(
    table: pl.DataFrame, target: float, enough: int | None, ax: Axes | None, counted: str, *, may_be_null: bool = False
) -> Figure:
    """`counted` says what the sizes count, such as `samples a group`."""
    figure, (panel,) = panels(1, ax)
    names = table["analysis"].to_numpy() if "analysis" in table.columns else np.full(table.height, "")
    lines = []
    for name, colour in zip(dict.fromkeys(names), itertools.cycle(COLOURS), strict=False):
        size, power, lower, upper = (
            table[one].to_numpy()[names == name] for one in ("size", "power", "lower", "upper")
        )
        lines.append(
            panel.errorbar(size, power, [power - lower, upper - power], fmt="o-", color=colour, ms=4, elinewidth=0.8)
        )
    if names[0]:
        legend(panel, lines, list(dict.fromkeys(names)))
    panel.axhline(target, color=GREY, linestyle="--", linewidth=1)
    if enough:
        panel.axvline(enough, color=RED, linewidth=1)
    panel.set_ylim(-0.02, 1.02)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    title = f"{target:.0%} power from {enough} {counted}" if enough else ""
    label(panel, "The pilot cannot exclude no effect" if may_be_null else title, counted, "power")
    return figure
