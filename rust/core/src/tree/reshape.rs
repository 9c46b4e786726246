//! Pruning and rooting. Each returns the new tree, and for each of its nodes the old node, if there was one.

use super::Tree;
use crate::Result;
use crate::error::require;

type Reshaped = (Tree, Vec<Option<usize>>);

impl Tree {
    /// Keeps the paths from the root to `tips`, and joins the edges that no longer fork. The root stays where
    /// it is, so no distance between the remaining samples changes.
    pub fn pruned(&self, tips: &[usize]) -> Result<Reshaped> {
        self.require_nodes(tips)?;
        let mut forks = vec![0usize; self.size()];
        tips.iter().for_each(|&tip| forks[tip] = 2);
        (1..self.size()).rev().for_each(|node| forks[self.parents[node]] += forks[node].min(1));
        let (mut pruned, mut origins) = (Self { parents: vec![0], lengths: vec![0.0] }, vec![Some(0)]);
        // For each old node, the nearest kept one at or above it, and how far above that is.
        let mut above = vec![(0, 0.0); self.size()];
        for node in 1..self.size() {
            let (parent, length) = above[self.parents[node]];
            above[node] = (parent, length + self.lengths[node]);
            if forks[node] > 1 {
                pruned.parents.push(parent);
                pruned.lengths.push(above[node].1);
                above[node] = (origins.len(), 0.0);
                origins.push(Some(node));
            }
        }
        Ok((pruned, origins))
    }

    /// Roots the tree at the middle of its longest path between two tips.
    pub fn rooted_at_midpoint(&self) -> Result<Reshaped> {
        require(
            self.size() > 2 && self.lengths[1..].iter().all(|&length| length >= 0.0),
            "rooting needs branch lengths",
        )?;
        let mut neighbours = vec![Vec::new(); self.size()];
        for node in 1..self.size() {
            neighbours[node].push((self.parents[node], self.lengths[node]));
            neighbours[self.parents[node]].push((node, self.lengths[node]));
        }
        let farthest = |from: usize| -> Result<_> {
            let (tree, origins) = walk(&neighbours, from);
            let depths = tree.path_sums(&tree.lengths)?;
            let end = (1..depths.len()).max_by(|&a, &b| depths[a].total_cmp(&depths[b])).unwrap_or(0);
            Ok((tree, origins, depths, end))
        };
        let (_, origins, _, end) = farthest(0)?;
        let (tree, origins, depths, mut below) = farthest(origins[end])?;
        let half = depths[below] / 2.0;
        while depths[tree.parents[below]] > half {
            below = tree.parents[below];
        }

        let (root, ends) = (self.size(), [below, tree.parents[below]]);
        neighbours.push(ends.map(|end| (origins[end], (depths[end] - half).abs())).into());
        for (end, other) in [(ends[0], ends[1]), (ends[1], ends[0])] {
            neighbours[origins[end]].retain(|&(node, _)| node != origins[other]);
        }
        let (rooted, origins) = walk(&neighbours, root);
        Ok((rooted, origins.into_iter().map(|node| (node != root).then_some(node)).collect()))
    }
}

/// The tree in preorder from `root`, and where each of its nodes is in `neighbours`.
fn walk(neighbours: &[Vec<(usize, f64)>], root: usize) -> (Tree, Vec<usize>) {
    let (mut tree, mut origins) = (Tree { parents: Vec::new(), lengths: Vec::new() }, Vec::new());
    let mut waiting = vec![(root, 0, 0.0)];
    while let Some((node, parent, length)) = waiting.pop() {
        origins.push(node);
        tree.parents.push(parent);
        tree.lengths.push(length);
        let onward = neighbours[node].iter().rev().filter(|&&(next, _)| next != origins[parent]);
        waiting.extend(onward.map(|&(next, length)| (next, origins.len() - 1, length)));
    }
    (tree, origins)
}
