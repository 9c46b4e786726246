//! Sixteen lanes of arithmetic on whichever instruction set the processor has.
//!
//! The width is the same everywhere: one AVX-512 register, two AVX2 or four NEON or SSE. That keeps
//! results alike across machines, and gives narrow processors independent work to overlap.

mod math;
mod wide;

pub use fearless_simd::prelude::*;
use fearless_simd::{Level, f32x4, f32x16, u32x16};
pub use math::{Exponential, exp, ln, normal_quantile, polynomial, rough_ln};
pub use wide::{LaneCholesky, Wide, wide_dot};

/// The number of lanes.
pub const LANES: usize = 16;

/// Sixteen `f32`.
pub type Lanes<S> = f32x16<S>;

/// The best instruction set of this processor.
pub fn level() -> Level {
    #[cfg(test)]
    if let Some(level) = testing::FORCED.get() {
        return level;
    }
    Level::new()
}

/// Calls `$body` with `$simd` bound to the token of the best instruction set.
macro_rules! dispatch {
    ($simd:ident => $body:expr) => {
        fearless_simd::dispatch!($crate::simd::level(), $simd => $body)
    };
}
pub(crate) use dispatch;

/// The same value in every lane.
#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f32) -> Lanes<S> {
    Lanes::splat(simd, value)
}

/// The mean of the lanes.
#[inline(always)]
pub fn lane_mean<S: Simd>(lanes: Lanes<S>) -> f32 {
    lanes.reduce_sum() / LANES as f32
}

/// Lane `l` of result `k` is `table[starts[l] + k]`. Four loads and a transpose beat hardware gathers.
#[inline(always)]
pub fn gather_four<S: Simd>(table: &[f32], starts: u32x16<S>) -> [Lanes<S>; 4] {
    let simd = starts.token();
    let mut quarters = [[f32x4::splat(simd, 0.0); 4]; 4];
    for (quarter, starts) in quarters.iter_mut().zip(starts.as_slice().chunks_exact(4)) {
        let mut rows = [0.0; 16];
        for (row, &start) in rows.chunks_exact_mut(4).zip(starts) {
            row.copy_from_slice(&table[start as usize..start as usize + 4]);
        }
        *quarter = f32x4::load_four_interleaved(simd, &rows);
    }
    let [a, b, c, d] = quarters;
    let mut columns = [splat(simd, 0.0); 4];
    for (k, column) in columns.iter_mut().enumerate() {
        *column = a[k].combine(b[k]).combine(c[k].combine(d[k]));
    }
    columns
}

/// `Σ left × right` of two equally long slices.
#[inline(always)]
pub fn dot<S: Simd>(simd: S, left: &[f32], right: &[f32]) -> f32 {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    let mut sums = splat(simd, 0.0);
    for (a, b) in left.iter().zip(right) {
        sums = Lanes::load_array_ref(simd, a).mul_add(Lanes::load_array_ref(simd, b), sums);
    }
    sums.reduce_sum() + left_rest.iter().zip(right_rest).map(|(a, b)| a * b).sum::<f32>()
}

/// Replaces each `$x` in the slice `$values` by `$body`, sixteen at a time. A closure would not do: the
/// compiler leaves its body outside the function that enables the instruction set.
macro_rules! map_in_place {
    ($simd:expr, $values:expr, $x:ident => $body:expr) => {
        for chunk in $values.chunks_mut(LANES) {
            match <&mut [f32; LANES]>::try_from(&mut *chunk) {
                Ok(whole) => {
                    let $x = Lanes::load_array_ref($simd, whole);
                    $body.store_array(whole);
                }
                Err(_) => {
                    let mut padded = [chunk[0]; LANES];
                    padded[..chunk.len()].copy_from_slice(chunk);
                    let $x = Lanes::load_array($simd, padded);
                    chunk.copy_from_slice(&$body.as_slice()[..chunk.len()]);
                }
            }
        }
    };
}
pub(crate) use map_in_place;

#[cfg(test)]
pub mod testing {
    use std::cell::Cell;

    use super::Level;

    thread_local! {
        pub static FORCED: Cell<Option<Level>> = const { Cell::new(None) };
    }

    /// Gives a new thread this one's instruction set.
    pub fn inherit_level() -> impl Fn(usize) + Send + Sync {
        let level = FORCED.get();
        move |_| FORCED.set(level)
    }

    /// The results of `work` on scalar code, then on each instruction set that this processor has.
    pub fn on_every_level<T>(work: impl Fn() -> T) -> Vec<T> {
        let best = Level::new();
        let mut levels = vec![Level::fallback()];
        #[cfg(target_arch = "x86_64")]
        levels.extend([best.as_sse2().map(Level::Sse2), best.as_avx2().map(Level::Avx2)].into_iter().flatten());
        levels.push(best);
        let results = levels.into_iter().inspect(|&level| FORCED.set(Some(level))).map(|_| work()).collect();
        FORCED.set(None);
        results
    }
}
