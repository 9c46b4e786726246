"""The Poisson-lognormal model of a study."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from polyurn import _core
from polyurn.abundance.problem import Estimates, Method, Problem, Regression
from polyurn.arrays import Floats
from polyurn.errors import ConvergenceWarning, counted
from polyurn.running import Run

Prior: TypeAlias = Literal["trend", "poisson", "common", "flat", "gamma", "inverse_gamma", "lognormal"]

POOR_R_HAT = 1.05
# An ESS below this share of the one asked for is poor.
POOR_ESS_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Model:
    """The core's `Model`."""

    regression: Regression
    prior: Prior
    presence_factor: bool
    units: Sequence[int] = ()


@dataclass(frozen=True, eq=False)
class PoissonLognormal(Method):
    """With the `lengths` of an earlier fit's chains, it repeats that fit's draws."""

    prior: Prior = "trend"
    presence_factor: bool = True
    ess: float = 1000
    lengths: list[int] | None = None

    def model(self, problem: Problem) -> Model:
        units = [] if problem.units is None else problem.units.tolist()
        return Model(problem.regression(), self.prior, self.presence_factor, units)

    def fit(self, problem: Problem, contrasts: Floats, joint: Sequence[Floats], run: Run) -> Estimates:
        length = self.lengths or float(self.ess)
        fit = _core.poisson_lognormal_fit(self.model(problem), contrasts, list(joint), length, run)
        columns = {
            "overdispersion": overdispersion_of(fit["variance"])[:, None],
            "ess": fit["ess"],
            "r_hat": fit["r_hat"],
        }
        if problem.units is not None:
            columns["unit_correlation"] = fit["unit_share"][:, None]
        return Estimates(
            *(fit["mean"], fit["sd"], fit["lower"], fit["upper"], fit["ln_p_value"], fit["ln_joint_p_value"]),
            shift=fit["shift"],
            method=replace(self, lengths=fit["lengths"]),
            columns=columns,
            poor=self.poorly_mixed(fit["ess"], fit["r_hat"]),
            hyperparameters=fit["hyperparameters"],
        )

    def poorly_mixed(self, ess: Floats, r_hat: Floats) -> np.ndarray:
        """Where the chains mixed poorly, with a warning if they did anywhere."""
        poor = ~((ess >= POOR_ESS_SHARE * self.ess) & (r_hat <= POOR_R_HAT))
        if poor.any():
            warnings.warn(
                f"The chains of {counted(int(poor.any(axis=1).sum()), 'feature')} mixed poorly; see the columns ess, "
                "r_hat and note. Fit fewer coefficients, test only commoner features (min_prevalence=), or raise ess=.",
                ConvergenceWarning,
                stacklevel=5,
            )
        return np.asarray(poor)


def overdispersion_of(variance: Floats) -> Floats:
    """φ from σ²."""
    return np.expm1(np.minimum(variance, 700))
