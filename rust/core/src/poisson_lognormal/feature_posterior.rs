//! What the summaries ask of one feature's posterior, whichever engine computes it.

use super::laplace::Hypothesis;
use super::sampler::Coordinates;
use crate::centring::Estimate;
use crate::residuals::Residuals;
use crate::simd::Simd;
use crate::{Matrix, Result};

/// One feature's posterior, given the priors that the features share.
///
/// There is an engine for independent samples, and one for random intercepts. Another needs this trait, and an arm in
/// `Posterior::of_feature`.
pub trait FeaturePosterior<S: Simd> {
    /// The coefficients from which draws and hypotheses are measured.
    fn anchor(&self) -> &[f64];

    /// The mode and the variance of each row of `probes`, from normal approximations and without draws.
    fn estimates(&self, simd: S, probes: &Matrix) -> Vec<Estimate>;

    /// What the mode leaves in each cluster of the design.
    fn residuals(&self, simd: S) -> Vec<Residuals>;

    /// The coordinates in which the chains run.
    fn coordinates(&self, simd: S) -> Result<Box<dyn Coordinates<S> + '_>>;

    /// The log probability that the one row of `hypothesis` lies below its target, if `side` is 1, or above it, if
    /// `side` is −1.
    fn ln_tail(&self, simd: S, hypothesis: &Hypothesis, side: f64) -> Result<f64>;

    /// Whether `ln_tail` has no error but Monte Carlo's. If it has, only ratios of tails are used.
    fn has_exact_tails(&self) -> bool;

    /// The log p-value of all rows of `hypothesis` together: the χ² tail of the likelihood ratio at each value of the
    /// variances, averaged over their posterior. For normal data that is the F test.
    fn ln_joint_tail(&self, simd: S, hypothesis: &Hypothesis) -> Result<f64>;
}
