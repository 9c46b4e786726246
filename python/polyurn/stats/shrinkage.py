"""Empirical Bayes priors that follow the features' abundance, for the methods that do not sample."""

import numpy as np

from polyurn.base.arrays import Floats, doubled_midranks

_FEATURES_A_COEFFICIENT = 30
_HIGHEST_DEGREE = 4


def trend_basis(abundances: Floats) -> Floats:
    """Orthonormal polynomials in the rank of abundance: as many as the features can carry."""
    ranks = doubled_midranks(abundances) / len(abundances) - 1
    degree = min(len(ranks) // _FEATURES_A_COEFFICIENT, _HIGHEST_DEGREE, len(np.unique(ranks)) - 1)
    return np.asarray(np.linalg.qr(np.polynomial.legendre.legvander(ranks, degree))[0])


def normalized(ln_weights: Floats) -> Floats:
    """Rows of probabilities from their logs."""
    weights = np.exp(np.maximum(ln_weights - ln_weights.max(axis=1, keepdims=True), -80))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def normal_prior(ln_likelihoods: Floats, grid: Floats, basis: Floats, least_sd: float) -> Floats:
    """Features × grid: the log of a normal prior whose mean follows `basis`, fitted by EM."""
    ln_prior = np.zeros((1, 1))
    for _ in range(12):
        posterior = normalized(ln_likelihoods + ln_prior)
        means = posterior @ grid
        trend = basis @ (basis.T @ means)
        # A few imagined features far from the trend keep the prior wide where real ones are few.
        variance = ((posterior @ grid**2 - 2 * trend * means + trend**2).sum() + 8) / len(means)
        ln_prior = (grid - trend[:, None]) ** 2 / (-2 * max(variance, least_sd**2))
    return ln_prior


def variance_prior(variances: Floats, freedom: int, basis: Floats, most_freedom: float) -> tuple[Floats, float]:
    """The scales and the degrees of freedom of an inverse-χ² prior, by the moments of the logs (Smyth 2004)."""
    from scipy.special import digamma, polygamma

    logs = (
        np.log(np.maximum(variances, 1e-4 * np.median(variances) + 1e-12)) - digamma(freedom / 2) + np.log(freedom / 2)
    )
    trend = basis @ (basis.T @ logs)
    excess = (((logs - trend) ** 2).sum() + 8) / max(len(logs) - basis.shape[1], 1) - polygamma(1, freedom / 2)
    halves = np.geomspace(most_freedom / 2, 0.05, 200)
    half = float(np.interp(excess, polygamma(1, halves), halves))
    return np.exp(trend + digamma(half) - np.log(half)), 2 * half
