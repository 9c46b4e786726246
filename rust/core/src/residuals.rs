//! What a fit leaves in each cluster of samples, from which a caller can tell whether the clusters vary alike.
//!
//! A cluster is the samples with one row of the design, or a unit taken as one observation. An observation's *score*
//! is the derivative of its log likelihood by its linear predictor, and its *information* is minus the second one.

use crate::Matrix;
use crate::linalg::{Cholesky, dot};

/// One cluster's sums over its observations.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Residuals {
    /// Of the squared scores.
    pub squares: f32,
    /// Of their fourth powers.
    pub fourth_powers: f32,
    /// Of the information.
    pub information: f32,
    /// Of the leverages.
    pub leverage: f32,
}

impl Residuals {
    /// Adds `weight` observations with this score and information.
    pub(crate) fn add(&mut self, weight: f32, score: f32, information: f32) {
        let square = score * score;
        self.squares += weight * square;
        self.fourth_powers += weight * square * square;
        self.information += weight * information.max(0.0);
    }
}

/// Fills in the leverages of clusters with these rows of the design, under the standard normal prior.
pub(crate) fn with_leverages(mut clusters: Vec<Residuals>, rows: &Matrix) -> Vec<Residuals> {
    let precision = Cholesky::new(rows.gram(|cluster| clusters[cluster].information.into(), 1.0));
    let mut whitened = Vec::new();
    for (cluster, row) in clusters.iter_mut().zip(rows.rows()) {
        row.clone_into(&mut whitened);
        whitened = precision.forward(whitened);
        cluster.leverage = cluster.information * dot(&whitened, &whitened) as f32;
    }
    clusters
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leverages_are_those_of_weighted_least_squares() {
        // A line through the origin has the leverages w x² / Σ w x², and the prior adds 1 to that sum.
        let (mut clusters, weights) = (vec![Residuals::default(); 3], [2.0, 1.0, 4.0]);
        clusters.iter_mut().zip(weights).for_each(|(cluster, weight)| cluster.add(weight, -3.0, 1.0));
        let clusters = with_leverages(clusters, &Matrix::new(vec![1.0, 2.0, 3.0], 1).unwrap());
        for (cluster, expected) in clusters.iter().zip([2.0 / 43.0, 4.0 / 43.0, 36.0 / 43.0]) {
            assert!((cluster.leverage - expected).abs() < 1e-6);
        }
        assert_eq!((clusters[0].squares, clusters[0].fourth_powers), (18.0, 162.0));
    }
}
