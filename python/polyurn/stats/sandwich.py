"""Cluster-robust variances of linear estimates, with the small-sample corrections of Bell and McCaffrey (2002).

An estimate is wᵀ y, and the working model is y ~ N(X β, σ² V), where V = I + λ Z Zᵀ gives each unit an intercept.
With the residuals r, cluster c has the score sc = wcᵀ rc, and whatever the dependence inside clusters,

    var(wᵀ y) ≈ Σ sc² vc / (vc − hc),    vc = wcᵀ Vcc wc,    hc = wcᵀ Xc (Xᵀ V⁻¹ X)⁻¹ Xcᵀ wc.

The factor makes each term unbiased under the working model, as CR2 does. The degrees of freedom are Satterthwaite's.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polyurn.base.arrays import Floats, Indices, indicator, sums_by

# A cluster that alone decides an estimate leaves no residual, so no score is scaled by more than this. A judgement.
_GREATEST_CORRECTION = 10


class Sandwich(NamedTuple):
    """For each response, the covariance of the estimates; with its degrees of freedom, which the design gives."""

    covariances: Floats
    df: float


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """Generalised least squares on the design `matrix`, at one `variance_ratio` λ for these `units`."""

    matrix: Floats
    units: Indices
    variance_ratio: float

    @functools.cached_property
    def _weighted(self) -> Floats:
        """V⁻¹ X."""
        shrinkages = self.variance_ratio / (1 + self.variance_ratio * np.bincount(self.units))
        return np.asarray(self.matrix - (shrinkages[:, None] * sums_by(self.units, self.matrix))[self.units])

    @functools.cached_property
    def _covariance(self) -> Floats:
        return np.asarray(np.linalg.inv(self.matrix.T @ self._weighted))

    def weights(self, rows: Floats) -> Floats:
        """Samples × rows: the w of each of these contrasts."""
        return np.asarray(self._weighted @ self._covariance @ rows.T)

    def residuals(self, responses: Floats) -> Floats:
        return np.asarray(responses - responses @ self._weighted @ self._covariance @ self.matrix.T)

    def covariance_of(self, weights: Floats) -> Floats:
        """wᵀ V w."""
        sums = sums_by(self.units, weights)
        return np.asarray(weights.T @ weights + self.variance_ratio * sums.T @ sums)

    def sandwich(self, residuals: Floats, weights: Floats, clusters: Indices) -> Sandwich:
        """From responses × samples, and samples × estimates."""
        members = indicator(clusters, clusters.max() + 1)
        cells = np.unique(clusters * (self.units.max() + 1) + self.units, return_index=True, return_inverse=True)
        unit_parts = sums_by(clusters[cells[1]], sums_by(cells[2], weights) ** 2)
        variances = sums_by(clusters, weights**2) + self.variance_ratio * unit_parts
        # Estimates × clusters × coefficients, whose squares add up to hc.
        root = np.linalg.cholesky(self._covariance)
        absorbed = np.array([sums_by(clusters, self.matrix * column[:, None]) @ root for column in weights.T])

        total, lost = variances.sum(axis=1), (absorbed**2).sum(axis=(0, 2))
        corrections = total / np.maximum(total - lost, total / _GREATEST_CORRECTION + 1e-300)
        scores = np.stack([np.asarray((residuals * column) @ members) for column in weights.T], axis=2)
        covariances = np.einsum("fci,c,fcj->fij", scores, corrections, scores)
        dfs = [_satterthwaite(*one, corrections) for one in zip(variances.T, absorbed, strict=True)]
        return Sandwich(covariances, float(np.mean(dfs)))


def _satterthwaite(variances: Floats, absorbed: Floats, corrections: Floats) -> float:
    """tr(Γ)² / tr(Γ²), where Γ = diag(v) − A Aᵀ is the covariance of the corrected scores."""
    variances, absorbed = variances * corrections, absorbed * np.sqrt(corrections)[:, None]
    lost = (absorbed**2).sum(axis=1)
    square = (variances**2).sum() - 2 * variances @ lost + ((absorbed.T @ absorbed) ** 2).sum()
    return max(float((variances - lost).sum() ** 2 / max(square, 1e-300)), 1)
