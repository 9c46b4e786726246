"""The taxonomy or the phylogeny as one kind of tree, whose tips are a study's features."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polyurn.base.arrays import Floats, Indices
from polyurn.base.errors import InputError
from polyurn.data.labels import feature_labels
from polyurn.data.lineages import RANKS, group_by_rank
from polyurn.data.study import Study
from polyurn.data.tree import Tree


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """Nodes in preorder, each with a unique name and a rank. `tips` has each feature's node."""

    parents: Indices
    names: list[str]
    ranks: list[str]
    tips: Indices

    @classmethod
    def of_taxonomy(cls, study: Study) -> Self:
        taxonomy = study.taxonomy
        ranks = [name for name in taxonomy.columns[1:] if name.casefold() in RANKS] or [
            name for name in taxonomy.columns[1:] if len(set(taxonomy[name].to_list())) <= taxonomy.height // 2
        ]
        if not ranks:
            raise InputError("A tree test needs a taxonomy with ranks or a tree. Give taxonomy= or tree= (--tree).")
        levels = []
        for rank in ranks:
            groups, table = group_by_rank(taxonomy, rank)
            levels.append(np.array(table.to_series().to_list(), dtype=object)[groups])
        nodes: dict[tuple[str, ...], int] = {(): 0}
        paths = list(zip(*levels, study.feature_ids, strict=True))
        for path in sorted(paths):
            for depth in range(1, len(path) + 1):
                nodes.setdefault(path[:depth], len(nodes))
        kinds = ["root", *ranks, "feature"]
        names = [path[-1] if len(path) > len(ranks) else " ".join([kinds[len(path)], *path[-1:]]) for path in nodes]
        parents, tips = (np.array([nodes[path] for path in some]) for some in ([path[:-1] for path in nodes], paths))
        return cls(parents, names, [kinds[len(path)] for path in nodes], tips)

    @classmethod
    def of_phylogeny(cls, study: Study) -> Self:
        tree = study.tree
        if tree is None:
            raise InputError("The study has no tree. Give one as tree= (--tree); agglomerating drops it.")
        tips = tree.nodes_of(study.feature_ids).astype(np.intp)
        names, ranks = [f"clade {node}" for node in range(len(tree.parents))], ["clade"] * len(tree.parents)
        for node, feature in zip(tips, study.feature_ids, strict=True):
            names[node], ranks[node] = feature, "feature"
        return cls(tree.parents.astype(np.intp), ["root", *names[1:]], ["root", *ranks[1:]], tips)

    @property
    def tree(self) -> Tree:
        return Tree(self.parents.astype(np.uintp), np.ones(len(self.parents)), self.names)

    def folded(self, values: np.ndarray, combine: np.ufunc) -> np.ndarray:
        """Each node's value combined with those of all the nodes below it."""
        folded = values.copy()
        for node in range(len(folded) - 1, 0, -1):
            folded[self.parents[node]] = combine(folded[self.parents[node]], folded[node])
        return folded

    def least_below(self, values: Floats) -> Floats:
        """The least value among each node's descendants; NaN if they have none."""
        least = np.full(len(values), np.nan)
        np.fmin.at(least, self.parents[1:], self.folded(values, np.fmin)[1:])
        return least

    def labels(self, study: Study) -> list[str]:
        """The names, with a feature's lowest rank and with the lowest rank that all of a clade's features share."""
        labels = list(self.names)
        for rank in (name for name in study.taxonomy.columns[1:] if name.casefold() in RANKS and "clade" in self.ranks):
            taxa, codes = np.unique([name or "" for name in study.taxonomy[rank].to_list()], return_inverse=True)
            bounds = np.full((len(labels), 2), len(taxa))
            bounds[self.tips] = np.column_stack([codes, -codes])
            bounds = self.folded(bounds, np.minimum)
            for node in np.flatnonzero(bounds.sum(axis=1) == 0):
                if (taxon := taxa[bounds[node, 0]]) and not taxon.endswith("__"):
                    labels[node] = f"{self.names[node]} in {taxon}"
        for node, label in zip(self.tips, feature_labels(study.taxonomy), strict=True):
            labels[node] = label
        return labels
