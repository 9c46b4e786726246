"""Taking recorded steps again.

The record may come from anyone. So it can name only the calls that are listed here and polyurn's analyses, and their
options are plain data: nothing in it is evaluated, unpickled or imported.
"""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polyurn as pu
from polyurn.base.errors import InputError, listing
from polyurn.base.options import declarations
from polyurn.cli.analysis import read_rows
from polyurn.cli.selection import select
from polyurn.cli.tables import overdispersion_agreement
from polyurn.data.steps import TYPE, Step, records_in, selected_ids
from polyurn.data.study import Study
from polyurn.io.checksums import path_of
from polyurn.io.result_table import read_table
from polyurn.results.analysis import is_analysis
from polyurn.results.result import Result


def _read(counts: list[Path], types: list[Path], **options: Any) -> Study:
    """`pu.read` finds some files by itself, and must find no more than it did."""
    study = pu.read(counts, **options)
    known = {path for path in (*counts, *types, *options.values()) if isinstance(path, Path)}
    for record in records_in(study.steps, "file"):
        if path_of(record) not in known:
            raise InputError(f"{record['path']} would now be read as part of the study, and was not the first time.")
    return study


def _concat(study: Study, *, before: list[Study], after: list[Study]) -> Study:
    return pu.concat([*before, study, *after])


def _part(result: Result, *, name: str) -> Result:
    """A result that another one holds, such as a topic model's `check`."""
    parts = {field: part for field, part in vars(result).items() if isinstance(part, Result)}
    return parts[name]


_STEPS: dict[str, Callable[..., Any]] = {
    "example": pu.example,
    "read": _read,
    "read_rows": read_rows,
    "read_table": read_table,
    "select": select,
    "filter_samples": Study.filter_samples,
    "filter_features": Study.filter_features,
    "merge_samples": Study.merge_samples,
    "thin": Study.thin,
    "rarefy": Study.rarefy,
    "agglomerate": Study.agglomerate,
    "concat": _concat,
    "part": _part,
    "subset": lambda distances, ids: pu.Distances.subset(distances, ids),
    "compare": lambda first, other: pu.Overdispersion.compare(first, other),
    "overdispersion_agreement": overdispersion_agreement,
}


@dataclasses.dataclass(frozen=True)
class Replay:
    """`running` has the options that change no answer, such as `threads`, for the calls that take them."""

    running: Mapping[str, object]

    def outcome(self, steps: Sequence[Step]) -> Any:
        """What the last of the steps gives."""
        made = None
        for step in steps:
            made = self._take(step, made if step["step"] == "part" else _as_data(made))
        return made

    def _take(self, step: Step, data: Any) -> Any:
        call = _call_named(step["step"])
        options = {name: self._value(value, data) for name, value in step.items() if name != "step"}
        if is_analysis(call):
            allowed = [name for name, one in declarations(call).items() if one.option.recorded]
            if refused := sorted(options.keys() - allowed):
                raise InputError(f"A record of {step['step']} may not set {listing(refused)}.")
        options |= {name: value for name, value in self.running.items() if name in inspect.signature(call).parameters}
        return call(**options) if data is None else call(data, **options)

    def _value(self, recorded: Any, data: Any) -> Any:
        """An option's value from its record. `data` is what its step works on."""
        if isinstance(recorded, list):
            return [self._value(part, data) for part in recorded]
        if not isinstance(recorded, dict):
            return recorded
        match recorded.get(TYPE):
            case None:
                return {key: self._value(part, data) for key, part in recorded.items()}
            case "mapping":
                return dict(self._value(recorded["items"], data))
            case "file":
                return path_of(recorded)
            case "folder":
                return path_of(recorded["files"][0]).parent
            case "samples":
                return selected_ids(recorded, data.sample_ids)
            case "features":
                return selected_ids(recorded, data.feature_ids)
            case "made":
                return _as_data(self.outcome(recorded["steps"]))
            case "method":
                return _method_named(recorded["name"])(**self._value(recorded["options"], data))
            case other:
                raise InputError(f"{other!r} is no kind of value that this version of polyurn records.")


def _as_data(made: Any) -> Any:
    """What goes on from decontamination is the cleaned study."""
    return made.study if isinstance(made, pu.Decontamination) else made


def _call_named(name: str) -> Callable[..., Any]:
    if name in _STEPS:
        return _STEPS[name]
    call: Callable[..., Any] | None = getattr(pu, name) if name in pu.__all__ else None
    if call is None or not is_analysis(call):
        raise InputError(f"{name!r} is no analysis or step that this version of polyurn can repeat.")
    return call


def _method_named(name: str) -> type:
    from polyurn.abundance.method import Method

    kind = getattr(pu, name) if name in pu.__all__ else None
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise InputError(f"{name!r} is not one of polyurn's methods.")
    return kind
