//! Zero inflation of any count distribution `f`, with the probability `π` of a structural zero.
//!
//! ```text
//! P(0) = π + (1 − π) f(0),   P(y) = (1 − π) f(y) for y > 0
//! ```
//!
//! Derivatives are by `κ = −ln(1 − π)`. Unlike a logit it does not go flat at `π = 0`.

use rand::RngExt;

use super::LnProbability;
use crate::random::Stream;

#[derive(Debug, Clone, Copy)]
pub struct ZeroInflation {
    /// `π`.
    pub probability: f64,
    kappa: f64,
}

/// A log probability with the inflation in it.
pub struct Inflated {
    pub ln_probability: LnProbability,
    pub by_kappa: f64,
    /// None where the log probability is linear in κ.
    pub information: Option<InflationInformation>,
}

/// Minus the second derivatives by κ and by each parameter.
pub struct InflationInformation {
    pub predictor: f64,
    pub dispersion: f64,
    pub kappa: f64,
}

impl ZeroInflation {
    pub fn from_kappa(kappa: f64) -> Self {
        Self { probability: -(-kappa).exp_m1(), kappa }
    }

    pub fn kappa_of(probability: f64) -> f64 {
        -(-probability).ln_1p()
    }

    /// `P(0)`, given `f(0)`.
    #[inline]
    pub fn zero_probability(self, uninflated: f64) -> f64 {
        (self.probability + (1.0 - self.probability) * uninflated).min(1.0)
    }

    /// Draws whether a count is a structural zero.
    #[inline]
    pub fn draw(self, random: &mut Stream) -> bool {
        self.probability > 0.0 && random.random::<f64>() < self.probability
    }

    /// `ln P(y)`, given `ln f(y)`. A `π` of exactly zero stands for a model without inflation, whose κ never moves.
    #[inline(always)]
    pub fn apply(self, plain: LnProbability, is_zero: bool) -> Inflated {
        let value = plain.value - self.kappa;
        if !(is_zero && self.probability > 0.0) {
            return Inflated { ln_probability: LnProbability { value, ..plain }, by_kappa: -1.0, information: None };
        }
        let total = self.probability + value.exp();
        // The posterior probabilities that the zero was sampled from `f`, and that it is structural.
        let (sampled, inverse) = (value.exp() / total, 1.0 / total);
        let structural = 1.0 - sampled;
        let LnProbability { by_predictor, by_dispersion, .. } = plain;
        Inflated {
            ln_probability: LnProbability {
                value: total.ln(),
                by_predictor: sampled * by_predictor,
                by_dispersion: sampled * by_dispersion,
                by_predictor_twice: sampled * (plain.by_predictor_twice + structural * by_predictor * by_predictor),
                by_both: sampled * (plain.by_both + structural * by_predictor * by_dispersion),
                by_dispersion_twice: sampled * (plain.by_dispersion_twice + structural * by_dispersion * by_dispersion),
            },
            by_kappa: inverse - 1.0,
            information: Some(InflationInformation {
                predictor: sampled * inverse * by_predictor,
                dispersion: sampled * inverse * by_dispersion,
                kappa: inverse * (inverse - 1.0),
            }),
        }
    }
}
