"""`pu.bar_plot`: stacked bars of each sample's taxa."""

from typing import Annotated, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polyurn.base.arrays import Floats, Indices, indicator
from polyurn.base.errors import InputError, counted, not_among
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
from polyurn.data.ids import take_rows
from polyurn.data.labels import feature_labels
from polyurn.data.study import Study, require_study
from polyurn.plot.drawings import OTHERS, Bars, Facet, Track
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of

# The colours of the palette, and as many panels as stay legible on a page.
_MOST_COLOURS, _MOST_FACETS, _RANK_FACETS = 12, 24, 6


class _Panel(NamedTuple):
    """`features` is a mask, and `samples` are places."""

    title: str
    features: NDArray[np.bool_]
    samples: Indices


@analysis
def bar_plot(
    study: Study,
    *,
    rank: str | None = None,
    by: By = None,
    facet: str | None = None,
    order: str | None = None,
    mean: bool = False,
    top: Annotated[int, Option(bounds=Bounds(1, _MOST_COLOURS, whole=True))] = _MOST_COLOURS,
) -> Chart:
    """Draw each sample's composition as a stacked bar.

    Args:
        study: Counts or proportions.
        rank: The rank whose taxa get colours, or "feature". By default the highest that has eight names.
        facet: A column of the sample table, for a panel for each of its values; or a rank, for a panel for each of
            its six largest taxa.
        order: The column, such as a time, that orders a group's samples. By default the largest taxon does.
        mean: Whether to draw one bar for each group, the mean of its samples' relative abundances.
        top: How many taxa get a colour. All others are grey.

    >>> import polyurn as pu
    >>> pu.bar_plot(pu.example(), rank="Family", by="group").table.columns
    ['facet', 'group', 'sample', 'taxon', 'share']
    """
    abundances = relative_abundances(require_study(study), "A bar plot")
    groups, rank = group_track(study.samples, by), rank or telling_rank(study.taxonomy, 8) or "feature"
    taxa = None if rank == "feature" else rank_track(study.taxonomy, rank)
    taxon_of = np.arange(study.shape[0]) if taxa is None else taxa.codes
    feature_totals: Floats = abundances.sum(axis=1)
    panels = _panels(study, facet, feature_totals)

    shown = np.any([panel.features for panel in panels], axis=0)
    totals = np.bincount(taxon_of, np.where(shown, feature_totals, 0))
    coloured, present = largest(totals, top), np.count_nonzero(totals)
    names, labels = _names_and_labels(study.taxonomy, taxa, coloured)
    has_others = bool(present > len(coloured))
    layer_names = [*names, OTHERS] if has_others else names
    layer_of = np.full(len(totals), len(coloured))
    layer_of[coloured] = np.arange(len(coloured))

    keys = column_track(study.samples, order).values if order else None
    facets = []
    for title, features, samples in panels:
        layers = (indicator(layer_of[taxon_of[features]], len(coloured) + 1).T @ abundances[features]).toarray().T
        within = -layers[:, layers.sum(axis=0)[: len(coloured)].argmax()] if keys is None else keys
        places = samples[np.lexsort((within[samples], groups.codes[samples]))]
        ids = study.samples.to_series().gather(places).to_list()
        bars = Facet(title, layers[places, : len(layer_names)], groups.codes[places], ids)
        facets.append(_group_means(bars) if mean else bars)

    drawing = Bars(facets, labels, has_others, rank, groups, mean)
    title = (
        f"Bar plot of {counted(study.shape[1], 'sample')} by {rank}: "
        f"{len(coloured)} of {present:,} {'features' if taxa is None else 'taxa'} have a colour, "
        f"and hold {totals[coloured].sum() / study.shape[1]:.1%} of a sample on average"
    )
    return Chart(_table(drawing, layer_names), settings_of("bar_plot", rank=rank), title, drawing)


def _names_and_labels(taxonomy: pl.DataFrame, taxa: Track | None, chosen: Indices) -> tuple[list[str], list[str]]:
    """For the table and for the legend, where a feature's id comes with its name."""
    if taxa is None:
        own = take_rows(taxonomy, chosen)
        return own.to_series().to_list(), feature_labels(own)
    names = [taxa.levels[code] for code in chosen]
    return names, names


def _group_means(facet: Facet) -> Facet:
    codes, starts, sizes = np.unique(facet.codes, return_index=True, return_counts=True)
    return Facet(facet.title, np.add.reduceat(facet.shares, starts) / sizes[:, None], codes, [None] * len(codes))


def _panels(study: Study, facet: str | None, totals: Floats) -> list[_Panel]:
    """One for each value of a column, or for each of a rank's largest taxa."""
    if facet is None or facet in study.samples.columns:
        split = group_track(study.samples, facet)
        if len(split.levels) > _MOST_FACETS:
            raise InputError(
                f"{facet!r} has {len(split.levels):,} values, and the limit is {_MOST_FACETS} facets. Give it as by=."
            )
        everything = np.ones(study.shape[0], dtype=bool)
        return [_Panel(name, everything, np.flatnonzero(split.codes == code)) for code, name in enumerate(split.levels)]
    if facet not in study.taxonomy.columns[1:]:
        known = [*study.samples.columns[1:], *study.taxonomy.columns[1:]]
        raise InputError(not_among(facet, known, "a column of the sample table or a rank of the taxonomy"))
    split = rank_track(study.taxonomy, facet)
    shown = largest(np.bincount(split.codes, totals), _RANK_FACETS)
    return [_Panel(split.levels[code], split.codes == code, np.arange(study.shape[1])) for code in shown]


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
