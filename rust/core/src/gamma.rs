//! The gamma function's relatives, in forms that keep their precision for arguments up to 1e15.

/// From here on the asymptotic series are right to 1e-14.
const LARGE: f64 = 8.0;
const HALF_LN_TAU: f64 = 0.918_938_533_204_672_8;

fn horner(x: f64, coefficients: [f64; 6]) -> f64 {
    coefficients.into_iter().rev().fold(0.0, |sum, coefficient| sum * x + coefficient)
}

/// `ln Γ(x) − (x − ½) ln x + x − ½ ln 2π` for a large `x`.
fn stirling_series(x: f64) -> f64 {
    let inverse = 1.0 / x;
    inverse
        * horner(
            inverse * inverse,
            [1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0, -1.0 / 1680.0, 1.0 / 1188.0, -691.0 / 360_360.0],
        )
}

/// `ψ(x) − ln x` and `ψ′(x)` for a large `x`.
fn digamma_series(x: f64) -> (f64, f64) {
    let (inverse, square) = (1.0 / x, 1.0 / (x * x));
    let first = horner(square, [1.0 / 12.0, -1.0 / 120.0, 1.0 / 252.0, -1.0 / 240.0, 1.0 / 132.0, -691.0 / 32_760.0]);
    let second = horner(square, [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0]);
    (-0.5 * inverse - square * first, inverse + square * (0.5 + inverse * second))
}

/// `ln Γ(x) − x ln x + x`: what is left of the log gamma function without the terms that cancel in a
/// Dirichlet density.
pub fn ln_gamma_rest(x: f64) -> f64 {
    if x >= LARGE {
        return stirling_series(x) + HALF_LN_TAU - 0.5 * x.ln();
    }
    let (raised, product) = (x + LARGE, (0..LARGE as u8).map(|k| x + f64::from(k)).product::<f64>());
    stirling_series(raised) + HALF_LN_TAU + (raised - 0.5) * raised.ln() - LARGE - product.ln() - x * x.ln()
}

/// The digamma and trigamma functions of a positive number.
#[inline]
pub fn digamma_trigamma(x: f64) -> (f64, f64) {
    let mut rising = Rising::from(x);
    let steps = if x < LARGE { LARGE } else { 0.0 };
    let (first, second) = rising.derivatives(steps);
    let (rest, trigamma) = digamma_series(x + steps);
    ((x + steps).ln() + rest - first, trigamma + second)
}

/// The rising factorial `x (x + 1) ⋯ (x + n − 1)` of one `x`, for whole `n` that never fall from one call
/// of a method to the next. Use each value for one of the two methods only.
pub struct Rising {
    x: f64,
    terms: f64,
    product: f64,
    sums: (f64, f64),
}

impl From<f64> for Rising {
    #[inline]
    fn from(x: f64) -> Self {
        Self { x, terms: 0.0, product: 1.0, sums: (0.0, 0.0) }
    }
}

impl Rising {
    /// Its logarithm, `ln Γ(x + n) − ln Γ(x)`.
    #[inline]
    pub fn ln(&mut self, n: f64) -> f64 {
        while self.terms < n.min(LARGE) {
            (self.product, self.terms) = (self.product * (self.x + self.terms), self.terms + 1.0);
        }
        if n <= LARGE {
            return self.product.ln();
        }
        let (from, to, more) = (self.x + LARGE, self.x + n, n - LARGE);
        let rest = stirling_series(to) - stirling_series(from);
        self.product.ln() + (from - 0.5) * (more / from).ln_1p() + more * (to.ln() - 1.0) + rest
    }

    /// That logarithm's derivative by `x`, and minus its second derivative.
    #[inline]
    pub fn derivatives(&mut self, n: f64) -> (f64, f64) {
        while self.terms < n.min(LARGE) {
            let inverse = 1.0 / (self.x + self.terms);
            (self.sums, self.terms) = ((self.sums.0 + inverse, self.sums.1 + inverse * inverse), self.terms + 1.0);
        }
        if n <= LARGE {
            return self.sums;
        }
        let (from, to) = (digamma_series(self.x + LARGE), digamma_series(self.x + n));
        (self.sums.0 + ((n - LARGE) / (self.x + LARGE)).ln_1p() + (to.0 - from.0), self.sums.1 + (from.1 - to.1))
    }
}

/// The logs of the two tails of a beta distribution at `x`, given `ln x` and `ln(1 − x)`.
pub fn ln_beta_tails(a: f64, b: f64, ln_x: f64, ln_rest: f64) -> (f64, f64) {
    if a.min(b) > 300.0 {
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
            let (mut logs, mut slopes) = (Rising::from(x), Rising::from(x));
            for n in [first, first + more] {
                let sum = |term: fn(f64) -> f64| (0..n).map(|k| term(x + f64::from(k))).sum::<f64>();
                prop_assert!((logs.ln(n.into()) - sum(f64::ln)).abs() < 1e-10);
                let (slope, bend) = slopes.derivatives(n.into());
                prop_assert!((slope / sum(f64::recip) - 1.0).abs() < 1e-12);
                prop_assert!((bend / sum(|x| x.powi(-2)) - 1.0).abs() < 1e-12 + 1e-15 * x);
            }
        }

        #[test]
        fn the_gamma_functions_agree_with_libm(x in (-12.0..9.0f64).prop_map(f64::exp)) {
            prop_assert!((ln_gamma_rest(x) + x * x.ln() - x - libm::lgamma(x)).abs() < 1e-10);
            let (step, (digamma, trigamma)) = (1e-4 * x, digamma_trigamma(x));
            let slope = (libm::lgamma(x + step) - libm::lgamma(x - step)) / (2.0 * step);
            let bend = (digamma_trigamma(x + step).0 - digamma_trigamma(x - step).0) / (2.0 * step);
            prop_assert!((digamma - slope).abs() < 1e-7 * (1.0 + slope.abs()) && (trigamma / bend - 1.0).abs() < 1e-7);
        }
    }
}
