//! The latent value `q` of each cell, whose density is `q₊^(2 count) × exp(−rate q₊²) × Normal(q; mean, 1)`.

use fearless_simd_macros::simd;

use super::dense::{first_rows, padded, product, row, row_mut, store};
use super::{Chain, Data};
use crate::random::LaneRandom;
use crate::simd::*;

/// A greater rate leaves no interval above zero that single precision could show, and would overflow it.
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
        let (mut scratch, mut residuals) = (vec![0.0; self.weights.len()], Vec::with_capacity(exposures.len()));
        for (sample, (exposure, (features, counts))) in exposures.iter().zip(&data.seen).enumerate() {
            for (precision, weight) in scratch.iter_mut().zip(&self.weights) {
                *precision = 2.0 * ((weight * exposure) as f32).min(GREATEST_RATE) + 1.0;
            }
            let (latent, means) = (row_mut(&mut self.latent, sample), row(&means, sample));
            // The cells with reads are drawn side by side, and then overwrite a pass that takes all cells for empty.
            let gathered = |values: &[f32]| features.iter().map(|&feature| values[feature]).collect::<Vec<_>>();
            let (mut seen, seen_means, precisions) = (gathered(latent), gathered(means), gathered(&scratch));
            for (at, cells) in (0..).step_by(LANES).zip(seen.chunks_mut(LANES)) {
                let (mean, precision) = (padded(simd, &seen_means[at..]), padded(simd, &precisions[at..]));
                store(with_reads(padded(simd, cells), mean, precision, padded(simd, &counts[at..]), random), cells);
            }
            for (at, cells) in (0..).step_by(LANES).zip(latent.chunks_mut(LANES)) {
                let (mean, precision) = (padded(simd, &means[at..]), padded(simd, &scratch[at..]));
                store(without_reads(padded(simd, cells), mean, precision, random), cells);
            }
            features.iter().zip(seen).for_each(|(&feature, drawn)| latent[feature] = drawn);

            for ((residual, latent), mean) in scratch.iter_mut().zip(&*latent).zip(means) {
                *residual = latent - mean;
            }
            residuals.push(dot(simd, &scratch, &scratch).into());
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
    // Crossing to the other half of the slice keeps up the swing of the loadings.
    let middle = (low + high) * 0.5;
    (now.simd_gt(middle).select(low, high) - middle).mul_add(random.uniform(), middle)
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
    let denominator = exp(-distance) + 1.0;
    let threshold = ln(random.uniform() * uniform * (1.0 - uniform) * denominator * denominator) + distance;
    (new.simd_gt(0.0) & ln_target.simd_gt(threshold)).select(new * mode, now)
}
