//! The small dense matrices of designs and contrasts.

use crate::Result;
use crate::error::require;

/// A dense matrix, stored row by row.
#[derive(Debug, Clone, PartialEq)]
pub struct Matrix {
    values: Vec<f64>,
    columns: usize,
}

impl Matrix {
    /// Cuts `values`, which must be finite, into rows of `columns` entries.
    pub fn new(values: Vec<f64>, columns: usize) -> Result<Self> {
        require(columns > 0 && values.len().is_multiple_of(columns), "a matrix needs whole rows")?;
        require(values.iter().all(|value| value.is_finite()), "a matrix must hold finite numbers")?;
        Ok(Self { values, columns })
    }

    pub(crate) fn from_fn(rows: usize, columns: usize, mut entry: impl FnMut(usize, usize) -> f64) -> Self {
        Self { values: (0..rows * columns).map(|at| entry(at / columns, at % columns)).collect(), columns }
    }

    /// Stacks one or more rows of one length.
    pub(crate) fn from_rows(rows: impl Iterator<Item = Vec<f64>>) -> Self {
        let rows: Vec<Vec<f64>> = rows.collect();
        Self { columns: rows[0].len(), values: rows.concat() }
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.values.len() / self.columns
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.columns
    }

    /// One row.
    #[inline]
    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.columns..][..self.columns]
    }

    /// The rows in order.
    #[inline]
    pub fn rows(&self) -> std::slice::ChunksExact<'_, f64> {
        self.values.chunks_exact(self.columns)
    }

    /// The entries, row by row.
    pub fn into_values(self) -> Vec<f64> {
        self.values
    }

    pub(crate) fn times(&self, vector: &[f64]) -> Vec<f64> {
        self.rows().map(|row| dot(row, vector)).collect()
    }

    /// `self × otherᵀ`.
    pub(crate) fn times_transposed(&self, other: &Self) -> Self {
        Self::from_fn(self.height(), other.height(), |i, j| dot(self.row(i), other.row(j)))
    }

    /// `Σ weight(r) × row(r) row(r)ᵀ + ridge × I`.
    pub(crate) fn gram(&self, weight: impl Fn(usize) -> f64, ridge: f64) -> Self {
        let size = self.columns;
        let mut gram = Self::from_fn(size, size, |i, j| if i == j { ridge } else { 0.0 });
        for (index, row) in self.rows().enumerate() {
            let weight = weight(index);
            for (sums, &left) in gram.values.chunks_exact_mut(size).zip(row) {
                add_scaled(sums, weight * left, row);
            }
        }
        gram
    }
}

pub(crate) fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

/// `sums += scale × values`.
#[inline]
pub(crate) fn add_scaled(sums: &mut [f64], scale: f64, values: &[f64]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += scale * value);
}

/// The lower triangle `L` of a positive definite matrix `L Lᵀ`.
#[derive(Debug, Clone)]
pub(crate) struct Cholesky(Matrix);

impl Cholesky {
    /// Factorises `matrix`; a direction in which it is singular gets a tiny positive pivot.
    pub fn new(mut matrix: Matrix) -> Self {
        let size = matrix.columns;
        for i in 0..size {
            for j in 0..=i {
                let entry = matrix.row(i)[j];
                let rest = entry - dot(&matrix.row(i)[..j], &matrix.row(j)[..j]);
                matrix.values[i * size + j] =
                    if j < i { rest / matrix.row(j)[j] } else { rest.max(1e-14 * entry + 1e-300).sqrt() };
            }
            matrix.values[i * size + i + 1..(i + 1) * size].fill(0.0);
        }
        Self(matrix)
    }

    pub fn from_lower(lower: Matrix) -> Self {
        Self(lower)
    }

    /// `ln det L`.
    pub fn ln_determinant(&self) -> f64 {
        self.0.rows().enumerate().map(|(i, row)| row[i].ln()).sum()
    }
    pub fn lower(&self) -> &Matrix {
        &self.0
    }

    /// `L × vector`.
    pub fn times(&self, vector: &[f64]) -> Vec<f64> {
        self.0.times(vector)
    }

    /// `L⁻¹ × vector`.
    pub fn forward(&self, mut vector: Vec<f64>) -> Vec<f64> {
        for (i, row) in self.0.rows().enumerate() {
            vector[i] = (vector[i] - dot(&row[..i], &vector[..i])) / row[i];
        }
        vector
    }

    /// `L⁻ᵀ × vector`.
    pub fn backward(&self, mut vector: Vec<f64>) -> Vec<f64> {
        for (i, row) in self.0.rows().enumerate().rev() {
            let solved = vector[i] / row[i];
            vector[i] = solved;
            add_scaled(&mut vector[..i], -solved, row);
        }
        vector
    }

    /// `(L Lᵀ)⁻¹ × vector`.
    pub fn solve(&self, vector: Vec<f64>) -> Vec<f64> {
        self.backward(self.forward(vector))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::random::seeded_cases(64))]
        #[test]
        fn solving_undoes_multiplying(values in prop::collection::vec(-3.0..3.0f64, 24)) {
            let vector = values[..4].to_vec();
            let gram = Matrix::new(values, 4).unwrap().gram(|_| 1.0, 0.1);
            let solved = Cholesky::new(gram.clone()).solve(gram.times(&vector));
            prop_assert!(solved.iter().zip(&vector).all(|(a, b)| (a - b).abs() < 1e-9));
        }
    }
}
