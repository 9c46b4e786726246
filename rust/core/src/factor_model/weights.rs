//! The features' weights, and the rescalings of latent values that leave every relative abundance as it is.

use fearless_simd_macros::simd;
use rand::RngExt;
use rand_distr::{Beta, Distribution};

use super::dense::{multiply, row, row_mut};
use super::{Chain, Data, gamma};
use crate::linalg;
use crate::random::Stream;
use crate::simd::*;
use crate::special::largest;

/// The shapes of the weights' beta prior. The mass is the authors' 10, but at most a tenth of the features:
/// as the second shape nears zero, the prior piles the weights up at 1.
pub(super) fn weight_prior(features: usize) -> (f64, f64) {
    let first = (10.0 / features as f64).min(0.1);
    (first, 0.5 - first)
}

/// Whether to accept weights that were drawn without the prior's factor `(1 − weight)^(second − 1)`.
fn accepts(old_and_new: impl Iterator<Item = (f64, f64)>, second: f64, random: &mut Stream) -> bool {
    let ratio = |(old, new): (f64, f64)| if 0.0 < new && new < 1.0 { (1.0 - old) / (1.0 - new) } else { 0.0 };
    let (odds, uniform) = (old_and_new.map(ratio).product::<f64>(), random.random::<f64>());
    // The power is between ½ and 1, which mostly decides.
    uniform < odds || uniform < odds.powf(1.0 - second)
}

impl Chain {
    /// Draws the weights given each sample's exposure, the gamma variable that makes its cells independent, and
    /// returns the exposures.
    #[simd]
    pub(super) fn draw_weights<S: Simd>(&mut self, simd: S, data: &Data) -> Vec<f64> {
        self.rescale_weights();
        let (first, second) = weight_prior(self.weights.len());
        let (mut rates, mut exposures) = (vec![0.0; self.weights.len()], Vec::with_capacity(data.depths.len()));
        let mut squares = rates.clone();
        for (sample, &depth) in data.depths.iter().enumerate() {
            for (square, latent) in squares.iter_mut().zip(row(&self.latent, sample)) {
                *square = f64::from(latent.max(0.0)).powi(2);
            }
            let (left, right) = (squares.as_chunks::<LANES>(), self.weights.as_chunks::<LANES>());
            let mut sums = Wide::splat(simd, 0.0);
            for (squares, weights) in left.0.iter().zip(right.0) {
                sums = Wide::load(simd, squares).mul_add(Wide::load(simd, weights), sums);
            }
            let mass = sums.to_array().iter().sum::<f64>() + linalg::dot(left.1, right.1);
            let exposure = gamma(depth, mass, &mut self.random);
            linalg::add_scaled(&mut rates, exposure, &squares);
            exposures.push(exposure);
        }
        for ((weight, total), rate) in self.weights.iter_mut().zip(&data.totals).zip(rates) {
            let proposed = gamma(total + first, rate, &mut self.random);
            if accepts([(*weight, proposed)].into_iter(), second, &mut self.random) {
                *weight = proposed;
            }
        }
        exposures
    }

    /// Multiplies all weights by one number, which the counts say nothing about.
    fn rescale_weights(&mut self) {
        let ((first, second), top) = (weight_prior(self.weights.len()), largest(&self.weights));
        let prior = Beta::new(first * self.weights.len() as f64, second).expect("positive shapes");
        let factor = prior.sample(&mut self.random) / top;
        let others = self.weights.iter().filter(|&&weight| weight < top).map(|&weight| (weight, weight * factor));
        if top * factor < 1.0 && accepts(others, second, &mut self.random) {
            self.weights.iter_mut().for_each(|weight| *weight *= factor);
        }
    }

    /// Multiplies each feature's latent values by a number, which it returns, and divides its weight by the square.
    /// `forms` holds the values' squared Mahalanobis lengths with the loadings integrated out.
    #[simd]
    pub(super) fn rescale_features<S: Simd>(&mut self, _: S, forms: &[f32]) -> Vec<f32> {
        let (first, second) = weight_prior(self.weights.len());
        let shape = self.latent.nrows() as f64 / 2.0 - first;
        let mut factors = vec![1.0; forms.len()];
        for ((weight, factor), &form) in self.weights.iter_mut().zip(&mut factors).zip(forms) {
            let square = gamma(shape, f64::from(form) / 2.0, &mut self.random);
            if accepts([(*weight, *weight / square)].into_iter(), second, &mut self.random) {
                (*weight, *factor) = (*weight / square, square.sqrt() as f32);
            }
        }
        for sample in 0..self.latent.nrows() {
            for (latent, factor) in row_mut(&mut self.latent, sample).iter_mut().zip(&factors) {
                *latent *= factor;
            }
        }
        factors
    }

    /// Multiplies each sample's latent values and scores by a number, and then all latent values and scales.
    #[simd]
    pub(super) fn rescale_samples<S: Simd>(&mut self, _: S, residuals: &[f64]) {
        let (used, mut residual_sum) = (self.used_factors(), 0.0);
        let shape = (self.latent.ncols() + used) as f64 / 2.0;
        let mut factors = Vec::with_capacity(residuals.len());
        for (sample, residual) in residuals.iter().enumerate() {
            let prior = (0..used).map(|h| self.precisions[[h, sample]] * self.scores[[h, sample]].powi(2));
            let square = gamma(shape, (residual + f64::from(prior.sum::<f32>())) / 2.0, &mut self.random);
            (0..used).for_each(|factor| self.scores[[factor, sample]] *= square.sqrt() as f32);
            residual_sum += square * residual;
            factors.push(square.sqrt());
        }
        let common = self.rescale_against_noise(residual_sum);
        for (sample, factor) in factors.iter().enumerate() {
            multiply(row_mut(&mut self.latent, sample), factor * common);
        }
    }
}
