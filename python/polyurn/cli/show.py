"""`polyurn show`: a saved result's summary, tables and plots again, or another contrast or plot."""

import functools
import inspect
import itertools
import operator
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args, get_type_hints

from cyclopts import Parameter

from polyurn.abundance.result import DifferentialAbundance
from polyurn.base.errors import InputError, listing
from polyurn.base.options import as_whole_numbers
from polyurn.cli.analysis import deliver
from polyurn.io.checksums import as_written_to
from polyurn.io.output import check_apart, check_writable, tsv_writer, write_files
from polyurn.results.result import PlotFormat, Result, settings_json
from polyurn.saved.load import load, saved_file

_LONGEST_NAME = 100


def show(
    saved: Path,
    *,
    contrast: Annotated[tuple[str, str, str] | None, Parameter(allow_leading_hyphen=True)] = None,
    plot: str | None = None,
    out: Path | None = None,
    plots: bool = True,
    plot_format: PlotFormat = "png",
    threads: int | None = None,
    **option: str,
) -> None:
    """Print and write a saved result again, or ask it for another contrast or plot.

    Args:
        saved: A folder of results, a .polyurn file, or a pickle of format 1.
        contrast: A factor and two of its levels, as --contrast group treated placebo.
        plot: The one plot to draw, such as ma, feature or chains. The summary ends with those that the result has.
        out: The folder for the files. A contrast or plot is added to it under its own name.
        plots: Whether to draw the plots.
        plot_format: The kind of file for the plots.
        threads: The number of threads; by default one for each core.
        option: An option of the plot, such as --term NAME, --feature ID, --color COLUMN, --by COLUMN or --axes 1,3.
    """
    file, out = saved_file(saved), out and out.expanduser()
    asks_for_plot = plot is not None or bool(option)
    if out is not None:
        check_writable(out)
    result = load(file)
    if not isinstance(result, Result):
        if out or contrast or asks_for_plot:
            raise InputError(f"{file} holds a {type(result).__name__}, not the result of an analysis.")
        print(result, flush=True)
        return
    if contrast is None and not asks_for_plot:
        deliver(result, [file], out=out, plots=plots, plot_format=plot_format)
        if out is None:
            print(f"\nFor --plot: {_offered(result)}", flush=True)
        return

    draw = _chosen_plot(result, plot, option)
    if asks_for_plot and (out is None or not plots):
        raise InputError("To draw a plot, name a folder as --out, and leave out --no-plots.")
    answer = _contrast(result, contrast, threads) if contrast else result
    lines = [answer.summary()] if contrast else []
    if out is not None:
        question = {"contrast": contrast, "plot": plot, "options": option}
        record = settings_json({"analysis": "show", **question, "of": as_written_to(out, result.settings)})
        words = ["contrast", *contrast] if contrast else ["plot"]
        stem = _file_stem([*words, *filter(None, [plot]), *itertools.chain(*option.items())])
        writers = {f"{stem}.tsv": tsv_writer(answer.table)} if contrast else {}
        # The answer has a record of its own, so any settings.json in the folder goes on describing the other files.
        writers[f"{stem}.json"] = lambda path: path.write_text(record, encoding="utf-8")
        if plots:
            from polyurn.plot.style import save

            writers[f"{stem}.{plot_format}"] = functools.partial(save, draw(answer))
        check_apart(out, writers, [file])
        write_files(out, writers)
        lines.append(f"Wrote to {out}: {', '.join(writers)}")
    print("\n\n".join(lines), flush=True)


def _contrast(result: Result, contrast: tuple[str, str, str], threads: int | None) -> Result:
    """The fit with this contrast as its only term."""
    if not isinstance(result, DifferentialAbundance):
        raise InputError(f"Only differential abundance has contrasts, and this is a {type(result).__name__}.")
    term, weights = result._problem.design.level_contrast(*contrast)
    table = result.contrast(*contrast, threads=threads)
    return replace(result, table=table, overall=result.overall.clear(), _contrasts={term: weights})


class _Plot(NamedTuple):
    method: str
    fixed: dict[str, str]
    options: dict[str, inspect.Parameter]


def _plots(result: Result) -> dict[str, _Plot]:
    """Each kind of the method `plot`, and each method `plot_*`, by its name in the shell."""
    plots: dict[str, _Plot] = {}
    for method in (name for name in dir(result) if re.fullmatch(r"plot(_\w+)?", name)):
        call = getattr(result, method)
        options = {key: one for key, one in inspect.signature(call).parameters.items() if key not in ("ax", "kind")}
        # Matplotlib's classes are imported only for type checking.
        if kinds := get_args(get_type_hints(call, localns={"Axes": Any, "Figure": Any}).get("kind")):
            plots |= {kind: _Plot(method, {"kind": kind}, options) for kind in kinds}
        else:
            plots[method.partition("_")[2] or "main"] = _Plot(method, {}, options)
    return plots


def _offered(result: Result) -> str:
    flags = {name: ", ".join(f"--{key}" for key in plot.options) for name, plot in _plots(result).items()}
    return ", ".join(f"{name} ({own})" if own else name for name, own in flags.items())


def _chosen_plot(result: Result, name: str | None, typed: Mapping[str, str]) -> Callable[[Result], Any]:
    """Without a name, it is the first plot that takes the options."""
    for own, plot in _plots(result).items():
        needed = {key for key, one in plot.options.items() if one.default is one.empty}
        if name in (own, None) and needed <= typed.keys() <= plot.options.keys():
            values = {key: _value(plot.options[key], text) for key, text in typed.items()}
            return operator.methodcaller(plot.method, **plot.fixed, **values)
    raise InputError(f"The result has no such plot. Its plots, with their options, are: {_offered(result)}.")


def _value(option: inspect.Parameter, text: str) -> object:
    """A plot's options are words, or else whole numbers such as the axes."""
    if not isinstance(option.default, tuple):
        return text
    try:
        return tuple(as_whole_numbers(text))
    except ValueError as error:
        raise InputError(f"Cannot read --{option.name} {listing([text])}. Write it as 1,3.") from error


def _file_stem(words: Sequence[str]) -> str:
    """Where characters have to go, a checksum keeps apart the names that they told apart."""
    name = re.sub(r"[\s\[\],]+", "_", "_".join(words)).rstrip("_")
    safe = re.sub(r"[^\w.+-]", "_", name, flags=re.ASCII)[:_LONGEST_NAME]
    return safe if safe == name else f"{safe}_{zlib.crc32(name.encode(errors='replace')):08x}"
