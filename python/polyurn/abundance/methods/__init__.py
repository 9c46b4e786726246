"""The methods of differential abundance, one a file."""

import pkgutil
from typing import Annotated, Any, Literal, TypeAlias

from polyurn.abundance.method import Method
from polyurn.base.errors import check_choice
from polyurn.base.options import Option, ShellForm

# The default comes first.
_REGISTERED = (
    "poisson_lognormal:PoissonLognormal",
    "negative_binomial:NegativeBinomial",
    "linear:Linear",
    "presence:Presence",
)
METHODS: dict[str, type[Method]] = {
    kind.name: kind for kind in (pkgutil.resolve_name(f"{__name__}.{entry}") for entry in _REGISTERED)
}

_TYPED_NAME: Any = Literal[*METHODS]
_HELP = (
    'The model of differential abundance. "linear" is the quickest, and "presence" asks only whether a feature is '
    "there. In Python also a method with its options, such as PoissonLognormal(ess=4000)."
)
MethodOrName: TypeAlias = Annotated[str | Method, Option(_HELP, shell=ShellForm(_TYPED_NAME))]
OptionalMethod: TypeAlias = Annotated[str | Method | None, Option(_HELP, shell=ShellForm(_TYPED_NAME | None))]


def as_method(method: str | Method | None) -> Method:
    """The method of this name with its usual options, or the default one."""
    if isinstance(method, Method):
        return method
    name = next(iter(METHODS)) if method is None else method
    check_choice("method", name, METHODS)
    return METHODS[name]()
