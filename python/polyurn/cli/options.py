"""A function's parameters as command-line options."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from polyurn.base.errors import InputError
from polyurn.base.options import Declared, ShellForm, declarations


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
    return declared.option.shell or ShellForm(Path | None if "PathLike" in str(declared.kind) else declared.kind)


def python_value(declared: Declared | None, typed: Any) -> Any:
    """What the Python call takes for an option as it was typed."""
    form = None if declared is None else declared.option.shell
    if typed is None or declared is None or form is None or form.convert is None:
        return typed
    try:
        return form.convert(typed)
    except ValueError as error:
        raise InputError(f"Cannot read --{declared.parameter.name}. Write it as {form.example}.") from error


def description_of(function: Callable[..., Any]) -> str:
    return re.sub(r"(?<=.)\n(?=.)", " ", inspect.cleandoc(function.__doc__ or "").split("\n\nArgs:")[0])
