"""Reading a formula into its terms."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from polyurn.base.errors import DesignError
from polyurn.data.ids import sample_column
from polyurn.design.allowed import check_allowed
from polyurn.design.options import Formula
from polyurn.design.spelling import aliased, backquote_hint, backquoted, respelt, unaliased

_NAME = r"(?:[^\W\d]\w*|`[^`]+`)"
_SUM_OF_NAMES = re.compile(rf"\s*~\s*{_NAME}(\s*\+\s*{_NAME})*\s*")
_SYNTAX = re.compile(r"[~+*^:({`]")


@dataclass(frozen=True)
class Factor:
    """One side of an interaction: a column's name, or a Python expression on the columns."""

    text: str
    is_expression: bool = False


def read_terms(formula: Formula, samples: pl.DataFrame) -> list[tuple[Factor, ...]]:
    """The terms beside the intercept. Names and sums of names are read without evaluating anything."""
    if isinstance(formula, str) and (formula in samples.columns or not _SYNTAX.search(formula)):
        names = [formula]
    elif isinstance(formula, str) and _SUM_OF_NAMES.fullmatch(text := respelt(formula, samples.columns)):
        # The commonest formulas are spared formulaic's import, which takes longer than most fits.
        names = [name.strip("`") for name in re.findall(_NAME, text)]
    elif isinstance(formula, str):
        try:
            return _parse(formula, text, samples)
        except DesignError as error:
            raise DesignError(f"{error}{backquote_hint(text, samples.columns)}") from error.__cause__
    elif isinstance(formula, Sequence) and all(isinstance(name, str) for name in formula):
        names = list(formula)
    else:
        raise DesignError(f'The formula must be text such as "~ group", or a list of column names, not {formula!r}.')
    return [(Factor(name),) for name in dict.fromkeys(names)]


def columns_in(expression: str, columns: Sequence[str]) -> list[str]:
    """The columns that an expression names. formulaic's own list leaves out those inside `poly` and `bs`."""
    unquoted, aliases = aliased(expression)
    try:
        tree = ast.parse(unquoted.strip(), mode="eval").body
    except SyntaxError as error:
        raise DesignError(f"Cannot read {expression} in the formula: {error.msg}.") from error
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    if any(ast.unparse(call.func) == "C" and len(call.args) + len(call.keywords) > 1 for call in calls):
        raise DesignError(f"{expression} cannot take options. Choose the first level with reference= (--reference).")
    check_allowed(tree, expression)
    functions = [call.func for call in calls]
    names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in functions]
    plain = [name for name in names if name not in aliases.values() and (name != "np" or name in columns)]
    return list(dict.fromkeys([*aliases, *plain]))


def _parse(formula: str, text: str, samples: pl.DataFrame) -> list[tuple[Factor, ...]]:
    """`text` is the `formula` respelt."""
    import formulaic

    code, aliases = aliased(text)
    if re.search(r"\([^()'\"]*\|[^()]*\)", code) and not re.search(r"\w\(", code):
        raise DesignError(
            f"The formula {formula!r} has a random term inside another. Add it at the end, as + (1 | mouse)."
        )
    try:
        tokens = list(formulaic.parser.algos.tokenize(text))
        _refuse_bare_bars(formula, tokens)
        _refuse_bare_powers(tokens)
        parsed = formulaic.Formula(code)
    except DesignError:
        raise
    except Exception as error:
        raise DesignError(f"Cannot read the formula {formula!r}: {str(error).splitlines()[0]}") from error
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise DesignError(f'The formula {formula!r} must have one side only, such as "~ batch + group".')
    # Even a name that is subtracted must be a column, or ~ diet-type would pass for ~ diet.
    for token in tokens:
        if token.kind.value in ("name", "python"):
            for name in [token.token] if token.kind.value == "name" else columns_in(token.token, samples.columns):
                sample_column(samples, name)
    if not any(term.degree == 0 for term in parsed):
        raise DesignError(f"The formula {formula!r} has no intercept. Keep it: effects are changes from a baseline.")

    def factor_of(factor: Any) -> Factor:
        source = unaliased(factor.expr, aliases)
        return Factor(source.strip("`")) if factor.eval_method.value == "lookup" else Factor(source, True)

    return [tuple(map(factor_of, term.factors)) for term in parsed if term.degree]


def _refuse_bare_bars(formula: str, tokens: list[Any]) -> None:
    """formulaic reads a bar outside brackets as the start of another side, where a random term was meant."""
    texts = [token.token for token in tokens]
    for place in (place for place, token in enumerate(tokens) if token.kind.value == "operator" and "|" in token.token):
        if texts[:place].count("(") == texts[:place].count(")"):
            meant = re.search(r"(\b[01]\s*\+[^|()]+?|\w+(?=\s*\|\|))?\s*(\|\|?)\s*([\w/:]+)", formula)
            example = f"{meant[1] or 1} {meant[2]} {meant[3]}" if meant else "1 | mouse"
            raise DesignError(f"In the formula {formula!r}, a random term needs brackets, as in + ({example}).")


def _refuse_bare_powers(tokens: list[Any]) -> None:
    """Among terms a power crosses them, which makes of one term only that term again."""
    texts = [backquoted(token.token) if token.kind.value == "name" else token.token for token in tokens]
    for place in (place for place in range(1, len(texts) - 1) if texts[place].startswith("**")):
        start = place - 1
        while start and texts[start:place].count("(") < texts[start:place].count(")"):
            start -= 1
        variables = {token.token for token in tokens[start:place] if token.kind.value in ("name", "python")}
        if len(variables) < 2 or {"+", "*", "/"}.isdisjoint(texts[start:place]):
            power = "".join(texts[start : place + 2]).replace("**", "^")
            raise DesignError(f"Among a formula's terms, {power} is not a power. Write I({power}).")
