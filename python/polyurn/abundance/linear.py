"""A moderated linear model of log abundances, with a random intercept if samples share units."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polyurn.abundance.log_abundances import LogAbundances
from polyurn.abundance.problem import Answers, Estimates, Method, Problem, t_answers
from polyurn.abundance.unequal_variance import Residuals, leverages_of, lies_between_units
from polyurn.base.arrays import Floats, Indices, indicator
from polyurn.base.running import Run
from polyurn.stats.shrinkage import normal_prior, normalized, trend_basis, variance_prior
from polyurn.stats.tails import ln_f_tails, wald_statistics

# The logs of the variance between units over that within them.
_LN_RATIOS = np.arange(-7, 7.1, 0.25)
# The trend is never surer of a variance than this many more samples would make it.
_MOST_PRIOR_FREEDOM = 5


class Linear(Method):
    def fit(self, problem: Problem, contrasts: Floats, joint: Sequence[Floats], run: Run) -> Estimates:
        logs = LogAbundances.of(problem)
        model = LinearModel(logs, problem.mean_counts, problem.matrix, problem.units)
        shift, error = problem.common_shift(model.estimate, run)
        hypotheses = [*contrasts[:, None], *joint]
        estimated = [model.estimate(rows) for rows in hypotheses]

        def answers(centred: bool) -> Answers:
            tests = []
            for rows, (values, covariances, degrees, _) in zip(hypotheses, estimated, strict=True):
                if centred:
                    values, covariances = values - rows @ shift, covariances + rows @ error @ rows.T
                ln_p_values = ln_f_tails(wald_statistics(values, covariances), len(rows), degrees)
                tests.append((values[:, 0], np.sqrt(covariances[:, 0, 0]), degrees, ln_p_values))
            return t_answers(tests, len(contrasts), logs.chances)

        columns = {"variance_ratio": np.column_stack([ratios for *_, ratios in estimated[: len(contrasts)]])}
        if problem.units is not None:
            columns["unit_correlation"] = model.unit_correlations[:, None]
        return replace(Estimates.of(problem, answers, (shift, error), self), columns=columns)


class LinearModel:
    """Generalised least squares at each ratio of the two variances, averaged over each feature's posterior of it.

    Without units there is one ratio, zero, and this is the moderated t of Smyth (2004) with a trend.
    """

    def __init__(self, response: LogAbundances, abundances: Floats, matrix: Floats, units: Indices | None) -> None:
        logs, self._kept, self._counting_variances = response.values, response.kept, response.counting_variances
        basis, freedom = trend_basis(abundances), len(matrix) - matrix.shape[1]
        self._ratios = np.zeros(1) if units is None else np.exp(_LN_RATIOS)
        orthonormal, self._triangle = np.linalg.qr(matrix)
        self._orthonormal, self._units = orthonormal, units
        self._groups = np.unique(matrix, axis=0, return_inverse=True)[1]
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

    def estimate(self, rows: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """For each feature: the contrasts, their covariance, its degrees of freedom (Satterthwaite's), and the factor
        in that covariance which allows for unequal variances."""
        rows = np.linalg.solve(self._triangle.T, rows.T).T
        values = self._plain @ rows.T
        for weight, discount, covariance in zip(self._weights.T, self._discounts, self._covariances, strict=True):
            values -= weight[:, None] * (self._unit_sums @ (self._unit_rows * discount[:, None] @ covariance @ rows.T))
        precisions = np.linalg.inv(rows @ self._covariances @ rows.T)
        sizes = np.exp(np.linalg.slogdet(precisions)[1] / len(rows)) / self._variances
        mean, square = (self._weights * sizes).sum(axis=1), (self._weights * sizes**2).sum(axis=1)
        freedom = 2 / (square / mean**2 * (1 + 2 / self._freedom) - 1)
        covariances = np.linalg.inv(np.tensordot(self._weights / self._variances, precisions, 1))
        between = self._units is not None and lies_between_units(self._orthonormal, rows, self._units)
        inflation = (self._unit_residuals if between else self._sample_residuals).inflation(rows, self._plain)
        factor = np.maximum(inflation.factor, self._counting_factor(rows, covariances))
        return values, covariances * factor[:, None, None], inflation.degrees(freedom), factor

    def _counting_factor(self, rows: Floats, covariances: Floats) -> Floats:
        """The variance that counting alone gives `rows`, over their `covariances`.

        Shallow samples that happen to hold no read of a rare feature have no residuals to show that noise.
        """
        weights = self._orthonormal @ rows.T
        counting = weights.T * self._kept @ weights
        ratios = np.einsum("fij,ij->f", np.linalg.inv(covariances), counting) / len(rows)
        return np.asarray(self._counting_variances * ratios)

    @functools.cached_property
    def _sample_residuals(self) -> Residuals:
        residuals, leverages = self._residuals, leverages_of(self._orthonormal)
        if self._units is not None:
            sizes = np.bincount(self._units)
            residuals, leverages = residuals - (self._unit_sums / sizes)[:, self._units], 1 / sizes[self._units]
        return self._summed(residuals, leverages, self._groups, self._groups)

    @functools.cached_property
    def _unit_residuals(self) -> Residuals:
        assert self._units is not None
        sizes = np.bincount(self._units)
        leverages = (self._unit_rows**2).sum(axis=1) / sizes
        return self._summed(self._unit_sums / sizes, leverages, np.arange(len(sizes)), self._units)

    def _summed(self, residuals: Floats, leverages: Floats, clusters: Indices, of_samples: Indices) -> Residuals:
        """From features × observations, with each observation's cluster, and each sample's."""
        members, squares = indicator(clusters, clusters.max() + 1), residuals**2
        sizes, summed_leverages = np.bincount(clusters).astype(np.float64), np.asarray(leverages @ members)
        sums = np.asarray(squares @ members), np.asarray(squares**2 @ members)
        information = np.broadcast_to(sizes, (len(residuals), len(sizes)))
        return Residuals(self._orthonormal, of_samples, sizes, *sums, information, summed_leverages)
