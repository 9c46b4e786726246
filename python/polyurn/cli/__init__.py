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
from polyurn.cli.analysis import convert_command, subcommand, summary_command
from polyurn.io.output import write_files
from polyurn.io.read import EXAMPLE

# The calls whose subcommands have their names, with dashes.
_ANALYSES = (
    "abundance_power",
    "bar_plot",
    "bayesian_ordination",
    "benchmark",
    "block_bootstrap",
    "blocks",
    "choose_topics",
    "cluster",
    "community_power",
    "consensus_ordination",
    "decontaminate",
    "differential_topics",
    "dispersion_test",
    "distance",
    "diversity",
    "diversity_test",
    "goodness_of_fit",
    "graph_test",
    "heatmap",
    "network",
    "ordinate",
    "overdispersion",
    "permanova",
    "rarefaction_curves",
    "size_factors",
    "strain_switches",
    "topic_proportions",
    "topics",
    "transform",
    "tree_plot",
    "tree_test",
)


def _from_module(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"polyurn.cli.{module}"), name)


def _analysis(name: str, *, takes_rows: bool = False) -> Callable[[], Callable[..., None]]:
    return lambda: subcommand(getattr(pu, name), takes_rows=takes_rows)


# Making a command imports its analysis, so only the one that is run is made.
COMMANDS: dict[str, Callable[[], Callable[..., None]]] = {
    "example": lambda: example,
    "summary": summary_command,
    "convert": convert_command,
    "report": lambda: _from_module("page", "report_command")(),
    "show": lambda: _from_module("show", "show"),
    "enrichment": lambda: _from_module("annotated", "enrichment"),
    "overdispersion-agreement": lambda: _from_module("annotated", "agreement"),
    "abundance": _analysis("differential_abundance"),
    "dirichlet-test": _analysis("dirichlet_test", takes_rows=True),
    "dirichlet-fit": _analysis("fit_dirichlet", takes_rows=True),
    "dirichlet-power": _analysis("dirichlet_power", takes_rows=True),
    "dirichlet-mixture": _analysis("dirichlet_mixture", takes_rows=True),
    **{name.replace("_", "-"): _analysis(name) for name in _ANALYSES},
}


def _app(first_argument: str) -> App:
    app = App(
        name="polyurn",
        help="Statistics for microbiome and metagenome count tables.",
        version=pu.__version__,
        help_format="plaintext",
        default_parameter=Parameter(negative_iterable=(), negative_none=()),
    )
    for name in [first_argument] if first_argument in COMMANDS else COMMANDS:
        app.command(COMMANDS[name](), name=name, alias="dirichlet" if name == "dirichlet-test" else None)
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
            _app(words[0] if words else "")(words, result_action="return_none")
    except pu.PolyurnError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except BrokenPipeError:
        # Whatever read the summary, such as `head`, has seen enough; the files are written by then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
