"""The functions that a formula may call when its text may come from anyone, as on the command line or in a rerun."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from polyurn.base.errors import DesignError

FUNCTIONS = (
    *("C", "I", "poly", "bs", "cr", "cs", "cc", "scale", "center", "standardize"),
    *("log", "log2", "log10", "exp", "exp2", "abs", "round", "min", "max"),
)
NUMPY_FUNCTIONS = (
    *("log", "log2", "log10", "log1p", "exp", "exp2", "expm1", "sqrt", "cbrt", "square", "power"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh"),
    *("abs", "sign", "floor", "ceil", "round", "clip", "minimum", "maximum", "where"),
    *("mean", "median", "std", "min", "max"),
)
NUMPY_CONSTANTS = ("pi", "e", "inf")

_CALLS = {*FUNCTIONS, *(f"np.{name}" for name in NUMPY_FUNCTIONS)}
_CONSTANTS = {f"np.{name}" for name in NUMPY_CONSTANTS}
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.List, ast.Tuple)
_IS_RESTRICTED: ContextVar[bool] = ContextVar("is_restricted", default=False)


@contextmanager
def only_listed_functions() -> Iterator[None]:
    """While it is open, every formula is held to the lists above, whichever option it came by."""
    token = _IS_RESTRICTED.set(True)
    try:
        yield
    finally:
        _IS_RESTRICTED.reset(token)


def check_allowed(tree: ast.expr, expression: str) -> None:
    """Where only the listed functions may be called, refuses anything else in the syntax tree of an expression."""
    if _IS_RESTRICTED.get() and not _is_allowed(tree):
        raise DesignError(
            f"{expression} is not allowed in a formula on the command line or in a rerun. One may hold columns, "
            f"numbers, quoted text, arithmetic and comparisons; the functions {', '.join(FUNCTIONS)}; and after np. "
            f"{', '.join(NUMPY_FUNCTIONS + NUMPY_CONSTANTS)}. For anything else, add a column to the sample table."
        )


def for_formulaic(code: str, expression: str) -> tuple[str, dict[str, str]]:
    """The code to evaluate, and the values of any names that stand for its quoted text.

    formulaic splits code by rules of its own, and pastes it between quotes into more code. So text with a quote or a
    brace in it could run unchecked, and where that matters, formulaic never sees it.
    """
    if not _IS_RESTRICTED.get():
        return code, {}
    tree = ast.parse(code.strip(), mode="eval")
    check_allowed(tree.body, expression)
    texts: dict[str, str] = {}

    class TextAsNames(ast.NodeTransformer):
        def visit_Constant(self, node: ast.Constant) -> ast.expr:
            if not isinstance(node.value, str):
                return node
            texts[name := f"__text{len(texts)}"] = node.value
            return ast.Name(name)

    return ast.unparse(TextAsNames().visit(tree)), texts


def _is_allowed(node: ast.expr) -> bool:
    match node:
        case ast.Constant(value):
            return isinstance(value, str | int | float | None)
        case ast.Name(name):
            return name != "np" and not name.startswith("__")
        case ast.Attribute():
            return ast.unparse(node) in _CONSTANTS
        case ast.Call(function, arguments, keywords):
            # A keyword without a name is `**`, and those with an underscore are formulaic's own.
            are_public = all(keyword.arg and not keyword.arg.startswith("_") for keyword in keywords)
            values = [*arguments, *(keyword.value for keyword in keywords)]
            return ast.unparse(function) in _CALLS and are_public and all(map(_is_allowed, values))
    operands = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
    return isinstance(node, _OPERATIONS) and all(map(_is_allowed, operands))
