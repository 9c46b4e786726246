"""Saying in words that the typical feature moved, and how many findings go beyond that."""

import math

import numpy as np
import polars as pl

from polyurn.abundance.method import Fit
from polyurn.abundance.problem import Problem
from polyurn.base.arrays import Floats
from polyurn.base.errors import counted

# These are judgements, made by reading the sentences that real studies gave.
# The typical change is the median over the features whose reads show half of their coefficient, and at least this many.
_BEST_MEASURED = 50
# It is told from 1.2-fold over the term's range on, if it is also a standard error of the median feature.
_NOTABLE, _NOTABLE_STATISTIC = 0.25, 1.0
# With this error of the centring in log2 units, and this many findings, no feature is typical of both sides.
_UNCERTAIN, _MANY_FINDINGS = 1.5, 10


def shift_sentence(
    problem: Problem, fit: Fit, weights: Floats, table: pl.DataFrame, found: np.ndarray, level: float
) -> str | None:
    """For the contrast with these `weights`, whose rows are `table`; none if the typical feature stayed where it was.

    `found` marks the findings at the false discovery `level`.
    """
    if not problem.has_centring or weights[problem.ranges[1]].any():
        return None
    row, span = weights @ problem.basis, problem.spans(weights[None])[0]
    taken_out = 0.0 if problem.is_absolute else float(weights @ problem.size_slopes)
    if problem.center:
        taken_out += float(row @ fit.shift.mean)
    change, statistic, fraction = _typical_change(table, taken_out / math.log(2))
    size, findings = abs(change) * span, int(found.sum())

    beyond = findings
    if not problem.center:
        # A finding goes beyond the shift if it stands when centred, and in the same direction.
        alike = table["log2_fold_change"].to_numpy() * table["log2_fold_change_centered"].to_numpy() > 0
        beyond = int((found & alike & (table["q_value_centered"].to_numpy() <= level)).sum())
    error = math.sqrt(abs(float(row @ fit.shift.covariance @ row))) / math.log(2) * span * fraction
    if error >= _UNCERTAIN and findings >= _MANY_FINDINGS and beyond < findings / 2:
        shown = f"only {beyond:,}" if beyond else "none"
        return (
            f"So many features changed, and so differently, that the typical feature's shift is unknown: {shown} of "
            f"the {findings:,} findings can be shown to go beyond it."
        )
    if size < _NOTABLE or abs(statistic) < _NOTABLE_STATISTIC:
        return None

    fold = f"{2 ** min(size, 60):,.0f}" if size > 3.3 else f"{2**size:.1f}"
    moved = f"The typical feature {'rose' if change > 0 else 'fell'} {fold}-fold in {_measure(problem, fit)}"
    if weights[problem.is_slope].any():
        moved += " over this term's range"
    if problem.center:
        return f"{moved}, and every effect is measured from that shift."
    if not findings:
        return f"{moved}."
    verb = "goes" if 1 in (beyond, findings) else "go"
    return f"{moved}, and {beyond:,} of {counted(findings, 'finding')} {verb} beyond that shift."


def _typical_change(table: pl.DataFrame, taken_out: float) -> tuple[float, float, float]:
    """The medians of the uncentred change, of that over its error, and of the fraction of a coefficient that shows."""
    changes, errors = table["log2_fold_change"].to_numpy(), table["std_error"].to_numpy()
    coefficients = table["coefficient"].to_numpy()
    known = np.abs(coefficients) > 0
    if not known.any():
        return 0, 0, 1
    fractions = changes[known] / coefficients[known]
    best = fractions >= min(0.5, np.sort(fractions)[-_BEST_MEASURED:][0])
    uncentred = changes[known] + taken_out * fractions
    change, statistics = float(np.median(uncentred[best])), uncentred / errors[known]
    # The best-measured features speak for the others only if those lean the same way.
    statistic = float(np.median(statistics[best])) if np.median(statistics) * change > 0 else 0
    return change, statistic, float(np.median(fractions[best]))


def _measure(problem: Problem, fit: Fit) -> str:
    if not fit.method.models_abundance:
        return "its odds of being present"
    return "absolute abundance" if problem.is_absolute else "relative abundance"
