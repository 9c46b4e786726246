"""A permutation test's null distribution, and its power."""

import itertools

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from polyurn.base.arrays import Floats
from polyurn.plot.style import BLUE, COLOURS, GREY, RED, label, legend, panels


def null_distribution(
    null: Floats, observed: float, p_value: float, statistic: str, ax: Axes | None, chi2_df: int | None = None
) -> Figure:
    figure, (panel,) = panels(1, ax)
    finite = null[np.isfinite(null)]
    whole = (finite == np.round(finite)).all() and np.ptp(finite) < 100
    bins = np.arange(finite.min() - 0.5, finite.max() + 1) if whole else int(np.clip(np.sqrt(len(finite)), 5, 50))
    heights, edges = np.histogram(finite, bins=bins, density=True)
    handles = [panel.stairs(heights, edges, fill=True, color=GREY), panel.axvline(observed, color=RED, linewidth=1.5)]
    names = [f"{len(null):,} permutations", f"observed: p = {p_value:.3g}"]
    if chi2_df:
        from scipy.special import gammaln

        x = np.linspace(max(chi2_df - 6 * np.sqrt(chi2_df), 0.1), chi2_df + 7 * np.sqrt(chi2_df), 200)
        density = np.exp((chi2_df / 2 - 1) * np.log(x / 2) - x / 2 - gammaln(chi2_df / 2)) / 2
        handles += panel.plot(x, density, "--", color=BLUE, linewidth=1)
        names.append(f"χ² on {chi2_df:,} df")
    panel.set_ylim(0, 1.25 * panel.get_ylim()[1])
    label(panel, x=statistic, y="density")
    legend(panel, handles, names, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=1)
    return figure


def power_curve(table: pl.DataFrame, target: float, enough: int | None, ax: Axes | None) -> Figure:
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
    label(
        panel, f"{target:.0%} power from {enough} samples a group" if enough else "", "samples in each group", "power"
    )
    return figure
