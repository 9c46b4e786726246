"""A moderated linear model of log abundances, with a random intercept if samples share units."""

from collections.abc import Sequence

import numpy as np

from polyurn.abundance.logs import log_abundances
from polyurn.abundance.problem import Estimates, Method, Problem, ln_f_tails, t_intervals, wald_statistics
from polyurn.abundance.shrinkage import normal_prior, normalized, trend_basis, variance_prior
from polyurn.abundance.units import unit_means
from polyurn.arrays import Floats, Indices, indicator
from polyurn.running import Run

# The logs of the variance between units over that within them.
_LN_RATIOS = np.arange(-7, 7.1, 0.25)
# The trend is never surer of a variance than this many more samples would make it.
_MOST_PRIOR_FREEDOM = 5


class Linear(Method):
    def fit(self, problem: Problem, contrasts: Floats, joint: Sequence[Floats], run: Run) -> Estimates:
        model = LinearModel(log_abundances(problem), problem.mean_counts, problem.matrix, problem.units)
        shift, error = problem.common_shift(model.estimate, run)
        tests = []
        for rows in [*contrasts[:, None], *joint]:
            values, covariances, freedom = model.estimate(rows)
            values, covariances = values - rows @ shift, covariances + rows @ error @ rows.T
            statistics = wald_statistics(values, covariances)
            tests.append(
                [values[:, 0], np.sqrt(covariances[:, 0, 0]), freedom, ln_f_tails(statistics, len(rows), freedom)]
            )
        (mean, sd, freedom, ln_p_value), (*_, ln_joint) = np.split(np.stack(tests, axis=-1), [len(contrasts)], axis=-1)
        columns = {} if problem.units is None else {"unit_correlation": model.unit_correlations[:, None]}
        return Estimates(mean, sd, *t_intervals(mean, sd, freedom), ln_p_value, ln_joint, shift, self, columns)


class LinearModel:
    """Generalised least squares at each ratio of the two variances, averaged over each feature's posterior of it.

    Without units there is one ratio, zero, and this is the moderated t of Smyth (2004) with a trend.
    """

    def __init__(self, logs: Floats, abundances: Floats, matrix: Floats, units: Indices | None) -> None:
        basis, freedom = trend_basis(abundances), len(matrix) - matrix.shape[1]
        self._ratios = np.zeros(1) if units is None else np.exp(_LN_RATIOS)
        orthonormal, self._triangle = np.linalg.qr(matrix)
        self._orthonormal, self._units = orthonormal, units
        # The fits at the ratios are corrections to this one, which spares their sums of squares any cancelling.
        self._plain = logs @ orthonormal
        residuals = logs - self._plain @ orthonormal.T
        squares, self._residuals = np.einsum("ij,ij->i", residuals, residuals), residuals
        scales, prior_freedom = variance_prior(squares / freedom, freedom, basis, _MOST_PRIOR_FREEDOM)

        members = indicator(np.zeros(len(matrix), dtype=np.intp) if units is None else units, len(matrix))
        sizes = np.bincount(members.indices, minlength=len(matrix))
        members, sizes = members[:, sizes > 0], sizes[sizes > 0]
        self._unit_rows, self._unit_sums = members.T @ orthonormal, residuals @ members
        self._discounts = self._ratios[:, None] / (1 + self._ratios[:, None] * sizes)
        informations = [np.eye(matrix.shape[1]) - self._unit_rows.T * one @ self._unit_rows for one in self._discounts]
        self._covariances = np.linalg.inv(informations)
        sums = np.repeat(squares[:, None], len(self._ratios), axis=1) - self._unit_sums**2 @ self._discounts.T
        for place, (discount, covariance) in enumerate(zip(self._discounts, self._covariances, strict=True)):
            scores = self._unit_sums @ (self._unit_rows * discount[:, None])
            sums[:, place] -= np.einsum("ij,ij->i", scores @ covariance, scores)

        self._freedom = freedom + prior_freedom
        prior_sums = prior_freedom * scales[:, None] / (1 + self._ratios)
        self._variances = (prior_sums + np.maximum(sums, 0)) / self._freedom
        self._weights = np.ones((len(logs), 1))
        if units is not None:
            ln_volumes = np.linalg.slogdet(self._covariances)[1] - np.log1p(np.outer(self._ratios, sizes)).sum(axis=1)
            ln_likelihoods = (
                ln_volumes + prior_freedom * np.log(prior_sums) - self._freedom * np.log(self._variances)
            ) / 2
            ln_likelihoods -= ln_likelihoods.max(axis=1, keepdims=True)
            self._weights = normalized(ln_likelihoods + normal_prior(ln_likelihoods, _LN_RATIOS, basis, 1))

    @property
    def unit_correlations(self) -> Floats:
        return np.asarray(self._weights @ (self._ratios / (1 + self._ratios)))

    def estimate(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """For each feature, the contrasts, their covariance, and its degrees of freedom (Satterthwaite's)."""
        rows = np.linalg.solve(self._triangle.T, rows.T).T
        values = self._plain @ rows.T
        for weight, discount, covariance in zip(self._weights.T, self._discounts, self._covariances, strict=True):
            values -= weight[:, None] * (self._unit_sums @ (self._unit_rows * discount[:, None] @ covariance @ rows.T))
        precisions = np.linalg.inv(rows @ self._covariances @ rows.T)
        sizes = np.exp(np.linalg.slogdet(precisions)[1] / len(rows)) / self._variances
        mean, square = (self._weights * sizes).sum(axis=1), (self._weights * sizes**2).sum(axis=1)
        freedom = 2 / (square / mean**2 * (1 + 2 / self._freedom) - 1)
        covariances = np.linalg.inv(np.tensordot(self._weights / self._variances, precisions, 1))
        return values, covariances * self._unevenness(rows)[:, None, None], freedom

    def _unevenness(self, rows: Floats) -> Floats:
        """How much noisier than the others the samples, or the units, are that matter most to `rows`.

        Without it, an outlier in the small one of two groups would pass for an effect.
        """
        influences, residuals = np.linalg.qr(self._orthonormal @ rows.T)[0], self._residuals
        rooms = 1 - (self._orthonormal**2).sum(axis=1)
        if self._units is not None:
            roots = np.sqrt(np.bincount(self._units))[:, None]
            between, means = unit_means(influences, self._units) * roots, self._unit_sums / roots.T**2
            if (between**2).sum() > len(rows) / 2:
                influences, residuals = between / roots, means
                rooms = 1 - ((self._unit_rows / roots) ** 2).sum(axis=1)
            else:
                residuals, rooms = residuals - means[:, self._units], 1 - 1 / roots[self._units, 0] ** 2
        weights, squares = (influences**2).sum(axis=1), residuals**2
        weighted, plain = squares @ weights / (rooms @ weights + 1e-12), squares.sum(axis=1) / rooms.sum()
        return np.asarray(np.maximum(weighted / (plain + 1e-300), 1))
