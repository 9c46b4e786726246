"""From a model's coefficients to fold changes that the reads can show.

Far below one read, no table can tell one abundance from another, and a coefficient there reflects its prior. So a fold
change is the change in the expected log abundance, where anything below half a read counts as half a read:

    G(η) = E max(z, ln ½),    z ~ N(η, σ² + 1),    fold change = Σ_j w_j [G(η_j) − G(η_j − β u_j)].

η_j is sample j's fitted log count at the typical depth, w_j its least-squares weight in the coefficient β, and
u_j = w_j / Σ w² its change for a unit of β. Between two groups this is G(η_b) − G(η_a). It is always a fraction of β,
so the p-value stands, and the standard error and the interval take the same fraction.
"""

import math
from statistics import NormalDist

import numpy as np

from polyurn.abundance.estimates import Answers
from polyurn.abundance.problem import Problem
from polyurn.abundance.unequal_variance import influences_on
from polyurn.base.arrays import Floats

_LN_HALF_A_READ = math.log(0.5)
# Reads are drawn at random, which blurs that limit by about this variance on the log scale: that of one read.
_LIMIT_VARIANCE = 1.0
_LEAST_FRACTION = 1e-6
_LN_LEVEL = math.log(0.05)


def visible_fractions(problem: Problem, contrasts: Floats, values: Floats, fitted: Floats, variances: Floats) -> Floats:
    """Features × contrasts: the fraction of each of `values` that shows, given each feature's `fitted` coordinates."""
    from scipy.special import ndtr

    def expected_excess(z: Floats) -> Floats:
        """E max(z + N(0, 1), 0)."""
        return np.asarray(z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(math.tau))

    matrix, sds = problem.matrix, np.sqrt(variances + _LIMIT_VARIANCE)
    rows, firsts, sizes = np.unique(matrix, axis=0, return_index=True, return_counts=True)
    fractions = np.empty(values.shape)
    for column, contrast in enumerate(contrasts):
        direction = influences_on(matrix, contrast[None])[:, 0]
        steps = direction[firsts] / (contrast @ np.linalg.lstsq(matrix, direction)[0])
        weights = sizes * direction[firsts] ** 2
        counted = weights > 1e-9
        levels = (fitted @ rows[counted].T + problem.offsets.mean() - _LN_HALF_A_READ) / sds
        changes = np.outer(values[:, column], steps[counted]) / sds
        changes[np.abs(changes) < 1e-4] = 1e-4
        secants = (expected_excess(levels) - expected_excess(levels - changes)) / changes
        fractions[:, column] = secants @ weights[counted]
    return np.clip(fractions, _LEAST_FRACTION, 1)


def fold_changes(problem: Problem, answers: Answers, contrasts: Floats) -> dict[str, Floats]:
    """The columns of the effects, in log2 units. `contrasts` are weights of the design's coefficients."""
    lower, upper = _agreeing_interval(answers)
    if answers.visible is None:
        fractions, limits = np.ones(answers.mean.shape), np.full(1, np.inf)
    else:
        limits = problem.largest_changes[:, None] / problem.spans(contrasts)
        fractions = np.minimum(answers.visible, limits / np.maximum(np.abs(answers.mean), 1e-300))
    effects = {
        "log2_fold_change": fractions * answers.mean,
        "std_error": fractions * answers.sd,
        "lower": np.clip(fractions * lower, -limits, limits),
        "upper": np.clip(fractions * upper, -limits, limits),
    }
    effects["log2_fold_change"] = np.clip(effects["log2_fold_change"], effects["lower"], effects["upper"])
    return {name: values / math.log(2) for name, values in effects.items()}


def _agreeing_interval(answers: Answers) -> tuple[Floats, Floats]:
    """The 95% interval, with its end nearer zero taken from the p-value wherever the two would disagree.

    That happens by Monte Carlo error near p = 0.05, and between a Wald interval and a likelihood-ratio test.
    """
    lower, upper, normal = answers.lower.copy(), answers.upper.copy(), NormalDist()
    disagree = ((lower > 0) | (upper < 0)) != (answers.ln_p_value < _LN_LEVEL)
    for cell in zip(*np.nonzero(disagree), strict=True):
        score = normal.inv_cdf(np.clip(math.exp(answers.ln_p_value[cell]) / 2, 1e-300, 0.45))
        nearer = lower if answers.mean[cell] > 0 else upper
        nearer[cell] = answers.mean[cell] * (1 - normal.inv_cdf(0.025) / score)
    return np.minimum(lower, answers.mean), np.maximum(upper, answers.mean)
