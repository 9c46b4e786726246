"""`@analysis`: what happens around every public analysis."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

import numpy as np

from polyurn.base.options import Declared, declarations, with_all_help
from polyurn.results.result import Result

Arguments = ParamSpec("Arguments")
Finished = TypeVar("Finished", bound=Result)


def analysis(function: Callable[Arguments, Finished]) -> Callable[Arguments, Finished]:
    """Checks each option as it is declared, and adds the options to the result's settings.

    So an analysis need put into its settings only what it resolves itself, such as the depth that it rarefied to.
    """
    signature, declared = inspect.signature(function), declarations(function)

    @functools.wraps(function)
    def checked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Finished:
        try:
            given = signature.bind(*arguments, **options)
        except TypeError as error:
            raise TypeError(f"{function.__name__}() {error}") from None
        for name, value in given.arguments.items():
            declared[name].check(value)
        result = function(*arguments, **options)
        given.apply_defaults()
        _record(result, function.__name__, declared, given.arguments)
        return result

    checked.__doc__ = with_all_help(function.__doc__ or "", declared)
    return checked


def _record(result: Result, name: str, declared: Mapping[str, Declared], given: Mapping[str, Any]) -> None:
    options = {key: value for key, value in list(given.items())[1:] if declared[key].option.recorded}
    settings = {"analysis": name} | {key: value for key, value in options.items() if _is_plain(value)} | result.settings
    result.settings.clear()
    result.settings.update(settings)


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float | np.generic)
