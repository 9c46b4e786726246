//! The shift that all features share because counts are only relative.
//!
//! When a few features bloom, all others seem to fall by the same amount. The commonest effect is therefore
//! taken as no change: the δ that maximises `Σ N(effect; δ, variance)` over the features.

use fearless_simd_macros::simd;
use rand_distr::{Distribution, StandardNormal};

use crate::error::require;
use crate::linalg::{Cholesky, add_scaled};
use crate::random::{LaneRandom, Purpose, stream};
use crate::simd::*;
use crate::{Job, Matrix, Result, SparseRows};

// The constants of this file are all judgements.

/// The Bayesian bootstrap of the features that measures a mode's error has this many replicates.
const REPLICATES: usize = 8 * LANES;
/// The nodes of the grids on which the mode, and each replicate's, is sought.
const SEARCH_NODES: usize = 16 * LANES;
const BOOTSTRAP_NODES: usize = 2 * LANES;
/// The shift rests on at least this many of the most prevalent features.
const FEWEST_FEATURES: usize = 50;
/// No variance is taken as below this quantile of them all, so that no very precise feature is a peak of its own.
const LEAST_VARIANCE_QUANTILE: f64 = 0.05;
/// The first search runs between these quantiles of the effects.
const SEARCHED_QUANTILES: [f64; 2] = [0.02, 0.98];
/// Later searches run where the density is at least this fraction of its peak.
const NEAR_PEAK: f32 = 0.6;

/// Which contrasts are centred, and on which features.
#[derive(Debug, Clone)]
pub struct Centring {
    /// The contrasts whose modes across features are taken as no change.
    pub probes: Matrix,
    /// The number of leading rows of the table from which the shift is estimated. The others may be sums of them.
    pub voters: usize,
}

impl Centring {
    /// Finds the shift from `estimates(row)`, which has one for each probe.
    ///
    /// It uses the rows in over half of the samples, and at least the fifty most prevalent. A rare feature's
    /// estimate follows its prior, and thousands of them err the same way when the groups differ in size or depth.
    pub fn shift(
        &self,
        table: &SparseRows,
        estimates: impl Fn(usize) -> Result<Vec<Estimate>> + Sync,
        job: &Job,
    ) -> Result<Shift> {
        require(
            (1..=table.height()).contains(&self.voters),
            "the features that the shift is estimated from must be rows of the table",
        )?;
        let prevalence = |row: usize| table.row(row).filter(|&(_, value)| value > 0.0).count();
        let mut prevalences: Vec<usize> = (0..self.voters).map(prevalence).collect();
        prevalences.sort_unstable();
        let least = prevalences[self.voters.saturating_sub(FEWEST_FEATURES)].min(table.width() / 2 + 1);
        let used: Vec<usize> = (0..self.voters).filter(|&row| prevalence(row) >= least).collect();
        Shift::new(&self.probes, &job.stage("centring", used.len(), |item| estimates(used[item]))?, job)
    }

    /// The same from a table of estimates and one of their variances, both features × probes.
    pub fn shift_from(&self, table: &SparseRows, values: &Matrix, variances: &Matrix, job: &Job) -> Result<Shift> {
        let fits = |matrix: &Matrix| (matrix.height(), matrix.width()) == (table.height(), self.probes.height());
        require(fits(values) && fits(variances), "each feature needs an estimate of each probe")?;
        let estimate = |(&value, &variance)| Estimate { value, variance };
        self.shift(table, |row| Ok(values.row(row).iter().zip(variances.row(row)).map(estimate).collect()), job)
    }
}

/// One feature's effect.
#[derive(Debug, Clone, Copy)]
pub struct Estimate {
    /// Its value.
    pub value: f64,
    /// The square of its standard error.
    pub variance: f64,
}

/// A shift of all the coefficients, with its uncertainty.
#[derive(Debug, Clone, PartialEq)]
pub struct Shift {
    /// The shift of each coefficient.
    pub mean: Vec<f64>,
    /// The covariance of its error.
    pub covariance: Matrix,
}

impl Shift {
    /// No shift, for certain.
    pub fn none(width: usize) -> Self {
        Self { mean: vec![0.0; width], covariance: Matrix::from_fn(width, width, |_, _| 0.0) }
    }

    /// Finds the mode of each row of `probes` from `estimates[feature][probe]`, and fits one shift to the
    /// modes by weighted least squares. With every pair of a factor's levels as a probe, the shifts add up
    /// across contrasts and do not depend on the reference level.
    pub fn new(probes: &Matrix, estimates: &[Vec<Estimate>], job: &Job) -> Result<Self> {
        let modes = job.map(probes.height(), |probe| {
            Ok(dispatch!(simd => Mode::new(simd, &estimates.iter().map(|row| row[probe]).collect::<Vec<_>>())))
        })?;
        let weight = |probe: usize| 1.0 / modes[probe].variance;
        let trace: f64 = probes.rows().enumerate().map(|(k, row)| weight(k) * crate::linalg::dot(row, row)).sum();
        // The ridge leaves directions without a probe, such as the intercept's, at zero.
        let normal_equations = Cholesky::new(probes.gram(weight, 1e-12 * trace));
        let mut mean = vec![0.0; probes.width()];
        let mut errors = vec![vec![0.0; probes.width()]; REPLICATES + modes.len()];
        for (probe, (row, mode)) in probes.rows().zip(&modes).enumerate() {
            let influence = normal_equations.solve(row.iter().map(|entry| entry * weight(probe)).collect());
            add_scaled(&mut mean, mode.value, &influence);
            errors.iter_mut().zip(&mode.errors).for_each(|(sum, &error)| add_scaled(sum, error, &influence));
            let unseen = mode.variance - mode.errors.iter().map(|error| error * error).sum::<f64>();
            add_scaled(&mut errors[REPLICATES + probe], unseen.max(0.0).sqrt(), &influence);
        }
        Ok(Self { mean, covariance: Matrix::new(errors.concat(), probes.width())?.gram(|_| 1.0, 0.0) })
    }

    /// The shift of each of `rows`, and the covariance of their errors.
    pub fn of(&self, rows: &Matrix) -> (Vec<f64>, Matrix) {
        (rows.times(&self.mean), rows.times_transposed(&self.covariance).times_transposed(rows))
    }

    /// `count` draws of the shift's error, one in each row.
    pub(crate) fn errors(&self, count: usize, seed: u64) -> Matrix {
        let (width, mut random) = (self.mean.len(), stream(seed, Purpose::Centring, 1));
        let root = Cholesky::new(self.covariance.clone());
        let mut draw = || root.times(&StandardNormal.sample_iter(&mut random).take(width).collect::<Vec<f64>>());
        Matrix::from_rows((0..count).map(|_| draw()))
    }
}

struct Mode {
    value: f64,
    variance: f64,
    /// Each bootstrap replicate's distance from the mode, over the root of their number.
    errors: Vec<f64>,
}

/// One feature's normal density.
struct Kernel {
    centre: f64,
    per_sd: f64,
}

impl Kernel {
    #[inline(always)]
    fn on_grid<S: Simd>(&self, simd: S, start: f64, step: f64) -> Lanes<S> {
        let nodes = Lanes::from_fn(simd, |lane| lane as f32);
        let z = nodes.mul_add((step * self.per_sd) as f32, ((start - self.centre) * self.per_sd) as f32);
        exp((z * z * -0.5).max(-40.0)) * self.per_sd as f32
    }
}

impl Mode {
    #[simd]
    fn new<S: Simd>(simd: S, estimates: &[Estimate]) -> Self {
        let finest = quantile(estimates.iter().map(|estimate| estimate.variance), LEAST_VARIANCE_QUANTILE).max(1e-16);
        let kernel = |e: &Estimate| Kernel { centre: e.value, per_sd: e.variance.max(finest).sqrt().recip() };
        let kernels: Vec<Kernel> = estimates.iter().map(kernel).collect();
        let [low, high] = SEARCHED_QUANTILES
            .map(|probability| quantile(estimates.iter().map(|estimate| estimate.value), probability));
        let (mut low, mut high) = (low - finest.sqrt(), high + finest.sqrt());

        // The second search, around the peak that the first one found, places the peak finely.
        let mut value = low;
        for _ in 0..2 {
            let step = (high - low) / (SEARCH_NODES - 1) as f64;
            let mut densities = Vec::with_capacity(SEARCH_NODES);
            for first in (0..SEARCH_NODES).step_by(LANES) {
                let mut sum = splat(simd, 0.0);
                for kernel in &kernels {
                    sum += kernel.on_grid(simd, low + step * first as f64, step);
                }
                densities.extend(sum.to_array());
            }
            value = low + step * peak(&densities);
            let floor = NEAR_PEAK * densities.iter().copied().fold(0.0, f32::max);
            let first = densities.iter().position(|&density| density >= floor).unwrap_or(0);
            let last = densities.iter().rposition(|&density| density >= floor).unwrap_or(SEARCH_NODES - 1);
            (low, high) = (low + step * (first as f64 - 1.0), low + step * (last as f64 + 1.0));
        }

        let scale = (REPLICATES as f64).sqrt();
        let errors: Vec<f64> = bootstrap(simd, &kernels, low, high).iter().map(|mode| (mode - value) / scale).collect();
        // A bootstrap of a handful of features sees too little: the mode is never surer than their mean.
        let near =
            |kernel: &Kernel| kernel.per_sd.powi(2) * (-((kernel.centre - value) * kernel.per_sd).powi(2) / 2.0).exp();
        let least = 1.0 / kernels.iter().map(near).sum::<f64>().max(1.0 / (high - low).powi(2));
        Self { value, variance: errors.iter().map(|error| error * error).sum::<f64>().max(least), errors }
    }
}

/// The modes under random weights of the features. The weights are the same for every probe and seed:
/// they serve as a quadrature rule.
#[simd]
fn bootstrap<S: Simd>(simd: S, kernels: &[Kernel], low: f64, high: f64) -> Vec<f64> {
    let step = (high - low) / (BOOTSTRAP_NODES - 1) as f64;
    let mut random = LaneRandom::new(simd, stream(0, Purpose::Centring, 0));
    let mut densities = vec![[splat(simd, 0.0); BOOTSTRAP_NODES]; REPLICATES / LANES];
    for kernel in kernels {
        let halves = [kernel.on_grid(simd, low, step), kernel.on_grid(simd, low + step * LANES as f64, step)];
        let density = [halves[0].to_array(), halves[1].to_array()];
        for batch in &mut densities {
            let weight = random.exponential();
            for (sum, &density) in batch.iter_mut().zip(density.as_flattened()) {
                *sum = weight.mul_add(density, *sum);
            }
        }
    }
    let replicate = |index: usize| densities[index / LANES].map(|lanes| lanes[index % LANES]);
    (0..REPLICATES).map(|index| low + step * peak(&replicate(index))).collect()
}

/// The place of the greatest density, between nodes by a parabola.
fn peak(densities: &[f32]) -> f64 {
    let top = (0..densities.len()).max_by(|&a, &b| densities[a].total_cmp(&densities[b])).unwrap_or(0);
    match (top.checked_sub(1).map(|left| densities[left]), densities.get(top + 1)) {
        (Some(left), Some(&right)) if left + right < 2.0 * densities[top] => {
            top as f64 + f64::from((right - left) / (2.0 * (2.0 * densities[top] - left - right)))
        }
        _ => top as f64,
    }
}

fn quantile(values: impl Iterator<Item = f64>, probability: f64) -> f64 {
    let mut values: Vec<f64> = values.collect();
    let rank = (probability * (values.len() - 1) as f64).round() as usize;
    *values.select_nth_unstable_by(rank, f64::total_cmp).1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The error of the shift over its stated sd, when 30% of the features have fallen from a shift of 0.7.
    fn standardised_error(features: usize, run: usize) -> f64 {
        let mut random = stream(0, Purpose::FeatureChains, run);
        let estimate = |feature: usize| {
            let (sd, noise): (f64, f64) = (0.1 + 0.05 * (feature % 7) as f64, StandardNormal.sample(&mut random));
            vec![Estimate { value: if feature % 10 < 3 { -1.3 } else { 0.7 } + sd * noise, variance: sd * sd }]
        };
        let estimates: Vec<_> = (0..features).map(estimate).collect();
        let shift = Shift::new(&Matrix::new(vec![0.0, 2.0], 2).unwrap(), &estimates, &Job::new(1).unwrap()).unwrap();
        assert_eq!(shift.mean[0], 0.0);
        (shift.mean[1] - 0.35) / shift.covariance.row(1)[1].sqrt()
    }

    #[test]
    fn the_shift_ignores_a_changed_minority_and_its_intervals_cover() {
        for features in [10, 100, 2000] {
            let covered = (0..300).filter(|&run| standardised_error(features, run).abs() < 1.96).count();
            assert!((270..300).contains(&covered), "{features} {covered}");
        }
    }
}
