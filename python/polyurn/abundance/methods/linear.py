"""A moderated linear model of log abundances, with a random intercept if samples share units."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from polyurn.abundance.dependence import Dependence, DesignEffect, has_general_terms, needs_design_effects
from polyurn.abundance.estimates import Answers, Estimates, FTest, Shift
from polyurn.abundance.log_abundances import LogAbundances
from polyurn.abundance.method import Fit, Method
from polyurn.abundance.problem import Hypotheses, Problem
from polyurn.abundance.strata import df_between_units
from polyurn.abundance.unequal_variance import Residuals, leverages_of, lies_between_units
from polyurn.base.arrays import Floats, Indices, indicator, means_by
from polyurn.base.running import Run
from polyurn.stats.mixed_model import MixedModel


@dataclass(frozen=True, kw_only=True)
class Linear(Method):
    """A moderated linear model. For the log abundance of feature i in sample j of unit s:

        yᵢⱼ = xⱼᵀ βᵢ + uᵢₛ + εᵢⱼ,    uᵢₛ ~ N(0, τᵢ²),    εᵢⱼ ~ N(0, σᵢ²).

    Variances are shrunk towards a trend in abundance (Smyth 2004), and τᵢ = 0 without units.
    """

    name = "linear"
    has_random_terms = True

    @property
    def description(self) -> str:
        return "a linear model of log abundances with moderated variances (Smyth 2004)"

    def fit(self, problem: Problem, hypotheses: Hypotheses, run: Run) -> tuple[Fit, Estimates]:
        logs, units = LogAbundances.of(problem), problem.units
        model, residuals = MixedModel.of(logs.values, problem.matrix, units, problem.mean_counts)
        orthonormal = np.linalg.qr(problem.matrix)[0]
        uncentred = LinearFit(
            self,
            Shift.none(problem),
            model,
            logs.detection_probabilities,
            logs.kept,
            logs.counting_variances,
            _sample_residuals(orthonormal, problem.matrix, residuals, units),
            None if units is None else _unit_residuals(orthonormal, residuals, units),
            Dependence.of(problem, logs.values, model) if needs_design_effects(problem.design) else None,
        )
        fit = replace(uncentred, shift=Shift.of(problem, lambda rows: uncentred.contrast(problem, rows)[:2], run))
        return fit, fit.test(problem, hypotheses, run)


class _Contrast(NamedTuple):
    """For each feature: some contrasts, and their covariance, which includes the `inflation`."""

    values: Floats
    covariances: Floats
    inflation: DesignEffect


@dataclass(frozen=True, eq=False)
class LinearFit(Fit):
    """`model` holds the coefficients and their covariances. The next three are those of `LogAbundances`."""

    model: MixedModel
    detection_probabilities: Floats
    kept: Floats
    counting_variances: Floats
    sample_residuals: Residuals
    unit_residuals: Residuals | None
    dependence: Dependence | None

    def test(self, problem: Problem, hypotheses: Hypotheses, run: Run) -> Estimates:
        contrasts = [self.contrast(problem, rows) for rows in hypotheses.matrices]

        def answers(centred: bool) -> Answers:
            shift = self.shift if centred else Shift.none(problem)
            tests = [
                FTest.wald(*shift.removed_from(rows, one.values, one.covariances), *one.inflation[1:])
                for rows, one in zip(hypotheses.matrices, contrasts, strict=True)
            ]
            return Answers.of_tests(tests, hypotheses, self.detection_probabilities)

        columns = {
            "variance_ratio": np.column_stack([one.inflation.factor for one in contrasts[: len(hypotheses.contrasts)]])
        }
        if problem.units is not None:
            columns["unit_correlation"] = self.model.unit_correlations[:, None]
        return Estimates.of(problem, answers, columns)

    def contrast(self, problem: Problem, rows: Floats) -> _Contrast:
        """The model's contrast, with allowances for unequal variances and for the design."""
        plain, own_rows, residuals = self.model.contrast(rows), self.model.orthonormal_rows(rows), self.sample_residuals
        if self.unit_residuals and lies_between_units(residuals.matrix, own_rows, self.unit_residuals.clusters):
            residuals = self.unit_residuals
        ones = np.ones(len(plain.df))
        if self.dependence and self.dependence.written_out and has_general_terms(problem.design):
            plain = self.dependence.written_out.contrast(rows)
            # Where REML finds no variance between units, Satterthwaite's df would be those of the samples.
            inflation = DesignEffect(ones, np.minimum(plain.df, df_between_units(problem, rows)), ones)
        elif self.dependence and (design_effect := self.dependence.design_effect(problem, rows)):
            inflation = design_effect
        else:
            unequal = residuals.inflation(own_rows, self.model.least_squares)
            # Features move together, so the others lend no more degrees of freedom than the units have.
            df = np.minimum(unequal.df(plain.df), 2 * df_between_units(problem, rows))
            inflation = DesignEffect(unequal.factor, df, ones)
        least = self._counting_factor(own_rows, plain.covariances)
        inflation = inflation._replace(factor=np.maximum(inflation.factor, least))
        return _Contrast(plain.values, plain.covariances * inflation.factor[:, None, None], inflation)

    def _counting_factor(self, rows: Floats, covariances: Floats) -> Floats:
        """The variance that counting alone gives `rows`, over their `covariances`.

        Shallow samples that happen to hold no read of a rare feature have no residuals to show that noise.
        """
        weights = self.sample_residuals.matrix @ rows.T
        counting = weights.T * self.kept @ weights
        ratios = np.einsum("fij,ij->f", np.linalg.inv(covariances), counting) / len(rows)
        return np.asarray(self.counting_variances * ratios)


def _sample_residuals(orthonormal: Floats, matrix: Floats, residuals: Floats, units: Indices | None) -> Residuals:
    """Summed over the samples with one row of the design. With units, they are measured from each unit's mean."""
    leverages = leverages_of(orthonormal)
    if units is not None:
        residuals, leverages = residuals - means_by(units, residuals.T).T[:, units], 1 / np.bincount(units)[units]
    groups = np.unique(matrix, axis=0, return_inverse=True)[1]
    members, squares = indicator(groups, groups.max() + 1), residuals**2
    sizes = np.bincount(groups).astype(np.float64)
    sums = np.asarray(squares @ members), np.asarray(squares**2 @ members)
    return Residuals(orthonormal, groups, sizes, *sums, sizes[None], np.asarray(leverages @ members))


def _unit_residuals(orthonormal: Floats, residuals: Floats, units: Indices) -> Residuals:
    """Each unit's mean residual as one observation."""
    squares, ones = means_by(units, residuals.T).T ** 2, np.ones(units.max() + 1)
    leverages = (means_by(units, orthonormal) ** 2).sum(axis=1) * np.bincount(units)
    return Residuals(orthonormal, units, ones, squares, squares**2, ones[None], leverages)
