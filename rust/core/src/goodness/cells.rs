//! The probability of each count under each model, its derivatives, and its tails.

use fearless_simd_macros::simd;

use super::{Model, lognormal};
use crate::gamma::{ln, ln_1p, ln_beta_tails, ln_gamma_rest, ln_rising, rising_derivatives};
use crate::simd::*;

/// Up to this count, adding up probabilities is quicker than a continued fraction.
const MOST_SUMMED: f64 = 100.0;

/// One feature's counts with the zeros first, as they need far less arithmetic.
pub struct Observed {
    pub counts: Vec<f64>,
    /// The sample of each count.
    pub samples: Vec<usize>,
    pub zeros: usize,
    /// The log of each count, and 0 for a zero.
    pub logs: Vec<f64>,
    /// The log Poisson probability of each count at a mean equal to it, and 0 for a zero.
    pub peaks: Vec<f64>,
}

impl Observed {
    pub fn new(counts: &[f64]) -> Self {
        let mut samples = Vec::with_capacity(counts.len());
        samples.extend((0..counts.len()).filter(|&sample| counts[sample] == 0.0));
        let zeros = samples.len();
        samples.extend((0..counts.len()).filter(|&sample| counts[sample] != 0.0));
        let counts: Vec<f64> = samples.iter().map(|&sample| counts[sample]).collect();
        let (mut logs, mut peaks) = (vec![0.0; counts.len()], vec![0.0; counts.len()]);
        dispatch!(simd => fill_peaks(simd, &counts[zeros..], &mut logs[zeros..], &mut peaks[zeros..]));
        Self { counts, samples, zeros, logs, peaks }
    }

    pub fn positives(&self) -> &[f64] {
        &self.counts[self.zeros..]
    }
}

#[simd]
fn fill_peaks<S: Simd>(_: S, counts: &[f64], logs: &mut [f64], peaks: &mut [f64]) {
    for ((&count, log), peak) in counts.iter().zip(logs).zip(peaks) {
        *log = ln(count);
        *peak = -ln_gamma_rest(count) - *log;
    }
}

/// A count's log probability, with its derivatives by the predictor and by the log of the spread.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cell {
    pub value: f64,
    pub by_predictor: f64,
    pub by_spread: f64,
    pub by_predictor_twice: f64,
    pub by_both: f64,
    pub by_spread_twice: f64,
}

/// None of these includes the added zeros of the zero-inflated model.
impl Model {
    pub(super) fn cells(self, observed: &Observed, predictors: &[f64], spread: f64) -> Vec<Cell> {
        if self == Self::PoissonLognormal {
            let gaps: Vec<f64> = observed.logs.iter().zip(predictors).map(|(log, predictor)| log - predictor).collect();
            let mut cells = lognormal::cells(&observed.counts, &gaps, spread);
            cells.iter_mut().zip(&observed.peaks).for_each(|(cell, peak)| cell.value += peak);
            return cells;
        }
        let means: Vec<f64> = predictors.iter().map(|predictor| predictor.exp()).collect();
        let mut cells = vec![Cell::default(); means.len()];
        for (at, cell) in cells.iter_mut().enumerate() {
            // What all three share: the Poisson log probability, less the mean.
            cell.value = observed.peaks[at] + observed.counts[at] * (1.0 + predictors[at] - observed.logs[at]);
        }
        if self == Self::Poisson {
            for ((cell, count), mean) in cells.iter_mut().zip(&observed.counts).zip(means) {
                (cell.value, cell.by_predictor, cell.by_predictor_twice) = (cell.value - mean, count - mean, -mean);
            }
        } else {
            dispatch!(simd => add_gamma_mixing(simd, observed, &means, 1.0 / spread, &mut cells));
        }
        cells
    }

    pub(super) fn zero_chances(self, predictors: &[f64], spread: f64) -> Vec<f64> {
        let cells = self.cells(&Observed::new(&vec![0.0; predictors.len()]), predictors, spread);
        cells.iter().map(|cell| cell.value.exp()).collect()
    }

    /// The probability of at least each of these positive counts, given their cells and the chances of a zero.
    pub(super) fn upper_tails(
        self,
        counts: &[f64],
        predictors: &[f64],
        spread: f64,
        cells: &[Cell],
        zero_chances: &[f64],
    ) -> Vec<f64> {
        if self == Self::PoissonLognormal {
            return lognormal::upper_tails(counts, predictors, spread, cells);
        }
        let tail = |((&count, predictor), &none): ((&f64, &f64), &f64)| {
            let mean = predictor.exp();
            // A variance within a millionth of the mean stands in for the Poisson's.
            let shape = if self == Self::Poisson { 1e6 * (1.0 + mean) } else { 1.0 / spread };
            if count > MOST_SUMMED {
                return ln_beta_tails(shape, count, -(mean / shape).ln_1p(), -(shape / mean).ln_1p()).1.exp();
            }
            let (ratio, mut term, mut tail) = (mean / (shape + mean), none, 1.0);
            for below in (0..count as u32).map(f64::from) {
                tail -= term;
                term *= ratio * (shape + below) / (below + 1.0);
            }
            tail
        };
        counts.iter().zip(predictors).zip(zero_chances).map(tail).collect()
    }
}

#[simd]
fn add_gamma_mixing<S: Simd>(_: S, observed: &Observed, means: &[f64], shape: f64, cells: &mut [Cell]) {
    for ((cell, &count), &mean) in cells.iter_mut().zip(&observed.counts).zip(means) {
        let (log, rest) = (ln_1p(mean / shape), shape / (shape + mean));
        let (share, residual) = (mean * rest / shape, (count - mean) * rest);
        *cell = Cell {
            value: cell.value - (shape + count) * log,
            by_predictor: residual,
            by_spread: shape * log + residual,
            by_predictor_twice: -(shape + count) * share * rest,
            by_both: -share * residual,
            by_spread_twice: shape * (share - log) - share * residual,
        };
    }
    let log_shape = ln(shape);
    for (cell, &count) in cells[observed.zeros..].iter_mut().zip(observed.positives()) {
        let (slope, bend) = rising_derivatives(shape, count);
        cell.value += ln_rising(shape, count) - count * log_shape;
        cell.by_spread -= shape * slope;
        cell.by_spread_twice += shape * (slope - shape * bend);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MODELS: [Model; 3] = [Model::Poisson, Model::NegativeBinomial, Model::PoissonLognormal];

    proptest! {
        #![proptest_config(crate::random::seeded_cases(100))]
        #[test]
        fn derivatives_match_differences(count in prop_oneof![0..4u32, 0..3000u32], off in -2.0..2.0f64, ln_spread in -4.0..3.0f64) {
            let (observed, step) = (Observed::new(&[count.into()]), 0.02);
            let predictor = f64::from(count + 1).ln() + off * (ln_spread / 2.0).exp().min(1.0);
            for model in MODELS {
                let at = |by: f64, wider: f64| model.cells(&observed, &[predictor + by], (ln_spread + wider).exp())[0];
                let (cell, up, down, wide, narrow) = (at(0.0, 0.0), at(step, 0.0), at(-step, 0.0), at(0.0, step), at(0.0, -step));
                for (exact, difference) in [
                    (cell.by_predictor, up.value - down.value),
                    (cell.by_spread, wide.value - narrow.value),
                    (cell.by_predictor_twice, up.by_predictor - down.by_predictor),
                    (cell.by_both, up.by_spread - down.by_spread),
                    (cell.by_spread_twice, wide.by_spread - narrow.by_spread),
                ] {
                    let slack = 0.01 * (1.0 + exact.abs()) + 1e-4 * cell.by_predictor_twice.abs();
                    prop_assert!((exact - difference / (2.0 * step)).abs() < slack, "{model:?} {exact} {difference}");
                }
            }
        }

        #[test]
        fn tails_match_sums_of_probabilities(count in prop_oneof![1..5usize, 1..400usize], off in -2.0..2.0f64, ln_spread in -5.0..4.0f64) {
            let all = Observed::new(&(0..=count).map(|count| count as f64).collect::<Vec<_>>());
            let spread = ln_spread.exp();
            let predictor = (count as f64).ln() + off * (spread + 1.0 / count as f64).sqrt();
            for model in MODELS {
                let cells = model.cells(&all, &vec![predictor; count + 1], spread);
                let exact = 1.0 - cells[..count].iter().map(|cell| cell.value.exp()).sum::<f64>();
                let none = model.zero_chances(&[predictor], spread);
                let tail = model.upper_tails(&[count as f64], &[predictor], spread, &cells[count..], &none)[0];
                prop_assert!((tail - exact).abs() < 3e-4 + 0.005 * exact.min(1.0 - exact), "{model:?} {tail} {exact}");
            }
        }
    }
}
