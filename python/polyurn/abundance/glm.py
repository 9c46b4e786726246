"""Generalised linear models: the negative binomial for counts, and the logistic for presence."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polyurn import _core
from polyurn.abundance.effects import visible_shares
from polyurn.abundance.problem import Answers, Estimates, Method, Problem, Regression, t_answers
from polyurn.abundance.unequal_variance import Residuals
from polyurn.base.arrays import Floats, sparse, sparse_parts
from polyurn.base.running import Run
from polyurn.stats.even_depths import kept_shares
from polyurn.stats.shrinkage import normal_prior, normalized, trend_basis
from polyurn.stats.tails import ln_f_tails

_LN_DISPERSIONS = np.arange(-11.0, 6.1)
# The likelihoods are interpolated to this many points between two of those.
_FINER = 3
_LEAST_PRIOR_SD = 0.6
_KNOWN_SCALE = 1e9


class NegativeBinomial(Method):
    """The likelihood ratio over a quasi-likelihood scale and the variance's inflation, referred to an F distribution.

    A few large counts rule both the ratio and the scale. So the F has the degrees of freedom that the residuals'
    fourth powers leave, plus those of the dispersion's prior.
    """

    def fit(self, problem: Problem, contrasts: Floats, joint: Sequence[Floats], run: Run) -> Estimates:
        regression, hypotheses = problem.regression(), [*contrasts[:, None], *joint]
        coarse = _core.dispersion_likelihoods(regression, np.exp(_LN_DISPERSIONS).tolist(), run)
        dispersions, prior_degrees = _shrunken(coarse, problem.mean_counts)
        fit = _core.glm_tests(regression, dispersions.tolist(), hypotheses, run)
        residual_degrees = len(regression.design) - regression.design.shape[1]
        residuals = Residuals.of_core(regression.design, fit["clusters"], fit["residuals"])
        inflations = [residuals.inflation(rows, fit["coefficients"]) for rows in hypotheses]
        ratios = np.column_stack([one.factor for one in inflations])
        scales = _quasi_scales(fit["pearson"], dispersions, *regression.design.shape) * ratios
        degrees = np.column_stack([one.degrees(residual_degrees, mind_tails=True) for one in inflations])
        degrees += prior_degrees

        def answers(centred: bool) -> Answers:
            own = fit["centred"] if centred else fit["uncentred"]
            values, no_variance = own["value"][:, : len(contrasts)], np.zeros((len(dispersions), 1))
            visible = visible_shares(problem, contrasts, values, fit["coefficients"], no_variance)
            return t_answers(_tests(own, hypotheses, scales, degrees), len(contrasts), visible)

        columns = {"overdispersion": dispersions[:, None], "variance_ratio": ratios[:, : len(contrasts)]}
        return replace(Estimates.of(problem, answers, fit["shift"], self), columns=columns)


class Presence(Method):
    effect = "log2 odds ratio"

    def fit(self, problem: Problem, contrasts: Floats, joint: Sequence[Floats], run: Run) -> Estimates:
        # How presence answers to depth is too uncertain to extrapolate. So where depth follows the design, a cell is
        # the chance that the feature would still be seen at the shallow samples' depth.
        regression, counts, kept = problem.regression(), problem.counts, kept_shares(problem.matrix, problem.offsets)
        chances = 1 - (1 - kept[counts.indices]) ** counts.data
        # The log size is an offset and a covariate, so that its slope has a normal prior around 1 with sd 1.
        sizes = problem.offsets + np.log(kept)
        sizes -= sizes.mean()
        regression = Regression(
            counts=sparse_parts(sparse((chances, counts.indices, counts.indptr), counts.shape)),
            design=np.column_stack([regression.design, sizes]),
            offsets=sizes,
            centring=regression.centring and regression.centring._replace(probes=_widened(regression.centring.probes)),
        )
        hypotheses = [_widened(rows) for rows in [*contrasts[:, None], *joint]]
        fit = _core.glm_tests(regression, None, hypotheses, run)

        def answers(centred: bool) -> Answers:
            own = fit["centred"] if centred else fit["uncentred"]
            ones = np.ones(own["value"].shape)
            return t_answers(_tests(own, hypotheses, ones, _KNOWN_SCALE * ones), len(contrasts), None)

        shift, covariance = fit["shift"]
        return Estimates.of(problem, answers, (shift[:-1], covariance[:-1, :-1]), self)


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


def _quasi_scales(pearson: Floats, dispersions: Floats, samples: int, coefficients: int) -> Floats:
    """Each feature's mean squared Pearson residual, but no less than 1 or than the median feature's.

    Where tails are heavier than a gamma's, a feature that happens to lack large counts understates its variance.
    """
    own = pearson / (samples - coefficients)
    # Large counts raise their own fitted mean. In groups of n, that divides the expected scale by 1 + α / n.
    unbiased = own[:, 0] * (1 + dispersions * coefficients / samples)
    return np.maximum(own, max(float(np.median(unbiased)), 1))


def _tests(
    fit: "_core.GlmAnswers", hypotheses: Sequence[Floats], scales: Floats, degrees: Floats
) -> list[tuple[Floats, Floats, Floats, Floats]]:
    ln_p_values = ln_f_tails(fit["statistic"] / scales, np.array([len(rows) for rows in hypotheses]), degrees)
    return list(zip(fit["value"].T, np.sqrt(fit["variance"] * scales).T, degrees.T, ln_p_values.T, strict=True))
