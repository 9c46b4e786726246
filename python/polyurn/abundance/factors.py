"""Adjusting for latent factors: the ways in which many features rise and fall together from sample to sample.

For feature i, with k factors whose scores F are unknown and may happen to line up with the design X:

    yᵢ = X βᵢ + F γᵢ + εᵢ,    so least squares estimates bᵢ = βᵢ + A γᵢ,    A = (Xᵀ X)⁻¹ Xᵀ F.

The residuals show the loadings γᵢ. Most βᵢ are zero, so a robust regression of b on γ across the features finds A, as
in Wang et al. (2017). The adjusted effect is the feature's leave-one-out residual in that regression, and is tested
against those of like features.
"""

from dataclasses import dataclass, fields, replace
from typing import Literal, NamedTuple, Self

import numpy as np
import polars as pl

from polyurn.abundance.estimates import Answers, Estimates, FTest
from polyurn.abundance.log_abundances import LogAbundances
from polyurn.abundance.method import Fit
from polyurn.abundance.problem import Hypotheses, Problem
from polyurn.base.arrays import Floats, Indices, ranks
from polyurn.base.errors import DesignError, counted
from polyurn.base.running import Run
from polyurn.stats.shrinkage import softmax

MOST_FACTORS = 40

# The constants are judgements. benches/ranking.py measures the error rate and the power that they give together.
# Only the features in at least this fraction of the samples show their loadings.
_WELL_MEASURED = 0.5
_FEATURES_A_FACTOR = 10
# "auto" leaves the data alone unless they have this many such features and residual degrees of freedom.
_FEWEST_FEATURES, _LEAST_DF = 500, 8
_FEATURES_A_CLASS, _MOST_CLASSES = 350, 6
# The degrees of freedom of a class's multivariate t.
_CLASS_DF = 4
# Real residuals have longer tails than that t implies, so a test gets only this fraction of the residual df.
_CREDITED_DF, _MOST_DF = 0.75, 30
# Features may be nearly copies of each other. So that no class closes in on those, this fraction of its noise
# variance is added to each of its variances.
_VARIANCE_FLOOR = 0.3
# An eigenvalue is a factor's if it exceeds the edge of noise by this factor, which chance seldom does.
_EDGE_MARGIN = 1.05
# Each class finds its own factors among twice as many directions as all features together need, and this many more.
_SPARE_DIRECTIONS = 10
# A class is dropped if it has fewer features than this many for each of its factors and spare directions.
_FEWEST_FEATURES_A_DIRECTION = 5
_EM_STEPS = 12
# The regression takes this many steps of least absolute deviations, and then as many of Tukey's bisquare.
_ROBUST_STEPS = 8
# In those, a standardised squared residual counts as at least this, and one of this many standard errors is ignored.
_LEAST_SQUARE, _BISQUARE = 0.1, 4.0
# Leaving a feature out multiplies its residual by 1 / (1 − leverage), but by no more than 1 over this.
_LEAST_COMPLEMENT = 0.05


@dataclass(frozen=True, eq=False)
class FeatureClass:
    """Features that vary alike. Each has its `membership`, its `precision` beside the others', and its `loadings`."""

    membership: Floats
    precision: Floats
    loadings: Floats


class _Adjustment(NamedTuple):
    """Each feature's residual effects, their covariance if it is unchanged, and the regression's intercept."""

    residuals: Floats
    covariances: Floats
    intercept: Floats


@dataclass(frozen=True, eq=False)
class LatentFactors:
    """The factors of the `adjusted` ones of the tested features.

    Attributes:
        coefficients: Those features' least-squares coordinates.
        detection_probabilities: Theirs, as in `LogAbundances`.
        df: The degrees of freedom of their tests.
        scores: Samples × factors, for all those features together.
    """

    adjusted: np.ndarray
    coefficients: Floats
    detection_probabilities: Floats
    classes: list[FeatureClass]
    df: float
    scores: Floats

    @classmethod
    def of(cls, problem: Problem, wanted: int | Literal["auto"]) -> Self | None:
        """None if "auto" finds no factor that it can trust."""
        logs, matrix = LogAbundances.of(problem), problem.matrix
        coefficients = logs.values @ np.linalg.pinv(matrix).T
        residuals, df = logs.values - coefficients @ matrix.T, len(matrix) - matrix.shape[1]
        norms = np.linalg.norm(residuals, axis=1)
        adjusted = ((logs.values > 0).mean(axis=1) >= _WELL_MEASURED) & (norms > 1e-9)
        features, residuals, norms = int(adjusted.sum()), residuals[adjusted], norms[adjusted]
        most = min(df - 1, features // _FEATURES_A_FACTOR, MOST_FACTORS)
        if wanted == "auto" and (features < _FEWEST_FEATURES or df < _LEAST_DF):
            return None
        if wanted != "auto" and wanted > most:
            raise DesignError(
                f"With {df} residual degrees of freedom and {counted(features, 'well-measured feature')}, at most "
                f'{most} factors can be estimated, not {wanted}. Ask for fewer, or use factors="auto".'
            )
        standardized = residuals / norms[:, None]
        eigenvalues, directions = (one[..., ::-1][..., :df] for one in np.linalg.eigh(standardized.T @ standardized))
        count = _above_noise(eigenvalues, features, most) if wanted == "auto" else wanted
        if not count:
            return None
        orderings = [problem.mean_counts[adjusted], norms, *(standardized @ directions[:, :2]).T]
        projected = residuals @ directions[:, : 2 * count + _SPARE_DIRECTIONS]
        outside = np.maximum(norms**2 - (projected**2).sum(axis=1), 0)
        return cls(
            adjusted,
            coefficients[adjusted],
            logs.detection_probabilities[adjusted],
            _averaged_mixtures(projected, outside, df, count, orderings),
            min(_CREDITED_DF * df, _MOST_DF),
            directions[:, :count] * np.sqrt(len(matrix)),
        )

    def adjust(self, plain: Estimates, problem: Problem, hypotheses: Hypotheses) -> Estimates:
        """A method's estimates, with those of the adjusted features replaced."""
        adjustments = [self._adjustment(self.coefficients @ rows.T) for rows in hypotheses.matrices]

        def answers(centred: bool) -> Answers:
            tests = [
                FTest.wald(one.residuals if centred else one.residuals + one.intercept, one.covariances, self.df)
                for one in adjustments
            ]
            own = Answers.of_tests(tests, hypotheses, self.detection_probabilities)
            unadjusted = plain.centred if centred else plain.main
            merged = {field.name: getattr(unadjusted, field.name).copy() for field in fields(Answers)}
            for name, values in merged.items():
                values[self.adjusted] = getattr(own, name)
            return Answers(**merged)

        before = np.where(self.adjusted[:, None], plain.main.mean / np.log(2), np.nan)
        return Estimates.of(problem, answers, {**plain.columns, "unadjusted": before}, plain.notes)

    def _adjustment(self, effects: Floats) -> _Adjustment:
        """The mixture, over the classes that a feature may be in, of each class's regression."""
        fits = [_robust_regression(one, effects, self.df) for one in self.classes]
        memberships = np.array([one.membership for one in self.classes])
        residuals, covariances, intercepts = (np.array(parts) for parts in zip(*fits, strict=True))
        mean = np.einsum("cf,cfi->fi", memberships, residuals)
        covariances += np.einsum("cfi,cfj->cfij", residuals - mean, residuals - mean)
        return _Adjustment(
            mean, np.einsum("cf,cfij->fij", memberships, covariances), memberships.mean(axis=1) @ intercepts
        )


@dataclass(frozen=True, eq=False)
class AdjustedFit(Fit):
    """Any method's fit, with its answers adjusted for latent factors."""

    plain: Fit
    factors: LatentFactors

    def test(self, problem: Problem, hypotheses: Hypotheses, run: Run) -> Estimates:
        return self.factors.adjust(self.plain.test(problem, hypotheses, run), problem, hypotheses)

    def factor_scores(self) -> Floats:
        return self.factors.scores

    def hyperparameters(self) -> pl.DataFrame:
        return self.plain.hyperparameters()


def _above_noise(eigenvalues: Floats, features: int, most: int) -> int:
    """How many stand above the edge σ² (1 + √(n / features))² that Marchenko and Pastur's law gives the other n.

    If half of all do, the rest are too few to show what noise is, and may be factors too.
    """
    for count in range(min(most, len(eigenvalues) // 2 + 1)):
        rest = eigenvalues[count:]
        if rest[0] <= _EDGE_MARGIN * rest.mean() * (1 + np.sqrt(len(rest) / features)) ** 2:
            return count
    return most


def _averaged_mixtures(
    residuals: Floats, outside: Floats, df: int, count: int, orderings: list[Floats]
) -> list[FeatureClass]:
    """The classes of one mixture for each ordering of the features, which is cut into equal classes to start from.

    Mixtures from different starts err differently, so their average predicts better than any one.
    """
    features = len(residuals)
    classes = int(np.clip(features // max(_FEATURES_A_CLASS, 2 * _FEATURES_A_FACTOR * count), 1, _MOST_CLASSES))
    starts = [ranks(ordering) * classes // features for ordering in (orderings if classes > 1 else orderings[:1])]
    return [
        replace(one, membership=one.membership / len(starts))
        for start in starts
        for one in _mixture(residuals, outside, df, count, start)
    ]


def _mixture(residuals: Floats, outside: Floats, df: int, count: int, start: Indices) -> list[FeatureClass]:
    """A mixture of multivariate t distributions, each with `count` factors, by EM from the classes `start`.

    `outside` is each feature's sum of squares in the directions that `residuals` leaves out.
    """
    memberships = np.eye(start.max() + 1)[start].T
    precisions, classes = np.ones(memberships.shape), list[FeatureClass]()
    for _ in range(_EM_STEPS):
        fits = [_em_step(residuals, outside, df, count, *own) for own in zip(memberships, precisions, strict=True)]
        classes, ln_densities = [one for one, _ in fits], [ln_density for _, ln_density in fits]
        memberships = softmax(np.array(ln_densities).T).T
        sizes = memberships.sum(axis=1)
        if len(sizes) > 1 and sizes.min() < _FEWEST_FEATURES_A_DIRECTION * (count + _SPARE_DIRECTIONS):
            del ln_densities[sizes.argmin()], classes[sizes.argmin()]
            memberships = softmax(np.array(ln_densities).T).T
        precisions = np.array([one.precision for one in classes])
    return [replace(one, membership=membership) for one, membership in zip(classes, memberships, strict=True)]


def _em_step(
    residuals: Floats, outside: Floats, df: int, count: int, membership: Floats, precision: Floats
) -> tuple[FeatureClass, Floats]:
    """One class by weighted probabilistic PCA, and the log of its weight times its density at each feature."""
    weights = membership * precision
    centred = residuals - weights @ residuals / weights.sum()
    eigenvalues, directions = np.linalg.eigh((centred.T * weights) @ centred / membership.sum())
    noise = (eigenvalues[:-count].sum() + weights @ outside / membership.sum()) / (df - count)
    floor = _VARIANCE_FLOOR * noise + 1e-5
    factor_variances, noise_variance = np.maximum(eigenvalues[-count:], noise) + floor, noise + floor

    loadings = centred @ directions[:, -count:]
    unexplained = np.maximum((centred**2).sum(axis=1) - (loadings**2).sum(axis=1), 0) + outside
    mahalanobis = loadings**2 @ (1 / factor_variances) + unexplained / noise_variance
    ln_determinant = np.log(factor_variances).sum() + (df - count) * np.log(noise_variance)
    ln_density = -(ln_determinant + (_CLASS_DF + df) * np.log1p(mahalanobis / _CLASS_DF)) / 2
    fitted = FeatureClass(membership, (_CLASS_DF + df) / (_CLASS_DF + mahalanobis), loadings)
    return fitted, np.log(membership.mean()) + ln_density


def _robust_regression(own: FeatureClass, effects: Floats, df: float) -> _Adjustment:
    """Of effects on loadings, by iteratively reweighted least squares, so that changed features do not pull it.

    The residuals' scale is set so that their median F statistic is that of the null.
    """
    from scipy.special import fdtri

    predictors, rank = np.column_stack([np.ones(len(effects)), own.loadings]), effects.shape[1]
    robustness, null_median = np.ones(len(effects)), rank * fdtri(rank, df, 0.5)
    for step in range(2 * _ROBUST_STEPS):
        weights = own.membership * own.precision * robustness
        inverse = np.linalg.pinv((predictors.T * weights) @ predictors, hermitian=True)
        slopes = inverse @ ((predictors.T * weights) @ effects)
        fit_variances = ((predictors @ inverse) * predictors).sum(axis=1)
        complements = np.maximum(1 - weights * fit_variances, _LEAST_COMPLEMENT)
        residuals = (effects - predictors @ slopes) / complements[:, None]

        variances = 1 / own.precision + fit_variances
        scatter = (residuals.T * weights) @ residuals / weights.sum() + 1e-12 * np.eye(rank)
        mahalanobis = ((residuals @ np.linalg.inv(scatter)) * residuals).sum(axis=1) / variances
        scale = np.quantile(mahalanobis, 0.5, weights=own.membership, method="inverted_cdf") / null_median + 1e-12
        squares = mahalanobis / (scale * rank)
        if step < _ROBUST_STEPS:
            robustness = 1 / np.sqrt(np.maximum(squares, _LEAST_SQUARE))
        else:
            robustness = np.maximum(1 - squares / _BISQUARE**2, 0) ** 2
    return _Adjustment(residuals, variances[:, None, None] * scale * scatter, slopes[0])
