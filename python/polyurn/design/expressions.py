"""Evaluating a formula's Python expressions on the columns of the sample table."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats
from polyurn.base.errors import DesignError
from polyurn.design.allowed import for_formulaic
from polyurn.design.dates import days_of, read_days
from polyurn.design.spelling import QUOTED, aliased, backquoted, unaliased


def evaluate(expression: str, used: Sequence[pl.Series], samples: int) -> tuple[Floats | pl.Series, str]:
    """Samples × numbers, or a column of labels; and the scale of any dates in the expression, in words."""
    import formulaic
    import pandas as pd

    code, days, scale = _in_days(expression, used)
    data: dict[str, Any] = {column.name: column.to_list() for column in used}
    if "**" in expression:
        # Powers of integers would overflow, and could not be negative.
        data |= {column.name: column.cast(pl.Float64).to_list() for column in used if column.dtype.is_integer()}
    code, aliases = aliased(code)
    data = {aliases.get(name, name): values for name, values in (data | days).items()}
    code, texts = for_formulaic(code, expression)
    try:
        with warnings.catch_warnings(action="ignore"):
            formula, frame = formulaic.Formula(f"0 + {{{code}}}"), pd.DataFrame(data, index=range(samples))
            matrix = formula.get_model_matrix(frame, context=texts, na_action="ignore", output="numpy")
        values = np.array(matrix, dtype=np.float64)
    except Exception as error:
        cause = unaliased(str(error).splitlines()[0], aliases)
        raise DesignError(f"Cannot evaluate {expression} in the formula: {cause}") from error
    ((_, state),) = matrix.model_spec.encoder_state.values()
    if "categories" not in state:
        return values, scale
    if len(used) == 1 and expression.startswith("I(") and not used[0].dtype.is_numeric():
        raise DesignError(f"{expression} asks for a slope, but {used[0].name!r} is not stored as numbers or dates.")
    return pl.Series(expression, np.asarray(state["categories"])[values.argmax(axis=1)].tolist()), scale


def _in_days(expression: str, used: Sequence[pl.Series]) -> tuple[str, dict[str, Floats], str]:
    """The expression and its columns of dates, with every date counted in days since the earliest."""
    # A column whose own methods are called, as in date.str[:4], stays as it is.
    plain = [column for column in used if not re.search(rf"{re.escape(backquoted(column.name))}\s*\.", expression)]
    days = {column.name: found for column in plain if (found := days_of(column)) is not None}
    dated = [column for column in plain if column.name in days and column.dtype != pl.Duration]
    if not dated:
        return expression, days, "with durations in days" if days else ""
    first = min(dated, key=lambda column: days[column.name].min())
    origin, earliest = days[first.name].min(), first[int(days[first.name].argmin())]

    def as_day(match: re.Match[str]) -> str:
        day = None if match[0].startswith("`") else read_days(expression, [match[0][1:-1]])
        return match[0] if day is None else f"({day[0] - origin})"

    days |= {column.name: days[column.name] - origin for column in dated}
    return re.sub(QUOTED, as_day, expression), days, f"with dates in days since {earliest}"
