"""`pu.network` and `pu.graph_test`: graphs that join similar samples."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, Indices
from polyurn.base.errors import InputError, check_choice, check_number, counted
from polyurn.base.options import Bounds, Option
from polyurn.base.running import Progress, Run, Seed, Threads, running
from polyurn.community.depths import distances_and_design
from polyurn.community.distances import Distances, StudyOrDistances, as_distances
from polyurn.community.layout import graph_layout
from polyurn.community.options import Color, Group, MetricOrMatrix
from polyurn.community.rarefying import Rarefy
from polyurn.data.ids import sample_column
from polyurn.data.study import Study
from polyurn.design import Design
from polyurn.design.factors import design_of_groups
from polyurn.design.options import Unit
from polyurn.design.permutations import Null, Permutations, how_tested
from polyurn.design.random_terms import random_terms
from polyurn.design.residual_tests import residual_test
from polyurn.design.responses import InnerProducts, chunks
from polyurn.design.schemes import Scheme
from polyurn.design.variables import as_groups, complete_column
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Graph: TypeAlias = Literal["mst", "knn", "threshold"]
EdgeThreshold: TypeAlias = Annotated[
    float | None,
    Option("The greatest distance of an edge; by default the one that gives as many edges as samples.", Bounds(0)),
]
Neighbors: TypeAlias = Annotated[
    int | None, Option('How many nearest neighbours "knn" joins each sample to; by default 1.')
]

_MOST_EDGES = 5_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Network(Result):
    """`table` has a row for each edge: `sample`, `other` and their `distance`. `nodes` has a row for each sample."""

    nodes: pl.DataFrame
    _ends: Indices
    _distances: Distances

    def headline(self) -> str:
        parts = counted(len(set(self.nodes["component"].to_list())), "connected part")
        size = f"{counted(self.table.height, 'edge')}, {parts}"
        return f"{self.settings['graph']} graph of {self._distances.describe()}\n  {size}"

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, "nodes": self.nodes}

    def plot(self, *, color: str | None = None, ax: Axes | None = None) -> Figure:
        """The graph, with samples coloured by a column of the sample table and mixed edges dashed."""
        from polyurn.plot.ordination import graph

        color = color or self.settings["color"]
        column = sample_column(self._distances.samples, color) if color else None
        return graph(graph_layout(self._distances.to_numpy(), self._ends), self._ends, column, ax)


@dataclass(frozen=True, eq=False, repr=False)
class GraphTest(Result):
    """`table` is one row: the `statistic` is the number of `edges` whose ends share a label."""

    network: Network
    null: Floats

    @property
    def statistic(self) -> int:
        return int(self.table["statistic"][0])

    @property
    def p_value(self) -> float:
        return float(self.table["p_value"][0])

    def headline(self) -> str:
        row = self.table.row(0, named=True)
        finding = f"{self.statistic:,} of {row['edges']:,} edges join samples of one {row['term']}"
        test = f"against {row['expected']:.1f} by chance: p = {self.p_value:.3g} ({how_tested(row)})"
        return f"{finding}, {test}\n  {self.network.headline()}"

    def summary(self) -> str:
        return "\n".join([self.headline(), "", *self.settings.get("described", [])]).rstrip()

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, "edges": self.network.table}

    def figures(self) -> dict[str, Figure]:
        return {"graph": self.plot(), "null": self.plot("null")}

    def plot(self, kind: Literal["graph", "null"] = "graph", *, ax: Axes | None = None) -> Figure:
        """The graph coloured by group, or the permuted numbers of pure edges with the observed one."""
        from polyurn.plot.permutations import null_distribution

        check_choice("kind", kind, ["graph", "null"])
        if kind == "graph":
            return self.network.plot(ax=ax)
        return null_distribution(self.null, self.statistic, self.p_value, "pure edges", ax)


@analysis
def network(
    data: StudyOrDistances,
    graph: Graph | None = None,
    *,
    threshold: EdgeThreshold = None,
    neighbors: Neighbors = None,
    color: Color = None,
    metric: MetricOrMatrix = None,
    rarefy: Rarefy = None,
    seed: Seed = 0,
    threads: Threads = None,
) -> Network:
    """Join similar samples in a graph.

    Args:
        graph: A minimum spanning tree, nearest neighbours, or all pairs within a threshold. By default the
            first, unless one of the next two options is given.
        seed: The seed of the random order that breaks ties.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if graph is None and threshold is not None:
        graph = "threshold"
    elif graph is None:
        graph = "mst" if neighbors is None else "knn"
    if (threshold is not None and graph != "threshold") or (neighbors is not None and graph != "knn"):
        raise InputError('threshold= is for the "threshold" graph, and neighbors= for the "knn" graph.')
    with running(seed, threads) as run:
        distances = as_distances(data, metric, rarefy, run)
    matrix, ids = distances.to_numpy(), np.array(distances.sample_ids)
    # Tables are often sorted by group, so ties must not be broken by their order.
    order = np.random.default_rng(seed).permutation(len(ids))
    if graph == "threshold":
        ends = _within(matrix, threshold)
    elif graph == "knn":
        ends = _nearest(matrix, order, 1 if neighbors is None else neighbors)
    else:
        ends = _spanning_tree(matrix, order)
    if color:
        sample_column(distances.samples, color)
    first, second = ends
    adjacency = coo_array((np.ones(len(first)), (first, second)), shape=matrix.shape)
    components = connected_components(adjacency, directed=False)[1]
    return Network(
        pl.DataFrame({"sample": ids[first], "other": ids[second], "distance": matrix[first, second]}),
        settings_of("network", graph=graph, **distances._as_settings()),
        pl.DataFrame(
            {"sample": ids, "degree": np.bincount(ends.ravel(), minlength=len(ids)), "component": components + 1}
        ),
        ends,
        distances,
    )


@analysis
def graph_test(
    data: StudyOrDistances,
    group: Group,
    graph: Graph | None = None,
    *,
    unit: Unit = None,
    threshold: EdgeThreshold = None,
    neighbors: Neighbors = None,
    permutations: Permutations = 9999,
    metric: MetricOrMatrix = None,
    rarefy: Rarefy = None,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> GraphTest:
    """Test whether similar samples share their group more often than by chance (Friedman and Rafsky 1979).

    The statistic is the number of edges that join samples of one group. Of two labellings with as many, that with the
    shorter such edges is the more extreme.

    Args:
        graph: As for the network; by default a minimum spanning tree.
    """

    def design_of(sampled: Study | Distances) -> Design:
        groups = as_groups(complete_column(sampled.samples, group), compared=True)
        if len(groups.levels) < 2:
            raise InputError(f"{group!r} has one level.")
        if len(groups.levels) == len(groups.values):
            raise InputError(f"Every sample has its own value of {group!r}, so it holds no groups.")
        return design_of_groups(groups, random_terms(sampled.samples, unit))

    with running(seed, threads, progress) as run:
        distances, design = distances_and_design(data, design_of, metric, rarefy, permutations, run)
        joined = network(distances, graph, threshold=threshold, neighbors=neighbors, color=group, seed=seed)
        if not joined.table.height:
            raise InputError("The graph has no edges. Raise the threshold.")
        null = _null(joined, Scheme.of_factor(design, distances.samples), permutations, run)
    first, second = design.variables[0].codes[joined._ends]
    counts = np.rint(null.statistics)
    row = {"term": group, "edges": len(first), "statistic": round(null.observed), "expected": counts.mean()}
    marked = pl.DataFrame([*joined.table.get_columns(), pl.Series("pure", first == second)])
    resolved = {"graph": joined.settings["graph"], "color": group, "permutations": len(null.statistics)}
    return GraphTest(
        pl.DataFrame({name: [value] for name, value in (row | null.columns()).items()}),
        settings_of("graph_test", **resolved, described=design.describe(), **distances._as_settings()),
        replace(joined, table=marked),
        counts,
    )


def _null(joined: Network, scheme: Scheme, permutations: Permutations, run: Run) -> Null:
    """The weight of the pure edges, which rounds to their number, and what it would be by chance."""
    labels, (first, second) = scheme.hypothesis.design.variables[0].codes.astype(np.uint16), joined._ends
    # Counts tie so often that a test of them alone rejects 1 to 3% of true nulls at 5%.
    lengths = joined.table["distance"].to_numpy()
    weights = 1 - lengths / (4 * lengths.sum() + 1e-300)
    pure = float((labels[first] == labels[second]) @ weights)
    if plan := scheme.plan(labels.astype(np.intp), permutations):
        rearrangements = plan.rearrangements(run)
        permuted = (labels[chunk] for chunk in chunks(rearrangements.sources, max(len(first), len(labels))))
        sums = np.concatenate([(rows[:, first] == rows[:, second]) @ weights for rows in permuted])
        return Null(pure, sums, rearrangements.exact, plan.describe())
    products = np.zeros((len(labels), len(labels)))
    products[first, second] = products[second, first] = weights
    if scheme.has_phases:
        _subtract_mean_by_lag(products, scheme)
    else:
        # With the degrees on its diagonal, the adjacency matrix is a covariance.
        np.fill_diagonal(products, products.sum(axis=0))
    null, df = residual_test(scheme, InnerProducts(products), permutations, run), int(labels.max())
    # Among groups of n samples, one more pure edge adds 2 / n to the sum of squares.
    edges = (null.statistics - null.observed) * df * len(labels) / (df + 1) / 2
    return replace(null, observed=pure, statistics=np.maximum(pure + edges, 0))


def _subtract_mean_by_lag(adjacency: Floats, scheme: Scheme) -> None:
    """Samples that are close in time are often joined, and mostly share a phase. Only edges beyond those count."""
    for series in scheme.series:
        lags, cells = np.abs(np.subtract.outer(*[np.arange(len(series))] * 2)), np.ix_(series, series)
        adjacency[cells] -= (np.bincount(lags.ravel(), adjacency[cells].ravel()) / np.bincount(lags.ravel()))[lags]


def _spanning_tree(matrix: Floats, order: Indices) -> Indices:
    """Prim's algorithm, which unlike SciPy's spanning tree keeps edges of length zero."""
    to_tree, links = np.full(len(order), np.inf), np.zeros(len(order), dtype=np.intp)
    outside, newest = np.ones(len(order), dtype=bool), 0
    for _ in range(len(order) - 1):
        outside[newest], to_tree[newest] = False, np.inf
        row = matrix[order[newest], order]
        nearer = outside & (row < to_tree)
        to_tree[nearer], links[nearer] = row[nearer], newest
        newest = int(to_tree.argmin())
    return np.sort([order[1:], order[links[1:]]], axis=0)


def _nearest(matrix: Floats, order: Indices, neighbors: int) -> Indices:
    check_number("neighbors", neighbors, 1, min(len(order) - 1, _MOST_EDGES // len(order)), whole=True)
    pairs = set()
    for sample, row in enumerate(matrix):
        others = order[order != sample]
        candidates = others[row[others] <= np.partition(row[others], neighbors - 1)[neighbors - 1]]
        nearest = candidates[np.argsort(row[candidates], kind="stable")[:neighbors]]
        pairs |= {(min(sample, other), max(sample, other)) for other in nearest.tolist()}
    return np.array(sorted(pairs)).T


def _within(matrix: Floats, threshold: float | None) -> Indices:
    if threshold is None:
        # The matrix holds a zero for each sample and each edge twice.
        rank = min(3 * len(matrix), matrix.size) - 1
        threshold = float(np.partition(matrix, rank, axis=None)[rank])
    close = np.triu(matrix <= threshold, 1)
    if close.sum() > _MOST_EDGES:
        raise InputError(
            f"A threshold of {threshold:g} gives over {_MOST_EDGES:,} edges, which is the limit. Lower it."
        )
    return np.array(np.nonzero(close))
