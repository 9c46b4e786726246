//! A rising map that turns a standard normal variable into a skewed one with exponential tails.

use crate::simd::*;

/// A warp is fitted to the quantiles at these normal deviations,
const NODES: [f32; 4] = [-2.5, -0.9, 0.9, 2.5];
/// which have these probabilities.
const PROBABILITIES: [f64; 4] = [0.006_21, 0.184_06, 0.815_94, 0.993_79];
/// Where a density is measured along an axis, in standard deviations of its normal expansion.
pub const PROFILE: [f32; LANES] =
    [-12.0, -7.0, -4.4, -3.0, -2.1, -1.4, -0.8, -0.25, 0.25, 0.8, 1.4, 2.1, 3.0, 4.4, 7.0, 12.0];

/// `place + slope × u + right × ramp(u)² − left × ramp(−u)²` with `u = shift + scale × x`, where
/// `ramp(u) = (u + √(u² + 1)) / 2`. Squaring a normal tail makes it exponential.
#[derive(Clone, Copy)]
pub struct Warp {
    place: f32,
    slope: f32,
    left: f32,
    right: f32,
    shift: f32,
    scale: f32,
}

/// A warp's value, its derivative, and the derivative of that derivative's log.
#[derive(Clone, Copy)]
pub struct Warped<S: Simd> {
    pub value: Lanes<S>,
    pub stretch: Lanes<S>,
    pub bend: Lanes<S>,
}

impl Warp {
    pub const IDENTITY: Self = Self { place: 0.0, slope: 1.0, left: 0.0, right: 0.0, shift: 0.0, scale: 1.0 };

    /// The warp with nearly these quantiles.
    pub fn with_quantiles(quantile: impl Fn(f64) -> f64) -> Self {
        let [a, b, c, d] = PROBABILITIES.map(|probability| quantile(probability) as f32);
        let squared_ramp = |u: f32| ((u + (u * u + 1.0).sqrt()) / 2.0).powi(2);
        let [far_left, near_left, near, far] = NODES.map(squared_ramp);
        // The even part of the quantiles gives right − left, and the odd part right + left.
        let lean = (a + d - b - c) / (far + far_left - near - near_left);
        let growth = (far - far_left) / NODES[3] - (near - near_left) / NODES[2];
        let weight = ((d - a) / NODES[3] - (c - b) / NODES[2]) / growth;
        // Most of the middle's width stays with the slope, which keeps the map well away from flat.
        let most = 0.6 * (c - b) / (near - near_left);
        let weight = weight.max(lean.abs()).min(most);
        let lean = lean.max(-weight).min(weight);
        let slope = (c - b - weight * (near - near_left)) / (2.0 * NODES[2]);
        let place = (b + c - lean * (near + near_left)) / 2.0;
        Self { place, slope, left: (weight - lean) / 2.0, right: (weight + lean) / 2.0, ..Self::IDENTITY }
    }

    /// The warp for a density whose log is linear between these values at [`PROFILE`].
    pub fn with_profile(ln_densities: [f32; LANES]) -> Self {
        let heights = ln_densities.map(|value| if value > -50.0 { f64::from(value.min(50.0)) } else { -50.0 });
        // A level stretch gets a slight rise, so that one formula serves.
        let rise = |k: usize| Some(heights[k + 1] - heights[k]).filter(|rise| rise.abs() > 1e-4).unwrap_or(1e-4);
        let width = |k: usize| f64::from(PROFILE[k + 1] - PROFILE[k]);
        let masses: [f64; LANES - 1] =
            std::array::from_fn(|k| heights[k].exp() * rise(k).exp_m1() / rise(k) * width(k));
        Self::with_quantiles(|probability| {
            let (mut k, mut left) = (0, probability * masses.iter().sum::<f64>());
            while k < LANES - 2 && left > masses[k] {
                (k, left) = (k + 1, left - masses[k]);
            }
            f64::from(PROFILE[k]) + width(k) * (left / masses[k] * rise(k).exp_m1()).ln_1p() / rise(k)
        })
    }

    /// Makes `x` mean what `mean + spread × x` meant before.
    pub fn standardise(&mut self, mean: f32, spread: f32) {
        (self.shift, self.scale) = (self.shift + self.scale * mean, self.scale * spread);
    }

    #[inline(always)]
    pub fn at<S: Simd>(&self, x: Lanes<S>) -> Warped<S> {
        let u = x.mul_add(self.scale, self.shift);
        let line = u.mul_add(self.slope, self.place);
        if self.left + self.right == 0.0 {
            let simd = x.token();
            return Warped { value: line, stretch: splat(simd, self.slope * self.scale), bend: splat(simd, 0.0) };
        }
        let root = u.mul_add(u, 1.0).sqrt();
        let (per_root, up, down) = (1.0 / root, root + u, root - u);
        let (right, left) = (up * up * (self.right / 4.0), down * down * (self.left / 4.0));
        let tails_slope = (right + left) * (per_root + per_root);
        let curvature = (right - left).mul_sub(4.0, tails_slope * u) * (per_root * per_root);
        let slope = tails_slope + self.slope;
        Warped { value: line + (right - left), stretch: slope * self.scale, bend: curvature * self.scale / slope }
    }
}
