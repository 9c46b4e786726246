"""What counts as one independent observation in a pilot, and so in the study that is planned after it."""

import math
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from polyurn.base.arrays import Floats, Indices, means_by
from polyurn.base.errors import InputError
from polyurn.data.ids import ids_where
from polyurn.data.study import Study
from polyurn.design.random_terms import varies_within
from polyurn.design.variables import Variable, as_groups, complete_column


def without_lone_samples(study: Study, group: str | None, unit: str | None) -> tuple[Study, list[str]]:
    """A pilot of pairs without the units that lack one of their two samples, and the names of those."""
    if group is None or unit is None:
        return study, []
    units, groups = _units_of(study, unit), as_groups(complete_column(study.samples, group), compared=True)
    cells = units.values.T @ groups.values
    lone = cells.sum(axis=1) == 1
    # A few units in both groups, among more in one, are likelier a slip in the ids than a study of pairs.
    if len(groups.levels) != 2 or cells.max() > 1 or not 0 < lone.mean() <= 0.5:
        return study, []
    return study.filter_samples(ids=ids_where(study.samples, ~lone[units.codes])), list(compress(units.levels, lone))


def _units_of(study: Study, unit: str) -> Variable:
    if not isinstance(unit, str):
        raise InputError("A plan takes one column as unit=. Of nested units, give the outermost.")
    return as_groups(complete_column(study.samples, unit))


@dataclass(frozen=True, eq=False)
class Layout:
    """Each sample's group and unit. A unit lies in one group, or is a pair with one sample in each of two."""

    labels: Indices
    units: Indices

    @classmethod
    def of(cls, study: Study, labels: Indices, unit: str | None) -> Self:
        if unit is None:
            return cls(labels, np.arange(len(labels)))
        layout = cls(labels, _units_of(study, unit).codes)
        if layout.is_paired and (
            labels.max() > 1 or (np.bincount(2 * layout.units + labels) != 1).any() or len(labels) % 2
        ):
            raise InputError(f"Each {unit} must lie in one group, or each have one sample in each of two groups.")
        if np.bincount(layout.unit_labels).min() < 2:
            raise InputError(f"A pilot needs at least two {unit} units in each group.")
        return layout

    @property
    def has_replicates(self) -> bool:
        return len(self.unit_labels) < len(self.labels)

    @property
    def is_paired(self) -> bool:
        return varies_within(self.labels, self.units)

    @property
    def groups(self) -> int:
        """A pilot without groups plans for two."""
        return max(int(self.labels.max()) + 1, 2)

    @property
    def unit_labels(self) -> Indices:
        """Each unit's group. Pairs are all of one kind."""
        return self.labels[np.unique(self.units, return_index=True)[1]] * (not self.is_paired)

    @property
    def residual_df(self) -> int:
        return len(self.unit_labels) - len(set(self.unit_labels))

    @property
    def size(self) -> float:
        """The size of equal groups that would tell as much."""
        members = np.bincount(self.unit_labels)
        if self.is_paired:
            return float(members[0])
        return float((members.sum() - members @ members / members.sum()) / (self.groups - 1))

    def settings(self, lone: list[str]) -> dict[str, object]:
        """What a result keeps of a pilot of pairs, from which the `lone` units were left out."""
        return {"paired": True, "unpaired_units": lone} if self.is_paired else {}

    def units_at(self, size: float) -> float:
        return size if self.is_paired else self.groups * size

    def attainable_level(self, size: int, level: float) -> float:
        """Few units can be rearranged in few ways, and a p-value is a multiple of one over their number."""
        ln_ways = (
            math.lgamma(self.groups * size + 1) - self.groups * math.lgamma(size + 1) - math.lgamma(self.groups + 1)
        )
        ways = round(math.exp(min((size - 1) * math.log(2) if self.is_paired else ln_ways, 30)))
        return math.floor(level * ways) / ways

    def samples_of(self, units: Indices) -> tuple[Indices, Indices]:
        """The samples of these units, one unit after another, and the place in `units` of each one's unit."""
        places, samples = np.nonzero(units[:, None] == self.units)
        return samples, places

    def observations(self, values: Floats) -> Floats:
        """From rows × samples, each unit's mean or half of each pair's difference."""
        signs = 2 * self.labels - 1 if self.is_paired else 1
        return np.asarray(means_by(self.units, (values * signs).T).T)

    def squares_between_units(self, distances: Floats) -> Floats:
        """The squared distances between the units' centroids, or between the pairs' differences."""
        means = self.observations(self.observations(np.square(distances)).T)
        return np.asarray(means - (np.diag(means) + np.diag(means)[:, None]) / 2)
