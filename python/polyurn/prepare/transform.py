"""`pu.transform`: counts on a scale that suits ordination, clustering and heatmaps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

import numpy as np

from polyurn.base.arrays import Floats, require_memory
from polyurn.base.errors import check_number
from polyurn.base.options import Bounds, Option
from polyurn.data.ids import wide_frame
from polyurn.data.study import Study, require_study
from polyurn.prepare.size_factors import size_factors
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Transform: TypeAlias = Literal["proportions", "log", "clr", "anscombe", "vst", "ranks", "presence"]
Pseudocount: TypeAlias = Annotated[float | None, Option(bounds=Bounds(0))]
PresenceThreshold: TypeAlias = Annotated[
    float | None,
    Option("The least value that counts as presence; by default 2 reads, or any proportion above zero.", Bounds(0)),
]

# The local fit of "vst". These are judgements, and the tests check that the variance comes out near 1.
# Its kernel covers this fraction of the features, and this much more on the scale of the log mean.
_SPAN, _LEAST_BANDWIDTH = 0.3, 0.5
# The slope of log sd on log mean lies between that of Poisson counts and that of a constant coefficient of variation.
_POISSON_SLOPE, _STEEPEST_SLOPE = 0.5, 1
# Where the means hardly differ, a slight ridge penalty draws the slope to the middle of those.
_RIDGE, _MIDDLE_SLOPE = 1e-3, 0.75
_GRID_POINTS = 400


@dataclass(frozen=True, eq=False, repr=False)
class Transformed(Result):
    """`table` has a column of feature ids, and then one column for each sample."""

    _values: Floats

    def to_numpy(self) -> Floats:
        """Features × samples."""
        return self._values.copy()

    def headline(self) -> str:
        features, samples = self._values.shape
        return f"{features:,} features × {samples:,} samples, transformed by {self.settings['method']}"

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Each feature's standard deviation against its mean: level where the variance is stable."""
        from polyurn.plot.prepare import mean_sd_plot

        return mean_sd_plot(self._values, self.settings["method"], ax)


@analysis
def transform(
    study: Study,
    method: Transform = "clr",
    *,
    pseudocount: Pseudocount = None,
    threshold: PresenceThreshold = None,
    top: int | None = None,
) -> Transformed:
    """Transform a table for ordination, clustering or a heatmap.

    Args:
        study: The counts. All methods but "anscombe" and "vst" also take proportions.
        method: The transform.
        pseudocount: What "log" and "clr" add first; by default 1, or half the least value of proportions.
        top: How many features of each sample keep their "ranks"; by default two thirds. The others tie at 1.
    """
    values = transformed_values(require_study(study), method, pseudocount, threshold, top)
    return Transformed(wide_frame(study.feature_ids, study.sample_ids, values), settings_of("transform"), values)


def default_pseudocount(study: Study, pseudocount: float | None) -> float:
    if pseudocount is None:
        return 1.0 if study.is_counts else float(study.to_sparse().data.min() / 2)
    check_number("pseudocount", pseudocount, 1e-100)
    return pseudocount


def default_threshold(study: Study, threshold: float | None) -> float:
    if threshold is None:
        return 2 if study.is_counts else 0
    return threshold


def transformed_values(
    study: Study,
    method: Transform,
    pseudocount: float | None = None,
    threshold: float | None = None,
    top: int | None = None,
) -> Floats:
    """Features × samples."""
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
    factors = size_factors(study, "positive_counts" if study.is_counts else "total").to_numpy()
    values /= factors
    if method == "log":
        return np.asarray(np.log(values + default_pseudocount(study, pseudocount)))
    study.require_counts(f"The {method} transform")
    return _anscombe(values, factors) if method == "anscombe" else _stabilised(values)


def _anscombe(values: Floats, factors: Floats) -> Floats:
    """Anscombe (1948), with each feature's negative binomial size parameter k from its moments.

    For k > 2 it is √(k − ½) asinh √((x + ⅜) / (k − ¾)), and otherwise ln(x + k/2).
    """
    means = np.maximum(values.mean(axis=1, keepdims=True), 1e-9)
    beyond_poisson = values.var(axis=1, ddof=min(1, len(factors) - 1), keepdims=True) - means * np.mean(1 / factors)
    k = 1 / np.clip(beyond_poisson / means**2, 1e-6, None)
    large = np.maximum(k, 2)
    roots = np.sqrt(large - 0.5) * np.arcsinh(np.sqrt((values + 3 / 8) / (large - 3 / 4)))
    return np.asarray(np.where(k > 2, roots, np.log(values + k / 2)))


def _stabilised(values: Floats) -> Floats:
    """h(x) = ∫₀ˣ dμ / sd(μ), where log sd is a local linear fit on log μ across features (Anders and Huber 2010)."""
    seen = values[values.any(axis=1)]
    means = seen.mean(axis=1)
    variances = np.maximum(seen.var(axis=1, ddof=min(1, values.shape[1] - 1)), means / 4)
    log_means, log_sds = np.log(means), np.log(variances) / 2
    grid = np.linspace(np.log(min(means.min(), 1) / 100), np.log(values.max()), _GRID_POINTS)
    inside = np.clip(grid, log_means.min(), log_means.max())
    fitted, slopes = np.array([_local_line(log_means, log_sds, point) for point in inside]).T
    # Below the rarest feature the counts are Poisson; above the commonest the last slope goes on.
    slopes = np.where(grid < inside, _POISSON_SLOPE, slopes)
    # On the log scale the integrand is μ / sd. Up to the grid's first point it integrates to twice its value there.
    integrand = np.exp(grid - fitted - slopes * (grid - inside))
    integral = 2 * integrand[0] + np.append(0, np.cumsum((integrand[1:] + integrand[:-1]) / 2 * np.diff(grid)))
    return np.asarray(np.interp(values, np.append(0, np.exp(grid)), np.append(0, integral)))


def _local_line(x: Floats, y: Floats, point: float) -> tuple[float, float]:
    """The value at `point` and the slope of a regression of y on x with Gaussian weights."""
    bandwidth = np.quantile(np.abs(x - point), _SPAN) + _LEAST_BANDWIDTH
    weights = np.exp(-2 * ((x - point) / bandwidth) ** 2)
    x_mean, y_mean = np.average(x, weights=weights), np.average(y, weights=weights)
    products, squares = weights @ ((x - x_mean) * (y - y_mean)), weights @ (x - x_mean) ** 2
    slope = np.clip((products + _RIDGE * _MIDDLE_SLOPE) / (squares + _RIDGE), _POISSON_SLOPE, _STEEPEST_SLOPE)
    return y_mean + slope * (point - x_mean), slope
