//! What a fit leaves in each cluster of samples, from which a caller can tell whether the clusters vary alike.
//!
//! A cluster is the samples with one row of the design, or a unit taken as one observation. An observation's *score*
//! is the derivative of its log likelihood by its linear predictor, and its *information* is minus the second one.

use crate::Matrix;
use crate::linalg::{Cholesky, add_scaled, dot};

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

/// `weight` observations of one cluster that have the same score and information.
#[derive(Clone, Copy)]
pub(crate) struct Observation {
    pub cluster: usize,
    pub weight: f64,
    pub score: f64,
    pub information: f64,
}

/// The residuals of clusters with these `rows` of the design, under the standard normal prior.
///
/// The scores are first moved by one Newton step of the likelihood alone. A penalty, or a fit that stopped short,
/// leaves a score that dividing by one less the leverage would magnify.
pub(crate) fn residuals(observations: &[Observation], rows: &Matrix) -> Vec<Residuals> {
    let (mut information, mut gradient) = (vec![0.0; rows.height()], vec![0.0; rows.width()]);
    let mut scores = information.clone();
    for one in observations {
        information[one.cluster] += one.weight * one.information;
        scores[one.cluster] += one.weight * one.score;
    }
    rows.rows().zip(scores).for_each(|(row, score)| add_scaled(&mut gradient, score, row));
    let precision = Cholesky::new(rows.gram(|cluster| information[cluster], 1.0));
    let steps = rows.times(&precision.solve(gradient));

    let (mut clusters, mut whitened) = (vec![Residuals::default(); rows.height()], Vec::new());
    for one in observations {
        let square = (one.score - one.information * steps[one.cluster]).powi(2);
        clusters[one.cluster].squares += (one.weight * square) as f32;
        clusters[one.cluster].fourth_powers += (one.weight * square * square) as f32;
    }
    for ((cluster, row), information) in clusters.iter_mut().zip(rows.rows()).zip(information) {
        row.clone_into(&mut whitened);
        whitened = precision.forward(whitened);
        (cluster.information, cluster.leverage) =
            (information as f32, (information * dot(&whitened, &whitened)) as f32);
    }
    clusters
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn residuals_and_leverages_are_those_of_ridge_regression() {
        // At a slope of zero the scores of a normal model are its responses.
        let (weights, xs, ys) = ([2.0, 1.0, 4.0], [1.0, 2.0, 3.0], [3.0, -1.0, 5.0]);
        let observations: Vec<_> = (0..3)
            .map(|cluster| Observation { cluster, weight: weights[cluster], score: ys[cluster], information: 1.0 })
            .collect();
        let slope: f64 = (6.0 - 2.0 + 60.0) / 43.0;
        for (k, own) in residuals(&observations, &Matrix::new(xs.into(), 1).unwrap()).iter().enumerate() {
            let residual: f64 = ys[k] - slope * xs[k];
            assert!((f64::from(own.leverage) - weights[k] * xs[k] * xs[k] / 43.0).abs() < 1e-6);
            assert!((f64::from(own.squares) - weights[k] * residual.powi(2)).abs() < 1e-4);
            assert!((f64::from(own.fourth_powers) - weights[k] * residual.powi(4)).abs() < 1e-3);
        }
    }
}
