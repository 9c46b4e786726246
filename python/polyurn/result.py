"""What the result of every analysis offers."""

from __future__ import annotations

import functools
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.arrays import Floats
from polyurn.io.output import Writer, tsv_writer, write_files
from polyurn.lineages import RANKS

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Result(ABC):
    """A finished analysis. `table` is its tidy table, and `settings` its options, seed and version."""

    table: pl.DataFrame
    settings: dict[str, Any]

    @abstractmethod
    def headline(self) -> str:
        """The finding, in a line or a few."""

    def summary(self) -> str:
        """What was done and found, as the command line prints it."""
        return self.headline()

    @abstractmethod
    def plot(self) -> Figure:
        """The analysis's main figure."""

    def tables(self) -> dict[str, pl.DataFrame]:
        """Every table of the result, by the name of its file."""
        return {"table": self.table}

    def figures(self) -> dict[str, Figure]:
        """The usual figures of the result, by the name of their files."""
        return {"plot": self.plot()}

    def write(self, folder: str | os.PathLike[str], *, plots: bool = False) -> list[Path]:
        """Writes the tables as TSV, `settings.json`, and on request the figures as PNG: all or none."""
        return write_files(folder, self.writers(plots=plots))

    def writers(self, *, plots: bool) -> dict[str, Writer]:
        """For each file that `write` makes, a function that writes it to a path."""
        settings = json.dumps(self.settings, indent=2, ensure_ascii=False, default=_plain) + "\n"
        writers = {f"{name}.tsv": tsv_writer(table) for name, table in self.tables().items()}
        writers["settings.json"] = lambda path: path.write_text(settings, encoding="utf-8")
        if plots:
            from polyurn.plot.style import save

            writers |= {f"{name}.png": functools.partial(save, figure) for name, figure in self.figures().items()}
        return writers

    def __repr__(self) -> str:
        return self.headline()


def settings_of(analysis: str, **options: Any) -> dict[str, Any]:
    return {"analysis": analysis, **options, "version": _core.VERSION}


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value)


def feature_columns(taxonomy: pl.DataFrame, taken: Collection[str]) -> pl.DataFrame:
    """The ids as `feature`, and the taxonomy beside them under names that are not `taken`."""
    names = ["feature"]
    for name in taxonomy.columns[1:]:
        while name in taken or name in names:
            name = f"feature_{name}"
        names.append(name)
    return taxonomy.rename(dict(zip(taxonomy.columns, names, strict=True)))


def feature_labels(taxonomy: pl.DataFrame, longest: int = 48) -> list[str]:
    """Each feature's id with its name, or else with its lowest assigned rank."""
    texts = [column for column in taxonomy.get_columns()[1:] if column.dtype == pl.String]
    named = [column for column in texts if column.name.casefold() in ("name", "description")]
    ranked = [column for column in texts if column.name.casefold() in RANKS]
    labels = []
    for feature, *names in zip(taxonomy.to_series(), *(named or ranked or texts[:1]), strict=True):
        name = next((name for name in reversed(names) if name and not name.endswith("__")), None)
        labels.append(shortened(f"{shortened(feature, 24)} {name}" if name and name != feature else feature, longest))
    return labels


def shortened(text: str, longest: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= longest else text[: longest - 1] + "…"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines of a text table: the first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


def q_values(p_values: Floats) -> Floats:
    """Benjamini-Hochberg adjusted p-values."""
    order = np.argsort(p_values)[::-1]
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.minimum.accumulate(p_values[order] * len(order) / np.arange(len(order), 0, -1))
    return adjusted
