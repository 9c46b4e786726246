//! Several chains from around one mode: tuning them, and running them until they have mixed.

use std::sync::{Mutex, PoisonError};

use rand::RngExt;

use super::align::{matching, roots};
use super::chain::Chain;
use super::model::Model;
use super::record::{Record, Summary, joint_draws, summarise, worst};
use crate::error::require;
use crate::random::{Purpose, stream};
use crate::simd::dispatch;
use crate::{Job, Result};

// The constants of this file are all judgements.

/// The draws of each chain in a round of the warm-up.
const WINDOW: usize = 48;
/// The mean sweeps of a trajectory at first. They double until a draw is worth `EFFICIENCY` of an independent one.
const SHORTEST: usize = 24;
const EFFICIENCY: f64 = 0.16;
/// Chains that have at least this efficiency, and gained less than this factor from the last doubling, are not held up
/// by the length.
const FAIR_EFFICIENCY: f64 = EFFICIENCY / 2.5;
const LITTLE_GAIN: f64 = 1.6;
/// Longer trajectories are of no use unless this many of them can follow.
const FEWEST_TRAJECTORIES: usize = 8 * WINDOW;
/// A draw makes one move along the ridges for this many sweeps.
const SWEEPS_A_STRETCH: usize = 6;
/// The step starts here for small priors, and is tuned to this acceptance rate, first with the one gain and then with
/// the other.
const FIRST_STEP: f32 = 0.12;
const ACCEPTANCE: f64 = 0.78;
const COARSE_GAIN: f64 = 1.0;
const FINE_GAIN: f64 = 0.15;
/// The momenta of the first trajectories are multiplied by these. That scatters the chains more widely than the
/// posterior, so that R-hat can see trouble.
const HEATS: [f32; 6] = [2.0, 2.0, 2.0, 1.0, 1.0, 1.0];
/// A little under the 1.05 that users are promised, so that stopping at the first success flatters nothing. These
/// fractions of θ and of β must be under it.
const R_HAT: f64 = 1.04;
const THETA_MIXED: f64 = 0.99;
const BETA_MIXED: f64 = 0.95;
/// A run that falls short grows by this factor more than it lacks, within these bounds.
const GROWTH_MARGIN: f64 = 1.1;
const GROWTH: (f64, f64) = (1.25, 2.5);
/// Draws are thinned so as to keep about this many numbers of θ, and as many of β.
const KEPT_NUMBERS: usize = 1 << 26;
const FEWEST_KEPT: usize = 100;
/// θ keeps between these multiples of the target ESS, and β at most the first.
const KEPT_PER_ESS: (f64, f64) = (4.0, 20.0);
/// The sweeps that find θ's mode under the first given β, and from there under each other one.
const FIRST_FOLD_IN: usize = 500;
const LATER_FOLD_IN: usize = 60;
/// With β given, this many transitions of a quarter of the length make θ forget the β before.
const SETTLING: usize = 6;

/// How long to sample.
#[derive(Debug, Clone, Copy)]
pub struct Plan {
    /// The number of chains.
    pub chains: usize,
    /// The effective sample size that 95% of θ's entries are to reach.
    pub ess: f64,
    /// The sweeps after which a chain stops, mixed or not. The shortest run takes about 2,000.
    pub max_sweeps: usize,
}

/// What the chains found. Samples and features are rows, and topics are columns.
pub struct Posterior {
    /// The entries of θ, and then those of β unless it was given.
    pub summaries: Vec<Summary>,
    /// Draws of the same entries, evenly spread over all chains.
    pub draws: Vec<Vec<f32>>,
    /// Each chain's mean of θ.
    pub chain_means: Vec<Vec<f64>>,
    /// The draws of each chain.
    pub length: usize,
    /// The sweeps of all chains together, with their warm-up.
    pub sweeps: usize,
    /// The proportion of proposals that were accepted after the warm-up.
    pub acceptance: f64,
}

/// What a draw is of.
enum Target {
    /// θ and β, under the labels of the mode that has these [`roots`].
    Joint(Vec<f32>),
    /// θ, under one draw of β after another. Each comes as amounts: the mode of θ under it, and then itself.
    Given(Vec<Vec<f32>>),
}

/// A chain with its tuning, and its records of θ and β.
struct Runner<'a> {
    chain: Chain<'a>,
    step: f32,
    records: [Record; 2],
    accepted: f64,
    /// Which given β the chain is under.
    given: usize,
}

struct Sampler<'a> {
    model: &'a Model,
    job: &'a Job,
    target: Target,
    plan: Plan,
    runners: Vec<Mutex<Runner<'a>>>,
    /// The mean sweeps of a trajectory.
    trajectory: usize,
}

impl Model {
    /// Samples the posterior around the mode that has these amounts, and returns up to `kept` of the draws.
    pub fn sample(&self, mode: &[f32], plan: Plan, kept: usize, seed: u64, job: &Job) -> Result<Posterior> {
        self.require_fit(mode)?;
        let target = Target::Joint(roots(mode, self.topics));
        Sampler::new(self, mode, target, plan, seed, job)?.run(kept)
    }

    /// Samples θ under draws of β from another table, each cut down to this model's features.
    pub fn sample_given(&self, betas: &[f32], plan: Plan, seed: u64, job: &Job) -> Result<Posterior> {
        let size = self.features * self.topics;
        let usable = betas.iter().all(|proportion| (0.0..=1.0).contains(proportion));
        require(usable && !betas.is_empty() && betas.len().is_multiple_of(size), "the draws of β must fit the model")?;
        let fold_in =
            |draw: usize, theta: &[f32], sweeps| self.fold_in(&betas[draw * size..][..size], theta, sweeps, job);
        // Sweeps must run on the job's own threads.
        let first = job.map(1, |_| fold_in(0, &vec![1.0; self.samples * self.topics], FIRST_FOLD_IN))?.remove(0);
        let modes =
            job.stage("placing the samples", betas.len() / size, |draw| fold_in(draw, &first, LATER_FOLD_IN))?;
        Sampler::new(self, &modes[0].clone(), Target::Given(modes), plan, seed, job)?.run(0)
    }

    /// Amounts near the mode of θ under this β, by expectation-maximisation from the samples' rows of `start`.
    fn fold_in(&self, beta: &[f32], start: &[f32], sweeps: usize, job: &Job) -> Result<Vec<f32>> {
        let (mut amounts, mut allocation, first) = (self.zeros(), self.allocation(), self.first_feature());
        self.pad(start, &mut amounts[..first]);
        self.pad(&beta.iter().map(|proportion| proportion.max(1e-20)).collect::<Vec<_>>(), &mut amounts[first..]);
        let (ones, prior) = (self.row_of(1.0), self.row_of(self.alpha));
        for _ in 0..sweeps {
            job.check()?;
            dispatch!(simd => self.sweep(simd, &amounts, &ones, &mut allocation));
            let updated = allocation.reads.iter().zip(prior.iter().cycle());
            amounts[..first].iter_mut().zip(updated).for_each(|(amount, (reads, prior))| *amount = reads + prior);
        }
        Ok(self.unpadded(&amounts))
    }
}

impl<'a> Sampler<'a> {
    fn new(model: &'a Model, start: &[f32], target: Target, plan: Plan, seed: u64, job: &'a Job) -> Result<Self> {
        require(plan.chains > 0 && plan.ess >= 1.0, "sampling needs a chain and an ESS to reach")?;
        let fixed = matches!(target, Target::Given(_));
        let step = FIRST_STEP / (1.0 + model.alpha.max(model.gamma) as f32).sqrt();
        let runners = job.stage("warming up", plan.chains, |number| {
            let mut chain = Chain::new(model, start, fixed, stream(seed, Purpose::FeatureChains, number), job);
            for heat in HEATS {
                chain.scatter(step, 2 * SHORTEST, heat)?;
            }
            Ok(Mutex::new(Runner { chain, step, records: [0; 2].map(Record::new), accepted: 0.0, given: 0 }))
        })?;
        Ok(Self { model, job, target, plan, runners, trajectory: SHORTEST })
    }

    fn runners(&mut self) -> impl Iterator<Item = &mut Runner<'a>> {
        self.runners.iter_mut().map(|runner| runner.get_mut().unwrap_or_else(PoisonError::into_inner))
    }

    fn forget(&mut self) {
        let (model, plan) = (self.model, self.plan);
        let each = |ess_times: f64| ((ess_times * plan.ess) as usize / plan.chains).max(FEWEST_KEPT);
        let capacity = |rows: usize| KEPT_NUMBERS / (rows * model.topics * plan.chains);
        // θ decides when to stop, so its thinning must never hold the ESS under the target.
        let most = [
            capacity(model.samples).clamp(each(KEPT_PER_ESS.0), each(KEPT_PER_ESS.1)),
            capacity(model.features).clamp(FEWEST_KEPT, each(KEPT_PER_ESS.0)),
        ];
        self.runners().for_each(|runner| (runner.records, runner.accepted) = (most.map(Record::new), 0.0));
    }

    /// Draws until each chain has `length`. A `gain` tunes the steps on the way.
    fn extend(&self, length: usize, gain: f64) -> Result<()> {
        let stage = if gain > 0.0 { "warming up" } else { "sampling" };
        let lock = |chain: usize| self.runners[chain].lock().unwrap_or_else(PoisonError::into_inner);
        let work = |chain: usize| {
            let mut runner = lock(chain);
            while runner.records[0].length() < length {
                let (draw, probability) = self.draw(&mut runner)?;
                let (theta, beta) = draw.split_at(self.model.samples * self.model.topics);
                runner.records[0].add(theta);
                runner.records[1].add(beta);
                runner.accepted += probability;
                runner.step *= (gain * (probability - ACCEPTANCE)).exp() as f32;
            }
            Ok(())
        };
        self.job.stage(stage, self.runners.len(), work).map(drop)
    }

    /// The next θ and β, and their acceptance probability.
    fn draw(&self, Runner { chain, step, given, .. }: &mut Runner) -> Result<(Vec<f64>, f64)> {
        let Model { samples, topics, .. } = *self.model;
        match &self.target {
            Target::Joint(reference) => {
                // Short trajectories that mix well show that there is no long ridge.
                if self.trajectory > SHORTEST && topics > 1 {
                    chain.stretch(self.trajectory / SWEEPS_A_STRETCH);
                }
                let probability = chain.transition(*step, self.trajectory)?;
                let drawn = roots(chain.amounts(), topics);
                let labels = dispatch!(simd => matching(simd, reference, &drawn, topics));
                let mut proportions = self.model.proportions(chain.amounts());
                if !labels.is_sorted() {
                    proportions = proportions
                        .chunks_exact(topics)
                        .flat_map(|row| labels.iter().map(|&label| row[label]))
                        .collect();
                }
                Ok((proportions, probability))
            }
            Target::Given(modes) => {
                let before = std::mem::replace(given, chain.random.random_range(0..modes.len()));
                chain.fix(&modes[*given][samples * topics..], &modes[before], &modes[*given]);
                let probabilities =
                    (0..SETTLING).map(|_| chain.transition(*step, self.trajectory / 4)).sum::<Result<f64>>()?;
                Ok((
                    self.model.proportions(chain.amounts())[..samples * topics].to_vec(),
                    probabilities / SETTLING as f64,
                ))
            }
        }
    }

    /// The summaries of θ (`part` 0) or β (1).
    fn summaries(&mut self, part: usize) -> Result<Vec<Summary>> {
        let job = self.job;
        summarise(&self.runners().map(|runner| &runner.records[part]).collect::<Vec<_>>(), job)
    }

    fn spent(&mut self) -> usize {
        self.runners().map(|runner| runner.chain.sweeps).max().unwrap_or(0)
    }

    /// Tunes the step and the length of the trajectories. Returns the sweeps that a draw takes.
    fn warm_up(&mut self) -> Result<usize> {
        self.forget();
        self.extend(WINDOW / 4, COARSE_GAIN)?;
        let mut earlier = 0.0;
        loop {
            let before = self.spent();
            self.forget();
            self.extend(WINDOW, FINE_GAIN)?;
            let (cost, chains) = ((self.spent() - before) / WINDOW, self.plan.chains);
            let step = (self.runners().map(|runner| runner.step.ln()).sum::<f32>() / chains as f32).exp();
            self.runners().for_each(|runner| runner.step = step);
            let efficiency = worst(&self.summaries(0)?, 1.0).ess / (WINDOW * chains) as f64;
            let levelled = (FAIR_EFFICIENCY..LITTLE_GAIN * earlier).contains(&efficiency);
            if efficiency >= EFFICIENCY || levelled || 2 * cost * FEWEST_TRAJECTORIES > self.plan.max_sweeps {
                return Ok(cost);
            }
            (self.trajectory, earlier) = (2 * self.trajectory, efficiency);
        }
    }

    /// Draws in rounds, until the chains have mixed or the sweeps are spent.
    fn run(mut self, kept: usize) -> Result<Posterior> {
        let (cost, plan) = (self.warm_up()?, self.plan);
        let longest = (plan.max_sweeps.saturating_sub(self.spent()) / cost).max(WINDOW / 2);
        let mut length = ((2.0 * plan.ess) as usize / plan.chains).max(FEWEST_KEPT).min(longest);
        self.forget();
        let summaries = loop {
            self.extend(length, 0.0)?;
            let theta = self.summaries(0)?;
            let mixing = worst(&theta, THETA_MIXED);
            if length == longest || (mixing.ess >= plan.ess && mixing.r_hat <= R_HAT) {
                let beta = self.summaries(1)?;
                if length == longest || worst(&beta, BETA_MIXED).r_hat <= R_HAT {
                    break [theta, beta].concat();
                }
            }
            length = longest
                .min((length as f64 * (GROWTH_MARGIN * plan.ess / mixing.ess).clamp(GROWTH.0, GROWTH.1)) as usize);
        };
        let runners: Vec<&Runner> = self.runners().map(|runner| &*runner).collect();
        Ok(Posterior {
            summaries,
            draws: joint_draws(&runners.iter().map(|runner| &runner.records).collect::<Vec<_>>(), kept),
            chain_means: runners.iter().map(|runner| runner.records[0].means()).collect(),
            length,
            sweeps: runners.iter().map(|runner| runner.chain.sweeps).sum(),
            acceptance: runners.iter().map(|runner| runner.accepted).sum::<f64>() / (length * plan.chains) as f64,
        })
    }
}
