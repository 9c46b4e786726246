"""`pu.dispersion_test`: whether groups of communities differ in how widely they vary."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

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
from polyurn.design.flips import flip_test
from polyurn.design.options import Unit
from polyurn.design.permutations import Null, PermutationPlan, Permutations, count_for_pairs
from polyurn.design.responses import Coordinates, InnerProducts, centered, chunks
from polyurn.design.schemes import Scheme
from polyurn.design.variables import as_groups, complete_column
from polyurn.results.analysis import analysis

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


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
    deviations = np.sqrt(_squares_from_centroids(products, groups.codes[None], bias_adjust)[0])
    by_sample = {"sample": distances.sample_ids, "group": np.array(groups.levels)[groups.codes], "distance": deviations}
    return DispersionTest(
        **result_fields("dispersion_test", found, distances),
        pairwise=pairs,
        distances=pl.DataFrame(by_sample),
        _title=f"Dispersion test of {distances.describe()}",
        _groups=groups,
    )


def _anova(products: Floats, scheme: Scheme, bias_adjust: bool, permutations: Permutations, run: Run) -> Anova:
    design = scheme.hypothesis.design
    labels = np.unique(design.variables[0].codes, return_inverse=True)[1]
    squares = _squares_from_centroids(products, labels[None], bias_adjust).T
    response = Coordinates(np.sqrt(squares))
    require_differences(response)
    if plan := scheme.plan(labels, permutations):
        null = _permuted(products, plan, bias_adjust, run)
    else:
        null = flip_test(scheme, Coordinates(squares), permutations, run)
    return Partition(design, "terms").anova(response, [null])


def _squares_from_centroids(products: Floats, labelings: Indices, bias_adjust: bool) -> Floats:
    """For each row of labels, each sample's squared distance from the centroid of those with its label."""
    sums, rest = np.empty(labelings.shape), products.sum(axis=0)
    for label in range(1, labelings.max() + 1):
        members = labelings == label
        with_members = members.astype(np.float64) @ products
        np.copyto(sums, with_members, where=members)
        rest = rest - with_members
    # The first group's sums are what the others leave.
    np.copyto(sums, rest, where=labelings == 0)
    sizes, means = _group_means(sums, labelings)
    squares = (np.diag(products) + (means - 2 * sums) / sizes) * (sizes / np.maximum(sizes - bias_adjust, 1))
    # A distance that is not Euclidean can put a sample at an imaginary distance. That, like rounding, counts as none.
    return np.where(squares > 1e-14 * np.trace(products), squares, 0)


def _group_means(values: Floats, labelings: Indices) -> tuple[Indices, Floats]:
    """For each row of labels, the size and the mean of each sample's group."""
    groups = labelings + (labelings.max() + 1) * np.arange(len(labelings))[:, None]
    sizes = np.bincount(groups.ravel())[groups]
    return sizes, np.bincount(groups.ravel(), values.ravel())[groups] / sizes


def _permuted(products: Floats, plan: PermutationPlan, bias_adjust: bool, run: Run) -> Null:
    labels, rearrangements = np.array(plan.labels), plan.rearrangements(replace(run, report=None))
    products = _brought_together(InnerProducts(products), plan)

    def statistics(labelings: Indices) -> Floats:
        """The F of the squares, but for a constant. Unlike the distances, they hardly feel a centroid's own error."""
        squares = _squares_from_centroids(products, labelings, bias_adjust)
        between, total = _group_means(squares, labelings)[1].var(axis=1), squares.var(axis=1)
        return np.asarray(between / np.maximum(total - between, 1e-12 * total + 1e-300))

    null, parts = [], chunks(rearrangements.sources, 8 * len(labels))
    for done, sources in enumerate(parts, 1):
        null.append(statistics(labels[sources]))
        if run.report:
            run.report("permuting", done, len(parts))
    return Null(float(statistics(labels[None])[0]), np.concatenate(null), rearrangements.exact, plan.describe())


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
