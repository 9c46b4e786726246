//! The shared priors: their hyperparameters' posterior, and the prior that it gives each feature.
//!
//! Each feature enters through its likelihood of the variance, so the hyperparameters are sampled with the
//! variances summed out. Given the draws h, feature i's posterior is its likelihood times the mean of
//! `prior(σ² | h) / evidence_i(h)`. Features can then be sampled one at a time, with nothing counted twice.

use fearless_simd_macros::simd;

use super::curve::Curve;
use super::hyper_sampler::{HYPER_CHAINS, Target};
use super::marginal::{GRID, HIGHEST, TabulatedPrior};
use super::variance_prior::{Family, LOWEST, STEP, scaled_exp};
use crate::diagnostics::Mixing;
use crate::simd::*;
use crate::special::largest;
use crate::{Job, Result};

// The constants of this file are all judgements.

/// The trend is evaluated at this many abundances, and each feature takes the nearest.
const ABUNDANCES: usize = 40;
/// Tabulating one prior costs about as much as the evidence of this many features.
const TABLE_COST: usize = 20;
/// The features' priors are mixed from as many draws as this budget pays for, and at least from the fewest. Few
/// features leave the hyperparameters vague, and then many draws are both needed and cheap.
const MIXING_BUDGET: usize = 100_000;
const FEWEST_MIXED: usize = 48;
/// A likelihood with fewer than this many nodes within this depth of its top is narrower than the grid, and is
/// averaged over this many points around each node.
const FEWEST_NODES: usize = 5;
const PEAK_DEPTH: f64 = 4.0;
const POINTS_A_NODE: usize = 8;

/// The posterior of one parameter of the shared prior.
#[derive(Debug, Clone)]
pub struct Hyperparameter {
    /// Its name in [`Family::names`].
    pub name: &'static str,
    /// The first draw of each chain, then the second of each, and so on.
    pub draws: Vec<f32>,
    /// The number of chains.
    pub chains: usize,
    /// How well they mixed.
    pub mixing: Mixing,
}

/// A fitted shared prior.
pub struct SharedPrior {
    /// Each feature's prior, as the other features give it.
    pub priors: Vec<TabulatedPrior>,
    /// Each feature's log likelihood under that prior, up to a constant of its own.
    pub ln_predictions: Vec<f64>,
    pub hyperparameters: Vec<Hyperparameter>,
}

struct Hierarchy {
    family: Family,
    /// Each feature's likelihood at each node of the grid.
    likelihoods: Vec<[f32; GRID]>,
    /// Each feature's row in a table of priors.
    rows: Vec<usize>,
    table_rows: usize,
}

/// Samples the hyperparameters.
pub fn fit_shared_prior(
    family: Family,
    curves: &[Curve],
    ln_abundances: &[f64],
    seed: u64,
    job: &Job,
) -> Result<SharedPrior> {
    let trended = family == Family::Trend;
    let hierarchy = Hierarchy {
        family,
        likelihoods: job.map(curves.len(), |feature| Ok(dispatch!(simd => on_grid(simd, &curves[feature]))))?,
        rows: if trended { abundance_rows(ln_abundances) } else { vec![0; curves.len()] },
        table_rows: if trended { ABUNDANCES } else { 1 },
    };
    let ln_evidence = |free: &[f64]| dispatch!(simd => hierarchy.ln_evidence(simd, free));
    let cost = curves.len() + TABLE_COST * hierarchy.table_rows;
    let target = Target { ln_evidence: &ln_evidence, ln_prior: &|free| family.ln_hyperprior(free), job };
    let draws = target.sample(family.start(), cost, seed)?;

    let kept = (MIXING_BUDGET / cost).clamp(FEWEST_MIXED, draws.len());
    let thinned = |k: usize| &draws[(k * draws.len() / kept / HYPER_CHAINS) * HYPER_CHAINS + k % HYPER_CHAINS];
    let tables = job.map(kept, |k| Ok(dispatch!(simd => hierarchy.table(simd, thinned(k)))))?;
    let priors = job.map(curves.len(), |feature| Ok(dispatch!(simd => hierarchy.prior_of(simd, feature, &tables))))?;
    let (priors, ln_predictions) = priors.into_iter().unzip();

    let parameters: Vec<Vec<f64>> = draws.iter().map(|free| family.parameters(free)).collect();
    let describe = |(index, name)| {
        let draws: Vec<f32> =
            parameters.iter().map(|draw: &Vec<f64>| -> f64 { draw[index] }).map(|x| x as f32).collect();
        Ok(Hyperparameter { name, mixing: Mixing::of(&draws, HYPER_CHAINS)?, draws, chains: HYPER_CHAINS })
    };
    let hyperparameters = family.names().into_iter().enumerate().map(describe).collect::<Result<_>>()?;
    Ok(SharedPrior { priors, ln_predictions, hyperparameters })
}

impl Hierarchy {
    #[simd]
    fn table<S: Simd>(&self, simd: S, free: &[f64]) -> Vec<[f32; GRID]> {
        let parameters = self.family.parameters(free);
        let mut table = vec![[0.0; GRID]; self.table_rows];
        for (row, masses) in table.iter_mut().enumerate() {
            self.family.tabulate(simd, &parameters, 2.0 * row as f64 / (ABUNDANCES - 1) as f64 - 1.0, masses);
        }
        table
    }

    /// Each feature's log marginal likelihood.
    #[simd]
    fn ln_evidence<S: Simd>(&self, simd: S, free: &[f64]) -> Vec<f32> {
        let table = self.table(simd, free);
        let mut evidence = vec![0.0; self.rows.len()];
        for ((evidence, likelihood), &row) in evidence.iter_mut().zip(&self.likelihoods).zip(&self.rows) {
            *evidence = dot(simd, likelihood, &table[row]);
        }
        map_in_place!(simd, evidence, x => ln(x));
        evidence
    }

    #[simd]
    fn prior_of<S: Simd>(&self, simd: S, feature: usize, tables: &[Vec<[f32; GRID]>]) -> (TabulatedPrior, f64) {
        let (mut mixture, mut total) = ([0.0; GRID], 0.0);
        for table in tables {
            let masses = &table[self.rows[feature]];
            let weight = 1.0 / dot(simd, &self.likelihoods[feature], masses);
            total += f64::from(weight);
            mixture.iter_mut().zip(masses).for_each(|(sum, mass)| *sum += weight * mass);
        }
        map_in_place!(simd, mixture, x => ln(x));
        (TabulatedPrior::new(LOWEST, HIGHEST, &mixture), (tables.len() as f64 / total).ln())
    }
}

/// A likelihood at the nodes of the grid.
#[simd]
fn on_grid<S: Simd>(simd: S, curve: &Curve) -> [f32; GRID] {
    let mut values = curve.on_grid(LOWEST, STEP, GRID);
    let top = largest(&values);
    let parts =
        if values.iter().filter(|&&value| value > top - PEAK_DEPTH).count() < FEWEST_NODES { POINTS_A_NODE } else { 1 };
    if parts > 1 {
        let step = STEP / parts as f64;
        values = curve.on_grid(LOWEST - (STEP - step) / 2.0, step, GRID * parts);
    }
    let top = largest(&values);
    let mut likelihood: Vec<f32> = values.iter().map(|value| (value - top) as f32).collect();
    map_in_place!(simd, likelihood, x => scaled_exp(x));
    std::array::from_fn(|node| likelihood[node * parts..][..parts].iter().sum())
}

/// Places features between the least and the most abundant, half by value and half by rank, so that neither
/// a crowd of rare features nor a few dominant ones take up the trend's whole range.
fn abundance_rows(ln_abundances: &[f64]) -> Vec<usize> {
    let mut sorted = ln_abundances.to_vec();
    sorted.sort_by(f64::total_cmp);
    let (least, most) = (sorted[0], sorted[sorted.len() - 1]);
    let row = |&abundance: &f64| {
        let ranks =
            sorted.partition_point(|&other| other < abundance) + sorted.partition_point(|&other| other <= abundance);
        let by_value = 0.5 + (abundance - (least + most) / 2.0) / (most - least).max(1.0);
        let by_rank = ranks as f64 / (2 * sorted.len()) as f64;
        ((by_value + by_rank) / 2.0 * (ABUNDANCES - 1) as f64).round() as usize
    };
    ln_abundances.iter().map(row).collect()
}
