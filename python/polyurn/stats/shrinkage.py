"""Empirical Bayes priors that follow the features' abundance, for the methods that do not sample."""

import numpy as np

from polyurn.base.arrays import Floats, doubled_midranks

# A trend gets one coefficient for this many features, up to a quartic. Both are judgements.
_FEATURES_A_COEFFICIENT = 30
_HIGHEST_DEGREE = 4
# This is added to the sum of squares around a trend, so that the prior stays wide where features are few. It is a
# judgement: two imagined features that lie 2 from the trend on the log scale.
_IMAGINED_SQUARES = 8
_EM_STEPS, _MIXTURE_STEPS = 12, 100
# A variance counts as at least this fraction of the median one, so that a constant feature has a finite log.
_LEAST_VARIANCE = 1e-4


def trend_basis(abundances: Floats) -> Floats:
    """Orthonormal polynomials in the rank of abundance: as many as the features can carry."""
    ranks = doubled_midranks(abundances) / len(abundances) - 1
    degree = min(len(ranks) // _FEATURES_A_COEFFICIENT, _HIGHEST_DEGREE, len(np.unique(ranks)) - 1)
    return np.asarray(np.linalg.qr(np.polynomial.legendre.legvander(ranks, degree))[0])


def softmax(ln_weights: Floats) -> Floats:
    """Rows of probabilities from their logs. None is subnormal, which would slow all arithmetic on them."""
    weights = np.exp(np.maximum(ln_weights - ln_weights.max(axis=1, keepdims=True), -80))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def normal_prior(ln_likelihoods: Floats, grid: Floats, basis: Floats, least_sd: float) -> Floats:
    """Features × grid: the log density of θᵢ ~ N(basisᵢ γ, s²), where γ and s² are fitted by EM.

    `ln_likelihoods` has each feature's log likelihood of θ at the points of `grid`.
    """
    ln_prior = np.zeros((1, 1))
    for _ in range(_EM_STEPS):
        posterior = softmax(ln_likelihoods + ln_prior)
        means = posterior @ grid
        trend = basis @ (basis.T @ means)
        expected_squares = posterior @ grid**2 - 2 * trend * means + trend**2
        variance = (expected_squares.sum() + _IMAGINED_SQUARES) / len(means)
        ln_prior = (grid - trend[:, None]) ** 2 / (-2 * max(variance, least_sd**2))
    return ln_prior


def mixture_weights(likelihoods: Floats, imagined: Floats | float = 0) -> Floats:
    """From features × grid: the prior on that grid that is most likely (Kiefer and Wolfowitz 1956).

    `imagined` features are added to each point, or taken from it if negative.
    """
    weights = np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    for _ in range(_MIXTURE_STEPS):
        features = np.maximum(weights * ((1 / (likelihoods @ weights)) @ likelihoods) + imagined, 0)
        weights = features / features.sum()
    return weights


def variance_prior(variances: Floats, df: float, basis: Floats, most_prior_df: float) -> tuple[Floats, float]:
    """The s₀ᵢ² and d₀ of the prior σᵢ² ~ d₀ s₀ᵢ² / χ²(d₀), from sample `variances` with `df` degrees of freedom.

    By the moments of eᵢ = ln sᵢ² − ψ(d / 2) + ln(d / 2), as in section 6.2 of Smyth (2004):

        E eᵢ = ln s₀ᵢ² − ψ(d₀ / 2) + ln(d₀ / 2),    var eᵢ = ψ′(d / 2) + ψ′(d₀ / 2).
    """
    from scipy.special import digamma, polygamma

    floored = np.maximum(variances, _LEAST_VARIANCE * np.median(variances) + 1e-12)
    logs = np.log(floored) - digamma(df / 2) + np.log(df / 2)
    trend = basis @ (basis.T @ logs)
    variance = (((logs - trend) ** 2).sum() + _IMAGINED_SQUARES) / max(len(logs) - basis.shape[1], 1)
    # The trigamma function is inverted by interpolation.
    candidates = np.geomspace(most_prior_df / 2, 0.05, 200)
    half_df = float(np.interp(variance - polygamma(1, df / 2), polygamma(1, candidates), candidates))
    return np.exp(trend + digamma(half_df) - np.log(half_df)), 2 * half_df
