"""`pu.size_factors`: how large each sample is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats
from polyurn.data.study import Study, require_study
from polyurn.prepare.normalization import log_offsets, log_positive_count_ratios
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class SizeFactors(Result):
    """`table` has each `sample`'s `depth` and `size_factor`. The factors' geometric mean is 1."""

    def to_numpy(self) -> Floats:
        return self.table["size_factor"].to_numpy()

    def headline(self) -> str:
        factors = self.to_numpy()
        extent = f"{factors.min():.3g} to {factors.max():.3g}"
        return f"Size factors of {len(factors):,} samples ({self.settings['method']}): {extent}"

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """The factors against depth."""
        from polyurn.plot.prepare import log_scatter

        return log_scatter(self.table["depth"].to_numpy(), self.to_numpy(), "depth", "size factor", ax)


@analysis
def size_factors(
    study: Study, method: Literal["positive_counts", "median_ratio", "total"] = "positive_counts"
) -> SizeFactors:
    """Estimate each sample's size, by which its counts can be divided.

    Args:
        study: The counts.
        method: "positive_counts" is the median of ratios that tolerates zeros, as in Jeganathan and Holmes (2021).
            "median_ratio" is that of differential abundance's normalization, and "total" the depth.
    """
    require_study(study).require_reads("A size factor")
    sizes = log_positive_count_ratios(study) if method == "positive_counts" else log_offsets(study, method)
    table = {"sample": study.sample_ids, "depth": study.depths, "size_factor": np.exp(sizes - sizes.mean())}
    return SizeFactors(pl.DataFrame(table), settings_of("size_factors"))
