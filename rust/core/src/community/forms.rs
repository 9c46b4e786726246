//! Sums of squares from distances: the quadratic forms of Gower's centred matrix that PERMANOVA needs.
//!
//! ```text
//! vᵀ G v = −½ Σᵢⱼ vᵢ vⱼ dᵢⱼ²   for a vector v that sums to zero
//! ```

use fearless_simd_macros::simd;

use crate::error::require;
use crate::simd::*;
use crate::{Job, Matrix, Result};

/// Rows of the matrix that one pass of the kernel keeps in registers. A judgement, of speed alone.
const BAND: usize = 6;

/// Squared distances, ready to give the sum of squares along any unit vector that sums to zero.
pub struct Gower {
    samples: usize,
    /// The mean squared distance. It is taken out of `bands`, so that `f32` holds what is left well.
    level: f64,
    /// For each band of rows, its entries below the diagonal, column by column.
    bands: Vec<Vec<[f32; BAND]>>,
}

impl Gower {
    /// `distances` is a square matrix.
    pub fn new(distances: &[f64], job: &Job) -> Result<Self> {
        let samples = super::side(distances.len())?;
        let row = |row: usize| &distances[row * samples..][..row];
        let squares = job.map(samples, |index| Ok(dispatch!(simd => wide_sum(simd, row(index), &[], 0.0))))?;
        let level = squares.iter().sum::<f64>() / (samples * (samples - 1) / 2) as f64;
        let scale = 1.0 / level.max(f64::MIN_POSITIVE);
        let bands = job.map(samples.div_ceil(BAND), |band| {
            let mut columns = vec![[0.0; BAND]; samples.min((band + 1) * BAND)];
            for (lane, index) in (band * BAND..columns.len()).enumerate() {
                columns.iter_mut().zip(row(index)).for_each(|(column, d)| column[lane] = (d * d * scale - 1.0) as f32);
            }
            Ok(columns)
        })?;
        Ok(Self { samples, level, bands })
    }

    /// The total sum of squares.
    pub fn total(&self) -> f64 {
        self.level * (self.samples - 1) as f64 / 2.0
    }

    /// The sum of squares along each row of `vectors`, in double precision. `distances` must be those of `new`.
    pub fn exact(&self, distances: &[f64], vectors: &Matrix, job: &Job) -> Result<Vec<f64>> {
        require(vectors.width() == self.samples && distances.len() == self.samples.pow(2), "the sizes differ")?;
        let by_row = job.map(self.samples, |row| {
            let left = &distances[row * self.samples..][..row];
            let term =
                |vector: &[f64]| vector[row] * dispatch!(simd => wide_sum(simd, left, &vector[..row], self.level));
            Ok(vectors.rows().map(term).collect::<Vec<_>>())
        })?;
        Ok((0..vectors.height()).map(|k| self.level / 2.0 - by_row.iter().map(|terms| terms[k]).sum::<f64>()).collect())
    }

    /// For each row of `sources` in turn, the sum of squares along each row of `vectors` when sample `j` takes
    /// entry `sources[j]`. The error is about 1e-6 of the total.
    pub fn permuted(&self, vectors: &Matrix, sources: &[u32], job: &Job) -> Result<Vec<f64>> {
        let complete = vectors.width() == self.samples && sources.len().is_multiple_of(self.samples);
        require(complete && sources.iter().all(|&source| (source as usize) < self.samples), "the sizes differ")?;
        let count = sources.len() / self.samples * vectors.height();
        let panels = job.stage("permuting", count.div_ceil(LANES), |panel| {
            let mut entries = vec![[0.0; LANES]; self.bands.len() * BAND];
            for (lane, item) in (panel * LANES..count).take(LANES).enumerate() {
                let (vector, sources) =
                    (vectors.row(item % vectors.height()), &sources[item / vectors.height() * self.samples..]);
                let permuted = entries.iter_mut().zip(&sources[..self.samples]);
                permuted.for_each(|(entry, &source)| entry[lane] = vector[source as usize] as f32);
            }
            Ok(dispatch!(simd => self.panel(simd, &entries)))
        })?;
        Ok(panels.as_flattened()[..count].iter().map(|form| self.level * (0.5 - form)).collect())
    }

    #[simd]
    fn panel<S: Simd>(&self, simd: S, entries: &[[f32; LANES]]) -> [f64; LANES] {
        let mut total = Wide::splat(simd, 0.0);
        for (columns, own) in self.bands.iter().zip(entries.chunks_exact(BAND)) {
            let mut sums = [splat(simd, 0.0); BAND];
            for (column, entry) in columns.iter().zip(entries) {
                let entry = Lanes::load_array_ref(simd, entry);
                for row in 0..BAND {
                    sums[row] = entry.mul_add(column[row], sums[row]);
                }
            }
            for row in 0..BAND {
                total += Wide::widen(sums[row] * Lanes::load_array_ref(simd, &own[row]));
            }
        }
        total.to_array()
    }
}

/// `Σ (distance² − level) × weight`, with weights of 1 if there are none.
#[simd]
fn wide_sum<S: Simd>(simd: S, distances: &[f64], weights: &[f64], level: f64) -> f64 {
    let ((whole, rest), mut sums) = (distances.as_chunks::<LANES>(), Wide::splat(simd, 0.0));
    let chunks = weights.as_chunks::<LANES>().0;
    for (index, chunk) in whole.iter().enumerate() {
        let distance = Wide::load(simd, chunk);
        sums += (distance * distance - level) * Wide::load(simd, chunks.get(index).unwrap_or(&[1.0; LANES]));
    }
    let last = rest.iter().zip(whole.len() * LANES..).map(|(d, at)| (d * d - level) * weights.get(at).unwrap_or(&1.0));
    sums.to_array().into_iter().chain(last).sum()
}
