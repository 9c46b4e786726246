//! Loops over the rows of the sampler's single-precision matrices.

use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis};

use crate::simd::*;

pub fn first_rows(matrix: &Array2<f32>, rows: usize) -> ArrayView2<'_, f32> {
    matrix.view().split_at(Axis(0), rows).0
}

pub fn first_rows_mut(matrix: &mut Array2<f32>, rows: usize) -> ArrayViewMut2<'_, f32> {
    matrix.view_mut().split_at(Axis(0), rows).0
}

#[inline(always)]
pub fn row(matrix: &Array2<f32>, index: usize) -> &[f32] {
    &matrix.as_slice().expect("stored row by row")[index * matrix.ncols()..][..matrix.ncols()]
}

#[inline(always)]
pub fn row_mut(matrix: &mut Array2<f32>, index: usize) -> &mut [f32] {
    matrix.row_mut(index).into_slice().expect("stored row by row")
}

#[inline(always)]
pub fn multiply(values: &mut [f32], factor: f64) {
    for value in values {
        *value *= factor as f32;
    }
}

/// `Σ weights × left × right`.
#[inline(always)]
pub fn weighted_dot<S: Simd>(simd: S, weights: &[f32], left: &[f32], right: &[f32]) -> f64 {
    let mut sums = splat(simd, 0.0);
    for at in (0..weights.len()).step_by(LANES) {
        sums = (padded(simd, &weights[at..]) * padded(simd, &left[at..])).mul_add(padded(simd, &right[at..]), sums);
    }
    sums.reduce_sum().into()
}

/// The first sixteen values, or all and then zeros.
#[inline(always)]
pub fn padded<S: Simd>(simd: S, values: &[f32]) -> Lanes<S> {
    if let Some(whole) = values.first_chunk() {
        return Lanes::load_array_ref(simd, whole);
    }
    let mut lanes = [0.0; LANES];
    lanes[..values.len()].copy_from_slice(values);
    Lanes::load_array(simd, lanes)
}

/// Fills up to sixteen values.
#[inline(always)]
pub fn store<S: Simd>(lanes: Lanes<S>, values: &mut [f32]) {
    match values.first_chunk_mut() {
        Some(whole) => lanes.store_array(whole),
        None => values.copy_from_slice(&lanes.as_slice()[..values.len()]),
    }
}

/// `left × right`, stored row by row.
pub fn product(left: ArrayView2<f32>, right: ArrayView2<f32>) -> Array2<f32> {
    let mut product = Array2::zeros((left.nrows(), right.ncols()));
    general_mat_mul(1.0, &left, &right, 0.0, &mut product);
    product
}

#[inline(always)]
pub fn add_scaled(sums: &mut [f32], scale: f32, values: &[f32]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += scale * value;
    }
}

/// Row `to` += `scale` × row `from`.
#[inline(always)]
pub fn add_row(matrix: &mut Array2<f32>, to: usize, scale: f32, from: usize) {
    let [sums, values] = two_rows(matrix, to, from);
    add_scaled(sums, scale, values);
}

#[inline(always)]
pub fn two_rows(matrix: &mut Array2<f32>, one: usize, other: usize) -> [&mut [f32]; 2] {
    let (width, values) = (matrix.ncols(), matrix.as_slice_mut().expect("stored row by row"));
    values.get_disjoint_mut([one * width..(one + 1) * width, other * width..(other + 1) * width]).expect("two rows")
}
