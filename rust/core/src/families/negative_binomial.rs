//! The negative binomial distribution with the mean `μ = e^η`, the dispersion `α` and the size parameter `r = 1/α`.
//! Its variance is `μ + αμ²`.
//!
//! ```text
//! ln P(y) = ln Γ(y + r) − ln Γ(r) − ln y! + y ln(αμ) − (y + r) ln(1 + αμ)
//!
//!         = y ln(μ / y) + (y + r) ln[(1 + αy) / (1 + αμ)]               minus half the deviance
//!         + ln Γ(y + r) − ln Γ(r) − y ln r − (y + r) ln(1 + αy)         the terms in α alone
//!         + y ln y − ln y!                                              the terms in y alone
//! ```

use fearless_simd_macros::simd;
use rand_distr::Gamma;

use super::{CountDistribution, Likelihood, LnLikelihood, LnProbability, MixingDistribution, Observed, Point};
use crate::gamma::{ln, ln_1p, ln_beta_tails, ln_rising, rising_derivatives};
use crate::simd::{Simd, dispatch};

/// Up to this count a tail is a sum of probabilities, and beyond it a continued fraction. A judgement of which is
/// quicker.
const MOST_SUMMED: f64 = 100.0;

#[derive(Debug, Clone, Copy)]
pub struct NegativeBinomial {
    dispersion: f64,
    size: f64,
    ln_size: f64,
}

impl NegativeBinomial {
    pub fn new(dispersion: f64) -> Self {
        let size = dispersion.recip();
        Self { dispersion, size, ln_size: ln(size) }
    }

    /// The log likelihood as a function of the dispersion: `ln P(y)` without `y ln μ − ln y!`.
    #[inline(always)]
    pub fn ln_likelihood_of_dispersion(&self, count: f64, mean: f64) -> f64 {
        let alone = if count > 0.0 { self.terms_in_dispersion(count) } else { 0.0 };
        alone + (count + self.size) * self.ln_variance_ratio(count, mean)
    }

    /// Fisher's information about `η`, which is `μ / (1 + αμ)`.
    #[inline(always)]
    pub fn information(&self, mean: f64) -> f64 {
        mean * self.poisson_fraction(mean)
    }

    /// `1 / (1 + αμ)`: the Poisson part of the variance.
    #[inline(always)]
    fn poisson_fraction(&self, mean: f64) -> f64 {
        1.0 / (1.0 + self.dispersion * mean)
    }

    /// `ln[(1 + αy) / (1 + αμ)]`.
    #[inline(always)]
    fn ln_variance_ratio(&self, count: f64, mean: f64) -> f64 {
        let fraction = self.poisson_fraction(mean);
        let ratio = (1.0 + self.dispersion * count) * fraction;
        // A large size would magnify the rounding of a ratio near 1, so that rounding is put back.
        let rounding = self.dispersion * ((count - mean) * fraction) - (ratio - 1.0);
        ln(ratio) + if ratio < 2.0 { rounding } else { 0.0 }
    }

    /// The terms in α alone.
    #[inline(always)]
    fn terms_in_dispersion(&self, count: f64) -> f64 {
        ln_rising(self.size, count) - count * self.ln_size - (count + self.size) * ln_1p(self.dispersion * count)
    }

    #[simd]
    fn fill<S: Simd>(self, _: S, observed: &Observed, predictors: &[f64], means: &[f64], out: &mut [LnProbability]) {
        let size = self.size;
        for (out, point) in out.iter_mut().zip(observed.points(predictors, means)) {
            let (own, ln_ratio) = (self.at(point), self.ln_variance_ratio(point.response, point.mean));
            let gamma_fraction = self.dispersion * own.information;
            *out = LnProbability {
                value: own.value,
                by_predictor: own.score,
                by_dispersion: own.score - size * ln_ratio,
                by_predictor_twice: -own.observed_information,
                by_both: -gamma_fraction * own.score,
                by_dispersion_twice: size * (gamma_fraction + ln_ratio) - gamma_fraction * own.score,
            };
        }
        // The other terms vanish for a zero.
        let positives = observed.positives().iter().zip(&observed.saturated[observed.zeros..]);
        for (out, (&count, saturated)) in out[observed.zeros..].iter_mut().zip(positives) {
            let (slope, curvature) = rising_derivatives(size, count);
            let by_dispersion = size * (ln_1p(self.dispersion * count) - slope);
            out.value += self.terms_in_dispersion(count) + (saturated + count);
            out.by_dispersion += by_dispersion;
            out.by_dispersion_twice -= by_dispersion + size * size * curvature;
        }
    }

    /// [`CountDistribution::upper_tails`] for a size parameter that may follow the mean.
    pub(super) fn upper_tails_at(
        size_at: impl Fn(f64) -> f64,
        counts: &[f64],
        predictors: &[f64],
        of_zero: &[f64],
    ) -> Vec<f64> {
        let tail = |((&count, predictor), &of_zero): ((&f64, &f64), &f64)| {
            let mean = predictor.exp();
            let size = size_at(mean);
            if count > MOST_SUMMED {
                return ln_beta_tails(size, count, -(mean / size).ln_1p(), -(size / mean).ln_1p()).1.exp();
            }
            let (ratio, mut probability, mut tail) = (mean / (size + mean), of_zero, 1.0);
            for below in (0..count as u32).map(f64::from) {
                tail -= probability;
                probability *= ratio * (size + below) / (below + 1.0);
            }
            tail
        };
        counts.iter().zip(predictors).zip(of_zero).map(tail).collect()
    }
}

impl Likelihood for NegativeBinomial {
    #[inline(always)]
    fn at(&self, Point { response: count, mean, ln_ratio }: Point) -> LnLikelihood {
        let (fraction, information) = (self.poisson_fraction(mean), self.information(mean));
        LnLikelihood {
            value: count * ln_ratio + (count + self.size) * self.ln_variance_ratio(count, mean),
            score: (count - mean) * fraction,
            observed_information: information * ((1.0 + self.dispersion * count) * fraction),
            information,
            information_slope: information * fraction,
        }
    }
}

impl CountDistribution for NegativeBinomial {
    fn with_dispersion(dispersion: f64) -> Self {
        Self::new(dispersion)
    }

    fn ln_probabilities(&self, observed: &Observed, predictors: &[f64]) -> Vec<LnProbability> {
        let means: Vec<f64> = predictors.iter().map(|predictor| predictor.exp()).collect();
        let mut out = vec![LnProbability::default(); means.len()];
        dispatch!(simd => self.fill(simd, observed, predictors, &means, &mut out));
        out
    }

    fn upper_tails(&self, counts: &[f64], predictors: &[f64], _: &[LnProbability], of_zero: &[f64]) -> Vec<f64> {
        Self::upper_tails_at(|_| self.size, counts, predictors, of_zero)
    }

    fn mixing(&self) -> MixingDistribution {
        Gamma::new(self.size, self.dispersion).map_or(MixingDistribution::Constant, MixingDistribution::Gamma)
    }
}
