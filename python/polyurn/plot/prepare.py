"""Plots of depths, size factors and transforms."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polyurn.base.arrays import Floats
from polyurn.base.errors import counted
from polyurn.plot.style import BLUE, dot_size, label, panels


def features_by_depth(depths: Floats, features: Floats, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax)
    panel.plot(depths, features, "o", color=BLUE, ms=dot_size(len(depths)), mew=0, alpha=0.7)
    if depths.min() > 0 and depths.max() > 30 * depths.min():
        panel.set_xscale("log")
    label(panel, counted(len(depths), "sample"), "depth", "features seen")
    return figure


def log_scatter(x: Floats, y: Floats, x_name: str, y_name: str, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax)
    panel.loglog(x, y, "o", color=BLUE, ms=dot_size(len(x)), mew=0, alpha=0.7)
    label(panel, x=x_name, y=y_name)
    return figure


def mean_sd_plot(values: Floats, method: str, ax: Axes | None) -> Figure:
    figure, (panel,) = panels(1, ax)
    panel.plot(values.mean(axis=1), values.std(axis=1), "o", color=BLUE, ms=dot_size(len(values)), mew=0, alpha=0.5)
    label(panel, method, "mean of a feature", "its standard deviation")
    return figure
