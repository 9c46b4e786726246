"""The Poisson-lognormal model of a study."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from polyurn import _core
from polyurn.abundance.effects import visible_shares
from polyurn.abundance.problem import Answers, Estimates, Method, Problem, Regression
from polyurn.abundance.unequal_variance import Inflation, Residuals, lies_between_units
from polyurn.abundance.units import within_rank
from polyurn.base.arrays import Floats
from polyurn.base.errors import ConvergenceWarning, counted, warn
from polyurn.base.running import Run
from polyurn.stats.convergence import GREATEST_R_HAT
from polyurn.stats.tails import ln_f_tails, t_quantiles

Prior: TypeAlias = Literal["trend", "poisson", "common", "flat", "gamma", "inverse_gamma", "lognormal"]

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
        inflations = [self._inflation(problem, fit, rows) for rows in [*contrasts[:, None], *joint]]
        ranks = [1] * len(contrasts) + [len(rows) for rows in joint]

        def answers(centred: bool) -> Answers:
            own = fit["centred"] if centred else fit["uncentred"]
            visible = visible_shares(problem, contrasts, own["mean"], fit["coefficients"], fit["variance"])
            return _widened(Answers(**own, visible=visible), inflations, ranks, _residual_degrees(problem))

        columns = {"overdispersion": overdispersion_of(fit["variance"]), "ess": fit["ess"], "r_hat": fit["r_hat"]}
        no_ratio = np.full(len(fit["ess"]), np.nan)
        ratios = [no_ratio if one is None else one.factor for one in inflations[: len(contrasts)]]
        columns["variance_ratio"] = np.column_stack(ratios)
        if problem.units is not None:
            columns["unit_correlation"] = fit["unit_share"]
        return replace(
            Estimates.of(problem, answers, fit["shift"], replace(self, lengths=fit["lengths"])),
            columns=columns,
            poor=self.poorly_mixed(fit["ess"], fit["r_hat"]),
            hyperparameters=fit["hyperparameters"],
        )

    def _inflation(self, problem: Problem, fit: "_core.PoissonLognormalFit", rows: Floats) -> Inflation | None:
        """The other priors are the paper's models of the variance, and stay as it has them."""
        units = problem.units
        if self.prior != "trend" or (units is not None and not lies_between_units(problem.matrix, rows, units)):
            return None
        residuals = Residuals.of_core(problem.matrix, fit["clusters"], fit["residuals"], of_units=units is not None)
        return residuals.inflation(rows, fit["coefficients"])

    def poorly_mixed(self, ess: Floats, r_hat: Floats) -> np.ndarray:
        """Where the chains mixed poorly, with a warning if they did anywhere."""
        poor = ~((ess >= POOR_ESS_SHARE * self.ess) & (r_hat <= GREATEST_R_HAT))
        if poor.any():
            warn(
                f"The chains of {counted(int(poor.any(axis=1).sum()), 'feature')} mixed poorly; see the columns ess, "
                "r_hat and note. Fit fewer coefficients, test only commoner features (min_prevalence=), or raise ess=.",
                ConvergenceWarning,
            )
        return np.asarray(poor)


def _residual_degrees(problem: Problem) -> int:
    """Those of the samples, or of the comparison between units."""
    samples, width = len(problem.offsets), len(problem.design.names)
    if problem.units is None:
        return samples - width
    return int(problem.units.max()) + 1 - width + within_rank(problem.design.matrix, problem.units)


def _widened(answers: Answers, inflations: Sequence[Inflation | None], ranks: Sequence[int], degrees: int) -> Answers:
    """The answers with each test's variance inflated. A p-value is read as that of an F statistic, which is divided."""
    from scipy.special import betaincinv

    mean, sd, lower, upper = answers.mean, answers.sd.copy(), answers.lower.copy(), answers.upper.copy()
    ln_p_values = np.hstack([answers.ln_p_value, answers.ln_joint_p_value])
    for column, (inflation, rank) in enumerate(zip(inflations, ranks, strict=True)):
        if inflation is None or not (changed := np.abs(inflation.factor - 1) > 1e-4).any():
            continue
        cells, factors, own_degrees = (changed, column), inflation.factor[changed], inflation.degrees(degrees)[changed]
        unexplained = betaincinv(degrees / 2, rank / 2, np.exp(np.maximum(ln_p_values[cells], -700)))
        statistics = degrees * (1 / np.maximum(unexplained, 1e-300) - 1)
        ln_p_values[cells] = ln_f_tails(statistics / factors, rank, own_degrees)
        if column < mean.shape[1]:
            sd[cells] *= np.sqrt(factors)
            stretch = np.sqrt(factors) * t_quantiles(own_degrees) / t_quantiles(degrees)
            for ends in (lower, upper):
                ends[cells] = mean[cells] + stretch * (ends[cells] - mean[cells])
    singles, joint = np.hsplit(ln_p_values, [mean.shape[1]])
    return Answers(mean, sd, lower, upper, singles, joint, answers.visible)


def overdispersion_of(variance: Floats) -> Floats:
    """φ from σ²."""
    return np.expm1(np.minimum(variance, 700))
