//! One feature's counts, with what every evaluation of their probabilities needs.

use fearless_simd_macros::simd;

use super::Point;
use crate::gamma::{ln, ln_gamma_rest};
use crate::simd::{Simd, dispatch};

/// One feature's counts with the zeros first, as they need far less arithmetic.
pub struct Observed {
    pub counts: Vec<f64>,
    /// The sample of each count.
    pub samples: Vec<usize>,
    pub zeros: usize,
    /// The log of each count, and 0 for a zero.
    pub logs: Vec<f64>,
    /// `y ln y − y − ln y!`: the Poisson log probability of each count at a mean equal to it.
    pub saturated: Vec<f64>,
}

impl Observed {
    pub fn new(counts: &[f64]) -> Self {
        let mut samples = Vec::with_capacity(counts.len());
        samples.extend((0..counts.len()).filter(|&sample| counts[sample] == 0.0));
        let zeros = samples.len();
        samples.extend((0..counts.len()).filter(|&sample| counts[sample] != 0.0));
        let counts: Vec<f64> = samples.iter().map(|&sample| counts[sample]).collect();
        let (mut logs, mut saturated) = (vec![0.0; counts.len()], vec![0.0; counts.len()]);
        dispatch!(simd => fill(simd, &counts[zeros..], &mut logs[zeros..], &mut saturated[zeros..]));
        Self { counts, samples, zeros, logs, saturated }
    }

    pub fn positives(&self) -> &[f64] {
        &self.counts[self.zeros..]
    }

    /// Each count with its predictor. `means` are the predictors' exponentials.
    #[inline(always)]
    pub(super) fn points(&self, predictors: &[f64], means: &[f64]) -> impl Iterator<Item = Point> {
        let cells = self.counts.iter().zip(&self.logs).zip(predictors.iter().zip(means));
        cells.map(|((&response, log), (predictor, &mean))| Point { response, mean, ln_ratio: predictor - log })
    }
}

#[simd]
fn fill<S: Simd>(_: S, counts: &[f64], logs: &mut [f64], saturated: &mut [f64]) {
    for ((&count, log), saturated) in counts.iter().zip(logs).zip(saturated) {
        *log = ln(count);
        *saturated = -ln_gamma_rest(count) - *log;
    }
}
