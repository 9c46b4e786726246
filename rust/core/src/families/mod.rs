//! The distributions of one observation `y` around its linear predictor `η`. Every count model takes its likelihood
//! from here, and each file states its own.
//!
//! [`Likelihood`] is the part that depends on `η`, which is all that a regression at a known dispersion needs.
//! [`CountDistribution`] completes it to a probability, with the derivatives by the dispersion, the tails and the
//! draws. [`ZeroInflation`] adds zeros to any count distribution.

mod bernoulli;
mod negative_binomial;
mod observed;
mod poisson;
pub mod poisson_lognormal;
mod simulate;
#[cfg(test)]
pub mod tests;
mod zero_inflated;

pub use bernoulli::Bernoulli;
pub use negative_binomial::NegativeBinomial;
pub use observed::Observed;
pub use poisson::Poisson;
pub use poisson_lognormal::PoissonLognormal;
pub use simulate::MixingDistribution;
pub use zero_inflated::ZeroInflation;

use crate::gamma::ln;

/// An observation and its linear predictor. Callers have cheaper ways to both forms of `η` than `exp` and `ln`.
#[derive(Debug, Clone, Copy)]
pub struct Point {
    /// `y`.
    pub response: f64,
    /// `e^η`: the mean of a count, or the odds of a presence.
    pub mean: f64,
    /// `η − ln max(y, 1)`. It is not used where `y` is zero.
    pub ln_ratio: f64,
}

impl Point {
    #[inline(always)]
    pub fn new(response: f64, mean: f64) -> Self {
        Self { response, mean, ln_ratio: if response > 0.0 { ln(mean / response.max(1.0)) } else { 0.0 } }
    }
}

/// One observation's log likelihood as a function of `η`.
#[derive(Debug, Clone, Copy)]
pub struct LnLikelihood {
    /// Measured from the saturated fit, so that huge counts keep their precision: minus half the deviance.
    pub value: f64,
    /// Its derivative.
    pub score: f64,
    /// Minus its second derivative.
    pub observed_information: f64,
    /// The expectation of that: Fisher's information.
    pub information: f64,
    /// The derivative of Fisher's information, which Firth's penalty needs.
    pub information_slope: f64,
}

/// A likelihood with a closed form.
pub trait Likelihood {
    fn at(&self, point: Point) -> LnLikelihood;
}

/// A count's log probability, with its derivatives by `η` and by the log of the dispersion.
#[derive(Debug, Clone, Copy, Default)]
pub struct LnProbability {
    pub value: f64,
    pub by_predictor: f64,
    pub by_dispersion: f64,
    pub by_predictor_twice: f64,
    pub by_both: f64,
    pub by_dispersion_twice: f64,
}

/// A Poisson distribution whose mean is `e^η` times a random factor.
pub trait CountDistribution {
    fn with_dispersion(dispersion: f64) -> Self;

    /// One for each count. The predictors are in the order of `observed`.
    fn ln_probabilities(&self, observed: &Observed, predictors: &[f64]) -> Vec<LnProbability>;

    /// `P(Y ≥ count)` for positive counts, given their own log probabilities and the probabilities of a zero.
    fn upper_tails(&self, counts: &[f64], predictors: &[f64], own: &[LnProbability], of_zero: &[f64]) -> Vec<f64>;

    /// The distribution of the factor.
    fn mixing(&self) -> MixingDistribution;

    /// `P(Y = 0)` at each predictor.
    fn zero_probabilities(&self, predictors: &[f64]) -> Vec<f64> {
        let zeros = Observed::new(&vec![0.0; predictors.len()]);
        self.ln_probabilities(&zeros, predictors).iter().map(|zero| zero.value.exp()).collect()
    }
}
