//! A change of coordinates under which one feature's posterior is nearly a standard normal.
//!
//! The last coordinate gives the log variance. The others move the coefficients along axes whose origin and
//! length follow the variance, which opens out the funnel that small samples have. A group with few reads
//! has a skewed posterior, so it gets an axis of its own, which is warped to match.

use fearless_simd_macros::simd;

use crate::Result;
use crate::families::poisson_lognormal::laplace::{GRADIENT, VALUE};
use crate::linalg::{add_scaled, dot as dot_product};
use crate::poisson_lognormal::axis::Axis;
use crate::poisson_lognormal::feature::{Evaluation, Feature, VarianceComponents};
use crate::poisson_lognormal::laplace::{Laplace, MIDDLE};
use crate::poisson_lognormal::marginal::{Marginal, TabulatedPrior};
use crate::poisson_lognormal::sampler::{Coordinates, State};
use crate::poisson_lognormal::warp::{PROFILE, Warp};
use crate::simd::*;

// The constants of this file are all judgements. They change how fast the chains mix, and not what they sample.

/// [`Noise`] levels off this many standard deviations from its mean.
const LEVEL_OFF: f32 = 6.0;
/// An axis is warped if the log density's third derivative along it is about this large.
const NOTABLE_SKEW: f32 = 0.1;
/// The least part of a cell's variance that is taken as Poisson's.
const LEAST_POISSON_FRACTION: f32 = 0.01;
/// Added to the variance of the noise, which a common σ leaves near zero.
const LEAST_NOISE_VARIANCE: f32 = 0.01;
/// The ridges of a quadratic's linear and square terms.
const LINEAR_RIDGE: f32 = 0.01;
const SQUARE_RIDGE: f32 = 0.3;

/// The coefficients of a quadratic in the noise.
type Quadratic = [f32; 3];

pub struct Transport<'a, S: Simd> {
    feature: &'a Feature<'a>,
    prior: &'a TabulatedPrior,
    warps: Vec<Warp>,
    /// One for each coefficient.
    origin: Vec<Quadratic>,
    axes: Vec<Axis<S, Quadratic>>,
    noise: Noise,
    /// Near the top of the log density.
    level: f64,
    evaluation: Evaluation<S>,
}

/// The log of a typical cell's variance, lognormal and Poisson together, in standard units. The
/// coefficients' posterior follows it far more simply than it follows the log variance.
struct Noise {
    poisson: f32,
    mean: f32,
    per_sd: f32,
}

impl Noise {
    #[inline(always)]
    fn new<S: Simd>(poisson: f32, strata: Lanes<S>) -> Self {
        let logs = ln(exp(strata) + poisson);
        let mean = lane_mean(logs);
        let variance = lane_mean((logs - mean) * (logs - mean));
        Self { poisson, mean, per_sd: (variance + LEAST_NOISE_VARIANCE).sqrt().recip() }
    }

    /// Its value and its derivative by the log variance.
    #[inline(always)]
    fn at<S: Simd>(&self, ln_variance: Lanes<S>) -> (Lanes<S>, Lanes<S>) {
        let variance = exp(ln_variance);
        let standard = (ln(variance + self.poisson) - self.mean) * self.per_sd;
        let levelled = 1.0 / (standard * standard).mul_add(1.0 / (LEVEL_OFF * LEVEL_OFF), 1.0).sqrt();
        (standard * levelled, levelled * levelled * levelled * self.per_sd * variance / (variance + self.poisson))
    }
}

impl<'a, S: Simd> Transport<'a, S> {
    /// `laplace` must be fitted at the strata of `marginal`.
    #[simd]
    pub fn new(
        simd: S,
        feature: &'a Feature<'a>,
        prior: &'a TabulatedPrior,
        marginal: &Marginal,
        laplace: &Laplace<S>,
    ) -> Result<Self> {
        let (design, zero) = (&feature.shared.design, splat(simd, 0.0));
        let variance_warp = Warp::with_quantiles(|probability| marginal.quantile(probability));
        let noise = Noise::new(feature.poisson_variance, laplace.ln_variance);
        let strata = noise.at(laplace.ln_variance).0;
        let variance = if feature.shared.overdispersed { laplace.ln_variance[MIDDLE].exp() } else { 0.0 };
        // A cell's third derivative is about its second, times the part of its variance that is Poisson's.
        let skew = |(group, curvature): (&crate::design::Group, &Lanes<S>)| {
            curvature[MIDDLE]
                * (1.0 - variance * curvature[MIDDLE] / group.samples.len() as f32).max(LEAST_POISSON_FRACTION)
        };
        let skews: Vec<f32> = design.groups.iter().zip(&laplace.curvatures).map(skew).collect();

        let mut evaluation = Evaluation::new(simd, feature);
        let (mut axes, mut warps, mut point) = (Vec::new(), Vec::new(), vec![zero; feature.width()]);
        let level = laplace.ln_density.lane(MIDDLE);
        for direction in directions(feature, laplace, &skews) {
            let (mut precision, mut skew) = (splat(simd, dot_product(&direction, &direction) as f32), 0.0);
            for ((row, curvature), group_skew) in design.rows.rows().zip(&laplace.curvatures).zip(&skews) {
                let change = dot_product(row, &direction) as f32;
                precision = curvature.mul_add(change * change, precision);
                skew += group_skew * change.powi(3);
            }
            let mut warp = Warp::IDENTITY;
            if skew.abs() > NOTABLE_SKEW {
                for ((point, best), &entry) in point.iter_mut().zip(&laplace.best).zip(&direction) {
                    *point = Lanes::load_array(simd, PROFILE).mul_add(entry as f32, best.lane(MIDDLE) as f32);
                }
                let variances = VarianceComponents::plain(splat(simd, laplace.ln_variance[MIDDLE]));
                feature.evaluate::<S, VALUE>(simd, &point, &variances, &mut evaluation)?;
                warp = Warp::with_profile((evaluation.value - level).narrow().to_array());
            }
            warps.push(warp);
            let direction = direction.iter().map(|&entry| entry as f32).collect();
            axes.push(Axis::new(simd, direction, fit_quadratic(strata, ln(precision) * -0.5)));
        }
        warps.push(variance_warp);
        let origin = laplace.best.iter().map(|best| fit_quadratic(strata, best.narrow())).collect();
        Ok(Self { feature, prior, warps, origin, axes, noise, level, evaluation })
    }
}

impl<S: Simd> Coordinates<S> for Transport<'_, S> {
    fn warps(&mut self) -> &mut [Warp] {
        &mut self.warps
    }

    fn place_of_ln_ratio(&self) -> Option<usize> {
        None
    }

    #[simd]
    fn locate(&mut self, simd: S, state: &mut State<S>) -> Result<()> {
        let (width, zero) = (self.feature.width(), splat(simd, 0.0));
        let (coefficients, last) = state.parameters.split_at_mut(width);
        let x = state.position[width];
        let ln_variance = self.warps[width].at(x);
        let (t, t_slope) = self.noise.at(ln_variance.value);
        last[0] = ln_variance.value;

        let (mut excess, mut jacobian) = (x * x * 0.5, ln_variance.jacobian);
        for (coefficient, &origin) in coefficients.iter_mut().zip(&self.origin) {
            *coefficient = polynomial(t, origin);
        }
        for (k, axis) in self.axes.iter_mut().enumerate() {
            let position = state.position[k];
            axis.advance(self.warps[k].at(position), exp(polynomial(t, axis.ln_length)), coefficients);
            excess = (position * position).mul_add(0.5, excess);
            jacobian *= axis.distance.jacobian;
            // One logarithm serves several axes, but not so many that their product could overflow.
            if k % 8 == 7 {
                excess += ln(std::mem::replace(&mut jacobian, splat(simd, 1.0)));
            }
        }
        let held = ln_variance.value.max(self.prior.low as f32).min(self.prior.high as f32);
        self.feature.evaluate::<S, GRADIENT>(
            simd,
            coefficients,
            &VarianceComponents::plain(held),
            &mut self.evaluation,
        )?;
        let (ln_prior, prior_slope) = self.prior.at(held);
        excess += (self.evaluation.value - self.level).narrow() + ln_prior + ln(jacobian);
        state.excess = held.simd_eq(ln_variance.value).select(excess, splat(simd, f32::NEG_INFINITY));

        let mut by_t = zero;
        for (k, axis) in self.axes.iter().enumerate() {
            let (force, by_ln_length) = axis.derivatives(simd, &self.evaluation.gradient, state.position[k]);
            state.force[k] = force;
            by_t = self.evaluation.gradient[k].mul_add(quadratic_slope(t, self.origin[k]), by_t);
            by_t = by_ln_length.mul_add(quadratic_slope(t, axis.ln_length), by_t);
        }
        let by_ln_variance = by_t.mul_add(t_slope, self.evaluation.by_ln_variance + prior_slope);
        state.force[width] = ln_variance.force(by_ln_variance, x);
        Ok(())
    }
}

/// Directions in which the normal expansion at the middle variance is standard. Each in turn takes all
/// that is left of the predictor of the most skewed group.
fn directions<S: Simd>(feature: &Feature, laplace: &Laplace<S>, skews: &[f32]) -> Vec<Vec<f64>> {
    let precision = laplace.precision.lane(MIDDLE);
    let mut rest: Vec<Vec<f64>> =
        feature.shared.design.rows.rows().map(|row| precision.forward(row.to_vec())).collect();
    let next = |_| {
        let skew = |(rest, &skew): (&Vec<f64>, &f32)| (f64::from(skew) + 1e-6) * dot_product(rest, rest).powi(3).sqrt();
        let most = rest.iter().zip(skews).map(skew).enumerate().max_by(|a, b| a.1.total_cmp(&b.1));
        let chosen = &rest[most.expect("a design has rows").0];
        let length = dot_product(chosen, chosen).sqrt();
        let unit: Vec<f64> = chosen.iter().map(|entry| entry / length).collect();
        for rest in &mut rest {
            let along = dot_product(rest, &unit);
            add_scaled(rest, -along, &unit);
        }
        precision.backward(unit)
    };
    (0..feature.width()).map(next).collect()
}

#[inline(always)]
fn quadratic_slope<S: Simd>(t: Lanes<S>, [_, linear, square]: Quadratic) -> Lanes<S> {
    t.mul_add(2.0 * square, linear)
}

/// The least-squares quadratic through `values` at `nodes`; flatter where the nodes are too close to tell.
#[inline(always)]
fn fit_quadratic<S: Simd>(nodes: Lanes<S>, values: Lanes<S>) -> Quadratic {
    let (middle, mean) = (lane_mean(nodes), lane_mean(values));
    let (line, values) = (nodes - middle, values - mean);
    let squares = (line * line).reduce_sum();
    let (skew, mean_square) = ((line * line * line).reduce_sum() / (squares + 1e-6), squares / LANES as f32);
    let parabola = line.mul_sub(line - skew, mean_square);
    let square = (parabola * values).reduce_sum() / ((parabola * parabola).reduce_sum() + SQUARE_RIDGE);
    let linear = (line * values).reduce_sum() / (squares + LINEAR_RIDGE) - square * skew;
    [mean - square * mean_square + middle * (square * middle - linear), linear - 2.0 * square * middle, square]
}
