//! A rooted tree in flat arrays. Nothing here recurses, so a tree may be as deep as it is large.

mod kernel;
mod newick;
mod reshape;

pub use newick::parse_newick;

use crate::error::require;
use crate::{Job, Result, SparseRows};

/// Nodes in preorder: node 0 is the root, and every other node comes after its parent.
#[derive(Debug, Clone, PartialEq)]
pub struct Tree {
    parents: Vec<usize>,
    lengths: Vec<f64>,
}

impl Tree {
    /// `lengths` are those of the edges above the nodes, NaN where unknown. The root is its own parent.
    pub fn new(parents: Vec<usize>, lengths: Vec<f64>) -> Result<Self> {
        let ordered =
            parents.first() == Some(&0) && parents.iter().enumerate().skip(1).all(|(node, &parent)| parent < node);
        require(ordered && lengths.len() == parents.len(), "a tree's nodes must each come after their parent")?;
        Ok(Self { parents, lengths })
    }

    /// Each node's parent, and the length of the edge above it.
    pub fn into_parts(self) -> (Vec<usize>, Vec<f64>) {
        (self.parents, self.lengths)
    }

    fn size(&self) -> usize {
        self.parents.len()
    }

    fn require_nodes(&self, nodes: &[usize]) -> Result<()> {
        require(!nodes.is_empty() && nodes.iter().all(|&node| node < self.size()), "the tree has no such nodes")
    }

    /// For each node, the sum of `values` over the edges from the root to it.
    pub fn path_sums(&self, values: &[f64]) -> Result<Vec<f64>> {
        require(values.len() == self.size(), "each node needs a value")?;
        let mut sums = vec![0.0; self.size()];
        (1..self.size()).for_each(|node| sums[node] = sums[self.parents[node]] + values[node]);
        Ok(sums)
    }

    /// For each row of `table`, whose column `c` sits at node `tips[c]`, the total below each edge.
    pub fn totals_below(&self, table: &SparseRows, tips: &[usize], job: &Job) -> Result<Vec<Vec<(u32, f64)>>> {
        // The rows that share one set of buffers. A judgement, of speed alone.
        const ROWS: usize = 32;
        self.require_nodes(tips)?;
        require(tips.len() == table.width(), "each column needs a node")?;
        let blocks = job.map(table.height().div_ceil(ROWS), |block| {
            let (mut totals, mut reached) = (vec![0.0; self.size()], vec![0u64; self.size().div_ceil(64)]);
            let of_row = |row: usize| {
                for (column, value) in table.row(row) {
                    totals[tips[column]] += value;
                    reached[tips[column] / 64] |= 1 << (tips[column] % 64);
                }
                // Taking the highest marked node first finishes every child before its parent.
                let mut edges = Vec::new();
                for word in (0..reached.len()).rev() {
                    while reached[word] != 0 {
                        let node = word * 64 + reached[word].ilog2() as usize;
                        reached[word] ^= 1 << (node % 64);
                        let (total, parent) = (std::mem::take(&mut totals[node]), self.parents[node]);
                        if node > 0 {
                            edges.push((node as u32, total));
                            totals[parent] += total;
                            reached[parent / 64] |= 1 << (parent % 64);
                        }
                    }
                }
                edges.reverse();
                edges
            };
            Ok((block * ROWS..table.height()).take(ROWS).map(of_row).collect::<Vec<_>>())
        })?;
        Ok(blocks.into_iter().flatten().collect())
    }
}
