//! Sixteen lanes in double precision, and one small Cholesky factorisation in each lane.

use std::cmp::Ordering;
use std::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};

use fearless_simd::{f64x8, prelude::*};
use fearless_simd_macros::simd;

use super::{LANES, Lanes, ln};
use crate::linalg::{Cholesky, Matrix};

/// Sixteen `f64`.
#[derive(Clone, Copy)]
pub struct Wide<S: Simd>(f64x8<S>, f64x8<S>);

impl<S: Simd> Wide<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: f64) -> Self {
        Self(f64x8::splat(simd, value), f64x8::splat(simd, value))
    }

    #[inline(always)]
    pub fn load(simd: S, values: &[f64; LANES]) -> Self {
        Self(f64x8::from_slice(simd, &values[..8]), f64x8::from_slice(simd, &values[8..]))
    }

    #[inline(always)]
    pub fn widen(lanes: Lanes<S>) -> Self {
        let (low, high) = lanes.widen();
        Self(low, high)
    }

    #[inline(always)]
    pub fn narrow(self) -> Lanes<S> {
        self.0.narrow(self.1)
    }

    #[inline(always)]
    pub fn to_array(self) -> [f64; LANES] {
        let mut values = [0.0; LANES];
        self.0.store_slice(&mut values[..8]);
        self.1.store_slice(&mut values[8..]);
        values
    }

    #[inline(always)]
    pub fn lane(&self, lane: usize) -> f64 {
        if lane < 8 { self.0[lane] } else { self.1[lane - 8] }
    }

    /// `self × factor + addend`.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(self.0.mul_add(factor.0, addend.0), self.1.mul_add(factor.1, addend.1))
    }

    /// `self × factor + addend`.
    #[inline(always)]
    pub fn scale_add(self, factor: f64, addend: Self) -> Self {
        Self(self.0.mul_add(factor, addend.0), self.1.mul_add(factor, addend.1))
    }

    #[inline(always)]
    pub fn at_most(self, ceiling: f64) -> Self {
        Self(self.0.min(ceiling), self.1.min(ceiling))
    }

    #[inline(always)]
    fn floored_sqrt(self, floor: Self) -> Self {
        Self(self.0.max(floor.0).sqrt(), self.1.max(floor.1).sqrt())
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident) => {
        impl<S: Simd> $trait for Wide<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0), self.1.$method(other.1))
            }
        }
        impl<S: Simd> $trait<f64> for Wide<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: f64) -> Self {
                Self(self.0.$method(other), self.1.$method(other))
            }
        }
    };
}
operator!(Add, add);
operator!(Sub, sub);
operator!(Mul, mul);
operator!(Div, div);

impl<S: Simd> AddAssign for Wide<S> {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<S: Simd> SubAssign for Wide<S> {
    #[inline(always)]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

/// `Σ left × right` in each lane.
#[inline(always)]
pub fn wide_dot<S: Simd>(simd: S, left: &[Wide<S>], right: &[Wide<S>]) -> Wide<S> {
    let mut sum = Wide::splat(simd, 0.0);
    for (a, &b) in left.iter().zip(right) {
        sum = a.mul_add(b, sum);
    }
    sum
}

/// In each lane, a symmetric matrix `L Lᵀ` that [`Self::factorise`] turns into its lower triangle `L`.
#[derive(Clone)]
pub struct LaneCholesky<S: Simd> {
    /// The lower triangle row by row; once factorised, with reciprocals on the diagonal.
    packed: Vec<Wide<S>>,
    size: usize,
}

impl<S: Simd> LaneCholesky<S> {
    #[inline(always)]
    pub fn new(simd: S, size: usize) -> Self {
        Self { packed: vec![Wide::splat(simd, 0.0); size * (size + 1) / 2], size }
    }

    #[inline(always)]
    fn row(&self, i: usize) -> &[Wide<S>] {
        &self.packed[i * (i + 1) / 2..][..=i]
    }

    /// The entries of row `i` up to the diagonal, to be filled before factorising.
    #[inline(always)]
    pub fn row_mut(&mut self, i: usize) -> &mut [Wide<S>] {
        &mut self.packed[i * (i + 1) / 2..][..=i]
    }

    /// `1 / L[i, i]`.
    #[inline(always)]
    pub fn inverse_pivot(&self, i: usize) -> Wide<S> {
        self.row(i)[i]
    }

    /// One lane's factor.
    pub fn lane(&self, lane: usize) -> Cholesky {
        Cholesky::from_lower(Matrix::from_fn(self.size, self.size, |i, j| match j.cmp(&i) {
            Ordering::Less => self.row(i)[j].lane(lane),
            Ordering::Equal => self.row(i)[j].lane(lane).recip(),
            Ordering::Greater => 0.0,
        }))
    }

    /// Factorises in place, and returns `ln det L`.
    #[simd]
    pub fn factorise(&mut self, simd: S) -> Wide<S> {
        let mut ln_determinant = Wide::splat(simd, 0.0);
        for i in 0..self.size {
            for j in 0..=i {
                let entry = self.row(i)[j];
                let rest = entry - wide_dot(simd, &self.row(i)[..j], &self.row(j)[..j]);
                self.row_mut(i)[j] = if j < i {
                    rest * self.inverse_pivot(j)
                } else {
                    let pivot = rest.floored_sqrt(entry * 1e-15);
                    ln_determinant += Wide::widen(ln(pivot.narrow()));
                    Wide::splat(simd, 1.0) / pivot
                };
            }
        }
        ln_determinant
    }

    /// Multiplies by `L⁻¹`.
    #[simd]
    pub fn forward(&self, simd: S, vector: &mut [Wide<S>]) {
        for i in 0..self.size {
            vector[i] = (vector[i] - wide_dot(simd, &self.row(i)[..i], &vector[..i])) * self.inverse_pivot(i);
        }
    }

    /// Multiplies by `L⁻ᵀ`.
    #[simd]
    pub fn backward(&self, _: S, vector: &mut [Wide<S>]) {
        for i in (0..self.size).rev() {
            let solved = vector[i] * self.inverse_pivot(i);
            vector[i] = solved;
            for (earlier, &entry) in vector[..i].iter_mut().zip(self.row(i)) {
                *earlier -= entry * solved;
            }
        }
    }
}
