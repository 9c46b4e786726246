"""`pu.dispersion_test`: whether groups of communities differ in how widely they vary."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from polyurn.base.arrays import Floats, Indices
from polyurn.base.errors import DesignError
from polyurn.base.running import Progress, Run, Seed, Threads, running
from polyurn.community.anova import Anova, Dissimilarity, Partition, as_independent, require_differences
from polyurn.community.depths import distances_and_design
from polyurn.community.distances import Distances, StudyOrDistances
from polyurn.community.options import Group, MetricOrMatrix
from polyurn.community.permanova import Permanova, pairwise_tests, result_fields
from polyurn.community.rarefying import Rarefy
from polyurn.data.ids import take_rows
from polyurn.data.study import Study
from polyurn.design import Design, Variable
from polyurn.design.factors import design_among
from polyurn.design.options import Unit
from polyurn.design.permutations import Null, PermutationPlan, Permutations, count_for_pairs
from polyurn.design.residual_tests import residual_test
from polyurn.design.responses import Coordinates, InnerProducts, centered
from polyurn.design.schemes import Scheme
from polyurn.design.variables import as_groups, complete_column
from polyurn.results.analysis import analysis

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# A generous bound on what single precision gets wrong in a squared distance, relative to the largest inner product.
_SINGLE_ERROR = 1e-5
# Permutations are taken so many at once that their arrays stay in the cache, but enough for a fast matrix product.
_CACHED_NUMBERS, _FEWEST_ROWS = 100_000, 512


@dataclass(frozen=True, eq=False, repr=False)
class DispersionTest(Permanova):
    """`distances` has each `sample`'s `group` and its `distance` from that group's centroid."""

    distances: pl.DataFrame
    _groups: Variable

    def tables(self) -> dict[str, pl.DataFrame]:
        return {**super().tables(), "distances": self.distances}

    def plot(self, *, term: str | None = None, ax: Axes | None = None) -> Figure:
        """The distances from the centroids, by group."""
        from polyurn.plot.community import by_variable

        title = f"p = {self.table['p_value'][0]:.3g}"
        return by_variable(
            {"distance from the centroid": (self.distances["distance"].to_numpy(), title)}, self._groups, ax
        )


@analysis
def dispersion_test(
    data: StudyOrDistances,
    group: Group,
    *,
    unit: Unit = None,
    pairwise: bool = False,
    bias_adjust: bool = True,
    permutations: Permutations = 9999,
    metric: MetricOrMatrix = None,
    rarefy: Rarefy = None,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> DispersionTest:
    """Test whether groups differ in how far their samples lie from the group's centroid (Anderson 2006).

    In a group of n, sample i lies at √(Σⱼ dᵢⱼ² / n − Σⱼₖ dⱼₖ² / 2n²), times √(n / (n − 1)) with the adjustment for
    bias. The table has the F of those distances. The p-value compares their squares, and each permutation finds
    the centroids again.

    Args:
        pairwise: Whether to compare each pair of groups too.
        bias_adjust: Whether to allow for a small group's samples lying closer to their own centroid.
    """

    def design_of(sampled: Study | Distances) -> Design:
        groups = as_groups(complete_column(sampled.samples, group), compared=True)
        sizes = groups.values.sum(axis=0)
        if sizes.min() < 3:
            smallest = groups.levels[sizes.argmin()]
            raise DesignError(f"Group {smallest!r} has fewer than three samples, so it has no dispersion to test.")
        return Design.of([group], sampled.samples, {group: groups.levels[0]}, unit=unit)

    with running(seed, threads, progress) as run:
        distances, design = distances_and_design(data, design_of, metric, rarefy, permutations, run)
        products = Dissimilarity.of(distances.to_numpy(), run).mapped(centered).matrix
        found = _anova(products, Scheme.of_factor(design, distances.samples), bias_adjust, permutations, run)

        def among(chosen: np.ndarray) -> Anova:
            scheme = Scheme.of_factor(design_among(design, chosen), take_rows(distances.samples, chosen))
            return _anova(products[np.ix_(chosen, chosen)], scheme, bias_adjust, count_for_pairs(permutations), run)

        pairs = pairwise_tests(design.variables if pairwise else [], among)
    groups = as_groups(complete_column(distances.samples, group), compared=True)
    deviations = np.sqrt(_squares_from_centroids(products, _members(groups.codes[None], np.float64), bias_adjust)[0])
    by_sample = {"sample": distances.sample_ids, "group": np.array(groups.levels)[groups.codes], "distance": deviations}
    return DispersionTest(
        **result_fields("dispersion_test", found, distances),
        pairwise=pairs,
        distances=pl.DataFrame(by_sample),
        _title=f"Dispersion test of {distances.describe()}",
        _groups=groups,
        _described=tuple(design.describe()),
    )


def _anova(products: Floats, scheme: Scheme, bias_adjust: bool, permutations: Permutations, run: Run) -> Anova:
    design = scheme.hypothesis.design
    labels = np.unique(design.variables[0].codes, return_inverse=True)[1]
    squares = _squares_from_centroids(products, _members(labels[None], np.float64), bias_adjust).T
    response = Coordinates(np.sqrt(squares))
    require_differences(response)
    if plan := scheme.plan(labels, permutations):
        null = _permuted(products, plan, bias_adjust, run)
    else:
        null = residual_test(scheme, Coordinates(squares), permutations, run)
    return Partition(design, "terms").anova(response, [null])


def _members(labelings: Indices, precision: DTypeLike) -> Floats:
    """Groups × rows of labels × samples, with a 1 where the sample is in the group."""
    groups = np.arange(labelings.max() + 1, dtype=labelings.dtype)
    return np.asarray(labelings == groups[:, None, None], dtype=precision)


def _squares_from_centroids(products: Floats, members: Floats, bias_adjust: bool) -> Floats:
    """For each row of labels, each sample's squared distance from the centroid of those with its label."""
    sums, sizes = np.empty_like(members), members.sum(axis=2, keepdims=True)
    np.matmul(members[1:].reshape(-1, len(products)), products, out=sums[1:].reshape(-1, len(products)))
    # The first group's sums are what the others leave.
    sums[0] = products.sum(axis=0) - sums[1:].sum(axis=0)
    centroids = np.einsum("grs,grs->gr", sums, members)[..., None] / sizes**2
    # In place, as these passes take most of the time in a small study.
    sums *= -2 / sizes
    sums += centroids
    sums += products.diagonal().copy()
    sums *= sizes / np.maximum(sizes - bias_adjust, 1)
    squares = np.einsum("grs,grs->rs", sums, members)
    # A distance that is not Euclidean can put a sample at an imaginary distance. That, like rounding, counts as none.
    return np.where(squares > 1e-14 * np.trace(products), squares, 0)


def _permuted(products: Floats, plan: PermutationPlan, bias_adjust: bool, run: Run) -> Null:
    """The F of the squares, but for a constant. Unlike the distances, they hardly feel a centroid's own error."""
    labels, rearrangements = np.array(plan.labels, dtype=np.uint16), plan.rearrangements(replace(run, report=None))
    products = InnerProducts(_brought_together(InnerProducts(products), plan)).mapped(centered).matrix
    products /= np.abs(products).max()
    # A study that allows every permutation is too small for single precision to save anything.
    quick = products if rearrangements.exact else products.astype(np.float32)

    def deviations(labelings: np.ndarray, products: np.ndarray) -> tuple[Floats, Floats]:
        """The standard deviations of the squares, between groups and within them."""
        members = _members(labelings, products.dtype)
        squares = _squares_from_centroids(products, members, bias_adjust)
        squares -= squares.mean(axis=1, keepdims=True)
        means = np.einsum("grs,rs->gr", members, squares) / members.sum(axis=2)
        fitted = np.einsum("grs,gr->rs", members, means)
        between, within = (np.einsum("rs,rs->r", one, one) / len(labels) for one in (fitted, squares - fitted))
        return np.sqrt(between, dtype=float), np.sqrt(np.maximum(within, 1e-12 * between + 1e-30), dtype=float)

    observed = float(np.divide(*deviations(labels[None], products))[0])
    step, null = max(max(_CACHED_NUMBERS // len(labels), _FEWEST_ROWS) // (int(labels.max()) + 1), 1), []
    for start in range(0, len(rearrangements.sources), step):
        labelings = labels[rearrangements.sources[start : start + step]]
        between, within = deviations(labelings, quick)
        # Single precision cannot tell a tie from a near tie, so those are taken again in double.
        if (near := np.abs(between - observed * within) <= _SINGLE_ERROR * (1 + observed)).any():
            between[near], within[near] = deviations(labelings[near], products)
        null.append(np.square(between / within))
        if run.report:
            run.report("permuting", start + len(labelings), len(rearrangements.sources))
    return Null(observed**2, np.concatenate(null), rearrangements.exact, plan.describe())


def _brought_together(response: InnerProducts, plan: PermutationPlan) -> Floats:
    """The inner products once the groups' centroids are no further apart than chance would put them.

    That changes no distance from a centroid, but keeps a difference in location out of the permuted groups.
    """
    independent, labels = as_independent(response, plan)
    vectors = centered(np.eye(labels.max() + 1)[labels]) / np.sqrt(np.bincount(labels))
    between, (samples, groups) = independent.exact(vectors.T).sum(), vectors.shape
    by_chance = max(independent.total - between, 0) * (groups - 1) / max(samples - groups, 1)
    if between <= by_chance or samples == groups:
        return response.matrix
    members = np.eye(groups)[plan.labels]
    shift = (1 - np.sqrt(by_chance / between)) * members / members.sum(axis=0)
    return response.mapped(lambda values: values - shift @ (members.T @ centered(values))).matrix
