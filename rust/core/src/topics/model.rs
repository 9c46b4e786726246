//! The table, the priors, and the sweep over the cells.

use fearless_simd_macros::simd;
use rayon::prelude::*;

use super::amounts::{Amounts, blocks, blocks_mut, column_sums};
use crate::error::require;
use crate::gamma::ln;
use crate::simd::*;
use crate::{Counts, Result};

/// The most topics that a model can have.
pub const MAX_TOPICS: usize = 8 * LANES;

/// A large table is swept in parts, which threads can divide. The table alone decides them. Both numbers are
/// judgements; others would change the rounding.
const CELLS_A_PART: usize = 100_000;
const MOST_PARTS: usize = 16;

/// Counts with `θ ~ Dirichlet(α)` for each sample and `β ~ Dirichlet(γ)` for each topic.
pub struct Model {
    pub(super) samples: usize,
    pub(super) features: usize,
    pub(super) topics: usize,
    /// The length of a row of amounts, with its padding.
    pub(super) stride: usize,
    pub(super) alpha: f64,
    pub(super) gamma: f64,
    pub(super) depths: Vec<f64>,
    /// Where each feature's cells start, and the last one's end.
    starts: Vec<usize>,
    /// Each cell's sample and count.
    cells: Vec<(u32, f32)>,
    exact_counts: Vec<f64>,
    /// The first feature of each part, and the last one's end.
    parts: Vec<usize>,
}

/// What a sweep gives, and its working space.
pub(super) struct Allocation {
    /// The reads of each sample and feature that each topic is expected to have given.
    pub reads: Amounts,
    /// The samples' amounts over their topics' totals.
    scaled: Amounts,
    partial_sums: Vec<Amounts>,
}

impl Model {
    /// `counts` has one row for each feature.
    pub fn new(counts: &Counts, topics: usize, alpha: f64, gamma: f64) -> Result<Self> {
        require((1..=MAX_TOPICS).contains(&topics), "the number of topics must be from 1 to 128")?;
        require([alpha, gamma].iter().all(|prior| (1e-3..=1e3).contains(prior)), "priors must be from 0.001 to 1000")?;
        let (features, samples) = (counts.height(), counts.width());
        let (mut starts, mut cells, mut exact_counts, mut depths) = (vec![0], vec![], vec![], vec![0.0; samples]);
        for feature in 0..features {
            for (sample, count) in counts.row(feature).filter(|cell| cell.1 > 0.0) {
                cells.push((sample as u32, count as f32));
                exact_counts.push(count);
                depths[sample] += count;
            }
            starts.push(cells.len());
        }
        require(!cells.is_empty(), "topics need a table with reads")?;
        let count = (cells.len() / CELLS_A_PART).clamp(1, MOST_PARTS);
        let first = |part: usize| starts.partition_point(|&start| start < part * cells.len() / count);
        let parts = (0..count).map(first).chain([features]).collect();
        let stride = topics.next_power_of_two().max(LANES);
        Ok(Self { samples, features, topics, stride, alpha, gamma, depths, starts, cells, exact_counts, parts })
    }

    /// Where the features' rows start in the amounts.
    pub(super) fn first_feature(&self) -> usize {
        self.samples * self.stride
    }

    pub(super) fn zeros(&self) -> Amounts {
        Amounts::zeros((self.samples + self.features) * self.stride)
    }

    /// A row with `value` for each topic, and zero in the padding.
    pub(super) fn row_of(&self, value: f64) -> Vec<f32> {
        (0..self.stride).map(|topic| if topic < self.topics { value as f32 } else { 0.0 }).collect()
    }

    /// Rows with padding, from `values` that have none.
    pub(super) fn pad(&self, values: &[f32], rows: &mut [f32]) {
        for (row, values) in rows.chunks_exact_mut(self.stride).zip(values.chunks_exact(self.topics)) {
            row[..self.topics].copy_from_slice(values);
        }
    }

    pub(super) fn unpadded(&self, rows: &[f32]) -> Vec<f32> {
        let mut values = Vec::with_capacity(rows.len() / self.stride * self.topics);
        rows.chunks_exact(self.stride).for_each(|row| values.extend_from_slice(&row[..self.topics]));
        values
    }

    /// A feature's samples and counts.
    pub(super) fn cells_of(&self, feature: usize) -> &[(u32, f32)] {
        &self.cells[self.starts[feature]..self.starts[feature + 1]]
    }

    pub(super) fn allocation(&self) -> Allocation {
        let rows = Amounts::zeros(self.first_feature());
        Allocation { reads: self.zeros(), partial_sums: vec![rows.clone(); self.parts.len() - 1], scaled: rows }
    }

    /// Each topic's amount over all features.
    #[inline(always)]
    pub(super) fn totals<S: Simd>(&self, simd: S, amounts: &[f32]) -> Vec<f32> {
        column_sums(simd, &amounts[self.first_feature()..], self.stride)
    }

    /// Divides every cell's reads among the topics. β is the features' amounts over `totals`.
    #[simd]
    pub(super) fn sweep<S: Simd>(&self, simd: S, amounts: &[f32], totals: &[f32], into: &mut Allocation) {
        let (samples, features) = amounts.split_at(self.first_feature());
        let Allocation { reads, scaled, partial_sums } = into;
        let inverses: Vec<f32> = totals.iter().map(|&total| if total > 0.0 { total.recip() } else { 0.0 }).collect();
        for (scaled, row) in scaled.chunks_exact_mut(self.stride).zip(samples.chunks_exact(self.stride)) {
            scaled
                .iter_mut()
                .zip(row)
                .zip(&inverses)
                .for_each(|((scaled, amount), inverse)| *scaled = amount * inverse);
        }
        let (sample_reads, mut rest) = reads.split_at_mut(self.first_feature());
        let mut parts = Vec::with_capacity(partial_sums.len());
        for (ends, sums) in self.parts.windows(2).zip(partial_sums.iter_mut()) {
            let reads = rest.split_off_mut(..(ends[1] - ends[0]) * self.stride).expect("the parts cover the features");
            parts.push((ends[0], reads, sums));
        }
        let scaled = &**scaled;
        let sweep = |(first, reads, sums): (usize, &mut [f32], &mut Amounts)| match self.stride / LANES {
            1 => self.sweep_part::<S, 1>(simd, first, scaled, features, reads, sums),
            2 => self.sweep_part::<S, 2>(simd, first, scaled, features, reads, sums),
            4 => self.sweep_part::<S, 4>(simd, first, scaled, features, reads, sums),
            _ => self.sweep_part::<S, 8>(simd, first, scaled, features, reads, sums),
        };
        if parts.len() == 1 {
            parts.into_iter().for_each(sweep)
        } else {
            parts.into_par_iter().for_each(sweep)
        }
        sample_reads.fill(0.0);
        for sums in partial_sums.iter() {
            for ((reads, sum), scaled) in sample_reads.iter_mut().zip(sums.iter()).zip(scaled) {
                *reads += sum * scaled;
            }
        }
    }

    /// The features from `first` on, whose rows are `WIDTH` blocks long.
    #[simd]
    fn sweep_part<S: Simd, const WIDTH: usize>(
        &self,
        simd: S,
        first: usize,
        samples: &[f32],
        features: &[f32],
        reads: &mut [f32],
        sums: &mut [f32],
    ) {
        sums.fill(0.0);
        let samples = blocks(samples).as_chunks::<WIDTH>().0;
        let sums = &mut blocks_mut(sums).as_chunks_mut::<WIDTH>().0[..samples.len()];
        let rows = blocks(features).as_chunks::<WIDTH>().0[first..].iter();
        let mut ratios = [0.0; 4 * LANES];
        for ((row, reads), feature) in rows.zip(blocks_mut(reads).as_chunks_mut::<WIDTH>().0).zip(first..) {
            let (mut own, mut gathered) = ([splat(simd, 0.0); WIDTH], [splat(simd, 0.0); WIDTH]);
            for block in 0..WIDTH {
                own[block] = Lanes::load_array_ref(simd, &row[block]);
            }
            // Two short loops overlap better than one whose every step waits for a division.
            for cells in self.cells_of(feature).chunks(ratios.len()) {
                for (&(sample, count), ratio) in cells.iter().zip(&mut ratios) {
                    let other = &samples[sample as usize];
                    let mut mean = own[0] * Lanes::load_array_ref(simd, &other[0]);
                    for block in 1..WIDTH {
                        mean = own[block].mul_add(Lanes::load_array_ref(simd, &other[block]), mean);
                    }
                    *ratio = count / mean.reduce_sum();
                }
                for (&(sample, _), &ratio) in cells.iter().zip(&ratios) {
                    let (other, sums) = (&samples[sample as usize], &mut sums[sample as usize]);
                    for block in 0..WIDTH {
                        gathered[block] = Lanes::load_array_ref(simd, &other[block]).mul_add(ratio, gathered[block]);
                        let sum = Lanes::load_array_ref(simd, &sums[block]);
                        own[block].mul_add(ratio, sum).store_array(&mut sums[block]);
                    }
                }
            }
            for block in 0..WIDTH {
                (own[block] * gathered[block]).store_array(&mut reads[block]);
            }
        }
    }

    /// For each sample, `Σ count × ln(Σ amount × β)` in double precision. Rows have no padding here.
    #[simd]
    pub(super) fn ln_likelihoods<S: Simd>(&self, _: S, amounts: &[f64], totals: &[f64]) -> Vec<f64> {
        let (samples, features) = amounts.split_at(self.samples * self.topics);
        let inverses: Vec<f64> = totals.iter().map(|total| total.recip()).collect();
        let (mut sums, mut beta, mut terms) =
            (vec![0.0; self.samples], vec![0.0; self.topics], vec![0.0; self.cells.len()]);
        for (row, ends) in features.chunks_exact(self.topics).zip(self.starts.windows(2)) {
            beta.iter_mut()
                .zip(row)
                .zip(&inverses)
                .for_each(|((proportion, amount), inverse)| *proportion = amount * inverse);
            for (term, &(sample, _)) in terms[ends[0]..ends[1]].iter_mut().zip(&self.cells[ends[0]..]) {
                *term = crate::linalg::dot(&samples[sample as usize * self.topics..][..self.topics], &beta);
            }
        }
        for (term, count) in terms.iter_mut().zip(&self.exact_counts) {
            *term = count * ln(term.max(f64::MIN_POSITIVE));
        }
        self.cells.iter().zip(&terms).for_each(|(&(sample, _), term)| sums[sample as usize] += term);
        sums
    }

    /// Each topic's amount over all features, from rows without padding.
    pub(super) fn exact_totals(&self, amounts: &[f64]) -> Vec<f64> {
        let mut totals = vec![0.0; self.topics];
        for row in amounts[self.samples * self.topics..].chunks_exact(self.topics) {
            crate::linalg::add_scaled(&mut totals, 1.0, row);
        }
        totals
    }

    /// θ and then β, both with a column for each topic, from rows without padding.
    pub(super) fn proportions(&self, amounts: &[f64]) -> Vec<f64> {
        let (mut proportions, totals) = (amounts.to_vec(), self.exact_totals(amounts));
        let (theta, beta) = proportions.split_at_mut(self.samples * self.topics);
        for row in theta.chunks_exact_mut(self.topics) {
            let total: f64 = row.iter().sum();
            row.iter_mut().for_each(|proportion| *proportion /= total);
        }
        for row in beta.chunks_exact_mut(self.topics) {
            row.iter_mut().zip(&totals).for_each(|(proportion, total)| *proportion /= total);
        }
        proportions
    }
}
