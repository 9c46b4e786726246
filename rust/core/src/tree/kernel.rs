//! Solving with the covariance of a Brownian motion on the tree, in time linear in its nodes.

use super::Tree;
use crate::error::require;
use crate::linalg::add_scaled;
use crate::{Matrix, Result};

impl Tree {
    /// `Σ⁻¹ × values` and `ln det Σ`, where Σ is `signal` times the length that two tips' paths from the root
    /// share, plus `noise` on the diagonal. Row `k` of `values` belongs to node `tips[k]`.
    pub fn solve_kernel(&self, tips: &[usize], values: &Matrix, signal: f64, noise: f64) -> Result<(Matrix, f64)> {
        self.require_nodes(tips)?;
        require(tips.len() == values.height() && noise > 0.0 && signal >= 0.0, "each tip needs a row, and some noise")?;
        // Upwards, each node gathers what the tips below say about its own value: a precision and a weighted sum.
        let (mut precisions, mut sums) = (vec![0.0; self.size()], vec![vec![0.0; values.width()]; self.size()]);
        for (&tip, row) in tips.iter().zip(values.rows()) {
            precisions[tip] += 1.0 / noise;
            add_scaled(&mut sums[tip], 1.0 / noise, row);
        }
        let (mut ln_determinant, mut kept) = (tips.len() as f64 * noise.ln(), vec![0.0; self.size()]);
        for node in (1..self.size()).rev() {
            kept[node] = 1.0 / (1.0 + signal * self.lengths[node] * precisions[node]);
            ln_determinant -= kept[node].ln();
            precisions[self.parents[node]] += kept[node] * precisions[node];
            let (above, own) = sums.split_at_mut(node);
            add_scaled(&mut above[self.parents[node]], kept[node], &own[0]);
        }
        // Downwards, the sums become the motion's posterior means. It starts at zero.
        sums[0].fill(0.0);
        for node in 1..self.size() {
            let (above, own) = sums.split_at_mut(node);
            let variance = signal * self.lengths[node];
            own[0]
                .iter_mut()
                .zip(&above[self.parents[node]])
                .for_each(|(sum, mean)| *sum = kept[node] * (mean + variance * *sum));
        }
        let solved = Matrix::from_fn(tips.len(), values.width(), |k, j| (values.row(k)[j] - sums[tips[k]][j]) / noise);
        Ok((solved, ln_determinant))
    }
}
