"""`pu.heatmap`: the most abundant features in every sample, with annotations along both edges."""

from collections.abc import Sequence
from typing import Annotated, TypeAlias

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, Indices
from polyurn.base.errors import InputError, counted
from polyurn.base.options import Bounds, Option
from polyurn.charts.chart import (
    By,
    Chart,
    column_track,
    group_track,
    largest,
    rank_track,
    relative_abundances,
    telling_rank,
)
from polyurn.data.ids import positions, take_rows
from polyurn.data.labels import feature_columns
from polyurn.data.study import Study, require_study
from polyurn.data.tree import Tree
from polyurn.plot.drawings import Rows, Tiles
from polyurn.prepare.transform import Transform
from polyurn.prepare.transform import transform as transformed
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of

_MOST_ROWS = 300
# Clustering needs the distance of every pair, which for this many points takes 36 MB.
_MOST_CLUSTERED = 3000

TopRows: TypeAlias = Annotated[int, Option("How many features to show.", Bounds(1, _MOST_ROWS, whole=True))]
RowColor: TypeAlias = Annotated[
    str | None,
    Option("The rank that colours the strip beside the features; by default the highest that has four names."),
]


@analysis
def heatmap(
    study: Study,
    *,
    rank: str | None = None,
    by: By = None,
    order: str | None = None,
    annotate: Sequence[str] = (),
    color: RowColor = None,
    features: Sequence[str] | None = None,
    top: TopRows = 30,
    transform: Transform | None = None,
) -> Chart:
    """Draw the most abundant features in every sample, with similar features and similar samples side by side.

    Args:
        study: Counts or proportions.
        rank: Add up the features at this rank first.
        order: The column, such as a time, that orders a group's samples. By default they are clustered.
        annotate: More columns of the sample table to show as strips above the samples.
        features: The features to show, in this order, in place of the most abundant.
        top: How many features to show, by their mean relative abundance.
        transform: What to show in place of relative abundances on a log scale. It is applied to the whole table.

    >>> import polyurn as pu
    >>> pu.heatmap(pu.example(), by="group", annotate=["batch"], top=20)
    Heatmap of 20 of 300 features in 16 samples
    """
    study = require_study(study).agglomerate(rank) if rank else require_study(study)
    chosen = chosen_features(study, features, top, relative_abundances(study, "A heatmap").sum(axis=1))
    values = values_of(study, chosen, transform)
    if features is None:
        points = _compared(values, transform)
        places = _alike_together(points - points.mean(axis=1, keepdims=True))
        chosen, values = chosen[places], values[places]
    rows = rows_of(take_rows(study.taxonomy, chosen), color)
    tiles = tiles_of(study, rows, values, transform, by, order, annotate)
    named = None if features is None else rows.ids
    settings = settings_of("heatmap", color=rows.taxa and rows.taxa.name, features=named)
    title = f"Heatmap of {len(chosen)} of {counted(study.shape[0], 'feature')} in {counted(study.shape[1], 'sample')}"
    return Chart(tile_table(tiles), settings, title, tiles)


def chosen_features(study: Study, features: Sequence[str] | None, top: int, weights: Floats) -> Indices:
    """The places of the named features, or else of the `top` weightiest."""
    if features is None:
        return largest(weights, top)
    chosen = list(dict.fromkeys(positions(features, study.feature_ids, "feature").tolist()))
    if not 1 <= len(chosen) <= _MOST_ROWS:
        raise InputError(f"features must name from 1 to {_MOST_ROWS} features, not {len(chosen):,}.")
    return np.array(chosen)


def values_of(study: Study, chosen: Indices, transform: Transform | None) -> Floats:
    if transform is None:
        return np.asarray(study.to_sparse()[chosen].toarray() / study.depths)
    return transformed(study, transform).to_numpy()[chosen]


def rows_of(taxonomy: pl.DataFrame, color: str | None, tree: Tree | None = None) -> Rows:
    color = color or telling_rank(taxonomy, 4)
    return Rows(taxonomy, rank_track(taxonomy, color) if color else None, tree)


def tiles_of(
    study: Study,
    rows: Rows,
    values: Floats,
    transform: str | None,
    by: str | None,
    order: str | None,
    annotate: str | Sequence[str],
) -> Tiles:
    """Puts the samples in order: by group, and then by a column or by likeness."""
    samples, ids = study.samples, study.sample_ids
    groups = group_track(samples, by)
    names = dict.fromkeys([order, *([annotate] if isinstance(annotate, str) else annotate)])
    tracks = [column_track(samples, name) for name in names if name and name != by]
    if by:
        tracks.insert(0, groups)
    if order:
        places = np.lexsort((column_track(samples, order).values, groups.codes))
    else:
        members = [np.flatnonzero(groups.codes == code) for code in range(len(groups.levels))]
        points = _compared(values, transform).T
        places = np.concatenate([own[_alike_together(points[own])] for own in members])
    tracks = [track.take(places) for track in tracks]
    return Tiles(values[:, places], transform, rows, [ids[place] for place in places], groups.take(places), tracks)


def tile_table(tiles: Tiles) -> pl.DataFrame:
    """One row for each feature and sample."""
    rows, columns = np.divmod(np.arange(tiles.values.size), len(tiles.samples))
    ids, *ranks = take_rows(feature_columns(tiles.rows.taxonomy, ["sample", "value"]), rows)
    samples = pl.Series("sample", tiles.samples).gather(columns)
    return pl.DataFrame([ids, samples, pl.Series("value", tiles.values.ravel()), *ranks])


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
