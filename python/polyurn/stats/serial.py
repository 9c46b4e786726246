"""The variance of linear estimates in a few series whose errors follow an autoregression of order one.

Inside a series the errors have the correlation Rjk = φ^|j − k|, and an estimate wᵀ y has the variance σ² wᵀ R w. A
short series says little about φ, and the variance rises steeply with it. So each response's variance is averaged over
its posterior of φ, from the restricted likelihood and a prior that is fitted to all responses.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polyurn.base.arrays import Floats, Indices
from polyurn.stats.shrinkage import mixture_weights, softmax

_CORRELATIONS = (0, 0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.87, 0.93, 0.98)
# A real effect is seldom the same in every series, and the differences would pass for slow wandering. So they may
# have a variance of their own, this many times the estimate's. A judgement.
_UNEVENNESS = 5
# Wandering also mimics such differences, so the prior of each φ with them loses this many responses. Without that, a
# phase placed at random in real series gave a false list in 15% of runs.
_DOUBTED_RESPONSES = 3


@dataclass(frozen=True, eq=False)
class Autoregression:
    """`order` lists the samples by their `series`, and then by time."""

    series: Indices
    order: Indices
    correlation: float

    @property
    def neighbors(self) -> tuple[Indices, Indices]:
        """The samples that have a successor in their series, and those successors."""
        same = self.series[self.order[:-1]] == self.series[self.order[1:]]
        return self.order[:-1][same], self.order[1:][same]

    def variances(self, weights: Floats) -> Floats:
        """For each column of weights, the variance of that sum of samples which each have the variance 1."""
        (earlier, later), effects = self.neighbors, weights.copy()
        # A sample's innovation reaches all later ones too.
        for one, following in zip(earlier[::-1], later[::-1], strict=True):
            effects[one] += self.correlation * effects[following]
        innovations = np.ones(len(weights))
        innovations[later] = 1 - self.correlation**2
        return np.asarray(innovations @ np.square(effects))

    def whitened(self, values: Floats) -> Floats:
        """The transform of Prais and Winsten (1954), after which samples are independent with the variance 1 − φ²."""
        earlier, later = self.neighbors
        whitened = values * np.sqrt(1 - self.correlation**2)
        whitened[later] = values[later] - self.correlation * values[earlier]
        return np.asarray(whitened)


class SerialVariance(NamedTuple):
    """For each response: the mean variance of the estimates, and its degrees of freedom."""

    variances: Floats
    df: Floats


def serial_variance(
    responses: Floats, fitted: Floats, weights: Floats, differences: Floats, series: Indices, order: Indices
) -> SerialVariance:
    """All four matrices have a row for each sample, and the last three have orthonormal columns.

    Args:
        fitted: Spans the model.
        weights: The w of each estimate.
        differences: Spans what the series' own effects would add to the model.
    """
    df, even, uneven = len(series) - fitted.shape[1], [], []
    for correlation in _CORRELATIONS:
        process = Autoregression(series, order, correlation)
        model, triangle = np.linalg.qr(process.whitened(fitted))
        residuals, apart = (one - model @ (model.T @ one) for one in map(process.whitened, (responses, differences)))
        # From here on, variances are in units of a whitened sample's.
        variance = process.variances(weights).mean() / (1 - correlation**2)
        ln_determinant = 2 * np.log(np.abs(np.diag(triangle))).sum() - (series.max() + 1) * np.log(1 - correlation**2)
        directions, lengths, _ = np.linalg.svd(apart, full_matrices=False)
        squares, along = (residuals**2).sum(axis=0), (directions.T @ residuals) ** 2
        for fits, excess in ((even, 0 * lengths), (uneven, _UNEVENNESS * variance * lengths**2)):
            scales = np.maximum(squares - excess / (1 + excess) @ along, 1e-12) / df
            fits.append((-(ln_determinant + np.log1p(excess).sum() + df * np.log(scales)) / 2, scales * variance))

    ln_likelihoods, variances = np.transpose(even + uneven, (1, 2, 0))
    imagined = np.repeat([1 / len(even), -_DOUBTED_RESPONSES], len(even))
    posterior = softmax(ln_likelihoods + np.log(mixture_weights(softmax(ln_likelihoods), imagined) + 1e-300))
    # A precision with ν degrees of freedom has the squared coefficient of variation 2 / ν.
    precisions = (posterior / variances).sum(axis=1)
    spread = (posterior / variances**2).sum(axis=1) / precisions**2 - 1
    return SerialVariance(1 / precisions, 1 / (1 / df + spread / 2))
