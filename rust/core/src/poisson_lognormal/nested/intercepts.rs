//! Eliminating the units' intercepts from a Newton step, so that its cost is linear in their number.

use fearless_simd_macros::simd;

use crate::design::Design;
use crate::poisson_lognormal::feature::{Evaluation, Feature, VarianceComponents};
use crate::simd::*;

/// The intercepts' part of a normal expansion; empty without units.
pub struct Intercepts<S: Simd> {
    /// `1 / τ²`.
    pub precision: Wide<S>,
    /// The curvature that each unit's counts give its intercept.
    pub curvatures: Vec<Wide<S>>,
    /// For each unit and coefficient, how far the best intercept falls as the coefficient rises.
    pub couplings: Vec<Wide<S>>,
}

impl<S: Simd> Intercepts<S> {
    #[inline(always)]
    pub fn new(simd: S, feature: &Feature, variances: &VarianceComponents<S>) -> Self {
        let (units, zero) = (feature.shared.design.units.len(), Wide::splat(simd, 0.0));
        let precision = Wide::widen(exp(-variances.ln_between));
        Self { precision, curvatures: vec![zero; units], couplings: vec![zero; units * feature.width()] }
    }

    /// Turns the coefficients' `curvature` and `slopes` into those with the intercepts, now `at`, integrated
    /// out, and leaves the intercepts' own steps in `steps`. Returns what the integral adds to the log density,
    /// and the part of that which the steps gain.
    #[simd]
    pub fn eliminate(
        &mut self,
        simd: S,
        design: &Design,
        evaluation: &Evaluation<S>,
        at: &[Wide<S>],
        curvature: &mut LaneCholesky<S>,
        (slopes, steps): (&mut [Wide<S>], &mut [Wide<S>]),
    ) -> (Wide<S>, Wide<S>) {
        let (width, zero) = (slopes.len(), Wide::splat(simd, 0.0));
        let (mut ln_integral, mut gain) = (zero, zero);
        for (unit, (groups, coupling)) in design.units.iter().zip(self.couplings.chunks_exact_mut(width)).enumerate() {
            let mut own = zero;
            coupling.fill(zero);
            for group in groups.clone() {
                let both = evaluation.groups[group].curvature;
                let weight = Wide::widen((both - evaluation.prior_sums[group].curvature).max(0.0));
                own += weight;
                for (sum, &entry) in coupling.iter_mut().zip(design.rows.row(group)) {
                    *sum = weight.scale_add(entry, *sum);
                }
            }
            let (total, prior_slope) = (own + self.precision, at[unit] * self.precision);
            let (variance, slope) =
                (Wide::splat(simd, 1.0) / total, Wide::widen(evaluation.gradient[width + unit]) - prior_slope);
            (self.curvatures[unit], steps[unit]) = (own, slope * variance);
            for i in (0..width).rev() {
                let scaled = coupling[i] * variance;
                for (entry, &other) in curvature.row_mut(i).iter_mut().zip(&*coupling) {
                    *entry -= scaled * other;
                }
                slopes[i] -= scaled * slope;
                coupling[i] = scaled;
            }
            gain += steps[unit] * slope * 0.5;
            ln_integral += (Wide::widen(ln((self.precision * variance).narrow())) - at[unit] * prior_slope) * 0.5;
        }
        (ln_integral + gain, gain)
    }

    /// Adds to the intercepts' `steps` their answer to the coefficients' `change`.
    #[inline(always)]
    pub fn follow(&self, simd: S, change: &[Wide<S>], steps: &mut [Wide<S>]) {
        for (step, coupling) in steps.iter_mut().zip(self.couplings.chunks_exact(change.len())) {
            *step -= wide_dot(simd, coupling, change);
        }
    }
}
