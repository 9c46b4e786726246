"""`pu.heatmap`: the most abundant features in every sample, with annotations along both edges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, Indices
from polyurn.base.errors import InputError, check_number, counted
from polyurn.charts.chart import MOST_ROWS, Chart, Drawing, Track, largest, shares_of, telling_rank
from polyurn.data.ids import positions, take_rows
from polyurn.data.labels import feature_columns, feature_labels
from polyurn.data.study import Study, require_study
from polyurn.data.tree import Tree
from polyurn.prepare.transform import Method as Transform
from polyurn.prepare.transform import transform as transformed
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_CLUSTERED = 3000


@dataclass(frozen=True, eq=False)
class Rows:
    """The features of a figure from top to bottom: their taxonomy, the rank that colours them, and their tree."""

    taxonomy: pl.DataFrame
    taxa: Track | None
    tree: Tree | None = None

    @classmethod
    def of(cls, taxonomy: pl.DataFrame, color: str | None, tree: Tree | None = None) -> Self:
        color = color or telling_rank(taxonomy, 4)
        return cls(taxonomy, Track.of_rank(taxonomy, color) if color else None, tree)

    @property
    def ids(self) -> list[str]:
        return self.taxonomy.to_series().to_list()

    @property
    def labels(self) -> list[str]:
        return feature_labels(self.taxonomy, 44)


@dataclass(frozen=True, eq=False)
class Tiles(Drawing):
    """`values` is rows × samples: shares, unless `transform` names what they are."""

    values: Floats
    transform: str | None
    rows: Rows
    samples: list[str]
    groups: Track
    tracks: list[Track]

    @classmethod
    def of(
        cls,
        study: Study,
        rows: Rows,
        values: Floats,
        transform: str | None,
        by: str | None,
        order: str | None,
        annotate: str | Sequence[str],
    ) -> Self:
        """Puts the samples in order: by group, and then by a column or by likeness."""
        samples, ids = study.samples, study.sample_ids
        groups = Track.of_groups(samples, by)
        names = dict.fromkeys([order, *([annotate] if isinstance(annotate, str) else annotate)])
        tracks = [groups] * bool(by) + [Track.of_column(samples, name) for name in names if name and name != by]
        if order:
            places = np.lexsort((Track.of_column(samples, order).values, groups.codes))
        else:
            members = [np.flatnonzero(groups.codes == code) for code in range(len(groups.levels))]
            points = _compared(values, transform).T
            places = np.concatenate([own[_alike_together(points[own])] for own in members])
        tracks = [track.take(places) for track in tracks]
        return cls(values[:, places], transform, rows, [ids[place] for place in places], groups.take(places), tracks)

    def table(self) -> pl.DataFrame:
        rows, columns = np.divmod(np.arange(self.values.size), len(self.samples))
        ids, *ranks = take_rows(feature_columns(self.rows.taxonomy, ["sample", "value"]), rows)
        samples = pl.Series("sample", self.samples).gather(columns)
        return pl.DataFrame([ids, samples, pl.Series("value", self.values.ravel()), *ranks])

    def draw(self, ax: Axes | None) -> Figure:
        from polyurn.plot.taxa import tiles

        return tiles(self, ax)


@analysis
def heatmap(
    study: Study,
    *,
    rank: str | None = None,
    by: str | None = None,
    order: str | None = None,
    annotate: Sequence[str] = (),
    color: str | None = None,
    features: Sequence[str] | None = None,
    top: int = 30,
    transform: Transform | None = None,
) -> Chart:
    """Draw the most abundant features in every sample, with similar features and similar samples side by side.

    Args:
        study: Counts or proportions.
        rank: Add up the features at this rank first.
        by: The column whose groups stand side by side.
        order: The column, such as a time, that orders a group's samples. By default they are clustered.
        annotate: More columns of the sample table to show as strips above the samples.
        color: The rank that colours the strip beside the features; by default the highest that has four names.
        features: The features to show, in this order, in place of the most abundant.
        top: How many features to show, by their mean share.
        transform: What to show in place of shares on a log scale. It is applied to the whole table.

    >>> import polyurn as pu
    >>> pu.heatmap(pu.example(), by="group", annotate=["batch"], top=20)
    Heatmap of 20 of 300 features in 16 samples
    """
    study = require_study(study).agglomerate(rank) if rank else require_study(study)
    chosen = chosen_features(study, features, top, shares_of(study, "A heatmap").sum(axis=1))
    values = values_of(study, chosen, transform)
    if features is None:
        points = _compared(values, transform)
        places = _alike_together(points - points.mean(axis=1, keepdims=True))
        chosen, values = chosen[places], values[places]
    rows = Rows.of(take_rows(study.taxonomy, chosen), color)
    tiles = Tiles.of(study, rows, values, transform, by, order, annotate)
    options = {"by": by, "order": order, "annotate": annotate, "color": rows.taxa and rows.taxa.name}
    settings = settings_of(
        "heatmap", rank=rank, **options, features=None if features is None else rows.ids, top=top, transform=transform
    )
    title = f"Heatmap of {len(chosen)} of {counted(study.shape[0], 'feature')} in {counted(study.shape[1], 'sample')}"
    return Chart(tiles.table(), settings, title, tiles)


def chosen_features(study: Study, features: Sequence[str] | None, top: int, weights: Floats) -> Indices:
    """The places of the named features, or else of the `top` weightiest."""
    check_number("top", top, 1, MOST_ROWS, whole=True)
    if features is None:
        return largest(weights, top)
    chosen = list(dict.fromkeys(positions(features, study.feature_ids, "feature").tolist()))
    if not 1 <= len(chosen) <= MOST_ROWS:
        raise InputError(f"features must name from 1 to {MOST_ROWS} features, not {len(chosen):,}.")
    return np.array(chosen)


def values_of(study: Study, chosen: Indices, transform: Transform | None) -> Floats:
    if transform is None:
        return np.asarray(study.to_sparse()[chosen].toarray() / study.depths)
    return transformed(study, transform).to_numpy()[chosen]


def _compared(values: Floats, transform: str | None) -> Floats:
    """The values on the scale on which they are coloured."""
    return values if transform else np.log(values + values[values > 0].min(initial=1) / 2)


def _alike_together(points: Floats) -> Indices:
    """The order of average-linkage clustering; for very many points, that of their first principal component."""
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import pdist

    if len(points) < 3:
        return np.arange(len(points))
    if len(points) > _MOST_CLUSTERED:
        return np.argsort(np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[0][:, 0])
    return leaves_list(linkage(pdist(points), "average")).astype(np.intp)
