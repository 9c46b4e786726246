"""Forest plots of a meta-analysis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from polyurn.base.text import shortened
from polyurn.data.ids import rows_for, take_rows
from polyurn.plot.style import BLUE, COLOURS, GREY, TEXT, label, legend, panels, typeset

# Black is kept for the pooled effect.
_COHORT_COLOURS, _MARKERS = COLOURS[:-1], "os^v<>"


def forest_of_features(
    pooled: pl.DataFrame, by_cohort: pl.DataFrame, names: Sequence[str], term: str, effect: str, ax: Axes | None
) -> Figure:
    """A row for each feature of `pooled`, with its interval, and below that a dot for each cohort."""
    figure, panel = _forest(names, term, effect, ax, width=7.6)
    places, cohorts = np.arange(pooled.height), list(dict.fromkeys(by_cohort["cohort"].to_list()))
    handles = _intervals(panel, pooled, places - 0.12, "D", "black")
    for code, cohort in enumerate(cohorts):
        own = rows_for(pooled["feature"].to_list(), take_rows(by_cohort, by_cohort["cohort"].to_numpy() == cohort))
        turn, colour = divmod(code, len(_COHORT_COLOURS))
        style: dict[str, Any] = {"marker": _MARKERS[turn % len(_MARKERS)], "color": _COHORT_COLOURS[colour]}
        handles += panel.plot(own["log2_fold_change"].to_numpy(), places + 0.2, ls="", ms=4, mew=0, alpha=0.8, **style)
    legend(panel, handles, ["pooled, 95% interval", *cohorts], loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def forest_of_cohorts(
    pooled: pl.DataFrame, by_cohort: pl.DataFrame, title: str, effect: str, ax: Axes | None
) -> Figure:
    """A row for each cohort, and last the one row of `pooled`. A row with no estimate says why."""
    row = pooled.row(0, named=True)
    if row["q_value"] is not None:
        title += f"\nq = {row['q_value']:.2g}, I² = {row['i_squared']:.0%}"
    figure, panel = _forest([*by_cohort["cohort"], "pooled"], title, effect, ax, width=5.6)
    _intervals(panel, by_cohort, np.arange(by_cohort.height), "s", BLUE)
    _intervals(panel, pooled, np.array([by_cohort.height]), "D", "black")
    for place, one in enumerate([*by_cohort.iter_rows(named=True), row]):
        if one["log2_fold_change"] is None:
            where = panel.get_yaxis_transform()
            panel.text(0.5, place, one["note"], transform=where, ha="center", va="center", fontsize=8, **TEXT)
    return figure


def _forest(names: Sequence[str], title: str, effect: str, ax: Axes | None, width: float) -> tuple[Figure, Axes]:
    figure, (panel,) = panels(1, ax, size=(width, 1.6 + 0.3 * len(names)))
    label(panel, title, typeset(effect))
    panel.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    panel.set_yticks(range(len(names)), [shortened(name, 40) for name in names], **TEXT)
    panel.set_ylim(len(names) - 0.4, -0.6)
    return figure, panel


def _intervals(ax: Axes, rows: pl.DataFrame, places: np.ndarray, marker: str, colour: str) -> list[Line2D]:
    ax.hlines(places, rows["lower"].to_numpy(), rows["upper"].to_numpy(), color=colour, linewidth=1.2)
    return ax.plot(rows["log2_fold_change"].to_numpy(), places, marker, color=colour, ms=5, mew=0)
