//! The gamma function's relatives, in forms that keep their precision for arguments from 1e-100 to 1e15.
//!
//! Every argument is raised by 8, where the asymptotic series are right to 1e-14. Nothing branches or calls
//! the C library, so that loops over these functions become SIMD code.

const RAISE: f64 = 8.0;
const HALF_LN_TAU: f64 = 0.918_938_533_204_672_8;
/// Where both shapes of a beta distribution are above this, its tails come from Paulson's normal approximation. A
/// judgement; a test holds the error to 1e-4.
const NORMAL_SHAPE: f64 = 300.0;

#[inline(always)]
fn horner<const N: usize>(x: f64, coefficients: [f64; N]) -> f64 {
    let mut sum = coefficients[N - 1];
    for k in (0..N - 1).rev() {
        sum = sum * x + coefficients[k];
    }
    sum
}

/// The natural logarithm of a positive, normal number.
#[inline(always)]
pub fn ln(x: f64) -> f64 {
    const ONE: u64 = 1f64.to_bits();
    const LOWEST: u64 = std::f64::consts::FRAC_1_SQRT_2.to_bits();
    const TWO_TO_THE_52: f64 = 4_503_599_627_370_496.0;
    let moved = x.to_bits().wrapping_add(ONE - LOWEST);
    let doublings = f64::from_bits(moved >> 52 | TWO_TO_THE_52.to_bits()) - (TWO_TO_THE_52 + 1023.0);
    let fraction = f64::from_bits((moved & ((1 << 52) - 1)) + LOWEST);
    // ln f = 2 artanh((f − 1) / (f + 1)).
    let ratio = (fraction - 1.0) / (fraction + 1.0);
    let (square, fourth) = (ratio * ratio, ratio * ratio * ratio * ratio);
    let even = horner(fourth, [2.0, 2.0 / 5.0, 2.0 / 9.0, 2.0 / 13.0, 2.0 / 17.0]);
    let odd = horner(fourth, [2.0 / 3.0, 2.0 / 7.0, 2.0 / 11.0, 2.0 / 15.0, 2.0 / 19.0]);
    doublings * std::f64::consts::LN_2 + ratio * (even + square * odd)
}

/// `ln(1 + x)`, with the rounding of the sum put back.
#[inline(always)]
pub fn ln_1p(x: f64) -> f64 {
    ln(1.0 + x) + (x - ((1.0 + x) - 1.0)) / (1.0 + x)
}

/// `x (x + 1) ⋯ (x + 7)` is `u (u + 12) × (u + 6)(u + 10)`; this is `u` and those two factors.
#[inline(always)]
fn raising_factors(x: f64) -> [f64; 3] {
    let u = x * (x + 7.0);
    [u, u * (u + 12.0), (u + 6.0) * (u + 10.0)]
}

/// `ln Γ(x) − (x + 7.5) ln(x + 8) + x`.
#[inline(always)]
fn ln_gamma_tail(x: f64) -> f64 {
    let (inverse, [_, outer, inner]) = (1.0 / (x + RAISE), raising_factors(x));
    let series = [1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0, -1.0 / 1680.0, 1.0 / 1188.0, -691.0 / 360_360.0];
    inverse * horner(inverse * inverse, series) + (HALF_LN_TAU - RAISE) - ln(outer * inner)
}

/// `ψ(x) − ln(x + 8)`, and `ψ′(x)`.
#[inline(always)]
fn digamma_tail(x: f64) -> (f64, f64) {
    let [u, outer, inner] = raising_factors(x);
    let all = 1.0 / (outer * inner * (x + RAISE));
    let (inverse, per_outer, per_inner) = (all * outer * inner, all * inner * (x + RAISE), all * outer * (x + RAISE));
    let (by_outer, by_inner) = ((2.0 * u + 12.0) * per_outer, (2.0 * u + 16.0) * per_inner);
    let (sum, squares) =
        (by_outer + by_inner, by_outer * by_outer + by_inner * by_inner - 2.0 * (per_outer + per_inner));
    let (slope, square) = (2.0 * x + 7.0, inverse * inverse);
    let first = horner(square, [1.0 / 12.0, -1.0 / 120.0, 1.0 / 252.0, -1.0 / 240.0, 1.0 / 132.0, -691.0 / 32_760.0]);
    let second = horner(square, [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0]);
    let trigamma = inverse + square * (0.5 + inverse * second) + (slope * slope * squares - 2.0 * sum);
    (-0.5 * inverse - square * first - slope * sum, trigamma)
}

/// `ln Γ(x) − x ln x + x`: what is left of the log gamma function without the terms that cancel in a
/// Dirichlet density.
#[inline(always)]
pub fn ln_gamma_rest(x: f64) -> f64 {
    ln_gamma_tail(x) + (RAISE - 0.5) * ln(x + RAISE) + x * ln_1p(RAISE / x)
}

/// The digamma and trigamma functions.
#[inline(always)]
pub fn digamma_trigamma(x: f64) -> (f64, f64) {
    let (tail, trigamma) = digamma_tail(x);
    (ln(x + RAISE) + tail, trigamma)
}

/// The log of the rising factorial, `ln Γ(x + n) − ln Γ(x)`.
#[inline(always)]
pub fn ln_rising(x: f64, n: f64) -> f64 {
    let tails = ln_gamma_tail(x + n) - ln_gamma_tail(x);
    tails + (x + RAISE - 0.5) * ln_1p(n / (x + RAISE)) + n * (ln(x + n + RAISE) - 1.0)
}

/// That log's derivative by `x`, and minus its second derivative.
#[inline(always)]
pub fn rising_derivatives(x: f64, n: f64) -> (f64, f64) {
    let (from, to) = (digamma_tail(x), digamma_tail(x + n));
    (ln_1p(n / (x + RAISE)) + (to.0 - from.0), from.1 - to.1)
}

/// The logs of the two tails of a beta distribution at `x`, given `ln x` and `ln(1 − x)`.
pub fn ln_beta_tails(a: f64, b: f64, ln_x: f64, ln_rest: f64) -> (f64, f64) {
    if a.min(b) > NORMAL_SHAPE {
        // The continued fraction would take √a steps, and the cube root of an F ratio is by now normal.
        let root = ((ln_x - ln_rest + (b / a).ln()) / 3.0).exp();
        let z = ((1.0 - 1.0 / (9.0 * b)) * root - 1.0 + 1.0 / (9.0 * a)) * 3.0 / (root * root / b + 1.0 / a).sqrt();
        return (crate::special::ln_normal_cdf(z), crate::special::ln_normal_cdf(-z));
    }
    let flipped = ln_x.exp() > (a + 1.0) / (a + b + 2.0);
    let (a, b, ln_x, ln_rest) = if flipped { (b, a, ln_rest, ln_x) } else { (a, b, ln_x, ln_rest) };
    // The continued fraction of Abramowitz and Stegun 26.5.8, by Lentz's method.
    let x = ln_x.exp();
    let (mut above, mut below) = (1.0, 1.0 / (1.0 - (a + b) * x / (a + 1.0)));
    let mut fraction = below;
    for m in (1..500).map(f64::from) {
        let before = fraction;
        for term in [m * (b - m) / (a + 2.0 * m - 1.0), -(a + m) * (a + b + m) / (a + 2.0 * m + 1.0)] {
            let term = term * x / (a + 2.0 * m);
            (above, below) = (1.0 + term / above, 1.0 / (1.0 + term * below));
            fraction *= above * below;
        }
        if (fraction - before).abs() < 1e-7 * fraction {
            break;
        }
    }
    let ln_beta = libm::lgamma(a) + libm::lgamma(b) - libm::lgamma(a + b);
    let near = (a * ln_x + b * ln_rest - ln_beta + (fraction / a).ln()).min(-1e-16);
    let far = (-near.exp_m1()).ln();
    if flipped { (far, near) } else { (near, far) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn values_match_closed_forms() {
        let (euler, pi_squared) = (0.577_215_664_901_532_9, std::f64::consts::PI.powi(2));
        for (x, exact) in [(1.0, (-euler, pi_squared / 6.0)), (0.5, (-euler - 4f64.ln(), pi_squared / 2.0))] {
            let (digamma, trigamma) = digamma_trigamma(x);
            assert!((digamma - exact.0).abs() < 1e-13 && (trigamma - exact.1).abs() < 1e-13);
        }
        // With b = 1 the distribution is xᵃ, and with whole a and b it is a binomial tail.
        assert!((ln_beta_tails(0.003, 1.0, -5000.0, 0.0).0 + 15.0).abs() < 1e-6);
        for (a, b, x) in [(3, 9, 0.4f64), (40, 2, 0.9), (250, 700, 0.25), (900, 400, 0.7)] {
            let (n, ln_factorial) = (a + b - 1, |k: i32| libm::lgamma(f64::from(k) + 1.0));
            let ln_choose = |k: i32| ln_factorial(n) - ln_factorial(k) - ln_factorial(n - k);
            let exact: f64 =
                (a..=n).map(|k| (ln_choose(k) + f64::from(k) * x.ln() + f64::from(n - k) * (1.0 - x).ln()).exp()).sum();
            let (lower, upper) = ln_beta_tails(a.into(), b.into(), x.ln(), (1.0 - x).ln());
            assert!((lower.exp() - exact).abs() < 1e-4 && (upper.exp() + exact - 1.0).abs() < 1e-4, "{a} {b}");
        }
    }

    proptest! {
        #![proptest_config(crate::random::seeded_cases(500))]
        #[test]
        fn rising_factorials_match_their_sums(x in (-12.0..30.0f64).prop_map(f64::exp), first in 1..12u32, more in 0..400u32) {
            for n in [first, first + more] {
                let sum = |term: fn(f64) -> f64| (0..n).map(|k| term(x + f64::from(k))).sum::<f64>();
                prop_assert!((ln_rising(x, n.into()) - sum(f64::ln)).abs() < 1e-10);
                let (slope, curvature) = rising_derivatives(x, n.into());
                prop_assert!((slope / sum(f64::recip) - 1.0).abs() < 1e-12);
                prop_assert!((curvature / sum(|x| x.powi(-2)) - 1.0).abs() < 1e-12 + 2e-14 * x);
            }
        }

        #[test]
        fn the_gamma_functions_agree_with_libm(x in (-12.0..9.0f64).prop_map(f64::exp)) {
            prop_assert!((ln(x) - x.ln()).abs() <= 5e-16 * x.ln().abs());
            prop_assert!((ln_gamma_rest(x) + x * x.ln() - x - libm::lgamma(x)).abs() < 1e-10);
            let (step, (digamma, trigamma)) = (1e-4 * x, digamma_trigamma(x));
            let slope = (libm::lgamma(x + step) - libm::lgamma(x - step)) / (2.0 * step);
            let curvature = (digamma_trigamma(x + step).0 - digamma_trigamma(x - step).0) / (2.0 * step);
            prop_assert!((digamma - slope).abs() < 1e-7 * (1.0 + slope.abs()) && (trigamma / curvature - 1.0).abs() < 1e-7);
        }
    }
}
