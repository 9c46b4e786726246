"""`pu.bar_plot`: stacked bars of each sample's taxa."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, Indices, indicator
from polyurn.base.errors import InputError, check_number, counted, not_among
from polyurn.charts.chart import Chart, Drawing, Track, largest, shares_of, telling_rank
from polyurn.data.ids import take_rows
from polyurn.data.labels import feature_labels
from polyurn.data.study import Study, require_study
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

OTHERS = "all others"
_MOST_COLOURS, _MOST_FACETS, _RANK_FACETS = 12, 24, 6


@dataclass(frozen=True, eq=False)
class Facet:
    """One panel. `shares` is bars × taxa, and `codes` has each bar's group."""

    title: str
    shares: Floats
    codes: Indices
    samples: list[str | None]


@dataclass(frozen=True, eq=False)
class Bars(Drawing):
    facets: list[Facet]
    taxa: list[str]
    has_others: bool
    rank: str
    groups: Track
    mean: bool

    def draw(self, ax: Axes | None) -> Figure:
        from polyurn.plot.taxa import bars

        return bars(self, ax)


@analysis
def bar_plot(
    study: Study,
    *,
    rank: str | None = None,
    by: str | None = None,
    facet: str | None = None,
    order: str | None = None,
    mean: bool = False,
    top: int = _MOST_COLOURS,
) -> Chart:
    """Draw each sample's composition as a stacked bar.

    Args:
        study: Counts or proportions.
        rank: The rank whose taxa get colours, or "feature". By default the highest that has eight names.
        by: The column whose groups stand side by side.
        facet: A column of the sample table, for a panel for each of its values; or a rank, for a panel for each of
            its six largest taxa.
        order: The column, such as a time, that orders a group's samples. By default the largest taxon's share does.
        mean: Whether to draw one bar for each group, the mean of its samples' shares.
        top: How many taxa get a colour. The others share grey.

    >>> import polyurn as pu
    >>> pu.bar_plot(pu.example(), rank="Family", by="group").table.columns
    ['facet', 'group', 'sample', 'taxon', 'share']
    """
    check_number("top", top, 1, _MOST_COLOURS, whole=True)
    shares = shares_of(require_study(study), "A bar plot")
    groups, rank = Track.of_groups(study.samples, by), rank or telling_rank(study.taxonomy, 8) or "feature"
    taxa = None if rank == "feature" else Track.of_rank(study.taxonomy, rank)
    codes = np.arange(study.shape[0]) if taxa is None else taxa.codes
    totals: Floats = shares.sum(axis=1)
    parts = _parts(study, facet, totals)

    weights = np.bincount(codes, totals * np.any([features for _, features, _ in parts], axis=0))
    coloured = largest(weights, top)
    own_taxonomy, rest = take_rows(study.taxonomy, coloured), [OTHERS] * bool(np.count_nonzero(weights) > len(coloured))
    names = own_taxonomy.to_series().to_list() if taxa is None else [taxa.levels[code] for code in coloured]
    labels = feature_labels(own_taxonomy) if taxa is None else names
    layer_of = np.full(len(weights), len(coloured))
    layer_of[coloured] = np.arange(len(coloured))

    keys, ids, facets = Track.of_column(study.samples, order).values if order else None, study.sample_ids, []
    for title, features, samples in parts:
        layers = (indicator(layer_of[codes[features]], len(coloured) + 1).T @ shares[features]).toarray().T
        within = -layers[:, layers.sum(axis=0)[: len(coloured)].argmax()] if keys is None else keys
        places = samples[np.lexsort((within[samples], groups.codes[samples]))]
        layers, own = layers[places, : len(names + rest)], groups.codes[places]
        if mean:
            own, starts, sizes = np.unique(own, return_index=True, return_counts=True)
            layers = np.add.reduceat(layers, starts) / sizes[:, None]
        facets.append(Facet(title, layers, own, [None] * len(own) if mean else [ids[place] for place in places]))

    drawing = Bars(facets, labels, bool(rest), rank, groups, mean)
    title = f"Bar plot of {counted(study.shape[1], 'sample')} by {rank}: "
    title += (
        f"{len(coloured)} of {np.count_nonzero(weights):,} {'features' if taxa is None else 'taxa'} have a colour, "
    )
    title += f"and hold {weights[coloured].sum() / study.shape[1]:.1%} of a sample on average"
    settings = settings_of("bar_plot", rank=rank, by=by, facet=facet, order=order, mean=mean, top=top)
    return Chart(_table(drawing, names + rest), settings, title, drawing)


def _parts(study: Study, facet: str | None, totals: Floats) -> list[tuple[str, np.ndarray, Indices]]:
    """Each panel's title, a mask of its features, and the places of its samples."""
    if facet is None or facet in study.samples.columns:
        split = Track.of_groups(study.samples, facet)
        if len(split.levels) > _MOST_FACETS:
            raise InputError(
                f"{facet!r} has {len(split.levels):,} values, and the limit is {_MOST_FACETS} facets. Give it as by=."
            )
        everything = np.ones(study.shape[0], dtype=bool)
        return [(name, everything, np.flatnonzero(split.codes == code)) for code, name in enumerate(split.levels)]
    if facet not in study.taxonomy.columns[1:]:
        known = [*study.samples.columns[1:], *study.taxonomy.columns[1:]]
        raise InputError(not_among(facet, known, "a column of the sample table or a rank of the taxonomy"))
    split = Track.of_rank(study.taxonomy, facet)
    shown = largest(np.bincount(split.codes, totals), _RANK_FACETS)
    return [(split.levels[code], split.codes == code, np.arange(study.shape[1])) for code in shown]


def _table(bars: Bars, taxa: list[str]) -> pl.DataFrame:
    labels = [
        (facet.title or None, bars.groups.levels[code] or None, sample)
        for facet in bars.facets
        for code, sample in zip(facet.codes, facet.samples, strict=True)
    ]
    each = pl.DataFrame(labels, dict.fromkeys(["facet", "group", "sample"], pl.String), orient="row")
    places, layers = np.divmod(np.arange(len(labels) * len(taxa)), len(taxa))
    shares = pl.Series("share", np.vstack([facet.shares for facet in bars.facets]).ravel())
    return pl.DataFrame([*take_rows(each, places), pl.Series("taxon", taxa).gather(layers), shares])
