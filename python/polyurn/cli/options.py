"""A function's parameters as command-line options, with the help that its docstring gives."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from cyclopts import Group, Parameter

from polyurn.errors import InputError


@dataclass(frozen=True)
class ShellForm:
    """How to type a value that Python writes as a dict, range or array."""

    kind: Any
    example: str = ""
    convert: Callable[[Any], Any] = lambda value: value


def _mapping(texts: Sequence[str]) -> dict[str, str]:
    return {name.strip(): level.strip() for name, level in (text.split("=", 1) for text in texts)}


def _whole_numbers(text: str) -> list[int]:
    ranges = [[int(end) for end in part.split("-", 1)] for part in text.split(",")]
    return [number for ends in ranges for number in range(ends[0], min(ends[-1], ends[0] + 10_000) + 1)]


def _depth(text: str) -> int | bool:
    return text == "least" if text in ("least", "no") else int(text)


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _rows(texts: Sequence[str]) -> list[list[float]]:
    return [_numbers(text) for text in texts]


_SHELL_FORMS = {
    "formula": ShellForm(str),
    "progress": ShellForm(bool),
    "permutations": ShellForm(int),
    "reference": ShellForm(Sequence[str] | None, "--reference group=control", _mapping),
    "contrasts": ShellForm(Sequence[tuple[str, str, str]], "--contrasts group treated placebo"),
    "rarefy": ShellForm(str | None, "--rarefy 5000, --rarefy least or --rarefy no", _depth),
    "metrics": ShellForm(str | None, "--metrics shannon,richness", lambda text: text.split(",")),
    "methods": ShellForm(str | None, "--methods poisson_lognormal,linear", lambda text: text.split(",")),
    "fold_changes": ShellForm(str | None, "--fold-changes 2,4,8", _numbers),
    "controls": ShellForm(str | None, "--controls kind=control or --controls sample=B1,B2"),
    "models": ShellForm(str | None, "--models poisson,negative_binomial", lambda text: re.split(r"\s*,\s*", text)),
    "sizes": ShellForm(str | None, "--sizes 4,8,12", _whole_numbers),
    "components": ShellForm(str | None, "--components 1-7", _whole_numbers),
    "candidates": ShellForm(str | None, "--candidates 2-12", _whole_numbers),
    "alphas": ShellForm(Sequence[str] | None, "--alphas 20,20,20 --alphas 30,15,15", _rows),
}


def options_of(function: Callable[..., Any], skipped: int, group: Group) -> list[inspect.Parameter]:
    """The function's parameters after the first few."""
    described = inspect.cleandoc(function.__doc__ or "").partition("Args:\n")[2].split("\n\n")[0]
    helps = dict(re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", described, re.MULTILINE))
    hints, options = get_type_hints(function), []
    for name, parameter in list(inspect.signature(function).parameters.items())[skipped:]:
        if name == "executor":
            continue
        form = _SHELL_FORMS.get(name, ShellForm(Path | None if "PathLike" in str(hints[name]) else hints[name]))
        text = " ".join(helps.get(name, "").split()) + (f" Write it as {form.example}." if form.example else "")
        option = Parameter(
            help=text, group=group, show_default=parameter.default not in (None, ()) and not form.example
        )
        options.append(parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=Annotated[form.kind, option]))
    return options


def python_value(name: str, typed: Any) -> Any:
    """What the Python call takes for an option as it was typed."""
    if typed is None or name not in _SHELL_FORMS:
        return typed
    try:
        return _SHELL_FORMS[name].convert(typed)
    except ValueError as error:
        raise InputError(f"Cannot read --{name}. Write it as {_SHELL_FORMS[name].example}.") from error


def description_of(function: Callable[..., Any]) -> str:
    return re.sub(r"(?<=.)\n(?=.)", " ", inspect.cleandoc(function.__doc__ or "").split("\n\nArgs:")[0])
