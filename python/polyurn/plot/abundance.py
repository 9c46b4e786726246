"""Volcano, MA and single-feature plots."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polyurn.base.arrays import Floats
from polyurn.design import Variable
from polyurn.plot.style import BLUE, GREY, RED, TEXT, dot_size, label, legend, panels, strips, typeset
from polyurn.stats.multiplicity import DISCOVERY

_NAMED = 6


def _plain(value: float, _: object) -> str:
    return f"{value:,.10g}"


def volcanoes(
    tables: Mapping[str, pl.DataFrame], effect: str, names_of: Callable[[pl.Series], list[str]], ax: Axes | None
) -> Figure:
    """A panel for each term's rows, which have the strongest evidence first. `names_of` labels features."""
    figure, axes = panels(len(tables), ax)
    for (term, rows), panel in zip(tables.items(), axes, strict=True):
        x, y = rows["log2_fold_change"].to_numpy(), -np.log10(rows["p_value"].to_numpy())
        label(panel, term, typeset(effect), "−log₁₀ p")
        panel.axvline(0, ymax=0.85, color=GREY, linewidth=0.6, zorder=0)
        _dots_by_finding(panel, x, y, rows)
        top = min(_NAMED, int((rows["q_value"].to_numpy() <= DISCOVERY).sum()))
        _name_points(panel, x[:top], y[:top], names_of(rows["feature"][:top]))
    return figure


def ma_plots(tables: Mapping[str, pl.DataFrame], effect: str, abundance: str, ax: Axes | None) -> Figure:
    """A panel for each term's rows. `effect` and `abundance` label the axes."""
    figure, axes = panels(len(tables), ax)
    for (term, rows), panel in zip(tables.items(), axes, strict=True):
        x, y = rows["mean_count"].to_numpy(), rows["log2_fold_change"].to_numpy()
        label(panel, term, abundance, typeset(effect))
        panel.set_xscale("log")
        if x.max() > 100 * x.min():
            # Minor ticks and typeset powers take most of the time that a panel takes to draw.
            panel.minorticks_off()
            panel.xaxis.set_major_formatter(_plain)
        panel.axhline(0, color="black", linewidth=0.6)
        _dots_by_finding(panel, x, y, rows)
    return figure


def _dots_by_finding(ax: Axes, x: Floats, y: Floats, rows: pl.DataFrame) -> None:
    change, found = rows["log2_fold_change"].to_numpy(), rows["q_value"].to_numpy() <= DISCOVERY
    down, up = found & (change < 0), found & (change > 0)
    dots, dense = [], len(rows) > 5000
    for shown, colour in ((~found, GREY), (down, BLUE), (up, RED)):
        # A few discoveries among very many features need larger dots than the rest.
        size = dot_size(len(rows) if colour == GREY else min(len(rows), 1000 + found.sum()))
        dots += ax.plot(x[shown], y[shown], "o", color=colour, ms=size, mew=0, alpha=0.75, rasterized=dense)
    names = [f"q > {DISCOVERY}", f"down ({down.sum():,})", f"up ({up.sum():,})"]
    legend(ax, dots, names, loc="upper center", bbox_to_anchor=(0.5, -0.13), ncols=3)


def p_value_histograms(tables: Mapping[str, pl.DataFrame]) -> Figure:
    """A panel for each term's rows."""
    figure, axes = panels(len(tables), size=(4.2, 3))
    for (term, rows), panel in zip(tables.items(), axes, strict=True):
        counts, edges = np.histogram(rows["p_value"].to_numpy(), 20, (0, 1))
        panel.stairs(counts, edges, fill=True, color=BLUE)
        panel.axhline(counts.mean(), color="black", linewidth=0.8, linestyle="--")
        label(panel, term, "p-value", "features", 44)
    return figure


def _name_points(ax: Axes, x: Floats, y: Floats, names: Sequence[str]) -> None:
    """Numbers the points, and lists their names in a band above them, where no point can lie under them."""
    low, high = ax.get_ylim()
    ax.set_ylim(low, low + (high - low) / (1 - 0.045 * ((len(names) + 1) // 2)))
    for place, name in enumerate(names):
        ax.annotate(str(place + 1), (x[place], y[place]), xytext=(2, 1), textcoords="offset points", fontsize=7)
        column, row = divmod(place, (len(names) + 1) // 2)
        corner = (0.015 + 0.5 * column, 1 - 0.045 * row)
        ax.text(*corner, f"{place + 1}  {name}", transform=ax.transAxes, va="top", fontsize=7, **TEXT)


def single_feature(counts: Floats, is_counts: bool, by: Variable, title: str, ax: Axes | None) -> Figure:
    """One feature's normalized counts, or other values, against a variable."""
    figure, (panel,) = panels(1, ax, (4.2, 3.8))
    strips(panel, by, counts)
    # The axis is linear up to one read, or among proportions up to the power of ten below the least value.
    unit = 1 if is_counts or not counts.any() else 10 ** np.floor(np.log10(counts[counts > 0].min()))
    panel.set_yscale("symlog", linthresh=unit, linscale=0.4)
    panel.set_ylim(counts.min() / 2 if counts.min() > 2 * unit else -0.2 * unit, 2 * max(counts.max(), unit))
    if counts.max() < 10 * counts.min():
        panel.set_yscale("linear")
        panel.set_ylim(0, 1.1 * counts.max())
    panel.yaxis.set_major_formatter(_plain)
    label(panel, title, by.name, "normalized count" if is_counts else "normalized value", 40)
    return figure
