"""`@analysis`: what happens around every public analysis."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np
import polars as pl

from polyurn.base.options import Declared, declarations, with_all_help
from polyurn.data.ids import chosen_rows
from polyurn.data.steps import PROVENANCE, Step, copied, selection, step_of
from polyurn.data.study import Study
from polyurn.io.checksums import portable
from polyurn.results.provenance import provenance_of, recorded, recorded_path, steps_of
from polyurn.results.result import Result

Arguments = ParamSpec("Arguments")
Finished = TypeVar("Finished", bound=Result)


def analysis(function: Callable[Arguments, Finished]) -> Callable[Arguments, Finished]:
    """Checks each option as it is declared, and adds the options and the provenance to the result's settings.

    So an analysis need put into its settings only what it resolves itself, such as the depth that it rarefied to.
    """
    name, signature, declared = function.__name__, inspect.signature(function), declarations(function)
    kept = {key: one for key, one in declared.items() if one.option.recorded}
    paths = {key for key, one in kept.items() if one.takes(os.PathLike)}
    outputs = {key: one.option.write for key, one in declared.items() if one.option.write}

    @functools.wraps(function)
    def checked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Finished:
        try:
            bound = signature.bind(*arguments, **options)
        except TypeError as error:
            raise TypeError(f"{name}() {error}") from None
        for key, value in bound.arguments.items():
            declared[key].check(value)
        result = function(*arguments, **options)
        bound.apply_defaults()
        given = {key: bound.arguments[key] for key in kept}
        given |= {key: Path(given[key]).expanduser() for key in paths if isinstance(given[key], str | os.PathLike)}
        steps = _steps(name, kept, given)
        _complete_settings(result, name, given, steps)
        result = _with_steps_in_parts(result, given, steps)
        for key, write in outputs.items():
            if bound.arguments[key] is not None:
                write(result, bound.arguments[key])
        return result

    checked.__doc__ = with_all_help(function.__doc__ or "", declared)
    checked.is_analysis = True  # type: ignore[attr-defined]
    return checked


def is_analysis(value: object) -> bool:
    return hasattr(value, "is_analysis")


def _steps(name: str, declared: Mapping[str, Declared], given: Mapping[str, Any]) -> list[Step]:
    """The steps that made the call's data, and then the call. Data that have no steps count as one more option."""
    first, data = next(iter(given.items()))
    has_steps = isinstance(data, Study | Result)
    options = {}
    for key, value in given.items():
        if isinstance(value, Path):
            options[key] = recorded_path(value)
        elif isinstance(value, pl.Expr) and declared[key].option.picks_samples:
            options[key] = selection("samples", data.samples, chosen_rows(data.samples, value, None, "sample"), value)
        elif key != first or not has_steps:
            options[key] = recorded(value)
    return [*(steps_of(data) if has_steps else ()), {"step": name, **options}]


def _complete_settings(result: Result, name: str, given: Mapping[str, Any], steps: list[Step]) -> None:
    options = {key: portable(value) if isinstance(value, Path) else value for key, value in list(given.items())[1:]}
    plain = {key: value for key, value in options.items() if _is_plain(value)}
    settings = {"analysis": name} | plain | _without_provenance(result.settings) | {PROVENANCE: provenance_of(steps)}
    result.settings.clear()
    result.settings.update(settings)


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float | np.generic)


def _without_provenance(settings: dict[str, Any]) -> dict[str, Any]:
    """Settings may quote those of other results, whose steps need not be told again."""
    return {
        key: _without_provenance(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if key != PROVENANCE or not isinstance(value, dict)
    }


def _with_steps_in_parts(result: Finished, given: Mapping[str, Any], steps: list[Step]) -> Finished:
    """Tells a study or a result that the call made, and that its result holds, where it came from.

    Such a study ends with a step that has only the call's name, as `decontaminate`'s does.
    """
    for field, part in list(vars(result).items()):
        if field.startswith("_") or not isinstance(part, Study | Result) or any(part is one for one in given.values()):
            continue
        if isinstance(part, Result) and PROVENANCE not in part.settings:
            part.settings[PROVENANCE] = provenance_of([*copied(steps), step_of("part", name=field)])
        elif isinstance(part, Study) and part.steps[-1:] == [step_of(steps[-1]["step"])]:
            changes: dict[str, Any] = {field: part.derive(steps=copied(steps))}
            result = dataclasses.replace(result, **changes)
    return result
