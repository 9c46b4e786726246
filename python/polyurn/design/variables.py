"""Taking each column or expression of a formula as a number or as a factor."""

import ast
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from polyurn.arrays import Floats, Indices
from polyurn.design.formula import Factor
from polyurn.errors import DesignError, listing, not_among

_AS_FACTOR = re.compile(r"C\(\s*(?:`([^`]+)`|([\w.]+))\s*\)")
_LOOKS_NUMERIC = r"^[<>~+-]?\s*(?:0|[1-9][\d ]*)?(?:[.,]\d+)*(?:[eE][+-]?\d+)?$"
# Up to this many distinct whole numbers may well be labels.
_FEW = 12


@dataclass(frozen=True, eq=False)
class Variable:
    """A factor, whose `levels` start with the reference, or numbers, which have no levels.

    `values` has a row for each sample: a factor's indicators, or the numbers.
    """

    name: str
    values: Floats
    levels: tuple[str, ...] = ()

    @property
    def codes(self) -> Indices:
        """Each sample's level."""
        return np.asarray(self.values.argmax(axis=1))

    def level_index(self, level: object) -> int:
        return _level_index(self.name, self.levels, level)

    def describe(self) -> str:
        if not self.levels:
            return (
                f"{self.name}: a number" if self.values.shape[1] == 1 else f"{self.name}: a curve in a number"
            )
        sizes = [
            f"{level} ({size:.0f})" for level, size in zip(self.levels, self.values.sum(axis=0), strict=True)
        ]
        more = f" and {len(sizes) - 8} more" if len(sizes) > 8 else ""
        return f"{self.name}: a factor with reference {sizes[0]}, against {', '.join(sizes[1:8])}{more}"


def variable(factor: Factor, samples: pl.DataFrame, reference: Mapping[str, object]) -> Variable:
    if not factor.is_expression:
        column = complete_column(samples, factor.text)
        if factor.text in reference or _is_factor(column):
            return as_factor(column, reference.get(factor.text))
        return _as_numbers(factor.text, column.cast(pl.Float64).to_numpy()[:, None], samples)
    if match := _AS_FACTOR.fullmatch(factor.text):
        name = match[1] or match[2]
        return as_factor(complete_column(samples, name), reference.get(name))
    return _evaluate(factor.text, samples, reference.get(factor.text))


def complete_column(samples: pl.DataFrame, name: str) -> pl.Series:
    """A column of the sample table that has a value for every sample."""
    if samples.width == 1 and name not in samples.columns:
        raise DesignError(
            f"There is no sample table to take {name!r} from. Give one as samples= (--samples)."
        )
    if name not in samples.columns:
        raise DesignError(not_among(name, samples.columns, "a column of the sample table"))
    column = samples[name]
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        raise DesignError(f"The column {name!r} holds {column.dtype}, which is neither numbers nor labels.")
    missing = column.is_null()
    if column.dtype.is_float():
        missing |= column.is_nan().fill_null(False)
    if column.dtype == pl.String:
        missing |= (column.str.strip_chars() == "").fill_null(False)
    if missing.any():
        raise DesignError(
            f"{name!r} is missing (empty or NA) for samples {listing(samples.to_series().filter(missing))}. Fill it in, "
            f"or leave them out with filter_samples(pl.col({name!r}).is_not_null()) (--where '{name}!=')."
        )
    return column


def _is_factor(column: pl.Series) -> bool:
    """Refuses to guess about numbers that may be labels, and about text that may be numbers."""
    name, distinct = column.name, column.unique(maintain_order=True)
    quoted = name if name.isidentifier() else f"`{name}`"
    if column.dtype.is_temporal() and len(distinct) > _FEW:
        raise DesignError(
            f"{name!r} holds dates. Add a column of days for a trend, or write C({quoted}) for a factor."
        )
    if column.dtype == pl.String:
        numeric = distinct.str.contains(_LOOKS_NUMERIC)
        if numeric.sum() > max(2, len(distinct) / 2):
            odd = distinct.filter(distinct.cast(pl.Float64, strict=False).is_null())
            cause = f"but {listing(odd, 4)} cannot be read as one" if len(odd) else "but it is stored as text"
            raise DesignError(
                f"{name!r} looks like a number, {cause}. Mend that, or write C({quoted}) for a factor."
            )
    if not column.dtype.is_numeric():
        return True
    values = column.cast(pl.Float64).to_numpy()
    if not (values == np.floor(values)).all():
        return False
    repeats = np.unique(values, return_counts=True)[1]
    if len(repeats) > 2 and (repeats.min() > 1 or len(repeats) <= min(_FEW, len(values) * 2 / 3)):
        raise DesignError(
            f"{name!r} holds a few repeated whole numbers ({listing(distinct.sort())}), which may be labels or amounts. "
            f"In the formula, write C({quoted}) to compare them as groups, or I({quoted}) to fit a slope."
        )
    return len(repeats) <= 2


def as_factor(column: pl.Series, reference: object = None) -> Variable:
    """The levels are in sorted order, or in that of a `pl.Enum`, with any reference moved to the front."""
    ordered = column.cast(pl.String) if column.dtype == pl.Categorical else column
    distinct = ordered.unique().sort()
    levels = [_label(level) for level in distinct]
    codes = ordered.rank("dense").to_numpy().astype(np.intp) - 1
    first = 0 if reference is None else _level_index(column.name, levels, reference)
    order = [first, *(place for place in range(len(levels)) if place != first)]
    if len(levels) * len(column) > 50_000_000:
        raise DesignError(f"{column.name!r} has {len(levels):,} levels, which is too many for a factor.")
    return Variable(
        column.name, (codes[:, None] == order).astype(np.float64), tuple(levels[place] for place in order)
    )


def _label(level: object) -> str:
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


def _level_index(name: str, levels: list[str] | tuple[str, ...], level: object) -> int:
    spellings = (
        [_label(level), str(level).upper(), str(level).lower()]
        if isinstance(level, bool)
        else [_label(level)]
    )
    for spelling in spellings:
        if spelling in levels:
            return levels.index(spelling)
    raise DesignError(not_among(spellings[0], levels, f"a level of {name!r}"))


def _as_numbers(name: str, values: Floats, samples: pl.DataFrame) -> Variable:
    unusable = ~np.isfinite(values).all(axis=1)
    if unusable.any():
        raise DesignError(
            f"{name} is not a finite number for samples {listing(samples.to_series().filter(unusable))}."
        )
    return Variable(name, values)


def _evaluate(expression: str, samples: pl.DataFrame, reference: object) -> Variable:
    import formulaic
    import pandas as pd

    if re.match(r"C\(.*,", expression) and _arguments(expression) > 1:
        raise DesignError(
            f"{expression} cannot take options. Choose the first level with reference= (--reference)."
        )
    try:
        formula = formulaic.Formula(f"0 + {{{expression}}}")
        used = [complete_column(samples, str(name)) for name in formula.required_variables]
        data = pd.DataFrame({column.name: column.to_numpy() for column in used}, index=range(samples.height))
        with warnings.catch_warnings(action="ignore"):
            matrix = formula.get_model_matrix(data, context={}, na_action="ignore", output="numpy")
        values = np.array(matrix, dtype=np.float64)
    except DesignError:
        raise
    except Exception as error:
        raise DesignError(
            f"Cannot evaluate {expression} in the formula: {str(error).splitlines()[0]}"
        ) from error
    ((_, state),) = matrix.model_spec.encoder_state.values()
    if "categories" not in state:
        return _as_numbers(expression, values, samples)
    if len(used) == 1 and expression.startswith("I(") and not used[0].dtype.is_numeric():
        raise DesignError(f"{expression} asks for a slope, but {used[0].name!r} is not stored as numbers.")
    levels = pl.Series(expression, np.asarray(state["categories"]).tolist())
    return as_factor(levels.gather(values.argmax(axis=1)), reference)


def _arguments(call: str) -> int:
    node = ast.parse(re.sub(r"`[^`]*`", "name", call), mode="eval").body
    return len(node.args) + len(node.keywords) if isinstance(node, ast.Call) else 0
