//! Posterior probabilities too small for any chain to visit.
//!
//! A tail is integrated where it lies. At each variance Newton's method finds the likeliest point on the
//! null hypothesis, a normal expansion there gives a first value, and importance sampling of the exact
//! density corrects it. The work does not grow as the probability shrinks.

use fearless_simd_macros::simd;

use super::curve::Curve;
use super::feature::{Evaluation, Feature};
use super::laplace::{Accuracy, Hypothesis, Laplace};
use super::marginal::{Marginal, TabulatedPrior};
use super::transport::Transport;
use crate::Result;
use crate::families::poisson_lognormal::laplace::VALUE;
use crate::random::LaneRandom;
use crate::simd::*;
use crate::special::ln_sum_exp;

pub const SURVEY: Accuracy = Accuracy { gain: 0.02, depth: 15.0 };
pub const STRATA: Accuracy = Accuracy { gain: 0.05, depth: f64::INFINITY };
/// The interpolation error that a survey allows at the top of its curve, and how far down it cares.
pub const RESOLUTION: (f64, f64) = (0.05, 7.0);
/// The relative Monte Carlo error that an integral aims for, and the most batches of points it may take.
const RELATIVE_ERROR: f64 = 0.025;
const MOST_BATCHES: usize = 256;

/// One feature's posterior as a whole, which its tails are measured against.
pub struct Whole<'a, S: Simd> {
    pub feature: &'a Feature<'a>,
    pub prior: &'a TabulatedPrior,
    pub curve: &'a Curve,
    pub marginal: Marginal,
    /// Fitted at the strata of `marginal`.
    pub laplace: Laplace<S>,
    random: LaneRandom<S>,
    correction: Option<Correction>,
}

/// The log of an exact integral over its first value, and the variance of that estimate.
#[derive(Clone, Copy)]
struct Correction {
    ln_ratio: f64,
    variance: f64,
}

/// The half space beyond a hypothesis, in coordinates that make the normal expansion standard. The last
/// coordinate is the error of the hypothesis's target.
struct HalfSpace<S: Simd> {
    normal: Vec<Lanes<S>>,
    /// The distance to the boundary.
    distance: Lanes<S>,
    /// `ln Φ(−distance) + distance² / 2`.
    ln_mills: Lanes<S>,
}

impl<'a, S: Simd> Whole<'a, S> {
    #[simd]
    pub fn new(
        simd: S,
        feature: &'a Feature<'a>,
        prior: &'a TabulatedPrior,
        curve: &'a Curve,
        random: LaneRandom<S>,
    ) -> Result<Self> {
        let marginal = Marginal::new(simd, curve, prior);
        let accuracy = Accuracy { gain: 0.005, ..STRATA };
        let laplace = Laplace::fit(simd, feature, &marginal.strata(), curve, None, &[0.0; LANES], accuracy)?;
        Ok(Self { feature, prior, curve, marginal, laplace, random, correction: None })
    }

    #[inline(always)]
    pub fn transport(&self, simd: S) -> Result<Transport<'a, S>> {
        Transport::new(simd, self.feature, self.prior, &self.marginal, &self.laplace)
    }

    /// Surveys a curve that lies below the whole posterior's, and mostly at larger variances.
    fn survey(&self, measure: impl FnMut(&[f64; LANES], &Curve) -> Result<Curve>) -> Result<Curve> {
        let low = self.marginal.low.max(self.curve.nodes[0]);
        Curve::survey((low, self.prior.high), self.curve, |at| self.prior.roughly(at), RESOLUTION, measure)
    }

    /// The log probability that the one row of `hypothesis` lies below its target, if `side` is 1, or
    /// above it, if `side` is −1.
    #[simd]
    pub fn ln_tail(&mut self, simd: S, hypothesis: &Hypothesis, side: f64) -> Result<f64> {
        let curve = self.survey(|nodes, start| {
            let ln_weights = nodes.map(|at| self.prior.roughly(at));
            let fit = Laplace::fit(simd, self.feature, nodes, start, Some(hypothesis), &ln_weights, SURVEY)?;
            Ok(fit.curve(simd, (fit.ln_mass() + Wide::load(simd, &fit.ln_mills(side))).to_array()))
        })?;
        let marginal = Marginal::new(simd, &curve, self.prior);
        let first_value = marginal.ln_mass - self.marginal.ln_mass;
        if first_value < -300.0 {
            return Ok(first_value);
        }

        let fit =
            Laplace::fit(simd, self.feature, &marginal.strata(), &curve, Some(hypothesis), &[0.0; LANES], STRATA)?;
        let scale = fit.spread.inverse_pivot(0) * -side;
        let mut normal = Vec::with_capacity(fit.directions.len() + 1);
        for &direction in &fit.directions {
            normal.push((direction * scale).narrow());
        }
        normal.push((scale * hypothesis.covariance.row(0)[0].sqrt()).narrow());
        let half_space = HalfSpace {
            normal,
            distance: (fit.distances[0] * side).narrow(),
            ln_mills: Wide::load(simd, &fit.ln_mills(side)).narrow(),
        };
        let tail = self.correct(simd, &fit, &curve, Some(&half_space))?;
        let whole = match self.correction {
            Some(known) => known,
            None => self.correct(simd, &self.laplace, self.curve, None)?,
        };
        self.correction = Some(whole);
        // With dozens of skewed coefficients the weights degenerate, while the errors of the two first
        // values mostly cancel. So a correction counts only as far as it is known.
        let trust = 1.0 / (1.0 + (tail.variance + whole.variance) / 0.1);
        Ok(first_value + trust * (tail.ln_ratio - whole.ln_ratio))
    }

    /// The log p-value of all rows of `hypothesis` together: the χ² tail of the likelihood ratio at each
    /// variance, averaged over the variance's posterior. For normal data that is the F test.
    #[simd]
    pub fn ln_joint_tail(&self, simd: S, hypothesis: &Hypothesis) -> Result<f64> {
        let strata = self.marginal.strata();
        let null = Laplace::fit(simd, self.feature, &strata, self.curve, Some(hypothesis), &[0.0; LANES], STRATA)?;
        let near = ln_sum_exp(&self.laplace.ln_ratio_tails(&null)) - (LANES as f64).ln();
        if near > 0.2f64.ln() {
            return Ok(near.min(0.0));
        }
        let curve = self.survey(|nodes, start| {
            let ln_weights = nodes.map(|at| self.prior.roughly(at));
            let null = Laplace::fit(simd, self.feature, nodes, start, Some(hypothesis), &ln_weights, SURVEY)?;
            let handicap = (null.height - Wide::load(simd, &nodes.map(|at| self.curve.at(at)))).to_array();
            let ln_weights = std::array::from_fn(|lane| ln_weights[lane] + handicap[lane]);
            let free = Laplace::fit(simd, self.feature, nodes, self.curve, None, &ln_weights, SURVEY)?;
            Ok(null.curve(simd, (free.ln_mass() + Wide::load(simd, &free.ln_ratio_tails(&null))).to_array()))
        })?;
        Ok((Marginal::new(simd, &curve, self.prior).ln_mass - self.marginal.ln_mass).min(0.0))
    }

    /// Compares the exact density with `curve` at the strata of `fit`, by importance sampling from a
    /// Student t around the expansion. The same points integrate the expansion itself, whose integral is
    /// known, and dividing by that removes the noise wherever the posterior is nearly normal.
    #[simd]
    fn correct(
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
        let mut evaluation = Evaluation::new(simd, self.feature);
        let (mut across, mut point) = (vec![zero; width + 1], vec![zero; width]);
        let mut step = vec![Wide::splat(simd, 0.0); width];
        let mut sums = RatioSums::default();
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
                self.feature.evaluate::<S, VALUE>(simd, &point, fit.ln_variance, &mut evaluation)?;
                exact += exp(((evaluation.value - level).narrow() + ln_exact).max_precise(-80.0));
                expanded += exp(ln_expanded);
            }
            sums.add(exact.to_array(), expanded.to_array());
            // A few points can look precise by missing a long tail, so an early stop needs a wide margin.
            let margin = (16.0 / pair as f64).max(1.0);
            if sums.estimate().variance * margin < RELATIVE_ERROR * RELATIVE_ERROR {
                break;
            }
        }
        Ok(sums.estimate())
    }
}

impl<S: Simd> HalfSpace<S> {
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
