//! The features' variances as the object of study: their posteriors, and how well each shared prior fits them.

use fearless_simd_macros::simd;

use super::hierarchy::fit_shared_prior;
use super::marginal::GRID;
use super::summary::{Contrasts, Draws};
use super::variance_prior::{LOWEST, STEP};
use super::{Family, Hyperparameter, Posterior};
use crate::diagnostics::Mixing;
use crate::error::require;
use crate::random::Purpose;
use crate::simd::*;
use crate::{Matrix, Result};

/// The posterior of one feature's σ².
#[derive(Debug, Clone, Copy)]
pub struct VarianceSummary {
    /// The 2.5% quantile, the median and the 97.5% quantile.
    pub quantiles: [f64; 3],
    /// How well the chains mixed.
    pub mixing: Mixing,
}

/// One family of shared priors, fitted to the features.
#[derive(Debug, Clone)]
pub struct FamilyFit {
    /// The log likelihood of each feature given the others, up to a constant that all families share.
    pub ln_predictions: Vec<f64>,
    /// Values of `ln σ²`, each with the mean of the features' prior densities there.
    pub density: Vec<[f64; 2]>,
    /// The sampled parameters.
    pub hyperparameters: Vec<Hyperparameter>,
}

impl Posterior<'_> {
    /// Runs each feature's chains until its variance has about this effective sample size.
    pub fn summarise_variances(&self, ess: f64) -> Result<Vec<VarianceSummary>> {
        require((1.0..=1e7).contains(&ess), "the ESS must be from 1 to 1e7")?;
        let baseline =
            Contrasts::each(&Matrix::from_fn(1, self.shared.design.width(), |_, k| f64::from(k == 0)), &self.shift);
        let summary = |index| dispatch!(simd => self.variance_of(simd, index, &baseline, ess));
        self.job.stage("sampling features", self.counts.height(), summary)
    }

    #[simd]
    fn variance_of<S: Simd>(&self, simd: S, index: usize, baseline: &[Contrasts], ess: f64) -> Result<VarianceSummary> {
        let (posterior, random) = (self.of_feature(simd, index)?, self.random(simd, Purpose::FeatureChains, index));
        let ranked = Draws::new(simd, &*posterior, baseline, random)?.run_for_variance(simd, ess)?;
        Ok(VarianceSummary {
            quantiles: [0.025, 0.5, 0.975].map(|probability| ranked.quantile(probability).exp()),
            mixing: ranked.mixing,
        })
    }

    /// Fits `family` to the features' likelihoods of their variances, whichever prior the model itself has.
    pub fn fit_family(&self, family: Family) -> Result<FamilyFit> {
        let shared = fit_shared_prior(family, &self.variances.curves, &self.ln_abundances, self.seed, self.job)?;
        let mut density: Vec<[f64; 2]> = (0..GRID).map(|node| [LOWEST + STEP * node as f64, 0.0]).collect();
        for prior in &shared.priors {
            let masses: Vec<f64> = density.iter().map(|&[at, _]| prior.roughly(at).exp()).collect();
            let total = masses.iter().sum::<f64>() * STEP * shared.priors.len() as f64;
            density.iter_mut().zip(masses).for_each(|([_, sum], mass)| *sum += mass / total);
        }
        Ok(FamilyFit { ln_predictions: shared.ln_predictions, density, hyperparameters: shared.hyperparameters })
    }
}
