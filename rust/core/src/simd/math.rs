//! Branch-free `exp`, `ln` and normal quantiles. The polynomials are least-squares fits at Chebyshev points.

use std::f32::consts::{LN_2, LOG2_E};

use fearless_simd::{i32x16, prelude::*};

use super::{Lanes, splat};

/// `coefficients[0] + coefficients[1] x + …`, as two chains in `x²` that the processor can overlap.
#[inline(always)]
pub fn polynomial<S: Simd, const N: usize>(x: Lanes<S>, coefficients: [f32; N]) -> Lanes<S> {
    let square = x * x;
    let mut chains = [splat(x.token(), coefficients[N - 1]), splat(x.token(), coefficients[N - 2])];
    for k in (0..N - 2).rev() {
        chains[(N - 1 - k) % 2] = chains[(N - 1 - k) % 2].mul_add(square, coefficients[k]);
    }
    chains[N % 2].mul_add(x, chains[(N + 1) % 2])
}

/// `e^x`, and what is left of it after its first Taylor terms, each to full relative precision.
#[derive(Clone, Copy)]
pub struct Exponential<S: Simd> {
    /// `e^x`, with `x` held within ±80.
    pub value: Lanes<S>,
    /// `e^x − 1`.
    pub minus_one: Lanes<S>,
    /// `e^x − 1 − x`.
    pub minus_linear: Lanes<S>,
}

impl<S: Simd> Exponential<S> {
    #[inline(always)]
    pub fn of(x: Lanes<S>) -> Self {
        // Adding 1.5 × 2²³ rounds to a whole number and leaves that number in the low bits.
        const ROUND: f32 = 12_582_912.0 + 127.0;
        const LN_2_HIGH: f32 = 0.693_359_4;
        const LN_2_LOW: f32 = -2.121_944_4e-4;
        let held = x.max(-80.0).min(80.0);
        let rounded = held.mul_add(LOG2_E, ROUND);
        let doublings = rounded - ROUND;
        let power: Lanes<S> = (rounded.bitcast::<i32x16<S>>() << 23).bitcast();
        let rest = doublings.mul_add(-LN_2_LOW, doublings.mul_add(-LN_2_HIGH, held));
        let curved = rest * rest * polynomial(rest, [0.5, 0.166_665_77, 0.041_666_465, 0.008_363_176, 0.001_393_364]);
        Self {
            value: power.mul_add(rest + curved, power),
            minus_one: power.mul_add(rest + curved, power - 1.0),
            minus_linear: power.mul_add(curved, power.mul_sub(rest, x) + (power - 1.0)),
        }
    }
}

/// `e^x`, with `x` held within ±80.
#[inline(always)]
pub fn exp<S: Simd>(x: Lanes<S>) -> Lanes<S> {
    Exponential::of(x).value
}

/// The natural logarithm of positive, normal numbers.
#[inline(always)]
pub fn ln<S: Simd>(x: Lanes<S>) -> Lanes<S> {
    const TWO_THIRDS: i32 = 0x3f2a_aaab;
    let bits: i32x16<S> = x.bitcast();
    let doublings = (bits - TWO_THIRDS) >> 23;
    let rest = (bits - (doublings << 23)).bitcast::<Lanes<S>>() - 1.0;
    let curve = [-0.499_999_85, 0.333_353_35, -0.250_042_06, 0.198_587_17, -0.164_815_8, 0.167_291, -0.150_494_3];
    doublings.to_float::<Lanes<S>>().mul_add(LN_2, polynomial(rest, curve).mul_add(rest * rest, rest))
}

/// The natural logarithm within 0.03, read off the bits.
#[inline(always)]
pub fn rough_ln<S: Simd>(x: Lanes<S>) -> Lanes<S> {
    x.bitcast::<i32x16<S>>().to_float::<Lanes<S>>().mul_add(LN_2 / 8_388_608.0, -126.957 * LN_2)
}

/// `Φ⁻¹(u)` for `u` from 2⁻²⁵ to 1 − 2⁻²⁴, with a relative error of 2e-5.
#[inline(always)]
pub fn normal_quantile<S: Simd>(u: Lanes<S>) -> Lanes<S> {
    let depth = (2.0 - ln(4.0 * u * (1.0 - u))).sqrt() - 2.9;
    let ratio = [
        3.347_779_8,
        1.594_600_1,
        -0.026_669_382,
        -0.028_525_45,
        0.041_576_31,
        -0.023_002_915,
        -0.003_065_316,
        0.007_411_853,
        -0.000_370_148_5,
        -0.000_882_284_3,
    ];
    u.mul_sub(2.0, 1.0) * polynomial(depth, ratio)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::simd::{dispatch, testing::on_every_level};
    use crate::special::ln_normal_cdf;

    fn close(value: f32, exact: f64, relative: f64) -> bool {
        (f64::from(value) - exact).abs() <= relative * exact.abs() + 1e-37
    }

    proptest! {
        #![proptest_config(crate::random::seeded_cases(2000))]
        #[test]
        fn exp_agrees_with_scalar_code(x in prop_oneof![-80.0..80.0f32, -1.0..1.0f32, -1e-3..1e-3f32]) {
            let exact = f64::from(x);
            for [value, minus_one, minus_linear] in on_every_level(|| dispatch!(simd => {
                let parts = Exponential::of(splat(simd, x));
                [parts.value[3], parts.minus_one[3], parts.minus_linear[3]]
            })) {
                prop_assert!(close(value, exact.exp(), 3e-7));
                prop_assert!(close(minus_one, exact.exp_m1(), 4e-7));
                prop_assert!(close(minus_linear, exact.exp_m1() - exact, 3e-6));
            }
        }

        #[test]
        fn ln_agrees_with_scalar_code(x in (-80.0..80.0f32).prop_map(f32::exp).prop_union((-0.5..0.5f32).prop_map(f32::exp))) {
            for (value, rough) in on_every_level(|| dispatch!(simd => (ln(splat(simd, x))[9], rough_ln(splat(simd, x))[9]))) {
                prop_assert!(close(value, f64::from(x).ln(), 6e-7));
                prop_assert!((rough - x.ln()).abs() < 0.031);
            }
        }

        #[test]
        fn the_normal_quantile_inverts_the_distribution(z in -5.3..2.5f64) {
            let u = ln_normal_cdf(z).exp() as f32;
            for value in on_every_level(|| dispatch!(simd => normal_quantile(splat(simd, u))[15])) {
                prop_assert!((f64::from(value) - z).abs() < 2e-5 * z.abs() + 2e-6);
            }
        }
    }
}
