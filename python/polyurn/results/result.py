"""What the result of every analysis offers."""

from __future__ import annotations

import functools
import json
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias, get_args

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.base.errors import check_choice
from polyurn.io import bundle
from polyurn.io.checksums import as_written_to
from polyurn.io.output import Writer, tsv_writer, write_files

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PlotFormat: TypeAlias = Literal["png", "svg", "pdf"]
Plots: TypeAlias = bool | PlotFormat


@dataclass(frozen=True, eq=False, repr=False)
class Result(ABC):
    """A finished analysis. `table` is its tidy table, and `settings` its options, seed and version."""

    _writes_summary: ClassVar[bool] = False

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

    def save(self, file: str | os.PathLike[str]) -> Path:
        """Keeps the whole result in one file, such as `fit.polyurn`, which `pu.load` opens."""
        return bundle.save(self, file)

    def write(self, folder: str | os.PathLike[str], *, plots: Plots = False) -> list[Path]:
        """Writes TSV tables, `settings.json`, `result.polyurn` and any `plots` (True, "png", "svg", "pdf"), or none."""
        is_path = isinstance(folder, str | os.PathLike)
        placed = replace(self, settings=as_written_to(Path(folder), self.settings)) if is_path else self
        return write_files(folder, placed.writers(plots=plots))

    def writers(self, *, plots: Plots) -> dict[str, Writer]:
        """For each file that `write` makes, a function that writes it to a path."""
        settings = settings_json(self.settings)
        writers = {f"{name}.tsv": tsv_writer(table) for name, table in self.tables().items()}
        writers["settings.json"] = lambda path: path.write_text(settings, encoding="utf-8")
        if self._writes_summary:
            writers["summary.txt"] = lambda path: path.write_text(self.summary() + "\n", encoding="utf-8", newline="\n")
        if bundle.can_save(self):
            writers[bundle.IN_FOLDER] = functools.partial(bundle.write_bundle, self)
        if plots:
            from polyurn.plot.style import save

            kind = plots if isinstance(plots, str | list | tuple) else "png"
            check_choice("plots", kind, get_args(PlotFormat))
            writers |= {f"{name}.{kind}": functools.partial(save, figure) for name, figure in self.figures().items()}
        return writers

    def __repr__(self) -> str:
        return self.headline()

    def _repr_html_(self) -> str:
        from polyurn.data.display import card

        return card(self.headline(), self.table)


def settings_of(analysis: str, **options: Any) -> dict[str, Any]:
    return {"analysis": analysis, **options, "version": _core.VERSION}


def settings_json(settings: dict[str, Any]) -> str:
    return json.dumps(settings, indent=2, ensure_ascii=False, default=_plain) + "\n"


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else str(value)
