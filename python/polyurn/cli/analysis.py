"""Turning an analysis into a subcommand. Its options, defaults and help come from the function itself."""

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import polars as pl
from cyclopts import Group, Parameter

from polyurn.errors import InputError, OutputError, listing
from polyurn.ids import sample_column
from polyurn.io.output import check_writable, write_files
from polyurn.io.read import locate, read
from polyurn.result import Result
from polyurn.study import Study

_INPUT, _ANALYSIS, _OUTPUT = (Group.create_ordered(name) for name in ("Input", "Analysis", "Output"))

# Options whose Python values cannot be typed in a shell: their type there, and how they are written.
_SHELL_FORMS: dict[str, tuple[Any, str]] = {
    "formula": (str, ""),
    "reference": (Sequence[str] | None, "Write it as group=control."),
    "contrasts": (Sequence[tuple[str, str, str]], "Write it as --contrasts group treated placebo."),
    "progress": (bool, ""),
}


def select(study: Study, *, where: Sequence[str] = (), min_depth: float = 0) -> Study:
    """The samples that the command line asks for.

    Args:
        where: Keep only some samples, as site=gut, site=gut,skin or site!=skin. Write site!= to leave out
            those with no value. Repeat it to combine conditions.
        min_depth: Leave out samples with fewer reads.
    """
    chosen = study
    for condition in where:
        chosen = chosen.filter_samples(_condition(study, condition))
    return chosen.filter_samples(min_depth=min_depth) if min_depth else chosen


def _condition(study: Study, text: str) -> pl.Expr:
    parts = re.fullmatch(r"(.+?)\s*(!=|==?)\s*(.*)", text.strip())
    if not parts:
        raise InputError(f"Cannot read --where {text!r}. Write it as column=value or column!=value.")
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


def deliver(result: Result, inputs: Sequence[Path], *, out: Path | None = None, plots: bool = True) -> None:
    """Writes the result, and prints its summary.

    Args:
        out: The folder for the tables, settings and plots. Without it only the summary is printed.
        plots: Whether to draw the plots.
    """
    summary = result.summary()
    if out is not None:
        writers = result.writers(plots=plots)
        for name in writers:
            if (out / name).exists() and any((out / name).samefile(path) for path in inputs):
                raise OutputError(f"The results would replace the input {out / name}. Choose another --out folder.")
        write_files(out, writers)
        summary += f"\n\nWrote to {out}: {', '.join(writers)}"
    print(summary, flush=True)


def subcommand(analysis: Callable[..., Result]) -> Callable[..., None]:
    """The command that reads a study, selects from it, runs `analysis` on it and delivers the result."""
    steps: dict[Callable[..., Any], list[inspect.Parameter]] = {
        read: _options(read, 0, _INPUT),
        select: _options(select, 1, _INPUT),
        analysis: _options(analysis, 1, _ANALYSIS),
        deliver: _options(deliver, 2, _OUTPUT),
    }

    def command(counts: Path, **given: Any) -> None:
        given["counts"] = counts
        options = {step: {one.name: given[one.name] for one in own if one.name in given} for step, own in steps.items()}
        if given.get("out") is not None:
            check_writable(given["out"].expanduser())
        if given.get("reference"):
            options[analysis]["reference"] = dict(map(_pair, given["reference"]))
        inputs = [path for path in locate(counts, given.get("samples"), given.get("taxonomy")) if path]
        whole = read(**options[read])
        study = select(whole, **options[select])
        left_out = whole.shape[1] - study.shape[1]
        for note in [
            *study.notes,
            *[f"Left out {left_out:,} of {whole.shape[1]:,} samples, as asked."] * bool(left_out),
        ]:
            print(f"note: {note}", file=sys.stderr)
        deliver(analysis(study, **options[analysis]), inputs, **options[deliver])

    first, *others = (parameter for own in steps.values() for parameter in own)
    command.__signature__ = inspect.Signature([first.replace(kind=first.POSITIONAL_OR_KEYWORD), *others])  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in (first, *others)}
    command.__doc__ = re.sub(r"(?<=.)\n(?=.)", " ", inspect.cleandoc(analysis.__doc__ or "").split("\n\nArgs:")[0])
    return command


def _options(function: Callable[..., Any], skipped: int, group: Group) -> list[inspect.Parameter]:
    """The function's parameters after the first few, as options with the help that its docstring gives."""
    described = inspect.cleandoc(function.__doc__ or "").partition("Args:\n")[2].split("\n\n")[0]
    helps = {
        name: " ".join(text.split()) for name, text in re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", described, re.M)
    }
    hints, options = get_type_hints(function), []
    for name, parameter in list(inspect.signature(function).parameters.items())[skipped:]:
        kind, how = _SHELL_FORMS.get(name, (hints[name], ""))
        if "PathLike" in str(kind):
            kind = Path if parameter.default is parameter.empty else Path | None
        text = f"{helps.get(name, '')} {how}".strip()
        shown = parameter.default not in (None, ())
        annotation = Annotated[kind, Parameter(help=text, group=group, show_default=shown)]  # type: ignore[valid-type]
        options.append(parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=annotation))
    return options


def _pair(text: str) -> tuple[str, str]:
    name, equals, level = text.partition("=")
    if not equals:
        raise InputError(f"Cannot read --reference {text!r}. Write it as column=level, such as group=control.")
    return name.strip(), level.strip()
