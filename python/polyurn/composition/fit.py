"""`pu.fit_dirichlet`: one Dirichlet distribution for all samples."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from polyurn import _core
from polyurn.base.arrays import Floats
from polyurn.base.running import Run
from polyurn.base.text import aligned, shortened
from polyurn.composition.classes import (
    Classes,
    Data,
    DirichletModel,
    MinProportion,
    Zeros,
    as_study,
)
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_Z_95 = 1.959963984540054
# At a precision this many times the greatest depth, the likelihood is the multinomial's, and still rising.
_AS_MULTINOMIAL = 1e4


@dataclass(frozen=True, eq=False, repr=False)
class DirichletFit(Result):
    """A maximum-likelihood fit.

    Attributes:
        table: For each class `alpha`, its `std_error`, a 95% interval, and `mean_share`.
        pooled: The classes that were pooled or dropped, or whose zeros were replaced.
        precision_std_error: Infinite if counts vary no more than multinomial ones do.
        log_likelihood: For counts it includes the multinomial coefficients.
    """

    pooled: pl.DataFrame
    precision_std_error: float
    log_likelihood: float
    _classes: Classes

    @property
    def alpha(self) -> Floats:
        return self.table["alpha"].to_numpy()

    @property
    def precision(self) -> float:
        """The sum of `alpha`: the higher, the more alike the samples."""
        return float(self.alpha.sum())

    @property
    def categories(self) -> list[str]:
        return list(self._classes.names)

    def headline(self) -> str:
        precision = f"precision {self.precision:.4g} ± {self.precision_std_error:.2g}"
        if not np.isfinite(self.precision_std_error):
            precision = "no finite precision: the counts vary no more than multinomial ones"
        return f"Fit to {len(self._classes.values):,} samples: {precision}\n  {self._classes.describe()}"

    def summary(self) -> str:
        top = self.table.sort("alpha", descending=True).head(15).select("feature", "alpha", "std_error", "mean_share")
        rows = [
            [shortened(name, 40), f"{a:.4g}", f"{error or np.inf:.2g}", f"{mean:.1%}"]
            for name, a, error, mean in top.rows()
        ]
        return "\n".join([self.headline(), "", *aligned([["", "alpha", "std. error", "mean proportion"], *rows])])

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, "pooled": self.pooled}

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """The largest classes' proportions in each sample, over the ranges that the fit expects."""
        from polyurn.plot.composition import margins

        return margins(self._classes.proportions, self._classes.names, self.alpha, ax)


@analysis
def fit_dirichlet(
    data: Data | ArrayLike, *, model: DirichletModel = "auto", zeros: Zeros = None, min_proportion: MinProportion = 0
) -> DirichletFit:
    """Fit one Dirichlet distribution to proportions, or one Dirichlet-multinomial to counts.

    A sample's proportions are p ~ Dirichlet(α), and its counts Multinomial(depth, p).
    Uses the fixed point of Minka (2000), finished by Newton steps. Standard errors are from the observed information.

    Args:
        data: A study, or a frame or matrix with one row for each sample.

    >>> fit = fit_dirichlet(np.random.default_rng(0).dirichlet([2, 5, 13], 5000))
    >>> fit.alpha.round().tolist()
    [2.0, 5.0, 13.0]
    """
    study = as_study(data)
    classes = Classes.of(study, model, zeros, min_proportion)
    classes.require_variation("the table")
    fit = _core.dirichlet_fit(classes.for_core(), Run(threads=1))
    alpha, errors, precision_error = fit["alpha"], fit["std_errors"], fit["precision_std_error"]
    if not np.isfinite(precision_error) or (not classes.zeros and alpha.sum() > _AS_MULTINOMIAL * study.depths.max()):
        errors, precision_error = np.full_like(alpha, np.nan), np.inf
    # Wald's interval for log α, short of overflow.
    stretch = np.exp(np.minimum(_Z_95 * errors / alpha, 200))
    columns: dict[str, ArrayLike] = {
        "alpha": alpha,
        "std_error": errors,
        "lower": alpha / stretch,
        "upper": alpha * stretch,
        "mean_share": alpha / alpha.sum(),
    }
    return DirichletFit(
        classes.described(study, columns),
        settings_of("fit_dirichlet", **classes.settings()),
        pooled=classes.changes,
        precision_std_error=precision_error,
        log_likelihood=fit["ln_likelihood"],
        _classes=classes,
    )
