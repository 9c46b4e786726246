//! What the data identify in a chain's state.

use fearless_simd_macros::simd;
use ndarray::{Array2, Axis};

use super::Chain;
use super::dense::{padded, product, row};
use crate::Result;
use crate::community::largest_eigenvalues;
use crate::simd::*;

/// One draw from the posterior.
#[derive(Debug, Clone, PartialEq)]
pub struct Draw {
    /// Samples × features; each row sums to 1.
    pub proportions: Array2<f32>,
    /// The Bray-Curtis distances between the rows of `proportions`.
    pub distances: Array2<f64>,
    /// The correlations between the samples' latent values.
    pub correlation: Array2<f64>,
    /// Its three largest eigenvalues, by which the authors judge convergence.
    pub eigenvalues: Vec<f64>,
}

impl Chain {
    pub(super) fn draw(&self) -> Result<Draw> {
        let (proportions, mut scores) = (self.proportions(), self.scaled_scores());
        scores /= &(scores.pow2().sum_axis(Axis(0)) + 1.0).sqrt();
        let mut correlation = product(scores.t(), scores.view()).mapv(f64::from);
        correlation.diag_mut().fill(1.0);
        let eigenvalues = largest_eigenvalues(correlation.as_slice().expect("stored row by row"), 3)?;
        Ok(Draw {
            distances: dispatch!(simd => bray_curtis(simd, &proportions)),
            proportions,
            correlation,
            eigenvalues,
        })
    }

    pub(super) fn proportions(&self) -> Array2<f32> {
        let (mut proportions, mut masses) = (Vec::with_capacity(self.latent.len()), vec![0.0; self.weights.len()]);
        for sample in 0..self.latent.nrows() {
            for ((mass, latent), weight) in masses.iter_mut().zip(row(&self.latent, sample)).zip(&self.weights) {
                *mass = weight * f64::from(latent.max(0.0)).powi(2);
            }
            let scale = masses.iter().sum::<f64>().recip();
            proportions.extend(masses.iter().map(|mass| (mass * scale) as f32));
        }
        Array2::from_shape_vec(self.latent.dim(), proportions).expect("one proportion a cell")
    }
}

/// Drawn relative abundances are dense and in single precision, where this is several times faster than the
/// sparse distances.
#[simd]
fn bray_curtis<S: Simd>(simd: S, proportions: &Array2<f32>) -> Array2<f64> {
    let mut distances = Array2::zeros((proportions.nrows(), proportions.nrows()));
    for i in 0..proportions.nrows() {
        let (whole, rest) = row(proportions, i).as_chunks::<LANES>();
        for j in 0..i {
            let (other, other_rest) = row(proportions, j).as_chunks::<LANES>();
            let mut sums = (padded(simd, rest) - padded(simd, other_rest)).abs();
            for (a, b) in whole.iter().zip(other) {
                sums += (Lanes::load_array_ref(simd, a) - Lanes::load_array_ref(simd, b)).abs();
            }
            let distance = f64::from(sums.reduce_sum()) / 2.0;
            (distances[[i, j]], distances[[j, i]]) = (distance, distance);
        }
    }
    distances
}
