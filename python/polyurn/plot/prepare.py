"""Plots of size factors and transforms."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polyurn.base.arrays import Floats
from polyurn.plot.style import BLUE, dot_size, label, panels


def log_scatter(x: Floats, y: Floats, x_name: str, y_name: str, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax)
    panel.loglog(x, y, "o", color=BLUE, ms=dot_size(len(x)), mew=0, alpha=0.7)
    label(panel, x=x_name, y=y_name)
    return figure


def mean_and_spread(values: Floats, method: str, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax)
    panel.plot(values.mean(axis=1), values.std(axis=1), "o", color=BLUE, ms=dot_size(len(values)), mew=0, alpha=0.5)
    label(panel, method, "mean of a feature", "its standard deviation")
    return figure
