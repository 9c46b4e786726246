"""How a result was made: the entry "provenance" of its settings, which `polyurn rerun` repeats.

Its `steps` are those of the study, followed by the analysis itself; see `data.steps`.
"""

import dataclasses
import datetime
import functools
import importlib.metadata
import platform
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.data.steps import PROVENANCE, TYPE, Step, copied, in_memory, made_by, scalar, unrecorded
from polyurn.data.study import Study
from polyurn.io.checksums import file_record
from polyurn.results.result import Result

# The libraries whose versions could change a number.
_LIBRARIES = ("numpy", "scipy", "polars", "formulaic", "pandas")
# Longer lists, such as a matrix of permutations, would swamp settings.json.
_MOST_VALUES = 10_000
# Of a folder of results, another analysis reads only the arrays, such as a topic model's draws.
_SAVED_ENDING = ".npz"


def provenance_of(steps: Iterable[Step], command: str | None = None) -> dict[str, Any]:
    return {"command": command, "steps": list(steps), "versions": dict(versions())}


@functools.cache
def versions() -> Mapping[str, str | None]:
    return {"polyurn": _core.VERSION, "python": platform.python_version()} | {
        name: _version_of(name) for name in _LIBRARIES
    }


def _version_of(library: str) -> str | None:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return None


def steps_of(value: Study | Result) -> list[dict[str, Any]]:
    """A copy of the steps that made a study or a result."""
    if isinstance(value, Study):
        return value.steps
    if PROVENANCE not in value.settings:
        return copied([in_memory(f"a {type(value).__name__} that was built in memory or saved by an older version")])
    return copied(value.settings[PROVENANCE]["steps"])


def provenance_after(result: Result, method: str, **options: object) -> dict[str, Any]:
    """For the settings of a result that a method of another one makes. `cli.replay` must list the method."""
    step = {"step": method} | {name: recorded(value) for name, value in options.items()}
    return {PROVENANCE: provenance_of([*steps_of(result), step])}


def recorded(value: object) -> Any:
    """An option's value as JSON data from which it can be made again, or else a note of what it was."""
    if isinstance(plain := scalar(value), str | int | float | None):
        return plain
    if isinstance(value, Study | Result):
        return made_by(steps_of(value))
    if isinstance(value, datetime.date):
        return str(value)
    if isinstance(value, Mapping | list | tuple | range | set | frozenset | np.ndarray | pl.Series):
        return _recorded_container(value)
    if dataclasses.is_dataclass(value) and type(value).__module__.startswith("polyurn."):
        options = {
            field.name: recorded(getattr(value, field.name)) for field in dataclasses.fields(value) if field.init
        }
        return {TYPE: "method", "name": type(value).__name__, "options": options}
    if callable(value):
        return unrecorded(f"the function {getattr(value, '__name__', type(value).__name__)}, which is your own code")
    return unrecorded(f"a {type(value).__name__} that was built in memory")


def _recorded_container(values: Any) -> Any:
    size = values.size if isinstance(values, np.ndarray) else len(values)
    if size > _MOST_VALUES:
        return unrecorded(f"{size:,} values, which are too many to record")
    if isinstance(values, np.ndarray):
        return recorded(values.tolist())
    if not isinstance(values, Mapping):
        return [recorded(value) for value in values]
    if all(isinstance(key, str) and key != TYPE for key in values):
        return {key: recorded(value) for key, value in values.items()}
    return {TYPE: "mapping", "items": recorded(list(values.items()))}


def recorded_path(path: Path) -> dict[str, Any]:
    """Stands for a file, or for a folder of results."""
    if not path.is_dir():
        return file_record(path)
    files = [file_record(file) for file in sorted(path.iterdir()) if file.suffix == _SAVED_ENDING]
    return {TYPE: "folder", "files": files} if files else unrecorded("a folder with no saved result in it")
