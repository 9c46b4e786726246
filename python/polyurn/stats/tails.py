"""Tail probabilities and intervals of t and F statistics."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from polyurn.base.arrays import Floats

if TYPE_CHECKING:
    pass


def wald_statistics(values: Floats, covariances: Floats) -> Floats:
    """From features × rows, and features × rows × rows."""
    return np.asarray((values * np.linalg.solve(covariances, values[..., None])[..., 0]).sum(axis=1))


def ln_f_tails(statistics: Floats, rows: float | Floats, freedom: float | Floats) -> Floats:
    """The log p-values of χ²-like statistics of this many rows, whose scale was estimated."""
    from scipy.special import fdtrc

    return np.log(np.maximum(fdtrc(rows, freedom, statistics / rows), np.finfo(np.float64).tiny))


def t_quantiles(degrees: float | Floats) -> Floats:
    """The 97.5% quantile of Student's t. It is slow to find, and nearly linear in the reciprocal of the degrees."""
    from scipy.special import stdtrit

    reciprocals = np.linspace(1e-9, 1, 200)
    ln_quantiles = np.log(stdtrit(1 / reciprocals, 0.975))
    return np.asarray(np.exp(np.interp(1 / np.asarray(degrees), reciprocals, ln_quantiles)))


def t_intervals(mean: Floats, sd: Floats, degrees: float | Floats) -> tuple[Floats, Floats]:
    half_width = sd * t_quantiles(degrees)
    return mean - half_width, mean + half_width
