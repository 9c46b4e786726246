"""Each distance as one of the core's formulas on a sparse table of samples × features or edges."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from polyurn.base.arrays import Floats, cell_rows, sparse
from polyurn.base.running import Run
from polyurn.data.study import Study

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse

Metric: TypeAlias = Literal[
    "bray_curtis",
    "jaccard",
    "chi_square",
    "euclidean",
    "aitchison",
    "unifrac",
    "unweighted_unifrac",
    "weighted_unifrac",
    "wasserstein",
    "dpcoa",
]

_UNIFRAC = ("unifrac", "unweighted_unifrac")
# Aitchison's distance is among these because its pseudocount weighs more in a shallow sample.
DEPTH_SENSITIVE = ("jaccard", *_UNIFRAC, "aitchison")
TREE_BASED = (*_UNIFRAC, "weighted_unifrac", "wasserstein", "dpcoa")


def usual_name(metric: Metric) -> Metric:
    """The name that results give a metric that has two."""
    return "unifrac" if metric in _UNIFRAC else metric


def with_values(table: Sparse, values: Floats) -> Sparse:
    return sparse((values, table.indices, table.indptr), table.shape)


def as_proportions(table: Sparse) -> Sparse:
    return with_values(table, table.data / table.sum(axis=1)[cell_rows(table)])


def embed(
    study: Study, table: Sparse, metric: Metric, relative: bool, normalized: bool, pseudocount: float, run: Run
) -> tuple[Sparse, str]:
    """The rows whose distances by the returned formula are the metric's. `table` is samples × the study's features.

    With lₑ the length of a branch and pₑ the relative abundance below it, UniFrac is the Jaccard distance of lₑ where
    pₑ > 0, weighted UniFrac the Bray-Curtis (or unscaled, the Manhattan) distance of lₑpₑ, and DPCoA the Euclidean
    distance of √lₑ pₑ. The χ² distance is the Euclidean one of pⱼ / √(feature j's fraction of all reads).
    """
    if metric in TREE_BASED:
        tree = study.require_tree(f"The {metric} distance")
        edges = tree.totals_below(as_proportions(table), tree.nodes_of(study.feature_ids), run)
        lengths = tree.lengths[edges.indices]
        if metric in _UNIFRAC:
            return with_values(edges, lengths), "jaccard"
        if metric == "dpcoa":
            return with_values(edges, edges.data * np.sqrt(lengths)), "euclidean"
        formula = "bray_curtis" if normalized and metric == "weighted_unifrac" else "manhattan"
        return with_values(edges, edges.data * lengths), formula
    if metric == "jaccard":
        return with_values(table, np.ones(table.nnz)), "jaccard"
    if metric == "aitchison":
        return with_values(table, np.log1p(table.data / pseudocount)), "centred_euclidean"
    if metric == "chi_square":
        overall = table.sum(axis=0) / table.sum()
        return with_values(table, as_proportions(table).data / np.sqrt(overall[table.indices])), "euclidean"
    return as_proportions(table) if relative else table, metric
