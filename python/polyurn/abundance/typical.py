"""Saying in words that the typical feature moved, and how many findings go beyond that."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from polyurn.abundance.problem import Method, Problem
from polyurn.arrays import Floats
from polyurn.errors import counted

# In log2 units over the samples' range: a shift is worth a sentence from 1.4-fold on, and a smaller one if it is
# certain and explains most of the findings.
_NOTABLE, _SLIGHT = 0.5, 0.15
# With this standard error, no feature is typical of both sides.
_UNCERTAIN = 1.5
_BEST_MEASURED = 50


class Shift(NamedTuple):
    """The typical feature's log2 change for a unit of a term, its standard error, and the term's range of units."""

    value: float
    std_error: float
    span: float
    is_slope: bool


def shifts_of(problem: Problem, shift: Floats, covariance: Floats, contrasts: Floats) -> list[Shift]:
    """One for each row of weights of the design's coefficients; none if the fit has no centred answer."""
    if not (problem.center or problem.centred_too):
        return []
    design, rows = problem.design, contrasts @ problem.basis
    values = rows @ shift + (0 if problem.is_absolute else contrasts @ problem.size_slopes)
    errors = np.sqrt(np.einsum("ij,jk,ik->i", rows, covariance, rows))
    numeric = [
        column for term in design.terms if not all(one.levels for one in term.variables) for column in term.columns
    ]
    return [
        Shift(value / math.log(2), error / math.log(2), span, bool(weights[numeric].any()))
        for value, error, span, weights in zip(values, errors, problem.spans(contrasts), contrasts, strict=True)
    ]


def shift_sentence(problem: Problem, shift: Shift, table: pl.DataFrame, found: np.ndarray, level: float) -> str | None:
    """None if the typical feature stayed where it was. `found` marks the findings among a term's rows of `table`."""
    findings = beyond = int(found.sum())
    if not problem.center:
        # A finding goes beyond the shift if it stands when centred, and in the same direction.
        alike = ~(table["log2_fold_change"].to_numpy() * table["log2_fold_change_centered"].to_numpy() < 0)
        beyond = int((found & alike & (table["q_value_centered"].to_numpy() <= level)).sum())
    scale = shift.span * _visible_share(table)
    size, error = abs(shift.value) * scale, shift.std_error * scale
    explains_most = size >= max(_SLIGHT, 2 * error) and beyond < findings / 2
    if not (size >= max(_NOTABLE, error) or explains_most or (error >= _UNCERTAIN and beyond < findings / 2)):
        return None
    measure = "absolute abundance" if problem.is_absolute else "relative abundance"
    if "effect" in table.columns and table["effect"][0] != Method.effect:
        measure = "its odds of being present"
    over = " over this term's range" if shift.is_slope else ""
    if error >= _UNCERTAIN:
        moved = f"So many features changed that the typical feature's shift in {measure} is uncertain"
        moved += f" (log2 {shift.value * scale:+.1f} ± {error:.1f}{over})"
    else:
        fold = f"{2 ** min(size, 60):,.0f}" if size > 3.3 else f"{2**size:.1f}"
        moved = f"The typical feature {'rose' if shift.value > 0 else 'fell'} {fold}-fold in {measure}{over}"
    if problem.center:
        return f"{moved}, and every effect is measured from that shift."
    if not findings:
        return f"{moved}."
    verb = "goes" if beyond == 1 else "go"
    return f"{moved}, and {beyond:,} of {counted(findings, 'finding')} {verb} beyond that shift."


def _visible_share(table: pl.DataFrame) -> float:
    """The shift is one of coefficients. Its share that the reads show is that of the best-measured features."""
    if "coefficient" not in table.columns or not (known := np.abs(table["coefficient"].to_numpy()) > 0).any():
        return 1
    shares = table["log2_fold_change"].to_numpy()[known] / table["coefficient"].to_numpy()[known]
    return float(np.median(np.sort(shares)[-_BEST_MEASURED:]))
