//! The loadings of the features and the scores of the samples.

use fearless_simd_macros::simd;
use ndarray::{Array2, aview1};

use super::Chain;
use super::dense::{add_scaled, first_rows, first_rows_mut, product, row, row_mut};
use crate::linalg::{Cholesky, Matrix};
use crate::random::LaneRandom;
use crate::simd::*;

/// A factor with a smaller log scale adds less to a latent mean than rounding does, and so follows its prior.
const NEGLIGIBLE: f64 = -14.0;

/// How far a loading swings to the other side of its conditional mean (Adler 1981). Where most cells have no
/// reads, their latent values and the loadings would otherwise follow each other in a slow random walk. A judgement.
const OVERRELAXATION: f32 = 0.9;

/// The loadings' side of the normal equations, for the factors in use.
pub(super) struct Fit {
    /// `loadings × loadingsᵀ`.
    pub gram: Array2<f32>,
    /// `loadings × latentᵀ`.
    pub projections: Array2<f32>,
}

impl Chain {
    pub(super) fn used_factors(&self) -> usize {
        self.ln_scales.iter().rposition(|&ln_scale| ln_scale > NEGLIGIBLE).map_or(1, |last| last + 1)
    }

    /// Scale × score for the factors in use.
    pub(super) fn scaled_scores(&self) -> Array2<f32> {
        let mut scaled = first_rows(&self.scores, self.used_factors()).to_owned();
        for (mut scores, ln_scale) in scaled.rows_mut().into_iter().zip(&self.ln_scales) {
            scores *= ln_scale.exp() as f32;
        }
        scaled
    }

    /// Rescales each feature with its loadings integrated out, and then draws them. One factorisation, of a
    /// matrix that is at least the identity, serves all features.
    #[simd]
    pub(super) fn draw_loadings<S: Simd>(&mut self, simd: S, random: &mut LaneRandom<S>) {
        let scores = self.scaled_scores();
        let (used, gram) = (scores.nrows(), product(scores.view(), scores.t()));
        let cholesky = Cholesky::new(Matrix::from_fn(used, used, |h, l| f64::from(gram[[h, l]]) + f64::from(h == l)));
        let lower = Array2::from_shape_fn((used, used), |(h, l)| cholesky.lower().row(h)[l] as f32);
        let inverse_row = |h| cholesky.backward((0..used).map(|l| f64::from(l == h)).collect());
        let inverse = (0..used).flat_map(inverse_row).map(|entry| entry as f32).collect();
        let inverse = Array2::from_shape_vec((used, used), inverse).expect("a square");
        // The loadings' conditional means, in the coordinates in which their covariance is the identity.
        let mut whitened = product(product(inverse.view(), scores.view()).view(), self.latent.view());
        let mut forms = vec![0.0; self.weights.len()];
        for (matrix, sign) in [(&self.latent, 1.0), (&whitened, -1.0)] {
            for index in 0..matrix.nrows() {
                for (form, value) in forms.iter_mut().zip(row(matrix, index)) {
                    *form += sign * value * value;
                }
            }
        }
        let factors = self.rescale_features(simd, &forms);

        // The deviations from those means are independent of all else, and the rescaling leaves them as they are.
        let deviations = product(lower.t(), first_rows(&self.loadings, used)) - &whitened;
        first_rows_mut(&mut self.loadings, used).assign(&deviations);
        let loadings = self.loadings.as_slice_mut().expect("stored row by row");
        let fresh = (1.0 - OVERRELAXATION * OVERRELAXATION).sqrt();
        map_in_place!(simd, loadings, deviation => deviation.mul_add(-OVERRELAXATION, random.normal() * fresh));
        whitened *= &aview1(&factors);
        whitened += &first_rows(&self.loadings, used);
        first_rows_mut(&mut self.loadings, used).assign(&product(inverse.t(), whitened.view()));
    }

    /// Draws the scores a factor at a time, which needs no factorisation for each sample.
    #[simd]
    pub(super) fn draw_scores<S: Simd>(&mut self, simd: S, random: &mut LaneRandom<S>) -> Fit {
        let used = self.used_factors();
        let loadings = first_rows(&self.loadings, used);
        let fit = Fit { gram: product(loadings, loadings.t()), projections: product(loadings, self.latent.t()) };
        let scales: Vec<f32> = self.ln_scales[..used].iter().map(|ln_scale| ln_scale.exp() as f32).collect();
        let mut normals = vec![0.0; self.scores.ncols()];
        for h in 0..self.scores.nrows() {
            let (mut slopes, mut curvature) = (vec![0.0; normals.len()], 0.0);
            if h < used {
                add_scaled(&mut slopes, scales[h], row(&fit.projections, h));
                for l in (0..used).filter(|&l| l != h) {
                    add_scaled(&mut slopes, -scales[h] * scales[l] * fit.gram[[h, l]], row(&self.scores, l));
                }
                curvature = scales[h].powi(2) * fit.gram[[h, h]];
            }
            map_in_place!(simd, normals, _old => random.normal());
            let (scores, precisions) = (row_mut(&mut self.scores, h), row(&self.precisions, h));
            for (((score, precision), slope), normal) in scores.iter_mut().zip(precisions).zip(slopes).zip(&normals) {
                *score = (slope + normal * (precision + curvature).sqrt()) / (precision + curvature);
            }
        }
        fit
    }

    /// Three degrees of freedom give each precision a gamma distribution of shape 2.
    #[simd]
    pub(super) fn draw_precisions<S: Simd>(&mut self, simd: S, random: &mut LaneRandom<S>) {
        self.precisions.assign(&self.scores);
        let precisions = self.precisions.as_slice_mut().expect("stored row by row");
        map_in_place!(simd, precisions, score => {
            ln(random.uniform() * random.uniform()) * -2.0 / score.mul_add(score, 3.0)
        });
    }
}
