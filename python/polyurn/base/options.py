"""Declaring an option once, with its help, its bounds and its form in the shell.

An option is `Annotated[its type, Option(...)]`. One that several calls share is an alias, which stands in the layer
that owns the idea: `Seed` in `base.running`, `Unit` in `design.options`, and so on.
"""

import inspect
import math
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from polyurn.base.errors import check_choice, check_number

_DOCSTRING_WIDTH = 112


@dataclass(frozen=True)
class Bounds:
    low: float
    high: float = math.inf
    whole: bool = False


@dataclass(frozen=True)
class ShellForm:
    """How to type a value that Python writes as a dict, range or array. `kind` is the type that the shell gives."""

    kind: Any
    example: str = ""
    convert: Callable[[Any], Any] | None = None


@dataclass(frozen=True)
class Option:
    """`help` may be left to the call's own docstring, which also overrides it.

    An option that is not `recorded` cannot change the answer, so it stays out of a result's settings, and a rerun
    never sets it. If it is a path to write to, `write(result, path)` is called once the settings are complete.

    One that `picks_samples` takes a condition on the sample table, and `--min-depth` spares the samples that meet it.
    One that `names_labels` names a column that describes the samples, even if it holds numbers.
    """

    help: str = ""
    bounds: Bounds | None = None
    shell: ShellForm | None = None
    in_shell: bool = True
    recorded: bool = True
    write: Callable[[Any, Any], object] | None = None
    picks_samples: bool = False
    names_labels: bool = False


@dataclass(frozen=True)
class Declared:
    """A parameter of a call, with all that its annotation and the docstring say."""

    parameter: inspect.Parameter
    kind: Any
    option: Option
    help: str

    def check(self, value: object) -> None:
        _check(self.parameter.name, self.kind, self.option, value)

    def takes(self, kind: type) -> bool:
        """Whether its annotation is this class, or a union that has it."""
        return any((get_origin(part) or part) is kind for part in (self.kind, *get_args(self.kind)))


def check_option(name: str, alias: Any, value: object) -> None:
    """For a call that is no `@analysis`, and so checks a shared option itself."""
    _check(name, *_unpacked(alias), value)


def _check(name: str, kind: Any, option: Option, value: object) -> None:
    """Holds a value to the option's bounds, or to the words of its `Literal`."""
    if value is None and type(None) in get_args(kind):
        return
    if option.bounds is not None:
        check_number(name, value, option.bounds.low, option.bounds.high, whole=option.bounds.whole)
    elif words := _only_words(kind):
        check_choice(name, value, words)


def _unpacked(annotation: Any) -> tuple[Any, Option]:
    if get_origin(annotation) is Annotated:
        kind, *_, option = get_args(annotation)
        return kind, option
    return annotation, Option()


def declarations(function: Callable[..., Any]) -> dict[str, Declared]:
    """The parameters of a function, or the fields of a dataclass."""
    hints, helps = get_type_hints(function, include_extras=True), _documented(function)
    declared = {}
    for name, parameter in inspect.signature(function).parameters.items():
        kind, option = _unpacked(hints[name])
        declared[name] = Declared(parameter, kind, option, helps.get(name, option.help))
    return declared


def with_all_help(docstring: str, declared: Mapping[str, Declared]) -> str:
    """The docstring with an entry under `Args:` for each parameter, the shared options too."""
    before, _, after = inspect.cleandoc(docstring).partition("Args:\n")
    entries = [
        textwrap.fill(f"{name}: {one.help}", _DOCSTRING_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)
        for name, one in declared.items()
    ]
    return "\n\n".join([before + "Args:\n" + "\n".join(entries), *after.split("\n\n")[1:]])


def _documented(function: Callable[..., Any]) -> dict[str, str]:
    block = inspect.cleandoc(function.__doc__ or "").partition("Args:\n")[2].split("\n\n")[0]
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", block, re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in entries}


def _only_words(kind: Any) -> tuple[str, ...]:
    """The words of a `Literal`, or of one that may be None; none if anything else is allowed too."""
    parts = [kind] if get_origin(kind) is Literal else [part for part in get_args(kind) if part is not type(None)]
    if len(parts) == 1 and get_origin(parts[0]) is Literal and (parts[0] is kind or type(None) in get_args(kind)):
        return get_args(parts[0])
    return ()


def as_mapping(texts: Sequence[str]) -> dict[str, str]:
    """From `group=control`."""
    return {name.strip(): level.strip() for name, level in (text.split("=", 1) for text in texts)}


def as_words(text: str) -> list[str]:
    """From `shannon,richness`."""
    return re.split(r"\s*,\s*", text)


def as_numbers(text: str) -> list[float]:
    """From `2,4,8`."""
    return [float(number) for number in text.split(",")]


def as_whole_numbers(text: str) -> list[int]:
    """From `4,8,12` or `2-12`."""
    ranges = [[int(end) for end in part.split("-", 1)] for part in text.split(",")]
    return [number for ends in ranges for number in range(ends[0], min(ends[-1], ends[0] + 10_000) + 1)]
