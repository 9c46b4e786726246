//! Coordinates under which a feature's posterior with units is nearly a standard normal.
//!
//! They are the coefficients, the intercepts, the log ratio and the scale. The coefficients' origin and axes follow
//! the two variances. An intercept is measured from its mean given all those, in its own standard deviation, so it
//! is centred where its unit has many reads and non-centred where it has few.

use fearless_simd_macros::simd;

use super::surface::{RATIO, SCALE, Surveyor};
use crate::Result;
use crate::families::poisson_lognormal::laplace::{GRADIENT, Product};
use crate::poisson_lognormal::axis::Axis;
use crate::poisson_lognormal::feature::{Evaluation, VarianceComponents};
use crate::poisson_lognormal::laplace::{Laplace, MIDDLE};
use crate::poisson_lognormal::marginal::{HIGHEST, Marginal};
use crate::poisson_lognormal::sampler::{Coordinates, State};
use crate::poisson_lognormal::warp::{Warp, Warped};
use crate::simd::*;

// Both constants are judgements. They change how fast the chains mix, and not what they sample.

/// The ridge of a plane's slopes.
const RIDGE: f32 = 0.02;
/// The least precision with which a unit's counts are taken to measure its intercept.
const LEAST_PRECISION: f32 = 1e-4;

/// A linear function of the two noises.
#[derive(Clone, Copy)]
struct Plane(f32, [f32; 2]);

/// The logs of the variance of a sample about its unit, and of a unit's mean, from their usual values.
type Noises<S> = [Lanes<S>; 2];

impl Plane {
    /// By least squares; flatter where the noises are too close or too alike to tell.
    #[inline(always)]
    fn fit<S: Simd>([a, b]: Noises<S>, values: Lanes<S>) -> Self {
        let mean = lane_mean(values);
        let (aa, ab, bb) = ((a * a).reduce_sum() + RIDGE, (a * b).reduce_sum(), (b * b).reduce_sum() + RIDGE);
        let (av, bv) = ((a * (values - mean)).reduce_sum(), (b * (values - mean)).reduce_sum());
        let determinant = aa * bb - ab * ab;
        Self(mean, [(av * bb - bv * ab) / determinant, (bv * aa - av * ab) / determinant])
    }

    #[inline(always)]
    fn at<S: Simd>(self, [a, b]: Noises<S>) -> Lanes<S> {
        a.mul_add(self.1[0], b.mul_add(self.1[1], self.0))
    }

    /// Passes a derivative by this function on to the noises.
    #[inline(always)]
    fn pass<S: Simd>(self, slope: Lanes<S>, by_noises: &mut Noises<S>) {
        *by_noises = [slope.mul_add(self.1[0], by_noises[0]), slope.mul_add(self.1[1], by_noises[1])];
    }
}

/// A unit's counts as if they were one normal measurement of its intercept.
struct Unit {
    measured: Plane,
    ln_precision: Plane,
    /// The unit's mean row of the design.
    row: Vec<f32>,
}

/// One unit at the latest point.
#[derive(Clone, Copy)]
struct Placed<S: Simd> {
    /// The part of the intercept's precision that comes from the counts.
    reliability: Lanes<S>,
    measured: Lanes<S>,
    deviation: Warped<S>,
}

pub struct Transport<'a, S: Simd> {
    surveyor: Surveyor<'a>,
    warps: Vec<Warp>,
    usual_noises: [f32; 2],
    origin: Vec<Plane>,
    axes: Vec<Axis<S, Plane>>,
    units: Vec<Unit>,
    /// Near the top of the log density.
    level: f64,
    evaluation: Evaluation<S>,
    /// The coefficients' distances from their origin, and later the derivatives by those.
    moved: Vec<Lanes<S>>,
    placed: Vec<Placed<S>>,
}

/// σ², the unit size times τ², and the two variances whose logs are the noises.
#[inline(always)]
fn noise_variances<S: Simd>(surveyor: &Surveyor, variances: &VarianceComponents<S>) -> [Lanes<S>; 4] {
    let (within, between) = (exp(variances.ln_within), exp(variances.ln_between) * surveyor.size.0);
    let of_sample = within + surveyor.feature.poisson_variance;
    [within, between, of_sample, of_sample + between]
}

impl<'a, S: Simd> Transport<'a, S> {
    #[simd]
    pub fn new(
        simd: S,
        surveyor: Surveyor<'a>,
        marginals: &[Marginal; 2],
        variances: &VarianceComponents<S>,
        laplace: &Laplace<S>,
    ) -> Self {
        let (feature, zero) = (surveyor.feature, splat(simd, 0.0));
        let (width, [.., of_sample, of_unit]) = (feature.width(), noise_variances(&surveyor, variances));
        let usual_noises = [lane_mean(ln(of_sample)), lane_mean(ln(of_unit))];
        let noises = [ln(of_sample) - usual_noises[0], ln(of_unit) - usual_noises[1]];

        let (mut origin, mut axes, mut units) = (Vec::new(), Vec::new(), Vec::new());
        for k in 0..width {
            origin.push(Plane::fit(noises, laplace.best[k].narrow()));
            let mut column = vec![Wide::splat(simd, 0.0); width];
            column[k] = Wide::splat(simd, 1.0);
            laplace.precision.backward(simd, &mut column);
            let mut direction = Vec::with_capacity(width);
            for &entry in &column {
                direction.push(lane_mean((entry / column[k]).narrow()));
            }
            axes.push(Axis::new(simd, direction, Plane::fit(noises, ln(column[k].narrow()))));
        }
        let couplings = laplace.intercepts.couplings.chunks_exact(width);
        for ((best, curvature), coupling) in
            laplace.best[width..].iter().zip(&laplace.intercepts.curvatures).zip(couplings)
        {
            let precision = curvature.narrow().max(LEAST_PRECISION);
            let per_reliability = exp(-variances.ln_between) / precision + 1.0;
            let mut row = Vec::with_capacity(width);
            for entry in coupling {
                row.push(lane_mean(entry.narrow() * per_reliability));
            }
            let measured = Plane::fit(noises, best.narrow() * per_reliability);
            units.push(Unit { measured, ln_precision: Plane::fit(noises, ln(precision)), row });
        }
        let mut warps = vec![Warp::IDENTITY; laplace.best.len()];
        warps.extend(
            [RATIO, SCALE].map(|axis| Warp::with_quantiles(|probability| marginals[axis].quantile(probability))),
        );
        Self {
            surveyor,
            level: laplace.ln_density.lane(MIDDLE),
            evaluation: Evaluation::new(simd, feature),
            moved: vec![zero; width],
            placed: vec![Placed { reliability: zero, measured: zero, deviation: Warped::zero(simd) }; units.len()],
            warps,
            usual_noises,
            origin,
            axes,
            units,
        }
    }

    /// Sets the coefficients and intercepts. Returns the log of the Jacobian and of the intercepts' prior.
    #[inline(always)]
    fn place(&mut self, simd: S, state: &mut State<S>, noises: Noises<S>, ln_between: Lanes<S>) -> Lanes<S> {
        let (width, mut ln_density) = (self.axes.len(), splat(simd, 0.0));
        self.moved.fill(ln_density);
        for (k, axis) in self.axes.iter_mut().enumerate() {
            let ln_length = axis.ln_length.at(noises);
            axis.advance(self.warps[k].at(state.position[k]), exp(ln_length), &mut self.moved);
            ln_density += ln_length;
        }
        for ((coefficient, origin), &moved) in state.parameters.iter_mut().zip(&self.origin).zip(&self.moved) {
            *coefficient = origin.at(noises) + moved;
        }
        let (between, mut squares, mut shrinkage) = (exp(ln_between), splat(simd, 0.0), Product::one(simd));
        for (k, (unit, placed)) in (width..).zip(self.units.iter().zip(&mut self.placed)) {
            let odds = exp(unit.ln_precision.at(noises) + ln_between);
            let rest = 1.0 / (odds + 1.0);
            let (sd, warped) = ((between * rest).sqrt(), self.warps[k].at(state.position[k]));
            let mut measured = unit.measured.at(noises);
            for (moved, &entry) in self.moved.iter().zip(&unit.row) {
                measured = moved.mul_add(-entry, measured);
            }
            let deviation = warped.scaled(sd);
            *placed = Placed { reliability: odds * rest, measured, deviation };
            state.parameters[k] = placed.reliability.mul_add(measured, deviation.value);
            squares = state.parameters[k].mul_add(state.parameters[k], squares);
            shrinkage.times(rest);
            // A `Product` holds up to a hundred factors.
            if k % 64 == 63 {
                ln_density = std::mem::replace(&mut shrinkage, Product::one(simd)).ln().mul_add(0.5, ln_density);
            }
        }
        (shrinkage.ln() - squares / between).mul_add(0.5, ln_density)
    }

    /// Sets the forces on the coefficients and intercepts. Returns the derivatives by the noises and by `ln τ²`.
    #[inline(always)]
    fn push(&mut self, simd: S, state: &mut State<S>, ln_between: Lanes<S>) -> (Noises<S>, Lanes<S>) {
        let (width, zero, gradient) = (self.axes.len(), splat(simd, 0.0), &self.evaluation.gradient);
        let (precision, mut by_noises, mut by_ln_between) = (exp(-ln_between), [zero; 2], zero);
        self.moved.copy_from_slice(&gradient[..width]);
        for (k, (unit, &Placed { reliability, measured, deviation })) in
            (width..).zip(self.units.iter().zip(&self.placed))
        {
            let prior_slope = state.parameters[k] * precision;
            let slope = gradient[k] - prior_slope;
            let (by_measured, by_ln_sd) = (slope * reliability, slope * deviation.value);
            let by_ln_odds = by_measured
                .mul_sub(reliability.mul_add(-measured, measured), by_ln_sd.mul_add(reliability, reliability) * 0.5);
            state.force[k] = deviation.force(slope, state.position[k]);
            by_ln_between += prior_slope.mul_add(state.parameters[k], by_ln_sd).mul_add(0.5, by_ln_odds);
            unit.measured.pass(by_measured, &mut by_noises);
            unit.ln_precision.pass(by_ln_odds, &mut by_noises);
            for (by_moved, &entry) in self.moved.iter_mut().zip(&unit.row) {
                *by_moved = by_measured.mul_add(-entry, *by_moved);
            }
        }
        for (k, axis) in self.axes.iter().enumerate() {
            let (force, by_ln_length) = axis.derivatives(simd, &self.moved, state.position[k]);
            state.force[k] = force;
            self.origin[k].pass(gradient[k], &mut by_noises);
            axis.ln_length.pass(by_ln_length, &mut by_noises);
        }
        (by_noises, by_ln_between)
    }
}

impl<S: Simd> Coordinates<S> for Transport<'_, S> {
    fn warps(&mut self) -> &mut [Warp] {
        &mut self.warps
    }

    fn place_of_ln_ratio(&self) -> Option<usize> {
        Some(self.warps.len() - 2)
    }

    #[simd]
    fn locate(&mut self, simd: S, state: &mut State<S>) -> Result<()> {
        let (Surveyor { feature, size, total_prior, ratio_prior }, last) = (self.surveyor, state.position.len() - 2);
        let (ln_ratio, scale) =
            (self.warps[last].at(state.position[last]), self.warps[last + 1].at(state.position[last + 1]));
        let held_ratio = ln_ratio.value.max(ratio_prior.low as f32).min(ratio_prior.high as f32);
        let held_scale = scale.value.max(total_prior.low as f32).min(HIGHEST as f32);
        let variances = size.variances(held_scale, held_ratio);
        let [within, between, of_sample, of_unit] = noise_variances(&self.surveyor, &variances);
        let noises = [ln(of_sample) - self.usual_noises[0], ln(of_unit) - self.usual_noises[1]];
        (state.parameters[last], state.parameters[last + 1]) = (held_ratio, variances.ln_total);

        let mut excess = self.place(simd, state, noises, variances.ln_between) + ln(ln_ratio.jacobian * scale.jacobian);
        for position in &state.position {
            excess = (*position * *position).mul_add(0.5, excess);
        }
        feature.evaluate::<S, GRADIENT>(simd, &state.parameters[..last], &variances, &mut self.evaluation)?;
        let (of_total, of_ratio) = (total_prior.at(variances.ln_total), ratio_prior.at(held_ratio));
        excess += (self.evaluation.value - self.level).narrow() + of_total.0 + of_ratio.0;
        let allowed = held_ratio.simd_eq(ln_ratio.value)
            & held_scale.simd_eq(scale.value)
            & variances.ln_total.simd_lt(HIGHEST as f32);
        state.excess = allowed.select(excess, splat(simd, f32::NEG_INFINITY));

        let (by_noises, by_ln_between) = self.push(simd, state, variances.ln_between);
        let (by_ln_total, by_of_unit) = (self.evaluation.by_ln_total + of_total.1, by_noises[1] / of_unit);
        let by_ln_between = by_of_unit.mul_add(between, by_ln_between);
        let by_ln_within = (by_noises[0] / of_sample + by_of_unit).mul_add(within, self.evaluation.by_ln_variance);
        let (by_scale, ratio) = (by_ln_within + by_ln_between + by_ln_total, exp(held_ratio));
        let through_both = by_ln_total / (ratio + 1.0) - by_scale / ratio.mul_add(size.0, 1.0);
        let by_ln_ratio = through_both.mul_add(ratio, by_ln_between + of_ratio.1);
        state.force[last] = ln_ratio.force(by_ln_ratio, state.position[last]);
        state.force[last + 1] = scale.force(by_scale, state.position[last + 1]);
        Ok(())
    }
}
