//! The first pass over the features: each one's likelihood of its variance, and from those its prior.

use super::curve::{Curve, Resolution, evenly};
use super::feature::Feature;
use super::hierarchy::{Hyperparameter, fit_shared_prior};
use super::laplace::{Accuracy, Laplace};
use super::marginal::{GRID, HIGHEST, TabulatedPrior, support};
use super::variance_prior::{LOWEST, VariancePrior};
use crate::simd::*;
use crate::{Job, Result};

const STAGE: &str = "surveying variances";
/// `ln σ²` at which even the largest counts cannot tell σ from zero.
const NEGLIGIBLE: f64 = -40.0;

// The constants below are all judgements.

/// These likelihoods are multiplied over thousands of features and by priors not yet known, so they are measured more
/// finely and further down than a tail.
const ACCURACY: Accuracy = Accuracy { gain: 0.002, depth: 40.0 };
const RESOLUTION: Resolution = Resolution { tolerance: 0.03, depth: 15.0 };
/// The range of a common variance ends where its log posterior has fallen this far.
const COMMON_DEPTH: f64 = 45.0;
/// That range is narrowed at most this often, until it is this short or keeps this much of its length.
const MOST_NARROWINGS: usize = 5;
const SHORT_RANGE: f64 = 1.5;
const LITTLE_NARROWING: f64 = 0.8;
/// A range still longer than this comes from few counts, and is worth each feature's own survey.
const LONG_RANGE: f64 = 4.0;

/// What is known of each feature's variance before its coefficients are sampled.
pub struct Variances {
    /// Log likelihoods, with the coefficients integrated out by Laplace's method.
    pub curves: Vec<Curve>,
    pub priors: Vec<TabulatedPrior>,
    pub hyperparameters: Vec<Hyperparameter>,
}

impl Variances {
    pub fn new<'a>(
        model: VariancePrior,
        feature: impl Fn(usize) -> Feature<'a> + Sync,
        ln_abundances: &[f64],
        seed: u64,
        job: &Job,
    ) -> Result<Self> {
        let features = ln_abundances.len();
        if model == VariancePrior::Common {
            return common(feature, features, job);
        }
        let curves = job.stage(STAGE, features, |index| survey(&feature(index)))?;
        let (priors, hyperparameters) = match model {
            VariancePrior::Shared(family) => fit_shared_prior(family, &curves, ln_abundances, seed, job)
                .map(|shared| (shared.priors, shared.hyperparameters))?,
            // The Poisson likelihood ignores the variance, so any proper prior will do.
            VariancePrior::Poisson => (vec![TabulatedPrior::from_fn(-8.0, 8.0, |at| -at * at / 2.0); features], vec![]),
            _ => (vec![TabulatedPrior::from_fn(NEGLIGIBLE, HIGHEST, uniform_sd); features], vec![]),
        };
        Ok(Self { curves, priors, hyperparameters })
    }
}

/// The log density of `ln σ²` when σ is uniform.
fn uniform_sd(ln_variance: f64) -> f64 {
    ln_variance / 2.0
}

fn measure(feature: &Feature, nodes: &[f64; LANES], start: &Curve, depth: f64) -> Result<Curve> {
    dispatch!(simd => {
        let fit = Laplace::fit(simd, feature, nodes, start, None, &[0.0; LANES], Accuracy { depth, ..ACCURACY })?;
        Ok(fit.curve(simd, fit.ln_mass().to_array()))
    })
}

fn survey(feature: &Feature) -> Result<Curve> {
    let measure = |nodes: &[f64; LANES], start: &Curve| measure(feature, nodes, start, ACCURACY.depth);
    Curve::survey((feature.poisson_below, HIGHEST), &Curve::default(), |_| 0.0, RESOLUTION, measure)
}

/// One variance for all. Every feature is measured at the same nodes, which close in on the pooled
/// posterior; a feature's prior is then the likelihood of all the others.
fn common<'a>(feature: impl Fn(usize) -> Feature<'a> + Sync, features: usize, job: &Job) -> Result<Variances> {
    let mut curves = vec![Curve::default(); features];
    let mut range = (LOWEST, HIGHEST);
    let mut pooled = Curve::default();
    for _ in 0..MOST_NARROWINGS {
        let nodes = evenly(range.0, range.1);
        curves = job.stage(STAGE, features, |index| measure(&feature(index), &nodes, &curves[index], f64::INFINITY))?;
        let total = |k: usize| uniform_sd(nodes[k]) + curves.iter().map(|curve| curve.values[k]).sum::<f64>();
        pooled = Curve::new(nodes.into(), (0..LANES).map(total).collect(), vec![]);
        let (length, narrower) =
            (range.1 - range.0, support(&pooled.values, range.0, nodes[1] - nodes[0], COMMON_DEPTH));
        if length < SHORT_RANGE || narrower.1 - narrower.0 > LITTLE_NARROWING * length {
            break;
        }
        range = narrower;
    }
    let on_grid = |curve: &Curve, (low, high): (f64, f64)| curve.on_grid(low, (high - low) / (GRID - 1) as f64, GRID);
    let range = (pooled.nodes[0], pooled.nodes[LANES - 1]);
    if range.1 - range.0 > LONG_RANGE {
        curves = job.stage(STAGE, features, |index| survey(&feature(index)))?;
    }
    let (low, high) = support(&on_grid(&pooled, range), range.0, (range.1 - range.0) / (GRID - 1) as f64, COMMON_DEPTH);
    let own = job.map(features, |index| Ok(on_grid(&curves[index], (low, high))))?;
    let node = |k: usize| low + (high - low) * k as f64 / (GRID - 1) as f64;
    let total: Vec<f64> = (0..GRID).map(|k| uniform_sd(node(k)) + own.iter().map(|own| own[k]).sum::<f64>()).collect();
    let priors = job.map(features, |index| {
        let others: Vec<f64> = total.iter().zip(&own[index]).map(|(total, own)| total - own).collect();
        let top = crate::special::largest(&others);
        Ok(TabulatedPrior::new(low, high, &others.iter().map(|value| (value - top) as f32).collect::<Vec<_>>()))
    })?;
    Ok(Variances { curves, priors, hyperparameters: vec![] })
}
