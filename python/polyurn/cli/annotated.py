"""The subcommands that start from another command's table, and not from counts."""

from pathlib import Path

import polars as pl

import polyurn as pu
from polyurn.abundance.enrichment import Selection
from polyurn.cli.analysis import deliver
from polyurn.io.text import Layout, load, restored, rows
from polyurn.results.result import PlotFormat


def enrichment(
    features: Path,
    *,
    annotation: Path,
    universe: Path | None = None,
    select: Selection | None = None,
    term: str | None = None,
    names: Path | None = None,
    min_size: int = 3,
    out: Path | None = None,
    plots: bool = True,
    plot_format: PlotFormat = "png",
) -> None:
    """Test which annotation terms are commoner in a set of features than in the others.

    Only annotated, tested features count, and the p-values allow for correlation between them.

    Args:
        features: The table.tsv of `polyurn abundance` or `polyurn overdispersion`, or a list of ids, one a line.
        annotation: A table with a feature and a term in each row, or a GO mapping file such as pfam2go.
        universe: With a list of ids, the table.tsv that they were picked from, or else the list of all the features
            that could have been in it.
        select: Which features of a table form the set: by default the discoveries, or the most variable quarter.
        term: The term of differential abundance whose discoveries are meant, if the table has several.
        names: A table with a term first in each row, and its name last.
        min_size: The fewest features of the universe that a tested term has.
        out: The folder for the table, settings and plot. Without it only the summary is printed.
        plots: Whether to draw the plot.
        plot_format: The kind of file for the plot.
    """
    chosen, everything = _table_or_ids(features), _table_or_ids(universe) if universe else None
    result = pu.enrichment(
        chosen, annotation, universe=everything, select=select, term=term, names=names, min_size=min_size
    )
    inputs = [path for path in (features, annotation, universe, names) if path]
    deliver(result, inputs, out=out, plots=plots, plot_format=plot_format)


def agreement(
    first: Path, second: Path, *, out: Path | None = None, plots: bool = True, plot_format: PlotFormat = "png"
) -> None:
    """Compare the overdispersion of the features that two studies share.

    Args:
        first: The table.tsv of `polyurn overdispersion` for one study.
        second: The same for the other.
        out: The folder for the table, settings and plot. Without it only the summary is printed.
        plots: Whether to draw the plot.
        plot_format: The kind of file for the plot.
    """
    deliver(
        pu.Agreement.of(_table(first), _table(second)), [first, second], out=out, plots=plots, plot_format=plot_format
    )


def _table_or_ids(path: Path) -> pl.DataFrame | list[str]:
    lines = [line.strip() for line in load(path).splitlines() if line.strip()]
    return _table(path) if lines and "\t" in lines[0] else lines


def _table(path: Path) -> pl.DataFrame:
    text = load(path)
    (_, header), *body = rows(text, Layout.find(text, str(path)).separator, str(path))
    if any(len(fields) != len(header) for _, fields in body) or len(set(header)) < len(header):
        raise pu.InputError(f"{path} is not a table of results: its rows and its header do not match.")
    return pl.DataFrame([[restored(field) for field in fields] for _, fields in body], schema=header, orient="row")
