//! The Dirichlet-multinomial likelihood of counts.
//!
//! It depends on the samples only through how often each class has each count, and each depth occurs. Those
//! tallies are far fewer than the cells, and zeros are not among them.

use super::solve::{Coupling, Equation, Likelihood, maximise};
use super::{Estimate, Samples};
use crate::Counts;
use crate::gamma::Rising;

/// The counts of samples in classes. The samples' depths are held as one more class, the last.
#[derive(Debug, Clone)]
pub struct Tallies {
    /// The distinct non-zero counts of each class in turn, rising within it.
    counts: Vec<f64>,
    class_ends: Vec<usize>,
    /// For each sample, the places of its counts in `counts`.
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
pub struct Tallied<'a> {
    tallies: &'a Tallies,
    weights: Vec<f64>,
    ln_coefficient: f64,
    prior: GammaPrior,
}

impl Tallies {
    /// `table` has a row for each sample.
    pub fn new(table: &Counts) -> Self {
        Self::from_cells((0..table.height()).map(|sample| table.row(sample)), table.width())
    }

    pub(super) fn from_cells(rows: impl Iterator<Item: Iterator<Item = (usize, f64)>>, classes: usize) -> Self {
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
        let (mut counts, mut places) = (Vec::new(), vec![Vec::new(); ln_coefficients.len()]);
        let mut class_ends = vec![0; classes + 1];
        for alike in cells.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            alike.iter().for_each(|cell| places[cell.2].push(counts.len() as u32));
            counts.push(alike[0].1 as f64);
            class_ends[alike[0].0] = counts.len();
        }
        class_ends.iter_mut().fold(0, |before, end| {
            *end = before.max(*end);
            *end
        });
        Self { counts, class_ends, places, ln_coefficients }
    }

    /// The number of classes.
    pub fn classes(&self) -> usize {
        self.class_ends.len() - 1
    }

    fn of_class(&self, class: usize) -> std::ops::Range<usize> {
        class.checked_sub(1).map_or(0, |before| self.class_ends[before])..self.class_ends[class]
    }

    /// The class and the count of each non-zero cell of a sample.
    pub(super) fn cells(&self, sample: usize) -> impl Iterator<Item = (usize, f64)> {
        let (_depth, places) = self.places[sample].split_last().expect("a sample has a depth");
        places
            .iter()
            .map(|&place| (self.class_ends.partition_point(|&end| end <= place as usize), self.counts[place as usize]))
    }

    pub(super) fn weighted(&self, samples: impl Iterator<Item = (usize, f64)>, prior: GammaPrior) -> Tallied<'_> {
        let (mut weights, mut ln_coefficient) = (vec![0.0; self.counts.len()], 0.0);
        for (sample, weight) in samples {
            self.places[sample].iter().for_each(|&place| weights[place as usize] += weight);
            ln_coefficient += weight * self.ln_coefficients[sample];
        }
        Tallied { tallies: self, weights, ln_coefficient, prior }
    }

    /// Each sample's log probability.
    pub(super) fn ln_probabilities(&self, alpha: &[f64]) -> Vec<f64> {
        let mut terms = Vec::with_capacity(self.counts.len());
        let signed = alpha.iter().map(|&alpha| (alpha, 1.0)).chain([(alpha.iter().sum(), -1.0)]);
        for (class, (alpha, sign)) in signed.enumerate() {
            let mut rising = Rising::from(alpha);
            terms.extend(self.counts[self.of_class(class)].iter().map(|&count| sign * rising.ln(count)));
        }
        let total = |places: &[u32]| places.iter().map(|&place| terms[place as usize]).sum::<f64>();
        self.places.iter().zip(&self.ln_coefficients).map(|(places, coefficient)| coefficient + total(places)).collect()
    }
}

impl Tallied<'_> {
    /// The counts that a class has here, with their weights.
    fn of_class(&self, class: usize) -> impl Iterator<Item = (f64, f64)> {
        let places = self.tallies.of_class(class);
        self.tallies.counts[places.clone()]
            .iter()
            .copied()
            .zip(self.weights[places].iter().copied())
            .filter(|pair| pair.1 > 0.0)
    }

    /// The first derivative of `Σ weight × ln rising(alpha, count)`, and minus its second.
    fn derivatives(&self, class: usize, alpha: f64) -> (f64, f64) {
        let mut rising = Rising::from(alpha);
        self.of_class(class).fold((0.0, 0.0), |sums, (count, weight)| {
            let (slope, bend) = rising.derivatives(count);
            (sums.0 + weight * slope, sums.1 + weight * bend)
        })
    }

    /// The classes' mean shares, at a moderate precision.
    pub fn rough_start(&self) -> Vec<f64> {
        let total = |class| self.of_class(class).map(|(count, weight)| count * weight).sum::<f64>();
        let (classes, prior) = (self.tallies.classes(), self.prior.shape);
        let scale = (classes as f64).clamp(5.0, 200.0) / (total(classes) + prior);
        (0..classes).map(|class| (total(class) + prior) * scale).collect()
    }
}

impl Samples for Tallies {
    type Group<'a> = Tallied<'a>;

    fn size(&self) -> usize {
        self.places.len()
    }

    fn group(&self, members: impl Iterator<Item = usize>) -> Tallied<'_> {
        self.weighted(members.map(|sample| (sample, 1.0)), GammaPrior::default())
    }

    fn estimate(group: &Tallied, near: Option<&[f64]>) -> Estimate {
        // A class that the group lacks has its maximum at α = 0.
        let seen = |(class, &alpha)| if group.of_class(class).next().is_some() { alpha } else { 0.0 };
        let mut alpha = near.map_or_else(|| group.rough_start(), |near| near.iter().enumerate().map(seen).collect());
        maximise(group, &mut alpha, 200);
        Estimate { ln_likelihood: group.ln_likelihood(&alpha), alpha }
    }
}

impl Likelihood for Tallied<'_> {
    /// Each equation is the log of the ratio in Minka's fixed point, in a rational form that is cheaper.
    fn equations(&self, alpha: &[f64], equations: &mut [Equation]) -> Coupling {
        let (precision, GammaPrior { shape, rate }) = (alpha.iter().sum(), self.prior);
        let (slope, bend) = self.derivatives(alpha.len(), precision);
        let cost = slope + rate;
        for (class, (equation, &alpha)) in equations.iter_mut().zip(alpha).enumerate().filter(|item| *item.1.1 > 0.0) {
            let (slope, bend) = self.derivatives(class, alpha);
            let (gain, price) = (alpha * slope + shape, alpha * cost);
            *equation = Equation {
                residual: 2.0 * (gain - price) / (gain + price),
                give: gain / (alpha * alpha * bend + shape),
            };
        }
        Coupling { slope: precision * bend / cost, scale: cost }
    }

    /// Without the prior.
    fn ln_likelihood(&self, alpha: &[f64]) -> f64 {
        let term = |(class, &alpha): (usize, &f64)| {
            let mut rising = Rising::from(alpha);
            self.of_class(class).map(|(count, weight)| weight * rising.ln(count)).sum::<f64>()
        };
        self.ln_coefficient + alpha.iter().enumerate().map(term).sum::<f64>() - term((alpha.len(), &alpha.iter().sum()))
    }
}
