//! The Poisson-lognormal distribution, whose dispersion is the variance `σ²` of the log mean.
//!
//! ```text
//! P(y) = ∫ Poisson(y; e^z) N(z; η, σ²) dz
//! ```
//!
//! The integral has no closed form, and is taken in two ways that a test holds together:
//!
//! - [`laplace`] takes one count at sixteen values of `(η, σ²)`, by Laplace's method with a tabulated correction. It
//!   is what a sampler needs, but the table has no second derivatives by `σ²`, and its slope jumps between patches.
//! - `quadrature` takes sixteen counts at one `σ²`, by the trapezoid rule. It is smooth and has the whole Hessian,
//!   which maximum likelihood needs, and costs an exponential or two at each of fifteen or more nodes.

mod correction;
pub mod laplace;
mod quadrature;

use super::{CountDistribution, LnProbability, MixingDistribution, Observed};

#[derive(Debug, Clone, Copy)]
pub struct PoissonLognormal {
    variance: f64,
}

impl CountDistribution for PoissonLognormal {
    fn with_dispersion(variance: f64) -> Self {
        Self { variance }
    }

    fn ln_probabilities(&self, observed: &Observed, predictors: &[f64]) -> Vec<LnProbability> {
        let gaps: Vec<f64> = observed.logs.iter().zip(predictors).map(|(log, predictor)| log - predictor).collect();
        let mut out = quadrature::ln_likelihoods(&observed.counts, &gaps, self.variance);
        out.iter_mut().zip(&observed.saturated).for_each(|(out, saturated)| out.value += saturated);
        out
    }

    fn upper_tails(&self, counts: &[f64], predictors: &[f64], own: &[LnProbability], _: &[f64]) -> Vec<f64> {
        quadrature::upper_tails(counts, predictors, self.variance, own)
    }

    fn mixing(&self) -> MixingDistribution {
        MixingDistribution::Lognormal { sd: self.variance.sqrt() }
    }
}
