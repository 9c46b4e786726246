//! Samples grouped by their row of the design matrix, and by their unit if they have one.

use std::ops::Range;

use crate::Matrix;
use crate::linalg::{Cholesky, add_scaled, dot};

/// Samples with one design row, and so one linear predictor.
pub struct Group {
    /// Places in [`Design::offsets`].
    pub samples: Range<usize>,
    pub mean_offset: f64,
    /// The sum of the samples' leverages: 1 if it has a mean of its own.
    pub leverage: f64,
}

pub struct Design {
    pub groups: Vec<Group>,
    /// The groups of each subject, pair or cage; empty if the samples are independent.
    pub units: Vec<Range<usize>>,
    /// One row for each group, holding values that `f32` represents exactly.
    pub rows: Matrix,
    /// The same rows in `f32`.
    pub narrow_rows: Vec<f32>,
    /// The samples' offsets, by group and rising within each.
    pub offsets: Vec<f64>,
    /// Each sample's place in `offsets`.
    pub places: Vec<usize>,
    ridge_regression: Cholesky,
}

impl Design {
    /// `units` has each sample's unit, or is empty.
    pub fn new(matrix: &Matrix, offsets: &[f64], units: &[usize]) -> Self {
        let rounded = Matrix::from_fn(matrix.height(), matrix.width(), |i, j| f64::from(matrix.row(i)[j] as f32));
        let mut order: Vec<usize> = (0..offsets.len()).collect();
        let kind = |sample: usize| (units.get(sample), rounded.row(sample));
        let key = |sample: usize| (kind(sample), offsets[sample]);
        order.sort_by(|&a, &b| key(a).partial_cmp(&key(b)).expect("the design and offsets are finite"));
        let mut places = vec![0; order.len()];
        order.iter().enumerate().for_each(|(place, &sample)| places[sample] = place);

        let gram = Cholesky::new(rounded.gram(|_| 1.0, 0.0));
        let group = |members: &[usize]| {
            let (size, whitened) = (members.len() as f64, gram.forward(rounded.row(members[0]).to_vec()));
            Group {
                samples: places[members[0]]..places[members[0]] + members.len(),
                mean_offset: members.iter().map(|&sample| offsets[sample]).sum::<f64>() / size,
                leverage: size * dot(&whitened, &whitened),
            }
        };
        let groups: Vec<Group> = order.chunk_by(|&a, &b| kind(a) == kind(b)).map(group).collect();
        let rows = Matrix::from_fn(groups.len(), matrix.width(), |g, j| rounded.row(order[groups[g].samples.start])[j]);
        let unit_of = |group: &Group| units.get(order[group.samples.start]);
        let mut end = 0;
        let span = |members: &[Group]| {
            end += members.len();
            end - members.len()..end
        };
        let spans = groups.chunk_by(|a, b| unit_of(a) == unit_of(b)).map(span);
        Self {
            units: if units.is_empty() { Vec::new() } else { spans.collect() },
            narrow_rows: rows.rows().flatten().map(|&value| value as f32).collect(),
            offsets: order.iter().map(|&sample| offsets[sample]).collect(),
            ridge_regression: Cholesky::new(rounded.gram(|_| 1.0, 1.0)),
            groups,
            rows,
            places,
        }
    }

    /// The number of coefficients.
    #[inline]
    pub fn width(&self) -> usize {
        self.rows.width()
    }

    /// Each sample's cluster: its unit, or without units its group.
    pub fn clusters(&self) -> Vec<usize> {
        let group = |place: usize| self.groups.partition_point(|group| group.samples.end <= place);
        let groups = self.places.iter().map(|&place| group(place));
        if self.units.is_empty() { groups.collect() } else { groups.map(|group| self.unit_of(group)).collect() }
    }

    pub fn unit_of(&self, group: usize) -> usize {
        self.units.partition_point(|unit| unit.end <= group)
    }

    /// Each unit's mean row.
    pub fn unit_rows(&self) -> Matrix {
        Matrix::from_rows(self.units.iter().map(|unit| {
            let samples = self.groups[unit.end - 1].samples.end - self.groups[unit.start].samples.start;
            let mut mean = vec![0.0; self.width()];
            for group in unit.clone() {
                add_scaled(&mut mean, self.groups[group].samples.len() as f64 / samples as f64, self.rows.row(group));
            }
            mean
        }))
    }

    /// One feature's counts in the order of `offsets`.
    pub fn arrange(&self, stored: impl Iterator<Item = (usize, f64)>) -> Vec<f64> {
        let mut counts = vec![0.0; self.offsets.len()];
        stored.for_each(|(sample, count)| counts[self.places[sample]] += count);
        counts
    }

    /// The ridge regression of arranged log counts on the design. A zero counts as 1/e: a judgement, for a start.
    pub fn rough_fit(&self, counts: &[f64]) -> Vec<f64> {
        let response =
            |place: usize| if counts[place] == 0.0 { -1.0 } else { counts[place].ln() } - self.offsets[place];
        let mut sums = vec![0.0; self.width()];
        for (group, row) in self.groups.iter().zip(self.rows.rows()) {
            add_scaled(&mut sums, group.samples.clone().map(response).sum(), row);
        }
        self.ridge_regression.solve(sums)
    }
}
