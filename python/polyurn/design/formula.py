"""Reading a formula into its terms."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from polyurn.errors import DesignError

Formula: TypeAlias = str | Sequence[str]

_SUM_OF_NAMES = re.compile(r"\s*~\s*[^\W\d]\w*(\s*\+\s*[^\W\d]\w*)*\s*")
_SYNTAX = re.compile(r"[~+*:(`]")


@dataclass(frozen=True)
class Factor:
    """One side of an interaction: a column's name, or a Python expression on the columns."""

    text: str
    is_expression: bool = False


def read_terms(formula: Formula, columns: Sequence[str]) -> list[tuple[Factor, ...]]:
    """The terms beside the intercept. Names and sums of names are read without evaluating anything."""
    if isinstance(formula, str) and (formula in columns or not _SYNTAX.search(formula)):
        names = [formula]
    elif isinstance(formula, str) and _SUM_OF_NAMES.fullmatch(formula):
        # The commonest formulas are spared formulaic's import, which takes longer than most fits.
        names = re.findall(r"\w+", formula)
    elif isinstance(formula, str):
        return _parse(formula)
    elif isinstance(formula, Sequence) and all(isinstance(name, str) for name in formula):
        names = list(formula)
    else:
        raise DesignError(f'The formula must be text such as "~ group", or a list of column names, not {formula!r}.')
    return [(Factor(name),) for name in dict.fromkeys(names)]


def _parse(formula: str) -> list[tuple[Factor, ...]]:
    import formulaic

    if re.search(r"\([^()`'\"]*\|[^()]*\)", formula) and not re.search(r"\w\(", formula):
        raise DesignError(f"The formula {formula!r} has a random effect, which formulas cannot hold. Use unit=.")
    try:
        parsed = formulaic.Formula(formula)
    except Exception as error:
        raise DesignError(f"Cannot read the formula {formula!r}: {str(error).splitlines()[0]}") from error
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise DesignError(f'The formula {formula!r} must have one side only, such as "~ batch + group".')
    if not any(term.degree == 0 for term in parsed):
        raise DesignError(f"The formula {formula!r} has no intercept. Keep it: effects are changes from a baseline.")
    terms = [term.factors for term in parsed if term.degree]
    return [tuple(Factor(factor.expr, factor.eval_method.value != "lookup") for factor in term) for term in terms]
