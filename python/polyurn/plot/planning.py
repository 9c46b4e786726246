"""The ROC curves of a benchmark."""

import itertools
from collections.abc import Sequence

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polyurn.data.ids import take_rows
from polyurn.plot.style import COLOURS, label, legend, panels


def roc_curves(scores: pl.DataFrame, all_curves: pl.DataFrame, strata: Sequence[str], ax: Axes | None) -> Figure:
    figure, axes = panels(len(strata), ax, (4.2, 4))
    for stratum, panel in zip(strata, axes, strict=True):
        curves, table = (take_rows(one, one["overdispersion"].to_numpy() == stratum) for one in (all_curves, scores))
        lines = []
        for method, (dashes, colour) in zip(
            table["method"], itertools.cycle(itertools.product(["-", "--", ":"], COLOURS))
        ):
            own = take_rows(curves, curves["method"].to_numpy() == method)
            lines += panel.plot(
                own["false_positive_rate"], own["true_positive_rate"], dashes, color=colour, linewidth=1.3
            )
        names = [f"{method} ({score:.2f})" for method, score in zip(table["method"], table["score"], strict=True)]
        legend(panel, lines, names, loc="best")
        panel.set(xlim=(0, 0.1), ylim=(0, 1.01))
        title = "all features" if stratum == "all" else f"{stratum} overdispersion"
        label(panel, title, "false positive rate", "true positive rate")
    return figure
