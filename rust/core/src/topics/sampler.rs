//! Several chains from around one mode: tuning them, running them until they have mixed, and their summaries.

use std::sync::{Mutex, PoisonError};

use super::align::{matching, roots};
use super::chain::Chain;
use super::model::Model;
use super::tune;
use crate::diagnostics::{Mixing, Ranked};
use crate::error::require;
use crate::random::{Purpose, stream};
use crate::simd::dispatch;
use crate::{Job, Result};

/// Transitions of each chain between two looks at the length of the trajectories.
const WINDOW: usize = 16;
const SHORTEST: usize = 12;
const LONGEST: usize = 768;
const FEWEST_DRAWS: usize = 100;
/// A little under the 1.05 that users are promised, so that stopping at the first success flatters nothing.
const R_HAT: f64 = 1.04;
/// Draws are thinned so as to keep about this many numbers of θ, and as many of β.
const KEPT_NUMBERS: usize = 1 << 26;

/// How long to sample.
#[derive(Debug, Clone, Copy)]
pub struct Plan {
    /// The number of chains.
    pub chains: usize,
    /// The effective sample size that 95% of θ's entries are to reach.
    pub ess: f64,
    /// The sweeps after which a chain stops, mixed or not.
    pub max_sweeps: usize,
}

/// The posterior of one entry of θ or β.
#[derive(Debug, Clone, Copy)]
pub struct Summary {
    /// The mean of all draws.
    pub mean: f64,
    /// The standard deviation.
    pub std_error: f64,
    /// The ends of the central 95% interval.
    pub interval: [f64; 2],
    /// ESS and R-hat.
    pub mixing: Mixing,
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
    /// The share of proposals that were accepted after the warm-up.
    pub acceptance: f64,
}

/// Every `stride`-th draw, with the stride doubling whenever they become too many.
struct Kept {
    draws: Vec<Vec<f32>>,
    stride: usize,
    most: usize,
}

impl Kept {
    fn offer(&mut self, number: usize, draw: &[f64]) {
        if self.draws.len() == self.most && number.is_multiple_of(self.stride) {
            self.draws = std::mem::take(&mut self.draws).into_iter().step_by(2).collect();
            self.stride *= 2;
        }
        if number.is_multiple_of(self.stride) {
            self.draws.push(draw.iter().map(|&share| share as f32).collect());
        }
    }
}

/// A chain with its tuning and its record.
struct Runner<'a> {
    chain: Chain<'a>,
    step: f32,
    /// θ and β.
    kept: [Kept; 2],
    sums: Vec<f64>,
    length: usize,
    accepted: f64,
}

struct Sampler<'a> {
    model: &'a Model,
    job: &'a Job,
    runners: Vec<Mutex<Runner<'a>>>,
    /// The mean sweeps of a trajectory.
    reach: usize,
}

impl Model {
    /// Samples the posterior around the mode that has these amounts. Every draw gets the mode's labels.
    pub fn sample(&self, mode: &[f32], plan: Plan, kept: usize, seed: u64, job: &Job) -> Result<Posterior> {
        self.require_fit(mode)?;
        let mut sampler = Sampler::new(self, mode, false, plan, seed, job)?;
        sampler.warm_up(plan)?;
        let (reference, reach) = (roots(mode.iter().copied(), self.topics), sampler.reach);
        sampler.draw(plan, kept, |runner| {
            runner.accepted += runner.chain.transition(runner.step, reach)?;
            let drawn = roots(runner.chain.amounts().iter().map(|&amount| amount as f32), self.topics);
            let labels = dispatch!(simd => matching(simd, &reference, &drawn, self.topics));
            let shares = self.shares(runner.chain.amounts());
            Ok(shares.chunks_exact(self.topics).flat_map(|row| labels.iter().map(|&label| row[label])).collect())
        })
    }

    /// Samples θ under draws of β from another table. They may lack features, but their rows are this model's.
    pub fn sample_given(&self, betas: &[f32], plan: Plan, seed: u64, job: &Job) -> Result<Posterior> {
        // Enough transitions under each β for θ to forget the one before.
        const SETTLING: usize = 4;
        let size = self.features * self.topics;
        let usable = betas.iter().all(|share| (0.0..=1.0).contains(share));
        require(usable && !betas.is_empty() && betas.len().is_multiple_of(size), "the draws of β must fit the model")?;
        let betas: Vec<Vec<f32>> =
            betas.chunks_exact(size).map(|beta| beta.iter().map(|share| share.max(1e-20)).collect()).collect();
        // Sweeps must run on the job's own threads.
        let start = job.map(1, |_| self.fold_in(&betas[0], job))?;
        let mut sampler = Sampler::new(self, &start[0], true, plan, seed, job)?;
        sampler.warm_up(plan)?;
        let reach = sampler.reach;
        sampler.draw(plan, 0, |runner| {
            let beta = &betas[rand::RngExt::random_range(&mut runner.chain.random, 0..betas.len())];
            runner.chain.fix(beta);
            for _ in 0..SETTLING {
                runner.accepted += runner.chain.transition(runner.step, reach)? / SETTLING as f64;
            }
            let mut shares = self.shares(runner.chain.amounts());
            shares.truncate(self.samples * self.topics);
            Ok(shares)
        })
    }

    /// Amounts near the mode of θ under this β, by expectation-maximisation.
    fn fold_in(&self, beta: &[f32], job: &Job) -> Result<Vec<f32>> {
        let (mut amounts, mut allocation, first) = (self.zeros(), self.allocation(), self.first_feature());
        self.pad(beta, &mut amounts[first..]);
        let (ones, prior) = (self.row_of(1.0), self.row_of(self.alpha));
        for _ in 0..500 {
            job.check()?;
            let updated = allocation.reads.iter().zip(prior.iter().cycle());
            amounts[..first].iter_mut().zip(updated).for_each(|(amount, (reads, prior))| *amount = reads + prior);
            dispatch!(simd => self.sweep(simd, &amounts, &ones, &mut allocation));
        }
        Ok(self.unpadded(&amounts))
    }
}

impl<'a> Sampler<'a> {
    fn new(model: &'a Model, start: &[f32], fixed: bool, plan: Plan, seed: u64, job: &'a Job) -> Result<Self> {
        require(plan.chains > 0, "sampling needs a chain")?;
        let kept = |rows: usize, wanted: f64| {
            let most = (KEPT_NUMBERS / (rows * model.topics * plan.chains)).min(wanted as usize / plan.chains);
            Kept { draws: Vec::new(), stride: 1, most: most.max(FEWEST_DRAWS / 2).next_multiple_of(2) }
        };
        let runner = |number: usize| {
            let chain = Chain::new(model, start, fixed, stream(seed, Purpose::FeatureChains, number), job);
            // θ decides when to stop, so its thinning must never hold the ESS under the target.
            let mut theta = kept(model.samples, 20.0 * plan.ess);
            theta.most = theta.most.max((4.0 * plan.ess) as usize / plan.chains).next_multiple_of(2);
            let kept = [theta, kept(model.features, 4.0 * plan.ess)];
            Ok(Mutex::new(Runner { chain, step: 0.0, kept, sums: Vec::new(), length: 0, accepted: 0.0 }))
        };
        Ok(Self { model, job, runners: job.map(plan.chains, runner)?, reach: SHORTEST })
    }

    fn each<T: Send>(&self, stage: &'static str, work: impl Fn(&mut Runner<'a>) -> Result<T> + Sync) -> Result<Vec<T>> {
        let lock = |number: usize| self.runners[number].lock().unwrap_or_else(PoisonError::into_inner);
        self.job.stage(stage, self.runners.len(), |number| work(&mut lock(number)))
    }

    fn runners(&mut self) -> Vec<&mut Runner<'a>> {
        self.runners.iter_mut().map(|runner| runner.get_mut().unwrap_or_else(PoisonError::into_inner)).collect()
    }

    /// Scatters the chains more widely than the posterior, then tunes the step and lengthens the trajectories
    /// until even the slow entries of θ move freely.
    fn warm_up(&mut self, plan: Plan) -> Result<()> {
        let first_step = 0.12 / (1.0 + self.model.alpha.max(self.model.gamma) as f32).sqrt();
        self.each("warming up", |runner| {
            runner.step = first_step;
            [2.0, 2.0, 2.0, 1.0, 1.0, 1.0].iter().try_for_each(|&heat| runner.chain.scatter(first_step, 4 * SHORTEST, heat))?;
            self.window(runner, 1.0).map(drop)
        })?;
        let longest = LONGEST.min(plan.max_sweeps / (2 * FEWEST_DRAWS));
        loop {
            let freedom = freedom(&self.each("warming up", |runner| self.window(runner, 0.3))?);
            let steps: Vec<f32> = self.runners().iter().map(|runner| runner.step).collect();
            if tune("SHOW", 0.0) > 0.0 { eprintln!("reach {} freedom {freedom:.3} steps {steps:?}", self.reach); }
            let step = (steps.iter().map(|step| step.ln()).sum::<f32>() / steps.len() as f32).exp();
            self.runners().into_iter().for_each(|runner| runner.step = step);
            if freedom > tune("FREE", 0.5) || 2 * self.reach > longest {
                return Ok(());
            }
            self.reach *= 2;
        }
    }

    /// Transitions that tune the step, and the square roots of θ along the way.
    fn window(&self, runner: &mut Runner, gain: f64) -> Result<Vec<Vec<f64>>> {
        let transition = |_| {
            let chance = runner.chain.transition(runner.step, self.reach)?;
            runner.step *= (gain * (chance - tune("ACC", 0.77))).exp() as f32;
            let shares = self.model.shares(runner.chain.amounts());
            Ok(shares[..self.model.samples * self.model.topics].iter().map(|share| share.sqrt()).collect())
        };
        (0..WINDOW).map(transition).collect()
    }

    /// Records draws of `next` in rounds, until θ has mixed or the sweeps are spent.
    fn draw(
        mut self,
        plan: Plan,
        kept: usize,
        next: impl Fn(&mut Runner<'a>) -> Result<Vec<f64>> + Sync,
    ) -> Result<Posterior> {
        let (entries, job) = (self.model.samples * self.model.topics, self.job);
        let mut wanted = FEWEST_DRAWS.max((plan.ess / plan.chains as f64) as usize);
        wanted = wanted.min((plan.max_sweeps / self.reach).max(FEWEST_DRAWS / 4));
        let mut summaries = loop {
            self.each("sampling", |runner| {
                while runner.length < wanted {
                    let draw = next(runner)?;
                    runner.record(&draw, entries);
                }
                Ok(())
            })?;
            let runners = self.runners();
            let summaries = summarise(&runners, 0, 0, job)?;
            let ess = quantile(summaries.iter().map(|summary| summary.mixing.ess), 0.05).unwrap_or(f64::INFINITY);
            let r_hat = quantile(summaries.iter().map(|summary| summary.mixing.r_hat), 0.99).unwrap_or(1.0);
            let spent = runners.iter().map(|runner| runner.chain.sweeps).max().unwrap_or(0);
            let affordable = wanted * plan.max_sweeps / spent.max(1);
            if tune("SHOW", 0.0) > 0.0 { eprintln!("draws {wanted} ess {ess:.0} rhat {r_hat:.3} spent {spent}"); }
            if (ess >= plan.ess && r_hat <= R_HAT) || affordable < wanted + wanted / 10 {
                break summaries;
            }
            wanted = affordable.min((wanted as f64 * (1.1 * plan.ess / ess).clamp(1.25, 2.5)) as usize);
        };
        let runners = self.runners();
        summaries.extend(summarise(&runners, 1, entries, job)?);
        Ok(Posterior {
            summaries,
            draws: spread_draws(&runners, kept),
            chain_means: runners.iter().map(|one| one.sums[..entries].iter().map(|sum| sum / wanted as f64).collect()).collect(),
            length: wanted,
            sweeps: runners.iter().map(|runner| runner.chain.sweeps).sum(),
            acceptance: runners.iter().map(|runner| runner.accepted).sum::<f64>() / (wanted * plan.chains) as f64,
        })
    }
}

impl Runner<'_> {
    fn record(&mut self, draw: &[f64], entries: usize) {
        self.sums.resize(draw.len(), 0.0);
        crate::linalg::add_scaled(&mut self.sums, 1.0, draw);
        self.kept[0].offer(self.length, &draw[..entries]);
        self.kept[1].offer(self.length, &draw[entries..]);
        self.length += 1;
    }
}

/// One less the correlation between successive draws, for the slowest twentieth of the entries.
fn freedom(chains: &[Vec<Vec<f64>>]) -> f64 {
    let of_entry = |entry: usize| {
        let values: Vec<f64> = chains.iter().flatten().map(|draw| draw[entry]).collect();
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let pairs = values.chunks_exact(WINDOW).flat_map(|chain| chain.windows(2));
        let jumps: f64 = pairs.map(|pair| (pair[1] - pair[0]).powi(2)).sum();
        jumps / (2.0 * values.iter().map(|value| (value - mean).powi(2)).sum::<f64>())
    };
    quantile((0..chains[0][0].len()).map(of_entry), 0.05).unwrap_or(1.0)
}

/// The quantile of the values that are numbers, rounded away from the middle.
fn quantile(values: impl Iterator<Item = f64>, probability: f64) -> Option<f64> {
    let mut values: Vec<f64> = values.filter(|value| !value.is_nan()).collect();
    let place = probability * values.len().checked_sub(1)? as f64;
    let place = if probability < 0.5 { place.floor() } else { place.ceil() };
    Some(*values.select_nth_unstable_by(place as usize, f64::total_cmp).1)
}

/// The summaries of θ (`part` 0) or of β (1), whose entries start at `first`.
fn summarise(runners: &[&mut Runner], part: usize, first: usize, job: &Job) -> Result<Vec<Summary>> {
    let chains: Vec<&Vec<Vec<f32>>> = runners.iter().map(|runner| &runner.kept[part].draws).collect();
    let sums: Vec<&[f64]> = runners.iter().map(|runner| &runner.sums[first..]).collect();
    let count = (runners[0].length * runners.len()) as f64;
    job.map(chains[0][0].len(), |entry| {
        let mean = sums.iter().map(|sums| sums[entry]).sum::<f64>() / count;
        let draws: Vec<f32> = (0..chains[0].len()).flat_map(|at| chains.iter().map(move |chain| chain[at][entry])).collect();
        let squares: f64 = draws.iter().map(|&draw| (f64::from(draw) - mean).powi(2)).sum();
        let ranked = dispatch!(simd => Ranked::new(simd, &draws, chains.len()));
        let interval = [0.025, 0.975].map(|tail| ranked.quantile(tail));
        Ok(Summary { mean, std_error: (squares / (draws.len() - 1) as f64).sqrt(), interval, mixing: ranked.mixing })
    })
}

/// Up to `count` of the draws that were kept of both θ and β.
fn spread_draws(runners: &[&mut Runner], count: usize) -> Vec<Vec<f32>> {
    let stride = runners[0].kept[0].stride.max(runners[0].kept[1].stride);
    let each = runners[0].length.div_ceil(stride);
    let count = count.min(each * runners.len());
    let draw = |place: usize| {
        let place = place * each * runners.len() / count;
        let parts = runners[place / each].kept.iter();
        parts.flat_map(|kept| &kept.draws[place % each * stride / kept.stride]).copied().collect()
    };
    (0..count).map(draw).collect()
}
