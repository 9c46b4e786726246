"""lme4's random terms in a formula: (1 | cage), (1 + day | mouse), (1 | cage/mouse) and (day || mouse)."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats
from polyurn.base.errors import DesignError, counted
from polyurn.design.formula import read_terms
from polyurn.design.options import Formula
from polyurn.design.random_terms import RandomTerm, varies_within
from polyurn.design.spelling import QUOTED, respelt
from polyurn.design.variables import variable

# Each further coefficient of a unit adds as many covariances as it has fellows, and each of those slows the fit.
_MOST_COEFFICIENTS = 4


def split_formula(formula: Formula, samples: pl.DataFrame) -> tuple[Formula, tuple[RandomTerm, ...]]:
    """The formula without its random terms, and those."""
    if not isinstance(formula, str) or "|" not in formula or formula in samples.columns:
        return formula, ()
    before, tilde, after = respelt(formula, samples.columns).partition("~")
    fixed: list[str] = []
    random: list[RandomTerm] = []
    for part in _outside_brackets(after if tilde else before, "+"):
        inside = re.fullmatch(r"\((.*)\)", part, re.DOTALL)
        sides = _outside_brackets(inside[1], "|") if inside else []
        if len(sides) == 2 or (len(sides) == 3 and not sides[1]):
            random += _terms(part, sides[0], sides[-1], samples, are_correlated=len(sides) == 2)
        else:
            fixed.append(part)
    if not random:
        return formula, ()
    return f"{before if tilde else ''}~ {' + '.join(fixed) or '1'}", tuple(random)


def _outside_brackets(text: str, separator: str) -> list[str]:
    """The text split at each separator that is in no brackets or quotes."""
    cuts, depth = [-1], 0
    for match in re.finditer(rf"{QUOTED}|[()]|{re.escape(separator)}", text):
        depth += {"(": 1, ")": -1}.get(match[0], 0)
        if match[0] == separator and not depth:
            cuts.append(match.start())
    return [text[start + 1 : end].strip() for start, end in zip(cuts, [*cuts[1:], len(text)], strict=True)]


def _terms(text: str, left: str, right: str, samples: pl.DataFrame, *, are_correlated: bool) -> Iterator[RandomTerm]:
    parts = _outside_brackets(re.sub(r"-\s*1\s*(?=$|\+)", "+ 0", left), "+")
    slopes = {part: _slope(part, samples) for part in parts if part not in ("", "0", "1")}
    ones = {} if "0" in parts else {"": np.ones((samples.height, 1))}
    if not (slopes or ones):
        raise DesignError(f"{text} lets nothing vary. Write (1 | {right}) for an intercept.")
    if (count := sum(values.shape[1] for values in (ones | slopes).values())) > _MOST_COEFFICIENTS:
        raise DesignError(
            f"{text} has {count} coefficients for each unit, and the limit is {_MOST_COEFFICIENTS}. "
            "Give the units as unit= (--unit), which lets any term differ between them."
        )
    names: list[str] = []
    for level in _outside_brackets(right, "/"):
        names += [name.strip("`") for name in _outside_brackets(level, ":")]
        units = replace(RandomTerm.intercept(samples, *names), is_written_out=True)
        for name, values in slopes.items():
            if not varies_within(values, units.codes):
                raise DesignError(f"In {text}, {name} never varies inside a unit of {units.name!r}, so has no slope.")
        if slopes and units.unit_count * count >= samples.height:
            raise DesignError(
                f"{text} has {count} coefficients for each of {counted(units.unit_count, 'unit')}, leaving none of "
                f"the {samples.height} samples to show the noise. Write (1 | {right})."
            )
        columns = ones | slopes
        for group in [columns] if are_correlated else [{name: values} for name, values in columns.items()]:
            yield replace(units, columns=np.hstack(list(group.values())), slopes=tuple(filter(None, group)))


def _slope(text: str, samples: pl.DataFrame) -> Floats:
    """A number as it is, even a whole one; a factor against its first level."""
    terms = read_terms(f"~ {text}", samples)
    if len(terms) != 1 or len(terms[0]) != 1:
        raise DesignError(f"A random slope must be one column or one function of columns, not {text}.")
    one = variable(
        terms[0][0], samples, {}, numeric=[name for name in samples.columns if samples[name].dtype.is_numeric()]
    )
    return one.values[:, 1:] if one.levels else one.values
