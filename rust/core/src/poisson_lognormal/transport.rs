//! A change of coordinates under which one feature's posterior is nearly a standard normal.
//!
//! The last coordinate gives the log variance. The others give the coefficients, whose place and spread
//! follow the variance, which opens out the funnel that small samples have.

use fearless_simd_macros::simd;

use super::feature::{Evaluation, Feature, GRADIENT};
use super::laplace::Laplace;
use super::marginal::{Marginal, TabulatedPrior};
use crate::Result;
use crate::simd::*;
use crate::special::ln_normal_cdf;

/// The log variance is fitted to its quantiles this many normal deviations from its median.
const FITTED_AT: f64 = 2.2;
/// The slope of the log variance changes from its left value to its right over about this distance.
const BEND_WIDTH: f32 = 1.5;
/// Curves in the last coordinate level off beyond about this distance.
const LEVEL_OFF: f32 = 5.0;

pub struct Transport<'a, S: Simd> {
    feature: &'a Feature<'a>,
    prior: &'a TabulatedPrior,
    /// The log variance is `median + slope × x + bend × (√(x² + BEND_WIDTH²) − BEND_WIDTH)`.
    median: f32,
    slope: f32,
    bend: f32,
    /// For each coefficient, a quadratic for its place; for each axis, one for the log of its length.
    places: Vec<[f32; 3]>,
    ln_lengths: Vec<[f32; 3]>,
    /// The axes, one after another. Axis `k` moves only the first `k + 1` coefficients.
    axes: Vec<f32>,
    evaluation: Evaluation<S>,
    lengths: Vec<Lanes<S>>,
}

/// Where sixteen chains stand.
#[derive(Clone)]
pub struct State<S: Simd> {
    pub position: Vec<Lanes<S>>,
    /// The coefficients, then the log variance.
    pub parameters: Vec<Lanes<S>>,
    /// The log of the posterior density over the standard normal one, and its gradient.
    pub excess: Lanes<S>,
    pub force: Vec<Lanes<S>>,
}

#[inline(always)]
fn levelling<S: Simd>(x: Lanes<S>) -> Lanes<S> {
    1.0 / (x * x).mul_add(1.0 / (LEVEL_OFF * LEVEL_OFF), 1.0).sqrt()
}

impl<'a, S: Simd> Transport<'a, S> {
    /// `laplace` must be fitted at the strata of `marginal`.
    #[simd]
    pub fn new(
        simd: S,
        feature: &'a Feature<'a>,
        prior: &'a TabulatedPrior,
        marginal: &Marginal,
        laplace: &Laplace<S>,
    ) -> Self {
        let outer = ln_normal_cdf(-FITTED_AT).exp();
        let [low, median, high] =
            [outer, 0.5, 1.0 - outer].map(|probability| marginal.quantile(probability) as f32);
        let slope = (high - low) / (2.0 * FITTED_AT as f32);
        let bend = ((high + low) / 2.0 - median) / ((FITTED_AT as f32).hypot(BEND_WIDTH) - BEND_WIDTH);

        let strata = normal_quantile(Lanes::from_fn(simd, |lane| (lane as f32 + 0.5) / LANES as f32));
        let strata = strata * levelling(strata);
        let (width, middle) = (feature.width(), LANES / 2);
        let (mut places, mut ln_lengths, mut axes) = (Vec::new(), Vec::new(), Vec::new());
        let mut axis = vec![Wide::splat(simd, 0.0); width];
        for k in 0..width {
            places.push(fit_quadratic(strata, laplace.best[k].narrow()));
            let lengths = laplace.precision.inverse_pivot(k);
            ln_lengths.push(fit_quadratic(strata, ln((lengths / lengths.lane(middle)).narrow())));
            axis.fill(Wide::splat(simd, 0.0));
            axis[k] = Wide::splat(simd, 1.0);
            laplace.precision.backward(simd, &mut axis);
            axes.extend(axis[..=k].iter().map(|entry| entry.lane(middle) as f32));
        }
        Self {
            feature,
            prior,
            median,
            slope,
            bend: bend.max(-0.8 * slope).min(0.8 * slope),
            places,
            ln_lengths,
            axes,
            evaluation: Evaluation::new(simd, &feature.shared.design),
            lengths: vec![splat(simd, 0.0); width],
        }
    }

    #[inline(always)]
    fn axis(&self, k: usize) -> &[f32] {
        &self.axes[k * (k + 1) / 2..][..=k]
    }

    /// Moves and stretches axis `k` so that the position `mean + spread × x` becomes `x`.
    pub fn standardise(&mut self, k: usize, mean: f32, spread: f32) {
        let [constant, linear, square] = self.ln_lengths[k];
        let length = [1.0, linear, square + linear * linear / 2.0].map(|term| term * constant.exp());
        for (place, entry) in self.places.iter_mut().zip(&self.axes[k * (k + 1) / 2..][..=k]) {
            place.iter_mut().zip(length).for_each(|(place, length)| *place += mean * length * entry);
        }
        self.ln_lengths[k][0] += spread.ln();
    }

    /// Fills in the rest of `state` from its position. `level` is subtracted from the log density.
    #[simd]
    pub fn locate(&mut self, simd: S, state: &mut State<S>, level: f64) -> Result<()> {
        let (width, zero) = (self.feature.width(), splat(simd, 0.0));
        let (coefficients, last) = state.parameters.split_at_mut(width);
        let x = state.position[width];
        let root = x.mul_add(x, BEND_WIDTH * BEND_WIDTH).sqrt();
        let per_root = 1.0 / root;
        let ln_variance = (root - BEND_WIDTH).mul_add(self.bend, x.mul_add(self.slope, self.median));
        let stretch = (x * per_root).mul_add(self.bend, self.slope);
        let levelled = levelling(x);
        let t = x * levelled;
        last[0] = ln_variance;

        let mut excess = (x * x).mul_add(0.5, ln(stretch));
        for (coefficient, &place) in coefficients.iter_mut().zip(&self.places) {
            *coefficient = polynomial(t, place);
        }
        for (k, &position) in state.position[..width].iter().enumerate() {
            let ln_length = polynomial(t, self.ln_lengths[k]);
            self.lengths[k] = exp(ln_length);
            excess += (position * position).mul_add(0.5, ln_length);
            let along = position * self.lengths[k];
            for (coefficient, &entry) in coefficients.iter_mut().zip(self.axis(k)) {
                *coefficient = along.mul_add(entry, *coefficient);
            }
        }
        let held = ln_variance.max(self.prior.low as f32).min(self.prior.high as f32);
        self.feature.evaluate::<S, GRADIENT>(simd, coefficients, held, &mut self.evaluation)?;
        let (ln_prior, prior_slope) = self.prior.at(held);
        excess += (self.evaluation.value - level).narrow() + ln_prior;
        state.excess = held.simd_eq(ln_variance).select(excess, splat(simd, f32::NEG_INFINITY));

        let mut by_t = zero;
        for k in 0..width {
            let mut along = zero;
            for (slope, &entry) in self.evaluation.gradient.iter().zip(self.axis(k)) {
                along = slope.mul_add(entry, along);
            }
            along *= self.lengths[k];
            state.force[k] = along + state.position[k];
            by_t = self.evaluation.gradient[k].mul_add(quadratic_slope(t, self.places[k]), by_t);
            by_t =
                along.mul_add(state.position[k], 1.0).mul_add(quadratic_slope(t, self.ln_lengths[k]), by_t);
        }
        let jacobian_slope = per_root * per_root * per_root * (self.bend * BEND_WIDTH * BEND_WIDTH) / stretch;
        let through_variance =
            (self.evaluation.by_ln_variance + prior_slope).mul_add(stretch, jacobian_slope);
        state.force[width] = by_t.mul_add(levelled * levelled * levelled, through_variance + x);
        Ok(())
    }
}

#[inline(always)]
fn quadratic_slope<S: Simd>(t: Lanes<S>, [_, linear, square]: [f32; 3]) -> Lanes<S> {
    t.mul_add(2.0 * square, linear)
}

/// The least-squares quadratic through `values` at `nodes`, which are symmetric about zero.
#[inline(always)]
fn fit_quadratic<S: Simd>(nodes: Lanes<S>, values: Lanes<S>) -> [f32; 3] {
    let mean_square = (nodes * nodes).reduce_sum() / LANES as f32;
    let bowl = nodes.mul_sub(nodes, mean_square);
    let square = (bowl * values).reduce_sum() / (bowl * bowl).reduce_sum();
    let linear = (nodes * values).reduce_sum() / (LANES as f32 * mean_square);
    [values.reduce_sum() / LANES as f32 - square * mean_square, linear, square]
}
