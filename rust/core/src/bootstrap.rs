//! Least-squares test statistics of resampled residuals, for sixteen features at a time.

use fearless_simd_macros::simd;

use crate::error::require;
use crate::simd::*;
use crate::{Job, Matrix, Result};

/// The resamples in one piece of work. A judgement, of speed alone.
const BATCH: usize = 64;
/// A residual sum of squares is at least this fraction of the total: a resample of equal residuals leaves rounding
/// errors above and below. A judgement, of about a hundred times the rounding of an `f32`.
const LEAST_RESIDUAL: f32 = 1e-5;

/// A linear model and a hypothesis about it.
#[derive(Debug, Clone)]
pub struct LinearTest {
    /// Orthonormal columns that span the design, with one row for each place in a resample.
    pub basis: Matrix,
    /// The hypothesis is that the first few columns have no part.
    pub tested: usize,
    /// The lengths of the runs of places that have means of their own, which the basis is orthogonal to; or none.
    pub runs: Vec<usize>,
}

impl LinearTest {
    /// Resamples × features: the tested columns' sum of squares over the residual one.
    ///
    /// `residuals` has one row for each feature. `sources` lists, resample by resample, the column of `residuals`
    /// that each place takes.
    pub fn ratios(&self, residuals: &Matrix, sources: &[u32], job: &Job) -> Result<Vec<f32>> {
        let (places, features) = (self.basis.height(), residuals.height());
        require(
            places > 0
                && sources.len().is_multiple_of(places)
                && sources.iter().all(|&one| (one as usize) < residuals.width()),
            "a resample must give each place a residual",
        )?;
        require(self.tested <= self.basis.width(), "more columns are tested than the basis has")?;
        require(self.runs.is_empty() || self.runs.iter().sum::<usize>() == places, "the runs must cover the places")?;
        let columns: Vec<Vec<f32>> =
            (0..self.basis.width()).map(|k| self.basis.rows().map(|row| row[k] as f32).collect()).collect();
        let blocks: Vec<Vec<[f32; LANES]>> = job.map(features.div_ceil(LANES), |block| {
            let lanes =
                |column| std::array::from_fn(|lane| residuals.row((block * LANES + lane) % features)[column] as f32);
            Ok((0..residuals.width()).map(lanes).collect())
        })?;
        let batches: Vec<&[u32]> = sources.chunks(BATCH * places).collect();
        let pieces = job.map(batches.len(), |batch| {
            let mut ratios = vec![0.0; batches[batch].len() / places * features];
            for (index, block) in blocks.iter().enumerate() {
                job.check()?;
                let outputs = ratios.chunks_exact_mut(features).map(|row| &mut row[index * LANES..]);
                dispatch!(simd => self.fill(simd, &columns, block, batches[batch], outputs));
            }
            Ok(ratios)
        })?;
        Ok(pieces.concat())
    }

    #[simd]
    fn fill<'a, S: Simd>(
        &self,
        simd: S,
        columns: &[Vec<f32>],
        block: &[[f32; LANES]],
        sources: &[u32],
        outputs: impl Iterator<Item = &'a mut [f32]>,
    ) {
        let zero = splat(simd, 0.0);
        let mut drawn = vec![zero; self.basis.height()];
        for (sources, output) in sources.chunks_exact(drawn.len()).zip(outputs) {
            let mut total = zero;
            for (value, &source) in drawn.iter_mut().zip(sources) {
                *value = Lanes::load_array_ref(simd, &block[source as usize]);
                total = value.mul_add(*value, total);
            }
            let (mut tested, mut explained, mut rest) = (zero, zero, drawn.as_slice());
            for &length in &self.runs {
                let (run, mut sum);
                ((run, rest), sum) = (rest.split_at(length), zero);
                for &value in run {
                    sum += value;
                }
                explained = (sum * sum).mul_add(1.0 / length as f32, explained);
            }
            for (k, column) in columns.iter().enumerate() {
                let mut sum = zero;
                for (value, &entry) in drawn.iter().zip(column) {
                    sum = value.mul_add(entry, sum);
                }
                explained = sum.mul_add(sum, explained);
                if k < self.tested {
                    tested = sum.mul_add(sum, tested);
                }
            }
            let ratios = tested / (total - explained).max(total.mul_add(LEAST_RESIDUAL, 1e-30));
            output.iter_mut().zip(ratios.to_array()).for_each(|(slot, ratio)| *slot = ratio);
        }
    }
}
