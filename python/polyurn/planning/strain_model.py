"""The communities that `pu.community_power` simulates: negative binomial features, some of which switch strains."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polyurn.base.arrays import Floats, Indices, sparse
from polyurn.base.errors import InputError
from polyurn.data.study import Study
from polyurn.data.table import Table
from polyurn.data.tree import Tree
from polyurn.design.variables import as_groups, complete_column

# Two strains of one feature are this fraction of the mean depth of the tree's tips apart. It is a judgement.
_STRAIN_DISTANCE = 0.02
# A moment estimate of a dispersion can be negative or huge, so it is held to these.
_LEAST_DISPERSION, _GREATEST_DISPERSION = 1e-6, 100


@dataclass(frozen=True, eq=False)
class CountModel:
    """In group g, feature j is negative binomial with the mean s × `means[g, j]` and the size `size_parameters[j]`.

    Each sample's s is drawn from `size_factors`.
    """

    means: Floats
    size_parameters: Floats
    size_factors: Floats
    ids: list[str]
    tree: Tree | None

    @classmethod
    def given(cls, features: int, mean: float, size_parameter: float, changed: float, fold_change: float) -> Self:
        """Two groups, on a tree whose long tips make the features all but unrelated."""
        means, ids = np.full((2, features), float(mean)), [f"f{k}" for k in range(features)]
        means[1, np.linspace(0, features - 1, round(changed * features)).astype(int)] *= fold_change
        clades = [f"{name}:1" for name in ids]
        while len(clades) > 1:
            clades = [f"({','.join(clades[k : k + 2])}):0.01" for k in range(0, len(clades), 2)]
        return cls(means, np.full(features, float(size_parameter)), np.ones(1), ids, Tree.from_newick(clades[0]))

    @classmethod
    def fitted(cls, pilot: Study, group: str) -> Self:
        """By moments. The groups' means are shrunk together by the fraction of their differences that is noise.

        With W and B a feature's mean squares within and between groups, and μ its mean, the differences are multiplied
        by √(1 − Σ(W/μ) / Σ(B/μ)). The dispersion 1/k is (W − μ mean(1/s)) / μ².
        """
        pilot.require_counts("A pilot study")
        pilot.require_reads("A pilot study")
        groups = as_groups(complete_column(pilot.samples, group), compared=True)
        members = groups.values.sum(axis=0)
        if len(members) < 2 or members.min() < 2:
            raise InputError(f"A pilot needs two or more groups in {group!r}, each of at least two samples.")
        pilot = pilot.filter_features(min_samples=1)
        size_factors = pilot.depths / pilot.depths.mean()
        values = pilot.to_numpy().T / size_factors[:, None]
        means, overall = groups.values.T @ values / members[:, None], values.mean(axis=0)
        within = np.square(values - means[groups.codes]).sum(axis=0) / (len(values) - len(members))
        between = members @ np.square(means - overall) / (len(members) - 1)
        shrinkage = np.sqrt(max(1 - (within / overall).sum() / max((between / overall).sum(), 1e-300), 0))
        dispersions = (within - overall * np.mean(1 / size_factors)) / overall**2
        size_parameters = 1 / np.clip(dispersions, _LEAST_DISPERSION, _GREATEST_DISPERSION)
        tree = pilot.tree
        usable = tree if tree and tree.has_lengths and len(tree.tips) == pilot.shape[0] else None
        return cls(overall + shrinkage * (means - overall), size_parameters, size_factors, pilot.feature_ids, usable)

    def draw(self, groups: Indices, random: np.random.Generator) -> Floats:
        """Samples × features, for samples of these groups."""
        expected = self.means[groups] * random.choice(self.size_factors, (len(groups), 1))
        counts = random.poisson(random.gamma(self.size_parameters, expected / self.size_parameters)).astype(np.float64)
        # A sample with no reads would be sequenced again; one read stands for that.
        counts[~counts.any(axis=1), self.means[0].argmax()] = 1
        return counts


@dataclass(frozen=True, eq=False)
class StrainModel:
    """In each sample, a `switching` feature is wholly one of two strains, with even odds.

    `features` and `strains` are studies that only carry the ids and the tree of each kind of table.
    """

    counts: CountModel
    switching: Indices
    features: Study
    strains: Study

    @classmethod
    def of(cls, counts: CountModel, fraction: float) -> Self:
        """That fraction of the features switch, from the most changed."""
        ids, tree = counts.ids, counts.tree
        switching = np.sort(np.argsort(-np.ptp(counts.means, axis=0), kind="stable")[: round(fraction * len(ids))])
        first = [ids[k] for k in switching]
        second = [f"{name}\0second strain" for name in first]
        forked = None
        if tree:
            # Each switching tip becomes a fork of two short branches.
            tips = tree.nodes_of(ids)
            length = _STRAIN_DISTANCE / 2 * tree.path_sums(tree.lengths)[tips].mean()
            parents = np.concatenate([tree.parents, tips[switching], tips[switching]])
            lengths = np.append(tree.lengths, np.full(2 * len(switching), length))
            forked = Tree(parents, lengths, [*tree.labels, *first, *second])
        return cls(counts, switching, _carrier(ids, tree), _carrier([*ids, *second], forked))

    def split(self, counts: Floats, random: np.random.Generator) -> Floats:
        """Samples × strains: the features, and then the second strain of those that switch."""
        second = counts[:, self.switching] * random.integers(2, size=(len(counts), len(self.switching)))
        strains = np.hstack([counts, second])
        strains[:, self.switching] -= second
        return strains


def _carrier(ids: list[str], tree: Tree | None) -> Study:
    return Study(Table(sparse(np.ones((len(ids), 1))), ids, ["s"], ""), tree=tree, orientation="features_in_rows")
