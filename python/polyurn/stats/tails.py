"""Tail probabilities and intervals of t and F statistics. `scipy.special` imports far faster than `scipy.stats`."""

import numpy as np

from polyurn.base.arrays import Floats


def wald_statistics(values: Floats, covariances: Floats) -> Floats:
    """bᵀ V⁻¹ b for each feature, from features × contrasts and features × contrasts × contrasts."""
    return np.asarray((values * np.linalg.solve(covariances, values[..., None])[..., 0]).sum(axis=1))


def ln_f_tails(statistics: Floats, numerator_df: float | Floats, denominator_df: float | Floats) -> Floats:
    """The log p-values of χ²-like statistics whose scale was estimated: each over its df is an F statistic."""
    from scipy.special import fdtrc

    tails = fdtrc(numerator_df, denominator_df, statistics / numerator_df)
    return np.log(np.maximum(tails, np.finfo(np.float64).tiny))


def ln_corrected_f_tails(
    statistics: Floats, rank: float | Floats, df: float | Floats, sphericity: float | Floats
) -> Floats:
    """As `ln_f_tails`, where unequal variances among the contrasts leave the fraction ε of the numerator's df."""
    return ln_f_tails(statistics * sphericity, rank * sphericity, df)


def t_quantiles(df: float | Floats) -> Floats:
    """The 97.5% quantile of Student's t. It is slow to find, and its log is nearly linear in 1 / df."""
    from scipy.special import stdtrit

    reciprocals = np.linspace(1e-9, 1, 200)
    ln_quantiles = np.log(stdtrit(1 / reciprocals, 0.975))
    return np.asarray(np.exp(np.interp(1 / np.asarray(df), reciprocals, ln_quantiles)))
