"""The variance of linear estimates in a few series whose errors follow an autoregression of order one.

Inside a series the errors have the correlation Rjk = φ^|j − k|. An estimate wᵀ y then has the variance σ² wᵀ R w, and
with the fitted directions Q, the residuals have the covariance σ² (I − Q Qᵀ) R (I − Q Qᵀ). Fitting so lowers both their
variance and their autocorrelation. Each response gets the φ at which those would be what its own are.
"""

from typing import NamedTuple

import numpy as np

from polyurn.base.arrays import Floats, Indices

_AUTOCORRELATIONS = np.linspace(0, 0.95, 20)
# A response's autocorrelation is shrunk towards the trend, but always counts by this much. A judgement.
_LEAST_OWN_WEIGHT = 0.25


class SerialVariance(NamedTuple):
    """For each response: the mean variance of the estimates, and its degrees of freedom."""

    variances: Floats
    df: Floats


def serial_variance(
    residuals: Floats, fitted: Floats, weights: Floats, series: Indices, trend: Floats
) -> SerialVariance:
    """Samples are in the order of their `series`, and then of time.

    Args:
        residuals: Responses × samples.
        fitted: Q, as samples × directions.
        weights: Samples × estimates.
        trend: Responses × orthonormal columns, which the autocorrelations are expected to follow.
    """
    follows, df = series[1:] == series[:-1], len(series) - fitted.shape[1]
    expected, factors = np.empty((2, len(_AUTOCORRELATIONS)))
    for place, phi in enumerate(_AUTOCORRELATIONS):
        # The residuals' covariance is R − Q Pᵀ − P Qᵀ, with P = R Q − Q (Qᵀ R Q) / 2.
        part = _correlated(fitted, follows, phi)
        part -= fitted @ (fitted.T @ part) / 2
        squares = len(series) - 2 * (fitted * part).sum()
        products = (phi - (fitted[1:] * part[:-1] + part[1:] * fitted[:-1]).sum(axis=1)) @ follows
        variance = (weights * _correlated(weights, follows, phi)).sum() / weights.shape[1]
        expected[place], factors[place] = products / squares, variance / squares

    squares = (residuals**2).sum(axis=1)
    observed = (residuals[:, 1:] * residuals[:, :-1]) @ follows / (squares + 1e-300)
    usual = trend @ (trend.T @ observed)
    # An autocorrelation has the sampling variance 1 / df.
    own_weight = max(1 - 1 / (df * np.mean((observed - usual) ** 2) + 1e-12), _LEAST_OWN_WEIGHT)
    phis = np.interp(usual + own_weight * (observed - usual), np.maximum.accumulate(expected), _AUTOCORRELATIONS)
    return SerialVariance(squares * np.interp(phis, _AUTOCORRELATIONS, factors), df * (1 - phis) / (1 + phis))


def _correlated(values: Floats, follows: np.ndarray, phi: float) -> Floats:
    """R × values, by one pass forwards and one backwards. Importing SciPy's filter takes longer than most fits."""
    forward, backward = values.copy(), values.copy()
    steps = np.flatnonzero(follows)
    for step, back in zip(steps, steps[::-1], strict=True):
        forward[step + 1] += phi * forward[step]
        backward[back] += phi * backward[back + 1]
    return forward + backward - values
