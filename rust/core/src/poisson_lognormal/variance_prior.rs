//! The priors that tie the features' variances together.

use super::marginal::{GRID, HIGHEST};
use crate::simd::*;

/// The model for the variance σ² of each feature's log abundance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VariancePrior {
    /// No overdispersion.
    Poisson,
    /// One σ ~ U(0, 100) for all features.
    Common,
    /// Each σ ~ U(0, 100) on its own.
    Flat,
    /// Each σ² from a shared distribution whose parameters are sampled.
    Shared(Family),
}

/// A distribution of σ². The first three have the uniform hyperpriors of Jonsson et al. (2017).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// Shape ~ U(0, 50), rate ~ U(0, 1000).
    Gamma,
    /// The same for 1/σ².
    InverseGamma,
    /// The mean of `ln σ²` ~ U(−30, 30), its precision ~ U(0, 100000).
    Lognormal,
    /// A skewed logistic distribution of `ln σ²` whose location, scale and skew are polynomials in abundance:
    ///
    /// ```text
    /// p(ln σ²) ∝ e^(a x) / (1 + e^x)³,   x = (ln σ² − mode) / scale + ln(a / (3 − a))
    /// mode = P₄(t),   scale = √(e^(2 P₂(t)) + ¼),   a = 3 logistic(P₁(t))
    /// ```
    ///
    /// Each `Pₖ` is a Legendre series of degree `k`, and `t` runs from −1 at the rarest feature to 1 at the commonest.
    Trend,
}

/// `ln σ²` at the lowest node of a shared prior, where σ is 6e-6. A judgement.
pub const LOWEST: f64 = -24.0;
pub const STEP: f64 = (HIGHEST - LOWEST) / (GRID - 1) as f64;
/// The least standard deviation of `ln σ²` that the grid resolves. The gamma of shape 50 has this one too.
const NARROWEST: f64 = 0.14;
/// The trend is never surer of a variance than about five more samples would make it. Among rare features
/// it would otherwise be, because the abundance that it follows comes from the same few counts. A judgement.
const LEAST_TREND_SCALE: f64 = 0.5;

/// The names and the normal priors (mean, sd) of the trend's Legendre coefficients: those of the location (place),
/// the log scale (spread) and the skew. The priors are judgements, which shrink higher degrees more.
const TREND: [(&str, f64, f64); 10] = [
    ("place_0", -1.0, 4.0),
    ("place_1", 0.0, 2.0),
    ("place_2", 0.0, 0.7),
    ("place_3", 0.0, 0.4),
    ("place_4", 0.0, 0.3),
    ("spread_0", -0.3, 0.7),
    ("spread_1", 0.0, 0.4),
    ("spread_2", 0.0, 0.3),
    ("skew_0", 0.0, 0.5),
    ("skew_1", 0.0, 0.3),
];

fn logistic(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

impl Family {
    /// The names of the hyperparameters.
    pub fn names(self) -> Vec<&'static str> {
        match self {
            Self::Gamma | Self::InverseGamma => vec!["shape", "rate"],
            Self::Lognormal => vec!["mean", "precision"],
            Self::Trend => TREND.map(|(name, ..)| name).into(),
        }
    }

    /// The hyperparameters, from the unbounded coordinates in which they are sampled.
    pub(super) fn parameters(self, free: &[f64]) -> Vec<f64> {
        match self {
            Self::Gamma | Self::InverseGamma => vec![50.0 * logistic(free[0]), 1e3 * logistic(free[1])],
            Self::Lognormal => vec![60.0 * logistic(free[0] / 15.0) - 30.0, 1e5 * logistic(free[1])],
            Self::Trend => TREND.iter().zip(free).map(|((_, mean, sd), free)| mean + sd * free).collect(),
        }
    }

    pub(super) fn start(self) -> Vec<f64> {
        match self {
            Self::Gamma | Self::InverseGamma => vec![-4.0, -7.0],
            Self::Lognormal => vec![-1.0, -13.0],
            Self::Trend => vec![0.0; TREND.len()],
        }
    }

    /// The hyperprior's log density in the unbounded coordinates.
    pub(super) fn ln_hyperprior(self, free: &[f64]) -> f64 {
        let uniform = |x: f64| -x.abs() - 2.0 * (-x.abs()).exp().ln_1p();
        match self {
            Self::Gamma | Self::InverseGamma => uniform(free[0]) + uniform(free[1]),
            Self::Lognormal => uniform(free[0] / 15.0) + uniform(free[1]),
            Self::Trend => -0.5 * free.iter().map(|x| x * x).sum::<f64>(),
        }
    }

    /// Fills `masses` with the probability of each node of the grid; `abundance` runs from −1 to 1.
    #[fearless_simd_macros::simd]
    pub(super) fn tabulate<S: Simd>(self, simd: S, parameters: &[f64], abundance: f64, masses: &mut [f32]) {
        let (location, per_unit, shapes) = match self {
            Self::Gamma => ((parameters[0] / parameters[1]).ln(), 1.0, [parameters[0], 0.0]),
            Self::InverseGamma => ((parameters[1] / parameters[0]).ln(), -1.0, [parameters[0], 0.0]),
            Self::Lognormal => (parameters[0], parameters[1].sqrt().min(1.0 / NARROWEST), [0.0; 2]),
            Self::Trend => {
                let scale = legendre(&parameters[5..8], abundance).exp().hypot(LEAST_TREND_SCALE);
                let left = 3.0 * logistic(legendre(&parameters[8..], abundance));
                let mode = (left / (3.0 - left)).ln();
                (legendre(&parameters[..5], abundance) - mode * scale, 1.0 / scale, [left, 3.0 - left])
            }
        };
        let [left, right] = shapes.map(|shape| shape as f32);
        let (chunks, _) = masses.as_chunks_mut::<LANES>();
        let mut top = splat(simd, f32::MIN);
        for (index, chunk) in chunks.iter_mut().enumerate() {
            let nodes = Lanes::from_fn(simd, |lane| (index * LANES + lane) as f32);
            let x = nodes.mul_add((STEP * per_unit) as f32, ((LOWEST - location) * per_unit) as f32);
            let ln_density = match self {
                Self::Gamma | Self::InverseGamma => Exponential::of(x).minus_linear * -left,
                Self::Lognormal => x * x * -0.5,
                Self::Trend => x.min(0.0) * left - x.max(0.0) * right - ln(exp(-x.abs()) + 1.0) * 3.0,
            };
            top = top.max(ln_density);
            ln_density.store_array(chunk);
        }
        let (top, mut total) = (top.reduce_max(), splat(simd, 0.0));
        for chunk in chunks.iter_mut() {
            let mass = scaled_exp(Lanes::load_array_ref(simd, chunk) - top);
            total += mass;
            mass.store_array(chunk);
        }
        let per_total = 1.0 / total.reduce_sum();
        masses.iter_mut().for_each(|mass| *mass *= per_total);
    }
}

/// `e^x` for `x ≤ 0`, floored so that the product of two such numbers stays far from the slow subnormals.
#[inline(always)]
pub fn scaled_exp<S: Simd>(x: Lanes<S>) -> Lanes<S> {
    exp(x.max_precise(-38.0))
}

fn legendre(coefficients: &[f64], x: f64) -> f64 {
    let (mut previous, mut current, mut sum) = (0.0, 1.0, 0.0);
    for (degree, coefficient) in (0..).map(f64::from).zip(coefficients) {
        sum += coefficient * current;
        (previous, current) = (current, ((2.0 * degree + 1.0) * x * current - degree * previous) / (degree + 1.0));
    }
    sum
}
