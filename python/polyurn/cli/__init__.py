"""The `polyurn` command: one subcommand for each analysis."""

import importlib
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cyclopts import App, Parameter

import polyurn as pu
from polyurn.base.options import declarations
from polyurn.cli.analysis import convert_command, study_command, summary_command
from polyurn.cli.tables import overdispersion_agreement, table_command
from polyurn.cli.typed import typed_as
from polyurn.design.allowed import only_listed_functions
from polyurn.io.output import write_files
from polyurn.io.read import EXAMPLE
from polyurn.results.analysis import is_analysis

# Every public analysis is a command of its own name, with dashes, unless it has another here.
_RENAMED = {"differential_abundance": "abundance", "fit_dirichlet": "dirichlet-fit", "summarize": "summary"}


def _from_module(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"polyurn.cli.{module}"), name)


# The commands that are more than a call's options. Making one imports its analysis, so only one that is run is made.
COMMANDS: dict[str, Callable[[], Callable[..., None]]] = {
    "example": lambda: example,
    "summary": summary_command,
    "convert": convert_command,
    "report": lambda: _from_module("page", "report_command")(),
    "show": lambda: _from_module("show", "show"),
    "rerun": lambda: _from_module("rerun", "rerun_command")(),
    "overdispersion-agreement": lambda: table_command(overdispersion_agreement),
}


def _calls() -> dict[str, str]:
    """The names of the public functions, by the name that each would have as a command."""
    return {_RENAMED.get(name, name.replace("_", "-")): name for name in pu.__all__ if name.islower()}


def _command(name: str) -> Callable[..., None] | None:
    if name in COMMANDS:
        return COMMANDS[name]()
    call: Any = getattr(pu, _calls()[name]) if name in _calls() else None
    if not is_analysis(call):
        return None
    takes_a_study = next(iter(declarations(call).values())).takes(pu.Study)
    return study_command(call) if takes_a_study else table_command(call)


def all_commands() -> dict[str, Callable[..., None]]:
    """This imports every analysis."""
    return {name: command for name in COMMANDS | _calls() if (command := _command(name))}


def _app(first_argument: str) -> App:
    app = App(
        name="polyurn",
        help="Statistics for microbiome and metagenome count tables.",
        version=pu.__version__,
        help_format="plaintext",
        default_parameter=Parameter(negative_iterable=(), negative_none=()),
    )
    named = _command(first_argument)
    for name, command in ({first_argument: named} if named else all_commands()).items():
        app.command(command, name=name)
    return app


def example(folder: Path) -> None:
    """Write a small simulated study to a new folder, to try the other commands on."""
    contents = {file.name: file.read_bytes() for file in sorted(EXAMPLE.iterdir())}
    for name, content in contents.items():
        if (folder / name).is_file() and (folder / name).read_bytes() != content:
            raise pu.OutputError(f"{folder / name} exists already. Choose a new folder.")
    write_files(folder, {name: lambda path: path.write_bytes(contents[path.name]) for name in contents})
    print(f"Wrote a simulated study to {folder}")


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command. Errors and warnings are a line on standard error, never a traceback."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    try:
        with warnings.catch_warnings(action="always", category=pu.PolyurnWarning):
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            words = sys.argv[1:] if arguments is None else arguments
            with typed_as(words), only_listed_functions():
                _app(words[0] if words else "")(words, result_action="return_none")
    except pu.PolyurnError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except BrokenPipeError:
        # Whatever read the summary, such as `head`, has seen enough; the files are written by then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
