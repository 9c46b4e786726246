"""The paths of the Bayesian ordination's chains."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polyurn.base.arrays import Floats
from polyurn.plot.style import COLOURS, label, legend, panels


def eigenvalue_traces(eigenvalues: Floats, warmup: int, sweeps: int, ax: Axes | None) -> Figure:
    """`eigenvalues` is draws × chains × ranks. Chains that have mixed overlap in one band for each rank."""
    figure, (panel,) = panels(1, ax, (6.6, 4.2))
    when = np.linspace(warmup, sweeps, len(eigenvalues) + 1)[1:]
    lines = [
        panel.plot(when, paths, color=COLOURS[chain % len(COLOURS)], linewidth=0.6, alpha=0.8)[0]
        for chain, paths in enumerate(eigenvalues.swapaxes(0, 1))
    ][: len(COLOURS)]
    names = [f"chain {chain + 1}" for chain in range(len(lines))]
    legend(panel, lines, names, loc="center left", bbox_to_anchor=(1.01, 0.5))
    label(panel, "leading eigenvalues of the samples' latent correlation", "sweep", "eigenvalue")
    return figure
