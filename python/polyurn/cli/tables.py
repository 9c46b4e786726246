"""The subcommands that start from another command's table, and not from counts."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

import polyurn as pu
from polyurn.base.options import declarations
from polyurn.cli.analysis import check_folder, deliver
from polyurn.cli.options import ANALYSIS, OUTPUT, among, as_command, is_table, options_of, python_values
from polyurn.cli.typed import record_command
from polyurn.data.steps import PROVENANCE, made_by, step_of
from polyurn.io.checksums import file_record
from polyurn.io.result_table import read_table
from polyurn.results.analysis import analysis
from polyurn.results.result import Result


def table_command(call: Callable[..., Result]) -> Callable[..., None]:
    """The command that takes a file for each table that `call` takes. Those that it must have come without a name."""
    declared = declarations(call)
    analysing, finishing = options_of(call, 0, ANALYSIS), options_of(deliver, 2, OUTPUT)
    needed = [one for one in analysing if is_table(declared[one.name]) and one.default is one.empty]

    def command(*paths: Path, **typed: Any) -> None:
        given = python_values(declared, {one.name: path for one, path in zip(needed, paths, strict=False)} | typed)
        check_folder(given.get("out"))
        options = among(given, analysing)
        inputs = [value for value in options.values() if isinstance(value, Path)]
        sources = {}
        # A call that takes a path reads and records the file itself.
        for name in [name for name in options if is_table(declared[name]) and not declared[name].takes(os.PathLike)]:
            path = options[name]
            options[name] = read_table(path, or_ids=False)
            sources[name] = made_by([step_of("read_table", path=file_record(path), or_ids=False)])
        result = call(**options)
        # The call saw those tables only in memory.
        result.settings[PROVENANCE]["steps"][-1] |= sources
        record_command(result)
        deliver(result, inputs, **among(given, finishing))

    first = [one.replace(kind=one.POSITIONAL_OR_KEYWORD) for one in needed]
    return as_command(command, [*first, *(one for one in analysing if one not in needed), *finishing], call)


@analysis
def overdispersion_agreement(first: pl.DataFrame, second: pl.DataFrame) -> Result:
    """Compare the overdispersion of the features that two studies share.

    Args:
        first: The table of `polyurn overdispersion` for one study.
        second: The same for the other.
    """
    return pu.Agreement.of(first, second)
