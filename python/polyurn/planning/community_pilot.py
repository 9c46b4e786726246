"""What a pilot study tells `pu.community_power`: an effect, or the noise against which a stated one must show."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, sparse
from polyurn.base.errors import InputError
from polyurn.base.running import Run
from polyurn.community.distances import as_distances
from polyurn.community.metrics import Metric
from polyurn.community.permanova import permanova
from polyurn.data.study import Study
from polyurn.data.tree import Tree
from polyurn.design.variables import as_groups, complete_column
from polyurn.planning.layout import Layout
from polyurn.planning.pilot_effect import PILOT_PERMUTATIONS, EffectInterval, check_pilot_of_noise
from polyurn.planning.strain_model import StrainModel

# The strains of a pilot's samples are dealt so many times, and the results averaged.
_SPLITS = 9


class Analysis(NamedTuple):
    """PERMANOVA of one distance, between the strains or between the features that they add up to."""

    metric: Metric
    of_strains: bool


@dataclass(frozen=True, eq=False)
class CommunityPilot:
    """The study's columns are `group` and `unit`, as in the `layout`."""

    study: Study
    layout: Layout

    @classmethod
    def of(cls, study: Study, group: str | None, unit: str | None) -> Self:
        study.require_reads("A pilot study")
        labels = np.zeros(study.shape[1], dtype=np.intp)
        if group is not None:
            labels = as_groups(complete_column(study.samples, group), compared=True).codes
            if not labels.any() or np.bincount(labels).min() < 2:
                raise InputError(f"A pilot needs two or more groups in {group!r}, each of at least two samples.")
        layout = Layout.of(study, labels, unit)
        columns = {
            "sample": study.sample_ids,
            "group": [f"group {label}" for label in labels],
            "unit": layout.units.astype(str),
        }
        return cls(study.derive(samples=pl.DataFrame(columns)).filter_features(min_samples=1), layout)

    @property
    def ids(self) -> list[str]:
        return self.study.feature_ids

    @property
    def tree(self) -> Tree | None:
        tree = self.study.tree
        return tree if tree and tree.has_lengths and len(tree.tips) == len(self.ids) else None

    @property
    def means(self) -> Floats:
        """Groups × features, as proportions."""
        labels = self.layout.labels
        weights = np.eye(labels.max() + 1)[labels] / np.bincount(labels) / self.study.depths[:, None]
        return np.asarray(self.study.to_sparse() @ weights).T

    def stated(self, r2: float, metric: Metric, run: Run) -> EffectInterval:
        check_pilot_of_noise(self.layout)
        distances = as_distances(self.study, metric, None, run).to_numpy()
        return EffectInterval.of_signal_to_noise(
            r2 / (1 - r2), 0, distances, self.layout, np.random.default_rng(run.seed)
        )

    def estimated(self, analysis: Analysis, model: StrainModel, run: Run) -> tuple[EffectInterval, float]:
        """The pilot's own effect, and its p-value."""
        if not analysis.of_strains:
            return self._tested(self.study, analysis.metric, run)
        random, counts = np.random.default_rng(run.seed), self.study.to_numpy().T
        tables = (sparse(model.split(counts, random).T) for _ in range(_SPLITS))
        studies = (model.strains.derive(table, samples=self.study.samples) for table in tables)
        effects, p_values = zip(*(self._tested(study, analysis.metric, run) for study in studies), strict=True)
        return EffectInterval.mean_of(effects), float(np.median(p_values))

    def _tested(self, study: Study, metric: Metric, run: Run) -> tuple[EffectInterval, float]:
        layout = self.layout
        unit = "unit" if layout.has_replicates else None
        test = permanova(
            study,
            "group",
            unit=unit,
            metric=metric,
            permutations=PILOT_PERMUTATIONS,
            seed=run.seed,
            threads=1,
            progress=False,
        )
        row = test.table.row(0, named=True)
        statistics = np.clip(np.append(row["statistic"], test.null["group"]), 0, 1e12)
        if unit:
            # Such a test is reported on the scale of the samples' F, while that of the units averages 1 by chance.
            statistics /= max(statistics[1:].mean(), 1e-12)
        if not layout.is_paired:
            statistics = np.log1p(statistics * row["df"] / layout.residual_df)
        return EffectInterval.of_test(statistics[0], statistics[1:], layout), row["p_value"]
