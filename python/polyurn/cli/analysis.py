"""Turning an analysis into a subcommand. Its options, defaults and help come from the function itself."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

import polars as pl
from cyclopts import Group

from polyurn.base.errors import InputError, listing
from polyurn.base.options import declarations
from polyurn.cli.options import description_of, options_of, python_value
from polyurn.data.ids import sample_column
from polyurn.data.study import Study
from polyurn.io.locating import locate
from polyurn.io.output import check_apart, check_writable, write_files
from polyurn.io.read import read
from polyurn.io.sample_rows import read_sample_rows
from polyurn.io.writing import write_study
from polyurn.prepare.summary import summarize
from polyurn.results.result import PlotFormat, Result

_INPUT, _ANALYSIS, _OUTPUT = (Group.create_ordered(name) for name in ("Input", "Analysis", "Output"))


def select(study: Study, *, where: Sequence[str] = (), min_depth: float = 0, rank: str | None = None) -> Study:
    """The samples and features that the command line asks for.

    Args:
        where: Keep only some samples, as site=gut, site=gut,skin or site!=skin. Write site!= to leave out
            those with no value. Repeat it to combine conditions.
        min_depth: Leave out samples with fewer reads.
        rank: Add up the features at this rank of the taxonomy, such as Genus.
    """
    chosen = study
    for condition in where:
        chosen = chosen.filter_samples(_condition(study, condition))
    chosen = chosen.filter_samples(min_depth=min_depth) if min_depth else chosen
    return chosen.agglomerate(rank) if rank else chosen


def _condition(study: Study, text: str, option: str = "--where") -> pl.Expr:
    parts = re.fullmatch(r"(.+?)\s*(!=|==?)\s*(.*)", text.strip())
    if not parts:
        raise InputError(f"Cannot read {option} {text!r}. Write it as column=value or column!=value.")
    column = sample_column(study.samples, parts[1])
    labels = column.cast(pl.String).fill_null("")
    if column.dtype.is_float():
        labels = labels.str.strip_suffix(".0")
    values = [parts[3]] if parts[3] in labels else [value.strip() for value in parts[3].split(",")]
    values = [value.removesuffix(".0") if column.dtype.is_numeric() else value for value in values]
    if unknown := [value for value in values if value and value not in labels]:
        raise InputError(
            f"No sample has {listing(unknown)} in {column.name!r}, which holds {listing(labels.unique().sort())}."
        )
    met = labels.is_in(values) != (parts[2] == "!=")
    return pl.nth(0).is_in(study.samples.to_series().filter(met).implode())


def deliver(
    result: Result,
    inputs: Sequence[Path],
    *,
    out: Path | None = None,
    plots: bool = True,
    plot_format: PlotFormat = "png",
) -> None:
    """Writes the result, and prints its summary.

    Args:
        out: The folder for the tables, settings and plots. Without it only the summary is printed.
        plots: Whether to draw the plots.
        plot_format: The kind of file for the plots.
    """
    summary = result.summary()
    if out is not None:
        writers = result.writers(plots=plots and plot_format)
        check_apart(out, writers, inputs)
        write_files(out, writers)
        summary += f"\n\nWrote to {out}: {', '.join(writers)}"
    print(summary, flush=True)


def subcommand(analysis: Callable[..., Result], *, takes_rows: bool = False) -> Callable[..., None]:
    """The command that reads a study, selects from it, runs `analysis` on it and delivers the result.

    With `takes_rows`, it also reads a lone table that has one row for each sample, with its labels in it.
    """
    return study_command(analysis, deliver, takes_rows=takes_rows)


def summary_command() -> Callable[..., None]:
    """Unlike an analysis, it goes on past samples that the sample table lacks, to list them."""
    return study_command(summarize, deliver, defaults={"unmatched": "drop"}, prints_notes=False)


def convert_command() -> Callable[..., None]:
    def convert(study: Study) -> Study:
        """Write a study, or part of it, as BIOM 2, Parquet or TSV."""
        return study

    return study_command(convert, _write, check_out=lambda out: _check_folder(out and out.parent))


def _write(study: Study, inputs: Sequence[Path], *, out: Path) -> None:
    """Writes the study, and says what it holds.

    Args:
        out: A .biom, .parquet, .tsv or .tsv.gz file, or a folder for TSV files.
    """
    written = write_study(study, out, inputs)
    print(f"{repr(study).splitlines()[0]}\nWrote {', '.join(map(str, written))}", flush=True)


def _check_folder(out: Path | None) -> None:
    if out is not None:
        check_writable(out)


def study_command(
    analysis: Callable[..., Any],
    finish: Callable[..., None],
    *,
    takes_rows: bool = False,
    defaults: Mapping[str, object] | None = None,
    prints_notes: bool = True,
    check_out: Callable[[Path | None], None] = _check_folder,
) -> Callable[..., None]:
    changed, declared = defaults or {}, declarations(analysis)
    # An analysis that has its own `rank` or `min_depth` applies it itself. The files are always written here.
    own = [one for one in options_of(analysis, 1, _ANALYSIS) if one.name != "out"]
    selecting = {one.name for one in options_of(select, 1, _INPUT)} - {one.name for one in own}
    steps: dict[Callable[..., Any], list[inspect.Parameter]] = {
        read: [one.replace(default=changed.get(one.name, one.default)) for one in options_of(read, 0, _INPUT)],
        select: [one for one in options_of(select, 1, _INPUT) if one.name in selecting],
        analysis: own,
        finish: options_of(finish, 2, _OUTPUT),
    }

    def command(counts: list[Path] | None = None, **typed: Any) -> None:
        given = {
            name: python_value(declared.get(name), value)
            for name, value in {**changed, **typed, "counts": counts}.items()
        }
        if given.get("out") is not None:
            given["out"] = given["out"].expanduser()
        check_out(given.get("out"))

        def options(step: Callable[..., Any]) -> dict[str, Any]:
            return {one.name: given[one.name] for one in steps[step] if one.name in given}

        study, inputs = None, []
        if counts is not None:
            if strays := [path for path in counts if re.fullmatch(r"[\d.]+", str(path)) and not path.exists()]:
                raise InputError(f"{listing(strays)} is no file. Join an option's numbers by commas, as --sizes 4,8.")
            inputs = locate(counts, *map(given.get, ("samples", "taxonomy", "tree"))).paths
            labels = [given[name] for name in ("group", "unit") if given.get(name)]
            rows = read_sample_rows(inputs[0], labels) if takes_rows and len(inputs) == 1 else None
            whole = rows or read(**options(read))
            study = whole
            if given.get("controls") is not None:
                given["controls"] = _condition(whole, given["controls"], "--controls")
            if given.get("controls") is not None and "min_depth" in selecting:
                # Blanks are shallow by nature, so --min-depth spares them.
                study = whole.filter_samples(given["controls"] | pl.Series(whole.depths >= given.pop("min_depth", 0)))
            study = select(study, **options(select))
            if left_out := whole.shape[1] - study.shape[1]:
                conditions = f" ({' and '.join(given['where'])})" if given.get("where") else ""
                study._notes += (f"Left out {left_out:,} of {whole.shape[1]:,} samples, as asked{conditions}.",)
            for note in study.notes if prints_notes else ():
                print(f"note: {note}", file=sys.stderr)
        finish(analysis(study, **options(analysis)), inputs, **options(finish))

    first, *others = (parameter for step in steps.values() for parameter in step)
    data = next(iter(inspect.signature(analysis).parameters.values()))
    several = Annotated[list[Path] | None, get_args(first.annotation)[1]]
    first = first.replace(kind=first.POSITIONAL_OR_KEYWORD, default=data.default, annotation=several)
    command.__signature__ = inspect.Signature([first, *others])  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in (first, *others)}
    command.__doc__ = description_of(analysis)
    return command
