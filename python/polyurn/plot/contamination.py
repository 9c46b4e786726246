"""Plots of what decontamination found."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polyurn.base.arrays import Floats
from polyurn.plot.style import BLUE, GREY, ORANGE, RED, dot_size, label, legend, panels

_FATES = {"kept": BLUE, "only in controls": GREY, "partly removed": ORANGE, "removed": RED}
_ROLES = {"specimen": BLUE, "control": GREY, "suspect control": RED}


def features_plot(features: pl.DataFrame, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax, size=(6.6, 4.4))
    x, y = features["specimen_share"].to_numpy(), features["control_share"].to_numpy()
    _dots(panel, x, y, features["fate"].to_numpy(), _FATES)
    diagonal = np.concatenate([[0], np.geomspace(1e-12, 1, 100)])
    panel.plot(diagonal, diagonal, color="black", linewidth=0.6, scalex=False, scaley=False)
    panel.set_xscale("symlog", linthresh=_least(x))
    panel.set_xlim(-_least(x) / 2, 1.5)
    label(panel, "Features", "mean proportion in specimens", "mean proportion in controls")
    return figure


def samples_plot(samples: pl.DataFrame, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax, size=(6.6, 4.4))
    fractions = np.fmax(samples["contaminated_share"].to_numpy(), samples["leaked_share"].to_numpy())
    shown = ~np.isnan(fractions)
    _dots(panel, samples["reads"].to_numpy()[shown], fractions[shown], samples["role"].to_numpy()[shown], _ROLES)
    panel.set_xscale("log")
    label(panel, "Contaminants in specimens, and specimens in controls", "reads", "fraction of the sample")
    return figure


def _dots(panel: Axes, x: Floats, y: Floats, kinds: np.ndarray, colours: dict[str, str]) -> None:
    """Fractions go up on a log scale that has room for zero."""
    dots, names = [], []
    for kind, colour in colours.items():
        if (own := kinds == kind).any():
            dots += panel.plot(x[own], y[own], "o", color=colour, ms=dot_size(own.sum()) + 0.5, mew=0, alpha=0.7)
            names.append(f"{kind} ({own.sum():,})")
    panel.set_yscale("symlog", linthresh=_least(y))
    panel.set_ylim(-_least(y) / 2, 1.5)
    legend(panel, dots, names, loc="upper left", bbox_to_anchor=(1, 1))


def _least(fractions: Floats) -> float:
    return float(10 ** np.floor(np.log10(max(fractions[fractions > 0].min(initial=0.01), 1e-5))))
