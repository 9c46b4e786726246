//! The factors' scales, under the multiplicative gamma prior of Bhattacharya and Dunson (2011).
//!
//! A scale moves in three ways: against its scores or against its loadings, which suits a strong factor, and
//! against the data, which suits a weak one.

use fearless_simd_macros::simd;
use rand::RngExt;
use rand_distr::{Distribution, Exp1};

use super::Chain;
use super::dense::{multiply, product, row, row_mut, two_rows, weighted_dot};
use super::factors::Fit;
use crate::random::Stream;
use crate::simd::*;

/// The shapes of the first step in precision and of the later ones, and the prior of the first step's rate. They
/// follow the model's authors.
pub(super) const FIRST_SHAPE: f64 = 3.0;
pub(super) const LATER_SHAPE: f64 = 4.0;
pub(super) const RATE_PRIOR: (f64, f64) = (1.0, 0.3);
/// The width of a slice for the log size of `n` normal values, times `√n`, and for a move against the data. Both are
/// judgements, which change how fast the chains mix and not what they sample.
const SIZE_WIDTH: f64 = 5.0;
const DATA_WIDTH: f64 = 1.5;

/// The log prior density of the step down to factor `h`, if there is one. The first step's rate is integrated out.
fn ln_step_prior(ln_scales: &[f64], h: usize) -> impl Fn(f64) -> f64 + use<> {
    let ln_step = ln_scales.get(h).map(|ln_scale| 2.0 * (if h == 0 { 0.0 } else { ln_scales[h - 1] } - ln_scale));
    let step = ln_step.map(f64::exp);
    // The argument is the logarithm of what the factor's scale is multiplied by, relative to the one before it.
    move |shift| match step.map(|step| step * (-2.0 * shift).exp()) {
        None => 0.0,
        Some(step) if h == 0 => -2.0 * shift * FIRST_SHAPE - (FIRST_SHAPE + RATE_PRIOR.0) * (step + RATE_PRIOR.1).ln(),
        Some(step) => -2.0 * shift * LATER_SHAPE - step,
    }
}

/// The log prior density as a function of a shift in one log scale.
fn ln_prior(ln_scales: &[f64], h: usize) -> impl Fn(f64) -> f64 + use<> {
    let (own, next) = (ln_step_prior(ln_scales, h), ln_step_prior(ln_scales, h + 1));
    move |shift| own(shift) + next(-shift)
}

/// A slice step from zero, by shrinking an interval of this width (Neal 2003).
fn slice_step(ln_density: impl Fn(f64) -> f64, width: f64, random: &mut Stream) -> f64 {
    let depth: f64 = Exp1.sample(random);
    let (level, mut low) = (ln_density(0.0) - depth, -width * random.random::<f64>());
    let mut high = low + width;
    while high - low > 1e-12 {
        let shift = low + (high - low) * random.random::<f64>();
        if ln_density(shift) > level {
            return shift;
        }
        *(if shift < 0.0 { &mut low } else { &mut high }) = shift;
    }
    0.0
}

/// The log density of standard normal values with this sum of squares, as their log size is shifted.
fn ln_normals(count: usize, squares: f64, shift: f64) -> f64 {
    count as f64 * shift - squares / 2.0 * (2.0 * shift).exp()
}

/// A slice width for the log size of this many normal values.
fn width_for(count: usize) -> f64 {
    SIZE_WIDTH / (count as f64).sqrt()
}

impl Chain {
    #[simd]
    pub(super) fn draw_scales<S: Simd>(&mut self, simd: S, fit: &Fit) {
        self.scale_against_data(simd, fit);
        for h in 0..self.used_factors() {
            let (scores, loadings) = (row(&self.scores, h), row(&self.loadings, h));
            let squares =
                [weighted_dot(simd, row(&self.precisions, h), scores, scores), dot(simd, loadings, loadings).into()];
            for (matrix, squares) in [&mut self.scores, &mut self.loadings].into_iter().zip(squares) {
                let (prior, count) = (ln_prior(&self.ln_scales, h), matrix.ncols());
                let ln_density = |shift| prior(shift) + ln_normals(count, squares, -shift);
                let shift = slice_step(ln_density, width_for(count), &mut self.random);
                self.ln_scales[h] += shift;
                multiply(row_mut(matrix, h), (-shift).exp());
            }
        }
        self.swap_neighbours();
    }

    /// Multiplies the scales from each factor on. The log likelihood is a quadratic in the multipliers.
    #[inline(always)]
    fn scale_against_data<S: Simd>(&mut self, simd: S, fit: &Fit) {
        let (scores, factors) = (self.scaled_scores(), self.ln_scales.len());
        let (used, curvatures) = (scores.nrows(), product(scores.view(), scores.t()) * &fit.gram);
        // The slope towards larger scales, and the curvature, of each factor together with all later ones.
        let (mut slopes, mut tails) = (vec![0.0; factors], vec![0.0; factors + 1]);
        let sum = |values: &[f32]| values.iter().map(|&value| f64::from(value)).sum::<f64>();
        for h in (0..used).rev() {
            slopes[h] = dot(simd, row(&scores, h), row(&fit.projections, h)).into();
            tails[h] = tails[h + 1] + f64::from(curvatures[[h, h]]) + 2.0 * sum(&row(&curvatures, h)[h + 1..]);
        }
        let mut ln_multiplier = 0.0;
        for h in 0..factors {
            self.ln_scales[h] += ln_multiplier;
            let multiplier = ln_multiplier.exp();
            let (slope, curvature) = (multiplier * slopes[h..].iter().sum::<f64>(), multiplier.powi(2) * tails[h]);
            let prior = ln_step_prior(&self.ln_scales, h);
            let ln_density = |shift: f64| prior(shift) + shift.exp() * (slope - curvature / 2.0 * shift.exp());
            let shift = slice_step(ln_density, DATA_WIDTH, &mut self.random);
            self.ln_scales[h] += shift;
            ln_multiplier += shift;
            let settled = ln_multiplier.exp();
            (h + 1..used).for_each(|later| slopes[later] -= settled * f64::from(curvatures[[h, later]]));
        }
    }

    /// Lets factors of similar scales change places.
    fn swap_neighbours(&mut self) {
        for h in 1..self.ln_scales.len() {
            let gap = self.ln_scales[h] - self.ln_scales[h - 1];
            let change = |step, shift| {
                let prior = ln_step_prior(&self.ln_scales, step);
                prior(shift) - prior(0.0)
            };
            if self.random.random::<f64>().ln() < change(h - 1, gap) + change(h, -2.0 * gap) + change(h + 1, gap) {
                self.ln_scales.swap(h - 1, h);
                for matrix in [&mut self.scores, &mut self.precisions, &mut self.loadings] {
                    let [earlier, later] = two_rows(matrix, h - 1, h);
                    earlier.swap_with_slice(later);
                }
            }
        }
    }

    /// Multiplies all scales by a number, which it returns for the latent values. This stands for the paper's
    /// update of the noise.
    pub(super) fn rescale_against_noise(&mut self, residual_sum: f64) -> f64 {
        let (prior, cells) = (ln_step_prior(&self.ln_scales, 0), self.latent.len());
        let ln_density = |shift| prior(shift) + ln_normals(cells, residual_sum, shift);
        let shift = slice_step(ln_density, width_for(cells), &mut self.random);
        self.ln_scales.iter_mut().for_each(|ln_scale| *ln_scale += shift);
        shift.exp()
    }
}
