"""One answer from several analyses. Every array of theirs has one row for each, and NaN for what it lacks.

Rubin's rules are for m imputations, or posterior draws, of the same data, and give NaN where any analysis does.
`RandomEffects` is for independent cohorts, and pools those that have an estimate.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from polyurn.base.arrays import Floats
from polyurn.stats.shrinkage import softmax

# P-values of 0 or 1 would have infinite normal scores.
_LEAST_P, _GREATEST_P = 1e-300, 1 - 1e-9
# The values that τ² can take, as multiples of a feature's typical sampling variance: an I² from 0 to 99.9%.
_VARIANCE_RATIOS = np.append(0, np.geomspace(0.05, 1000, 24))
# This many imagined features are spread evenly over those values, so that the prior rules out none, and stays wide
# where features are few. A judgement.
_IMAGINED_FEATURES = 1
_EM_STEPS = 200
_BISECTIONS = 30


@dataclass(frozen=True, eq=False)
class PooledEstimates:
    """`between_fraction` is the part of the variance that the differences between the analyses add."""

    estimate: Floats
    std_error: Floats
    lower: Floats
    upper: Floats
    between_fraction: Floats


def pool_estimates(estimates: Floats, std_errors: Floats, lower: Floats, upper: Floats) -> PooledEstimates:
    """The mean estimate, with the total variance T = W + (1 + 1/m) B (Rubin 1987).

    W is the mean of the squared standard errors, and B the sample variance of the estimates. Each arm of the interval
    is the analyses' mean arm × √(T / W), so it keeps their skew and their allowance for few degrees of freedom. It
    makes no further allowance for B's being estimated from m values.
    """
    mean, within = estimates.mean(axis=0), (std_errors**2).mean(axis=0)
    total = within + _between_variance(estimates)
    low, high = (mean + np.sqrt(total / within) * (end - estimates).mean(axis=0) for end in (lower, upper))
    return PooledEstimates(mean, np.sqrt(total), low, high, 1 - within / total)


def pool_one_sided(p_values: Floats) -> Floats:
    """For a statistic such as F: the normal scores z = Φ⁻¹(1 − p) are pooled, and p = 1 − Φ(z) (Licht 2010)."""
    from scipy.special import ndtr, ndtri

    return np.asarray(ndtr(-_pooled_score(-ndtri(np.clip(p_values, _LEAST_P, _GREATEST_P)))))


def pool_two_sided(p_values: Floats, estimates: Floats) -> Floats:
    """The same with z = ±Φ⁻¹(1 − p/2), signed as the estimate is, so that opposite findings cancel."""
    from scipy.special import ndtr, ndtri

    scores = -ndtri(np.clip(p_values, _LEAST_P, _GREATEST_P) / 2) * np.where(estimates < 0, -1, 1)
    return np.asarray(2 * ndtr(-np.abs(_pooled_score(scores))))


def _pooled_score(scores: Floats) -> Floats:
    """Rubin's rules for normal scores, whose variance within an analysis is 1."""
    return np.asarray(scores.mean(axis=0) / np.sqrt(1 + _between_variance(scores)))


def _between_variance(values: Floats) -> Floats:
    """(1 + 1/m) B."""
    return np.asarray((1 + 1 / len(values)) * values.var(axis=0, ddof=1))


class WeightedMeans(NamedTuple):
    """For each feature, the mean of its estimates with the weights 1 / (se² + τ²), at a known τ².

    `squares` is the weighted sum of squares around the mean, which at τ² = 0 is Cochran's Q. `ln_likelihood` is the
    restricted one of τ², up to a constant.
    """

    mean: Floats
    std_error: Floats
    squares: Floats
    ln_likelihood: Floats

    @classmethod
    def of(cls, estimates: Floats, std_errors: Floats, tau_squared: Floats | float) -> Self:
        weights = 1 / (std_errors**2 + tau_squared)
        total = np.nansum(weights, axis=0)
        mean = np.nansum(weights * estimates, axis=0) / total
        squares = np.nansum(weights * (estimates - mean) ** 2, axis=0)
        return cls(mean, total**-0.5, squares, (np.nansum(np.log(weights), axis=0) - np.log(total) - squares) / 2)


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """A random-effects meta-analysis of many features that share a prior for their heterogeneity. In cohort k,

        yᵢₖ ~ N(μᵢ, seᵢₖ² + τᵢ²),    τᵢ² / sᵢ² ~ G,

    where sᵢ² is the feature's typical sampling variance, and G is fitted to all features' restricted likelihoods. A few
    cohorts say little about one τᵢ², so each answer is the mean over its posterior, and none rests on one value.

    The arrays are features × the values of τ²: each value's posterior probability, and μ's estimate and error at it.
    """

    probabilities: Floats
    taus: Floats
    means: Floats
    std_errors: Floats

    @classmethod
    def of(cls, estimates: Floats, std_errors: Floats) -> Self:
        """Every feature must have estimates from at least two cohorts."""
        grid = np.outer(_VARIANCE_RATIOS, typical_variances(std_errors))
        at_each = [WeightedMeans.of(estimates, std_errors, tau_squared) for tau_squared in grid]
        means, errors, _, ln_likelihoods = (np.column_stack(parts) for parts in zip(*at_each, strict=True))
        return cls(_posterior(ln_likelihoods), np.sqrt(grid.T), means, errors)

    @property
    def estimate(self) -> Floats:
        return self._average(self.means)

    @property
    def std_error(self) -> Floats:
        return np.asarray(np.sqrt(self._average(self.std_errors**2 + (self.means - self.estimate[:, None]) ** 2)))

    @property
    def tau(self) -> Floats:
        return self._average(self.taus)

    @property
    def p_value(self) -> Floats:
        """Twice the probability of the less likely sign of μ."""
        from scipy.special import ndtr

        scores = self.means / self.std_errors
        p_values = 2 * np.minimum(self._average(ndtr(scores)), self._average(ndtr(-scores)))
        return np.asarray(np.clip(p_values, _LEAST_P, 1))

    def quantile(self, probability: float) -> Floats:
        """Of μ. It lies between the least and the greatest of those at each τ², and is found by bisection."""
        from scipy.special import ndtr, ndtri

        each = self.means + ndtri(probability) * self.std_errors
        low, high = each.min(axis=1), each.max(axis=1)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_low = self._average(ndtr((middle[:, None] - self.means) / self.std_errors)) < probability
            low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
        return np.asarray((low + high) / 2)

    def _average(self, values: Floats) -> Floats:
        return np.asarray((self.probabilities * values).sum(axis=1))


def typical_variances(std_errors: Floats) -> Floats:
    """The s² of I² = τ² / (τ² + s²) (Higgins and Thompson 2002)."""
    weights = std_errors**-2.0
    total = np.nansum(weights, axis=0)
    return np.asarray(_between_df(std_errors) * total / (total**2 - np.nansum(weights**2, axis=0)))


def heterogeneity(estimates: Floats, std_errors: Floats) -> tuple[Floats, Floats]:
    """Each feature's own I² = 1 − df / Q, and the p-value of Cochran's Q."""
    from scipy.special import chdtrc

    squares, df = WeightedMeans.of(estimates, std_errors, 0).squares, _between_df(std_errors)
    return 1 - df / np.maximum(squares, df), chdtrc(df, squares)


def _between_df(std_errors: Floats) -> Floats:
    return np.asarray(np.count_nonzero(~np.isnan(std_errors), axis=0) - 1.0)


def _posterior(ln_likelihoods: Floats) -> Floats:
    """Features × grid, under the prior on the grid that EM fits to all of them."""
    likelihoods, points = softmax(ln_likelihoods), ln_likelihoods.shape[1]
    prior = np.full(points, 1 / points)
    for _ in range(_EM_STEPS):
        # `einsum` sums in one order, whatever the number of threads.
        evidence = np.einsum("fg,g->f", likelihoods, prior)
        expected = prior * np.einsum("fg,f->g", likelihoods, 1 / evidence) + _IMAGINED_FEATURES / points
        prior = expected / expected.sum()
    return softmax(ln_likelihoods + np.log(prior))
