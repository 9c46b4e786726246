"""Taking each column or expression of a formula as a number or as a factor."""

import ast
import re
import unicodedata
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polyurn.arrays import Floats, Indices
from polyurn.design.formula import Factor
from polyurn.errors import DesignError, listing, not_among
from polyurn.ids import ids_where, sample_column

_AS_FACTOR = re.compile(r"C\(\s*(?:`([^`]+)`|([\w.]+))\s*\)")
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_LIKE_A_NUMBER = re.compile(r"[<>~+-]?\s*(?:0|[1-9][\d ]*)?(?:[.,]\d+)*(?:[eE][+-]?\d+)?\s*%?")
# Up to this many distinct whole numbers may well be labels.
_FEW = 12
_MOST_INDICATORS = 50_000_000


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
            return f"{self.name}: a number" if self.values.shape[1] == 1 else f"{self.name}: a curve in a number"
        sizes = [f"{level} ({size:.0f})" for level, size in zip(self.levels, self.values.sum(axis=0), strict=True)]
        more = f" and {len(sizes) - 8} more" if len(sizes) > 8 else ""
        return f"{self.name}: a factor with reference {sizes[0]}, against {', '.join(sizes[1:8])}{more}"


def variable(factor: Factor, samples: pl.DataFrame, reference: Mapping[str, object]) -> Variable:
    if not factor.is_expression:
        column = complete_column(samples, factor.text)
        if factor.text in reference or _is_factor(column):
            return as_factor(column, reference.get(factor.text))
        return _as_numbers(factor.text, np.array(column.to_list(), dtype=np.float64)[:, None], samples)
    if match := _AS_FACTOR.fullmatch(factor.text):
        name = match[1] or match[2]
        return as_factor(complete_column(samples, name), reference.get(name))
    return _evaluate(factor.text, samples, reference.get(factor.text))


def complete_column(samples: pl.DataFrame, name: str) -> pl.Series:
    """A column of the sample table that has a value for every sample."""
    column = sample_column(samples, name)
    missing = [value is None or value != value or not str(value).strip() for value in column.to_list()]
    if any(missing):
        raise DesignError(
            f"{name!r} is missing (empty or NA) for samples {listing(ids_where(samples, missing))}. Fill it in, "
            f"or leave them out with filter_samples(pl.col({name!r}).is_not_null()) (--where '{name}!=')."
        )
    return column


def _is_factor(column: pl.Series) -> bool:
    """Refuses to guess about numbers that may be labels, and about text that may be numbers."""
    name, distinct = column.name, list(dict.fromkeys(column.to_list()))
    quoted = name if name.isidentifier() else f"`{name}`"
    if column.dtype.is_temporal() and len(distinct) > _FEW:
        raise DesignError(f"{name!r} holds dates. Add a column of days for a trend, or write C({quoted}) for a factor.")
    if column.dtype == pl.String:
        odd = [value for value in distinct if not _NUMBER.fullmatch(value)]
        numeric = sum(bool(_LIKE_A_NUMBER.fullmatch(value)) for value in distinct)
        _check_spellings(name, f"write C({quoted})", distinct)
        if numeric > max(2 if odd else _FEW, len(distinct) / 2):
            cause = f"but {listing(odd, 4)} cannot be read as one" if odd else "but it is stored as text"
            raise DesignError(f"{name!r} looks like a number, {cause}. Mend that, or write C({quoted}) for a factor.")
    if not column.dtype.is_numeric():
        return True
    values, repeats = np.unique(np.array(column.to_list(), dtype=np.float64), return_counts=True)
    if not (values == np.floor(values)).all():
        return False
    if len(values) > 2 and (repeats.min() > 1 or len(values) <= min(_FEW, len(column) * 2 / 3)):
        raise DesignError(
            f"{name!r} holds a few repeated whole numbers ({listing(map(_label, values))}), which may be labels or "
            f"amounts. In the formula, write C({quoted}) to compare them as groups, or I({quoted}) to fit a slope."
        )
    return len(values) <= 2


def _check_spellings(name: str, remedy: str, labels: Sequence[str]) -> None:
    """Refuses labels that are likely one group typed twice. Short ones, such as the genotypes Aa and aa, pass."""
    seen: dict[str, str] = {}
    for label in labels:
        plain = " ".join(unicodedata.normalize("NFKC", label).removesuffix(".").split())
        if (twin := seen.setdefault(plain.casefold() if len(plain) > 3 else plain, label)) != label:
            raise DesignError(
                f"{name!r} has both {twin!r} and {label!r}. Spell them alike, or {remedy} if they are different groups."
            )


def as_groups(column: pl.Series) -> Variable:
    """A column that can only be labels."""
    if column.dtype == pl.String:
        _check_spellings(column.name, "cast the column to a pl.Enum", list(dict.fromkeys(column.to_list())))
    return as_factor(column)


def as_factor(column: pl.Series, reference: object = None) -> Variable:
    """The levels are in sorted order, or in that of a `pl.Enum`, with any reference moved to the front."""
    values = column.to_list()
    order = column.dtype.categories.to_list().index if isinstance(column.dtype, pl.Enum) else None
    distinct = sorted(set(values), key=order)
    if reference is not None:
        distinct.insert(0, distinct.pop(_level_index(column.name, [_label(one) for one in distinct], reference)))
    if len(distinct) * len(values) > _MOST_INDICATORS:
        raise DesignError(f"{column.name!r} has {len(distinct):,} levels, which is too many for a factor.")
    codes = {level: code for code, level in enumerate(distinct)}
    indicators = np.array([codes[value] for value in values])[:, None] == np.arange(len(distinct))
    return Variable(column.name, indicators.astype(np.float64), tuple(map(_label, distinct)))


def _label(level: object) -> str:
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


def _level_index(name: str, levels: Sequence[str], level: object) -> int:
    spellings = [str(level), str(level).upper(), str(level).lower()] if isinstance(level, bool) else [_label(level)]
    for spelling in spellings:
        if spelling in levels:
            return levels.index(spelling)
    raise DesignError(not_among(spellings[0], levels, f"a level of {name!r}"))


def _as_numbers(name: str, values: Floats, samples: pl.DataFrame) -> Variable:
    unusable = np.asarray(~np.isfinite(values).all(axis=1))
    if unusable.any():
        raise DesignError(f"{name} is not a finite number for samples {listing(ids_where(samples, unusable))}.")
    return Variable(name, values)


def _evaluate(expression: str, samples: pl.DataFrame, reference: object) -> Variable:
    import formulaic
    import pandas as pd

    used = [complete_column(samples, name) for name in _columns_in(expression, samples.columns)]
    data = pd.DataFrame({column.name: column.to_list() for column in used}, index=range(samples.height))
    try:
        with warnings.catch_warnings(action="ignore"):
            formula = formulaic.Formula(f"0 + {{{expression}}}")
            matrix = formula.get_model_matrix(data, context={}, na_action="ignore", output="numpy")
        values = np.array(matrix, dtype=np.float64)
    except Exception as error:
        raise DesignError(f"Cannot evaluate {expression} in the formula: {str(error).splitlines()[0]}") from error
    ((_, state),) = matrix.model_spec.encoder_state.values()
    if "categories" not in state:
        return _as_numbers(expression, values, samples)
    if len(used) == 1 and expression.startswith("I(") and not used[0].dtype.is_numeric():
        raise DesignError(f"{expression} asks for a slope, but {used[0].name!r} is not stored as numbers.")
    levels = np.asarray(state["categories"])[values.argmax(axis=1)]
    return as_factor(pl.Series(expression, levels.tolist()), reference)


def _columns_in(expression: str, columns: Sequence[str]) -> list[str]:
    """The columns that an expression names. formulaic's own list leaves out those inside `poly` and `bs`."""
    quoted = re.findall(r"`([^`]*)`", expression)
    try:
        tree = ast.parse(re.sub(r"`[^`]*`", "np", expression).strip(), mode="eval").body
    except SyntaxError as error:
        raise DesignError(f"Cannot read {expression} in the formula: {error.msg}.") from error
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    if any(ast.unparse(call.func) == "C" and len(call.args) + len(call.keywords) > 1 for call in calls):
        raise DesignError(f"{expression} cannot take options. Choose the first level with reference= (--reference).")
    functions = [call.func for call in calls]
    names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in functions]
    return list(dict.fromkeys(quoted + [name for name in names if name != "np" or name in columns]))
