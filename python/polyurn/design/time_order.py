"""The order in which a unit's samples were taken, for allowing for serial correlation."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from polyurn.base.arrays import Indices
from polyurn.base.errors import DesignError
from polyurn.design.dates import times_of
from polyurn.design.matrix import Design
from polyurn.design.random_terms import varies_within

_TIME = re.compile(r"(?<![a-z])(time(point)?|date|(minute|hour|day|week|month|visit)s?|age)(?![a-z])", re.IGNORECASE)
_AS_LISTED = "the table"


class TimeOrder(NamedTuple):
    """`order` sorts the samples by unit and then by time, and `source` says in words where the times came from."""

    order: Indices
    source: str

    @property
    def has_times(self) -> bool:
        return self.source != _AS_LISTED


def time_order(samples: pl.DataFrame, design: Design, units: Indices) -> TimeOrder:
    """By the column with a name of time that tells most samples apart, a number of the formula, or else as listed."""
    candidates = {}
    for column in samples.get_columns()[1:]:
        if _TIME.search(column.name) and not column.has_nulls():
            try:
                candidates[column.name] = times_of(column)
            except DesignError:
                continue
    if not any(varies_within(times, units) for times in candidates.values()):
        candidates = {one.name: one.values[:, 0] for one in design.variables if one.values.shape[1] == 1}
    varying = {name: times for name, times in candidates.items() if varies_within(times, units)}
    if not varying:
        return TimeOrder(np.argsort(units, kind="stable"), _AS_LISTED)
    name = max(varying, key=lambda name: (len(np.unique(varying[name])), np.ptp(varying[name])))
    return TimeOrder(np.lexsort((np.array(samples.to_series().to_list()), varying[name], units)), repr(name))
