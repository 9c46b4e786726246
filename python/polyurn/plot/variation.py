"""Plots of overdispersion and of enriched terms."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polyurn.base.arrays import Floats
from polyurn.plot.style import BLUE, COLOURS, GREY, RED, TEXT, dot_size, label, legend, panels
from polyurn.stats.multiplicity import DISCOVERY

# φ grows as exp(σ²), so a few features would otherwise take up the whole axis.
_HIGHEST_SHOWN = 1e4


def _scatter(ax: Axes, x: Floats, y: Floats) -> None:
    ax.loglog(x, y, "o", color=BLUE, ms=dot_size(len(x)), mew=0, alpha=0.5, rasterized=len(x) > 5000)


def by_abundance(measured: pl.DataFrame, correlation: float, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax)
    means, values = (measured[name].to_numpy() for name in ("mean_count", "overdispersion"))
    shown = np.minimum(values, _HIGHEST_SHOWN)
    _scatter(panel, means, shown)
    bins = np.array_split(np.argsort(means), min(max(len(means) // 30, 1), 20))
    trend = panel.plot(*np.array([[np.median(means[one]), np.median(shown[one])] for one in bins]).T, color=RED)
    legend(panel, trend, ["running median"])
    capped = f", up to {_HIGHEST_SHOWN:,.0f}" if values.max() > _HIGHEST_SHOWN else ""
    label(panel, f"Spearman's correlation {correlation:+.2f}", "mean count", f"overdispersion φ{capped}")
    return figure


def families(sigmas: Floats, densities: pl.DataFrame, priors: pl.DataFrame, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax)
    logs, nodes = 2 * np.log10(sigmas), densities["ln_variance"].to_numpy() / np.log(10)
    panel.hist(logs, bins="auto", density=True, color=GREY)
    lines = [
        panel.plot(nodes, densities[name].to_numpy() * np.log(10), color=colour)[0]
        for name, colour in zip(densities.columns[1:], COLOURS, strict=False)
    ]
    gaps = dict(zip(priors["prior"], priors["log_likelihood"], strict=True))
    names = [f"{name} ({gaps[name]:,.0f})" for name in densities.columns[1:]]
    legend(panel, lines, names, title="prior (log likelihood)")
    panel.set_xlim(logs.min() - 0.5, logs.max() + 0.5)
    label(panel, "The features' variances and the fitted priors", "log₁₀ σ²", "density")
    return figure


def agreement(table: pl.DataFrame, correlation: float, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax, (4.4, 4.2))
    first, second = (np.minimum(table[name].to_numpy(), _HIGHEST_SHOWN) for name in ("first", "second"))
    _scatter(panel, first, second)
    ends = [min(first.min(), second.min()), max(first.max(), second.max())]
    panel.plot(ends, ends, color=GREY, linewidth=1)
    label(panel, f"Spearman's correlation {correlation:.2f}", "φ in the first study", "φ in the second study")
    return figure


def enriched_terms(table: pl.DataFrame, names: Sequence[str], ax: Axes | None) -> Figure:
    """The first terms of the table: as many as there are `names`."""
    top = table.head(len(names))
    figure, (panel,) = panels(1, ax, (7.5, 1.2 + 0.24 * top.height))
    q_values = top["q_value"].to_numpy()
    bars = panel.barh(range(top.height), -np.log10(q_values), color=np.where(q_values <= DISCOVERY, BLUE, GREY))
    counts = [f"{count:,} of {size:,}" for count, size in zip(top["count"], top["size"], strict=True)]
    panel.bar_label(bars, counts, padding=3, fontsize=7)
    panel.set_yticks(range(top.height), names, **TEXT)
    panel.set(ylim=(top.height - 0.4, -0.6), xlim=(0, 1.2 * max(-np.log10(q_values.min()), 1.2)))
    label(panel, "The terms with the strongest evidence", "−log₁₀ q")
    return figure
