"""Recording an input file, and finding it again.

Settings and reports get published, so a path is recorded from the working directory or from `~` wherever it can be.
"""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from polyurn.base.errors import InputError
from polyurn.data.steps import PROVENANCE, TYPE, copied, records_in, unrecorded
from polyurn.io.packing import reading

_FROM_RESULTS = "from_results"
# Where this process last saw each recorded file, by its path and checksum. A record holds no absolute path, and the
# working directory may change before its result is written.
_LAST_SEEN: dict[tuple[str, str], Path] = {}


def file_record(path: Path) -> dict[str, Any]:
    """Stands for a file in a step."""
    if not path.is_file():
        return unrecorded(f"{portable(path)}, a pipe that could be read only once")
    record = {TYPE: "file", "path": portable(path), "sha256": _checksum(path)}
    _LAST_SEEN[record["path"], record["sha256"]] = _spelt_out(path)
    return record


def note_inputs_of(folder: Path, settings: Mapping[str, Any]) -> None:
    """Remembers where the inputs of the results in `folder` lie, for when those are written elsewhere."""
    for record in records_in(settings.get(PROVENANCE), "file"):
        if _FROM_RESULTS in record:
            _LAST_SEEN[record["path"], record["sha256"]] = _spelt_out(folder / record[_FROM_RESULTS])


def portable(path: Path) -> str:
    """The path as it was typed, but without the working directory or the home directory at its start."""
    here = _working_directory()
    if path.is_absolute() and path.is_relative_to(here) and not home().is_relative_to(here):
        path = path.relative_to(here)
    elif path.is_absolute() and path.is_relative_to(home()):
        path = "~" / path.relative_to(home())
    return writable(path.as_posix())


def writable(name: str) -> str:
    """With a question mark for each byte of a file's name that is not UTF-8, which settings.json could not hold."""
    return name.encode(errors="replace").decode()


def as_written_to(folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings with the way from `folder` to each input, which holds wherever the two are moved together."""
    if PROVENANCE not in settings:
        return settings
    steps, start = copied(settings[PROVENANCE]["steps"]), _spelt_out(folder.expanduser())
    # From outside the home directory, the way to a file in it would spell the user's name.
    hidden = [one for one in (home(), home().resolve()) if not start.is_relative_to(one)]
    for record in records_in(steps, "file"):
        record.pop(_FROM_RESULTS, None)
        target = _LAST_SEEN.get((record["path"], record["sha256"])) or _spelt_out(path_of(record))
        if target.is_file() and target.anchor == start.anchor and not any(map(target.is_relative_to, hidden)):
            record[_FROM_RESULTS] = writable(Path(os.path.relpath(target, start)).as_posix())
    return settings | {PROVENANCE: settings[PROVENANCE] | {"steps": steps}}


def found_again(folder: Path, record: Mapping[str, Any]) -> str:
    """The path that an input of the results in `folder` has today. It must be unchanged."""
    start, typed = _spelt_out(folder), path_of(record)
    places = [_spelt_out(start / record[_FROM_RESULTS])] if _FROM_RESULTS in record else []
    places += [*(above / typed for above in start.parents), typed]
    path = next((place for place in places if os.path.isfile(place)), None)  # noqa: PTH113 (Path's can raise)
    if path is None:
        raise InputError(f"{record['path']} is missing")
    if _checksum(path) != record["sha256"]:
        raise InputError(f"{portable(path)} has changed")
    _LAST_SEEN[portable(path), record["sha256"]] = _spelt_out(path)
    return portable(path)


def path_of(record: Mapping[str, Any]) -> Path:
    return Path(os.path.expanduser(record["path"]))  # noqa: PTH111 (Path's raises for a name such as ~a.tsv)


def _spelt_out(path: Path) -> Path:
    """Absolute and without `..`. Links stay: they move with a project, and a file's name may be its sample's."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _checksum(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def home() -> Path:
    return Path(os.path.expanduser("~"))  # noqa: PTH111 (Path's raises for an account without a home)


def _working_directory() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:  # It has been deleted, which an absolute path need not mind.
        return Path()
