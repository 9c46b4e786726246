//! Special functions.

use std::f64::consts::{SQRT_2, TAU};

/// `ln Φ(x)`, accurate in both tails.
pub fn ln_normal_cdf(x: f64) -> f64 {
    if x > -30.0 {
        (0.5 * libm::erfc(-x / SQRT_2)).ln()
    } else {
        let inverse = 1.0 / (x * x);
        -0.5 * (x * x + TAU.ln()) - (-x).ln() + (inverse * (inverse * (3.0 - 15.0 * inverse) - 1.0)).ln_1p()
    }
}

/// `ln P(X > x)` for a χ² variable, from the finite sums that whole degrees of freedom allow.
pub fn ln_chi_square_tail(x: f64, degrees: usize) -> f64 {
    if x <= 0.0 {
        return 0.0;
    }
    let (half, odd) = (x / 2.0, degrees % 2 == 1);
    let poisson_terms = (0..degrees / 2).map(|k| {
        let power = k as f64 + if odd { 0.5 } else { 0.0 };
        power * half.ln() - half - libm::lgamma(power + 1.0)
    });
    let normal_term = odd.then(|| 2f64.ln() + ln_normal_cdf(-x.sqrt()));
    ln_sum_exp(&poisson_terms.chain(normal_term).collect::<Vec<_>>()).min(0.0)
}

/// `ln Σ exp(value)`, without overflow.
pub fn ln_sum_exp(values: &[f64]) -> f64 {
    let top = largest(values);
    if top.is_finite() { top + values.iter().map(|value| (value - top).exp()).sum::<f64>().ln() } else { top }
}

pub(crate) fn largest(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Simpson's rule on `ln_density` from `from` to `from + length`.
    fn ln_integral(ln_density: impl Fn(f64) -> f64, from: f64, length: f64) -> f64 {
        let step = length / 20_000.0;
        let weight = |k: i32| if k == 0 || k == 20_000 { 1.0 } else { f64::from(2 + 2 * (k % 2)) } * step / 3.0;
        ln_sum_exp(&(0..=20_000).map(|k| ln_density(from + f64::from(k) * step) + weight(k).ln()).collect::<Vec<_>>())
    }

    #[test]
    fn tails_agree_with_quadrature() {
        for x in [-2.0, 0.0, 1.0, 8.0, 29.0, 31.0, 60.0] {
            let exact = ln_integral(|t| -0.5 * (t * t + TAU.ln()), x, 12.0);
            assert!((ln_normal_cdf(-x) - exact).abs() < 1e-7, "{x}");
        }
        for (x, degrees) in [(0.5, 1), (3.0, 2), (9.0, 3), (4.0, 8), (200.0, 7), (3000.0, 4)] {
            let shape = degrees as f64 / 2.0;
            let density = |t: f64| (shape - 1.0) * t.ln() - t / 2.0 - shape * 2f64.ln() - libm::lgamma(shape);
            assert!((ln_chi_square_tail(x, degrees) - ln_integral(density, x, 100.0)).abs() < 1e-7, "{x}");
        }
    }
}
