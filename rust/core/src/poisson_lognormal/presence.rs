//! The factor of the default prior that keeps rare features from looking significant.
//!
//! Against an all-zero group the likelihood is flat down to −∞, so under a wide prior two single reads
//! in the other group count as strong evidence. The prior is therefore multiplied, for each group, by a
//! power of the probability that a sample holds the feature at all:
//!
//! ```text
//! p(β | σ²) ∝ N(β; 0, I) × Π_g logistic(η_g / √(1 + πσ²/8))^(h_g min(1, ½ + 2 h_g / n_g))
//! ```
//!
//! Here `η_g` is the group's log mean at its mean offset, `h_g` its leverage and `n_g` its samples, or 1 with units.

use fearless_simd_macros::simd;
use rand_distr::{Distribution, StandardNormal};

use super::curve::{Curve, evenly};
use super::marginal::{HIGHEST, TabulatedPrior};
use crate::design::Design;
use crate::families::poisson_lognormal::laplace::Term;
use crate::random::{Purpose, stream};
use crate::simd::*;
use crate::special::ln_sum_exp;

/// Below this log variance the probability no longer depends on it: its logit changes by under 0.05%.
const LEVEL_BELOW: f64 = -6.0;
/// The antithetic pairs of draws that give the factor's mean. A judgement.
const PRIOR_DRAWS: usize = 512;

pub struct PresenceFactor {
    /// Each group's power.
    pub powers: Vec<f32>,
    /// The log of the factor's mean under the normal prior. Dividing by that mean at each variance keeps
    /// the factor from tilting the variance's own prior.
    pub ln_mean: TabulatedPrior,
}

impl PresenceFactor {
    #[simd]
    pub fn new<S: Simd>(simd: S, design: &Design) -> Self {
        // A large group gets the square root, as in Jeffreys's prior for the probability, and one of up to four
        // samples the probability itself, as in Laplace's. With the root throughout, 8% of the null p-values
        // of rare features in 3 + 3 real samples fall below 0.05.
        let power = |leverage: f64, samples: usize| {
            let independent = if design.units.is_empty() { samples } else { 1 };
            leverage * (0.5 + 2.0 * leverage / independent as f64).min(1.0)
        };
        let powers: Vec<f32> =
            design.groups.iter().map(|group| power(group.leverage, group.samples.len()) as f32).collect();

        let nodes = evenly(LEVEL_BELOW, HIGHEST);
        let presence = Presence::new(exp(Wide::load(simd, &nodes).narrow()));
        // The draws serve as a quadrature rule, the same for every seed.
        let mut random = stream(0, Purpose::PriorIntegral, 0);
        let mut ln_factors = Vec::with_capacity(2 * PRIOR_DRAWS);
        for _ in 0..PRIOR_DRAWS {
            let coefficients: Vec<f64> = StandardNormal.sample_iter(&mut random).take(design.width()).collect();
            let predictors = design.rows.times(&coefficients);
            for sign in [1.0, -1.0] {
                let mut sum = splat(simd, 0.0);
                for ((predictor, group), &power) in predictors.iter().zip(&design.groups).zip(&powers) {
                    let ln_typical = splat(simd, (sign * predictor + group.mean_offset) as f32);
                    sum = presence.ln_probability(ln_typical).value.mul_add(power, sum);
                }
                ln_factors.push(sum.to_array());
            }
        }
        let ln_sum = |lane: usize| ln_sum_exp(&ln_factors.iter().map(|draw| f64::from(draw[lane])).collect::<Vec<_>>());
        let curve = Curve::new(nodes.into(), (0..LANES).map(ln_sum).collect(), vec![]);
        Self { powers, ln_mean: TabulatedPrior::from_fn(LEVEL_BELOW, HIGHEST, |at| curve.at(at)) }
    }
}

/// The probability of presence at each lane's variance.
pub struct Presence<S: Simd> {
    steepness: Lanes<S>,
    /// The derivative of `ln steepness` by the log variance.
    flattening: Lanes<S>,
}

impl<S: Simd> Presence<S> {
    #[inline(always)]
    pub fn new(variance: Lanes<S>) -> Self {
        let squared = 1.0 / variance.mul_add(std::f32::consts::FRAC_PI_8, 1.0);
        Self { steepness: squared.sqrt(), flattening: squared.mul_sub(0.5, 0.5) }
    }

    #[inline(always)]
    pub fn ln_probability(&self, ln_mean: Lanes<S>) -> Term<S> {
        let logit = ln_mean * self.steepness;
        let odds = exp(-logit.abs());
        let likelier = 1.0 / (odds + 1.0);
        let absent = logit.simd_gt(0.0).select(odds * likelier, likelier);
        Term {
            value: logit.min(0.0) - ln(odds + 1.0),
            slope: absent * self.steepness,
            curvature: odds * likelier * likelier * self.steepness * self.steepness,
            by_ln_variance: absent * logit * self.flattening,
        }
    }
}
