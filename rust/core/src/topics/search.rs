//! The search for the best mode.
//!
//! A start climbs from random topics. It then tries in turn to merge two topics and split a third, and to blur
//! them all, and keeps what climbs higher. The objective is the posterior density of the log proportions, whose mode is
//! close to the posterior mean:
//!
//! ```text
//! Σ y ln(θβ) + α Σ ln θ + γ Σ ln β
//! ```

use std::ops::Range;

use fearless_simd_macros::simd;
use rand::RngExt;
use rand_distr::Exp1;

use super::amounts::{Amounts, blocks, blocks_mut};
use super::model::{Allocation, Model};
use crate::error::require;
use crate::gamma::ln;
use crate::random::{Purpose, Stream, stream};
use crate::simd::*;
use crate::{Job, Result};

// The constants of this file are all judgements.

/// Slopes for each read, at which a trial and the final climb end. The work thus does not grow with the reads.
const ROUGH: f64 = 3e-7;
const FINE: f64 = 1e-9;
/// A trial is looked at after this many sweeps, and given up if as many again at its slope would not win.
const LOOK_EVERY: usize = 30;
/// The most sweeps of a first climb or a trial, and of the final climb, in such stretches.
const ROUGH_LOOKS: usize = 10;
const FINE_LOOKS: usize = 50;
/// The strength of the blur after a merge and split, and the range of its log when it is the whole move.
const SLIGHT_BLUR: f32 = 0.02;
const LN_BLURS: Range<f32> = -1.5..1.5;
/// The part of each amount that a split gives to the new topic.
const SPLITS: Range<f32> = 0.05..0.95;
/// A random start's amounts are this plus an exponential variable.
const LEAST_START: f32 = 0.1;

/// Where one start ended.
#[derive(Debug, Clone)]
pub struct Mode {
    /// For each sample and then each feature, the reads from each topic plus the prior's α or γ.
    pub amounts: Vec<f32>,
    /// `Σ y ln(θβ)`.
    pub ln_likelihood: f64,
    /// That plus `α Σ ln θ + γ Σ ln β`.
    pub ln_posterior: f64,
    /// The sweeps that the start took.
    pub sweeps: usize,
}

/// Amounts on their way up, by expectation-maximisation with Nesterov's momentum.
#[derive(Clone)]
struct Climb {
    amounts: Amounts,
    ahead: Amounts,
    since_restart: usize,
    /// About twice what a plain step would still gain.
    slope: f64,
}

struct Objective {
    ln_posterior: f64,
    /// Each sample's log likelihood.
    samples: Vec<f64>,
}

struct Search<'a> {
    model: &'a Model,
    job: &'a Job,
    random: Stream,
    allocation: Allocation,
    /// Each sample's log likelihood under its own proportions.
    saturated: &'a [f64],
    sweeps: usize,
}

impl Model {
    pub(super) fn require_fit(&self, mode: &[f32]) -> Result<()> {
        let fits = mode.len() == (self.samples + self.features) * self.topics;
        require(fits && mode.iter().all(|amount| amount.is_finite() && *amount > 0.0), "the mode must fit the model")
    }

    /// The modes that the numbered starts reach. Each depends on the seed and its number alone.
    ///
    /// They begin at the amounts `from`, or else at random.
    pub fn search(
        &self,
        starts: &[usize],
        from: Option<&[f32]>,
        moves: usize,
        seed: u64,
        job: &Job,
    ) -> Result<Vec<Mode>> {
        from.map_or(Ok(()), |amounts| self.require_fit(amounts))?;
        let mut saturated = vec![0.0; self.samples];
        for &(sample, count) in (0..self.features).flat_map(|feature| self.cells_of(feature)) {
            saturated[sample as usize] += f64::from(count) * (f64::from(count) / self.depths[sample as usize]).ln();
        }
        job.stage("searching for the best mode", starts.len(), |item| {
            let random = stream(seed, Purpose::Starts, starts[item]);
            Search { model: self, job, random, allocation: self.allocation(), saturated: &saturated, sweeps: 0 }
                .run(from, moves)
        })
    }
}

impl Search<'_> {
    fn run(&mut self, from: Option<&[f32]>, moves: usize) -> Result<Mode> {
        let (model, mut amounts) = (self.model, self.model.zeros());
        let reads: f64 = model.depths.iter().sum();
        match from {
            Some(from) => model.pad(from, &mut amounts),
            None => self.randomise(&mut amounts),
        }
        let mut best = Climb::from(amounts);
        self.climb(&mut best, ROUGH_LOOKS * LOOK_EVERY, ROUGH * reads)?;
        let mut objective = self.objective(&best);
        for number in 0..if model.topics > 1 { moves } else { 0 } {
            let mut amounts = best.amounts.clone();
            let blur = if number % 2 == 0 {
                self.merge_and_split(&mut amounts, &objective);
                SLIGHT_BLUR
            } else {
                self.random.random_range(LN_BLURS).exp()
            };
            self.blur(&mut amounts, blur);
            if let Some(higher) = self.trial(Climb::from(amounts), objective.ln_posterior, ROUGH * reads)? {
                (best, objective) = higher;
            }
        }
        self.climb(&mut best, FINE_LOOKS * LOOK_EVERY, FINE * reads)?;
        let Objective { ln_posterior, samples } = self.objective(&best);
        let ln_likelihood = samples.iter().sum();
        Ok(Mode { amounts: model.unpadded(&best.amounts), ln_likelihood, ln_posterior, sweeps: self.sweeps })
    }

    /// The top of this climb, if that is above `record`.
    fn trial(&mut self, mut climb: Climb, record: f64, level: f64) -> Result<Option<(Climb, Objective)>> {
        for looks_left in (0..ROUGH_LOOKS).rev() {
            self.climb(&mut climb, LOOK_EVERY, level)?;
            let objective = self.objective(&climb);
            if looks_left == 0
                || climb.slope < level
                || objective.ln_posterior + LOOK_EVERY as f64 * climb.slope < record
            {
                return Ok((objective.ln_posterior > record).then_some((climb, objective)));
            }
        }
        Ok(None)
    }

    fn randomise(&mut self, amounts: &mut [f32]) {
        for row in amounts.chunks_exact_mut(self.model.stride) {
            row[..self.model.topics].fill_with(|| LEAST_START + self.random.sample::<f32, _>(Exp1));
        }
    }

    /// An index, with probabilities in proportion to `weights`.
    fn pick(&mut self, weights: impl Iterator<Item = f64>) -> usize {
        let races = weights.map(|weight| weight / self.random.sample::<f64, _>(Exp1));
        races.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |winner| winner.0)
    }

    /// Merges a random topic into the most similar, and splits a topic of a sample that fits badly.
    fn merge_and_split(&mut self, amounts: &mut [f32], objective: &Objective) {
        let (model, freed) = (self.model, self.random.random_range(0..self.model.topics));
        let (totals, mut overlaps) = (dispatch!(simd => model.totals(simd, amounts)), vec![0.0; model.topics]);
        for row in amounts[model.first_feature()..].chunks_exact(model.stride) {
            overlaps.iter_mut().zip(row).for_each(|(overlap, amount)| *overlap += (amount * row[freed]).sqrt());
        }
        let likeness = |&topic: &usize| overlaps[topic] / totals[topic].sqrt();
        let others = (0..model.topics).filter(|&topic| topic != freed);
        let heir = others.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).expect("there are two topics");
        for row in amounts.chunks_exact_mut(model.stride) {
            row[heir] += std::mem::take(&mut row[freed]);
        }
        let sample = self.pick(self.saturated.iter().zip(&objective.samples).map(|(most, now)| (most - now).max(0.0)));
        let parent = self.pick(amounts[sample * model.stride..][..model.topics].iter().map(|&amount| amount.into()));
        for row in amounts.chunks_exact_mut(model.stride) {
            row[freed] = row[parent] * self.random.random_range(SPLITS);
            row[parent] -= row[freed];
        }
    }

    /// Adds to each amount a random part of its row's total, on average `strength`.
    fn blur(&mut self, amounts: &mut [f32], strength: f32) {
        for row in amounts.chunks_exact_mut(self.model.stride) {
            let mean = strength * row.iter().sum::<f32>();
            row[..self.model.topics].iter_mut().for_each(|amount| *amount += mean * self.random.sample::<f32, _>(Exp1));
        }
    }

    fn climb(&mut self, climb: &mut Climb, most_sweeps: usize, level: f64) -> Result<()> {
        for _ in 0..most_sweeps {
            self.job.check()?;
            self.sweeps += 1;
            dispatch!(simd => climb.step(simd, self.model, &mut self.allocation));
            if climb.slope < level {
                break;
            }
        }
        Ok(())
    }

    fn objective(&self, climb: &Climb) -> Objective {
        let amounts: Vec<f64> = self.model.unpadded(&climb.amounts).into_iter().map(f64::from).collect();
        dispatch!(simd => Objective::of(simd, self.model, self.model.proportions(&amounts)))
    }
}

impl Objective {
    #[simd]
    fn of<S: Simd>(simd: S, model: &Model, mut proportions: Vec<f64>) -> Self {
        let samples = model.ln_likelihoods(simd, &proportions, &vec![1.0; model.topics]);
        for proportion in &mut proportions {
            *proportion = ln(*proportion);
        }
        let (theta, beta) = proportions.split_at(model.samples * model.topics);
        let prior = model.alpha * theta.iter().sum::<f64>() + model.gamma * beta.iter().sum::<f64>();
        Self { ln_posterior: samples.iter().sum::<f64>() + prior, samples }
    }
}

impl From<Amounts> for Climb {
    fn from(amounts: Amounts) -> Self {
        Self { ahead: amounts.clone(), amounts, since_restart: 0, slope: f64::INFINITY }
    }
}

impl Climb {
    #[simd]
    fn step<S: Simd>(&mut self, simd: S, model: &Model, allocation: &mut Allocation) {
        model.sweep(simd, &self.ahead, &model.totals(simd, &self.ahead), allocation);
        let momentum = self.since_restart.saturating_sub(1) as f32 / (self.since_restart + 2) as f32;
        let (mut slope, mut progress, width) = (splat(simd, 0.0), splat(simd, 0.0), model.stride / LANES);
        let (priors, split) = ([model.row_of(model.alpha), model.row_of(model.gamma)], model.samples * width);
        let rows = blocks_mut(&mut self.amounts).iter_mut().zip(blocks_mut(&mut self.ahead));
        for (at, ((amounts, ahead), reads)) in rows.zip(blocks(&allocation.reads)).enumerate() {
            let prior = Lanes::load_array_ref(simd, &blocks(&priors[usize::from(at >= split)])[at & (width - 1)]);
            let (new, old) = (Lanes::load_array_ref(simd, reads) + prior, Lanes::load_array_ref(simd, amounts));
            let step = new - Lanes::load_array_ref(simd, ahead);
            let (change, relative) = (new - old, step / new.max(1e-30));
            (slope, progress) = (relative.mul_add(step, slope), relative.mul_add(change, progress));
            // A fall goes on by a ratio and never by a difference, which keeps the amounts positive.
            let onward = change * momentum * new / old.max(new).max(1e-30);
            new.store_array(amounts);
            (new + onward).store_array(ahead);
        }
        self.slope = f64::from(slope.reduce_sum());
        self.since_restart = if progress.reduce_sum() < 0.0 { 0 } else { self.since_restart + 1 };
    }
}
