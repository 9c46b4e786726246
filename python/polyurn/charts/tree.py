"""`pu.tree_plot`: the tree of some features, beside their abundances or their fold changes."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polyurn.abundance.differential import differential_abundance
from polyurn.abundance.methods import OptionalMethod, as_method
from polyurn.abundance.result import DifferentialAbundance
from polyurn.base.arrays import Floats
from polyurn.base.errors import InputError, counted
from polyurn.charts.chart import By, Chart, rank_track, ranks_of, relative_abundances
from polyurn.charts.heatmap import RowColor, TopRows, chosen_features, rows_of, tile_table, tiles_of, values_of
from polyurn.data.ids import positions, rows_for, take_rows
from polyurn.data.study import Study, require_study
from polyurn.data.tree import Tree
from polyurn.design.options import OptionalFormula, Reference, Unit
from polyurn.plot.drawings import Effects
from polyurn.prepare.normalization import Center
from polyurn.prepare.transform import Transform
from polyurn.results.analysis import analysis
from polyurn.results.result import settings_of


@analysis
def tree_plot(
    data: Study | DifferentialAbundance,
    formula: OptionalFormula = None,
    *,
    term: str | None = None,
    reference: Reference = None,
    unit: Unit = None,
    method: OptionalMethod = None,
    normalization: str | None = None,
    center: Center = None,
    by: By = None,
    order: str | None = None,
    annotate: Sequence[str] = (),
    transform: Transform | None = None,
    color: RowColor = None,
    features: Sequence[str] | None = None,
    top: TopRows = 40,
) -> Chart:
    """Draw the tree beside the features' abundances, or beside their fold changes.

    Without a phylogeny, the taxonomy is drawn as the tree.

    Args:
        data: A study, for abundances; or a fit of differential abundance, for its fold changes.
        formula: A design to fit to the study, to show its fold changes.
        term: The term whose fold changes are shown; by default the last.
        reference: With a formula, the level of any factor that the others are compared with.
        unit: With a formula, the column of subjects, pairs or cages.
        method: With a formula, the model of differential abundance.
        normalization: With a formula, as in differential abundance; by default "total", for relative abundance.
        center: With a formula, whether changes are measured against the typical feature.
        by: For abundances, the column whose groups stand side by side.
        order: For abundances, the column, such as a time, that orders a group's samples.
        annotate: For abundances, more columns of the sample table to show as strips above the samples.
        transform: For abundances, what to show in place of relative abundances on a log scale.
        features: The features to show, in place of the most abundant or those with the strongest evidence.

    >>> import polyurn as pu
    >>> pu.tree_plot(pu.example(), "~ group", top=20)
    The taxonomy of 20 of 300 features, beside group[treated vs control]
    """
    fit = data if isinstance(data, DifferentialAbundance) else None
    study, has_effects = fit.study if fit else require_study(data), fit is not None or formula is not None
    if fit is not None:
        _refuse_given("a study, and this is a fit already", formula=formula)
    if formula is None:
        _refuse_given(
            "a formula", reference=reference, unit=unit, method=method, normalization=normalization, center=center
        )
    if has_effects:
        _refuse_given("abundances only", by=by, order=order, annotate=annotate, transform=transform)
    else:
        _refuse_given("a formula or a fit", term=term)
    phylogeny = study.tree
    if phylogeny is None and not ranks_of(study.taxonomy):
        raise InputError("A tree plot needs a tree (tree=, --tree), or a taxonomy with ranks such as Family.")
    if formula is not None:
        fit = differential_abundance(
            study,
            formula,
            reference=reference,
            unit=unit,
            method=as_method(method),
            normalization=normalization or "total",
            center=center,
        )

    tested = fit.of_term(term) if fit else None
    weights = relative_abundances(study, "A tree plot").sum(axis=1) if tested is None else _evidence(study, tested)
    lacking = np.zeros(len(weights), dtype=bool) if phylogeny is None else ~np.isin(study.feature_ids, phylogeny.tips)
    weights = np.where(lacking, 0, weights)
    if not weights.any():
        raise InputError("None of the features that could be shown is a tip of the tree.")
    taxonomy = take_rows(study.taxonomy, chosen_features(study, features, top, weights))
    tree = _of_ranks(taxonomy) if phylogeny is None else phylogeny.prune(taxonomy.to_series().to_list())
    rows = rows_of(rows_for(tree.tips, taxonomy), color, tree)

    title = f"The {'tree' if phylogeny else 'taxonomy'} of {taxonomy.height} of {counted(len(weights), 'feature')}"
    left_out = f"\n  not in the tree: {counted(int(lacking.sum()), 'feature')}" if lacking.any() else ""
    settings = settings_of("tree_plot", color=rows.taxa and rows.taxa.name, features=rows.ids)
    if fit:
        term = term or fit.terms[-1]
        own = take_rows(fit.table, fit.table["term"].to_numpy() == term)
        drawing = Effects(rows, rows_for(rows.ids, own), term, fit.effect)
        settings |= {"term": term, "fit": fit.settings}
        return Chart(drawing.table, settings, f"{title}, beside {term}{left_out}", drawing)
    values = values_of(study, positions(rows.ids, study.feature_ids, "feature"), transform)
    tiles = tiles_of(study, rows, values, transform, by, order, annotate)
    return Chart(tile_table(tiles), settings, f"{title}, beside {counted(study.shape[1], 'sample')}{left_out}", tiles)


def _refuse_given(purpose: str, **options: object) -> None:
    for name, value in options.items():
        if value:
            raise InputError(f"{name}= goes with {purpose}.")


def _evidence(study: Study, tested: pl.DataFrame) -> Floats:
    """Weights that fall down a term's ranked table, and are zero for the untested features."""
    weights = np.zeros(study.shape[0])
    weights[positions(tested["feature"].to_list(), study.feature_ids, "feature")] = np.arange(tested.height, 0, -1)
    return weights


def _of_ranks(taxonomy: pl.DataFrame) -> Tree:
    """A tree with a node for each taxon, one step below the last, and the features as its tips."""
    parents, above = [-1], np.zeros(taxonomy.height, dtype=np.intp)
    for codes in [*(rank_track(taxonomy, rank).codes for rank in ranks_of(taxonomy)), np.arange(taxonomy.height)]:
        firsts = np.unique(codes, return_index=True)[1]
        parents, above = [*parents, *above[firsts].tolist()], len(parents) + codes
    labels = [""] * (len(parents) - taxonomy.height) + taxonomy.to_series().to_list()
    return Tree.from_edges(parents, np.ones(len(parents)), labels, "the taxonomy")
