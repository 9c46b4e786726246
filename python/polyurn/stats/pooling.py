"""Rubin's rules: one answer from the same analysis of m imputations, or posterior draws, of its data.

Every array has one row for each of the m analyses. A quantity that any of them lacks is NaN.
"""

from dataclasses import dataclass

import numpy as np

from polyurn.base.arrays import Floats

# P-values of 0 or 1 would have infinite normal scores.
_LEAST_P, _GREATEST_P = 1e-300, 1 - 1e-9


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
