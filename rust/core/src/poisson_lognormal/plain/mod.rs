//! One feature's posterior when the samples are independent, with the probabilities too small for any chain to visit.
//!
//! ```text
//! P(cᵀβ < t) = ∫∫_{cᵀβ < t} p(y | β, σ²) p(β) p(σ²) dβ dσ²  /  ∫∫ p(y | β, σ²) p(β) p(σ²) dβ dσ²
//! ```
//!
//! A tail is integrated where it lies. At each variance Newton's method finds the likeliest point on the
//! null hypothesis, a normal expansion there gives a first value, and importance sampling of the exact
//! density corrects it. The work does not grow as the probability shrinks.

mod importance;
mod transport;

use std::cell::Cell;

use fearless_simd_macros::simd;
use importance::{Correction, HalfSpace};
use transport::Transport;

use super::curve::{Curve, Resolution};
use super::feature::Feature;
use super::feature_posterior::FeaturePosterior;
use super::laplace::{Accuracy, Hypothesis, Laplace, STRATA, SURVEY};
use super::marginal::{Marginal, TabulatedPrior};
use super::sampler::Coordinates;
use crate::centring::Estimate;
use crate::random::LaneRandom;
use crate::residuals::Residuals;
use crate::simd::*;
use crate::special::ln_sum_exp;
use crate::{Matrix, Result};

// The constants of this file are all judgements.

/// The fit that every tail is divided by, and that places the sampler, is finer than the others.
const FINE: Accuracy = Accuracy { gain: 0.005, ..STRATA };
/// A log probability below this is not worth correcting.
const LEAST_CORRECTED: f64 = -300.0;
/// The prior variance of a log correction. One whose estimate has this variance is shrunk by half.
const CORRECTION_VARIANCE: f64 = 0.1;
/// A joint p-value above this comes from the bulk of the variance's posterior, and needs no survey of its own.
const SURVEY_BELOW: f64 = 0.2;

pub struct PlainPosterior<'a, S: Simd> {
    feature: Feature<'a>,
    prior: &'a TabulatedPrior,
    /// The log likelihood of the variance.
    curve: &'a Curve,
    marginal: Marginal,
    /// Fitted at the strata of `marginal`.
    laplace: Laplace<S>,
    random: LaneRandom<S>,
    /// That of the normalising constant, once a tail has needed it.
    correction: Cell<Option<Correction>>,
}

impl<'a, S: Simd> PlainPosterior<'a, S> {
    #[simd]
    pub fn new(
        simd: S,
        feature: Feature<'a>,
        prior: &'a TabulatedPrior,
        curve: &'a Curve,
        random: LaneRandom<S>,
    ) -> Result<Self> {
        let marginal = Marginal::new(simd, curve, prior);
        let laplace = Laplace::fit(simd, &feature, &marginal.strata(), curve, None, &[0.0; LANES], FINE)?;
        Ok(Self { feature, prior, curve, marginal, laplace, random, correction: Cell::new(None) })
    }

    /// Surveys a curve that lies below the posterior's own, and mostly at larger variances.
    fn survey(&self, measure: impl FnMut(&[f64; LANES], &Curve) -> Result<Curve>) -> Result<Curve> {
        let low = self.marginal.low.max(self.curve.nodes[0]);
        Curve::survey((low, self.prior.high), self.curve, |at| self.prior.roughly(at), Resolution::TAILS, measure)
    }
}

impl<S: Simd> FeaturePosterior<S> for PlainPosterior<'_, S> {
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
        Ok(Box::new(Transport::new(simd, &self.feature, self.prior, &self.marginal, &self.laplace)?))
    }

    #[simd]
    fn ln_tail(&self, simd: S, hypothesis: &Hypothesis, side: f64) -> Result<f64> {
        let feature = &self.feature;
        let curve = self.survey(|nodes, start| {
            let ln_weights = nodes.map(|at| self.prior.roughly(at));
            let null = Laplace::fit(simd, feature, nodes, start, Some(hypothesis), &ln_weights, SURVEY)?;
            Ok(null.curve(simd, null.ln_mass_beyond(simd, side).to_array()))
        })?;
        let marginal = Marginal::new(simd, &curve, self.prior);
        let first_value = marginal.ln_mass - self.marginal.ln_mass;
        if first_value < LEAST_CORRECTED {
            return Ok(first_value);
        }

        let null = Laplace::fit(simd, feature, &marginal.strata(), &curve, Some(hypothesis), &[0.0; LANES], STRATA)?;
        let of_tail = self.correct(simd, &null, &curve, Some(&HalfSpace::new(simd, &null, hypothesis, side)))?;
        let of_constant = match self.correction.get() {
            Some(known) => known,
            None => self.correct(simd, &self.laplace, self.curve, None)?,
        };
        self.correction.set(Some(of_constant));
        // With dozens of skewed coefficients the weights degenerate, while the errors of the two first
        // values mostly cancel. So a correction counts only as far as it is known.
        let reliability = 1.0 / (1.0 + (of_tail.variance + of_constant.variance) / CORRECTION_VARIANCE);
        Ok(first_value + reliability * (of_tail.ln_ratio - of_constant.ln_ratio))
    }

    fn has_exact_tails(&self) -> bool {
        true
    }

    #[simd]
    fn ln_joint_tail(&self, simd: S, hypothesis: &Hypothesis) -> Result<f64> {
        let (feature, strata) = (&self.feature, self.marginal.strata());
        let null = Laplace::fit(simd, feature, &strata, self.curve, Some(hypothesis), &[0.0; LANES], STRATA)?;
        let in_bulk = ln_sum_exp(&self.laplace.ln_ratio_tails(&null)) - (LANES as f64).ln();
        if in_bulk > SURVEY_BELOW.ln() {
            return Ok(in_bulk.min(0.0));
        }
        let curve = self.survey(|nodes, start| {
            let ln_weights = nodes.map(|at| self.prior.roughly(at));
            let null = Laplace::fit(simd, feature, nodes, start, Some(hypothesis), &ln_weights, SURVEY)?;
            // The free fit matters in the lanes where the tail is, and not where its own density is.
            let ln_ratios = (null.ln_density - Wide::load(simd, &nodes.map(|at| self.curve.at(at)))).to_array();
            let ln_weights = std::array::from_fn(|lane| ln_weights[lane] + ln_ratios[lane]);
            let free = Laplace::fit(simd, feature, nodes, self.curve, None, &ln_weights, SURVEY)?;
            Ok(null.curve(simd, free.ln_mass_times_tail(simd, &null).to_array()))
        })?;
        Ok((Marginal::new(simd, &curve, self.prior).ln_mass - self.marginal.ln_mass).min(0.0))
    }
}
