"""The communities that `pu.community_power` simulates: negative binomial features, some of which switch strains."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polyurn.base.arrays import Floats, Indices, sparse
from polyurn.data.study import Study
from polyurn.data.table import Table
from polyurn.data.tree import Tree

# Two strains of one feature are this fraction of the mean depth of the tree's tips apart. It is a judgement.
_STRAIN_DISTANCE = 0.02


@dataclass(frozen=True, eq=False)
class CountModel:
    """In group g, feature j is negative binomial with the mean `means[g, j]` and the size `size_parameter`."""

    means: Floats
    size_parameter: float
    ids: list[str]
    tree: Tree

    @classmethod
    def given(cls, features: int, mean: float, size_parameter: float, changed: float, fold_change: float) -> Self:
        """Two groups, on a tree whose long tips make the features all but unrelated."""
        means, ids = np.full((2, features), float(mean)), [f"f{k}" for k in range(features)]
        means[1, np.linspace(0, features - 1, round(changed * features)).astype(int)] *= fold_change
        clades = [f"{name}:1" for name in ids]
        while len(clades) > 1:
            clades = [f"({','.join(clades[k : k + 2])}):0.01" for k in range(0, len(clades), 2)]
        return cls(means, float(size_parameter), ids, Tree.from_newick(clades[0]))

    def draw(self, groups: Indices, random: np.random.Generator) -> Floats:
        """Samples × features, for samples of these groups."""
        rates = random.gamma(self.size_parameter, self.means[groups] / self.size_parameter)
        counts = random.poisson(rates).astype(np.float64)
        # A sample with no reads would be sequenced again; one read stands for that.
        counts[~counts.any(axis=1), self.means[0].argmax()] = 1
        return counts


@dataclass(frozen=True, eq=False)
class StrainModel:
    """In each sample, a `switching` feature is wholly one of two strains, with even odds.

    `features` and `strains` are studies that only carry the ids and the tree of each kind of table.
    """

    switching: Indices
    features: Study
    strains: Study

    @classmethod
    def of(cls, means: Floats, ids: list[str], tree: Tree | None, fraction: float) -> Self:
        """That fraction of the features switch, from the most changed. `means` is groups × features."""
        switching = np.sort(np.argsort(-np.ptp(means, axis=0), kind="stable")[: round(fraction * len(ids))])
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
        return cls(switching, _carrier(ids, tree), _carrier([*ids, *second], forked))

    def split(self, counts: Floats, random: np.random.Generator) -> Floats:
        """Samples × strains: the features, and then the second strain of those that switch."""
        second = counts[:, self.switching] * random.integers(2, size=(len(counts), len(self.switching)))
        strains = np.hstack([counts, second])
        strains[:, self.switching] -= second
        return strains


def _carrier(ids: list[str], tree: Tree | None) -> Study:
    return Study(Table(sparse(np.ones((len(ids), 1))), ids, ["s"], ""), tree=tree, orientation="features_in_rows")
