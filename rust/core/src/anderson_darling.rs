//! The Anderson-Darling distance of `n` probabilities `u₁ ≤ … ≤ uₙ` from the uniform distribution.
//!
//! ```text
//! A² = −n − Σ (2i − 1) [ln uᵢ + ln(1 − uₙ₊₁₋ᵢ)] / n
//! ```

use crate::gamma::ln;

/// The value of a distribution function.
pub trait Probability: Sized {
    fn sort(values: &mut [Self]);

    /// `ln self + ln(1 − other)`.
    fn ln_with_complement(&self, other: &Self) -> f64;
}

/// It must lie strictly between 0 and 1.
impl Probability for f64 {
    fn sort(values: &mut [Self]) {
        values.sort_unstable_by_key(|value| value.to_bits());
    }

    #[inline]
    fn ln_with_complement(&self, other: &Self) -> f64 {
        ln(self * (1.0 - other))
    }
}

/// A probability that may be too close to 0 or 1 for an `f64`, as the logs of itself and of its complement.
#[derive(Debug, Clone, Copy)]
pub struct LnTails {
    pub lower: f64,
    pub upper: f64,
}

impl Probability for LnTails {
    fn sort(values: &mut [Self]) {
        values.sort_by(|a, b| (a.lower - a.upper).total_cmp(&(b.lower - b.upper)));
    }

    fn ln_with_complement(&self, other: &Self) -> f64 {
        self.lower + other.upper
    }
}

/// Sorts `values`, and gives their `A²`; zero if there are none.
pub fn anderson_darling<P: Probability>(values: &mut [P]) -> f64 {
    P::sort(values);
    let pairs = values.iter().zip(values.iter().rev()).enumerate();
    let sum: f64 = pairs.map(|(rank, (low, high))| (2 * rank + 1) as f64 * low.ln_with_complement(high)).sum();
    -(values.len() as f64) - sum / values.len().max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_distance_is_its_integral_in_both_forms() {
        let mut uniforms = [0.7f64, 0.05, 0.31, 0.33];
        let integrand = |u: f64| {
            let below = uniforms.iter().filter(|&&uniform| uniform <= u).count() as f64 / 4.0;
            4.0 * (below - u).powi(2) / (u * (1.0 - u))
        };
        let integral: f64 = (0..100_000).map(|step| integrand((f64::from(step) + 0.5) * 1e-5) * 1e-5).sum();
        let mut tails = uniforms.map(|uniform| LnTails { lower: uniform.ln(), upper: (1.0 - uniform).ln() });
        assert!((anderson_darling(&mut uniforms) - integral).abs() < 1e-6);
        assert!((anderson_darling(&mut tails) - integral).abs() < 1e-6);
    }

    #[test]
    fn a_tail_beyond_the_range_of_a_float_counts_in_full() {
        assert_eq!(anderson_darling(&mut [LnTails { lower: -5000.0, upper: 0.0 }]), 4999.0);
    }
}
