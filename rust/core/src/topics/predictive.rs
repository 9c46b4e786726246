//! Tables drawn from the posterior, and the statistics that they are checked by.

use fearless_simd_macros::simd;
use rand::RngExt;
use rand_distr::{Binomial, Distribution, Exp1};

use crate::error::require;
use crate::random::{Purpose, Stream, stream};
use crate::simd::*;
use crate::{Job, Result};

/// The statistics of one simulated table.
#[derive(Debug, Clone)]
pub struct Replicate {
    /// Each feature's largest count.
    pub maxima: Vec<f64>,
    /// The number of samples that have each feature.
    pub prevalences: Vec<f64>,
    /// The number of features that each sample has.
    pub richness: Vec<f64>,
}

/// Simulates `count` tables with these depths, taking in turn the draws of θ (samples × topics) and of β
/// (topics × features).
pub fn replicates(
    draws: &[(&[f32], &[f32])],
    depths: &[u64],
    count: usize,
    seed: u64,
    job: &Job,
) -> Result<Vec<Replicate>> {
    let sizes = draws.first().map_or((0, 0), |(theta, beta)| (theta.len(), beta.len()));
    let topics = sizes.0 / depths.len().max(1);
    let fit = |(theta, beta): &(&[f32], &[f32])| theta.len() == topics * depths.len() && beta.len() == sizes.1;
    require(topics > 0 && sizes.1 >= topics && draws.iter().all(fit), "the draws must fit the samples")?;
    let features = sizes.1 / topics;
    job.stage("simulating tables", count, |number| {
        let ((theta, beta), mut random) = (draws[number % draws.len()], stream(seed, Purpose::Simulations, number));
        let mut table = Replicate { maxima: vec![0.0; features], prevalences: vec![0.0; features], richness: vec![] };
        let mut proportions = vec![0.0; features];
        for (theta, &depth) in theta.chunks_exact(topics).zip(depths) {
            job.check()?;
            dispatch!(simd => mix(simd, theta, beta, &mut proportions));
            let cells = multinomial(&proportions, depth, &mut random);
            for &(feature, reads) in &cells {
                table.maxima[feature] = table.maxima[feature].max(reads as f64);
                table.prevalences[feature] += 1.0;
            }
            table.richness.push(cells.len() as f64);
        }
        Ok(table)
    })
}

#[simd]
fn mix<S: Simd>(_: S, theta: &[f32], beta: &[f32], proportions: &mut [f32]) {
    proportions.fill(0.0);
    for (weight, topic) in theta.iter().zip(beta.chunks_exact(proportions.len())) {
        proportions.iter_mut().zip(topic).for_each(|(proportion, own)| *proportion += weight * own);
    }
}

/// The non-zero cells of a multinomial draw, for two random numbers each.
///
/// The reads are uniform points along the proportions laid end to end. This jumps to the next point, and draws how
/// many of the others fall in the rest of its feature.
pub(super) fn multinomial(proportions: &[f32], mut reads: u64, random: &mut Stream) -> Vec<(usize, u64)> {
    let mut beyond: f64 = proportions.iter().map(|&proportion| f64::from(proportion)).sum();
    let (mut cells, mut feature) = (Vec::new(), 0);
    while reads > 0 {
        let after_point = beyond * (-random.sample::<f64, _>(Exp1) / reads as f64).exp();
        beyond -= f64::from(proportions[feature]);
        while beyond > after_point && feature + 1 < proportions.len() {
            feature += 1;
            beyond -= f64::from(proportions[feature]);
        }
        let within = if feature + 1 == proportions.len() { 1.0 } else { (1.0 - beyond / after_point).clamp(0.0, 1.0) };
        let count = 1 + Binomial::new(reads - 1, within).map_or(reads - 1, |others| others.sample(random));
        cells.push((feature, count));
        (reads, feature) = (reads - count, feature + 1);
    }
    cells
}
