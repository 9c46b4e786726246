"""Widening the sampled model's answers for what it does not model: unequal variances, and the design.

A p-value is read as that of an F statistic, which is divided by the factor on its variance.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polyurn import _core
from polyurn.abundance.dependence import Dependence, DesignEffect
from polyurn.abundance.estimates import Answers, Shift
from polyurn.abundance.problem import Hypotheses, Problem
from polyurn.abundance.unequal_variance import Residuals, lies_between_units
from polyurn.abundance.units import between_df
from polyurn.base.arrays import Floats
from polyurn.stats.mixed_model import Contrast
from polyurn.stats.tails import ln_corrected_f_tails, t_quantiles, wald_statistics


@dataclass(frozen=True, eq=False)
class Widening:
    """For one hypothesis, of these `rows`. `linear` is the estimate that a design effect was measured on."""

    rows: Floats
    inflation: DesignEffect
    model_df: int
    linear: Contrast | None

    @classmethod
    def of_each(
        cls,
        problem: Problem,
        hypotheses: Hypotheses,
        posterior: "_core.PoissonLognormalFit",
        dependence: Dependence | None,
        *,
        for_unequal_variances: bool,
    ) -> dict[int, Self]:
        """By the place of each hypothesis that gets one."""
        units, matrix, widenings = problem.units, problem.matrix, {}
        residuals = Residuals.of_core(matrix, posterior["clusters"], posterior["residuals"], of_units=units is not None)
        for place, rows in enumerate(hypotheses.matrices):
            model_df = _model_df(problem, rows)
            if dependence and (effect := dependence.design_effect(problem, rows)):
                widenings[place] = cls(rows, effect, model_df, dependence.model.contrast(rows))
            # The residuals of whole units say nothing about a term inside them.
            elif for_unequal_variances and (units is None or lies_between_units(matrix, rows, units)):
                unequal = residuals.inflation(rows, posterior["coefficients"])
                effect = DesignEffect(unequal.factor, unequal.df(model_df), np.ones(len(unequal.factor)))
                widenings[place] = cls(rows, effect, model_df, None)
        return widenings

    def ln_p_values(self, unwidened: Floats, shift: Shift) -> Floats:
        from scipy.special import betaincinv

        rank, (factors, df, sphericity) = len(self.rows), self.inflation
        # 1 − R² has a beta distribution.
        changed, statistics = self._changed, np.zeros(len(unwidened))
        unexplained = betaincinv(self.model_df / 2, rank / 2, np.exp(np.maximum(unwidened[changed], -700)))
        statistics[changed] = self.model_df * (1 / np.maximum(unexplained, 1e-300) - 1)
        if self.linear is not None:
            # The design effect is that of the logs, whose estimate weighs the samples otherwise. So for the fraction
            # of the variance that the design adds or takes away, no more evidence counts than the logs give.
            linear = np.maximum(wald_statistics(*shift.removed_from(self.rows, *self.linear[:2])), rank)
            statistics *= (linear / np.maximum(statistics, linear)) ** (1 - np.minimum(factors, 1 / factors))
        widened = ln_corrected_f_tails(statistics / factors, rank, np.minimum(df, self.model_df), sphericity)
        return np.where(changed, widened, unwidened)

    def stretches(self) -> tuple[Floats, Floats]:
        """The factors on the standard deviations, and on the intervals' half widths."""
        of_sd = np.where(self._changed, np.sqrt(self.inflation.factor), 1)
        longer_tails = t_quantiles(np.minimum(self.inflation.df, self.model_df)) / t_quantiles(self.model_df)
        return of_sd, np.where(self._changed, of_sd * longer_tails, 1)

    @property
    def _changed(self) -> np.ndarray:
        return np.asarray((np.abs(self.inflation.factor - 1) > 1e-4) | (self.linear is not None))


def widened(answers: Answers, widenings: dict[int, Widening], shift: Shift) -> Answers:
    """`shift` is what the answers are measured from."""
    mean, sd, lower, upper = answers.mean, answers.sd.copy(), answers.lower.copy(), answers.upper.copy()
    ln_p_values, contrasts = np.hstack([answers.ln_p_value, answers.ln_joint_p_value]), mean.shape[1]
    for place, widening in widenings.items():
        ln_p_values[:, place] = widening.ln_p_values(ln_p_values[:, place], shift)
        if place < contrasts:
            of_sd, of_interval = widening.stretches()
            sd[:, place] *= of_sd
            for ends in (lower, upper):
                ends[:, place] += (of_interval - 1) * (ends[:, place] - mean[:, place])
    ln_p_value, ln_joint_p_value = np.hsplit(ln_p_values, [contrasts])
    return Answers(mean, sd, lower, upper, ln_p_value, ln_joint_p_value, answers.visible)


def _model_df(problem: Problem, rows: Floats) -> int:
    """The residual degrees of freedom of the samples, or of the comparison between or inside units."""
    matrix, units = problem.matrix, problem.units
    residual_df = len(matrix) - len(matrix.T)
    if units is None:
        return residual_df
    between = between_df(matrix, units)
    return between if lies_between_units(matrix, rows, units) else max(residual_df - between, 1)
