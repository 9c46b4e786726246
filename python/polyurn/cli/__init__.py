"""The `polyurn` command: one subcommand for each analysis."""

import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from cyclopts import App, Parameter

import polyurn as pu
from polyurn.cli import annotated
from polyurn.cli.analysis import convert_command, subcommand, summary_command
from polyurn.io.output import write_files
from polyurn.io.read import EXAMPLE

app = App(
    name="polyurn",
    help="Statistics for microbiome and metagenome count tables.",
    version=pu.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
)
app.command(summary_command(), name="summary")
app.command(convert_command(), name="convert")
app.command(subcommand(pu.differential_abundance), name="abundance")
app.command(subcommand(pu.dirichlet_test, takes_rows=True), name="dirichlet-test", alias="dirichlet")
app.command(subcommand(pu.fit_dirichlet, takes_rows=True), name="dirichlet-fit")
app.command(subcommand(pu.dirichlet_power, takes_rows=True), name="dirichlet-power")
app.command(subcommand(pu.dirichlet_mixture, takes_rows=True), name="dirichlet-mixture")
for analysis in (
    pu.decontaminate,
    pu.goodness_of_fit,
    pu.size_factors,
    pu.transform,
    pu.diversity,
    pu.diversity_test,
    pu.rarefaction_curves,
    pu.distance,
    pu.ordinate,
    pu.bayesian_ordination,
    pu.consensus_ordination,
    pu.cluster,
    pu.permanova,
    pu.dispersion_test,
    pu.graph_test,
    pu.network,
    pu.blocks,
    pu.strain_switches,
    pu.community_power,
    pu.overdispersion,
    pu.tree_test,
    pu.block_bootstrap,
    pu.benchmark,
    pu.abundance_power,
    pu.topics,
    pu.choose_topics,
    pu.differential_topics,
    pu.topic_proportions,
):
    app.command(subcommand(analysis), name=analysis.__name__.replace("_", "-"))


app.command(annotated.enrichment)
app.command(annotated.agreement, name="overdispersion-agreement")


@app.command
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
            app(arguments, result_action="return_none")
    except pu.PolyurnError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(1) from None
    except BrokenPipeError:
        # Whatever read the summary, such as `head`, has seen enough; the files are written by then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
