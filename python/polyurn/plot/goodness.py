"""Plots of how well count models fit."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polyurn.base.arrays import Floats
from polyurn.base.errors import InputError
from polyurn.plot.style import BLUE, COLOURS, GREY, RED, dot_size, label, legend, panels


def p_values_plot(p_values: Mapping[str, Floats], all_models: Sequence[str], ax: Axes | None) -> Figure:
    """Each model's distribution of p-values. Its colour follows its place in `all_models`."""
    figure, (panel,) = panels(1, ax)
    panel.plot([0, 1], [0, 1], color=GREY, linewidth=1)
    lines = []
    for model, values in p_values.items():
        below = np.append(np.linspace(0, 1, len(values) + 1), 1)
        lines += panel.step([0, *np.sort(values), 1], below, where="post", color=COLOURS[all_models.index(model)])
    legend(panel, lines, list(p_values), loc="lower right")
    label(panel, "A model that fits follows the diagonal", "p-value", "fraction of features at or below it")
    return figure


def zeros_plot(models: Mapping[str, tuple[Floats, Floats, np.ndarray]], ax: Axes | None) -> Figure:
    """Each model has its features' observed zeros, their expected zeros, and whether the excess is significant."""
    if ax is not None and len(models) > 1:
        raise InputError("Name the model to draw on these axes.")
    figure, axes = panels(len(models), ax, size=(4.4, 3.4), most_across=2)
    for panel, (model, (observed, expected, excess)) in zip(axes, models.items(), strict=True):
        residuals = observed - expected
        panel.axhline(0, color=GREY, linewidth=1)
        for own, colour in ((~excess, BLUE), (excess, RED)):
            panel.plot(expected[own], residuals[own], "o", color=colour, ms=dot_size(len(own)), mew=0, alpha=0.6)
        found = f": {excess.sum():,} with an excess (red)" if excess.any() else ""
        label(panel, model + found, "expected zeros", "zeros beyond those")
    return figure
