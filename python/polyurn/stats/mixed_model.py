"""A linear model with a random intercept and moderated variances, for many responses on one design.

For one feature's responses y, with the design X of p columns and the indicators Z of each sample's unit:

    y = X β + Z u + ε,    ε ~ N(0, σ² I),    u ~ N(0, λ σ² I),    so var y = σ² V with V = I + λ Z Zᵀ.

At each variance ratio λ of a grid, generalised least squares gives

    b = (Xᵀ V⁻¹ X)⁻¹ Xᵀ V⁻¹ y,    RSS = (y − X b)ᵀ V⁻¹ (y − X b),    V⁻¹ = I − Z diag(λ / (1 + λ nₛ)) Zᵀ,

where unit s has nₛ samples. The total variance has the prior (1 + λ) σ² ~ d₀ s₀² / χ²(d₀) of Smyth (2004), so

    s̃² = (d₀ s₀² / (1 + λ) + RSS) / (d₀ + n − p).

Estimates are averaged over each feature's posterior of λ: its restricted likelihood times a normal prior for ln λ
that the features share. Without units the grid is λ = 0 alone, and this is limma's moderated t with a trend.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from polyurn.base.arrays import Floats, Indices, indicator
from polyurn.stats.shrinkage import normal_prior, softmax, trend_basis, variance_prior

# From a correlation of 0.001 within units to one of 0.999.
_LN_VARIANCE_RATIOS = np.arange(-7, 7.1, 0.25)
# The prior for ln λ is never narrower than this. A judgement.
_LEAST_PRIOR_SD = 1
# The most that d₀ can be. A judgement, which keeps the trend from overruling a feature's own samples.
MOST_PRIOR_DF = 5


class Contrast(NamedTuple):
    """For each feature: the estimates of some contrasts, their covariance, and its degrees of freedom."""

    values: Floats
    covariances: Floats
    df: Floats


@dataclass(frozen=True, eq=False)
class MixedModel:
    """The fit, in the coefficients of the orthonormal design Q, where X = Q R.

    Attributes:
        triangle: R.
        least_squares: Features × p: the ordinary least-squares coefficients, Qᵀ y.
        coefficients: Features × p: the posterior mean of b.
        variance_ratios: The grid of λ.
        unscaled_covariances: Grid × p × p: (Qᵀ V⁻¹ Q)⁻¹.
        variances: Features × grid: s̃².
        posterior: Features × grid: the probability of each λ.
        df: d₀ + n − p.
    """

    triangle: Floats
    least_squares: Floats
    coefficients: Floats
    variance_ratios: Floats
    unscaled_covariances: Floats
    variances: Floats
    posterior: Floats
    df: float

    @classmethod
    def of(
        cls,
        responses: Floats,
        matrix: Floats,
        units: Indices | None,
        abundances: Floats,
        most_prior_df: float = MOST_PRIOR_DF,
    ) -> tuple[Self, Floats]:
        """The fit to features × samples, and its least-squares residuals. The priors follow the `abundances`."""
        orthonormal, triangle = np.linalg.qr(matrix)
        least_squares = responses @ orthonormal
        residuals = responses - least_squares @ orthonormal.T
        residual_squares, residual_df = np.einsum("ij,ij->i", residuals, residuals), len(matrix) - matrix.shape[1]
        trend = trend_basis(abundances)
        prior_variances, prior_df = variance_prior(residual_squares / residual_df, residual_df, trend, most_prior_df)
        df = residual_df + prior_df

        ratios = np.zeros(1) if units is None else np.exp(_LN_VARIANCE_RATIOS)
        grid = _Grid(orthonormal, residuals, np.zeros(len(matrix), dtype=np.intp) if units is None else units, ratios)
        prior_squares = prior_df * prior_variances[:, None] / (1 + ratios)
        variances = (prior_squares + np.maximum(residual_squares[:, None] - grid.explained_squares(), 0)) / df

        posterior = np.ones((len(responses), 1))
        if units is not None:
            ln_likelihoods = (prior_df * np.log(prior_squares) - df * np.log(variances) - grid.ln_determinants()) / 2
            ln_likelihoods -= ln_likelihoods.max(axis=1, keepdims=True)
            ln_prior = normal_prior(ln_likelihoods, _LN_VARIANCE_RATIOS, trend, _LEAST_PRIOR_SD)
            posterior = softmax(ln_likelihoods + ln_prior)
        coefficients = least_squares + grid.mean_corrections(posterior)
        return cls(triangle, least_squares, coefficients, ratios, grid.covariances, variances, posterior, df), residuals

    @property
    def unit_correlations(self) -> Floats:
        """The posterior mean of λ / (1 + λ), the correlation of two samples of one unit."""
        return np.asarray(self.posterior @ (self.variance_ratios / (1 + self.variance_ratios)))

    def orthonormal_rows(self, rows: Floats) -> Floats:
        """Contrasts of β as contrasts of Q's coefficients: L R⁻¹."""
        return np.asarray(np.linalg.solve(self.triangle.T, rows.T).T)

    def contrast(self, rows: Floats) -> Contrast:
        """The covariance is the inverse of the posterior mean of the precision.

        The degrees of freedom are Satterthwaite's, 2 E(w)² / var(w), where w is the precision's geometric mean over
        the contrasts. Both σ² and λ add to its variance.
        """
        rows = self.orthonormal_rows(rows)
        unscaled_precisions = np.linalg.inv(rows @ self.unscaled_covariances @ rows.T)
        precisions = np.exp(np.linalg.slogdet(unscaled_precisions)[1] / len(rows)) / self.variances
        mean = (self.posterior * precisions).sum(axis=1)
        mean_square = (self.posterior * precisions**2).sum(axis=1) * (1 + 2 / self.df)
        covariances = np.linalg.inv(np.tensordot(self.posterior / self.variances, unscaled_precisions, 1))
        return Contrast(self.coefficients @ rows.T, covariances, 2 / (mean_square / mean**2 - 1))


class _Grid:
    """Generalised least squares at each λ, as corrections to the ordinary fit, so that no large sums cancel."""

    def __init__(self, orthonormal: Floats, residuals: Floats, units: Indices, ratios: Floats) -> None:
        members, self.sizes, self.ratios = indicator(units, units.max() + 1), np.bincount(units), ratios
        # Zᵀ Q, and each feature's Zᵀ r.
        self.design_sums, self.residual_sums = members.T @ orthonormal, residuals @ members
        # Grid × units: the diagonal in V⁻¹.
        self.shrinkages = ratios[:, None] / (1 + ratios[:, None] * self.sizes)
        identity = np.eye(orthonormal.shape[1])
        self.covariances = np.linalg.inv(
            [identity - self.design_sums.T * shrinkage @ self.design_sums for shrinkage in self.shrinkages]
        )

    def _scores(self, place: int) -> Floats:
        """Features × p: Qᵀ V⁻¹ r at one λ."""
        return np.asarray(-self.residual_sums @ (self.design_sums * self.shrinkages[place][:, None]))

    def explained_squares(self) -> Floats:
        """Features × grid: by how much RSS falls below that of ordinary least squares."""
        explained = np.asarray(self.residual_sums**2 @ self.shrinkages.T)
        for place, covariance in enumerate(self.covariances):
            scores = self._scores(place)
            explained[:, place] += np.einsum("ij,ij->i", scores @ covariance, scores)
        return explained

    def ln_determinants(self) -> Floats:
        """ln |V| + ln |Qᵀ V⁻¹ Q|, the part of the restricted likelihood that all features share."""
        ln_v = np.log1p(np.outer(self.ratios, self.sizes)).sum(axis=1)
        return np.asarray(ln_v - np.linalg.slogdet(self.covariances)[1])

    def mean_corrections(self, posterior: Floats) -> Floats:
        """Features × p: the posterior mean of b, less the ordinary least-squares coefficients."""
        corrections = np.zeros((len(posterior), self.design_sums.shape[1]))
        for place, covariance in enumerate(self.covariances):
            corrections += posterior[:, place, None] * (self._scores(place) @ covariance)
        return corrections
