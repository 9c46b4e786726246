"""`polyurn rerun`: the same results again, from the record in their folder."""

import filecmp
import json
import sys
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from polyurn.base.errors import InputError, OutputError, PolyurnError, listing
from polyurn.base.options import Option
from polyurn.base.running import Progress, Threads
from polyurn.cli.analysis import deliver
from polyurn.cli.options import ANALYSIS, OUTPUT, among, as_command, options_of, python_values
from polyurn.cli.replay import Replay
from polyurn.cli.typed import record_command
from polyurn.data.steps import PROVENANCE, records_in
from polyurn.io.checksums import found_again, path_of
from polyurn.io.output import check_writable
from polyurn.io.packing import reading
from polyurn.results.provenance import provenance_of, versions
from polyurn.results.result import Result

_MOST_INPUTS_NAMED = 8
# What a record of the wrong shape causes.
_MALFORMED = (AttributeError, LookupError, RecursionError, TypeError, ValueError, zlib.error)


def rerun_command() -> Callable[..., None]:
    folder, *own = options_of(rerun, 0, ANALYSIS)
    drawing = [one for one in options_of(deliver, 2, OUTPUT) if one.name != "out"]

    def command(folder: Path, **typed: Any) -> None:
        given = python_values({}, {"folder": folder, **typed})
        rerun(given["folder"], **among(given, own), drawing=among(given, drawing))

    return as_command(command, [folder.replace(kind=folder.POSITIONAL_OR_KEYWORD), *own, *drawing], rerun)


def rerun(
    folder: Path,
    *,
    out: Path,
    threads: Threads = None,
    progress: Progress = True,
    drawing: Annotated[Mapping[str, Any], Option(in_shell=False)],
) -> None:
    """Repeat the analysis that wrote a folder, from the same inputs, and say whether the tables are the same.

    Args:
        folder: A folder of results, with its settings.json.
        out: Another folder, for the new tables, settings and plots.
    """
    if out.resolve().exists() and folder.exists() and out.resolve().samefile(folder):
        raise OutputError(f"A rerun never replaces the results that it repeats. Choose another --out than {out}.")
    check_writable(out)
    try:
        provenance = _provenance_in(folder)
        steps = provenance["steps"]
        _refuse_unrecorded(folder, steps)
        inputs = _find_inputs(folder, steps)
        _note_versions(provenance["versions"])
        result = Replay({"threads": threads, "progress": progress}).outcome(steps)
    except PolyurnError:
        raise
    except _MALFORMED as error:
        raise InputError(f"Cannot follow the steps in {folder / 'settings.json'}: {error!r}. Was it edited?") from error
    if not isinstance(result, Result):
        raise InputError(f"The steps in {folder / 'settings.json'} end in no analysis. Was it edited?")
    # The first record also has the text of each condition, of which the replay saw only the outcome.
    result.settings[PROVENANCE] = provenance_of(steps)
    record_command(result)
    deliver(result, [*inputs, folder / "settings.json"], out=out, **drawing)
    _compare_tables([name for name in result.writers(plots=False) if name.endswith(".tsv")], folder, out)


def _provenance_in(folder: Path) -> Any:
    path = folder / "settings.json"
    if not path.is_file():
        raise InputError(f"{folder} is no folder of results: it has no settings.json.")
    with reading(path, "JSON"):
        settings = json.loads(path.read_bytes())
    if PROVENANCE not in settings:
        raise InputError(
            f"Cannot rerun {folder}: its settings do not say which files were read. An older version of polyurn wrote "
            "them, or the result was built in memory. Run the analysis once more, and its new folder can be rerun."
        )
    return settings[PROVENANCE]


def _refuse_unrecorded(folder: Path, steps: list[dict[str, Any]]) -> None:
    if reasons := dict.fromkeys(record["what"] for record in records_in(steps, "unrecorded")):
        raise InputError(f"Cannot rerun {folder}: the analysis was given {'; and '.join(reasons)}.")


def _find_inputs(folder: Path, steps: list[dict[str, Any]]) -> list[Path]:
    """Gives each file's record the path that it has today, once all of them are there and unchanged."""
    records, faults = list(records_in(steps, "file")), []
    for record in records:
        try:
            record["path"] = found_again(folder, record)
        except InputError as error:
            faults.append(str(error))
    if faults:
        named = faults[:_MOST_INPUTS_NAMED]
        more = f"; and {len(faults) - len(named):,} more" if len(faults) > len(named) else ""
        raise InputError(f"Cannot rerun {folder}, as its inputs are not what they were: {'; '.join(named)}{more}.")
    return [path_of(record) for record in records]


def _note_versions(then: Mapping[str, str]) -> None:
    changes = [f"{name} {then.get(name)} (now {now})" for name, now in versions().items() if then.get(name) != now]
    if changes:
        print(f"note: The first run had {', '.join(changes)}, so the numbers may differ.", file=sys.stderr)


def _compare_tables(names: list[str], folder: Path, out: Path) -> None:
    same, different, absent = filecmp.cmpfiles(folder, out, names, shallow=False)
    if same:
        print(f"The same as in {folder}, byte for byte: {', '.join(same)}", flush=True)
    if absent:
        print(f"note: {folder} has no {listing(absent)} to compare with.", file=sys.stderr)
    if different:
        raise PolyurnError(f"These tables in {out} differ from those in {folder}: {listing(different)}.")
