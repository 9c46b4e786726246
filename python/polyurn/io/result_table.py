"""Reading the table that a result wrote, or a list of ids."""

from pathlib import Path

import polars as pl

from polyurn.base.errors import InputError
from polyurn.io.text import Layout, load, restored, rows


def read_table(path: Path, *, or_ids: bool) -> pl.DataFrame | list[str]:
    """A table of results; with `or_ids`, a file without tabs is a list of ids."""
    text = load(path)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if or_ids and not (lines and "\t" in lines[0]):
        return lines
    (_, header), *body = rows(text, Layout.find(text, str(path)).separator, str(path))
    if any(len(fields) != len(header) for _, fields in body) or len(set(header)) < len(header):
        raise InputError(f"{path} is not a table of results: its rows and its header do not match.")
    return pl.DataFrame([[restored(field) for field in fields] for _, fields in body], schema=header, orient="row")
