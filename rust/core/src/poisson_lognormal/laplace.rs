//! Normal approximations to the coefficients' posterior at sixteen variances. They place the sampler's
//! proposals and the points of the tail integrals.

use fearless_simd_macros::simd;

use super::curve::Curve;
use super::feature::{Evaluation, Feature, VarianceComponents};
use super::nested::Intercepts;
use crate::centring::Estimate;
use crate::families::poisson_lognormal::laplace::CURVATURE;
use crate::simd::*;
use crate::special::{ln_chi_square_tail, ln_normal_cdf};
use crate::{Matrix, Result};

/// The lane that holds the middle variance, in a fit at sixteen equally likely ones.
pub const MIDDLE: usize = LANES / 2;

// The constants below are all judgements.

const MOST_STEPS: usize = 60;
/// A step changes a linear predictor by at most this much, and by this much more for each unit of σ. Beside the wall
/// of an exponential a full step overshoots, and the wall softens as σ grows.
const LONGEST_STEP: f32 = 2.5;
const LONGER_PER_SD: f32 = 2.0;
/// After this many steps that limit shrinks by this factor each time, which ends a cycle.
const UNDAMPED_STEPS: usize = 12;
const DAMPING: f32 = 0.85;
/// For the nodes of a curve of tail probabilities, of which only those near the top matter.
pub const SURVEY: Accuracy = Accuracy { gain: 0.02, depth: 15.0 };
/// For equally likely variances, which all matter.
pub const STRATA: Accuracy = Accuracy { gain: 0.05, depth: f64::INFINITY };

/// That `rows × coefficients = target`, where the target is itself normal with this covariance.
pub struct Hypothesis<'a> {
    pub rows: &'a Matrix,
    pub target: Vec<f64>,
    pub covariance: &'a Matrix,
}

/// When Newton's method may stop.
#[derive(Clone, Copy)]
pub struct Accuracy {
    /// A lane is done when its next step would gain less log density than this,
    pub gain: f64,
    /// or when it lies this far below the best lane.
    pub depth: f64,
}

/// The second-order expansion of a feature's log density around one point in each lane.
pub struct Laplace<S: Simd> {
    pub ln_variance: Lanes<S>,
    /// The mode; under a hypothesis, the best point that satisfies it. Any units' intercepts come last.
    pub best: Vec<Wide<S>>,
    /// The log density at `best`, with any intercepts integrated out.
    pub ln_density: Wide<S>,
    /// The Cholesky factor `L` of minus the Hessian, and the log of its determinant.
    pub precision: LaneCholesky<S>,
    pub ln_determinant: Wide<S>,
    /// The part of that curvature that each group of the design gives to its linear predictor.
    pub curvatures: Vec<Lanes<S>>,
    /// Under a hypothesis: `L⁻¹ ×` each of its rows, one after another.
    pub directions: Vec<Wide<S>>,
    /// Under a hypothesis: the whitened distance from its target to the expansion's own peak.
    pub distances: Vec<Wide<S>>,
    /// Under a hypothesis: the Cholesky factor of that distance's covariance.
    pub distance_covariance: LaneCholesky<S>,
    pub intercepts: Intercepts<S>,
}

impl<S: Simd> Laplace<S> {
    /// Runs Newton's method from the points of `start` at these log variances. `ln_weights` say how much
    /// each lane matters beside its own density.
    #[simd]
    pub fn fit(
        simd: S,
        feature: &Feature,
        ln_variances: &[f64; LANES],
        start: &Curve,
        hypothesis: Option<&Hypothesis>,
        ln_weights: &[f64; LANES],
        accuracy: Accuracy,
    ) -> Result<Self> {
        let (variances, start) = (
            VarianceComponents::plain(Wide::load(simd, ln_variances).narrow()),
            start.points_at(ln_variances, feature.width()),
        );
        Self::fit_from(simd, feature, &variances, &start, hypothesis, ln_weights, accuracy)
    }

    /// The same for a feature with or without units, from each lane's own point.
    #[simd]
    pub fn fit_from(
        simd: S,
        feature: &Feature,
        variances: &VarianceComponents<S>,
        start: &[[f64; LANES]],
        hypothesis: Option<&Hypothesis>,
        ln_weights: &[f64; LANES],
        accuracy: Accuracy,
    ) -> Result<Self> {
        let (width, zero) = (feature.width(), Wide::splat(simd, 0.0));
        let constraints = hypothesis.map_or(0, |hypothesis| hypothesis.target.len());
        let mut fit = Self {
            ln_variance: variances.ln_within,
            intercepts: Intercepts::new(simd, feature, variances),
            best: vec![zero; start.len()],
            ln_density: zero,
            precision: LaneCholesky::new(simd, width),
            ln_determinant: zero,
            curvatures: vec![splat(simd, 0.0); feature.shared.design.groups.len()],
            directions: vec![zero; constraints * width],
            distances: vec![zero; constraints],
            distance_covariance: LaneCholesky::new(simd, constraints),
        };
        for (best, lanes) in fit.best.iter_mut().zip(start) {
            *best = Wide::load(simd, lanes);
        }
        let mut evaluation = Evaluation::new(simd, feature);
        let (mut point, mut step) = (vec![splat(simd, 0.0); start.len()], vec![zero; start.len()]);
        let sd = if feature.shared.overdispersed { exp(fit.ln_variance * 0.5) } else { splat(simd, 0.0) };
        let longest = sd.mul_add(LONGER_PER_SD, LONGEST_STEP);
        let mut damping = 1.0;
        for iteration in 0..MOST_STEPS {
            for (narrow, best) in point.iter_mut().zip(&mut fit.best) {
                *narrow = best.narrow();
                *best = Wide::widen(*narrow);
            }
            feature.evaluate::<S, CURVATURE>(simd, &point, variances, &mut evaluation)?;
            let own_gain = fit.expand(simd, feature, &evaluation, &mut step);
            let (fixed, random) = step.split_at_mut(width);
            if let Some(hypothesis) = hypothesis {
                fit.constrain(simd, hypothesis, fixed);
            }
            let gain = wide_dot(simd, fixed, fixed).scale_add(0.5, own_gain);
            fit.precision.backward(simd, fixed);
            fit.intercepts.follow(simd, fixed, random);
            let shortening =
                Wide::widen((damping / relative_length(simd, feature, &evaluation, &step, longest)).min(1.0));
            for (best, change) in fit.best.iter_mut().zip(&step) {
                *best = change.mul_add(shortening, *best);
            }
            let ln_masses = fit.ln_mass() + Wide::load(simd, ln_weights);
            let floor = crate::special::largest(&(ln_masses - gain).to_array()) - accuracy.depth;
            let mut lanes = gain.to_array().into_iter().zip((ln_masses + gain).to_array());
            if !lanes.any(|(gain, attainable)| gain > accuracy.gain && attainable > floor) {
                break;
            }
            if iteration >= UNDAMPED_STEPS {
                damping *= DAMPING;
            }
            if iteration + 1 == MOST_STEPS {
                // Far from its peak an expansion can promise millions, and that lane would pass for the likeliest.
                fit.ln_density -= gain;
            }
        }
        Ok(fit)
    }

    /// Factorises the curvature, and leaves the whitened Newton step in `step`. Returns what any intercepts
    /// would gain by a step of their own.
    #[simd]
    fn expand(&mut self, simd: S, feature: &Feature, evaluation: &Evaluation<S>, step: &mut [Wide<S>]) -> Wide<S> {
        let (step, random) = step.split_at_mut(feature.width());
        for (i, (step, &slope)) in step.iter_mut().zip(&evaluation.gradient).enumerate() {
            let row = self.precision.row_mut(i);
            row.fill(Wide::splat(simd, 0.0));
            row[i] = Wide::splat(simd, 1.0);
            *step = Wide::widen(slope);
        }
        for ((row, sums), kept) in feature.shared.design.rows.rows().zip(&evaluation.groups).zip(&mut self.curvatures) {
            *kept = sums.curvature.max(0.0);
            let curvature = Wide::widen(*kept);
            for (i, &left) in row.iter().enumerate() {
                let scaled = curvature * left;
                for (entry, &right) in self.precision.row_mut(i).iter_mut().zip(row) {
                    *entry = scaled.scale_add(right, *entry);
                }
            }
        }
        let at = &self.best[step.len()..];
        let (ln_integral, gain) = self.intercepts.eliminate(
            simd,
            &feature.shared.design,
            evaluation,
            at,
            &mut self.precision,
            (step, random),
        );
        self.ln_determinant = self.precision.factorise(simd);
        self.precision.forward(simd, step);
        self.ln_density = wide_dot(simd, step, step).scale_add(0.5, evaluation.value + ln_integral);
        gain
    }

    /// Turns the whitened step towards the best point that satisfies the hypothesis.
    #[simd]
    fn constrain(&mut self, simd: S, hypothesis: &Hypothesis, step: &mut [Wide<S>]) {
        let width = step.len();
        for (i, row) in hypothesis.rows.rows().enumerate() {
            let (earlier, direction) = self.directions[..(i + 1) * width].split_at_mut(i * width);
            for (slot, &entry) in direction.iter_mut().zip(row) {
                *slot = Wide::splat(simd, entry);
            }
            let now = wide_dot(simd, direction, &self.best) - hypothesis.target[i];
            self.precision.forward(simd, direction);
            self.distances[i] = now + wide_dot(simd, direction, step);
            for (j, other) in earlier.chunks_exact(width).chain([&*direction]).enumerate() {
                self.distance_covariance.row_mut(i)[j] =
                    wide_dot(simd, direction, other) + hypothesis.covariance.row(i)[j];
            }
        }
        self.distance_covariance.factorise(simd);
        self.distance_covariance.forward(simd, &mut self.distances);
        self.ln_density -= wide_dot(simd, &self.distances, &self.distances) * 0.5;
        let mut multipliers = self.distances.clone();
        self.distance_covariance.backward(simd, &mut multipliers);
        for (direction, multiplier) in self.directions.chunks_exact(width).zip(multipliers) {
            for (step, &entry) in step.iter_mut().zip(direction) {
                *step -= entry * multiplier;
            }
        }
    }

    /// The log of the density's integral over the coefficients, were its peak at `best`.
    #[inline(always)]
    pub fn ln_mass(&self) -> Wide<S> {
        self.ln_density - self.ln_determinant
    }

    /// The curve of `values` over this fit's log variances, which remembers the best points.
    #[inline(always)]
    pub fn curve(&self, simd: S, values: [f64; LANES]) -> Curve {
        self.curve_over(simd, self.ln_variance.to_array().map(f64::from), values)
    }

    #[simd]
    pub fn curve_over(&self, _: S, nodes: [f64; LANES], values: [f64; LANES]) -> Curve {
        let points = (0..LANES).flat_map(|lane| self.best.iter().map(move |best| best.lane(lane) as f32));
        Curve::new(nodes.to_vec(), values.to_vec(), points.collect())
    }

    /// In each lane, the log probability beyond a hypothesis of one row, over the expansion's mass at `best`.
    pub fn ln_mills(&self, side: f64) -> [f64; LANES] {
        self.distances[0].to_array().map(|distance| ln_normal_cdf(-side * distance) + distance * distance / 2.0)
    }

    /// The log of the density's integral beyond a hypothesis of one row, from the fit under that hypothesis.
    #[inline(always)]
    pub fn ln_mass_beyond(&self, simd: S, side: f64) -> Wide<S> {
        self.ln_mass() + Wide::load(simd, &self.ln_mills(side))
    }

    /// In each lane, the log χ² tail of the likelihood ratio against the fit under a hypothesis.
    #[inline(always)]
    pub fn ln_ratio_tails(&self, null: &Self) -> [f64; LANES] {
        let ln_ratios = (self.ln_density - null.ln_density).to_array();
        ln_ratios.map(|ln_ratio| ln_chi_square_tail(2.0 * ln_ratio, null.distances.len()))
    }

    /// The log of the density's integral times that tail.
    #[inline(always)]
    pub fn ln_mass_times_tail(&self, simd: S, null: &Self) -> Wide<S> {
        self.ln_mass() + Wide::load(simd, &self.ln_ratio_tails(null))
    }

    /// The mode and the variance of each row of `probes`, averaged over the lanes.
    #[simd]
    pub fn estimates(&self, simd: S, anchor: &[f64], probes: &Matrix) -> Vec<Estimate> {
        let mut weights = self.best[..anchor.len()].to_vec();
        let mut estimates = Vec::with_capacity(probes.height());
        for (row, at_anchor) in probes.rows().zip(probes.times(anchor)) {
            for (slot, &weight) in weights.iter_mut().zip(row) {
                *slot = Wide::splat(simd, weight);
            }
            let mode = wide_dot(simd, &weights, &self.best);
            self.precision.forward(simd, &mut weights);
            let average = |lanes: Wide<S>| lanes.to_array().iter().sum::<f64>() / LANES as f64;
            let variance = average(wide_dot(simd, &weights, &weights));
            estimates.push(Estimate { value: at_anchor + average(mode), variance });
        }
        estimates
    }
}

/// The most that `step` changes any linear predictor or intercept, over how far that may move: by `longest`, and
/// further for a group far below its wall, which would otherwise hold back the slope of an outlying covariate.
#[inline(always)]
fn relative_length<S: Simd>(
    simd: S,
    feature: &Feature,
    evaluation: &Evaluation<S>,
    step: &[Wide<S>],
    longest: Lanes<S>,
) -> Lanes<S> {
    let mut largest = splat(simd, 1e-6);
    for (group, row) in feature.shared.design.rows.rows().enumerate() {
        let mut change = Wide::splat(simd, 0.0);
        for (step, &entry) in step.iter().zip(row) {
            change = step.scale_add(entry, change);
        }
        let allowed = feature.depth_below_detection(simd, group, evaluation).mul_add(0.5, longest);
        largest = largest.max(change.narrow().abs() / allowed);
    }
    for intercept in &step[feature.width()..] {
        largest = largest.max(intercept.narrow().abs() / longest);
    }
    largest
}
