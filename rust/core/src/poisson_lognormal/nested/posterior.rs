//! One feature's posterior with random intercepts. Its tails are ratios of Laplace approximations.

use fearless_simd_macros::simd;

use super::UnitSize;
use super::surface::{Integrand, RATIO, SCALE, Surface, Surveyor};
use super::transport::Transport;
use crate::centring::Estimate;
use crate::poisson_lognormal::feature::{Feature, VarianceComponents};
use crate::poisson_lognormal::feature_posterior::FeaturePosterior;
use crate::poisson_lognormal::laplace::{Hypothesis, Laplace, STRATA};
use crate::poisson_lognormal::marginal::{Marginal, TabulatedPrior};
use crate::poisson_lognormal::sampler::Coordinates;
use crate::residuals::Residuals;
use crate::simd::*;
use crate::{Matrix, Result};

/// The stratum of the ratio that goes with each stratum of the scale: a Latin square with next to no correlation.
const PAIRING: [usize; LANES] = [7, 12, 2, 9, 14, 4, 0, 10, 5, 15, 11, 1, 6, 13, 3, 8];

pub struct NestedPosterior<'a, S: Simd> {
    feature: Feature<'a>,
    size: UnitSize,
    /// Of the log total variance, and of the log ratio.
    priors: [&'a TabulatedPrior; 2],
    surface: &'a Surface,
    /// Of the scale, and of the log ratio.
    marginals: [Marginal; 2],
    /// Sixteen equally likely values, and the fit at each.
    variances: VarianceComponents<S>,
    laplace: Laplace<S>,
}

impl<'a, S: Simd> NestedPosterior<'a, S> {
    #[simd]
    pub fn new(
        simd: S,
        feature: Feature<'a>,
        size: UnitSize,
        priors: [&'a TabulatedPrior; 2],
        surface: &'a Surface,
    ) -> Result<Self> {
        let surveyor = Surveyor { feature: &feature, size, total_prior: priors[0], ratio_prior: priors[1] };
        let marginals = [SCALE, RATIO].map(|axis| surveyor.marginal(simd, axis, &surface.curves[axis]));
        let ratios = marginals[RATIO].strata();
        let (variances, _) =
            surveyor.variances_at(simd, &[marginals[SCALE].strata(), PAIRING.map(|stratum| ratios[stratum])]);
        let laplace = Laplace::fit_from(simd, &feature, &variances, &surface.start(), None, &[0.0; LANES], STRATA)?;
        Ok(Self { feature, size, priors, surface, marginals, variances, laplace })
    }

    fn surveyor(&self) -> Surveyor<'_> {
        Surveyor { feature: &self.feature, size: self.size, total_prior: self.priors[0], ratio_prior: self.priors[1] }
    }

    /// The log of an integral over the normalising constant.
    fn ln_probability(&self, simd: S, integrand: Integrand) -> Result<f64> {
        let surveyor = self.surveyor();
        let part = surveyor.explore(simd, self.surface, integrand)?;
        Ok((surveyor.ln_mass(simd, &part) - surveyor.ln_mass(simd, self.surface)).min(0.0))
    }
}

impl<S: Simd> FeaturePosterior<S> for NestedPosterior<'_, S> {
    fn anchor(&self) -> &[f64] {
        &self.feature.anchor
    }

    fn estimates(&self, simd: S, probes: &Matrix) -> Vec<Estimate> {
        self.laplace.estimates(simd, self.anchor(), probes)
    }

    fn residuals(&self, simd: S) -> Vec<Residuals> {
        self.feature.residuals(simd, &self.laplace)
    }

    fn coordinates(&self, simd: S) -> Result<Box<dyn Coordinates<S> + '_>> {
        Ok(Box::new(Transport::new(simd, self.surveyor(), &self.marginals, &self.variances, &self.laplace)))
    }

    fn ln_tail(&self, simd: S, hypothesis: &Hypothesis, side: f64) -> Result<f64> {
        self.ln_probability(simd, Integrand::Tail(hypothesis, side))
    }

    fn has_exact_tails(&self) -> bool {
        false
    }

    fn ln_joint_tail(&self, simd: S, hypothesis: &Hypothesis) -> Result<f64> {
        self.ln_probability(simd, Integrand::Joint(hypothesis))
    }
}
