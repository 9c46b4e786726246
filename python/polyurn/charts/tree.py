"""`pu.tree_plot`: the tree of some features, beside their abundances or their fold changes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from polyurn.abundance.differential import differential_abundance
from polyurn.abundance.result import DifferentialAbundance
from polyurn.base.arrays import Floats
from polyurn.base.errors import InputError, counted
from polyurn.charts.chart import Chart, Drawing, Track, ranks_of, shares_of
from polyurn.charts.heatmap import Rows, Tiles, chosen_features, values_of
from polyurn.data.ids import positions, rows_for, take_rows
from polyurn.data.study import Study, require_study
from polyurn.data.tree import Tree
from polyurn.design.options import OptionalFormula, Reference, Unit
from polyurn.prepare.normalization import Center
from polyurn.prepare.transform import Method as Transform
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Effects(Drawing):
    """`table` has the fit's row for each of `rows`."""

    rows: Rows
    table: pl.DataFrame
    term: str
    scale: str

    def draw(self, ax: Axes | None) -> Figure:
        from polyurn.plot.taxa import effects

        return effects(self, ax)


@analysis
def tree_plot(
    data: Study | DifferentialAbundance,
    formula: OptionalFormula = None,
    *,
    term: str | None = None,
    reference: Reference = None,
    unit: Unit = None,
    normalization: str | None = None,
    center: Center = None,
    by: str | None = None,
    order: str | None = None,
    annotate: Sequence[str] = (),
    transform: Transform | None = None,
    color: str | None = None,
    features: Sequence[str] | None = None,
    top: int = 40,
) -> Chart:
    """Draw the tree beside the features' abundances, or beside their fold changes.

    Without a phylogeny, the taxonomy is drawn as the tree.

    Args:
        data: A study, for abundances; or a fit of differential abundance, for its fold changes.
        formula: A design to fit to the study with the default settings, to show its fold changes.
        term: The term whose fold changes are shown; by default the last.
        reference: With a formula, the level of any factor that the others are compared with.
        unit: With a formula, the column of subjects, pairs or cages.
        normalization: With a formula, as in differential abundance; by default "total", for relative abundance.
        center: With a formula, whether changes are measured against the typical feature.
        by: For abundances, the column whose groups stand side by side.
        order: For abundances, the column, such as a time, that orders a group's samples.
        annotate: For abundances, more columns of the sample table to show as strips above the samples.
        transform: For abundances, what to show in place of shares on a log scale.
        color: The rank that colours the strip beside the tips; by default the highest that has four names.
        features: The features to show, in place of the most abundant or those with the strongest evidence.
        top: How many features to show.

    >>> import polyurn as pu
    >>> pu.tree_plot(pu.example(), "~ group", top=20)
    The taxonomy of 20 of 300 features, beside group[treated vs control]
    """
    fit = data if isinstance(data, DifferentialAbundance) else None
    study, has_effects = fit.study if fit else require_study(data), fit is not None or formula is not None
    for options, apply, where in (
        ({"formula": formula}, fit is None, "a study, and this is a fit already"),
        (
            {"reference": reference, "unit": unit, "normalization": normalization, "center": center},
            formula is not None,
            "a formula",
        ),
        ({"term": term}, has_effects, "a formula or a fit"),
        ({"by": by, "order": order, "annotate": annotate, "transform": transform}, not has_effects, "abundances only"),
    ):
        if given := [name for name, value in options.items() if value and not apply]:
            raise InputError(f"{given[0]}= goes with {where}.")
    phylogeny = study.tree
    if phylogeny is None and not ranks_of(study.taxonomy):
        raise InputError("A tree plot needs a tree (tree=, --tree), or a taxonomy with ranks such as Family.")
    if formula is not None:
        fit = differential_abundance(
            study, formula, reference=reference, unit=unit, normalization=normalization or "total", center=center
        )

    tested = fit.of_term(term) if fit else None
    weights = shares_of(study, "A tree plot").sum(axis=1) if tested is None else _evidence(study, tested)
    lacking = np.zeros(len(weights), dtype=bool) if phylogeny is None else ~np.isin(study.feature_ids, phylogeny.tips)
    if not (weights * ~lacking).any():
        raise InputError("None of the features that could be shown is a tip of the tree.")
    taxonomy = take_rows(study.taxonomy, chosen_features(study, features, top, weights * ~lacking))
    tree = _of_ranks(taxonomy) if phylogeny is None else phylogeny.prune(taxonomy.to_series().to_list())
    rows = Rows.of(rows_for(tree.tips, taxonomy), color, tree)

    title = f"The {'tree' if phylogeny else 'taxonomy'} of {taxonomy.height} of {counted(len(weights), 'feature')}"
    left_out = f"\n  not in the tree: {counted(int(lacking.sum()), 'feature')}" * bool(lacking.any())
    settings = settings_of("tree_plot", color=rows.taxa and rows.taxa.name, features=rows.ids, top=top)
    if fit and tested is not None:
        term = term or fit.terms[-1]
        own = take_rows(fit.table, fit.table["term"].to_numpy() == term)
        drawing = Effects(rows, rows_for(rows.ids, own), term, fit.effect)
        settings |= {"term": term, "fit": fit.settings}
        return Chart(drawing.table, settings, f"{title}, beside {term}{left_out}", drawing)
    values = values_of(study, positions(rows.ids, study.feature_ids, "feature"), transform)
    tiles = Tiles.of(study, rows, values, transform, by, order, annotate)
    settings |= {"by": by, "order": order, "annotate": annotate, "transform": transform}
    return Chart(tiles.table(), settings, f"{title}, beside {counted(study.shape[1], 'sample')}{left_out}", tiles)


def _evidence(study: Study, tested: pl.DataFrame) -> Floats:
    """Weights that fall down a term's ranked table, and are zero for the untested features."""
    weights = np.zeros(study.shape[0])
    weights[positions(tested["feature"].to_list(), study.feature_ids, "feature")] = np.arange(tested.height, 0, -1)
    return weights


def _of_ranks(taxonomy: pl.DataFrame) -> Tree:
    """A tree with a node for each taxon, one step below the last, and the features as its tips."""
    parents, above = [-1], np.zeros(taxonomy.height, dtype=np.intp)
    for codes in [*(Track.of_rank(taxonomy, rank).codes for rank in ranks_of(taxonomy)), np.arange(taxonomy.height)]:
        firsts = np.unique(codes, return_index=True)[1]
        parents, above = [*parents, *above[firsts].tolist()], len(parents) + codes
    labels = [""] * (len(parents) - taxonomy.height) + taxonomy.to_series().to_list()
    return Tree.from_edges(parents, np.ones(len(parents)), labels, "the taxonomy")
