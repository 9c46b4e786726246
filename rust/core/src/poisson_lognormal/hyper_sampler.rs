//! Elliptical slice sampling (Murray, Adams and MacKay 2010) of a few hyperparameters, around a normal
//! approximation that is found first and then learnt from the draws.

use std::f64::consts::TAU;

use rand::RngExt;
use rand_distr::{Distribution, Exp1, StandardNormal};

use crate::diagnostics::Mixing;
use crate::linalg::{Cholesky, add_scaled, dot};
use crate::random::{Purpose, Stream, stream};
use crate::{Job, Matrix, Result};

pub const HYPER_CHAINS: usize = 4;
const WARM_UP: usize = 8;
const ROUNDS: usize = 4;

type LnEvidence<'a> = &'a (dyn Fn(&[f64]) -> Vec<f32> + Sync);
type LnPrior<'a> = &'a (dyn Fn(&[f64]) -> f64 + Sync);

struct Posterior<'a> {
    ln_evidence: LnEvidence<'a>,
    ln_prior: LnPrior<'a>,
    job: &'a Job,
}

/// The normal distribution of `mean + Σ axis × z`.
struct Ellipse {
    mean: Vec<f64>,
    axes: Vec<Vec<f64>>,
}

/// Draws from the posterior, chains interleaved. `ln_evidence` gives each feature's log marginal
/// likelihood, and `cost` is about the number of features that one call works through.
pub fn sample(
    ln_evidence: LnEvidence,
    ln_prior: LnPrior,
    start: Vec<f64>,
    cost: usize,
    seed: u64,
    job: &Job,
) -> Result<Vec<Vec<f64>>> {
    let posterior = Posterior { ln_evidence, ln_prior, job };
    let mut ellipse = posterior.approximate(start)?;
    // With thousands of features the hyperparameters are all but known, and a short run is enough.
    let mut length = (100_000 / cost).clamp(50, 1000);
    let mut draws = Vec::new();
    for round in 0..ROUNDS {
        let chain = |index| {
            posterior.chain(
                &ellipse,
                length,
                stream(seed, Purpose::Hyperparameters, round * HYPER_CHAINS + index),
            )
        };
        let chains = job.stage("sampling the prior", HYPER_CHAINS, chain)?;
        draws = (0..length).flat_map(|step| chains.iter().map(move |chain| chain[step].clone())).collect();
        let mut mixed = true;
        for index in 0..ellipse.mean.len() {
            let column: Vec<f32> = draws.iter().map(|draw: &Vec<f64>| draw[index] as f32).collect();
            let mixing = Mixing::of(&column, HYPER_CHAINS)?;
            mixed &= mixing.ess >= length as f64 && mixing.r_hat <= 1.05;
        }
        if mixed {
            break;
        }
        (ellipse, length) = (Ellipse::of(&draws), length * 3 / 2);
    }
    Ok(draws)
}

impl Ellipse {
    fn new(mean: Vec<f64>, axis: impl Fn(Vec<f64>) -> Vec<f64>) -> Self {
        // An ellipse that is too wide costs a few evaluations; one that is too narrow mixes badly.
        let unit = |k: usize| (0..mean.len()).map(|i| if i == k { 1.15 } else { 0.0 }).collect();
        Self { axes: (0..mean.len()).map(|k| axis(unit(k))).collect(), mean }
    }

    fn of(draws: &[Vec<f64>]) -> Self {
        let (count, size) = (draws.len() as f64, draws[0].len());
        let mean: Vec<f64> =
            (0..size).map(|k| draws.iter().map(|draw| draw[k]).sum::<f64>() / count).collect();
        let deviations = Matrix::from_fn(draws.len(), size, |draw, k| draws[draw][k] - mean[k]);
        let root = Cholesky::new(deviations.gram(|_| 1.0 / count, 1e-12));
        Self::new(mean, |unit| root.times(&unit))
    }

    fn point(&self, whitened: &[f64]) -> Vec<f64> {
        let mut point = self.mean.clone();
        self.axes.iter().zip(whitened).for_each(|(axis, &z)| add_scaled(&mut point, z, axis));
        point
    }
}

impl Posterior<'_> {
    fn ln_density(&self, point: &[f64]) -> f64 {
        (self.ln_evidence)(point).into_iter().map(f64::from).sum::<f64>() + (self.ln_prior)(point)
    }

    /// Climbs to the mode, with the outer product of the features' scores as the curvature.
    fn approximate(&self, mut point: Vec<f64>) -> Result<Ellipse> {
        const NUDGE: f64 = 0.01;
        let size = point.len();
        let mut height = self.ln_density(&point);
        for iteration in 0.. {
            let slopes = self.job.map(size, |k| {
                let nudged =
                    |by: f64| (0..size).map(|i| point[i] + if i == k { by } else { 0.0 }).collect::<Vec<_>>();
                let (below, above) = (nudged(-NUDGE), nudged(NUDGE));
                let rises = (self.ln_evidence)(&above).into_iter().zip((self.ln_evidence)(&below));
                let scores: Vec<f64> =
                    rises.map(|(above, below)| f64::from(above - below) / (2.0 * NUDGE)).collect();
                let (low, high) = ((self.ln_prior)(&below), (self.ln_prior)(&above));
                let bend = (2.0 * (self.ln_prior)(&point) - low - high) / (NUDGE * NUDGE);
                Ok((scores.iter().sum::<f64>() + (high - low) / (2.0 * NUDGE), bend, scores))
            })?;
            let gradient: Vec<f64> = slopes.iter().map(|slope| slope.0).collect();
            let entry = |i: usize, j: usize| match i.cmp(&j) {
                std::cmp::Ordering::Less => 0.0,
                order => {
                    dot(&slopes[i].2, &slopes[j].2) + if order.is_eq() { slopes[i].1 + 0.05 } else { 0.0 }
                }
            };
            let precision = Cholesky::new(Matrix::from_fn(size, size, entry));
            let step = precision.solve(gradient);
            let attempts = self.job.map(4, |attempt| {
                let mut moved = point.clone();
                add_scaled(&mut moved, [3.0, 1.0, 0.4, 0.1][attempt], &step);
                Ok((self.ln_density(&moved), moved))
            })?;
            let before = height;
            for (higher, moved) in attempts {
                if higher > height {
                    (height, point) = (higher, moved);
                }
            }
            if height - before < 0.1 || iteration == 60 {
                return Ok(Ellipse::new(point, |unit| precision.backward(unit)));
            }
        }
        unreachable!("the loop returns by its sixtieth iteration")
    }

    fn chain(&self, ellipse: &Ellipse, length: usize, mut random: Stream) -> Result<Vec<Vec<f64>>> {
        let normal =
            |random: &mut Stream| StandardNormal.sample_iter(random).take(ellipse.mean.len()).collect();
        let excess =
            |whitened: &[f64]| self.ln_density(&ellipse.point(whitened)) + 0.5 * dot(whitened, whitened);
        let mut here: Vec<f64> = normal(&mut random);
        let mut height = excess(&here);
        let mut draws = Vec::with_capacity(WARM_UP + length);
        for _ in 0..WARM_UP + length {
            let across: Vec<f64> = normal(&mut random);
            let floor = height - random.sample::<f64, _>(Exp1);
            let mut angle = random.random::<f64>() * TAU;
            let (mut low, mut high) = (angle - TAU, angle);
            while high - low > 1e-6 {
                self.job.check()?;
                let moved: Vec<f64> =
                    here.iter().zip(&across).map(|(x, v)| x * angle.cos() + v * angle.sin()).collect();
                let moved_height = excess(&moved);
                if moved_height > floor {
                    (here, height) = (moved, moved_height);
                    break;
                }
                *(if angle < 0.0 { &mut low } else { &mut high }) = angle;
                angle = low + (high - low) * random.random::<f64>();
            }
            draws.push(ellipse.point(&here));
        }
        Ok(draws.split_off(WARM_UP))
    }
}
