"""A phylogenetic tree."""

from __future__ import annotations

import functools
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from polyurn import _core
from polyurn.base.arrays import Floats, sparse, sparse_parts
from polyurn.base.errors import InputError, counted, listing
from polyurn.base.running import Run

if TYPE_CHECKING:
    from polyurn.base.arrays import Sparse


@dataclass(frozen=True, eq=False, repr=False)
class Tree:
    """Nodes in preorder: node 0 is the root, and each node's descendants follow it.

    `lengths` are those of the edges above the nodes, NaN where the file has none. The root's is never used.

    >>> Tree.from_newick("((a:1,b:2):1,(c:1,d:1):3);").prune(["a", "c", "d"])
    Tree: 3 tips, total length 7
    """

    parents: NDArray[np.uintp]
    lengths: Floats
    labels: list[str]

    @classmethod
    def from_newick(cls, text: str, source: str = "the tree") -> Self:
        """Negative branch lengths, which neighbour joining can give, become zero."""
        try:
            (parents, lengths), labels = _core.parse_newick(text)
        except InputError as error:
            raise InputError(f"Cannot read {source}: {error}.") from None
        lengths[0] = 0
        tree = cls(parents, np.where(lengths < 0, 0, lengths), labels)
        if repeated := [name for name, times in Counter(tree.tips).items() if times > 1 and name]:
            raise InputError(f"In {source}, these tips are repeated: {listing(repeated)}.")
        return tree

    @classmethod
    def from_edges(cls, parents: Sequence[int], lengths: Floats, labels: Sequence[str], source: str) -> Self:
        """From each node's parent, with the nodes in any order and -1 for the root's."""
        return cls.from_newick(_newick(parents, lengths, labels), source)

    @staticmethod
    def read(path: str | os.PathLike[str]) -> Tree:
        """The tree in a Newick file, a QIIME 2 artifact, or any other file that `pu.read` takes as `tree=`."""
        from polyurn.io.files import read_tree

        return read_tree(path)

    def save(self, file: str | os.PathLike[str]) -> Path:
        """Keeps the tree in one file, such as `tree.polyurn`, which `pu.load` opens."""
        from polyurn.io.bundle import save

        return save(self, file)

    def to_newick(self) -> str:
        return _newick([-1, *self.parents[1:].tolist()], self.lengths, self.labels)

    @functools.cached_property
    def _tip_nodes(self) -> list[int]:
        children = np.bincount(self.parents[1:].astype(np.intp), minlength=len(self.parents))
        return np.flatnonzero(children == 0).tolist()

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return dict(zip(self.tips, self._tip_nodes, strict=True))

    @property
    def tips(self) -> list[str]:
        return [self.labels[node] for node in self._tip_nodes]

    @property
    def is_rooted(self) -> bool:
        """By Newick's convention, a tree whose root has three or more children is unrooted."""
        return int((self.parents[1:] == 0).sum()) <= 2

    @property
    def has_lengths(self) -> bool:
        return not np.isnan(self.lengths).any()

    def nodes_of(self, tips: Sequence[str]) -> NDArray[np.uintp]:
        try:
            return np.array([self._places[name] for name in tips], dtype=np.uintp)
        except KeyError:
            missing = [name for name in tips if name not in self._places]
            raise InputError(
                f"The tree lacks {counted(len(missing), 'feature')}: {listing(missing, 4)}. Its tips are such as "
                f"{listing(self.tips, 3)}. To leave those features out, use filter_features(ids=study.tree.tips)."
            ) from None

    def prune(self, tips: Iterable[str]) -> Self:
        """The paths from the root to these tips. The root stays where it is."""
        return self._reshaped(self.nodes_of(list(tips)).tolist())

    def root_at_midpoint(self) -> Self:
        """The tree rooted at the middle of its longest path between two tips."""
        return self._reshaped(None)

    def _reshaped(self, tips: list[int] | None) -> Self:
        (parents, lengths), origins = _core.reshape_tree(self, tips)
        return type(self)(parents, lengths, ["" if node is None else self.labels[node] for node in origins])

    def path_sums(self, values: Floats) -> Floats:
        """For each node, the sum of `values` over the edges from the root to it."""
        return _core.path_sums(self, np.ascontiguousarray(values))

    def totals_below(self, table: Sparse, nodes: NDArray[np.uintp], run: Run) -> Sparse:
        """Samples × edges: the total below each edge, from samples × features that sit at `nodes`."""
        totals, edges, sizes = _core.totals_below(self, sparse_parts(table), nodes, run)
        return sparse(
            (totals, edges, np.append(0, np.cumsum(sizes.astype(np.intp)))), (table.shape[0], len(self.parents))
        )

    def __repr__(self) -> str:
        length = f"total length {self.lengths.sum():.4g}" if self.has_lengths else "branch lengths missing"
        return f"Tree: {counted(len(self._tip_nodes), 'tip')}, {length}"


def _newick(parents: Sequence[int], lengths: Floats, labels: Sequence[str]) -> str:
    children: dict[int, list[int]] = {}
    for node, parent in enumerate(parents):
        children.setdefault(parent, []).append(node)
    parts: list[str] = []
    pending: list[int | str] = [";\n", children[-1][0]]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            parts.append(item)
            continue
        label, length = labels[item], float(lengths[item])
        quoted = "'" + label.replace("'", "''") + "'" if re.search(r"""[\s()\[\],:;'"]""", label) else label
        pending.append(quoted if parents[item] < 0 or length != length else f"{quoted}:{length!r}")
        if below := children.get(item):
            parts.append("(")
            for place, child in enumerate(reversed(below)):
                pending += ["," if place else ")", child]
    return "".join(parts)
