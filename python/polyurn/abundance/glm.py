"""Generalised linear models: the negative binomial for counts, and the logistic for presence."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polyurn import _core
from polyurn.abundance.problem import Estimates, Method, Problem, ln_f_tails, t_intervals
from polyurn.abundance.shrinkage import normal_prior, normalized, trend_basis
from polyurn.arrays import Floats
from polyurn.running import Run

_LN_DISPERSIONS = np.arange(-11.0, 6.1)
# The likelihoods are interpolated to this many points between two of those.
_FINER = 3
_LEAST_PRIOR_SD = 0.6
_KNOWN_SCALE = 1e9


class NegativeBinomial(Method):
    def fit(self, problem: Problem, contrasts: Floats, joint: Sequence[Floats], run: Run) -> Estimates:
        regression = problem.regression()
        coarse = _core.dispersion_likelihoods(regression, np.exp(_LN_DISPERSIONS).tolist(), run)
        dispersions, prior_freedom = _shrunken(coarse, problem.mean_counts)
        fit = _core.glm_tests(regression, dispersions.tolist(), [*contrasts[:, None], *joint], run)
        freedom = len(regression.design) - regression.design.shape[1]
        estimates = _estimates(self, fit, joint, np.maximum(fit["scale"], 1), freedom + prior_freedom)
        return replace(estimates, columns={"overdispersion": dispersions[:, None]})


class Presence(Method):
    def fit(self, problem: Problem, contrasts: Floats, joint: Sequence[Floats], run: Run) -> Estimates:
        # The log size is an offset and a covariate, so that its slope has a normal prior around 1 with sd 1.
        regression, sizes = problem.regression(), problem.offsets - problem.offsets.mean()
        regression = replace(
            regression,
            design=np.column_stack([regression.design, sizes]),
            offsets=sizes,
            centring=regression.centring and regression.centring._replace(probes=_widened(regression.centring.probes)),
        )
        fit = _core.glm_tests(regression, None, [_widened(rows) for rows in [*contrasts[:, None], *joint]], run)
        return replace(_estimates(self, fit, joint, 1, _KNOWN_SCALE), shift=fit["shift"][:-1])


def _widened(rows: Floats) -> Floats:
    return np.pad(rows, ((0, 0), (0, 1)))


def _shrunken(coarse: Floats, means: Floats) -> tuple[Floats, float]:
    """Each feature's dispersion under a lognormal prior that follows abundance, and that prior's weight in samples."""
    grid = np.linspace(_LN_DISPERSIONS[0], _LN_DISPERSIONS[-1], (len(_LN_DISPERSIONS) - 1) * _FINER + 1)

    # A natural cubic spline, as one matrix for all features.
    def basis(at: Floats) -> Floats:
        return np.column_stack([np.abs(at[:, None] - _LN_DISPERSIONS) ** 3, np.ones(len(at)), at])

    known = basis(_LN_DISPERSIONS)
    system = np.vstack([known, np.pad(known[:, -2:].T, ((0, 0), (0, 2)))])
    likelihoods = (coarse - coarse.max(axis=1, keepdims=True)) @ (basis(grid) @ np.linalg.inv(system)[:, :-2]).T
    ln_prior = normal_prior(likelihoods, grid, trend_basis(means), _LEAST_PRIOR_SD)
    prior_variance = -((grid[1] - grid[0]) ** 2) / np.diff(ln_prior[0, :3], 2)[0]
    return np.exp(normalized(likelihoods + ln_prior) @ grid), 2 / prior_variance


def _estimates(
    method: Method, fit: "_core.GlmTests", joint: Sequence[Floats], scales: Floats | float, freedom: float
) -> Estimates:
    singles = fit["value"].shape[1] - len(joint)
    ln_p_values = ln_f_tails(
        fit["statistic"] / scales, np.array([1] * singles + [len(rows) for rows in joint]), freedom
    )
    mean, sd = fit["value"][:, :singles], np.sqrt(fit["variance"] * scales)[:, :singles]
    interval = t_intervals(mean, sd, freedom)
    return Estimates(mean, sd, *interval, ln_p_values[:, :singles], ln_p_values[:, singles:], fit["shift"], method)
