//! Rows of topics, padded to whole lanes.

use std::ops::{Deref, DerefMut};

use crate::simd::*;

/// Numbers that start at a cache line, so that no load of lanes straddles two.
pub struct Amounts {
    padded: Vec<f32>,
    start: usize,
}

impl Amounts {
    pub fn zeros(count: usize) -> Self {
        let mut padded = vec![0.0; count + LANES];
        let start = padded.as_ptr().align_offset(size_of::<[f32; LANES]>()).min(LANES);
        padded.truncate(start + count);
        Self { padded, start }
    }
}

impl Clone for Amounts {
    fn clone(&self) -> Self {
        let mut copy = Self::zeros(self.len());
        copy.copy_from_slice(self);
        copy
    }
}

impl Deref for Amounts {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        &self.padded[self.start..]
    }
}

impl DerefMut for Amounts {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.padded[self.start..]
    }
}

/// The numbers, sixteen at a time.
#[inline(always)]
pub fn blocks(values: &[f32]) -> &[[f32; LANES]] {
    values.as_chunks().0
}

#[inline(always)]
pub fn blocks_mut(values: &mut [f32]) -> &mut [[f32; LANES]] {
    values.as_chunks_mut().0
}

/// Each column's sum, in rows of `stride` numbers.
#[inline(always)]
pub fn column_sums<S: Simd>(simd: S, rows: &[f32], stride: usize) -> Vec<f32> {
    let (mut sums, width) = (vec![0.0; stride], stride / LANES);
    // Short runs keep the rounding small.
    for run in blocks(rows).chunks(64 * width) {
        for (column, sum) in blocks_mut(&mut sums).iter_mut().enumerate() {
            let mut part = splat(simd, 0.0);
            for row in run.chunks_exact(width) {
                part += Lanes::load_array_ref(simd, &row[column]);
            }
            (part + Lanes::load_array_ref(simd, sum)).store_array(sum);
        }
    }
    sums
}

/// `Σ term(value)`, as several sums that the compiler can put in lanes.
#[inline(always)]
pub fn sum<T: Copy>(values: &[T], term: impl Fn(T) -> f64) -> f64 {
    let ((whole, rest), mut sums) = (values.as_chunks::<LANES>(), [0.0; LANES]);
    for block in whole {
        sums.iter_mut().zip(block).for_each(|(sum, &value)| *sum += term(value));
    }
    sums.into_iter().chain(rest.iter().map(|&value| term(value))).sum()
}
