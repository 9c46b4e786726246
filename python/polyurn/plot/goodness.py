"""Plots of how well count models fit."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polyurn.base.errors import InputError
from polyurn.plot.style import BLUE, COLOURS, GREY, RED, dot_size, label, legend, panels
from polyurn.prepare.goodness import MODELS, GoodnessOfFit
from polyurn.stats.multiplicity import DISCOVERY


def p_values_plot(result: GoodnessOfFit, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax)
    panel.plot([0, 1], [0, 1], color=GREY, linewidth=1)
    models, lines = result.settings["models"], []
    for model in models:
        p_values = np.sort(result.values(model, "p_value"))
        below = np.append(np.linspace(0, 1, len(p_values) + 1), 1)
        lines += panel.step([0, *p_values, 1], below, where="post", color=COLOURS[MODELS.index(model)])
    legend(panel, lines, models, loc="lower right")
    label(panel, "A model that fits follows the diagonal", "p-value", "share of features at or below it")
    return figure


def zeros_plot(result: GoodnessOfFit, models: Sequence[str], ax: Axes | None) -> Figure:
    if ax is not None and len(models) > 1:
        raise InputError("Name the model to draw on these axes.")
    figure, axes = panels(len(models), ax, size=(4.4, 3.4), most_across=2)
    for panel, model in zip(axes, models, strict=True):
        expected = result.values(model, "expected_zeros")
        surplus, excess = result.values(model, "zeros") - expected, result.values(model, "q_zeros") <= DISCOVERY
        panel.axhline(0, color=GREY, linewidth=1)
        for own, colour in ((~excess, BLUE), (excess, RED)):
            panel.plot(expected[own], surplus[own], "o", color=colour, ms=dot_size(len(own)), mew=0, alpha=0.6)
        found = f": {excess.sum():,} with an excess (red)" if excess.any() else ""
        label(panel, model + found, "expected zeros", "zeros beyond those")
    return figure
