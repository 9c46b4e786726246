"""Volcano, MA and single-feature plots."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polyurn.abundance.result import DifferentialAbundance, abbreviated
from polyurn.base.arrays import Floats
from polyurn.data.ids import positions
from polyurn.design import Variable
from polyurn.plot.style import BLUE, GREY, RED, TEXT, dot_size, label, legend, panels, strips, typeset
from polyurn.stats.multiplicity import DISCOVERY

_NAMED = 6


def _plain(value: float, _: object) -> str:
    return f"{value:,.10g}"


def effects(fit: DifferentialAbundance, kind: str, terms: Sequence[str], ax: Axes | None) -> Figure:
    figure, axes = panels(len(terms), ax)
    for term, panel in zip(terms, axes, strict=True):
        rows = fit.of_term(term)
        change, found = rows["log2_fold_change"].to_numpy(), rows["q_value"].to_numpy() <= DISCOVERY
        if kind == "volcano":
            x, y = change, -np.log10(rows["p_value"].to_numpy())
            label(panel, term, typeset(fit.effect), "−log₁₀ p")
            panel.axvline(0, ymax=0.85, color=GREY, linewidth=0.6, zorder=0)
        else:
            x, y = rows["mean_count"].to_numpy(), change
            label(panel, term, "mean count" if fit.study.is_counts else "mean value", typeset(fit.effect))
            panel.set_xscale("log")
            if x.max() > 100 * x.min():
                # Minor ticks and typeset powers take most of the time that a panel takes to draw.
                panel.minorticks_off()
                panel.xaxis.set_major_formatter(_plain)
            panel.axhline(0, color="black", linewidth=0.6)
        dots, dense = [], len(rows) > 5000
        for shown, colour in ((~found, GREY), (found & (change < 0), BLUE), (found & (change > 0), RED)):
            # A few discoveries among very many features need larger dots than the rest.
            size = dot_size(len(rows) if colour == GREY else min(len(rows), 1000 + found.sum()))
            dots += panel.plot(x[shown], y[shown], "o", color=colour, ms=size, mew=0, alpha=0.75, rasterized=dense)
        names = [
            f"q > {DISCOVERY}",
            f"down ({(found & (change < 0)).sum():,})",
            f"up ({(found & (change > 0)).sum():,})",
        ]
        legend(panel, dots, names, loc="upper center", bbox_to_anchor=(0.5, -0.13), ncols=3)
        if kind == "volcano":
            top = min(_NAMED, int(found.sum()))
            _name_points(panel, x[:top], y[:top], fit.labels(rows["feature"][:top], 32))
    return figure


def p_value_histograms(fit: DifferentialAbundance, terms: Sequence[str]) -> Figure:
    figure, axes = panels(len(terms), size=(4.2, 3))
    for term, panel in zip(terms, axes, strict=True):
        heights, edges = np.histogram(fit.of_term(term)["p_value"].to_numpy(), 20, (0, 1))
        panel.stairs(heights, edges, fill=True, color=BLUE)
        panel.axhline(heights.mean(), color="black", linewidth=0.8, linestyle="--")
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


def single_feature(fit: DifferentialAbundance, feature: str, by: Variable, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax, (4.2, 3.8))
    counts = fit.study.to_sparse()[positions(feature, fit.study.feature_ids, "feature")].toarray()[0] / fit.sample_sizes
    strips(panel, by, counts)
    # The axis is linear up to one read, or among proportions up to the power of ten below the least value.
    unit = 1 if fit.study.is_counts or not counts.any() else 10 ** np.floor(np.log10(counts[counts > 0].min()))
    panel.set_yscale("symlog", linthresh=unit, linscale=0.4)
    panel.set_ylim(counts.min() / 2 if counts.min() > 2 * unit else -0.2 * unit, 2 * max(counts.max(), unit))
    if counts.max() < 10 * counts.min():
        panel.set_yscale("linear")
        panel.set_ylim(0, 1.1 * counts.max())
    panel.yaxis.set_major_formatter(_plain)
    own = fit.table.filter(pl.col("feature") == feature, pl.col("term").str.starts_with(by.name)).drop_nulls("q_value")
    title = fit.labels([feature], 40)[0]
    for term, change, q in own.head(1).select("term", "log2_fold_change", "q_value").iter_rows():
        contrast = term.removeprefix(by.name).strip("[]") or "slope"
        title += f"\n{contrast}: {typeset(abbreviated(fit.effect))} {change:+.2g}, q\xa0=\xa0{q:.2g}"
    label(panel, title, by.name, "normalized count" if fit.study.is_counts else "normalized value", 40)
    return figure


def top_features(fit: DifferentialAbundance, terms: Sequence[str], count: int = 6) -> Figure:
    """The features with the strongest evidence for any of these terms."""
    ranked = fit.table.filter(pl.col("term").is_in(terms), pl.col("p_value").is_not_null())
    features = ranked["feature"].unique(maintain_order=True)[:count]
    figure, axes = panels(len(features), size=(3.8, 3.4))
    for feature, panel in zip(features, axes, strict=True):
        fit.plot_feature(feature, ax=panel)
    return figure
