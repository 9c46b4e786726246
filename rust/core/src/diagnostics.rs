//! Rank-normalised split R-hat and bulk effective sample size (Vehtari et al. 2021).

use std::hint::select_unpredictable;

use fearless_simd::i32x16;
use fearless_simd_macros::simd;

use crate::Result;
use crate::error::require;
use crate::simd::*;

/// The sort deals draws by `x / √(x² + this × variance)`, which is near their distribution function if they are normal.
/// It falls back on the standard sort if a bucket has more than this many. Both are judgements, of speed alone.
const BUCKET_SCALE: f32 = 2.5;
const CROWDED: u32 = 64;

/// How well several chains have mixed. Both figures are NaN if the draws are constant or not finite.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Mixing {
    /// The bulk effective sample size of all chains together.
    pub ess: f64,
    /// The larger of the split R-hats of the draws' ranks and of the ranks of their distances from the median.
    pub r_hat: f64,
}

impl Mixing {
    /// Diagnoses `draws`, which hold the first draw of each chain, then the second of each, and so on.
    pub fn of(draws: &[f32], chains: usize) -> Result<Self> {
        require(
            chains > 0 && draws.len().is_multiple_of(chains) && draws.len() >= 4 * chains,
            "diagnostics need at least four draws from each chain",
        )?;
        Ok(dispatch!(simd => Ranked::new(simd, draws, chains).mixing))
    }
}

/// Draws in rising order, and the diagnostics that their ranks give.
pub(crate) struct Ranked {
    pub sorted: Vec<f32>,
    pub mixing: Mixing,
}

impl Ranked {
    #[simd]
    pub fn new<S: Simd>(simd: S, draws: &[f32], chains: usize) -> Self {
        let split = split_chains(draws, chains);
        let (sorted, places) = sort(simd, &split);
        if sorted[0] == sorted[sorted.len() - 1] || !sorted.iter().fold(true, |all, draw| all & draw.is_finite()) {
            return Self { sorted, mixing: Mixing { ess: f64::NAN, r_hat: f64::NAN } };
        }
        let bulk = Chains::new(simd, normal_scores(simd, &sorted, &places), 2 * chains);
        let (distances, places) = fold_at_median(&sorted, &places);
        let folded = Chains::new(simd, normal_scores(simd, &distances, &places), 2 * chains);
        Self { sorted, mixing: Mixing { ess: bulk.ess(simd), r_hat: bulk.r_hat().max(folded.r_hat()) } }
    }

    /// The quantile, interpolated linearly.
    pub fn quantile(&self, probability: f64) -> f64 {
        let position = probability * (self.sorted.len() - 1) as f64;
        let (below, above) = (self.sorted[position.floor() as usize], self.sorted[position.ceil() as usize]);
        f64::from(below) + position.fract() * f64::from(above - below)
    }
}

/// The effective sample size without ranks: a cheap guide to how much longer chains must run.
#[simd]
pub(crate) fn unranked_ess<S: Simd>(simd: S, draws: &[f32], chains: usize) -> f64 {
    Chains::new(simd, split_chains(draws, chains), 2 * chains).ess(simd)
}

/// Makes each chain's second half a chain of its own, so that a drift shows as a disagreement.
fn split_chains(draws: &[f32], chains: usize) -> Vec<f32> {
    let half = draws.len() / chains / 2 * chains;
    let mut split = Vec::with_capacity(2 * half);
    for (early, late) in draws[..half].chunks_exact(chains).zip(draws[draws.len() - half..].chunks_exact(chains)) {
        split.extend_from_slice(early);
        split.extend_from_slice(late);
    }
    split
}

/// The values in rising order, and where each came from.
///
/// Draws are roughly normal, so dealing them into buckets by size leaves an insertion sort little to do.
#[simd]
fn sort<S: Simd>(simd: S, values: &[f32]) -> (Vec<f32>, Vec<u32>) {
    let (count, first) = (values.len(), values[0]);
    let mut buckets = values.to_vec();
    map_in_place!(simd, buckets, x => x - first);
    let mean = dot(simd, &buckets, &vec![1.0 / count as f32; count]);
    let squared_scale = BUCKET_SCALE * (dot(simd, &buckets, &buckets) / count as f32 - mean * mean);
    let half = 2.0 * count as f32;
    map_in_place!(simd, buckets, x => {
        let place = ((x - mean) / (x - mean).mul_add(x - mean, squared_scale).sqrt()).mul_add(half, half);
        place.max_precise(0.0).min(2.0 * half - 1.0).to_int::<i32x16<S>>().bitcast::<Lanes<S>>()
    });
    let mut starts = vec![0u32; 4 * count];
    buckets.iter().for_each(|bucket| starts[bucket.to_bits() as usize] += 1);
    let crowded = starts.iter().fold(0, |most, &size| size.max(most)) > CROWDED;
    starts.iter_mut().fold(0, |before, start| before + std::mem::replace(start, before));
    let mut pairs = vec![(0.0, 0); count];
    for ((&value, bucket), place) in values.iter().zip(&buckets).zip(0..) {
        let next = &mut starts[bucket.to_bits() as usize];
        pairs[*next as usize] = (value, place);
        *next += 1;
    }
    if crowded {
        pairs.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    }
    for end in 1..count {
        let (pair, mut at) = (pairs[end], end);
        while at > 0 && pairs[at - 1].0 > pair.0 {
            (pairs[at], at) = (pairs[at - 1], at - 1);
            pairs[at] = pair;
        }
    }
    (pairs.iter().map(|pair| pair.0).collect(), pairs.iter().map(|pair| pair.1).collect())
}

/// Distances from the median in rising order, by merging the two halves instead of sorting again. The merge
/// works from both ends at once, as each end has to wait for its last comparison.
fn fold_at_median(sorted: &[f32], places: &[u32]) -> (Vec<f32>, Vec<u32>) {
    let (count, half) = (sorted.len(), sorted.len() / 2);
    let median = (sorted[half - 1] + sorted[half]) / 2.0;
    let apart: Vec<u32> = sorted.iter().map(|value| (value - median).abs().to_bits()).collect();
    let (mut distances, mut origins) = (vec![0.0; count], vec![0; count]);
    let (mut inner_low, mut outer_low) = (half - 1, 0);
    for step in 0..half {
        let (inner_high, outer_high) = (inner_low + step + 1, outer_low + count - 1 - step);
        let (near_is_low, far_is_low) = (apart[inner_low] <= apart[inner_high], apart[outer_low] > apart[outer_high]);
        let near = select_unpredictable(near_is_low, inner_low, inner_high);
        let far = select_unpredictable(far_is_low, outer_low, outer_high);
        (distances[step], origins[step]) = (f32::from_bits(apart[near]), places[near]);
        (distances[count - 1 - step], origins[count - 1 - step]) = (f32::from_bits(apart[far]), places[far]);
        inner_low = inner_low.wrapping_sub(usize::from(near_is_low));
        outer_low += usize::from(far_is_low);
    }
    (distances, origins)
}

/// Blom's normal score of each value's rank, in the values' first order. Ties share their mean rank.
#[simd]
fn normal_scores<S: Simd>(simd: S, sorted: &[f32], places: &[u32]) -> Vec<f32> {
    let count = sorted.len();
    // Twice the mean rank, counted from 0, is the place of the first tie plus that of the last.
    let (mut ranks, mut first, mut last) = (vec![0i32; count], 0, count as i32 - 1);
    for ((rank, pair), place) in ranks[1..].iter_mut().zip(sorted.windows(2)).zip(1..) {
        first = select_unpredictable(pair[0].to_bits() == pair[1].to_bits(), first, place);
        *rank = first;
    }
    let mut scores = vec![0.0; count];
    scores[places[count - 1] as usize] = (ranks[count - 1] + last) as f32;
    for (at, (pair, (rank, &place))) in sorted.windows(2).zip(ranks.iter().zip(places)).enumerate().rev() {
        last = select_unpredictable(pair[0].to_bits() == pair[1].to_bits(), last, at as i32);
        scores[place as usize] = (rank + last) as f32;
    }
    let per_rank = 1.0 / (count as f32 + 0.25);
    map_in_place!(simd, scores, twice => normal_quantile(twice.mul_add(0.5 * per_rank, 0.625 * per_rank).min(0.999_999_94)));
    scores
}

/// Interleaved chains, each less its own mean.
struct Chains {
    deviations: Vec<f32>,
    count: usize,
    length: f64,
    /// The mean variance within a chain.
    within: f64,
    /// The variance of all draws, from the variances within and between chains.
    pooled: f64,
}

impl Chains {
    #[simd]
    fn new<S: Simd>(simd: S, mut values: Vec<f32>, count: usize) -> Self {
        let length = (values.len() / count) as f64;
        let mut means = vec![0.0; count];
        for step in values.chunks_exact(count) {
            means.iter_mut().zip(step).for_each(|(mean, value)| *mean += value);
        }
        means.iter_mut().for_each(|mean| *mean /= length as f32);
        for step in values.chunks_exact_mut(count) {
            step.iter_mut().zip(&means).for_each(|(value, mean)| *value -= mean);
        }
        let overall = means.iter().sum::<f32>() / count as f32;
        let between = f64::from(means.iter().map(|mean| (mean - overall).powi(2)).sum::<f32>()) / (count - 1) as f64;
        let within = f64::from(dot(simd, &values, &values)) / (count as f64 * (length - 1.0));
        Self { deviations: values, count, length, within, pooled: within * (length - 1.0) / length + between }
    }

    fn r_hat(&self) -> f64 {
        (self.pooled / self.within).sqrt()
    }

    #[inline(always)]
    fn autocorrelation<S: Simd>(&self, simd: S, lag: usize) -> f64 {
        let (total, shift) = (self.deviations.len(), lag * self.count);
        let covariance = f64::from(dot(simd, &self.deviations[..total - shift], &self.deviations[shift..]));
        1.0 - (self.within - covariance / total as f64) / self.pooled
    }

    /// Sums autocorrelations in pairs while the pairs stay positive and keep falling (Geyer's rule).
    #[simd]
    fn ess<S: Simd>(&self, simd: S) -> f64 {
        let (mut even, mut pair) = (1.0, 1.0 + self.autocorrelation(simd, 1));
        let (mut sum, mut ceiling, mut lag) = (0.0, f64::INFINITY, 2);
        while pair > 0.0 && ((lag + 2) as f64) < self.length {
            ceiling = ceiling.min(pair);
            sum += ceiling;
            even = self.autocorrelation(simd, lag);
            pair = even + self.autocorrelation(simd, lag + 1);
            lag += 2;
        }
        let total = self.deviations.len() as f64;
        total / (2.0 * sum - 1.0 + even.max(0.0)).max(1.0 / total.log10())
    }
}

#[cfg(test)]
mod tests {
    use rand_distr::{Distribution, StandardNormal};

    use super::*;
    use crate::random::{Purpose, stream};
    use crate::simd::testing::on_every_level;

    fn autoregressive(correlation: f32, chains: usize, length: usize) -> Vec<f32> {
        let mut random = stream(0, Purpose::FeatureChains, 0);
        let mut draws: Vec<f32> = StandardNormal.sample_iter(&mut random).take(chains * length).collect();
        for at in chains..draws.len() {
            draws[at] = correlation * draws[at - chains] + (1.0 - correlation * correlation).sqrt() * draws[at];
        }
        draws
    }

    #[test]
    fn ess_matches_the_theory_of_an_autoregression_on_every_instruction_set() {
        for correlation in [-0.3, 0.0, 0.8] {
            let draws = autoregressive(correlation, 5, 20_001);
            let expected = draws.len() as f64 * f64::from((1.0 - correlation) / (1.0 + correlation));
            for mixing in on_every_level(|| Mixing::of(&draws, 5).unwrap()) {
                assert!((mixing.ess / expected - 1.0).abs() < 0.08 && mixing.r_hat < 1.002, "{mixing:?}");
            }
        }
    }

    #[test]
    fn r_hat_sees_a_chain_with_another_location_or_scale() {
        for change in [|draw: f32| draw + 1.0, |draw: f32| draw * 3.0] {
            let mut draws = autoregressive(0.0, 4, 500);
            draws.iter_mut().step_by(4).for_each(|draw| *draw = change(*draw));
            assert!(Mixing::of(&draws, 4).unwrap().r_hat > 1.05);
        }
    }

    #[test]
    fn constant_draws_have_no_diagnostics() {
        assert!(Mixing::of(&[1.0; 40], 4).unwrap().ess.is_nan());
        assert!(Mixing::of(&[1.0; 12], 4).is_err());
    }
}
