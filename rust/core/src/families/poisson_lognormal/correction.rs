//! The exact correction to the Laplace approximation of one cell's likelihood.
//!
//! Around its mode the integrand is `exp(−[w(eᵘ − 1 − u) + u²/2] / σ²)`, with `w = σ² ×` the rate at the mode.
//! So the correction depends on `w` and `σ²` alone, whatever the count, and one table serves every cell.

use std::sync::LazyLock;

use fearless_simd::{i32x16, u32x16};

use crate::simd::*;

include!("correction_grid.rs");

/// For each square of the grid, the coefficients of 1, u, v, u², uv, v², u²v and uv² that fit its corners
/// and the middles of its sides. Neighbours share those points, so the surface is continuous.
static PATCHES: LazyLock<Vec<f32>> = LazyLock::new(|| {
    let (nodes, _) = include_bytes!(concat!(env!("OUT_DIR"), "/correction.bin")).as_chunks::<4>();
    let quadratic = |[a, b, c]: [f32; 3]| (4.0 * b - 3.0 * a - c, 2.0 * (a + c) - 4.0 * b);
    let patch = |square: usize| {
        let (row, column) = (2 * (square / COLUMNS), 2 * (square % COLUMNS));
        let at = |u: usize, v: usize| f32::from_le_bytes(nodes[(row + v) * (2 * COLUMNS + 1) + column + u]);
        let ((u, uu), (_, uu_far)) = (quadratic([0, 1, 2].map(|u| at(u, 0))), quadratic([0, 1, 2].map(|u| at(u, 2))));
        let ((v, vv), (_, vv_far)) = (quadratic([0, 1, 2].map(|v| at(0, v))), quadratic([0, 1, 2].map(|v| at(2, v))));
        let (uuv, uvv) = (uu_far - uu, vv_far - vv);
        [at(0, 0), u, v, uu, at(2, 2) - at(2, 0) - at(0, 2) + at(0, 0) - uuv - uvv, vv, uuv, uvv]
    };
    (0..ROWS * COLUMNS).flat_map(patch).collect()
});

/// The log of the correction, and its derivatives.
pub struct Correction<S: Simd> {
    pub value: Lanes<S>,
    pub by_ln_w: Lanes<S>,
    pub by_ln_w_twice: Lanes<S>,
    pub by_ln_variance: Lanes<S>,
}

/// The table at each lane's variance.
pub struct CorrectionRows<S: Simd> {
    patches: &'static [f32],
    first_patch: i32x16<S>,
    v: Lanes<S>,
}

/// The square that holds `position`, and the place within it.
#[inline(always)]
fn locate<S: Simd>(position: Lanes<S>, first: f32, squares: usize) -> (i32x16<S>, Lanes<S>) {
    let steps = position.mul_sub(1.0 / STEP, first / STEP).max_precise(0.0).min(squares as f32 - 1e-3);
    let square: i32x16<S> = steps.to_int();
    (square, steps - square.to_float::<Lanes<S>>())
}

impl<S: Simd> CorrectionRows<S> {
    #[inline(always)]
    pub fn new(ln_variance: Lanes<S>) -> Self {
        let (row, v) = locate(ln_variance, FIRST_LOG_VARIANCE, ROWS);
        Self { patches: &PATCHES, first_patch: row * COLUMNS as i32, v }
    }

    #[inline(always)]
    pub fn at(&self, ln_w: Lanes<S>) -> Correction<S> {
        let squeeze = 1.0 / ln_w.min(0.0).mul_add(-1.0 / SQUEEZE, 1.0);
        let (column, u) = locate(ln_w * squeeze, FIRST_SQUEEZED, COLUMNS);
        let start: u32x16<S> = ((self.first_patch + column) << 3).bitcast();
        let [one, by_u, by_v, uu] = gather_four(self.patches, start);
        let [uv, vv, uuv, uvv] = gather_four(&self.patches[4..], start);
        let v = self.v;
        let linear = v.mul_add(v.mul_add(uvv, uv), by_u);
        let square = v.mul_add(uuv, uu);
        let per_ln_w = squeeze * squeeze * (1.0 / STEP);
        let by_ln_w = (u + u).mul_add(square, linear) * per_ln_w;
        let squeeze_curvature = ln_w.simd_lt(0.0).select(squeeze * (2.0 / SQUEEZE), splat(v.token(), 0.0));
        Correction {
            value: u.mul_add(u.mul_add(square, linear), v.mul_add(v.mul_add(vv, by_v), one)),
            by_ln_w,
            by_ln_w_twice: by_ln_w.mul_add(squeeze_curvature, (square + square) * per_ln_w * per_ln_w),
            by_ln_variance: (v + v).mul_add(u.mul_add(uvv, vv), u.mul_add(u.mul_add(uuv, uv), by_v)) * (1.0 / STEP),
        }
    }
}
