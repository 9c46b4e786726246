//! One direction in which a sampler's coordinate moves the coefficients.

use super::warp::Warped;
use crate::simd::*;

/// The coefficients move by `direction × length × warp(position)`. The length follows the variances.
pub struct Axis<S: Simd, L> {
    direction: Vec<f32>,
    /// The log of the length, as a function of the variances.
    pub ln_length: L,
    /// The latest point's distance along the axis, and that distance's derivatives.
    pub distance: Warped<S>,
}

impl<S: Simd, L> Axis<S, L> {
    #[inline(always)]
    pub fn new(simd: S, direction: Vec<f32>, ln_length: L) -> Self {
        Self { direction, ln_length, distance: Warped::zero(simd) }
    }

    /// Moves `coefficients` along the axis.
    #[inline(always)]
    pub fn advance(&mut self, warped: Warped<S>, length: Lanes<S>, coefficients: &mut [Lanes<S>]) {
        self.distance = warped.scaled(length);
        for (coefficient, &entry) in coefficients.iter_mut().zip(&self.direction) {
            *coefficient = self.distance.value.mul_add(entry, *coefficient);
        }
    }

    /// From the log density's `gradient` in the coefficients, the force on `position` and the derivative by the log
    /// length. Both include the Jacobian.
    #[inline(always)]
    pub fn derivatives(&self, simd: S, gradient: &[Lanes<S>], position: Lanes<S>) -> (Lanes<S>, Lanes<S>) {
        let mut slope = splat(simd, 0.0);
        for (gradient, &entry) in gradient.iter().zip(&self.direction) {
            slope = gradient.mul_add(entry, slope);
        }
        (self.distance.force(slope, position), slope.mul_add(self.distance.value, 1.0))
    }
}
