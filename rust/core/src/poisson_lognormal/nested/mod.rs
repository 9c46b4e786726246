//! Random intercepts for subjects, pairs or cages.
//!
//! ```text
//! y_ij ~ Poisson(exp(z_ij + offset_j))
//! z_ij ~ N(x_jᵀ β_i + u_is, σ_i²) for sample j of unit s,   u_is ~ N(0, τ_i²)
//! ```
//!
//! The sum σ² + τ² keeps the prior that it has without units, and the ratio τ² / σ² gets a trend of its own.
//! Both are handled through a *scale* and the log *ratio*, which the data inform almost independently.

mod intercepts;
mod posterior;
mod surface;
#[cfg(test)]
mod tests;
mod transport;

pub use intercepts::Intercepts;
use posterior::NestedPosterior;
use surface::{RATIO, Surface, Surveyor};

use super::feature::{Feature, Shared, VarianceComponents};
use super::hierarchy::fit_shared_prior;
use super::marginal::{HIGHEST, Marginal, TabulatedPrior};
use super::variances::Variances;
use super::{Family, Model, VariancePrior, variance_prior::LOWEST};
use crate::error::require;
use crate::simd::*;
use crate::{Counts, Job, Result};

/// The ratio's prior before its trend is known is logistic in the log, with this scale. A judgement.
const VAGUE_SCALE: f64 = 2.0;

/// The mean number of samples in a unit. The scale is `ln σ² + ln(1 + size × τ²/σ²) / size`: in a balanced
/// normal model, the mean log eigenvalue of the samples' covariance.
#[derive(Clone, Copy)]
pub struct UnitSize(f32);

impl UnitSize {
    #[inline(always)]
    fn variances<S: Simd>(self, scale: Lanes<S>, ln_ratio: Lanes<S>) -> VarianceComponents<S> {
        let ratio = exp(ln_ratio);
        let ln_within = ln(ratio.mul_add(self.0, 1.0)).mul_add(-1.0 / self.0, scale);
        VarianceComponents { ln_within, ln_between: ln_within + ln_ratio, ln_total: ln_within + ln(ratio + 1.0) }
    }
}

/// What a fit with units knows before it samples.
pub struct Units {
    pub shared: Shared,
    size: UnitSize,
    surfaces: Vec<Surface>,
    ratio_priors: Vec<TabulatedPrior>,
}

impl Units {
    /// `plain` is what the same features show without units.
    pub fn new(
        counts: &Counts,
        model: &Model,
        plain: &Variances,
        ln_abundances: &[f64],
        seed: u64,
        job: &Job,
    ) -> Result<Self> {
        require(model.units.len() == counts.width(), "each sample needs a unit")?;
        require(
            !matches!(model.prior, VariancePrior::Poisson | VariancePrior::Common),
            "units need a variance for each feature",
        )?;
        let shared = Shared::new(model, &model.units);
        let size = UnitSize(counts.width() as f32 / shared.design.units.len() as f32);
        let vague =
            TabulatedPrior::from_fn(LOWEST, HIGHEST, |ln_ratio| -2.0 * (ln_ratio / (2.0 * VAGUE_SCALE)).cosh().ln());
        let surfaces = job.stage("surveying units", counts.height(), |index| {
            let (feature, total_prior) = (Feature::new(&shared, job, counts.row(index)), &plain.priors[index]);
            let surveyor = Surveyor { feature: &feature, size, total_prior, ratio_prior: &vague };
            dispatch!(simd => surveyor.first(simd, Marginal::new(simd, &plain.curves[index], total_prior).quantile(0.5)))
        })?;
        let curves: Vec<_> = surfaces.iter().map(|surface| surface.curves[RATIO].clone()).collect();
        let ratio_priors = fit_shared_prior(Family::Trend, &curves, ln_abundances, seed, job)?.priors;
        Ok(Self { shared, size, surfaces, ratio_priors })
    }

    /// The posterior of the feature with this index. `feature` must be built on `self.shared`.
    pub fn posterior<'a, S: Simd>(
        &'a self,
        simd: S,
        index: usize,
        feature: Feature<'a>,
        total_prior: &'a TabulatedPrior,
    ) -> Result<NestedPosterior<'a, S>> {
        NestedPosterior::new(simd, feature, self.size, [total_prior, &self.ratio_priors[index]], &self.surfaces[index])
    }
}
