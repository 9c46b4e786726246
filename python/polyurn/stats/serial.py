"""The variance of linear estimates in a few series that wander, as an autoregression of order one under noise.

Two samples of a series have the correlation Rjk = (1 − g) φ^|j − k|, and an estimate wᵀ y has the variance σ² wᵀ R w.
A short series says little about φ, and the variance rises steeply with it. So each response's variance is averaged
over its posterior of φ, from the restricted likelihood and a prior that is fitted to all responses. They also share
the fraction g that is noise.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from polyurn.base.arrays import Floats, Indices
from polyurn.stats.shrinkage import mixture_weights, softmax

_CORRELATIONS, _NOISE_FRACTIONS = (0, 0.2, 0.4, 0.6, 0.75, 0.87, 0.97), (0, 0.2, 0.4, 0.6)
# A real effect is seldom the same in every series, and the differences would pass for slow wandering. So they may
# have a variance of their own, this many times the estimate's. A judgement.
_UNEVENNESS = 5
# Wandering also mimics such differences, so the prior of each φ with them loses this many responses. Without that, a
# phase placed at random in real series gave a false list in 15% of runs.
_DOUBTED_RESPONSES = 3


@dataclass(frozen=True, eq=False)
class Autoregression:
    """Samples of variance 1, of which the fraction `noise` is their own. `order` lists them by series and time."""

    series: Indices
    order: Indices
    correlation: float
    noise: float = 0

    @property
    def neighbors(self) -> tuple[Indices, Indices]:
        """The samples that have a successor in their series, and those successors."""
        same = self.series[self.order[:-1]] == self.series[self.order[1:]]
        return self.order[:-1][same], self.order[1:][same]

    def variances(self, weights: Floats) -> Floats:
        """The variance of the sum of the samples by each column of weights."""
        (earlier, later), effects = self.neighbors, weights.copy()
        # A sample's innovation reaches all later ones too.
        for one, following in zip(earlier[::-1], later[::-1], strict=True):
            effects[one] += self.correlation * effects[following]
        innovations = np.ones(len(weights))
        innovations[later] = 1 - self.correlation**2
        return np.asarray((1 - self.noise) * innovations @ effects**2 + self.noise * (weights**2).sum(axis=0))

    @property
    def prediction_variances(self) -> Floats:
        """Of each sample, given the earlier ones. Their product is the determinant of the covariance."""
        variances = np.ones(len(self.series))
        for one, following in zip(*self.neighbors, strict=True):
            unexplained = self.noise * (1 - self.noise / variances[one])
            variances[following] = 1 - self.correlation**2 * (1 - self.noise - unexplained)
        return variances

    def whitened(self, values: Floats) -> Floats:
        """Each sample's standardised error of prediction, by Kalman's filter."""
        variances, errors = self.prediction_variances, values.astype(np.float64)
        for one, following in zip(*self.neighbors, strict=True):
            errors[following] -= self.correlation * (values[one] - self.noise / variances[one] * errors[one])
        return np.asarray((errors.T / np.sqrt(variances)).T)


class SerialVariance(NamedTuple):
    """For each response: the mean variance of the estimates, and its degrees of freedom."""

    variances: Floats
    df: Floats


class SeriesModel(NamedTuple):
    """Each matrix has a row for each sample, and all but the `responses` have orthonormal columns.

    Attributes:
        fitted: Spans the model.
        weights: The w of each estimate.
        differences: Spans what the series' own effects would add to the model.
    """

    responses: Floats
    fitted: Floats
    weights: Floats
    differences: Floats

    @property
    def df(self) -> int:
        return len(self.fitted) - len(self.fitted.T)

    def fits(self, process: Autoregression) -> Floats:
        """The restricted log likelihoods and the estimates' variances × without and with differences × responses."""
        model, triangle = np.linalg.qr(process.whitened(self.fitted))
        residuals, apart = (
            one - model @ (model.T @ one) for one in map(process.whitened, (self.responses, self.differences))
        )
        variance = process.variances(self.weights).mean()
        directions, lengths, _ = np.linalg.svd(apart, full_matrices=False)
        excesses = np.outer([0, _UNEVENNESS * variance], lengths**2)
        squares = (residuals**2).sum(axis=0) - excesses / (1 + excesses) @ (directions.T @ residuals) ** 2
        scales = np.maximum(squares, 1e-12) / self.df
        ln_determinants = np.log1p(excesses).sum(axis=1, keepdims=True)
        ln_determinants += np.log(process.prediction_variances).sum() + 2 * np.log(np.abs(np.diag(triangle))).sum()
        return np.array([-(ln_determinants + self.df * np.log(scales)) / 2, scales * variance])


class _Posterior(NamedTuple):
    """At one fraction of noise. The matrices are responses × each φ without differences, and then with them."""

    ln_evidence: float
    probabilities: Floats
    variances: Floats

    @classmethod
    def of(cls, model: SeriesModel, series: Indices, order: Indices, noise: float) -> Self:
        fits = [model.fits(Autoregression(series, order, correlation, noise)) for correlation in _CORRELATIONS]
        ln_likelihoods, variances = np.transpose(fits, (1, 3, 2, 0)).reshape(2, -1, 2 * len(fits))
        imagined = np.repeat([1 / len(fits), -_DOUBTED_RESPONSES], len(fits))
        ln_joint = ln_likelihoods + np.log(mixture_weights(softmax(ln_likelihoods), imagined) + 1e-300)
        return cls(np.logaddexp.reduce(ln_joint, axis=1).sum(), softmax(ln_joint), variances)


def serial_variance(model: SeriesModel, series: Indices, order: Indices) -> SerialVariance:
    posteriors = (_Posterior.of(model, series, order, noise) for noise in _NOISE_FRACTIONS)
    _, probabilities, variances = max(posteriors, key=lambda one: one.ln_evidence)
    # A precision with ν degrees of freedom has the squared coefficient of variation 2 / ν.
    precisions = (probabilities / variances).sum(axis=1)
    spread = (probabilities / variances**2).sum(axis=1) / precisions**2 - 1
    return SerialVariance(1 / precisions, 1 / (1 / model.df + spread / 2))
