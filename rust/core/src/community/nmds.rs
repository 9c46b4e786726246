//! Non-metric multidimensional scaling: Kruskal's stress, minimised by L-BFGS.
//!
//! ```text
//! stress = √[Σ (d − d̂)² / Σ d²]
//! ```
//!
//! The `d` are the distances between points, and `d̂` is their isotonic regression on the dissimilarities.

use rand_distr::{Distribution, StandardNormal};

use crate::error::require;
use crate::linalg::{add_scaled, dot};
use crate::random::{Purpose, stream};
use crate::{Job, Matrix, Result};

/// The constant of Armijo's rule, at its usual value.
const SUFFICIENT_FALL: f64 = 1e-4;

// The constants below are all judgements.

/// The steps that L-BFGS remembers.
const MEMORY: usize = 6;
const MOST_STEPS: usize = 400;
/// A step that falls too little is multiplied by this, at most this often.
const BACKTRACKING: f64 = 0.3;
const MOST_TRIES: usize = 12;
/// A start ends after this many steps in a row that lower the squared stress by less than this fraction, or when the
/// squared stress is below this.
const MOST_STALLS: usize = 3;
const STALL: f64 = 2e-6;
const PERFECT: f64 = 1e-10;
/// In a perturbed start, the size of the first configuration over that of the noise.
const SIGNAL_TO_NOISE: f64 = 1.5;

/// The outcome of one start.
#[derive(Debug, Clone, PartialEq)]
pub struct Scaling {
    /// One row for each sample.
    pub points: Matrix,
    /// Kruskal's stress-1. Tied dissimilarities may get different distances.
    pub stress: f64,
}

#[derive(Clone, Copy)]
struct Pair {
    samples: [u32; 2],
    distance: f64,
}

/// The pairs in the order of their dissimilarities.
#[derive(Clone)]
struct Ranks {
    pairs: Vec<Pair>,
    ties: Vec<std::ops::Range<usize>>,
    axes: usize,
}

/// Scales the square matrix `dissimilarities` from `first`, and from `starts − 1` more or less random ones.
pub fn nmds(dissimilarities: &[f64], first: &Matrix, starts: usize, seed: u64, job: &Job) -> Result<Vec<Scaling>> {
    let samples = super::side(dissimilarities.len())?;
    require(first.height() == samples, "the first configuration needs a row for each sample")?;
    let pair = |a: usize, b: usize| Pair { samples: [a as u32, b as u32], distance: dissimilarities[a * samples + b] };
    let mut pairs: Vec<Pair> = (0..samples).flat_map(|a| (0..a).map(move |b| pair(a, b))).collect();
    pairs.sort_unstable_by_key(|pair| pair.distance.abs().to_bits());
    let (mut ties, mut start) = (Vec::new(), 0);
    for tied in pairs.chunk_by(|a, b| b.distance - a.distance <= 1e-13 * b.distance) {
        ties.extend((tied.len() > 1).then_some(start..start + tied.len()));
        start += tied.len();
    }
    let ranks = Ranks { pairs, ties, axes: first.width() };
    job.stage("scaling", starts, |start| {
        let mut points = first.clone().into_values();
        if start > 0 {
            // Every second start only perturbs the first, which finds the near minima that random ones pass by.
            let size = (dot(&points, &points) / points.len() as f64).sqrt();
            let kept = if start % 2 == 1 { SIGNAL_TO_NOISE / size.max(1e-300) } else { 0.0 };
            let noise = StandardNormal.sample_iter(stream(seed, Purpose::Starts, start));
            points = points.iter().zip(noise).map(|(point, noise): (_, f64)| kept * point + noise).collect();
        }
        let stress = ranks.clone().minimise(&mut points, job)?;
        Ok(Scaling { points: Matrix::new(points, ranks.axes)?, stress })
    })
}

impl Ranks {
    /// The squared stress, and its gradient.
    fn stress(&mut self, points: &[f64]) -> (f64, Vec<f64>) {
        let axes = self.axes;
        let point = |sample: u32| &points[sample as usize * axes..][..axes];
        let mut size = f64::MIN_POSITIVE;
        for pair in &mut self.pairs {
            let squared: f64 =
                point(pair.samples[0]).iter().zip(point(pair.samples[1])).map(|(a, b)| (a - b) * (a - b)).sum();
            (pair.distance, size) = (squared.sqrt(), size + squared);
        }
        self.ties.iter().for_each(|tied| self.pairs[tied.clone()].sort_unstable_by_key(|pair| pair.distance.to_bits()));

        // The best rising fit, by pooling adjacent violators: the sum and the size of each pool.
        let mut pools: Vec<(f64, f64)> = Vec::new();
        for run in self.pairs.chunk_by(|a, b| a.distance >= b.distance) {
            let mut pool = (run.iter().map(|pair| pair.distance).sum::<f64>(), run.len() as f64);
            while let Some(earlier) = pools.pop_if(|earlier| earlier.0 * pool.1 >= pool.0 * earlier.1) {
                pool = (pool.0 + earlier.0, pool.1 + earlier.1);
            }
            pools.push(pool);
        }
        let stress = (1.0 - pools.iter().map(|(sum, count)| sum * sum / count).sum::<f64>() / size).max(0.0);
        let (mut gradient, mut pairs) = (vec![0.0; points.len()], self.pairs.iter());
        for (sum, count) in pools {
            for pair in pairs.by_ref().take(count as usize) {
                let factor = 2.0 / size * (1.0 - stress - sum / (count * pair.distance).max(1e-150 * (1.0 + sum)));
                let [a, b] = pair.samples.map(|sample| sample as usize * axes);
                for axis in 0..axes {
                    let slope = factor * (points[a + axis] - points[b + axis]);
                    gradient[a + axis] += slope;
                    gradient[b + axis] -= slope;
                }
            }
        }
        (stress, gradient)
    }

    fn minimise(&mut self, points: &mut Vec<f64>, job: &Job) -> Result<f64> {
        let (mut stress, mut gradient) = self.stress(points);
        let (mut history, mut stalls) = (Vec::<(Vec<f64>, Vec<f64>)>::new(), 0);
        for _ in 0..MOST_STEPS {
            let mut step: Vec<f64> = gradient.iter().map(|slope| -slope).collect();
            let mut weights = Vec::new();
            for (moved, change) in history.iter().rev() {
                weights.push(dot(moved, &step) / dot(moved, change));
                add_scaled(&mut step, -weights[weights.len() - 1], change);
            }
            let scale = history
                .last()
                .map_or(dot(points, points) / 2.0, |(moved, change)| dot(moved, change) / dot(change, change));
            step.iter_mut().for_each(|entry| *entry *= scale);
            for ((moved, change), weight) in history.iter().zip(weights.into_iter().rev()) {
                let correction = weight - dot(change, &step) / dot(moved, change);
                add_scaled(&mut step, correction, moved);
            }

            let mut tries = 0;
            let (moved, lower, mut change) = loop {
                job.check()?;
                let moved: Vec<f64> = points.iter().zip(&step).map(|(point, step)| point + step).collect();
                let (lower, slopes) = self.stress(&moved);
                if lower <= stress + SUFFICIENT_FALL * dot(&gradient, &step) {
                    break (moved, lower, slopes);
                }
                tries += 1;
                if tries == MOST_TRIES {
                    return Ok(stress.sqrt());
                }
                step.iter_mut().for_each(|entry| *entry *= BACKTRACKING);
            };
            stalls = if stress - lower <= STALL * stress { stalls + 1 } else { 0 };
            (*points, stress) = (moved, lower);
            change.iter_mut().zip(&mut gradient).for_each(|(new, old)| (*new, *old) = (*new - *old, *new));
            if stalls == MOST_STALLS || stress < PERFECT {
                break;
            }
            if dot(&step, &change) > 0.0 {
                history.push((step, change));
                history.drain(..history.len().saturating_sub(MEMORY));
            }
        }
        Ok(stress.sqrt())
    }
}
