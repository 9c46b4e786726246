//! One feature's prior for its log variance, and the product of that prior with a curve.

use fearless_simd::i32x16;

use super::curve::Curve;
use crate::simd::*;
use crate::special::largest;

/// The nodes of a tabulated prior: whole lanes, 0.17 apart in a shared prior. A judgement.
pub const GRID: usize = 192;
/// `ln σ²` at the largest σ, which is 100 as in the paper.
pub const HIGHEST: f64 = 9.210_340_371_976_184;

/// A log density of the log variance on an even grid, and zero density outside it.
#[derive(Clone)]
pub struct TabulatedPrior {
    pub low: f64,
    pub high: f64,
    /// The values, with one more at each end for the interpolation.
    padded: Vec<f32>,
}

impl TabulatedPrior {
    pub fn new(low: f64, high: f64, values: &[f32]) -> Self {
        let (first, last) = (2.0 * values[0] - values[1], 2.0 * values[GRID - 1] - values[GRID - 2]);
        Self { low, high, padded: [&[first], values, &[last]].concat() }
    }

    pub fn from_fn(low: f64, high: f64, ln_density: impl Fn(f64) -> f64) -> Self {
        let at = |k: usize| ln_density(low + (high - low) * k as f64 / (GRID - 1) as f64) as f32;
        Self::new(low, high, &std::array::from_fn::<_, GRID, _>(at))
    }

    pub fn step(&self) -> f64 {
        (self.high - self.low) / (GRID - 1) as f64
    }

    /// The log density and its derivative, by Catmull-Rom interpolation; the nearest end's outside the grid.
    #[inline(always)]
    pub fn at<S: Simd>(&self, ln_variance: Lanes<S>) -> (Lanes<S>, Lanes<S>) {
        let per_step = (1.0 / self.step()) as f32;
        let steps = ((ln_variance - self.low as f32) * per_step).max_precise(0.0).min((GRID - 1) as f32 - 1e-3);
        let node: i32x16<S> = steps.to_int();
        let t = steps - node.to_float::<Lanes<S>>();
        let [a, b, c, d] = gather_four(&self.padded, node.bitcast());
        let linear = (c - a) * 0.5;
        let cubic = (b - c).mul_add(1.5, (d - a) * 0.5);
        let square = c - b - linear - cubic;
        let value = t.mul_add(t.mul_add(t.mul_add(cubic, square), linear), b);
        (value, t.mul_add(t.mul_add(cubic * 3.0, square + square), linear) * per_step)
    }

    /// The log density at the nearest node: enough to tell where the mass is.
    pub fn roughly(&self, ln_variance: f64) -> f64 {
        f64::from(self.padded[1 + (((ln_variance - self.low) / self.step() + 0.5) as usize).min(GRID - 1)])
    }
}

/// The slices of a [`Marginal`], and how far its log density has fallen at their ends. Judgements.
const SLICES: usize = 96;
const DEPTH: f64 = 12.0;

/// The density `exp(curve + prior)` of the log variance, cut into slices where it has mass.
pub struct Marginal {
    /// The log of its integral.
    pub ln_mass: f64,
    pub low: f64,
    width: f64,
    cumulative: [f64; SLICES],
}

impl Marginal {
    #[fearless_simd_macros::simd]
    pub fn new<S: Simd>(simd: S, curve: &Curve, prior: &TabulatedPrior) -> Self {
        let mut coarse = curve.on_grid(prior.low, prior.step(), GRID);
        coarse.iter_mut().zip(&prior.padded[1..]).for_each(|(value, &prior)| *value += f64::from(prior));
        let (low, high) = support(&coarse, prior.low, prior.step(), DEPTH);
        let width = (high - low) / SLICES as f64;

        let mut fine = curve.on_grid(low + width / 2.0, width, SLICES);
        let middles = Lanes::from_fn(simd, |lane| lane as f32 + 0.5);
        for (chunk, values) in fine.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
            let (ln_prior, _) = prior.at((middles + (chunk * LANES) as f32).mul_add(width as f32, low as f32));
            *values = (Wide::load(simd, values) + Wide::widen(ln_prior)).to_array();
        }
        let top = largest(&fine);
        let (mut cumulative, mut sum) = ([0.0; SLICES], 0.0);
        for (values, sums) in fine.as_chunks::<LANES>().0.iter().zip(cumulative.chunks_exact_mut(LANES)) {
            for (slot, mass) in sums.iter_mut().zip(exp((Wide::load(simd, values) - top).narrow()).to_array()) {
                sum += f64::from(mass);
                *slot = sum;
            }
        }
        Self { ln_mass: top + (sum * width).ln(), low, width, cumulative }
    }

    pub fn quantile(&self, probability: f64) -> f64 {
        let mass = probability * self.cumulative[SLICES - 1];
        let slice = self.cumulative[..SLICES - 1].partition_point(|&sum| sum < mass);
        let before = if slice == 0 { 0.0 } else { self.cumulative[slice - 1] };
        self.low + self.width * (slice as f64 + (mass - before) / (self.cumulative[slice] - before))
    }

    /// The middles of sixteen equally likely stretches.
    pub fn strata(&self) -> [f64; LANES] {
        std::array::from_fn(|lane| self.quantile((lane as f64 + 0.5) / LANES as f64))
    }
}

/// The stretch of an even grid, plus one step each way, on which `values` are within `depth` of their top.
pub fn support(values: &[f64], start: f64, step: f64, depth: f64) -> (f64, f64) {
    let floor = largest(values) - depth;
    let first = values.iter().position(|&value| value >= floor).unwrap_or(0).saturating_sub(1);
    let last = values.iter().rposition(|&value| value >= floor).map_or(usize::MAX, |last| last + 1);
    (start + step * first as f64, start + step * last.min(values.len() - 1) as f64)
}
