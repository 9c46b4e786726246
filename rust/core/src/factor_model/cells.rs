//! The latent value `q` of each cell, whose density is `q₊^(2 count) × exp(−rate q₊²) × Normal(q; mean, 1)`.

use fearless_simd_macros::simd;

use super::dense::{first_rows, padded, product, row, row_mut};
use super::{Chain, Data};
use crate::random::LaneRandom;
use crate::simd::*;

/// A greater rate leaves no room above zero that single precision could show, and would overflow it.
const GREATEST_RATE: f32 = 1e18;

impl Chain {
    /// Draws every latent value, and returns each sample's sum of squared residuals.
    #[simd]
    pub(super) fn draw_cells<S: Simd>(
        &mut self,
        simd: S,
        data: &Data,
        exposures: &[f64],
        random: &mut LaneRandom<S>,
    ) -> Vec<f64> {
        let scores = self.scaled_scores();
        let means = product(scores.t(), first_rows(&self.loadings, scores.nrows()));
        let (mut rates, mut residuals) = (vec![0.0; self.weights.len()], Vec::with_capacity(exposures.len()));
        for (sample, exposure) in exposures.iter().enumerate() {
            for (rate, weight) in rates.iter_mut().zip(&self.weights) {
                *rate = (weight * exposure) as f32;
            }
            let (latent, means) = (row_mut(&mut self.latent, sample), row(&means, sample));
            let counts = row(&data.counts, sample);
            for (at, cells) in (0..).step_by(LANES).zip(latent.chunks_mut(LANES)) {
                let (now, mean, count) = (padded(simd, cells), padded(simd, &means[at..]), padded(simd, &counts[at..]));
                let precision = padded(simd, &rates[at..]).min(GREATEST_RATE).mul_add(2.0, 1.0);
                let unseen = without_reads(now, mean, precision, random);
                let drawn = count.simd_gt(0.0).select(with_reads(now, mean, precision, count.max(1.0), random), unseen);
                match cells.first_chunk_mut() {
                    Some(whole) => drawn.store_array(whole),
                    None => cells.copy_from_slice(&drawn.as_slice()[..cells.len()]),
                }
            }
            for ((residual, latent), mean) in rates.iter_mut().zip(&*latent).zip(means) {
                *residual = latent - mean;
            }
            residuals.push(dot(simd, &rates, &rates).into());
        }
        residuals
    }
}

/// A slice step. The log density is two parabolas that meet at zero, so the ends of the slice are exact, however
/// far in a tail the mean is. `precision` is the curvature above zero.
#[inline(always)]
fn without_reads<S: Simd>(now: Lanes<S>, mean: Lanes<S>, precision: Lanes<S>, random: &mut LaneRandom<S>) -> Lanes<S> {
    let one = splat(now.token(), 1.0);
    let level = now * (mean - now.simd_gt(0.0).select(precision, one) * now * 0.5) - random.exponential();
    let holds_zero = level.simd_lt(0.0);
    let below = (holds_zero | mean.simd_lt(0.0)).select(one, precision);
    let above = (holds_zero | mean.simd_gt(0.0)).select(precision, one);
    let low = (mean - (mean * mean - below * level * 2.0).max(0.0).sqrt()) / below;
    let high = (mean + (mean * mean - above * level * 2.0).max(0.0).sqrt()) / above;
    (high - low).mul_add(random.uniform(), low)
}

/// A Metropolis step from a logistic distribution at the mode. Its tails are heavier than the target's, so that no
/// cell can stick.
#[inline(always)]
fn with_reads<S: Simd>(
    now: Lanes<S>,
    mean: Lanes<S>,
    precision: Lanes<S>,
    count: Lanes<S>,
    random: &mut LaneRandom<S>,
) -> Lanes<S> {
    /// The scale of the logistic distribution that is closest to a standard normal one.
    const WIDTH: f32 = 0.58;
    let power = count * 2.0;
    let root = (mean * mean + power * precision * 4.0).sqrt() + mean.abs();
    let mode = mean.simd_gt(0.0).select(root, power * 2.0) / mean.simd_gt(0.0).select(precision * 2.0, root);
    // From here on, values are multiples of the mode.
    let curvature = precision * mode * mode;
    let steepness = (curvature + power).sqrt() * (1.0 / WIDTH);
    let uniform = random.uniform();
    let (old, new) = ((now / mode).max(1e-15), ln(uniform / (1.0 - uniform)) / steepness + 1.0);
    let ln_target = power * (ln(new.max(1e-15)) - (new - 1.0) - (ln(old) - (old - 1.0)))
        - curvature * 0.5 * (new - old) * ((new - 1.0) + (old - 1.0));
    let distance = (old - 1.0).abs() * steepness;
    let spread = exp(-distance) + 1.0;
    let threshold = ln(random.uniform() * uniform * (1.0 - uniform) * spread * spread) + distance;
    (new.simd_gt(0.0) & ln_target.simd_gt(threshold)).select(new * mode, now)
}
