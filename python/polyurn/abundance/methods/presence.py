"""Logistic regression of whether a feature is seen in a sample."""

from dataclasses import dataclass, replace

import numpy as np

from polyurn import _core
from polyurn.abundance.dependence import Dependence, DesignEffect
from polyurn.abundance.estimates import Answers, Estimates, Shift
from polyurn.abundance.method import Fit, Method
from polyurn.abundance.methods.glm import quasi_likelihood_tests
from polyurn.abundance.problem import Hypotheses, Problem, Regression
from polyurn.abundance.unequal_variance import influences_on
from polyurn.base.arrays import Floats, require_memory, sparse, sparse_parts
from polyurn.base.errors import InputError
from polyurn.base.running import Run
from polyurn.stats.even_depths import kept_fractions
from polyurn.stats.mixed_model import MixedModel

# With this many degrees of freedom, an F test is the χ² test of a known scale.
_KNOWN_SCALE = 1e9


@dataclass(frozen=True, kw_only=True)
class Presence(Method):
    """A logistic regression of whether a feature is seen. For feature i in sample j:

        logit P(yᵢⱼ > 0) = xⱼᵀ βᵢ + γᵢ offsetⱼ,    γᵢ ~ N(1, 1).

    The fit has Firth's penalty, and the test is a likelihood ratio. With units, that is divided by its design effect,
    and an odds ratio is that of the population, not that inside one unit.
    """

    name = "presence"
    effect = "log2 odds ratio"
    models_abundance = False
    has_random_terms = True

    @property
    def description(self) -> str:
        return "a regression of presence and absence"

    def _adapted(self, problem: Problem) -> Problem:
        everywhere = np.diff(problem.study.to_sparse().indptr) == problem.study.shape[1]
        if everywhere[problem.tested].all():
            raise InputError("Every feature that passes the filter is in every sample, so presence cannot differ.")
        untested = np.where(everywhere, "not tested: in every sample", problem.untested)
        return replace(problem, untested=untested)

    def fit(self, problem: Problem, hypotheses: Hypotheses, run: Run) -> tuple[Fit, Estimates]:
        regression = _regression(problem)
        fitted = _core.glm_fit(regression, None, run)
        mean, covariance = fitted["shift"]
        fit = PresenceFit(
            self, Shift(mean[:-1], covariance[:-1, :-1]), fitted["coefficients"], _dependence(problem, regression)
        )
        return fit, fit.test(problem, hypotheses, run)


@dataclass(frozen=True, eq=False)
class PresenceFit(Fit):
    """`coefficients` has each feature's β, and last its γ − 1."""

    coefficients: Floats
    dependence: Dependence | None

    def test(self, problem: Problem, hypotheses: Hypotheses, run: Run) -> Estimates:
        regression, matrices = _regression(problem), list(map(_with_depth, hypotheses.matrices))
        scales, df, sphericity = (
            np.column_stack(parts)
            for parts in zip(*(self._design_effect(problem, rows) for rows in hypotheses.matrices), strict=True)
        )

        def answers(centred: bool) -> Answers:
            shift = self.shift if centred else Shift.none(problem)
            shift = Shift(np.pad(shift.mean, (0, 1)), np.pad(shift.covariance, (0, 1)))
            ratios = _core.glm_tests(regression, None, self.coefficients, shift, matrices, run)
            tests = quasi_likelihood_tests(ratios, hypotheses, scales, df, sphericity)
            return Answers.of_tests(tests, hypotheses, None)

        columns = {"variance_ratio": scales[:, : len(hypotheses.contrasts)]} if self.dependence else {}
        return Estimates.of(problem, answers, columns)

    def _design_effect(self, problem: Problem, rows: Floats) -> DesignEffect:
        effect = self.dependence.design_effect(problem, rows) if self.dependence else None
        if self.dependence is None or effect is None:
            ones = np.ones(len(self.coefficients))
            return DesignEffect(ones, _KNOWN_SCALE * ones, ones)
        # Units whose samples all agree would make the variance zero, so half of one is imagined that does not.
        squares = self.dependence.residuals**2
        least = 0.5 / (1 + squares.sum(axis=1))
        # Presence varies little where a feature is rare. The likelihood knows that, so it must not count twice.
        deciding = squares @ (influences_on(problem.matrix, rows) ** 2).mean(axis=1) / (squares.mean(axis=1) + 1e-12)
        return effect._replace(factor=np.maximum(effect.factor, least) / np.clip(deciding, least, 1))


def _dependence(problem: Problem, regression: Regression) -> Dependence | None:
    if problem.units is None:
        return None
    starts, columns, values, width = regression.counts
    require_memory(32 * (len(starts) - 1) * width, "A model of the presence of these features")
    seen = sparse((values, columns, starts), (len(starts) - 1, width)).toarray()
    model, _ = MixedModel.of(seen, problem.matrix, problem.units, seen.var(axis=1))
    return Dependence.of(problem, seen, model, has_intercepts=False)


def _regression(problem: Problem) -> Regression:
    # How presence answers to depth is too uncertain to extrapolate. So where depth follows the design, a cell is
    # the probability that the feature would still be seen at the shallow samples' depth.
    counts, kept, centring = problem.counts, kept_fractions(problem.matrix, problem.offsets), problem.centring
    seen = 1 - (1 - kept[counts.indices]) ** counts.data
    # The log size is both an offset and a covariate, which gives its slope the prior N(1, 1).
    ln_sizes = problem.offsets + np.log(kept)
    ln_sizes -= ln_sizes.mean()
    return Regression(
        counts=sparse_parts(sparse((seen, counts.indices, counts.indptr), counts.shape)),
        design=np.column_stack([problem.matrix, ln_sizes]),
        offsets=ln_sizes,
        centring=centring and centring._replace(probes=_with_depth(centring.probes)),
    )


def _with_depth(rows: Floats) -> Floats:
    """Contrasts with a weight of zero for the slope on the log size."""
    return np.pad(rows, ((0, 0), (0, 1)))
