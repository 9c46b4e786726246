//! Moves of two factors at a time that leave every latent mean as it is.

use std::f32::consts::PI;

use fearless_simd_macros::simd;
use rand::RngExt;
use rand_distr::{Distribution, Exp1, StandardNormal};

use super::Chain;
use super::dense::{add_row, padded, row, two_rows, weighted_dot};
use crate::simd::*;

impl Chain {
    /// The factors that the data hold in place. The others move freely without help.
    fn strong_factors(&self) -> Vec<usize> {
        let weakest = -0.5 * (self.latent.nrows().min(self.latent.ncols()) as f64).ln();
        (0..self.ln_scales.len()).filter(|&h| self.ln_scales[h] > weakest).collect()
    }

    /// Adds some of one factor's scores to another's, and makes up for it in the loadings. Strong factors would
    /// otherwise turn only slowly, because their scores and loadings hold each other in place.
    #[simd]
    pub(super) fn shear_factors<S: Simd>(&mut self, simd: S) {
        let strong = self.strong_factors();
        let scales: Vec<f64> = self.ln_scales.iter().map(|ln_scale| ln_scale.exp()).collect();
        for &h in &strong {
            let length = f64::from(dot(simd, row(&self.loadings, h), row(&self.loadings, h)));
            for &l in strong.iter().filter(|&&l| l != h) {
                let (precisions, added, ratio) =
                    (row(&self.precisions, h), row(&self.scores, l), scales[h] / scales[l]);
                let precision = weighted_dot(simd, precisions, added, added) + ratio * ratio * length;
                let slope = ratio * f64::from(dot(simd, row(&self.loadings, h), row(&self.loadings, l)))
                    - weighted_dot(simd, precisions, added, row(&self.scores, h));
                let normal: f64 = StandardNormal.sample(&mut self.random);
                let shear = (slope + normal * precision.sqrt()) / precision;
                add_row(&mut self.scores, h, shear as f32, l);
                add_row(&mut self.loadings, l, (-shear * ratio) as f32, h);
            }
        }
    }

    /// Proposes to turn each pair of factors by any angle, with the precisions integrated out. The scores' heavy
    /// tails give a mode to each way of lining the factors up with outlying samples, and small steps stay in one.
    #[simd]
    pub(super) fn rotate_factors<S: Simd>(&mut self, simd: S) {
        let strong = self.strong_factors();
        for (place, &h) in strong.iter().enumerate() {
            for &l in &strong[..place] {
                let (sine, cosine) = (PI * self.random.random_range(-1.0..1.0f32).powi(3)).sin_cos();
                let ratio = (self.ln_scales[l] - self.ln_scales[h]).exp() as f32;
                let (up, down) = (sine * ratio, sine / ratio);
                let (one, other) = (row(&self.scores, h), row(&self.scores, l));
                let mut ln_odds = splat(simd, 0.0);
                for at in (0..one.len()).step_by(LANES) {
                    let (a, b) = (padded(simd, &one[at..]), padded(simd, &other[at..]));
                    ln_odds += ln(tails(a, b) / tails(a * cosine + b * up, b * cosine - a * down));
                }
                let depth: f32 = Exp1.sample(&mut self.random);
                if 2.0 * ln_odds.reduce_sum() > -depth {
                    turn(two_rows(&mut self.scores, h, l), cosine, up, down);
                    turn(two_rows(&mut self.loadings, h, l), cosine, sine, sine);
                }
            }
        }
    }
}

/// The density of two scores is this to the power of −2.
#[inline(always)]
fn tails<S: Simd>(one: Lanes<S>, other: Lanes<S>) -> Lanes<S> {
    one.mul_add(one, 3.0) * other.mul_add(other, 3.0)
}

#[inline(always)]
fn turn([one, other]: [&mut [f32]; 2], cosine: f32, up: f32, down: f32) {
    for (a, b) in one.iter_mut().zip(other) {
        (*a, *b) = (*a * cosine + *b * up, *b * cosine - *a * down);
    }
}
