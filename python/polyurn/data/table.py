"""A table of numbers with ids along both sides, before it is known which side holds the samples."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.base.arrays import cell_rows, sparse
from polyurn.base.errors import InputError, check_choice
from polyurn.data.columns import with_numbers
from polyurn.data.ids import checked_ids

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse
    from polyurn.data.tree import Tree

TOTAL = re.compile(r"(grand |sub)?totals?([ _.-]?(reads|counts?))?:?|sums?:?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """`source` names the table in messages, and `notes` say what was assumed about it.

    A table is `settled` if its format says that the rows are features. Its file may also have held `samples`,
    a `taxonomy` and a `tree`, or columns of text `beside` the numbers, which describe whatever the rows turn out to be.
    `numeric` names the columns of `samples` that are declared to be amounts.
    """

    matrix: Sparse
    row_ids: list[str]
    column_ids: list[str]
    source: str
    notes: tuple[str, ...] = ()
    format: str = "table"
    id_heading: str = ""
    settled: bool = False
    orientation: str = "features in rows"
    beside: pl.DataFrame | None = None
    samples: pl.DataFrame | None = None
    taxonomy: pl.DataFrame | None = None
    tree: Tree | None = None
    numeric: frozenset[str] = frozenset()

    def transposed(self) -> Self:
        return replace(self, matrix=sparse(self.matrix.T), row_ids=self.column_ids, column_ids=self.row_ids)

    def noting(self, note: str) -> Self:
        return replace(self, notes=(*self.notes, note))

    def settle(self, format: str, *, samples_in_rows: bool = False) -> Self:
        """The table with features in rows, which its format identifies."""
        return replace(self._facing(samples_in_rows, "as the format has them"), format=format, settled=True)

    def _facing(self, samples_in_rows: bool, reason: str) -> Self:
        table = replace(self, orientation=f"{'samples' if samples_in_rows else 'features'} in rows, {reason}")
        if self.beside is not None and samples_in_rows:
            table = replace(table, beside=None, samples=with_numbers(self.beside))
        elif self.beside is not None:
            table = replace(table, beside=None, taxonomy=self.beside if self.taxonomy is None else self.taxonomy)
        return table.transposed() if samples_in_rows else table

    def without_totals(self) -> Self:
        """Drops a row or column that is named as a total and is the sum of the others."""
        table = self._without_total_row()
        if any(TOTAL.fullmatch(name) for name in self.column_ids):
            return table.transposed()._without_total_row().transposed()
        return table

    def _without_total_row(self) -> Self:
        for name in filter(TOTAL.fullmatch, self.row_ids):
            place = self.row_ids.index(name)
            if np.allclose(2 * self.matrix[[place]].toarray(), self.matrix.sum(axis=0)):
                return self.keeping(np.arange(len(self.row_ids)) != place).noting(
                    f"Left out {name!r}, which holds the totals."
                )
        return self

    def keeping(self, rows: np.ndarray) -> Self:
        return replace(self, matrix=self.matrix[rows], row_ids=list(itertools.compress(self.row_ids, rows)))

    def oriented(self, orientation: str, samples: pl.DataFrame | None, taxonomy: pl.DataFrame | None) -> Self:
        """The table with features in rows."""
        check_choice("orientation", orientation, ["auto", "features_in_rows", "samples_in_rows"])
        if 0 in self.matrix.shape:
            raise InputError(f"There are no counts in {self.source}.")
        if orientation != "auto":
            # The option speaks of the file, which its format may have turned already.
            was_turned = self.orientation.startswith("samples")
            faced = self._facing((orientation == "samples_in_rows") != was_turned, "")
            return replace(faced, orientation=f"{orientation.replace('_', ' ')}, as asked")
        if self.settled:
            known = set() if samples is None else set(samples.to_series())
            if not (known.issuperset(self.row_ids) and known.isdisjoint(self.column_ids)):
                return self
        for table, sign, name in ((samples, 1, "sample table"), (taxonomy, -1, "taxonomy")):
            known = set() if table is None else set(table.to_series())
            # Numbered features and samples share ids, so a side counts by its overlap with the table, both ways.
            rows, columns = (len(known & {*ids}) / len(known | {*ids}) for ids in (self.row_ids, self.column_ids))
            if rows != columns:
                turned = sign * (rows - columns) > 0
                faced = self._facing(turned, f"by the ids of the {name}")
                return faced.noting("The counts have samples in rows.") if turned else faced
        return self._facing(False, "by default").noting(
            "No ids say which way round the counts are, so rows were taken as features."
        )

    def checked(self) -> Self:
        """The table, with features in rows, once its ids and values are sound."""
        checked_ids(self.row_ids, "feature", self.source)
        checked_ids(self.column_ids, "sample", self.source)
        values = self.matrix.data
        for bad, problem in (
            (np.isnan(values), "is missing. Write 0 for a feature that was not seen"),
            (values < 0, "is negative. Give counts or proportions, not transformed values"),
            (values > _core.MAX_COUNT, f"is above the limit of {_core.MAX_COUNT:g}"),
        ):
            if bad.any():
                cell = int(bad.argmax())
                feature, sample = (
                    self.row_ids[cell_rows(self.matrix)[cell]],
                    self.column_ids[self.matrix.indices[cell]],
                )
                shown = "" if np.isnan(values[cell]) else f" ({values[cell]:g})"
                raise InputError(f"In {self.source}, the value of {feature!r} in sample {sample!r}{shown} {problem}.")
        return self
