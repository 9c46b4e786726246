"""A function's parameters as command-line options."""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import polars as pl
from cyclopts import Group, Parameter

from polyurn.base.errors import InputError
from polyurn.base.options import Declared, ShellForm, declarations
from polyurn.results.result import Result

INPUT, ANALYSIS, OUTPUT = (Group.create_ordered(name) for name in ("Input", "Analysis", "Output"))


def options_of(function: Callable[..., Any], skipped: int, group: Group) -> list[inspect.Parameter]:
    """The function's parameters after the first few."""
    options = []
    for one in list(declarations(function).values())[skipped:]:
        if not one.option.in_shell:
            continue
        form, parameter = _shell_form(one), one.parameter
        text = f"{one.help} Write it as {form.example}." if form.example else one.help
        shown = Parameter(help=text, group=group, show_default=parameter.default not in (None, ()) and not form.example)
        options.append(parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=Annotated[form.kind, shown]))
    return options


def _shell_form(declared: Declared) -> ShellForm:
    if declared.option.shell:
        return declared.option.shell
    if is_table(declared):
        ids = ", or of a file with one id in each line" if declared.takes(Iterable) else ""
        return ShellForm(Path | None, f"the path of a command's table.tsv{ids}")
    return ShellForm(Path | None if declared.takes(os.PathLike) else declared.kind)


def is_table(declared: Declared) -> bool:
    """Whether it takes the table of a result, which in the shell is a file that another command wrote."""
    return declared.takes(pl.DataFrame) and (declared.takes(Result) or not declared.takes(os.PathLike))


def _python_value(declared: Declared | None, typed: Any) -> Any:
    form = None if declared is None else declared.option.shell
    if typed is None or declared is None or form is None or form.convert is None:
        return typed
    try:
        return form.convert(typed)
    except ValueError as error:
        raise InputError(f"Cannot read --{declared.parameter.name}. Write it as {form.example}.") from error


def as_command(
    run: Callable[..., None], parameters: Sequence[inspect.Parameter], described: Callable[..., Any]
) -> Callable[..., None]:
    """`run`, which takes any options, made to show these and the description of another function."""
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__doc__ = re.sub(r"(?<=.)\n(?=.)", " ", inspect.cleandoc(described.__doc__ or "").split("\n\nArgs:")[0])
    return run


def among(given: Mapping[str, Any], parameters: Sequence[inspect.Parameter]) -> dict[str, Any]:
    """The given options that are among these parameters."""
    return {one.name: given[one.name] for one in parameters if one.name in given}


def python_values(declared: Mapping[str, Declared], typed: Mapping[str, Any]) -> dict[str, Any]:
    """What the Python calls take for the options as they were typed."""
    values = {name: _python_value(declared.get(name), value) for name, value in typed.items()}
    return {name: value.expanduser() if isinstance(value, Path) else value for name, value in values.items()}
