//! Importance sampling of the exact density around a normal expansion, over all coefficients or beyond a hypothesis.

use fearless_simd_macros::simd;

use super::PlainPosterior;
use crate::Result;
use crate::families::poisson_lognormal::laplace::VALUE;
use crate::poisson_lognormal::curve::Curve;
use crate::poisson_lognormal::feature::{Evaluation, VarianceComponents};
use crate::poisson_lognormal::laplace::{Hypothesis, Laplace};
use crate::simd::*;

/// The relative Monte Carlo error that an integral aims for, and the most batches of points it may take. Judgements.
const RELATIVE_ERROR: f64 = 0.025;
const MOST_BATCHES: usize = 256;
/// A few points can look precise by missing a long tail, so a stop before this many pairs of batches needs a variance
/// that is smaller in proportion. A judgement.
const ENOUGH_PAIRS: f64 = 16.0;

/// The log of an exact integral over its first value, and the variance of that estimate.
#[derive(Clone, Copy)]
pub struct Correction {
    pub ln_ratio: f64,
    pub variance: f64,
}

/// The half space beyond a hypothesis, in coordinates that make the normal expansion standard. The last
/// coordinate is the error of the hypothesis's target.
pub struct HalfSpace<S: Simd> {
    normal: Vec<Lanes<S>>,
    /// The distance to the boundary.
    distance: Lanes<S>,
    /// `ln Φ(−distance) + distance² / 2`.
    ln_mills: Lanes<S>,
}

impl<S: Simd> PlainPosterior<'_, S> {
    /// Compares the exact density with `curve` at the strata of `fit`, by importance sampling from a
    /// Student t around the expansion. The same points integrate the expansion itself, whose integral is
    /// known, and dividing by that removes the noise wherever the posterior is nearly normal.
    #[simd]
    pub(super) fn correct(
        &self,
        simd: S,
        fit: &Laplace<S>,
        curve: &Curve,
        half_space: Option<&HalfSpace<S>>,
    ) -> Result<Correction> {
        let (width, zero) = (self.feature.width(), splat(simd, 0.0));
        let half_degrees = width + 1;
        let level = Wide::load(simd, &fit.ln_variance.to_array().map(|at| curve.at(at.into()))) + fit.ln_determinant;
        // Every integral of a feature uses the same random numbers, so that their errors cancel in ratios.
        let mut random = self.random.clone();
        let mut evaluation = Evaluation::new(simd, &self.feature);
        let (mut across, mut point) = (vec![zero; width + 1], vec![zero; width]);
        let mut step = vec![Wide::splat(simd, 0.0); width];
        let (mut sums, variances) = (RatioSums::default(), VarianceComponents::plain(fit.ln_variance));
        for pair in 1..=MOST_BATCHES / 2 {
            let mut gamma = zero;
            for _ in 0..half_degrees {
                gamma += random.exponential();
            }
            let radius = (half_degrees as f32 / gamma).sqrt();
            for coordinate in &mut across {
                *coordinate = random.normal() * radius;
            }
            match half_space {
                Some(half_space) => half_space.flatten(simd, &mut across),
                None => across[width] = zero,
            }
            let squared = lane_dot(simd, &across, &across);
            let ln_student =
                ln(squared.mul_add(0.5 / half_degrees as f32, 1.0)) * -(half_degrees as f32 + width as f32 / 2.0);
            let uniform = random.uniform();
            let (mut exact, mut expanded) = (zero, zero);
            for (sign, uniform) in [(1.0, uniform), (-1.0, 1.0 - uniform)] {
                let (mut ln_exact, mut ln_expanded) = (-ln_student, squared.mul_sub(-0.5, ln_student));
                for (step, &across) in step.iter_mut().zip(&across) {
                    *step = Wide::widen(across * sign);
                }
                if let Some(HalfSpace { normal, distance, ln_mills }) = half_space {
                    // The exponential that best covers a normal tail (Robert 1995).
                    let rate = (*distance + distance.mul_add(*distance, 4.0).sqrt()) * 0.5;
                    let depth = -ln(uniform) / rate;
                    let ln_proposal = ln(rate * uniform);
                    let target_error = (*distance + depth).mul_add(normal[width], across[width] * sign);
                    ln_exact -= (target_error * target_error).mul_add(0.5, ln_proposal);
                    ln_expanded -= depth.mul_add(depth.mul_add(0.5, *distance), *ln_mills + ln_proposal);
                    for (step, &normal) in step.iter_mut().zip(normal) {
                        *step += Wide::widen(normal * depth);
                    }
                }
                fit.precision.backward(simd, &mut step);
                for ((point, &best), &step) in point.iter_mut().zip(&fit.best).zip(&step) {
                    *point = (best + step).narrow();
                }
                self.feature.evaluate::<S, VALUE>(simd, &point, &variances, &mut evaluation)?;
                exact += exp(((evaluation.value - level).narrow() + ln_exact).max_precise(-80.0));
                expanded += exp(ln_expanded);
            }
            sums.add(exact.to_array(), expanded.to_array());
            let margin = (ENOUGH_PAIRS / pair as f64).max(1.0);
            if sums.estimate().variance * margin < RELATIVE_ERROR * RELATIVE_ERROR {
                break;
            }
        }
        Ok(sums.estimate())
    }
}

impl<S: Simd> HalfSpace<S> {
    /// `null` is the fit under `hypothesis`.
    #[inline(always)]
    pub fn new(simd: S, null: &Laplace<S>, hypothesis: &Hypothesis, side: f64) -> Self {
        let scale = null.distance_covariance.inverse_pivot(0) * -side;
        let mut normal = Vec::with_capacity(null.directions.len() + 1);
        for &direction in &null.directions {
            normal.push((direction * scale).narrow());
        }
        normal.push((scale * hypothesis.covariance.row(0)[0].sqrt()).narrow());
        let ln_mills = Wide::load(simd, &null.ln_mills(side)).narrow();
        Self { normal, distance: (null.distances[0] * side).narrow(), ln_mills }
    }

    /// Projects `vector` onto the boundary's plane.
    #[inline(always)]
    fn flatten(&self, simd: S, vector: &mut [Lanes<S>]) {
        let along = lane_dot(simd, vector, &self.normal);
        for (coordinate, &normal) in vector.iter_mut().zip(&self.normal) {
            *coordinate -= along * normal;
        }
    }
}

#[inline(always)]
fn lane_dot<S: Simd>(simd: S, left: &[Lanes<S>], right: &[Lanes<S>]) -> Lanes<S> {
    let mut sum = splat(simd, 0.0);
    for (a, &b) in left.iter().zip(right) {
        sum = a.mul_add(b, sum);
    }
    sum
}

/// The sums behind a ratio estimate `Σ top / Σ bottom`.
#[derive(Default)]
struct RatioSums {
    top: f64,
    bottom: f64,
    top_squared: f64,
    product: f64,
    bottom_squared: f64,
}

impl RatioSums {
    #[inline]
    fn add(&mut self, tops: [f32; LANES], bottoms: [f32; LANES]) {
        for (top, bottom) in tops.map(f64::from).into_iter().zip(bottoms.map(f64::from)) {
            self.top += top;
            self.bottom += bottom;
            self.top_squared += top * top;
            self.product += top * bottom;
            self.bottom_squared += bottom * bottom;
        }
    }

    fn estimate(&self) -> Correction {
        let ratio = self.top / self.bottom;
        let residual = self.top_squared - 2.0 * ratio * self.product + ratio * ratio * self.bottom_squared;
        Correction { ln_ratio: ratio.ln(), variance: (residual / (self.top * self.top)).max(0.0) }
    }
}
