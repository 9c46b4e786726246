"""How much noisier than a feature's other samples those are that decide an effect.

A model gives a feature one variance. With the scores r, informations c and leverages h of its fit, and each sample's
weight w in a contrast, the contrast's variance is too small by the factor

    ρ = (Σ w² e / Σ w² c) / (Σ e / Σ c),    e = r² / (1 − h)²,

which is the HC3 sandwich (MacKinnon and White 1985) over the model's variance. The weights come from the design
alone, so ρ is 1 between two groups of equal size. For several contrasts together, w² and so ρ are matrices.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from polyurn.abundance.units import unit_means
from polyurn.arrays import Floats, Indices

# A feature's own ρ is too noisy to trust when it is small, so it is never below the mean ρ of all features. That mean
# counts below 1 only with this margin, and only if no few samples dominate the contrast. Both were set on the random
# splits of benches/real_studies.py.
_MARGIN, _FEWEST_EFFECTIVE_SAMPLES = 1.25, 5.5
# The degrees of freedom move from the model's to those of the deciding samples, which they reach at this ρ.
_CLEARLY_UNEQUAL = 1.5
_LEAST_DEGREES = 4
# A test of more coefficients than this gets one ρ for them all.
_MOST_ROWS = 20
_TINY = 1e-30


class Inflation(NamedTuple):
    """For each feature, the factor on a test's variance, and the degrees of freedom of the samples that decide it."""

    factor: Floats
    own_degrees: Floats

    def degrees(self, of_model: float | Floats) -> Floats:
        """The test's degrees of freedom, as by Welch where the variances clearly differ."""
        unequal = np.minimum(np.abs(np.log(self.factor)) / np.log(_CLEARLY_UNEQUAL), 1)
        return np.asarray(1 / (1 / of_model + unequal * np.maximum(1 / self.own_degrees - 1 / of_model, 0)))


@dataclass(frozen=True, eq=False)
class Residuals:
    """Features × clusters: the sums of r², r⁴, c and h over each cluster's `sizes` observations.

    A cluster is the samples with one row of the design, or a unit taken as one observation.
    """

    matrix: Floats
    clusters: Indices
    sizes: Floats
    squares: Floats
    fourth_powers: Floats
    information: Floats
    leverages: Floats

    @classmethod
    def of_core(cls, matrix: Floats, clusters: list[int], sums: np.ndarray, *, of_units: bool = False) -> Self:
        sizes = np.ones(sums.shape[1]) if of_units else np.bincount(clusters).astype(np.float64)
        return cls(matrix, np.array(clusters), sizes, *np.moveaxis(sums, -1, 0))

    def inflation(self, rows: Floats, coefficients: Floats) -> Inflation:
        """For the test of `rows` together, at each feature's `coefficients`."""
        influences = influences_on(self.matrix, rows)
        effects = coefficients @ (self.matrix.T @ influences)
        # A sample that has a parameter to itself leaves no residual, and is taken to vary as the others do.
        design_leverages = unit_means(leverages_of(self.matrix)[:, None], self.clusters)[:, 0]
        weights = unit_means(influences, self.clusters) * (design_leverages < 1 - 1e-6)[:, None]
        if weights.shape[1] > _MOST_ROWS:
            weights, effects = np.linalg.norm(weights, axis=1, keepdims=True), effects[:, :1]
        deletion = (design_leverages < 1 - 1e-6) / np.maximum(1 - self.leverages / self.sizes, 1e-3) ** 2
        squares = self.squares * deletion

        ratios, whitening = self._ratios(weights, squares)
        floor = self._floor(ratios, weights, np.minimum(design_leverages, 0.999))
        # In coordinates where the floor is 1, each of a feature's own ratios is raised to at least that.
        inverse_root = _power(floor, -0.5)
        precisions = inverse_root @ _power(inverse_root @ ratios @ inverse_root, -1, least=1) @ inverse_root
        whitened = np.linalg.solve(whitening, effects[..., None] + _TINY)
        deciding = precisions @ whitened
        factor = (whitened**2).sum(axis=(1, 2)) / (whitened * deciding).sum(axis=(1, 2))
        deciding_weights = weights.T if len(floor) == 1 else (whitening @ deciding)[..., 0] @ weights.T
        return Inflation(factor, self._degrees(deciding_weights**2, squares, self.fourth_powers * deletion**2))

    def _ratios(self, weights: Floats, squares: Floats) -> tuple[Floats, Floats]:
        """Each feature's ρ, in coordinates that whiten its information; and the matrix that does so."""
        products = (weights[:, :, None] * weights[:, None, :]).reshape(len(weights), -1)
        shape = (-1, weights.shape[1], weights.shape[1])
        information = (self.information @ products).reshape(shape)
        ridge = 1e-9 * np.trace(information, axis1=1, axis2=2)[:, None, None] + _TINY
        whitening = _power(information + ridge * np.eye(shape[1]), -0.5)
        scales = squares.sum(axis=1) / (self.information.sum(axis=1) + _TINY) + _TINY
        return whitening @ (squares @ products).reshape(shape) @ whitening / scales[:, None, None], whitening

    def _floor(self, ratios: Floats, weights: Floats, design_leverages: Floats) -> Floats:
        """The mean ρ of the features, less the part that dividing by (1 − h)² gives even to equal variances."""
        shares = (weights**2).sum(axis=1) * self.sizes + _TINY
        stretch = 1 / (1 - design_leverages)
        estimable = design_leverages < 0.999
        excess = np.average(stretch, weights=shares) / np.average(stretch, weights=self.sizes * estimable + _TINY)
        values, vectors = np.linalg.eigh(ratios.mean(axis=0) / max(excess, 1))
        # A few imagined features with equal variances keep a small table's mean near 1.
        values = np.maximum(values, 1e-6) ** (len(ratios) / (len(ratios) + 10))
        effective_samples = shares.sum() ** 2 / (shares**2 / self.sizes).sum()
        least = np.minimum(_MARGIN * values, 1) if effective_samples >= _FEWEST_EFFECTIVE_SAMPLES else 1
        return np.asarray(vectors * np.maximum(values, least) @ vectors.T)

    def _degrees(self, weights: Floats, squares: Floats, fourth_powers: Floats) -> Floats:
        """Satterthwaite's, for Σ w² e. Its variance is read from the residuals, so one outlier leaves few."""
        total, expected = (weights * squares).sum(axis=1), weights * self.information
        fitted = expected * (total / (expected.sum(axis=1) + _TINY))[:, None] / self.sizes
        variance = (weights * (weights * fourth_powers - 2 * fitted * squares) + self.sizes * fitted**2).sum(axis=1)
        if_normal = expected.sum(axis=1) ** 2 / ((expected**2 / self.sizes).sum(axis=1) + _TINY**2)
        degrees = np.minimum(2 * total**2 / np.maximum(variance, _TINY**2), if_normal)
        return np.asarray(np.maximum(degrees, _LEAST_DEGREES))


def influences_on(matrix: Floats, rows: Floats) -> Floats:
    """Samples × rows: orthonormal columns that span the samples' weights in least-squares estimates of `rows`."""
    orthonormal, triangle = np.linalg.qr(matrix)
    return np.asarray(np.linalg.qr(orthonormal @ np.linalg.solve(triangle.T, rows.T))[0])


def leverages_of(matrix: Floats) -> Floats:
    return np.asarray((np.linalg.qr(matrix)[0] ** 2).sum(axis=1))


def lies_between_units(matrix: Floats, rows: Floats, units: Indices) -> bool:
    """Whether `rows` are estimated more from the differences between units than from those inside them."""
    return bool(np.bincount(units) @ (unit_means(influences_on(matrix, rows), units) ** 2).sum(axis=1) > len(rows) / 2)


def _power(matrices: Floats, exponent: float, least: float = _TINY) -> Floats:
    """Of symmetric matrices, whose eigenvalues are first raised to `least`."""
    if matrices.shape[-1] == 1:
        return np.maximum(matrices, least) ** exponent
    values, vectors = np.linalg.eigh(matrices)
    return np.asarray((vectors * np.maximum(values, least)[..., None, :] ** exponent) @ vectors.swapaxes(-1, -2))
