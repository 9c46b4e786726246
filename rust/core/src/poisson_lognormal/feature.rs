//! One feature's log density as a function of its coefficients and log variance, at sixteen points at once.

use fearless_simd_macros::simd;

use super::laplace::{Laplace, MIDDLE};
use super::presence::{Presence, PresenceFactor};
use super::variance_prior::LOWEST;
use super::{Model, VariancePrior};
use crate::design::Design;
use crate::families::poisson_lognormal::laplace::{
    BATCH, CURVATURE, Cell, GRADIENT, GroupSums, Mode, Totals, Variance, add_likelihoods,
};
use crate::families::{Likelihood, Point, Poisson};
use crate::residuals::{Observation, Residuals, residuals};
use crate::simd::*;
use crate::{Job, Result};

/// Equal counts below this are pooled when their offsets are close. A judgement.
const POOLED_COUNTS: usize = 4;
/// Offsets this close are replaced by a two-point Gauss rule, whose relative error is then under 1e-4.
const POOLED_SPAN: f64 = 0.8;
/// A Poisson mean is held below its count times the exponential of this, so that its information fits an `f32`.
const LARGEST_LN_RATIO: f64 = 40.0;
/// The likelihood is taken as Poisson once `ln σ²` is this far below minus the log of the total count, where σ² changes
/// the log likelihood of Poisson counts by about 0.01 at most. A judgement.
const POISSON_MARGIN: f64 = 4.0;

/// What the features of one fit share.
pub struct Shared {
    pub design: Design,
    pub overdispersed: bool,
    pub presence_factor: Option<PresenceFactor>,
}

impl Shared {
    pub fn new(model: &Model, units: &[usize]) -> Self {
        let design = Design::new(&model.design, &model.offsets, units);
        let presence_factor = model.presence_factor.then(|| dispatch!(simd => PresenceFactor::new(simd, &design)));
        Self { design, overdispersed: model.prior != VariancePrior::Poisson, presence_factor }
    }
}

/// The logs of σ², of τ² and of their sum in each lane.
#[derive(Clone, Copy)]
pub struct VarianceComponents<S: Simd> {
    pub ln_within: Lanes<S>,
    pub ln_between: Lanes<S>,
    pub ln_total: Lanes<S>,
}

impl<S: Simd> VarianceComponents<S> {
    /// For independent samples.
    #[inline(always)]
    pub fn plain(ln_variance: Lanes<S>) -> Self {
        let ln_between = splat(ln_variance.token(), LOWEST as f32);
        Self { ln_within: ln_variance, ln_between, ln_total: ln_variance }
    }
}

/// One feature's samples in one group of the design.
struct Group {
    total_count: f64,
    /// The log of the expected count at the anchor: of the whole group in the Poisson model.
    ln_total_at_anchor: f64,
    ln_typical_at_anchor: f32,
}

pub struct Feature<'a> {
    pub shared: &'a Shared,
    job: &'a Job,
    /// A rough fit. Coefficients everywhere else are differences from it, which `f32` holds well.
    pub anchor: Vec<f64>,
    /// Below this log variance the likelihood is the Poisson one.
    pub poisson_below: f64,
    /// About the Poisson part of the variance of a cell's log count.
    pub poisson_variance: f32,
    cells: Vec<Cell>,
    groups: Vec<Group>,
}

/// The log of the likelihood times the coefficients' prior, up to a constant, and its derivatives.
pub struct Evaluation<S: Simd> {
    pub value: Wide<S>,
    pub gradient: Vec<Lanes<S>>,
    pub by_ln_variance: Lanes<S>,
    /// One for each group of the design.
    pub groups: Vec<GroupSums<S>>,
    /// With units: the part that the prior has in each group's sums, which the intercepts do not enter.
    pub prior_sums: Vec<GroupSums<S>>,
    /// With units: the prior's derivative by the log of the total variance.
    pub by_ln_total: Lanes<S>,
    modes: Vec<Mode<S>>,
}

impl<S: Simd> Evaluation<S> {
    #[inline(always)]
    pub fn new(simd: S, feature: &Feature) -> Self {
        let zero = splat(simd, 0.0);
        Self {
            value: Wide::splat(simd, 0.0),
            gradient: vec![zero; feature.width() + feature.shared.design.units.len()],
            prior_sums: Vec::new(),
            by_ln_total: zero,
            by_ln_variance: zero,
            groups: vec![GroupSums { predictor: zero, slope: zero, curvature: zero }; feature.groups.len()],
            modes: vec![Mode::blank(zero); BATCH.min(feature.cells.len())],
        }
    }
}

impl<'a> Feature<'a> {
    pub fn new(shared: &'a Shared, job: &'a Job, stored: impl Iterator<Item = (usize, f64)>) -> Self {
        let design = &shared.design;
        let counts = design.arrange(stored);
        let anchor = design.rough_fit(&counts);

        let (mut cells, mut groups) = (Vec::new(), Vec::with_capacity(design.groups.len()));
        let mut pools: [Vec<f64>; POOLED_COUNTS] = Default::default();
        for (group, predictor) in design.groups.iter().zip(design.rows.times(&anchor)) {
            let (counts, offsets) = (&counts[group.samples.clone()], &design.offsets[group.samples.clone()]);
            for (&count, &offset) in counts.iter().zip(offsets) {
                match pools.get_mut(count as usize) {
                    Some(pool) => pool.push(predictor + offset),
                    None => cells.push(Cell::new(count, predictor + offset, 1.0, groups.len())),
                }
            }
            for (count, pool) in pools.iter_mut().enumerate().rev() {
                pool_offsets(pool, |offset, weight| cells.push(Cell::new(count as f64, offset, weight, groups.len())));
                pool.clear();
            }
            let ln_exposure = if shared.overdispersed { 0.0 } else { crate::special::ln_sum_exp(offsets) };
            groups.push(Group {
                total_count: counts.iter().sum(),
                ln_total_at_anchor: predictor + ln_exposure,
                ln_typical_at_anchor: (predictor + group.mean_offset) as f32,
            });
        }
        // Like cells take like branches.
        cells.sort_by(|a, b| a.count.total_cmp(&b.count));
        let poisson_below = -(counts.iter().sum::<f64>() + 1.0).ln() - POISSON_MARGIN;
        let poisson_variance =
            (counts.iter().map(|count| 1.0 / (count + 0.5)).sum::<f64>() / counts.len() as f64) as f32;
        Self { shared, job, anchor, poisson_below, poisson_variance, cells, groups }
    }

    /// The number of coefficients.
    #[inline]
    pub fn width(&self) -> usize {
        self.anchor.len()
    }

    /// Fills `out` at each lane's point and variances, with `ORDER` derivatives. Any units' intercepts follow the
    /// coefficients, in `point` and in the gradient. The intercepts' own prior is left to the caller.
    #[simd]
    pub fn evaluate<S: Simd, const ORDER: usize>(
        &self,
        simd: S,
        point: &[Lanes<S>],
        variances: &VarianceComponents<S>,
        out: &mut Evaluation<S>,
    ) -> Result<()> {
        self.job.check()?;
        let (coefficients, intercepts) = point.split_at(self.width());
        let (within, has_units) = (Variance::new(variances.ln_within), !self.shared.design.units.is_empty());
        let total = if has_units { exp(variances.ln_total) } else { within.value };
        self.start_with_prior::<S, ORDER>(simd, coefficients, (variances.ln_total, total), out);
        if has_units {
            self.add_intercepts(simd, intercepts, out);
        }
        if self.shared.overdispersed {
            self.add_cells::<S, ORDER>(simd, &within, out);
        } else {
            for (index, sums) in out.groups.iter_mut().enumerate() {
                let [ln_likelihood, slope, curvature] = self.poisson(simd, index, coefficients);
                out.value += ln_likelihood;
                (sums.slope, sums.curvature) = (sums.slope + slope.narrow(), sums.curvature + curvature.narrow());
            }
        }
        if ORDER >= GRADIENT {
            self.fill_gradient(simd, coefficients, out);
        }
        Ok(())
    }

    /// What the mode at the middle variance leaves in each cluster of the design; nothing in the Poisson model.
    #[simd]
    pub fn residuals<S: Simd>(&self, simd: S, fit: &Laplace<S>) -> Vec<Residuals> {
        if !self.shared.overdispersed {
            return Vec::new();
        }
        let (design, zero) = (&self.shared.design, splat(simd, 0.0));
        let point: Vec<f64> = fit.best.iter().map(|best| best.lane(MIDDLE)).collect();
        let (coefficients, intercepts) = point.split_at(self.width());
        let mut predictors = design.rows.times(coefficients);
        for (unit, intercept) in design.units.iter().zip(intercepts) {
            predictors[unit.clone()].iter_mut().for_each(|predictor| *predictor += intercept);
        }

        let variance = Variance::new(splat(simd, fit.ln_variance[MIDDLE]));
        let mut cells = Vec::with_capacity(self.cells.len());
        for cell in &self.cells {
            let group = cell.group as usize;
            let predictor = splat(simd, predictors[group] as f32);
            let mut sums = [GroupSums { predictor, slope: zero, curvature: zero }];
            let (mut alone, mut totals) = ([*cell], Totals { value: zero, by_ln_variance: zero });
            (alone[0].group, alone[0].weight) = (0, 1.0);
            add_likelihoods::<S, CURVATURE>(&alone, &variance, &mut sums, &mut [Mode::blank(zero)], &mut totals);
            let (score, information) = (sums[0].slope[0].into(), sums[0].curvature[0].max(0.0).into());
            cells.push(Observation { cluster: group, weight: cell.weight.into(), score, information });
        }
        if design.units.is_empty() {
            return residuals(&cells, &design.rows);
        }
        // With its intercept integrated out, a unit keeps the sum of its scores, but less information.
        let empty = |cluster| Observation { cluster, weight: 1.0, score: 0.0, information: 0.0 };
        let mut units: Vec<_> = (0..design.units.len()).map(empty).collect();
        for cell in cells {
            let unit = &mut units[design.unit_of(cell.cluster)];
            unit.score += cell.weight * cell.score;
            unit.information += cell.weight * cell.information;
        }
        for unit in &mut units {
            unit.information /= 1.0 + unit.information / fit.intercepts.precision.lane(MIDDLE);
        }
        residuals(&units, &design.unit_rows())
    }

    /// How far a group with no reads is below its first expected one, on the log scale; zero for any other group.
    #[inline(always)]
    pub fn depth_below_detection<S: Simd>(&self, simd: S, group: usize, evaluation: &Evaluation<S>) -> Lanes<S> {
        let own = &self.groups[group];
        if own.total_count > 0.0 {
            return splat(simd, 0.0);
        }
        (-(evaluation.groups[group].predictor + own.ln_typical_at_anchor)).max(0.0)
    }

    /// Sets each group's predictor, and starts all sums with the coefficients' prior.
    #[inline(always)]
    fn start_with_prior<S: Simd, const ORDER: usize>(
        &self,
        simd: S,
        coefficients: &[Lanes<S>],
        (ln_variance, variance): (Lanes<S>, Lanes<S>),
        out: &mut Evaluation<S>,
    ) {
        let zero = splat(simd, 0.0);
        let mut totals = Totals { value: zero, by_ln_variance: zero };
        for (&coefficient, &anchor) in coefficients.iter().zip(&self.anchor) {
            totals.value = coefficient.mul_add(coefficient.mul_sub(-0.5, anchor as f32), totals.value);
        }
        for (sums, row) in out.groups.iter_mut().zip(self.shared.design.narrow_rows.chunks_exact(self.width())) {
            let mut predictor = zero;
            for (coefficient, &entry) in coefficients.iter().zip(row) {
                predictor = coefficient.mul_add(entry, predictor);
            }
            *sums = GroupSums { predictor, slope: zero, curvature: zero };
        }
        if let Some(factor) = &self.shared.presence_factor {
            let presence = Presence::new(if self.shared.overdispersed { variance } else { zero });
            for ((sums, own), &power) in out.groups.iter_mut().zip(&self.groups).zip(&factor.powers) {
                totals.add::<ORDER>(power, presence.ln_probability(sums.predictor + own.ln_typical_at_anchor), sums);
            }
            if self.shared.overdispersed {
                let (ln_mean, slope) = factor.ln_mean.at(ln_variance);
                (totals.value, totals.by_ln_variance) = (totals.value - ln_mean, totals.by_ln_variance - slope);
            }
        }
        (out.value, out.by_ln_variance) = (Wide::widen(totals.value), totals.by_ln_variance);
    }

    /// Sets aside the prior's sums, which the intercepts do not enter, and adds the intercepts to the predictors.
    #[inline(always)]
    fn add_intercepts<S: Simd>(&self, simd: S, intercepts: &[Lanes<S>], out: &mut Evaluation<S>) {
        out.by_ln_total = std::mem::replace(&mut out.by_ln_variance, splat(simd, 0.0));
        out.prior_sums.clone_from(&out.groups);
        for (unit, &intercept) in self.shared.design.units.iter().zip(intercepts) {
            for sums in &mut out.groups[unit.clone()] {
                sums.predictor += intercept;
            }
        }
    }

    #[inline(always)]
    fn add_cells<S: Simd, const ORDER: usize>(&self, simd: S, variance: &Variance<S>, out: &mut Evaluation<S>) {
        let mut totals = Totals { value: splat(simd, 0.0), by_ln_variance: out.by_ln_variance };
        for cells in self.cells.chunks(BATCH) {
            totals.value = splat(simd, 0.0);
            add_likelihoods::<S, ORDER>(cells, variance, &mut out.groups, &mut out.modes, &mut totals);
            out.value += Wide::widen(totals.value);
        }
        out.by_ln_variance = totals.by_ln_variance;
    }

    #[inline(always)]
    fn fill_gradient<S: Simd>(&self, simd: S, coefficients: &[Lanes<S>], out: &mut Evaluation<S>) {
        for (k, (slope, &coefficient)) in out.gradient.iter_mut().zip(coefficients).enumerate() {
            let mut sum = -(coefficient + self.anchor[k] as f32);
            for (sums, row) in out.groups.iter().zip(self.shared.design.narrow_rows.chunks_exact(self.width())) {
                sum = sums.slope.mul_add(row[k], sum);
            }
            *slope = sum;
        }
        for (unit, slope) in self.shared.design.units.iter().zip(&mut out.gradient[self.width()..]) {
            *slope = splat(simd, 0.0);
            for group in unit.clone() {
                *slope += out.groups[group].slope - out.prior_sums[group].slope;
            }
        }
    }

    /// Without overdispersion a group's total is sufficient. Its log likelihood, score and information are taken in
    /// `f64`, because overdispersed counts lie millions of log units from this model.
    #[simd]
    #[inline(never)]
    fn poisson<S: Simd>(&self, simd: S, index: usize, coefficients: &[Lanes<S>]) -> [Wide<S>; 3] {
        let (group, row) = (&self.groups[index], self.shared.design.rows.row(index));
        let mut parts = [[0.0; LANES]; 3];
        let scale = group.total_count.max(1.0);
        let ln_scale = scale.ln();
        for lane in 0..LANES {
            let predictor: f64 =
                coefficients.iter().zip(row).map(|(lanes, entry)| f64::from(lanes[lane]) * entry).sum();
            let ln_ratio = (predictor + group.ln_total_at_anchor - ln_scale).min(LARGEST_LN_RATIO);
            let own = Poisson.at(Point { response: group.total_count, mean: scale * ln_ratio.exp(), ln_ratio });
            [parts[0][lane], parts[1][lane], parts[2][lane]] = [own.value, own.score, own.information];
        }
        [Wide::load(simd, &parts[0]), Wide::load(simd, &parts[1]), Wide::load(simd, &parts[2])]
    }
}

/// Adds offsets and weights for equal counts at rising `offsets`. Each run of close offsets becomes the two weighted
/// cells that keep its first three moments, so that a sparse feature costs little more than its reads.
fn pool_offsets(mut offsets: &[f64], mut add: impl FnMut(f64, f64)) {
    while let Some(&first) = offsets.first() {
        let run;
        (run, offsets) = offsets.split_at(offsets.partition_point(|offset| offset - first <= POOLED_SPAN));
        let size = run.len() as f64;
        let mean = run.iter().sum::<f64>() / size;
        let moment = |power: i32| run.iter().map(|offset| (offset - mean).powi(power)).sum::<f64>() / size;
        let variance = moment(2);
        if variance < 1e-10 {
            add(mean, size);
            continue;
        }
        let middle = moment(3) / (2.0 * variance);
        let half_gap = (middle * middle + variance).sqrt();
        add(mean + middle - half_gap, size * (half_gap + middle) / (2.0 * half_gap));
        add(mean + middle + half_gap, size * (half_gap - middle) / (2.0 * half_gap));
    }
}
