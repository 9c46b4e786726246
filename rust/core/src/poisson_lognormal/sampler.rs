//! Sixteen Hamiltonian chains for one feature, one in each lane.
//!
//! The dynamics are split (Shahbaba et al. 2014): the standard normal part of the density is followed
//! exactly, by a rotation, and only the remainder acts through kicks. A quarter turn gives an independent
//! draw, and where the transport fits well one gradient is enough for it.

use std::f32::consts::FRAC_PI_2;

use fearless_simd_macros::simd;

use super::warp::Warp;
use crate::Result;
use crate::random::LaneRandom;
use crate::simd::*;

// The constants of this file are judgements. They change how fast the chains mix, and not what they sample.

/// Kicks are capped, so that a chain beside a steep wall is not thrown past the posterior.
const STRONGEST_FORCE: f32 = 3.0;
/// Where nearly every proposal is accepted, turning a little past the quarter makes successive draws fall
/// on opposite sides. That halves the Monte Carlo variance of a mean, adds a quarter to that of a standard
/// deviation, and leaves that of a tail quantile as it was.
const OVERTURN: f32 = 1.25;
const OVERTURN_ABOVE: f32 = 0.9;
/// The acceptance rates that end the warm-up, with one step a draw and with more. Where one step is often refused,
/// some chains stick for long; more steps free them.
const ONE_STEP_ACCEPTANCE: f32 = 0.8;
const ACCEPTANCE: f32 = 0.75;
/// The warm-up has at most this many rounds, of this many draws.
const MOST_ROUNDS: usize = 8;
const ROUND_LENGTH: usize = 10;
/// A round rescales each coordinate by its variance, held to this range and raised to a little less than a half,
/// since so few draws measure it badly.
const VARIANCES: (f32, f32) = (0.5, 4.0);
const VARIANCE_POWER: f32 = 0.4;
/// A long run may be one with a stuck chain, which a path of smaller steps now and then frees. Each entry is the draw
/// after which it applies, how many draws apart, and how many times smaller the steps are. The first that fits
/// is taken.
const FINER_PATHS: [(usize, usize, usize); 3] = [(96, 16, 12), (96, 8, 3), (512, 2, 5)];

/// Where sixteen chains stand.
#[derive(Clone)]
pub struct State<S: Simd> {
    pub position: Vec<Lanes<S>>,
    /// The coefficients; with units their intercepts and the log ratio of the variances; last the log variance.
    pub parameters: Vec<Lanes<S>>,
    /// The log of the posterior density over the standard normal one, and its gradient.
    pub excess: Lanes<S>,
    pub force: Vec<Lanes<S>>,
}

/// Coordinates in which a posterior is nearly a standard normal.
pub trait Coordinates<S: Simd> {
    /// One for each coordinate.
    fn warps(&mut self) -> &mut [Warp];

    /// Where the log of τ²/σ² is among the parameters, if the model has it.
    fn place_of_ln_ratio(&self) -> Option<usize>;

    /// Fills in the rest of `state` from its position.
    fn locate(&mut self, simd: S, state: &mut State<S>) -> Result<()>;
}

pub struct Sampler<'a, S: Simd> {
    transport: Box<dyn Coordinates<S> + 'a>,
    random: LaneRandom<S>,
    /// The gradients spent on each draw.
    steps: usize,
    /// The sine and cosine of one step's angle.
    turn: (f32, f32),
    draws: usize,
    pub state: State<S>,
    proposal: State<S>,
    momentum: Vec<Lanes<S>>,
}

impl<'a, S: Simd> Sampler<'a, S> {
    /// Starts the chains from independent draws of the approximation, and warms them up.
    #[simd]
    pub fn new(simd: S, mut transport: Box<dyn Coordinates<S> + 'a>, random: LaneRandom<S>) -> Result<Self> {
        let zeros = vec![splat(simd, 0.0); transport.warps().len()];
        let state =
            State { position: zeros.clone(), parameters: zeros.clone(), excess: zeros[0], force: zeros.clone() };
        let mut sampler = Self {
            transport,
            random,
            steps: 1,
            turn: (1.0, 0.0),
            draws: 0,
            proposal: state.clone(),
            state,
            momentum: zeros,
        };
        for position in &mut sampler.state.position {
            *position = sampler.random.normal();
        }
        sampler.transport.locate(simd, &mut sampler.state)?;
        sampler.warm_up(simd)?;
        Ok(sampler)
    }

    #[simd]
    fn warm_up(&mut self, simd: S) -> Result<()> {
        self.run(simd, 1)?;
        let mut acceptance = self.run(simd, 3)?.0;
        if acceptance > OVERTURN_ABOVE {
            self.turn = (OVERTURN * FRAC_PI_2).sin_cos();
        }
        for _ in 0..MOST_ROUNDS {
            if acceptance > if self.steps == 1 { ONE_STEP_ACCEPTANCE } else { ACCEPTANCE } {
                break;
            }
            self.steps += self.steps.div_ceil(2);
            self.turn = (FRAC_PI_2 / self.steps as f32).sin_cos();
            let moments;
            (acceptance, moments) = self.run(simd, ROUND_LENGTH)?;
            for (k, [mean, square]) in moments.into_iter().enumerate() {
                let sd = (square - mean * mean).clamp(VARIANCES.0, VARIANCES.1).powf(VARIANCE_POWER);
                self.transport.warps()[k].standardise(mean, sd);
                self.state.position[k] = (self.state.position[k] - mean) / sd;
            }
            self.transport.locate(simd, &mut self.state)?;
        }
        Ok(())
    }

    /// The mean acceptance, and the first two moments of each coordinate.
    #[simd]
    fn run(&mut self, simd: S, length: usize) -> Result<(f32, Vec<[f32; 2]>)> {
        let weight = 1.0 / (length * LANES) as f32;
        let (mut acceptance, mut moments) = (0.0, vec![[0.0; 2]; self.momentum.len()]);
        for _ in 0..length {
            acceptance += weight * exp(self.advance(simd)?.max_precise(-50.0).min(0.0)).reduce_sum();
            for ([mean, square], &position) in moments.iter_mut().zip(&self.state.position) {
                *mean += weight * position.reduce_sum();
                *square += weight * (position * position).reduce_sum();
            }
        }
        Ok((acceptance, moments))
    }

    /// Makes one draw in each chain, and returns the log acceptance ratios.
    #[simd]
    pub fn advance(&mut self, simd: S) -> Result<Lanes<S>> {
        self.draws += 1;
        let is_due =
            |&&(after, every, _): &&(usize, usize, usize)| self.draws > after && self.draws.is_multiple_of(every);
        let finer = FINER_PATHS.iter().find(is_due).map_or(1, |&(.., times)| times);
        let steps = finer * self.steps;
        let (sine, cosine) = if finer > 1 { (FRAC_PI_2 / steps as f32).sin_cos() } else { self.turn };
        // With this kick, tan(angle / 2), a step is exact for a normal density at any place.
        let kick = sine / (1.0 + cosine);
        let (mut ln_ratio, least_ln_ratio) = (-self.state.excess, -self.random.exponential());
        for momentum in &mut self.momentum {
            *momentum = self.random.normal();
        }
        for step in 0..steps {
            let from = if step == 0 { &self.state } else { &self.proposal };
            ln_ratio -= push(simd, &mut self.momentum, &from.force, kick);
            for (k, momentum) in self.momentum.iter_mut().enumerate() {
                let position = if step == 0 { self.state.position[k] } else { self.proposal.position[k] };
                self.proposal.position[k] = position.mul_add(cosine, *momentum * sine);
                *momentum = momentum.mul_sub(cosine, position * sine);
            }
            self.transport.locate(simd, &mut self.proposal)?;
            ln_ratio -= push(simd, &mut self.momentum, &self.proposal.force, kick);
        }
        ln_ratio += self.proposal.excess;

        let accepted = least_ln_ratio.simd_lt(ln_ratio);
        let (state, proposal) = (&mut self.state, &self.proposal);
        state.excess = accepted.select(proposal.excess, state.excess);
        for k in 0..self.momentum.len() {
            state.position[k] = accepted.select(proposal.position[k], state.position[k]);
            state.parameters[k] = accepted.select(proposal.parameters[k], state.parameters[k]);
            state.force[k] = accepted.select(proposal.force[k], state.force[k]);
        }
        Ok(ln_ratio)
    }
}

/// Kicks the momenta, and returns the kinetic energy that they gain.
#[inline(always)]
fn push<S: Simd>(simd: S, momenta: &mut [Lanes<S>], forces: &[Lanes<S>], kick: f32) -> Lanes<S> {
    let (mut gained, cap) = (splat(simd, 0.0), STRONGEST_FORCE / kick.sqrt());
    for (momentum, force) in momenta.iter_mut().zip(forces) {
        let change = force.max_precise(-cap).min(cap) * kick;
        gained = change.mul_add(change.mul_add(0.5, *momentum), gained);
        *momentum += change;
    }
    gained
}
