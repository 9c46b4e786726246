"""What the result of every analysis offers."""

from __future__ import annotations

import functools
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.arrays import Floats
from polyurn.errors import check_choice
from polyurn.io.output import Writer, tsv_writer, write_files
from polyurn.lineages import RANKS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PlotFormat: TypeAlias = Literal["png", "svg", "pdf"]
Plots: TypeAlias = bool | PlotFormat

# No font draws these, and an SVG file may not hold them.
_CONTROLS = re.compile("[\x00-\x1f\x7f]")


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
    def plot(self, *, ax: Axes | None = None) -> Figure:
        """The analysis's main figure, on `ax` if that is given."""

    def tables(self) -> dict[str, pl.DataFrame]:
        """Every table of the result, by the name of its file."""
        return {"table": self.table}

    def figures(self) -> dict[str, Figure]:
        """The usual figures of the result, by the name of their files."""
        return {"plot": self.plot()}

    def write(self, folder: str | os.PathLike[str], *, plots: Plots = False) -> list[Path]:
        """Writes the tables as TSV, `settings.json`, and any `plots` ("png" or True, "svg", "pdf"): all or none."""
        return write_files(folder, self.writers(plots=plots))

    def writers(self, *, plots: Plots) -> dict[str, Writer]:
        """For each file that `write` makes, a function that writes it to a path."""
        settings = settings_json(self.settings)
        writers = {f"{name}.tsv": tsv_writer(table) for name, table in self.tables().items()}
        writers["settings.json"] = lambda path: path.write_text(settings, encoding="utf-8")
        if plots:
            from polyurn.plot.style import save

            kind = plots if isinstance(plots, str | list | tuple) else "png"
            check_choice("plots", kind, get_args(PlotFormat))
            writers |= {f"{name}.{kind}": functools.partial(save, figure) for name, figure in self.figures().items()}
        return writers

    def _write_summary(self, path: Path) -> None:
        path.write_text(self.summary() + "\n", encoding="utf-8", newline="\n")

    def __repr__(self) -> str:
        return self.headline()

    def _repr_html_(self) -> str:
        from polyurn.reporting.display import card

        return card(self.headline(), self.table)


def settings_of(analysis: str, **options: Any) -> dict[str, Any]:
    return {"analysis": analysis, **options, "version": _core.VERSION}


def settings_json(settings: dict[str, Any]) -> str:
    return json.dumps(settings, indent=2, ensure_ascii=False, default=_plain) + "\n"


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


def feature_names(taxonomy: pl.DataFrame) -> list[str | None]:
    """Each feature's name, or else its lowest assigned rank; none if its id says that already."""
    texts = [column for column in taxonomy.get_columns()[1:] if column.dtype == pl.String]
    named = [column for column in texts if column.name.casefold() in ("name", "description")]
    ranked = [column for column in texts if column.name.casefold() in RANKS]
    columns, found = [taxonomy.to_series(), *(named or ranked or texts[:1])], []
    for feature, *names in zip(*(column.to_list() for column in columns), strict=True):
        name = next((name for name in reversed(names) if name and not name.endswith("__")), None)
        found.append(None if f" {name} " in f" {feature} " else name)
    return found


def feature_labels(taxonomy: pl.DataFrame, longest: int = 48) -> list[str]:
    """Each feature's id with its name."""
    return [
        shortened(f"{shortened(feature, 24)} {name}" if name else feature, longest)
        for feature, name in zip(taxonomy.to_series(), feature_names(taxonomy), strict=True)
    ]


def shortened(text: str, longest: int) -> str:
    text = " ".join(_CONTROLS.sub(" ", text).split())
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
