//! One feature's log density as a function of its coefficients and log variance, at sixteen points at once.

use fearless_simd_macros::simd;

use super::cell::{BATCH, Cell, GRADIENT, GroupSums, Mode, Totals, Variance, add_likelihoods, poisson_likelihood};
use super::design::Design;
use super::presence::{Presence, PresenceFactor};
use crate::simd::*;
use crate::{Job, Result};

/// Equal counts below this are pooled when their offsets are close.
const POOLED_COUNTS: usize = 4;
/// Offsets this close are replaced by a two-point Gauss rule, whose relative error is then under 1e-4.
const POOLED_SPAN: f64 = 0.8;

/// What the features of one fit share.
pub struct Shared {
    pub design: Design,
    pub overdispersed: bool,
    pub presence_factor: Option<PresenceFactor>,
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
    modes: Vec<Mode<S>>,
}

impl<S: Simd> Evaluation<S> {
    #[inline(always)]
    pub fn new(simd: S, feature: &Feature) -> Self {
        let zero = splat(simd, 0.0);
        Self {
            value: Wide::splat(simd, 0.0),
            gradient: vec![zero; feature.width()],
            by_ln_variance: zero,
            groups: vec![GroupSums { predictor: zero, slope: zero, curvature: zero }; feature.groups.len()],
            modes: vec![Mode::blank(zero); BATCH.min(feature.cells.len())],
        }
    }
}

impl<'a> Feature<'a> {
    pub fn new(shared: &'a Shared, job: &'a Job, stored: impl Iterator<Item = (usize, f64)>) -> Self {
        let design = &shared.design;
        let mut counts = vec![0.0; design.offsets.len()];
        stored.for_each(|(sample, count)| counts[design.places[sample]] += count);
        let ln_count = |count: f64| if count == 0.0 { -1.0 } else { count.ln() };
        let anchor = design.regress(|place| ln_count(counts[place]) - design.offsets[place]);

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
        let poisson_below = -(counts.iter().sum::<f64>() + 1.0).ln() - 4.0;
        let poisson_variance =
            (counts.iter().map(|count| 1.0 / (count + 0.5)).sum::<f64>() / counts.len() as f64) as f32;
        Self { shared, job, anchor, poisson_below, poisson_variance, cells, groups }
    }

    /// The number of coefficients.
    #[inline]
    pub fn width(&self) -> usize {
        self.anchor.len()
    }

    /// Fills `out` for each lane's coefficients and log variance, with `ORDER` derivatives.
    #[simd]
    pub fn evaluate<S: Simd, const ORDER: usize>(
        &self,
        simd: S,
        coefficients: &[Lanes<S>],
        ln_variance: Lanes<S>,
        out: &mut Evaluation<S>,
    ) -> Result<()> {
        self.job.check()?;
        let (design, zero) = (&self.shared.design, splat(simd, 0.0));
        let variance = Variance::new(ln_variance);

        let mut totals = Totals { value: zero, by_ln_variance: zero };
        for (&coefficient, &anchor) in coefficients.iter().zip(&self.anchor) {
            totals.value = coefficient.mul_add(coefficient.mul_sub(-0.5, anchor as f32), totals.value);
        }
        let rows = design.narrow_rows.chunks_exact(self.width());
        for (sums, row) in out.groups.iter_mut().zip(rows.clone()) {
            let mut predictor = zero;
            for (coefficient, &entry) in coefficients.iter().zip(row) {
                predictor = coefficient.mul_add(entry, predictor);
            }
            *sums = GroupSums { predictor, slope: zero, curvature: zero };
        }
        if let Some(factor) = &self.shared.presence_factor {
            let presence = Presence::new(if self.shared.overdispersed { variance.value } else { zero });
            for ((sums, own), &power) in out.groups.iter_mut().zip(&self.groups).zip(&factor.powers) {
                totals.add::<ORDER>(power, presence.ln_probability(sums.predictor + own.ln_typical_at_anchor), sums);
            }
            if self.shared.overdispersed {
                let (ln_mean, slope) = factor.ln_mean.at(ln_variance);
                (totals.value, totals.by_ln_variance) = (totals.value - ln_mean, totals.by_ln_variance - slope);
            }
        }
        let mut value = Wide::widen(totals.value);
        if self.shared.overdispersed {
            for cells in self.cells.chunks(BATCH) {
                totals.value = zero;
                add_likelihoods::<S, ORDER>(cells, &variance, &mut out.groups, &mut out.modes, &mut totals);
                value += Wide::widen(totals.value);
            }
        } else {
            for (index, sums) in out.groups.iter_mut().enumerate() {
                let [height, slope, curvature] = self.poisson(simd, index, coefficients);
                value += height;
                (sums.slope, sums.curvature) = (sums.slope + slope.narrow(), sums.curvature + curvature.narrow());
            }
        }
        if ORDER >= GRADIENT {
            for (k, slope) in out.gradient.iter_mut().enumerate() {
                let mut sum = -(coefficients[k] + self.anchor[k] as f32);
                for (sums, row) in out.groups.iter().zip(rows.clone()) {
                    sum = sums.slope.mul_add(row[k], sum);
                }
                *slope = sum;
            }
        }
        (out.value, out.by_ln_variance) = (value, totals.by_ln_variance);
        Ok(())
    }

    /// Without overdispersion a group's total is sufficient.
    #[simd]
    #[inline(never)]
    fn poisson<S: Simd>(&self, simd: S, index: usize, coefficients: &[Lanes<S>]) -> [Wide<S>; 3] {
        let (group, row) = (&self.groups[index], self.shared.design.rows.row(index));
        let mut parts = [[0.0; LANES]; 3];
        for lane in 0..LANES {
            let predictor = coefficients.iter().zip(row).map(|(lanes, entry)| f64::from(lanes[lane]) * entry).sum();
            let term = poisson_likelihood(group.total_count, group.ln_total_at_anchor, predictor);
            parts.iter_mut().zip(term).for_each(|(part, value)| part[lane] = value);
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
        let lean = moment(3) / (2.0 * variance);
        let reach = (lean * lean + variance).sqrt();
        add(mean + lean - reach, size * (reach + lean) / (2.0 * reach));
        add(mean + lean + reach, size * (reach - lean) / (2.0 * reach));
    }
}
