//! Sampling a few hyperparameters around a normal approximation of their posterior.
//!
//! Thousands of features make that posterior nearly normal, and independent proposals then do best. With
//! few features it is far from normal: elliptical slice steps (Murray, Adams and MacKay 2010) keep the
//! chains moving, and the approximation is learnt again from their draws.

use std::f64::consts::TAU;

use rand::RngExt;
use rand_distr::{Distribution, Exp1, StandardNormal};

use crate::diagnostics::Mixing;
use crate::linalg::{Cholesky, add_scaled, dot};
use crate::random::{Purpose, Stream, stream};
use crate::{Job, Matrix, Result};

// The constants of this file are all judgements. They change how fast the chains mix, and not what they sample.

pub const HYPER_CHAINS: usize = 4;
/// The draws that each chain discards.
const WARM_UP: usize = 4;
/// The chains start again, from an approximation learnt from their draws, until R-hat is at most this.
const HIGHEST_R_HAT: f64 = 1.05;
const MOST_ROUNDS: usize = 4;
/// A first chain has as many draws as this budget pays for, within these bounds. With thousands of features the
/// hyperparameters are all but known, and a short run is enough.
const BUDGET: usize = 150_000;
const LENGTHS: (usize, usize) = (80, 1000);
/// In the first round one draw in this many takes a slice step; later all do.
const FIRST_SLICE_EVERY: usize = 4;
/// An approximation that is too wide costs a few refusals; one that is too narrow mixes badly. So every axis is
/// lengthened by the first factor, and a covariance that was learnt from draws is also multiplied by the second.
const WIDENING: f64 = 1.08;
const LEARNT_INFLATION: f64 = 1.2;
/// The search for the mode: its finite difference, the ridge of its curvature, the multiples of a step that it tries,
/// and the gain in log density or the number of steps that ends it.
const DIFFERENCE: f64 = 0.005;
const RIDGE: f64 = 0.05;
const STEP_MULTIPLES: [f64; 4] = [3.0, 1.0, 0.4, 0.1];
const LEAST_GAIN: f64 = 0.1;
const MOST_STEPS: usize = 60;
/// A refined approximation is refused if an axis grows by more than this factor. It is refined again if its mean moved
/// by more than this many standard deviations, up to this many times in all.
const MOST_GROWTH: f64 = 4.0;
const SETTLED_WITHIN: f64 = 2.0;
const MOST_REFINEMENTS: usize = 3;

/// A posterior whose likelihood is a product over features.
pub struct Target<'a> {
    /// Each feature's log marginal likelihood.
    pub ln_evidence: &'a (dyn Fn(&[f64]) -> Vec<f32> + Sync),
    pub ln_prior: &'a (dyn Fn(&[f64]) -> f64 + Sync),
    pub job: &'a Job,
}

/// The normal distribution of `mean + Σ axis × z`.
struct Ellipse {
    mean: Vec<f64>,
    axes: Vec<Vec<f64>>,
}

fn unit(size: usize, k: usize, length: f64) -> Vec<f64> {
    (0..size).map(|i| if i == k { length } else { 0.0 }).collect()
}

impl Ellipse {
    fn new(mean: Vec<f64>, axis: impl Fn(Vec<f64>) -> Vec<f64>) -> Self {
        Self { axes: (0..mean.len()).map(|k| axis(unit(mean.len(), k, WIDENING))).collect(), mean }
    }

    fn of(draws: &[Vec<f64>]) -> Self {
        let (count, size) = (draws.len() as f64, draws[0].len());
        let mean: Vec<f64> = (0..size).map(|k| draws.iter().map(|draw| draw[k]).sum::<f64>() / count).collect();
        let deviations = Matrix::from_fn(draws.len(), size, |draw, k| draws[draw][k] - mean[k]);
        let root = Cholesky::new(deviations.gram(|_| LEARNT_INFLATION / count, 1e-12));
        Self::new(mean, |unit| root.times(&unit))
    }

    fn moved(&self, mut point: Vec<f64>, whitened: &[f64]) -> Vec<f64> {
        self.axes.iter().zip(whitened).for_each(|(axis, &z)| add_scaled(&mut point, z, axis));
        point
    }

    fn point(&self, whitened: &[f64]) -> Vec<f64> {
        self.moved(self.mean.clone(), whitened)
    }
}

impl Target<'_> {
    /// Draws from the posterior, chains interleaved. `cost` is about the number of features that one
    /// evaluation works through.
    pub fn sample(&self, start: Vec<f64>, cost: usize, seed: u64) -> Result<Vec<Vec<f64>>> {
        let mut ellipse = self.refine(self.find_mode(start)?, MOST_REFINEMENTS)?;
        let mut length = (BUDGET / cost).clamp(LENGTHS.0, LENGTHS.1);
        let mut draws = Vec::new();
        for round in 0..MOST_ROUNDS {
            let random = |index| stream(seed, Purpose::Hyperparameters, round * HYPER_CHAINS + index);
            let chain =
                |index| self.chain(&ellipse, length, if round == 0 { FIRST_SLICE_EVERY } else { 1 }, random(index));
            let chains = self.job.stage("sampling the prior", HYPER_CHAINS, chain)?;
            draws = (0..length).flat_map(|step| chains.iter().map(move |chain| chain[step].clone())).collect();
            let mut mixed = true;
            for index in 0..ellipse.mean.len() {
                let column: Vec<f32> = draws.iter().map(|draw: &Vec<f64>| draw[index] as f32).collect();
                let mixing = Mixing::of(&column, HYPER_CHAINS)?;
                mixed &= mixing.ess >= length as f64 && mixing.r_hat <= HIGHEST_R_HAT;
            }

            if mixed {
                break;
            }
            (ellipse, length) = (Ellipse::of(&draws), length * 3 / 2);
        }
        Ok(draws)
    }

    fn ln_density(&self, point: &[f64]) -> f64 {
        (self.ln_evidence)(point).into_iter().map(f64::from).sum::<f64>() + (self.ln_prior)(point)
    }

    /// Climbs to the mode, with the outer product of the features' scores as the curvature.
    fn find_mode(&self, mut point: Vec<f64>) -> Result<Ellipse> {
        let (size, mut ln_density, mut steps) = (point.len(), self.ln_density(&point), 0);
        loop {
            let here = (self.ln_evidence)(&point);
            let slopes = self.job.map(size, |k| {
                let nudged = |by: f64| unit(size, k, by).iter().zip(&point).map(|(a, b)| a + b).collect::<Vec<_>>();
                let rises = (self.ln_evidence)(&nudged(DIFFERENCE)).into_iter().zip(&here);
                let scores: Vec<f64> = rises.map(|(above, here)| f64::from(above - here) / DIFFERENCE).collect();
                let [low, middle, high] = [-DIFFERENCE, 0.0, DIFFERENCE].map(|by| (self.ln_prior)(&nudged(by)));
                let curvature = (2.0 * middle - low - high) / (DIFFERENCE * DIFFERENCE);
                Ok((scores.iter().sum::<f64>() + (high - low) / (2.0 * DIFFERENCE), curvature, scores))
            })?;
            let entry = |i: usize, j: usize| match i.cmp(&j) {
                std::cmp::Ordering::Less => 0.0,
                order => dot(&slopes[i].2, &slopes[j].2) + if order.is_eq() { slopes[i].1 + RIDGE } else { 0.0 },
            };
            let precision = Cholesky::new(Matrix::from_fn(size, size, entry));
            let step = precision.solve(slopes.iter().map(|slope| slope.0).collect());
            let attempts = self.job.map(STEP_MULTIPLES.len(), |attempt| {
                let mut moved = point.clone();
                add_scaled(&mut moved, STEP_MULTIPLES[attempt], &step);
                Ok((self.ln_density(&moved), moved))
            })?;
            let before = ln_density;
            for (higher, moved) in attempts {
                if higher > ln_density {
                    (ln_density, point) = (higher, moved);
                }
            }
            steps += 1;
            if ln_density - before < LEAST_GAIN || steps == MOST_STEPS {
                return Ok(Ellipse::new(point, |unit| precision.backward(unit)));
            }
        }
    }

    /// The normal through the density at the ends of the axes and of their sums, if that has a peak nearby.
    /// The scores' outer product is the curvature only where the family is the true one.
    fn refine(&self, ellipse: Ellipse, tries: usize) -> Result<Ellipse> {
        let size = ellipse.mean.len();
        let middle = self.ln_density(&ellipse.mean);
        let falls = self.job.map(size * size, |at| {
            let (i, j) = (at / size, at % size);
            let sign = if i <= j { 1.0 } else { -1.0 };
            let whitened: Vec<f64> = (0..size).map(|k| if k == i || k == j { sign } else { 0.0 }).collect();
            let opposite = (i == j).then(|| middle - self.ln_density(&ellipse.point(&unit(size, i, -1.0))));
            Ok((middle - self.ln_density(&ellipse.point(&whitened)), opposite.unwrap_or(0.0)))
        })?;
        let curvature = |i: usize| falls[i * size + i].0 + falls[i * size + i].1;
        let across =
            |i: usize, j: usize| (falls[i * size + j].0 + falls[j * size + i].0 - curvature(i) - curvature(j)) / 2.0;
        let precision =
            Cholesky::new(Matrix::from_fn(size, size, |i, j| if i == j { curvature(i) } else { across(i, j) }));
        let step = precision.solve((0..size).map(|i| (falls[i * size + i].1 - falls[i * size + i].0) / 2.0).collect());
        let mut axes = (0..size).map(|k| precision.backward(unit(size, k, 1.0)));
        if !(axes.all(|axis| dot(&axis, &axis) < MOST_GROWTH.powi(2))
            && self.ln_density(&ellipse.point(&step)) > middle - 1.0)
        {
            return Ok(ellipse);
        }
        let refined =
            Ellipse::new(ellipse.point(&step), |unit| ellipse.moved(vec![0.0; size], &precision.backward(unit)));
        if tries > 1 && dot(&step, &step) > SETTLED_WITHIN.powi(2) {
            self.refine(refined, tries - 1)
        } else {
            Ok(refined)
        }
    }

    /// Every draw tries an independent proposal, and one in `slice_every` takes a slice step after it.
    fn chain(&self, ellipse: &Ellipse, length: usize, slice_every: usize, mut random: Stream) -> Result<Vec<Vec<f64>>> {
        let normal = |random: &mut Stream| StandardNormal.sample_iter(random).take(ellipse.mean.len()).collect();
        let placed = |z: Vec<f64>| (self.ln_density(&ellipse.point(&z)) + 0.5 * dot(&z, &z), z);
        let mut here = placed(normal(&mut random));
        let mut draws = Vec::with_capacity(WARM_UP + length);
        for step in 0..WARM_UP + length {
            self.job.check()?;
            let proposal = placed(normal(&mut random));
            if proposal.0 > here.0 - random.sample::<f64, _>(Exp1) {
                here = proposal;
            }
            if step % slice_every == 0 {
                let (across, floor) = (normal(&mut random), here.0 - random.sample::<f64, _>(Exp1));
                let mut angle = random.random::<f64>() * TAU;
                let (mut low, mut high) = (angle - TAU, angle);
                while high - low > 1e-6 {
                    let moved =
                        placed(here.1.iter().zip(&across).map(|(x, v)| x * angle.cos() + v * angle.sin()).collect());
                    if moved.0 > floor {
                        here = moved;
                        break;
                    }
                    *(if angle < 0.0 { &mut low } else { &mut high }) = angle;
                    angle = low + (high - low) * random.random::<f64>();
                }
            }
            draws.push(ellipse.point(&here.1));
        }
        Ok(draws.split_off(WARM_UP))
    }
}
