//! The Dirichlet-multinomial likelihood of counts.
//!
//! It depends on the samples only through how often each class has each count, and each depth occurs. Those
//! tallies are far fewer than the cells, and zeros are not among them.

use super::solve::{Coupling, Equation, Likelihood, MOST_STEPS, maximise};
use super::{Estimate, Samples};
use crate::Counts;
use crate::gamma::{ln_rising, rising_derivatives};
use crate::linalg::dot;
use crate::simd::dispatch;

/// A fit starts at a precision equal to the number of classes, within these bounds. A judgement.
const FIRST_PRECISIONS: (f64, f64) = (5.0, 200.0);

/// Pairs of a class and a count. Depths are the counts of one more class, whose `α` is the precision.
#[derive(Debug, Clone, Default)]
struct Pairs {
    classes: Vec<u32>,
    counts: Vec<f64>,
}

/// The counts of samples in classes.
#[derive(Debug, Clone)]
pub struct Tallies {
    /// The distinct non-zero counts of each class in turn.
    pairs: Pairs,
    classes: usize,
    /// For each sample, the places of its counts in `pairs`, and last that of its depth.
    places: Vec<Vec<u32>>,
    /// Each sample's log multinomial coefficient.
    ln_coefficients: Vec<f64>,
}

/// A gamma prior for every `α`.
#[derive(Debug, Clone, Copy, Default)]
pub struct GammaPrior {
    pub shape: f64,
    pub rate: f64,
}

/// How often each count occurs among some samples, which may have weights.
pub struct Tallied {
    pairs: Pairs,
    weights: Vec<f64>,
    /// Where the pairs of each class start, then those of the depths, and where those end.
    bounds: Vec<usize>,
    classes: usize,
    ln_coefficient: f64,
    prior: GammaPrior,
}

impl Pairs {
    /// The `α` of each pair's class.
    fn alphas(&self, alpha: &[f64]) -> Vec<f64> {
        let precision: f64 = alpha.iter().sum();
        self.classes.iter().map(|&class| alpha.get(class as usize).copied().unwrap_or(precision)).collect()
    }

    /// Each pair's term of the log likelihood.
    fn terms(&self, alpha: &[f64]) -> Vec<f64> {
        let mut terms = self.alphas(alpha);
        dispatch!(_simd => for (term, &count) in terms.iter_mut().zip(&self.counts) {
            *term = ln_rising(*term, count);
        });
        let first_depth = self.classes.partition_point(|&class| (class as usize) < alpha.len());
        terms[first_depth..].iter_mut().for_each(|term| *term = -*term);
        terms
    }
}

impl Tallies {
    /// `table` has a row for each sample.
    pub fn new(table: &Counts) -> Self {
        Self::from_cells((0..table.height()).map(|sample| table.row(sample)), table.width())
    }

    pub fn from_cells(rows: impl Iterator<Item: Iterator<Item = (usize, f64)>>, classes: usize) -> Self {
        let (mut cells, mut ln_coefficients) = (Vec::new(), Vec::new());
        for (sample, row) in rows.enumerate() {
            let first = cells.len();
            cells.extend(row.filter(|cell| cell.1 > 0.0).map(|(class, count)| (class, count as u64, sample)));
            let (own, ln_factorial) = (&cells[first..], |count: u64| libm::lgamma(count as f64 + 1.0));
            let depth = own.iter().map(|cell| cell.1).sum();
            ln_coefficients.push(ln_factorial(depth) - own.iter().map(|cell| ln_factorial(cell.1)).sum::<f64>());
            cells.push((classes, depth, sample));
        }
        cells.sort_unstable();
        let (mut pairs, mut places) = (Pairs::default(), vec![Vec::new(); ln_coefficients.len()]);
        for alike in cells.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            alike.iter().for_each(|cell| places[cell.2].push(pairs.counts.len() as u32));
            pairs.classes.push(alike[0].0 as u32);
            pairs.counts.push(alike[0].1 as f64);
        }
        Self { pairs, classes, places, ln_coefficients }
    }

    pub fn classes(&self) -> usize {
        self.classes
    }

    /// The class and the count of each non-zero cell of a sample.
    pub fn cells(&self, sample: usize) -> impl Iterator<Item = (usize, f64)> {
        let pair = |&place: &u32| (self.pairs.classes[place as usize] as usize, self.pairs.counts[place as usize]);
        self.places[sample].iter().map(pair).filter(|cell| cell.0 < self.classes)
    }

    pub fn weighted(&self, samples: impl Iterator<Item = (usize, f64)>, prior: GammaPrior) -> Tallied {
        let (mut weights, mut ln_coefficient) = (vec![0.0; self.pairs.counts.len()], 0.0);
        for (sample, weight) in samples {
            self.places[sample].iter().for_each(|&place| weights[place as usize] += weight);
            ln_coefficient += weight * self.ln_coefficients[sample];
        }
        let (Pairs { mut classes, mut counts }, mut kept) = (self.pairs.clone(), 0);
        for place in 0..weights.len() {
            (classes[kept], counts[kept], weights[kept]) = (classes[place], counts[place], weights[place]);
            kept += usize::from(weights[kept] > 0.0);
        }
        classes.truncate(kept);
        counts.truncate(kept);
        weights.truncate(kept);
        let mut bounds = vec![0];
        for class in 0..=self.classes {
            bounds.push(classes.partition_point(|&own| own as usize <= class));
        }
        Tallied { pairs: Pairs { classes, counts }, weights, bounds, classes: self.classes, ln_coefficient, prior }
    }

    /// Each sample's log probability.
    pub fn ln_probabilities(&self, alpha: &[f64]) -> Vec<f64> {
        let terms = self.pairs.terms(alpha);
        let total = |places: &[u32]| places.iter().map(|&place| terms[place as usize]).sum::<f64>();
        self.places.iter().zip(&self.ln_coefficients).map(|(places, coefficient)| coefficient + total(places)).collect()
    }
}

impl Tallied {
    /// The weighted sum of the pairs' values in each class, and last in the depths.
    fn by_class(&self, values: &[f64]) -> Vec<f64> {
        let mut sums = vec![0.0; self.classes + 1];
        for (sum, span) in sums.iter_mut().zip(self.bounds.windows(2)) {
            let (weights, values) =
                (self.weights[span[0]..span[1]].as_chunks::<4>(), values[span[0]..span[1]].as_chunks::<4>());
            // Four sums at once do not wait for each other.
            let mut parts = [dot(weights.1, values.1), 0.0, 0.0, 0.0];
            for (weights, values) in weights.0.iter().zip(values.0) {
                parts = std::array::from_fn(|k| parts[k] + weights[k] * values[k]);
            }
            *sum = parts.iter().sum();
        }
        sums
    }
}

impl Samples for Tallies {
    type Group = Tallied;

    fn size(&self) -> usize {
        self.places.len()
    }

    fn group(&self, members: impl Iterator<Item = usize>) -> Tallied {
        self.weighted(members.map(|sample| (sample, 1.0)), GammaPrior::default())
    }

    fn estimate(group: &Tallied, near: Option<&[f64]>) -> Estimate {
        let mut alpha = group.by_class(&group.pairs.counts);
        let per_read =
            (group.classes as f64).clamp(FIRST_PRECISIONS.0, FIRST_PRECISIONS.1) / alpha.pop().unwrap_or(1.0);
        // A class that the group lacks has its maximum at α = 0.
        for (class, reads) in alpha.iter_mut().enumerate() {
            *reads = near.map_or(*reads * per_read, |near| near[class] * reads.min(1.0));
        }
        maximise(group, &mut alpha, MOST_STEPS);
        Estimate { ln_likelihood: group.ln_likelihood(&alpha), alpha }
    }
}

impl Likelihood for Tallied {
    /// Each equation is the log of the ratio in Minka's fixed point, in a rational form that is cheaper.
    fn equations(&self, alpha: &[f64], equations: &mut [Equation]) -> Coupling {
        let mut slopes = self.pairs.alphas(alpha);
        let mut curvatures = self.pairs.counts.clone();
        dispatch!(_simd => for (slope, curvature) in slopes.iter_mut().zip(&mut curvatures) {
            (*slope, *curvature) = rising_derivatives(*slope, *curvature);
        });
        let (slopes, curvatures, GammaPrior { shape, rate }) =
            (self.by_class(&slopes), self.by_class(&curvatures), self.prior);
        let cost = slopes[self.classes] + rate;
        for (((equation, &alpha), slope), curvature) in equations.iter_mut().zip(alpha).zip(&slopes).zip(&curvatures) {
            // The tiny terms leave an absent class's equation at zero.
            let (gain, price) = (alpha * slope + shape, alpha * cost);
            let residual = 2.0 * (gain - price) / (gain + price + 1e-300);
            *equation = Equation { residual, inverse_slope: gain / (alpha * alpha * curvature + shape + 1e-300) };
        }
        Coupling { slope: alpha.iter().sum::<f64>() * curvatures[self.classes] / cost, scale: cost }
    }

    /// Without the prior.
    fn ln_likelihood(&self, alpha: &[f64]) -> f64 {
        self.ln_coefficient + self.by_class(&self.pairs.terms(alpha)).iter().sum::<f64>()
    }
}
