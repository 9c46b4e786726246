"""`pu.transform`: counts on a scale that suits ordination, clustering and heatmaps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

import numpy as np

from polyurn.base.arrays import Floats, require_memory
from polyurn.base.errors import check_choice, check_number
from polyurn.data.ids import wide_frame
from polyurn.data.study import Study, require_study
from polyurn.prepare.size_factors import size_factors
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Method: TypeAlias = Literal["proportions", "log", "clr", "anscombe", "vst", "ranks", "presence"]


@dataclass(frozen=True, eq=False, repr=False)
class Transformed(Result):
    """`table` has a column of feature ids, and then one column for each sample."""

    _values: Floats

    def to_numpy(self) -> Floats:
        """Features × samples."""
        return self._values.copy()

    def headline(self) -> str:
        return "{:,} features × {:,} samples, transformed by ".format(*self._values.shape) + str(
            self.settings["method"]
        )

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Each feature's standard deviation against its mean: level where the variance is stable."""
        from polyurn.plot.prepare import mean_sd_plot

        return mean_sd_plot(self._values, self.settings["method"], ax)


@analysis
def transform(
    study: Study,
    method: Method = "clr",
    *,
    pseudocount: float | None = None,
    threshold: float | None = None,
    top: int | None = None,
) -> Transformed:
    """Transform a table for ordination, clustering or a heatmap.

    Args:
        study: The counts. All methods but "anscombe" and "vst" also take proportions.
        method: The transform.
        pseudocount: What "log" and "clr" add first; by default 1, or half the least value of proportions.
        threshold: The least value that counts as "presence"; by default 2 reads, or any proportion above zero.
        top: How many features of each sample keep their "ranks"; by default two thirds. The others tie at 1.
    """
    values = transformed_values(require_study(study), method, pseudocount, threshold, top)
    settings = settings_of("transform", method=method, pseudocount=pseudocount, threshold=threshold, top=top)
    return Transformed(wide_frame(study.feature_ids, study.sample_ids, values), settings, values)


def default_pseudocount(study: Study, pseudocount: float | None) -> float:
    if pseudocount is None:
        return 1.0 if study.is_counts else float(study.to_sparse().data.min() / 2)
    check_number("pseudocount", pseudocount, 1e-100)
    return pseudocount


def default_threshold(study: Study, threshold: float | None) -> float:
    if threshold is None:
        return 2 if study.is_counts else 0
    check_number("threshold", threshold, 0)
    return threshold


def transformed_values(
    study: Study,
    method: Method,
    pseudocount: float | None = None,
    threshold: float | None = None,
    top: int | None = None,
) -> Floats:
    """Features × samples."""
    check_choice("method", method, get_args(Method))
    require_memory(4 * 8 * study.shape[0] * study.shape[1], "A dense transformed table")
    values = study.to_sparse().toarray()
    if method == "presence":
        return ((values >= default_threshold(study, threshold)) & (values > 0)).astype(np.float64)
    study.require_reads(f"The {method} transform")
    if method == "proportions":
        return np.asarray(values / study.depths)
    if method == "ranks":
        from scipy.stats import rankdata

        top = int(np.ceil(len(values) * 2 / 3)) if top is None else top
        check_number("top", top, 1, len(values), whole=True)
        return np.asarray(np.maximum(rankdata(values, "min", axis=0) - (len(values) - top), 1), dtype=np.float64)
    if method == "clr":
        logs = np.log(values + default_pseudocount(study, pseudocount))
        return np.asarray(logs - logs.mean(axis=0))
    sizes = size_factors(study, "positive_counts" if study.is_counts else "total").to_numpy()
    values /= sizes
    if method == "log":
        return np.asarray(np.log(values + default_pseudocount(study, pseudocount)))
    study.require_counts(f"The {method} transform")
    return _anscombe(values, sizes) if method == "anscombe" else _stabilised(values)


def _anscombe(values: Floats, sizes: Floats) -> Floats:
    """With each feature's negative binomial exponent, from its moments."""
    means = np.maximum(values.mean(axis=1, keepdims=True), 1e-9)
    excess = values.var(axis=1, ddof=min(1, len(sizes) - 1), keepdims=True) - means * np.mean(1 / sizes)
    exponents = 1 / np.clip(excess / means**2, 1e-6, None)
    large = np.maximum(exponents, 2)
    roots = np.sqrt(large - 0.5) * np.arcsinh(np.sqrt((values + 3 / 8) / (large - 3 / 4)))
    return np.asarray(np.where(exponents > 2, roots, np.log(values + exponents / 2)))


def _stabilised(values: Floats) -> Floats:
    """The integral of 1 / sd up to each value, where sd is a local linear fit of log sd on log mean."""
    seen = values.any(axis=1)
    means = values[seen].mean(axis=1)
    x, y = np.log(means), np.log(np.maximum(values[seen].var(axis=1, ddof=min(1, values.shape[1] - 1)), means / 4)) / 2
    grid = np.linspace(np.log(min(means.min(), 1) / 100), np.log(values.max()), 400)
    places = np.clip(grid, x.min(), x.max())

    def local_fit(place: float) -> tuple[float, float]:
        reach = np.quantile(np.abs(x - place), 0.3) + 0.5
        weights = np.exp(-2 * ((x - place) / reach) ** 2)
        centre, level = np.average(x, weights=weights), np.average(y, weights=weights)
        slope = np.clip(
            (weights @ ((x - centre) * (y - level)) + 0.75e-3) / (weights @ (x - centre) ** 2 + 1e-3), 0.5, 1
        )
        return level + slope * (place - centre), slope

    levels, slopes = np.array([local_fit(place) for place in places]).T
    # Below the rarest feature the counts are Poisson; above the commonest the last slope goes on.
    rates = np.exp(grid - levels - np.where(grid < places, 0.5, slopes) * (grid - places))
    integral = 2 * rates[0] + np.append(0, np.cumsum((rates[1:] + rates[:-1]) / 2 * np.diff(grid)))
    return np.asarray(np.interp(values, np.append(0, np.exp(grid)), np.append(0, integral)))
