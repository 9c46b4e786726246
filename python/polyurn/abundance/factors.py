"""Adjusting for latent factors: the ways in which many features rise and fall together from sample to sample.

A feature's residuals show how it follows each factor. Across the features, those loadings predict a part of every
effect: the part by which the factors happen to line up with the term. What is left is tested against how much is
left in like features.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from polyurn.abundance.log_abundances import LogAbundances
from polyurn.abundance.problem import Answers, Estimates, Method, Problem, t_answers
from polyurn.base.arrays import Floats, Indices, ranks
from polyurn.base.errors import DesignError, counted
from polyurn.base.running import Run
from polyurn.stats.shrinkage import normalized
from polyurn.stats.tails import ln_f_tails, wald_statistics

MOST_FACTORS = 40
# Only the features in at least this share of the samples show their loadings.
_WELL_MEASURED = 0.5
_FEATURES_A_FACTOR = 10
# "auto" leaves the data alone unless they have this many such features and residual degrees of freedom.
_FEWEST_FEATURES, _LEAST_FREEDOM = 500, 8
_FEATURES_A_CLASS, _MOST_CLASSES = 350, 6
# The degrees of freedom of a class's multivariate t.
_PRIOR_FREEDOM = 4
# Real misses have longer tails than that t implies, so a test gets only this share of the residual degrees.
_CREDITED, _MOST_FREEDOM = 0.75, 30
_BISQUARE = 4.0
_STEPS = 12


@dataclass(frozen=True, eq=False)
class _Class:
    """Features that vary alike. Each has its `membership`, its `precision` beside the others', and its `loadings`."""

    membership: Floats
    precision: Floats
    loadings: Floats


@dataclass(frozen=True, eq=False)
class Adjusted(Method):
    """Replaces the answers of `plain` for the `adjusted` ones of the tested features.

    Attributes:
        coefficients: Those features' least-squares coordinates.
        scores: Samples × factors, for all those features together.
    """

    plain: Method
    adjusted: np.ndarray
    coefficients: Floats
    classes: list[_Class]
    freedom: float
    scores: Floats

    @classmethod
    def of(cls, plain: Method, problem: Problem, wanted: int | Literal["auto"]) -> Self | Method:
        """`plain` itself if "auto" finds no factor that it can trust."""
        logs, matrix = LogAbundances.of(problem).values, problem.matrix
        coefficients = logs @ np.linalg.pinv(matrix).T
        residuals, freedom = logs - coefficients @ matrix.T, len(matrix) - matrix.shape[1]
        sds = np.linalg.norm(residuals, axis=1)
        adjusted = ((logs > 0).mean(axis=1) >= _WELL_MEASURED) & (sds > 1e-9)
        features, residuals = int(adjusted.sum()), residuals[adjusted]
        most = min(freedom - 1, features // _FEATURES_A_FACTOR, MOST_FACTORS)
        if wanted == "auto" and (features < _FEWEST_FEATURES or freedom < _LEAST_FREEDOM):
            return plain
        if wanted != "auto" and wanted > most:
            raise DesignError(
                f"With {freedom} residual degrees of freedom and {counted(features, 'well-measured feature')}, at most "
                f'{most} factors can be estimated, not {wanted}. Ask for fewer, or use factors="auto".'
            )
        standard = residuals / sds[adjusted, None]
        values, vectors = (one[..., ::-1][..., :freedom] for one in np.linalg.eigh(standard.T @ standard))
        count = _above_noise(values, features, most) if wanted == "auto" else wanted
        if not count:
            return plain
        # Each class finds its own factors, among a few more directions than all features together need.
        kept = residuals @ vectors[:, : 2 * count + 10]
        outside = np.maximum(sds[adjusted] ** 2 - (kept**2).sum(axis=1), 0)
        abundances = problem.mean_counts[adjusted]
        number = int(np.clip(features // max(_FEATURES_A_CLASS, 2 * _FEATURES_A_FACTOR * count), 1, _MOST_CLASSES))
        # Mixtures from different starts err differently, so their average predicts better than any one.
        starts = [abundances, sds[adjusted], *(standard @ vectors[:, :2]).T] if number > 1 else [abundances]
        classes = [
            replace(one, membership=one.membership / len(starts))
            for start in starts
            for one in _classes(kept, outside, freedom, count, ranks(start) * number // features)
        ]
        scores = vectors[:, :count] * np.sqrt(len(matrix))
        return cls(plain, adjusted, coefficients[adjusted], classes, min(_CREDITED * freedom, _MOST_FREEDOM), scores)

    def fit(self, problem: Problem, contrasts: Floats, joint: Sequence[Floats], run: Run) -> Estimates:
        fit, hypotheses = self.plain.fit(problem, contrasts, joint, run), [*contrasts[:, None], *joint]
        left_over = [self._left_over(self.coefficients @ rows.T) for rows in hypotheses]
        chances = LogAbundances.of(problem).chances[self.adjusted]

        def answers(centred: bool) -> Answers:
            tests = []
            for rows, (values, covariances, intercept) in zip(hypotheses, left_over, strict=True):
                values = values if centred else values + intercept
                ln_p_values = ln_f_tails(wald_statistics(values, covariances), len(rows), self.freedom)
                degrees = np.full(len(values), self.freedom)
                tests.append((values[:, 0], np.sqrt(covariances[:, 0, 0]), degrees, ln_p_values))
            own, plain = t_answers(tests, len(contrasts), chances), fit.centred if centred else fit.main
            merged = {name: values.copy() for name, values in vars(plain).items()}
            for name, values in merged.items():
                values[self.adjusted] = getattr(own, name)
            return Answers(**merged)

        adjusted = Estimates.of(problem, answers, (fit.shift, fit.shift_covariance), replace(self, plain=fit.method))
        columns = {**fit.columns, "unadjusted": np.where(self.adjusted[:, None], fit.main.mean / np.log(2), np.nan)}
        return replace(adjusted, columns=columns, poor=fit.poor, hyperparameters=fit.hyperparameters)

    def _left_over(self, effects: Floats) -> tuple[Floats, Floats, Floats]:
        """What the loadings leave of each feature's effects, and its covariance, over the classes it may be in;
        and the part of the effects that all features share."""
        fits = [_robust_fit(one, effects, self.freedom) for one in self.classes]
        shares = np.array([one.membership for one in self.classes])
        misses, covariances, intercepts = (np.array(parts) for parts in zip(*fits, strict=True))
        values = np.einsum("cf,cfi->fi", shares, misses)
        covariances += np.einsum("cfi,cfj->cfij", misses - values, misses - values)
        return values, np.einsum("cf,cfij->fij", shares, covariances), shares.mean(axis=1) @ intercepts


def _above_noise(eigenvalues: Floats, features: int, most: int) -> int:
    """How many stand above the edge that Marchenko and Pastur's law gives for the rest.

    If half of all do, the rest are too few to show what noise is, and may be factors too.
    """
    for count in range(min(most, len(eigenvalues) // 2 + 1)):
        rest = eigenvalues[count:]
        if rest[0] <= 1.05 * rest.mean() * (1 + np.sqrt(len(rest) / features)) ** 2:
            return count
    return most


def _classes(residuals: Floats, outside: Floats, freedom: int, count: int, start: Indices) -> list[_Class]:
    """A mixture of multivariate t distributions, each with `count` factors, by EM from the classes `start`.

    `outside` is each feature's sum of squares in the directions that `residuals` leaves out.
    """
    shares = np.eye(start.max() + 1)[start].T
    precisions, classes = np.ones(shares.shape), list[_Class]()
    for _ in range(_STEPS):
        ln_densities, classes = [], []
        for share, precision in zip(shares, precisions, strict=True):
            weights = share * precision
            centred = residuals - weights @ residuals / weights.sum()
            values, vectors = np.linalg.eigh((centred.T * weights) @ centred / share.sum())
            noise = (values[:-count].sum() + weights @ outside / share.sum()) / (freedom - count)
            # Features may be nearly copies of each other, and a class must not close in on those.
            variances = np.maximum(values[-count:], noise) + (floor := 0.3 * noise + 1e-5)
            loadings = centred @ vectors[:, -count:]
            rest = np.maximum((centred**2).sum(axis=1) - (loadings**2).sum(axis=1), 0) + outside
            distances = loadings**2 @ (1 / variances) + rest / (noise + floor)
            ln_volume = np.log(variances).sum() + (freedom - count) * np.log(noise + floor)
            ln_falls = (_PRIOR_FREEDOM + freedom) * np.log1p(distances / _PRIOR_FREEDOM)
            ln_densities.append(np.log(share.mean()) - (ln_volume + ln_falls) / 2)
            classes.append(_Class(share, (_PRIOR_FREEDOM + freedom) / (_PRIOR_FREEDOM + distances), loadings))
        shares = normalized(np.array(ln_densities).T).T
        if len(shares) > 1 and shares.sum(axis=1).min() < 5 * (count + 10):
            smallest = int(shares.sum(axis=1).argmin())
            del ln_densities[smallest], classes[smallest]
            shares = normalized(np.array(ln_densities).T).T
        precisions = np.array([one.precision for one in classes])
    return [replace(one, membership=share) for one, share in zip(classes, shares, strict=True)]


def _robust_fit(own: _Class, effects: Floats, freedom: float) -> tuple[Floats, Floats, Floats]:
    """Each feature's miss in a regression of effects on loadings that left it out, that miss's covariance if the
    feature is unchanged, and the intercept. Least absolute deviations and then Tukey's bisquare keep the truly
    changed features from pulling it."""
    from scipy.special import fdtri

    predictors, rows = np.column_stack([np.ones(len(effects)), own.loadings]), effects.shape[1]
    trust, usual = np.ones(len(effects)), rows * fdtri(rows, freedom, 0.5)
    for step in range(16):
        weights = own.membership * own.precision * trust
        inverse = np.linalg.pinv((predictors.T * weights) @ predictors, hermitian=True)
        slopes = inverse @ ((predictors.T * weights) @ effects)
        spreads = ((predictors @ inverse) * predictors).sum(axis=1)
        misses = (effects - predictors @ slopes) / np.maximum(1 - weights * spreads, 0.05)[:, None]
        scales = 1 / own.precision + spreads
        shape = (misses.T * weights) @ misses / weights.sum() + 1e-12 * np.eye(rows)
        sizes = ((misses @ np.linalg.inv(shape)) * misses).sum(axis=1) / scales
        level = np.quantile(sizes, 0.5, weights=own.membership, method="inverted_cdf") / usual + 1e-12
        excess = sizes / (level * rows)
        trust = 1 / np.sqrt(np.maximum(excess, 0.1)) if step < 8 else np.maximum(1 - excess / _BISQUARE**2, 0) ** 2
    return misses, scales[:, None, None] * level * shape, slopes[0]
