//! A rising map that turns a standard normal variable into a skewed one with exponential tails.

use crate::simd::*;

/// A warp is fitted to the quantiles at these normal deviations, a judgement,
const NODES: [f32; 4] = [-2.5, -0.9, 0.9, 2.5];
/// which have these probabilities.
const PROBABILITIES: [f64; 4] = [0.006_21, 0.184_06, 0.815_94, 0.993_79];
/// Where a density is measured along an axis, in standard deviations of its normal expansion. A judgement.
pub const PROFILE: [f32; LANES] =
    [-12.0, -7.0, -4.4, -3.0, -2.1, -1.4, -0.8, -0.25, 0.25, 0.8, 1.4, 2.1, 3.0, 4.4, 7.0, 12.0];
/// The tails may take this much of the width between the inner nodes. Leaving the rest to the slope keeps the map well
/// away from flat. A judgement.
const MOST_IN_TAILS: f32 = 0.6;

/// `location + slope × u + right × ramp(u)² − left × ramp(−u)²` with `u = shift + scale × x`, where
/// `ramp(u) = (u + √(u² + 1)) / 2`. Squaring a normal tail makes it exponential.
#[derive(Clone, Copy)]
pub struct Warp {
    location: f32,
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
    pub jacobian: Lanes<S>,
    pub ln_jacobian_slope: Lanes<S>,
}

impl<S: Simd> Warped<S> {
    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        let zero = splat(simd, 0.0);
        Self { value: zero, jacobian: zero, ln_jacobian_slope: zero }
    }

    #[inline(always)]
    pub fn scaled(self, factor: Lanes<S>) -> Self {
        Self { value: self.value * factor, jacobian: self.jacobian * factor, ..self }
    }

    /// The derivative by `position` of a log density over the standard normal one, given its `slope` in the value.
    #[inline(always)]
    pub fn force(self, slope: Lanes<S>, position: Lanes<S>) -> Lanes<S> {
        slope.mul_add(self.jacobian, self.ln_jacobian_slope + position)
    }
}

impl Warp {
    pub const IDENTITY: Self = Self { location: 0.0, slope: 1.0, left: 0.0, right: 0.0, shift: 0.0, scale: 1.0 };

    /// The warp with nearly these quantiles.
    pub fn with_quantiles(quantile: impl Fn(f64) -> f64) -> Self {
        let [a, b, c, d] = PROBABILITIES.map(|probability| quantile(probability) as f32);
        let squared_ramp = |u: f32| ((u + (u * u + 1.0).sqrt()) / 2.0).powi(2);
        let [far_left, near_left, near, far] = NODES.map(squared_ramp);
        // The even part of the quantiles gives right − left, and the odd part right + left.
        let skew = (a + d - b - c) / (far + far_left - near - near_left);
        let growth = (far - far_left) / NODES[3] - (near - near_left) / NODES[2];
        let weight = ((d - a) / NODES[3] - (c - b) / NODES[2]) / growth;
        let most = MOST_IN_TAILS * (c - b) / (near - near_left);
        let weight = weight.max(skew.abs()).min(most);
        let skew = skew.max(-weight).min(weight);
        let slope = (c - b - weight * (near - near_left)) / (2.0 * NODES[2]);
        let location = (b + c - skew * (near + near_left)) / 2.0;
        Self { location, slope, left: (weight - skew) / 2.0, right: (weight + skew) / 2.0, ..Self::IDENTITY }
    }

    /// The warp for a density whose log is linear between these values at [`PROFILE`].
    pub fn with_profile(ln_densities: [f32; LANES]) -> Self {
        let ln_densities = ln_densities.map(|value| if value > -50.0 { f64::from(value.min(50.0)) } else { -50.0 });
        // A level stretch gets a slight rise, so that one formula serves.
        let rise =
            |k: usize| Some(ln_densities[k + 1] - ln_densities[k]).filter(|rise| rise.abs() > 1e-4).unwrap_or(1e-4);
        let width = |k: usize| f64::from(PROFILE[k + 1] - PROFILE[k]);
        let masses: [f64; LANES - 1] =
            std::array::from_fn(|k| ln_densities[k].exp() * rise(k).exp_m1() / rise(k) * width(k));
        Self::with_quantiles(|probability| {
            let (mut k, mut left) = (0, probability * masses.iter().sum::<f64>());
            while k < LANES - 2 && left > masses[k] {
                (k, left) = (k + 1, left - masses[k]);
            }
            f64::from(PROFILE[k]) + width(k) * (left / masses[k] * rise(k).exp_m1()).ln_1p() / rise(k)
        })
    }

    /// Makes `x` mean what `mean + sd × x` meant before.
    pub fn standardise(&mut self, mean: f32, sd: f32) {
        (self.shift, self.scale) = (self.shift + self.scale * mean, self.scale * sd);
    }

    #[inline(always)]
    pub fn at<S: Simd>(&self, x: Lanes<S>) -> Warped<S> {
        let u = x.mul_add(self.scale, self.shift);
        let line = u.mul_add(self.slope, self.location);
        if self.left + self.right == 0.0 {
            let simd = x.token();
            return Warped {
                value: line,
                jacobian: splat(simd, self.slope * self.scale),
                ln_jacobian_slope: splat(simd, 0.0),
            };
        }
        let root = u.mul_add(u, 1.0).sqrt();
        let (per_root, up, down) = (1.0 / root, root + u, root - u);
        let (right, left) = (up * up * (self.right / 4.0), down * down * (self.left / 4.0));
        let tails_slope = (right + left) * (per_root + per_root);
        let curvature = (right - left).mul_sub(4.0, tails_slope * u) * (per_root * per_root);
        let slope = tails_slope + self.slope;
        Warped {
            value: line + (right - left),
            jacobian: slope * self.scale,
            ln_jacobian_slope: curvature * self.scale / slope,
        }
    }
}
