//! Distances between the rows of a sparse table.
//!
//! Every ecological distance here is a function of what two rows share: the sum of the smaller of their
//! values, or of their products. That sum needs only the non-zero cells of one row, so sixteen rows at a time
//! are made dense and all the others run past them.

use std::sync::{Mutex, PoisonError};

use fearless_simd_macros::simd;

use crate::error::require;
use crate::simd::*;
use crate::{Job, Result, SparseRows};

/// A distance between two non-negative rows `x` and `y`. Scale the columns first to weight them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Formula {
    /// `Σ |x − y| / Σ (x + y)`: Bray-Curtis, or normalised weighted UniFrac on a tree's edges.
    BrayCurtis,
    /// `Σ |x − y| / Σ max(x, y)`: Jaccard on presences, or UniFrac on edges.
    Jaccard,
    /// `Σ |x − y|`: the Wasserstein distance on edges.
    Manhattan,
    /// `√Σ (x − y)²`.
    Euclidean,
    /// The same after each row's mean over all columns is subtracted: Aitchison's distance on logs.
    CentredEuclidean,
}

impl Formula {
    fn is_squared(self) -> bool {
        matches!(self, Self::Euclidean | Self::CentredEuclidean)
    }
}

/// Adds the distances, times `weight`, to the square matrix `out`.
pub fn distances(table: &SparseRows, formula: Formula, weight: f64, out: &mut [f64], job: &Job) -> Result<()> {
    let rows = table.height();
    require(rows > 0 && out.len() == rows * rows, "the distances need a square matrix")?;
    let total = |row: usize, power: i32| table.row(row).fold(0.0, |sum, cell| sum + cell.1.powi(power));
    let own: Vec<[f64; 2]> =
        (0..rows).map(|row| [total(row, if formula.is_squared() { 2 } else { 1 }), total(row, 1)]).collect();
    let finish = |shared: f64, [a, a_sum]: [f64; 2], [b, b_sum]: [f64; 2]| {
        let apart = (a + b - 2.0 * shared).max(0.0);
        weight
            * match formula {
                Formula::BrayCurtis => apart / (a + b).max(f64::MIN_POSITIVE),
                Formula::Jaccard => apart / (a + b - shared).max(f64::MIN_POSITIVE),
                Formula::Manhattan => apart,
                Formula::Euclidean => apart.sqrt(),
                Formula::CentredEuclidean => (apart - (a_sum - b_sum).powi(2) / table.width() as f64).max(0.0).sqrt(),
            }
    };
    let bands: Vec<Mutex<&mut [f64]>> = out.chunks_mut(LANES * rows).map(Mutex::new).collect();
    job.stage("measuring distances", bands.len(), |band| {
        let (first, mut out) = (band * LANES, bands[band].lock().unwrap_or_else(PoisonError::into_inner));
        let shared = dispatch!(simd => shared_with_band(simd, table, first, formula.is_squared()));
        for (lane, out) in out.chunks_exact_mut(rows).enumerate() {
            for ((out, shared), &other) in out[..first + lane].iter_mut().zip(&shared).zip(&own) {
                *out += finish(shared[lane], own[first + lane], other);
            }
        }
        Ok(())
    })?;
    drop(bands);
    mirror(out, rows);
    Ok(())
}

/// What each row up to the band's last shares with each of the band's rows.
#[simd]
fn shared_with_band<S: Simd>(simd: S, table: &SparseRows, first: usize, products: bool) -> Vec<[f64; LANES]> {
    let end = table.height().min(first + LANES);
    // Columns that the band lacks share one row of zeros, which keeps the rest in the cache.
    let (mut places, mut dense) = (vec![0u32; table.width()], vec![[0.0; LANES]]);
    for row in first..end {
        for (column, value) in table.row(row) {
            if places[column] == 0 {
                places[column] = dense.len() as u32;
                dense.push([0.0; LANES]);
            }
            dense[places[column] as usize][row - first] = value;
        }
    }
    let mut shared = Vec::with_capacity(end);
    for row in 0..end {
        let mut sums = Wide::splat(simd, 0.0);
        for (column, value) in table.row(row) {
            let band = Wide::load(simd, &dense[places[column] as usize]);
            // No fused multiply-add: identical rows must round as a row does with itself, to be 0 apart.
            sums += if products { band * value } else { band.at_most(value) };
        }
        shared.push(sums.to_array());
    }
    shared
}

/// Copies the lower triangle to the upper, tile by tile.
fn mirror(square: &mut [f64], side: usize) {
    for top in (0..side).step_by(LANES) {
        for column in 0..side.min(top + LANES) {
            for row in top.max(column + 1)..side.min(top + LANES) {
                square[column * side + row] = square[row * side + column];
            }
        }
    }
}
