"""Time series of several units as least-squares problems whose residuals can be resampled."""

import functools
from dataclasses import dataclass

import numpy as np

from polyurn.base.arrays import Floats, Indices, means_by
from polyurn.base.errors import DesignError
from polyurn.design.hypotheses import basis, outside
from polyurn.stats.serial import SeriesModel, serial_variance

# Autocorrelations are rounded to these, so that many features share one whitened design.
_CORRELATIONS = np.array([0, 0.2, 0.4, 0.55, 0.7, 0.8, 0.9])
# These four are judgements. A correlogram is read up to this lag, and ends at a correlation below this one.
_LONGEST_LAG, _NEGLIGIBLE = 20, 0.02
# A series needs more samples than this for its autocorrelation to count, and a block is at most 1 over this of it.
_SHORT_SERIES = 3
_GREATEST_BIAS = 0.5
# Overlapping blocks estimate a variance as well as this many times as many separate ones would (Künsch 1989).
_BLOCK_EFFICIENCY = 1.5


@dataclass(frozen=True, eq=False)
class Regressions:
    """Some features' `responses` (features × observations) on one design, less the means of any `runs` of them."""

    features: Indices
    responses: Floats
    matrix: Floats
    runs: list[int]
    correlation: float = 0

    @property
    def df(self) -> int:
        return len(self.matrix) - len(self.matrix.T) - len(self.runs)

    @functools.cached_property
    def inverse(self) -> Floats:
        return np.asarray(np.linalg.pinv(self.matrix))

    @functools.cached_property
    def coefficients(self) -> Floats:
        return self.responses @ self.inverse.T

    @functools.cached_property
    def residuals(self) -> Floats:
        return self.responses - self.coefficients @ self.matrix.T

    @property
    def variances(self) -> Floats:
        return np.asarray((self.residuals**2).sum(axis=1) / self.df + 1e-12)

    def variance_ratios(self, block_length: int, count: int, random: np.random.Generator) -> Floats:
        """Draws of the true variance of an effect over that which blocks of these residuals show: ν / χ²(ν) / (1 − b).

        Fitting has taken the fraction b of the slow variation out of the residuals. Both the autocorrelation r and the
        blocks' variance are estimates, whose errors give n / ν = 2 (1 + r) / (1 − r) + 2 (l − 1) / 3 for n samples in
        blocks of l. The second, inner bootstrap of Jeganathan et al. (2018) serves the same end.
        """
        samples = len(self.matrix)
        bias = min((block_length - 1) * (samples - self.df) / samples, _GREATEST_BIAS)
        from_correlation = 2 * (1 + self.correlation) / (1 - self.correlation) if self.correlation > 0 else 0
        df = max(samples / (from_correlation + (block_length - 1) / _BLOCK_EFFICIENCY + 1e-6), 2)
        return df / random.chisquare(df, count) / (1 - bias)

    def basis(self, rows: Floats) -> Floats:
        """Orthonormal columns that span the design, of which the first carry the contrasts `rows`."""
        completed = np.linalg.qr(rows.T, mode="complete")[0]
        return np.asarray(np.linalg.qr(self.inverse.T @ completed)[0])


def series_model(responses: Floats, matrix: Floats, weights: Floats, units: Indices) -> SeriesModel:
    """For the parts of some estimates that lie inside units. `responses` is features × samples."""
    members = np.eye(units.max() + 1)[units]
    intercepts = basis(members)
    fitted, inside = np.hstack([intercepts, basis(matrix, intercepts)]), basis(weights, intercepts)
    differences = basis(np.hstack([members * column[:, None] for column in inside.T]), fitted)
    return SeriesModel(outside(fitted, responses.T), fitted, inside, differences)


class Series:
    """Log abundances whose samples are in the order of their units, and within those of time.

    What varies inside units is fitted to each unit's deviations from its mean, whitened as an autoregression of
    order one, εₜ = r εₜ₋₁ + ηₜ. What does not is fitted to the units' means, each weighted by its precision.
    """

    def __init__(self, logs: Floats, matrix: Floats, units: Indices) -> None:
        self.units, self.lengths = units, np.bincount(units)
        self._follows = np.append(False, units[1:] == units[:-1])[:, None]
        _, values, vectors = np.linalg.svd(self._centred(matrix), full_matrices=False)
        varies = values > 1e-8 * np.linalg.norm(matrix, 2)
        self._inside, self._across = vectors[varies].T, vectors[~varies].T
        deviations, design = self._centred(logs.T), self._centred(matrix @ self._inside)
        plain = Regressions(np.arange(len(logs)), deviations.T, design, self.lengths.tolist())
        if plain.df < 1:
            raise DesignError("The units have too few samples for this formula: nothing is left to resample.")

        self._plain = plain
        correlations = self._correlogram(plain.residuals, 1)[:, 0]
        # Every fitted mean or slope makes the residuals look less correlated than the errors are.
        correlations += (1 + correlations) * (len(units) - plain.df) / plain.df
        classes = np.abs(correlations[:, None] - _CORRELATIONS).argmin(axis=1)
        if self._usual_length <= _SHORT_SERIES:
            classes[:] = 0
        self.within = [
            Regressions(
                features, self._whitened(deviations[:, features], one).T, self._whitened(design, one), plain.runs, one
            )
            for place, one in enumerate(_CORRELATIONS)
            if len(features := np.flatnonzero(classes == place))
        ]
        self._slopes = np.empty((len(logs), design.shape[1]))
        for part in self.within:
            self._slopes[part.features] = part.coefficients

        means = means_by(units, logs.T - matrix @ self._inside @ self._slopes.T)
        noise = np.median(plain.variances / (means.var(axis=0) + 1e-12))
        weights = 1 / np.sqrt(max(1 - noise * np.mean(1 / self.lengths), 0) + noise / self.lengths)[:, None]
        self.between = Regressions(
            plain.features, (means * weights).T, means_by(units, matrix @ self._across) * weights, []
        )

    @property
    def _usual_length(self) -> float:
        """The length of the series that the mean sample is in."""
        return float(self.lengths[self.units].mean())

    def _centred(self, values: Floats) -> Floats:
        return values - means_by(self.units, values)[self.units]

    def _whitened(self, values: Floats, correlation: float) -> Floats:
        """A series's first sample stands for its own predecessor, which keeps a constant constant."""
        return self._centred(values - correlation * np.where(self._follows, np.roll(values, 1, axis=0), values))

    def _correlogram(self, residuals: Floats, lags: int) -> Floats:
        """Features × lags from 1."""
        columns = []
        for lag in range(1, lags + 1):
            paired = self.units[lag:] == self.units[:-lag]
            columns.append((residuals[:, lag:] * residuals[:, :-lag]) @ paired / max(paired.sum(), 1))
        return np.asarray(np.column_stack(columns) / ((residuals**2).mean(axis=1, keepdims=True) + 1e-12))

    def block_length(self) -> int:
        """The length with the least squared error, given the correlations ρₖ that whitening leaves.

        It is (1.5 n B²)^⅓ with B = 2 Σ k ρₖ / (1 + 2 Σ ρₖ), as in Politis and White (2004).
        """
        longest = max(int(self._usual_length / _SHORT_SERIES), 1)
        correlations = np.vstack(
            [self._correlogram(part.residuals, min(longest, _LONGEST_LAG)) for part in self.within]
        )
        # Whitening has removed the first lag. The others count for as long as they stay positive.
        later = correlations.mean(axis=0)[1:] + 1 - self.within[0].df / len(self.units)
        later *= np.cumprod(later > _NEGLIGIBLE)
        bias = 2 * later @ np.arange(2, len(later) + 2) / (1 + 2 * later.sum())
        return int(np.clip(np.ceil((_BLOCK_EFFICIENCY * len(self.units) * bias**2) ** (1 / 3)), 1, longest))

    def under_wandering(self, rows: Floats) -> tuple[Floats, Floats]:
        """Each feature's covariance of contrasts inside units if its series drift under noise, and its df."""
        plain = self._plain
        weights = (rows @ self._inside @ plain.inverse).T
        model = series_model(plain.responses, plain.matrix, weights, self.units)
        variances, df = serial_variance(model, self.units, np.arange(len(self.units)))
        return variances[:, None, None] * (weights.T @ weights), df

    def parts(self, rows: Floats) -> list[tuple[Regressions, Floats, Floats, Floats]]:
        """The regressions that test `rows`: each with the rows that it can test, those in its own coefficients,
        and its features' values of them."""
        mixes, sizes, _ = np.linalg.svd(rows @ self._across, full_matrices=False)
        between = sizes > 1e-8 * np.linalg.norm(rows)
        if not between.any():
            own = rows @ self._inside
            return [(part, rows, own, part.coefficients @ own.T) for part in self.within]
        if self.between.df < 1:
            raise DesignError(
                "A comparison between units needs several in a group. Leave that term out of the formula."
            )
        rows = rows if between.sum() == len(rows) else mixes[:, between].T @ rows
        values = self.between.coefficients @ (rows @ self._across).T + self._slopes @ (rows @ self._inside).T
        return [(self.between, rows, rows @ self._across, values)]
