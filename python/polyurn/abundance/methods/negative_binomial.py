"""Negative binomial regression with shrunken dispersions and quasi-likelihood F tests."""

from dataclasses import dataclass

import numpy as np

from polyurn import _core
from polyurn.abundance.effects import visible_fractions
from polyurn.abundance.estimates import Answers, Estimates, Shift
from polyurn.abundance.method import Fit, Method
from polyurn.abundance.methods.glm import quasi_likelihood_tests
from polyurn.abundance.problem import Hypotheses, Problem
from polyurn.abundance.unequal_variance import Residuals
from polyurn.base.arrays import Floats
from polyurn.base.running import Run
from polyurn.stats.shrinkage import normal_prior, softmax, trend_basis

# The likelihood of ln α is measured at these points, and interpolated to this many between two of them.
_LN_DISPERSIONS = np.arange(-11.0, 6.1)
_FINER = 3
# The prior for ln α is never narrower than this. A judgement, near the 0.5 of Love et al. (2014).
_LEAST_PRIOR_SD = 0.6


@dataclass(frozen=True, kw_only=True)
class NegativeBinomial(Method):
    """A negative binomial regression. For feature i in sample j, with Firth's penalty:

        ln μᵢⱼ = offsetⱼ + xⱼᵀ βᵢ,    var yᵢⱼ = φᵢ (μᵢⱼ + αᵢ μᵢⱼ²),    ln αᵢ ~ N(a trend in abundance, s²).

    The likelihood ratio is divided by the quasi-likelihood scale φ and the allowance for unequal variances, and
    referred to an F distribution. A few large counts rule both the ratio and the scale. So the F has the degrees of
    freedom that the residuals' fourth powers leave, plus those of the dispersion's prior.
    """

    name = "negative_binomial"

    @property
    def description(self) -> str:
        return "a negative binomial regression"

    def fit(self, problem: Problem, hypotheses: Hypotheses, run: Run) -> tuple[Fit, Estimates]:
        regression = problem.regression()
        ln_likelihoods = _core.dispersion_likelihoods(regression, np.exp(_LN_DISPERSIONS).tolist(), run)
        dispersions, prior_df = _shrunken_dispersions(ln_likelihoods, problem.mean_counts)
        fitted = _core.glm_fit(regression, dispersions.tolist(), run)
        fit = NegativeBinomialFit(
            self,
            Shift(*fitted["shift"]),
            fitted["coefficients"],
            dispersions,
            _quasi_scales(fitted["pearson"], dispersions, *problem.matrix.shape),
            prior_df,
            Residuals.of_core(problem.matrix, fitted["clusters"], fitted["residuals"]),
        )
        return fit, fit.test(problem, hypotheses, run)


@dataclass(frozen=True, eq=False)
class NegativeBinomialFit(Fit):
    """Each feature's β, α and φ, with the weight of α's prior in degrees of freedom."""

    coefficients: Floats
    dispersions: Floats
    scales: Floats
    prior_df: float
    residuals: Residuals

    def test(self, problem: Problem, hypotheses: Hypotheses, run: Run) -> Estimates:
        regression, dispersions = problem.regression(), self.dispersions.tolist()
        inflations = [self.residuals.inflation(rows, self.coefficients) for rows in hypotheses.matrices]
        factors = np.column_stack([one.factor for one in inflations])
        residual_df = len(problem.matrix) - problem.matrix.shape[1]
        df = np.column_stack([one.df(residual_df, mind_tails=True) for one in inflations]) + self.prior_df
        contrasts = len(hypotheses.contrasts)

        def answers(centred: bool) -> Answers:
            shift = self.shift if centred else Shift.none(problem)
            ratios = _core.glm_tests(regression, dispersions, self.coefficients, shift, hypotheses.matrices, run)
            values, no_variance = ratios["value"][:, :contrasts], np.zeros((len(self.dispersions), 1))
            visible = visible_fractions(problem, hypotheses.contrast_rows, values, self.coefficients, no_variance)
            tests = quasi_likelihood_tests(ratios, hypotheses, self.scales * factors, df)
            return Answers.of_tests(tests, hypotheses, visible)

        columns = {"overdispersion": self.dispersions[:, None], "variance_ratio": factors[:, :contrasts]}
        return Estimates.of(problem, answers, columns)


def _shrunken_dispersions(ln_likelihoods: Floats, abundances: Floats) -> tuple[Floats, float]:
    """Each feature's exp E(ln α | counts), and the prior's degrees of freedom, 2 / s²."""
    grid = np.linspace(_LN_DISPERSIONS[0], _LN_DISPERSIONS[-1], (len(_LN_DISPERSIONS) - 1) * _FINER + 1)
    interpolated = (ln_likelihoods - ln_likelihoods.max(axis=1, keepdims=True)) @ _spline_weights(grid).T
    ln_prior = normal_prior(interpolated, grid, trend_basis(abundances), _LEAST_PRIOR_SD)
    prior_variance = -((grid[1] - grid[0]) ** 2) / np.diff(ln_prior[0, :3], 2)[0]
    return np.exp(softmax(interpolated + ln_prior) @ grid), float(2 / prior_variance)


def _spline_weights(grid: Floats) -> Floats:
    """Grid × `_LN_DISPERSIONS`: a natural cubic spline. Importing SciPy's takes longer than most fits."""

    def basis(at: Floats) -> Floats:
        return np.column_stack([np.abs(at[:, None] - _LN_DISPERSIONS) ** 3, np.ones(len(at)), at])

    known = basis(_LN_DISPERSIONS)
    system = np.vstack([known, np.pad(known[:, -2:].T, ((0, 0), (0, 2)))])
    return np.asarray(basis(grid) @ np.linalg.inv(system)[:, :-2])


def _quasi_scales(pearson: Floats, dispersions: Floats, samples: int, coefficients: int) -> Floats:
    """Each feature's mean squared Pearson residual, but no less than 1 or than the median feature's.

    Where tails are heavier than a gamma's, a feature that happens to lack large counts understates its variance.
    """
    own = pearson / (samples - coefficients)
    # Large counts raise their own fitted mean. In groups of n, that divides the expected scale by 1 + α / n.
    unbiased = own[:, 0] * (1 + dispersions * coefficients / samples)
    return np.maximum(own, max(float(np.median(unbiased)), 1))
