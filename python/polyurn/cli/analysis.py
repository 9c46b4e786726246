"""Turning an analysis into a subcommand. Its options, defaults and help come from the function itself."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args

import polars as pl

from polyurn.base.errors import InputError, naming
from polyurn.base.options import declarations
from polyurn.cli.options import ANALYSIS, INPUT, OUTPUT, among, as_command, options_of, python_values
from polyurn.cli.selection import condition, conditions_by_cohort, select
from polyurn.cli.strays import refuse_strays
from polyurn.cli.typed import record_command
from polyurn.data.steps import PROVENANCE, records_in, step_of
from polyurn.data.study import Study
from polyurn.io.checksums import as_written_to, file_record, path_of
from polyurn.io.locating import locate
from polyurn.io.output import check_apart, check_writable, write_files
from polyurn.io.read import read
from polyurn.io.sample_rows import read_sample_rows
from polyurn.io.writing import write_study
from polyurn.prepare.summary import summarize
from polyurn.results.result import PlotFormat, Result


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
        result.settings.update(as_written_to(out, result.settings))
        writers = result.writers(plots=plots and plot_format)
        check_apart(out, writers, inputs)
        write_files(out, writers)
        summary += f"\n\nWrote to {out}: {', '.join(writers)}"
    print(summary, flush=True)


def summary_command() -> Callable[..., None]:
    """Unlike an analysis, it goes on past samples that the sample table lacks, to list them."""
    return study_command(summarize, defaults={"unmatched": "drop"}, prints_notes=False)


def convert_command() -> Callable[..., None]:
    def convert(study: Study) -> Study:
        """Write a study, or part of it, as BIOM 2, Parquet or TSV."""
        return study

    return study_command(convert, _write, check_out=lambda out: check_folder(out and out.parent))


def _write(study: Study, inputs: Sequence[Path], *, out: Path) -> None:
    """Writes the study, and says what it holds.

    Args:
        out: A .biom, .parquet, .tsv or .tsv.gz file, or a folder for TSV files.
    """
    written = write_study(study, out, inputs)
    print(f"{repr(study).splitlines()[0]}\nWrote {', '.join(map(str, written))}", flush=True)


def check_folder(out: Path | None) -> None:
    if out is not None:
        check_writable(out)


def read_rows(path: Path, labels: Sequence[str]) -> Study | None:
    """The study in a lone table that has one row for each sample, with its labels in it; None for any other file."""
    study = read_sample_rows(path, labels)
    return study and study.derive(steps=[step_of("read_rows", path=file_record(path), labels=list(labels))])


def _cohort_paths(paths: Sequence[Path]) -> dict[str, Path]:
    """Each path by the name of its folder or file; or, where two have the same name, as it was typed."""
    places = [path.expanduser().resolve() for path in paths]
    if len(set(places)) < len(places):
        raise InputError("The same cohort is given twice.")
    names = [place.name if place.is_dir() else place.name.partition(".")[0] for place in places]
    return dict(zip(names if len(set(names)) == len(names) else map(str, paths), paths, strict=True))


def study_command(
    analysis: Callable[..., Any],
    finish: Callable[..., None] = deliver,
    *,
    defaults: Mapping[str, object] | None = None,
    prints_notes: bool = True,
    check_out: Callable[[Path | None], None] = check_folder,
) -> Callable[..., None]:
    """The command that reads a study, selects from it, runs `analysis` on it and hands the result to `finish`."""
    changed, declared = defaults or {}, declarations(analysis)
    data = next(iter(declared.values()))
    reading = [one.replace(default=changed.get(one.name, one.default)) for one in options_of(read, 0, INPUT)]
    # An analysis that has its own `rank` or `min_depth` applies it itself.
    selecting = [one for one in options_of(select, 1, INPUT) if one.name not in declared]
    analysing, finishing = options_of(analysis, 1, ANALYSIS), options_of(finish, 2, OUTPUT)

    def study_in(given: dict[str, Any], inputs: list[Path]) -> Study:
        """Adds the files that are read to `inputs`."""
        paths = locate(given["counts"], *map(given.get, ("samples", "taxonomy", "tree"))).paths
        inputs += paths
        named = [given[name] for name, one in declared.items() if one.option.names_labels and given.get(name)]
        labels = [label for names in named for label in ([names] if isinstance(names, str) else names)]
        # An analysis that takes a frame of rows in Python takes a file of them here.
        rows = read_rows(paths[0], labels) if data.takes(pl.DataFrame) and len(paths) == 1 else None
        return rows or read(**among(given, reading))

    def selected_in(whole: Study, given: dict[str, Any], options: dict[str, Any], prefix: str = "") -> Study:
        """Also makes conditions of the `options` that pick samples."""
        picked = {name: text for name, text in options.items() if declared[name].option.picks_samples}
        options |= {name: condition(whole, text, name) for name, text in picked.items()}
        study = select(whole, **among(given, selecting), picked=picked)
        for note in study.notes if prints_notes else ():
            print(f"note: {prefix}{note}", file=sys.stderr)
        return study

    def cohorts_in(given: dict[str, Any], options: dict[str, Any], inputs: list[Path]) -> dict[str, Study]:
        studies = {}
        for name, path in _cohort_paths(given["counts"]).items():
            with naming(f"cohort {name!r}"):
                studies[name] = study_in(given | {"counts": [path]}, inputs)
        conditions, notes = conditions_by_cohort(studies, given.get("where", ()))
        for note in notes:
            print(f"note: {note}", file=sys.stderr)
        for name, where in conditions.items():
            with naming(f"cohort {name!r}"):
                studies[name] = selected_in(studies[name], given | {"where": where}, options, f"{name}: ")
        return studies

    def command(counts: list[Path] | None = None, **typed: Any) -> None:
        given = python_values(declared, {**changed, **typed, "counts": counts})
        refuse_strays(counts or (), [*reading, *selecting, *analysing, *finishing])
        check_out(given.get("out"))
        options = among(given, analysing)
        inputs: list[Path] = []
        study: Study | dict[str, Study] | None = None
        if counts is not None and data.takes(Mapping) and given.get("cohort") is None:
            study = cohorts_in(given, options, inputs)
        elif counts is not None:
            study = selected_in(study_in(given, inputs), given, options)
        result = analysis(study, **options)
        if isinstance(result, Result):
            record_command(result)
            inputs += map(path_of, records_in(result.settings[PROVENANCE]["steps"][-1], "file"))
        finish(result, inputs, **among(given, finishing))

    several = Annotated[list[Path] | None, get_args(reading[0].annotation)[1]]
    first = reading[0].replace(
        kind=inspect.Parameter.POSITIONAL_OR_KEYWORD, default=data.parameter.default, annotation=several
    )
    return as_command(command, [first, *reading[1:], *selecting, *analysing, *finishing], analysis)
