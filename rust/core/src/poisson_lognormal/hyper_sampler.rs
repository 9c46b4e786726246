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

pub const HYPER_CHAINS: usize = 4;
const WARM_UP: usize = 4;
const ROUNDS: usize = 4;
/// An approximation that is too wide costs a few refusals; one that is too narrow mixes badly.
const WIDENING: f64 = 1.08;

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
        let root = Cholesky::new(deviations.gram(|_| 1.2 / count, 1e-12));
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
        let mut ellipse = self.refine(self.climb(start)?, 3)?;
        // With thousands of features the hyperparameters are all but known, and a short run is enough.
        let mut length = (150_000 / cost).clamp(80, 1000);
        let mut draws = Vec::new();
        for round in 0..ROUNDS {
            let random = |index| stream(seed, Purpose::Hyperparameters, round * HYPER_CHAINS + index);
            let chain = |index| self.chain(&ellipse, length, if round == 0 { 4 } else { 1 }, random(index));
            let chains = self.job.stage("sampling the prior", HYPER_CHAINS, chain)?;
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

    fn ln_density(&self, point: &[f64]) -> f64 {
        (self.ln_evidence)(point).into_iter().map(f64::from).sum::<f64>() + (self.ln_prior)(point)
    }

    /// Climbs to the mode, with the outer product of the features' scores as the curvature.
    fn climb(&self, mut point: Vec<f64>) -> Result<Ellipse> {
        const NUDGE: f64 = 0.005;
        let (size, mut height, mut steps) = (point.len(), self.ln_density(&point), 0);
        loop {
            let here = (self.ln_evidence)(&point);
            let slopes = self.job.map(size, |k| {
                let nudged = |by: f64| unit(size, k, by).iter().zip(&point).map(|(a, b)| a + b).collect::<Vec<_>>();
                let rises = (self.ln_evidence)(&nudged(NUDGE)).into_iter().zip(&here);
                let scores: Vec<f64> = rises.map(|(above, here)| f64::from(above - here) / NUDGE).collect();
                let [low, middle, high] = [-NUDGE, 0.0, NUDGE].map(|by| (self.ln_prior)(&nudged(by)));
                let bend = (2.0 * middle - low - high) / (NUDGE * NUDGE);
                Ok((scores.iter().sum::<f64>() + (high - low) / (2.0 * NUDGE), bend, scores))
            })?;
            let entry = |i: usize, j: usize| match i.cmp(&j) {
                std::cmp::Ordering::Less => 0.0,
                order => dot(&slopes[i].2, &slopes[j].2) + if order.is_eq() { slopes[i].1 + 0.05 } else { 0.0 },
            };
            let precision = Cholesky::new(Matrix::from_fn(size, size, entry));
            let step = precision.solve(slopes.iter().map(|slope| slope.0).collect());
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
            steps += 1;
            if height - before < 0.1 || steps == 60 {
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
        let bend = |i: usize| falls[i * size + i].0 + falls[i * size + i].1;
        let across = |i: usize, j: usize| (falls[i * size + j].0 + falls[j * size + i].0 - bend(i) - bend(j)) / 2.0;
        let precision = Cholesky::new(Matrix::from_fn(size, size, |i, j| if i == j { bend(i) } else { across(i, j) }));
        let step = precision.solve((0..size).map(|i| (falls[i * size + i].1 - falls[i * size + i].0) / 2.0).collect());
        let mut axes = (0..size).map(|k| precision.backward(unit(size, k, 1.0)));
        if !(axes.all(|axis| dot(&axis, &axis) < 16.0) && self.ln_density(&ellipse.point(&step)) > middle - 1.0) {
            return Ok(ellipse);
        }
        let refined =
            Ellipse::new(ellipse.point(&step), |unit| ellipse.moved(vec![0.0; size], &precision.backward(unit)));
        if tries > 1 && dot(&step, &step) > 4.0 { self.refine(refined, tries - 1) } else { Ok(refined) }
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
