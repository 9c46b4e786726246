//! The largest eigenvalues of each matrix of an ensemble.
//!
//! LAPACK would do, but called for every draw its idle threads spin, and take the cores from the chains.

use fearless_simd_macros::simd;

use crate::Result;
use crate::error::require;
use crate::linalg::{add_scaled, dot};
use crate::simd::*;

/// The eigenvalues are first looked at after this many steps more than are wanted, and then after every few, until they
/// move by less than this fraction of their bound. All are judgements.
const FIRST_LOOK: usize = 8;
const LOOK_EVERY: usize = 4;
const TOLERANCE: f64 = 1e-9;
/// These leave an eigenvalue within 1e-13 of that bound.
const BISECTIONS: usize = 44;

/// The `count` largest distinct eigenvalues of a symmetric matrix, from the largest, by Lanczos's method.
pub fn largest_eigenvalues(matrix: &[f64], count: usize) -> Result<Vec<f64>> {
    let size = super::side(matrix.len())?;
    require(matrix.iter().all(|entry| entry.is_finite()), "a matrix must hold finite numbers")?;
    Ok(dispatch!(simd => lanczos(simd, matrix, size, count)))
}

#[simd]
fn lanczos<S: Simd>(_: S, matrix: &[f64], size: usize, count: usize) -> Vec<f64> {
    // No pattern in the matrix is likely to be orthogonal to this start.
    let mut next: Vec<f64> = (0..size).map(|i| 0.5 + ((i * i) as f64 * 0.618_033_988_749_895).fract()).collect();
    let (mut basis, mut tridiagonal, mut found) = (Vec::<Vec<f64>>::new(), Vec::new(), vec![f64::NAN; count]);
    let (mut length, mut bound) = (dot(&next, &next).sqrt(), 0.0f64);
    loop {
        let vector: Vec<f64> = next.iter().map(|value| value / length).collect();
        next.fill(0.0);
        for (row, &value) in matrix.chunks_exact(size).zip(&vector) {
            add_scaled(&mut next, value, row);
        }
        tridiagonal.push((dot(&next, &vector), if basis.is_empty() { 0.0 } else { length }));
        bound = bound.max(2.0 * dot(&next, &next).sqrt());
        basis.push(vector);
        for earlier in basis.iter().rev() {
            let overlap = dot(&next, earlier);
            add_scaled(&mut next, -overlap, earlier);
        }
        length = dot(&next, &next).sqrt();
        let exhausted = basis.len() == size || length <= 1e-12 * bound;
        if exhausted || (basis.len() >= FIRST_LOOK + count && basis.len() % LOOK_EVERY == 0) {
            let values: Vec<f64> = (0..count).map(|rank| bisect(&tridiagonal, rank, bound)).collect();
            if exhausted || values.iter().zip(&found).all(|(new, old)| (new - old).abs() <= TOLERANCE * bound) {
                return values;
            }
            found = values;
        }
    }
}

/// The eigenvalue with `rank` above it, or else the least, of a matrix given as diagonal and preceding entries.
fn bisect(tridiagonal: &[(f64, f64)], rank: usize, bound: f64) -> f64 {
    let (mut low, mut high) = (-bound, bound);
    for _ in 0..BISECTIONS {
        let (middle, mut pivot, mut above) = ((low + high) / 2.0, 1.0, 0);
        for (diagonal, beside) in tridiagonal {
            pivot = diagonal - middle - beside * beside / pivot;
            above += usize::from(pivot >= 0.0);
        }
        *(if above > rank.min(tridiagonal.len() - 1) { &mut low } else { &mut high }) = middle;
    }
    (low + high) / 2.0
}
