"""Where the nodes and edges of a tree lie, with the root at the left and one row for each tip."""

import numpy as np

from polyurn.base.arrays import Floats
from polyurn.data.tree import Tree


def node_depths(tree: Tree) -> Floats:
    """Each node's distance from the root. Without branch lengths, each edge is one step."""
    return tree.path_sums(tree.lengths if tree.has_lengths else np.ones(len(tree.parents)))


def node_rows(tree: Tree) -> Floats:
    """Tip k is in row k, and any other node is midway between its first and last child."""
    parents, tips = tree.parents.astype(np.intp), tree.nodes_of(tree.tips).astype(np.intp)
    first, last = np.full(len(parents), np.inf), np.full(len(parents), -np.inf)
    first[tips] = last[tips] = np.arange(len(tips))
    # Children follow their parents, so going backwards places each node after all below it.
    for node in range(len(parents) - 1, 0, -1):
        middle, parent = (first[node] + last[node]) / 2, parents[node]
        first[parent], last[parent] = min(first[parent], middle), max(last[parent], middle)
    return np.asarray((first + last) / 2)


def elbows(tree: Tree, x: Floats, y: Floats) -> list[list[tuple[float, float]]]:
    """Each edge as a line from the parent to the child's row, and along that row to the child."""
    return [[(x[up], y[up]), (x[up], y[node]), (x[node], y[node])] for node, up in enumerate(tree.parents) if node]
