"""A table of numbers with ids along both sides, before it is known which side holds the samples."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.arrays import cell_rows, sparse
from polyurn.errors import InputError, check_choice, listing
from polyurn.ids import checked_ids

if TYPE_CHECKING:
    from polyurn.arrays import Sparse

_TOTAL = re.compile(r"(grand )?totals?|sums?", re.IGNORECASE)
# A frame is made sparse this many cells at a time, so that it is never copied whole.
_CELLS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Table:
    """`source` names the table in messages, and `notes` say what was assumed about it."""

    matrix: Sparse
    row_ids: list[str]
    column_ids: list[str]
    source: str
    notes: tuple[str, ...] = ()

    def transposed(self) -> Self:
        return replace(self, matrix=sparse(self.matrix.T), row_ids=self.column_ids, column_ids=self.row_ids)

    def noting(self, note: str) -> Self:
        return replace(self, notes=(*self.notes, note))

    def without_totals(self) -> Self:
        """Drops a row or column that is named as a total and is the sum of the others."""
        table = self._without_total_row()
        if any(_TOTAL.fullmatch(name) for name in self.column_ids):
            return table.transposed()._without_total_row().transposed()
        return table

    def _without_total_row(self) -> Self:
        for place, name in enumerate(self.row_ids):
            if _TOTAL.fullmatch(name) and np.allclose(2 * self.matrix[[place]].toarray(), self.matrix.sum(axis=0)):
                matrix = self.matrix[np.arange(len(self.row_ids)) != place]
                table = replace(self, matrix=matrix, row_ids=self.row_ids[:place] + self.row_ids[place + 1 :])
                return table.noting(f"Left out {name!r}, which holds the totals.")
        return self

    def oriented(self, orientation: str, samples: pl.DataFrame | None, taxonomy: pl.DataFrame | None) -> Self:
        """The table with features in rows."""
        check_choice("orientation", orientation, ["auto", "features_in_rows", "samples_in_rows"])
        if orientation != "auto":
            return self.transposed() if orientation == "samples_in_rows" else self
        for table, sign in ((samples, 1), (taxonomy, -1)):
            known = set() if table is None else set(table.to_series())
            # Numbered features and samples share ids, so a side counts by its overlap with the table, both ways.
            rows, columns = (len(known & {*ids}) / len(known | {*ids}) for ids in (self.row_ids, self.column_ids))
            if sign * (rows - columns) > 0:
                return self.transposed().noting("The counts have samples in rows.")
            if rows != columns:
                return self
        return self.noting("No ids say which way round the counts are, so rows were taken as features.")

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


def from_frame(frame: pl.DataFrame) -> Table:
    """The table in a frame whose first column holds ids."""
    from scipy.sparse import hstack

    if frame.width < 2 or not frame.height:
        raise InputError("The counts need a column of ids, at least one column of numbers and at least one row.")
    ids, columns = frame.to_series(), frame.get_columns()[1:]
    if not (ids.dtype in (pl.String, pl.Categorical, pl.Enum) or ids.dtype.is_integer()):
        raise InputError(f"The first column of the counts must hold ids, but {ids.name!r} holds {ids.dtype}.")
    wrong = [column.name for column in columns if not column.dtype.is_numeric()]
    if wrong:
        raise InputError(
            f"These columns of the counts are not numbers: {listing(wrong)}. Pass annotations as taxonomy=."
        )
    step = max(1, _CELLS_AT_ONCE // frame.height)
    blocks = [
        sparse(np.column_stack([column.cast(pl.Float64).to_numpy() for column in columns[start : start + step]]))
        for start in range(0, len(columns), step)
    ]
    names = ids.cast(pl.String).fill_null("").to_list()
    return Table(sparse(hstack(blocks)), names, frame.columns[1:], "the counts")
