//! Dirichlet-multinomial mixtures (Holmes, Harris and Quince 2012), by expectation-maximisation.
//!
//! ```text
//! P(y) = Σ_c π_c DirichletMultinomial(y; α_c),   α_ck ~ Gamma(0.1, 0.1)
//! ```

use std::f64::consts::TAU;

use rand::RngExt;

use super::solve::{Expansion, maximise};
use super::tallies::{GammaPrior, Tallied, Tallies};
use super::{Samples, checked_tallies};
use crate::error::require;
use crate::random::{Purpose, Stream, stream};
use crate::special::ln_sum_exp;
use crate::{Counts, Job, Matrix, Result};

/// The paper's prior for every parameter.
const PRIOR: GammaPrior = GammaPrior { shape: 0.1, rate: 0.1 };

// The constants below are all judgements.

/// Every start gets this many iterations; the best few then run to the end.
const TRIAL: usize = 12;
const FINALISTS: usize = 2;
const MOST_ITERATIONS: usize = 1000;
/// A run ends when its log posterior changes by less than this.
const TOLERANCE: f64 = 1e-5;
/// The Newton steps of the first maximisation; later ones take one.
const FIRST_STEPS: usize = 4;
/// A component's seed is the worst explained of this many random samples.
const CANDIDATES: usize = 3;

/// A fitted mixture, its heaviest component first.
#[derive(Debug, Clone, PartialEq)]
pub struct Mixture {
    /// The weight of each component.
    pub weights: Vec<f64>,
    /// One row of parameters for each component.
    pub alphas: Matrix,
    /// For each sample, the probability of each component.
    pub memberships: Matrix,
    /// The log of the likelihood times the prior density of `ln α`.
    pub ln_posterior: f64,
    /// Minus the log evidence, by Laplace's method.
    pub laplace: f64,
    /// Minus the log posterior plus half the parameters times the log of the samples: BIC on the same scale.
    pub bic: f64,
}

#[derive(Clone)]
struct Run {
    alphas: Vec<Vec<f64>>,
    /// For each component, each sample's probability.
    memberships: Vec<Vec<f64>>,
    ln_posterior: f64,
}

/// Fits a mixture of each number of components from `starts` starts. `counts` has a row for each sample.
pub fn mixtures(counts: &Counts, components: &[usize], starts: usize, seed: u64, job: &Job) -> Result<Vec<Mixture>> {
    let tallies = &checked_tallies(counts)?;
    require(
        starts > 0 && components.iter().all(|size| (1..=tallies.size()).contains(size)),
        "a component needs a sample",
    )?;
    let pooled = tallies.pooled().alpha;
    let trials = job.stage("trying starts", components.len() * starts, |item| {
        let (size, start) = (components[item / starts], item % starts);
        let mut run = Run::start(tallies, &pooled, size, stream(seed, Purpose::Starts, (size << 32) + start));
        run.iterate(tallies, if size == 1 && start > 0 { 0 } else { TRIAL }, job).map(|()| run)
    })?;
    let finalists = FINALISTS.min(starts);
    let finished = job.stage("fitting mixtures", components.len() * finalists, |item| {
        let mut ranked: Vec<&Run> = trials[item / finalists * starts..][..starts].iter().collect();
        ranked.sort_by(|a, b| b.ln_posterior.total_cmp(&a.ln_posterior));
        let mut run = ranked[item % finalists].clone();
        run.iterate(tallies, MOST_ITERATIONS, job).map(|()| run)
    })?;
    let best = |runs: &[Run]| {
        runs.iter().max_by(|a, b| a.ln_posterior.total_cmp(&b.ln_posterior)).map(|run| run.finish(tallies))
    };
    Ok(finished.chunks(finalists).filter_map(best).collect())
}

impl Run {
    /// Seeds each component with one sample, preferring those that the earlier seeds explain badly.
    fn start(tallies: &Tallies, pooled: &[f64], size: usize, mut random: Stream) -> Self {
        let precision: f64 = pooled.iter().sum();
        let around = |sample: usize| {
            let depth: f64 = tallies.cells(sample).map(|cell| cell.1).sum();
            let mut alpha: Vec<f64> = pooled.iter().map(|alpha| alpha + 1e-6).collect();
            tallies.cells(sample).for_each(|(class, count)| alpha[class] += count / depth * precision);
            alpha
        };
        let baseline = tallies.ln_probabilities(&pooled.iter().map(|alpha| 2.0 * alpha + 1e-6).collect::<Vec<_>>());
        let mut explained = vec![0.0f64; tallies.size()];
        let (mut alphas, mut ln_probabilities) = (Vec::new(), Vec::new());
        for _ in 0..size {
            let candidates = [(); CANDIDATES].map(|()| random.random_range(0..tallies.size()));
            let seed = candidates.into_iter().min_by(|&a, &b| explained[a].total_cmp(&explained[b])).unwrap_or(0);
            alphas.push(around(seed));
            let own = tallies.ln_probabilities(&alphas[alphas.len() - 1]);
            for ((explained, own), baseline) in explained.iter_mut().zip(&own).zip(&baseline) {
                *explained = if alphas.len() == 1 { own - baseline } else { explained.max(own - baseline) };
            }
            ln_probabilities.push(own);
        }
        let mut run = Self { alphas, memberships: ln_probabilities, ln_posterior: f64::NEG_INFINITY };
        run.normalise();
        run
    }

    /// Turns the log joint probabilities in `memberships` into probabilities, and returns the log likelihood.
    fn normalise(&mut self) -> f64 {
        let samples = self.memberships[0].len();
        let of_sample = |sample: usize| {
            let total = ln_sum_exp(&self.memberships.iter().map(|component| component[sample]).collect::<Vec<_>>());
            self.memberships.iter_mut().for_each(|component| component[sample] = (component[sample] - total).exp());
            total
        };
        (0..samples).map(of_sample).sum()
    }

    /// A component keeps a trace of weight, so that one that has emptied stays finite.
    fn weight(members: &[f64]) -> f64 {
        members.iter().sum::<f64>().max(1e-6) / members.len() as f64
    }

    fn tallied(tallies: &Tallies, members: &[f64]) -> Tallied {
        tallies.weighted(members.iter().copied().enumerate().filter(|member| member.1 > 1e-10), PRIOR)
    }

    fn iterate(&mut self, tallies: &Tallies, iterations: usize, job: &Job) -> Result<()> {
        let ln_constant = PRIOR.shape * PRIOR.rate.ln() - libm::lgamma(PRIOR.shape);
        for iteration in 0..iterations {
            job.check()?;
            let mut ln_prior = 0.0;
            for (alpha, members) in self.alphas.iter_mut().zip(&mut self.memberships) {
                maximise(&Self::tallied(tallies, members), alpha, if iteration == 0 { FIRST_STEPS } else { 1 });
                ln_prior +=
                    alpha.iter().map(|alpha| ln_constant + PRIOR.shape * alpha.ln() - PRIOR.rate * alpha).sum::<f64>();
                let ln_weight = Self::weight(members).ln();
                *members = tallies.ln_probabilities(alpha).into_iter().map(|own| own + ln_weight).collect();
            }
            let before = std::mem::replace(&mut self.ln_posterior, ln_prior);
            self.ln_posterior += self.normalise();
            if (self.ln_posterior - before).abs() < TOLERANCE {
                break;
            }
        }
        Ok(())
    }

    fn finish(&self, tallies: &Tallies) -> Mixture {
        let weights: Vec<f64> = self.memberships.iter().map(|members| Self::weight(members)).collect();
        let mut order: Vec<usize> = (0..weights.len()).collect();
        order.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
        let (samples, parameters) = (tallies.size() as f64, (order.len() * (tallies.classes() + 1) - 1) as f64);
        // As in the paper, the Hessian is that of the complete data: one block a component, and the weights.
        let block = |&k: &usize| {
            Expansion::at(&Self::tallied(tallies, &self.memberships[k]), &self.alphas[k])
                .ln_determinant(&self.alphas[k])
        };
        let of_weights: f64 = order[1..].iter().map(|&k| (samples / weights[k]).ln()).sum();
        let ln_determinant = order.iter().map(block).sum::<f64>() + of_weights;
        Mixture {
            weights: order.iter().map(|&k| weights[k]).collect(),
            alphas: Matrix::from_rows(order.iter().map(|&k| self.alphas[k].clone())),
            memberships: Matrix::from_fn(tallies.size(), order.len(), |sample, k| self.memberships[order[k]][sample]),
            ln_posterior: self.ln_posterior,
            laplace: (ln_determinant - parameters * TAU.ln()) / 2.0 - self.ln_posterior,
            bic: parameters * samples.ln() / 2.0 - self.ln_posterior,
        }
    }
}
