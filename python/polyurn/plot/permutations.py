"""A permutation test's null distribution."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from polyurn.base.arrays import Floats
from polyurn.plot.style import BLUE, GREY, RED, label, legend, panels


def null_distribution(
    null: Floats, observed: float, p_value: float, statistic: str, ax: Axes | None, chi2_df: int | None = None
) -> Figure:
    figure, (panel,) = panels(1, ax)
    finite = null[np.isfinite(null)]
    whole = (finite == np.round(finite)).all() and np.ptp(finite) < 100
    bins = np.arange(finite.min() - 0.5, finite.max() + 1) if whole else int(np.clip(np.sqrt(len(finite)), 5, 50))
    densities, edges = np.histogram(finite, bins=bins, density=True)
    handles = [panel.stairs(densities, edges, fill=True, color=GREY), panel.axvline(observed, color=RED, linewidth=1.5)]
    names = [f"{len(null):,} permutations", f"observed: p = {p_value:.3g}"]
    if chi2_df:
        from scipy.special import gammaln

        # The density is written out because importing scipy.stats costs a second.
        x = np.linspace(max(chi2_df - 6 * np.sqrt(chi2_df), 0.1), chi2_df + 7 * np.sqrt(chi2_df), 200)
        density = np.exp((chi2_df / 2 - 1) * np.log(x / 2) - x / 2 - gammaln(chi2_df / 2)) / 2
        handles += panel.plot(x, density, "--", color=BLUE, linewidth=1)
        names.append(f"χ² on {chi2_df:,} df")
    panel.set_ylim(0, 1.25 * panel.get_ylim()[1])
    label(panel, x=statistic, y="density")
    legend(panel, handles, names, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=1)
    return figure
