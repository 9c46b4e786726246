"""How much noisier than a feature's other samples those are that decide an effect.

A model gives a feature one variance. With the scores r, informations c and leverages h of its fit, and each sample's
weight w in a contrast, the contrast's variance is too small by the factor

    ρ = (Σ w² e / Σ w² c) / (Σ e / Σ c),    e = r² / (1 − h)²,

which is the HC3 sandwich over the model's variance. The weights come from the design alone, so
ρ is 1 between two groups of equal size. For several contrasts together, w² and so ρ are matrices.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from polyurn.base.arrays import Floats, Indices, means_by
from polyurn.design import Design

# These were set on the random splits of benches/real_studies.py, and on normal tables with unequal variances.
# A feature's ρ is never below the mean ρ of all features, and that mean counts below 1 only with this margin.
_MARGIN = 1.25
# Its excess over that mean starts to count, and counts in full, at these multiples of what chance gives.
_CHANCE, _BEYOND_CHANCE = 0.5, 2.0
# Where fewer samples than this decide a contrast, as beside an outlying covariate, neither allowance is made.
_FEWEST_EFFECTIVE_SAMPLES = 5.5
# The degrees of freedom move from the model's to those of the deciding samples, which they reach at this ρ.
_CLEARLY_UNEQUAL = 2.0
# The fourth powers understate the degrees of freedom by chance, so they count only beyond this factor.
_KURTOSIS_MARGIN = 1.5
# The other features lend every variance some degrees of freedom, and more where its residuals look normal.
_LEAST_DF, _LEAST_DF_IF_NORMAL = 4, 8
# In the feature's overall scale, no 1 / (1 − h)² counts as more than this many times the median one.
_MOST_HC3_FACTOR = 4
# A test of more coefficients than this gets one ρ for them all.
_MOST_ROWS = 20
# A sample with this leverage has a parameter to itself. It leaves no residual, and is taken to vary as the others do.
_ALONE = 1 - 1e-9
# Among fewer samples, one that carries half of a slope is no outlier.
_FEWEST_FOR_OUTLIERS = 10
_TINY = 1e-30


class Inflation(NamedTuple):
    """For each feature: the factor on a test's variance, and the degrees of freedom of the samples that decide it.

    `heavy_tails` is the factor by which large residuals have lowered those degrees.
    """

    factor: Floats
    own_df: Floats
    heavy_tails: Floats

    def df(self, model_df: float | Floats, *, mind_tails: bool = False) -> Floats:
        """The test's degrees of freedom: its own where the variances clearly differ or the tails are heavy."""
        departure = np.abs(np.log(self.factor))
        if mind_tails:
            # A small group may hold none of the large counts, so the tails always count for half.
            departure = np.maximum(departure, np.log(np.maximum(self.heavy_tails, np.sqrt(_CLEARLY_UNEQUAL))))
        weight = np.minimum(departure / np.log(_CLEARLY_UNEQUAL), 1)
        return np.asarray(1 / (1 / model_df + weight * np.maximum(1 / self.own_df - 1 / model_df, 0)))


@dataclass(frozen=True, eq=False)
class Residuals:
    """Features × clusters: the sums of r², r⁴, c and h over each cluster's `sizes` observations.

    A cluster is the samples with one row of the design, or a unit taken as one observation. Where all features
    have the same c or h, that is one row.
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

    @functools.cached_property
    def _design_leverages(self) -> Floats:
        """Of one observation in each cluster, by least squares."""
        means = means_by(self.clusters, np.linalg.qr(self.matrix)[0])
        return np.asarray((means**2).sum(axis=1) * np.bincount(self.clusters) / self.sizes)

    @functools.cached_property
    def _hc3_factors(self) -> Floats:
        """1 / (1 − h)², which turns r² into e; zero for a sample that is alone."""
        return np.asarray((self._design_leverages < _ALONE) / np.maximum(1 - self.leverages / self.sizes, 1e-3) ** 2)

    @functools.cached_property
    def _scales(self) -> Floats:
        """Σ e / Σ c. The model's own variance does not see the error of a sample that pulled the fit onto itself."""
        most = _MOST_HC3_FACTOR / max(1 - np.median(self._design_leverages[self.clusters]), 1e-3) ** 2
        sums = (self.squares * np.minimum(self._hc3_factors, most)).sum(axis=1)
        return np.asarray(sums / (self.information.sum(axis=1) + _TINY) + _TINY)

    def inflation(self, rows: Floats, coefficients: Floats) -> Inflation:
        """For the test of `rows` together, at each feature's `coefficients`."""
        influences = influences_on(self.matrix, rows)
        effects = coefficients @ (self.matrix.T @ influences)
        weights = means_by(self.clusters, influences) * (self._design_leverages < _ALONE)[:, None]
        if weights.shape[1] > _MOST_ROWS:
            weights, effects = np.linalg.norm(weights, axis=1, keepdims=True), effects[:, :1]
        importances = (weights**2).sum(axis=1) * self.sizes + _TINY
        # Of k + 1 groups, a single contrast rests on about two.
        effective_samples = (
            float(importances.sum() ** 2 / (importances**2 / self.sizes).sum()) * 2 / (weights.shape[1] + 1)
        )

        # A feature's own ratios are judged in the coordinates where the floor is 1.
        ratios, whitening = self._ratios(weights)
        inverse_root = _inverse_root(self._floor(ratios, importances, effective_samples))
        own = _mapped(inverse_root @ ratios @ inverse_root, lambda values: 1 / self._counted(values, effective_samples))
        precisions = inverse_root @ own @ inverse_root

        # The factor is the model's Wald statistic over the sandwich's, and `deciding` the contrast that attains that.
        whitened = np.linalg.solve(whitening, effects[..., None] + _TINY)
        deciding = precisions @ whitened
        factor = (whitened**2).sum(axis=(1, 2)) / (whitened * deciding).sum(axis=(1, 2))
        deciding_weights = weights.T if weights.shape[1] == 1 else (whitening @ deciding)[..., 0] @ weights.T
        return Inflation(factor, *self._satterthwaite(deciding_weights**2))

    def _ratios(self, weights: Floats) -> tuple[Floats, Floats]:
        """Each feature's ρ, in coordinates that whiten its information; and the matrix that does so."""
        products = (weights[:, :, None] * weights[:, None, :]).reshape(len(weights), -1)
        shape = (-1, weights.shape[1], weights.shape[1])
        information = (self.information @ products).reshape(shape)
        ridge = 1e-9 * np.trace(information, axis1=1, axis2=2)[:, None, None] + _TINY
        whitening = _inverse_root(information + ridge * np.eye(shape[1]))
        sandwich = (self.squares * self._hc3_factors @ products).reshape(shape) / self._scales[:, None, None]
        return whitening @ sandwich @ whitening, whitening

    def _floor(self, ratios: Floats, importances: Floats, effective_samples: float) -> Floats:
        """The mean ρ of the features, less the part that dividing by (1 − h)² gives even to equal variances."""
        stretch, estimable = 1 / np.maximum(1 - self._design_leverages, 1e-3), self._design_leverages < _ALONE
        excess = np.average(stretch, weights=importances) / np.average(stretch, weights=self.sizes * estimable + _TINY)

        def raised(values: Floats) -> Floats:
            # Ten imagined features with equal variances keep a small table's mean near 1.
            values = np.maximum(values, 1e-6) ** (len(ratios) / (len(ratios) + 10))
            least = np.minimum(_MARGIN * values, 1) if effective_samples >= _FEWEST_EFFECTIVE_SAMPLES else 1
            return np.maximum(values, least)

        return _mapped(ratios.mean(axis=0) / max(excess, 1), raised)

    def _counted(self, ratios: Floats, effective_samples: float) -> Floats:
        """As much of each ratio's excess over 1 as chance does not explain."""
        excess = np.maximum(ratios - 1, 0)
        if effective_samples < _FEWEST_EFFECTIVE_SAMPLES:
            return 1 + excess
        by_chance = np.sqrt(2 * ratios.shape[-1] * max(1 / effective_samples - 1 / self.sizes.sum(), 1e-12))
        return np.asarray(1 + excess * np.interp(excess / by_chance, [_CHANCE, _BEYOND_CHANCE], [0, 1]))

    def _satterthwaite(self, weights: Floats) -> tuple[Floats, Floats]:
        """Satterthwaite's, for Σ w² e. Its variance is read from the residuals, so one outlier leaves few."""
        squares, fourth_powers = self.squares * self._hc3_factors, self.fourth_powers * self._hc3_factors**2
        total, expected = (weights * squares).sum(axis=1), weights * self.information
        fitted = expected * (total / (expected.sum(axis=1) + _TINY))[:, None] / self.sizes
        variance = (weights * (weights * fourth_powers - 2 * fitted * squares) + self.sizes * fitted**2).sum(axis=1)
        if_normal = expected.sum(axis=1) ** 2 / ((expected**2 / self.sizes).sum(axis=1) + _TINY**2)
        if_normal = np.maximum(if_normal, _LEAST_DF_IF_NORMAL)
        df = np.clip(_KURTOSIS_MARGIN * 2 * total**2 / np.maximum(variance, _TINY**2), _LEAST_DF, if_normal)
        return df, if_normal / df


def influences_on(matrix: Floats, rows: Floats) -> Floats:
    """Samples × rows: orthonormal columns that span the samples' weights in least-squares estimates of `rows`."""
    orthonormal, triangle = np.linalg.qr(matrix)
    return np.asarray(np.linalg.qr(orthonormal @ np.linalg.solve(triangle.T, rows.T))[0])


def leverages_of(matrix: Floats) -> Floats:
    return np.asarray((np.linalg.qr(matrix)[0] ** 2).sum(axis=1))


def lies_between_units(matrix: Floats, rows: Floats, units: Indices) -> bool:
    """Whether `rows` are estimated more from the differences between units than from those inside them."""
    return bool(np.bincount(units) @ (means_by(units, influences_on(matrix, rows)) ** 2).sum(axis=1) > len(rows) / 2)


def outlier_notes(design: Design, sample_ids: Sequence[str]) -> Iterator[str]:
    """A sentence for each slope that one sample decides."""
    if len(sample_ids) < _FEWEST_FOR_OUTLIERS or design.aliased:
        return
    for term in design.terms:
        if len(term.columns) == 1 and not term.variables[-1].levels:
            weights = influences_on(design.matrix, np.eye(len(design.names))[term.columns])[:, 0] ** 2
            if weights.max() > 0.5:
                yield (
                    f"Sample {sample_ids[int(weights.argmax())]!r} alone has {weights.max():.0%} of the weight in "
                    f"{term.name}. The tests allow for that, and may find more with the number's log."
                )


def _mapped(matrices: Floats, function: Callable[[Floats], Floats]) -> Floats:
    """Symmetric matrices with `function` applied to their eigenvalues."""
    if matrices.shape[-1] == 1:
        return function(matrices)
    values, vectors = np.linalg.eigh(matrices)
    return np.asarray((vectors * function(values)[..., None, :]) @ vectors.swapaxes(-1, -2))


def _inverse_root(matrices: Floats) -> Floats:
    return _mapped(matrices, lambda values: np.maximum(values, _TINY) ** -0.5)
