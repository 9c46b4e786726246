//! One chain of Hamiltonian Monte Carlo, with the reads' topics summed out.
//!
//! Each amount is a smooth function of a position: exponential below a read or two, and a square above. On that
//! scale every amount would have the same variance if the reads' topics were known, so no direction is stiff
//! and there is no mass matrix to learn. The totals that θ and β leave free get gamma densities, each about
//! as wide as a Poisson count of its reads.

use std::ops::Range;

use fearless_simd_macros::simd;
use rand::RngExt;

use super::amounts::{Amounts, blocks, blocks_mut, column_sums, sum};
use super::model::{Allocation, Model};
use crate::random::{LaneRandom, Stream};
use crate::simd::*;
use crate::{Job, Result};

/// An amount is this many reads times the square of the softplus of its position. A judgement.
const SCALE: f32 = 2.0;
/// Forces take an amount for no less than 10⁻¹² of a read, which keeps their products normal numbers.
const LOWEST_IN_FORCES: f32 = -14.0;
/// The density itself takes an amount for no less than 10⁻³¹ of a read, which an `f32` still holds.
const LOWEST: f32 = -36.0;
/// Each trajectory multiplies its step and its length by uniform numbers in these ranges, so that none is periodic.
/// Judgements.
const STEP_JITTER: Range<f32> = 0.8..1.2;
const LENGTH_JITTER: Range<f64> = 0.5..1.5;
/// The kicks and drifts of the three-stage integrator of Blanes, Casas and Sanz-Serna (2014), for each sweep.
const KICK: f32 = 0.118_880_11;
const DRIFT: f32 = 0.296_195_04;
const STAGES: [(f32, f32); 3] =
    [(6.0 * KICK, 3.0 * DRIFT), (1.5 - 3.0 * KICK, 3.0 - 6.0 * DRIFT), (1.5 - 3.0 * KICK, 3.0 * DRIFT)];

pub struct Chain<'a> {
    model: &'a Model,
    job: &'a Job,
    pub random: Stream,
    /// The reads that each topic's total is centred on; none while β is held fixed.
    centres: Option<Vec<f32>>,
    position: Amounts,
    /// The amounts at `position` without padding, and their log density.
    exact: Vec<f64>,
    ln_density: f64,
    proposal: Amounts,
    momentum: Amounts,
    amounts: Amounts,
    /// The derivative of each softplus.
    slopes: Amounts,
    allocation: Allocation,
    pub sweeps: usize,
}

/// `ln(1 + e^position)`, in parts that each keep their precision.
struct Softplus<S: Simd> {
    /// `e^−|position|`.
    decay: Lanes<S>,
    /// `ln(1 + decay) / decay`.
    ratio: Lanes<S>,
}

impl<S: Simd> Softplus<S> {
    #[inline(always)]
    fn of(position: Lanes<S>, lowest: f32) -> Self {
        let decay = exp((-position.abs()).max(lowest));
        // A polynomial approximation of that ratio from 0 to 1.
        let fit = [
            0.999_999_8,
            -0.499_974_34,
            0.332_759_95,
            -0.244_986_83,
            0.177_545_96,
            -0.107_819_8,
            0.044_190_21,
            -0.008_567_909,
        ];
        Self { decay, ratio: polynomial(decay, fit) }
    }
}

fn position_of(amount: f32) -> f32 {
    let root = (amount / SCALE).sqrt().max(1e-15);
    root + (-(-root).exp_m1()).ln()
}

impl<'a> Chain<'a> {
    /// Starts at `amounts`, which have no padding. Only the samples' rows move if the features' rows are `fixed`.
    pub fn new(model: &'a Model, amounts: &[f32], fixed: bool, random: Stream, job: &'a Job) -> Self {
        let (mut padded, exact) = (model.zeros(), amounts.iter().map(|&amount| f64::from(amount)).collect());
        model.pad(amounts, &mut padded);
        let moving = if fixed { model.first_feature() } else { padded.len() };
        let mut position = Amounts::zeros(moving);
        model.pad(&amounts.iter().map(|&amount| position_of(amount)).collect::<Vec<_>>(), &mut position);
        let centres =
            (!fixed).then(|| dispatch!(simd => column_sums(simd, &padded[..model.first_feature()], model.stride)));
        let (proposal, momentum, allocation) = (position.clone(), position.clone(), model.allocation());
        let (amounts, slopes, ln_density) = (padded, position.clone(), 0.0);
        let mut chain = Self {
            model,
            job,
            random,
            centres,
            position,
            exact,
            ln_density,
            proposal,
            momentum,
            amounts,
            slopes,
            allocation,
            sweeps: 0,
        };
        chain.settle();
        chain
    }

    #[cfg(test)]
    pub fn centred_on(mut self, reads: f64) -> Self {
        self.centres = Some(self.model.row_of(reads));
        self.settle();
        self
    }

    /// The current amounts, without padding.
    pub fn amounts(&self) -> &[f64] {
        &self.exact
    }

    /// Moves along the ridges of the likelihood this many times.
    pub fn stretch(&mut self, times: usize) {
        (0..times).for_each(|_| self.model.stretch(&mut self.exact, &mut self.random));
        let positions: Vec<f32> = self.exact.iter().map(|&amount| position_of(amount as f32)).collect();
        self.model.pad(&positions, &mut self.position);
        self.settle();
    }

    /// Replaces the β that is held fixed. The chain keeps its place relative to the mode, which moves `from` one
    /// set of amounts `to` another.
    pub fn fix(&mut self, beta: &[f32], from: &[f32], to: &[f32]) {
        let mut positions = self.model.unpadded(&self.position);
        for (position, (&from, &to)) in positions.iter_mut().zip(from.iter().zip(to)) {
            *position += position_of(to) - position_of(from);
        }
        self.model.pad(&positions, &mut self.position);
        self.model.pad(beta, &mut self.amounts[self.model.first_feature()..]);
        let first = self.exact.len() - beta.len();
        self.exact[first..].iter_mut().zip(beta).for_each(|(exact, &proportion)| *exact = f64::from(proportion));
        self.settle();
    }

    fn settle(&mut self) {
        self.proposal.copy_from_slice(&self.position);
        (self.exact, self.ln_density) = dispatch!(simd => self.evaluate(simd));
    }

    /// One Metropolis step of about this many sweeps. Returns its acceptance probability.
    pub fn transition(&mut self, step: f32, sweeps: usize) -> Result<f64> {
        let threshold = self.random.random::<f64>().ln();
        self.travel(step, sweeps, 1.0, threshold)
    }

    /// A step with the momentum multiplied by `heat`, which is taken unless the integrator has broken down.
    pub fn scatter(&mut self, step: f32, sweeps: usize, heat: f32) -> Result<()> {
        self.travel(step, sweeps, heat, -(self.exact.len() as f64)).map(drop)
    }

    fn travel(&mut self, step: f32, sweeps: usize, heat: f32, threshold: f64) -> Result<f64> {
        let step = step * self.random.random_range(STEP_JITTER);
        let cycles = (sweeps as f64 / 3.0 * self.random.random_range(LENGTH_JITTER)).ceil() as usize;
        let released = dispatch!(simd => self.integrate(simd, step, cycles, heat))?;
        let (exact, ln_density) = dispatch!(simd => self.evaluate(simd));
        let gain = ln_density - self.ln_density + released;
        if gain > threshold {
            std::mem::swap(&mut self.position, &mut self.proposal);
            (self.exact, self.ln_density) = (exact, ln_density);
        }
        Ok(if gain.is_nan() { 0.0 } else { gain.min(0.0).exp() })
    }

    /// Moves the proposal along a trajectory, and returns the fall in kinetic energy.
    #[simd]
    fn integrate<S: Simd>(&mut self, simd: S, step: f32, cycles: usize, heat: f32) -> Result<f64> {
        let mut normals = LaneRandom::new(simd, rand::SeedableRng::from_rng(&mut self.random));
        let scales = self.model.row_of(f64::from(heat));
        for (momentum, scale) in blocks_mut(&mut self.momentum).iter_mut().zip(blocks(&scales).iter().cycle()) {
            (normals.normal() * Lanes::load_array_ref(simd, scale)).store_array(momentum);
        }
        let before = self.kinetic_energy();
        self.proposal.copy_from_slice(&self.position);
        self.drift(simd, 0.0);
        for cycle in 0..cycles {
            self.job.check()?;
            for (stage, (kick, drift)) in STAGES.into_iter().enumerate() {
                self.kick(simd, step * if cycle + stage == 0 { kick / 2.0 } else { kick });
                self.drift(simd, step * drift);
            }
        }
        self.kick(simd, step * STAGES[0].0 / 2.0);
        Ok(before - self.kinetic_energy())
    }

    #[inline(always)]
    fn kinetic_energy(&self) -> f64 {
        sum(&self.momentum, |momentum| f64::from(momentum).powi(2)) / 2.0
    }

    /// Moves the proposal by its momentum, and brings the amounts up to date.
    #[simd]
    fn drift<S: Simd>(&mut self, simd: S, time: f32) {
        let (scales, width) = (self.model.row_of(f64::from(SCALE)), self.model.stride / LANES);
        let rows = blocks_mut(&mut self.proposal).iter_mut().zip(blocks(&self.momentum));
        let rows = rows.zip(blocks_mut(&mut self.amounts).iter_mut().zip(blocks_mut(&mut self.slopes)));
        for (at, ((proposal, momentum), (amounts, slopes))) in rows.enumerate() {
            let position = Lanes::load_array_ref(simd, momentum).mul_add(time, Lanes::load_array_ref(simd, proposal));
            let Softplus { decay, ratio } = Softplus::of(position, LOWEST_IN_FORCES);
            let root = decay.mul_add(ratio, position.max(0.0));
            position.store_array(proposal);
            (position.simd_gt(0.0).select(splat(simd, 1.0), decay) / (decay + 1.0)).store_array(slopes);
            (root * root * Lanes::load_array_ref(simd, &blocks(&scales)[at & (width - 1)])).store_array(amounts);
        }
    }

    /// Adds the gradient of the log density to the momentum.
    #[simd]
    fn kick<S: Simd>(&mut self, simd: S, time: f32) {
        let (model, width) = (self.model, self.model.stride / LANES);
        let ones = model.row_of(1.0);
        let totals = if self.centres.is_some() { model.totals(simd, &self.amounts) } else { ones.clone() };
        model.sweep(simd, &self.amounts, &totals, &mut self.allocation);
        self.sweeps += 1;
        let mut rates = [ones.clone(), ones];
        if let Some(centres) = &self.centres {
            let reads = column_sums(simd, &self.allocation.reads[..model.first_feature()], model.stride);
            (0..model.topics).for_each(|topic| rates[1][topic] += (reads[topic] - centres[topic]) / totals[topic]);
        }
        let (times, split) = (model.row_of(f64::from(time)), model.samples * width);
        let twice_root = 2.0 * SCALE.sqrt();
        let priors = [model.alpha as f32 - 0.5, model.gamma as f32 - 0.5];
        let rows = blocks_mut(&mut self.momentum).iter_mut().zip(blocks(&self.slopes));
        let rows = rows.zip(blocks(&self.amounts).iter().zip(blocks(&self.allocation.reads)));
        for (at, ((momentum, slopes), (amounts, reads))) in rows.enumerate() {
            let (kind, column) = (usize::from(at >= split), at & (width - 1));
            let rate = Lanes::load_array_ref(simd, &blocks(&rates[kind])[column]);
            let (amount, slope) = (Lanes::load_array_ref(simd, amounts), Lanes::load_array_ref(simd, slopes));
            let excess = Lanes::load_array_ref(simd, reads) - amount * rate + priors[kind];
            let force = (excess * slope / amount.max(1e-30).sqrt()).mul_add(twice_root, 1.0 - slope);
            let time = Lanes::load_array_ref(simd, &blocks(&times)[column]);
            force.mul_add(time, Lanes::load_array_ref(simd, momentum)).store_array(momentum);
        }
    }

    /// The proposal's amounts and log density. Double precision keeps the Metropolis step exact for deep samples.
    #[simd]
    fn evaluate<S: Simd>(&self, simd: S) -> (Vec<f64>, f64) {
        let (model, mut exact) = (self.model, self.exact.clone());
        let mut positions = model.unpadded(&self.proposal);
        let (count, split, scale) = (positions.len(), model.samples * model.topics, f64::from(SCALE));
        positions.resize(count.next_multiple_of(LANES), 0.0);
        let [mut tails, mut ln_roots, mut ln_slopes] = [0; 3].map(|_| vec![0.0; positions.len()]);
        for (at, position) in blocks(&positions).iter().enumerate() {
            let position = Lanes::load_array_ref(simd, position);
            let (Softplus { decay, ratio }, below) = (Softplus::of(position, LOWEST), position.min(0.0));
            let ln_root = ln(position.simd_gt(0.0).select(decay.mul_add(ratio, position), ratio)) + below;
            (decay * ratio).store_array(&mut blocks_mut(&mut tails)[at]);
            ln_root.store_array(&mut blocks_mut(&mut ln_roots)[at]);
            // Zero times the position makes the density NaN if the integrator has broken down.
            position.mul_add(0.0, below - decay * ratio).store_array(&mut blocks_mut(&mut ln_slopes)[at]);
        }
        for ((amount, position), &tail) in exact[..count].iter_mut().zip(&positions).zip(&tails) {
            *amount = scale * (f64::from(position.max(0.0)) + f64::from(tail)).powi(2);
        }
        let mut ln_density = (2.0 * model.alpha - 1.0) * sum(&ln_roots[..split], f64::from)
            + (2.0 * model.gamma - 1.0) * sum(&ln_roots[split..count], f64::from)
            + sum(&ln_slopes[..count], f64::from)
            - sum(&exact[..count], f64::from);
        let mut totals = vec![1.0; model.topics];
        if let Some(centres) = &self.centres {
            totals = model.exact_totals(&exact);
            ln_density +=
                totals.iter().zip(centres).map(|(total, &centre)| f64::from(centre) * total.ln()).sum::<f64>();
        }
        ln_density += model.ln_likelihoods(simd, &exact, &totals).iter().sum::<f64>();
        (exact, ln_density)
    }
}
