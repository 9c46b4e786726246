//! Sparse tables, and thinning and rarefying counts.

use rand_distr::{Binomial, Distribution};

use crate::error::require;
use crate::random::{Purpose, hypergeometric, stream};
use crate::{Job, Result};

/// The largest count. Whole numbers up to it, and their sums over a table, are exact in an `f64`.
pub const MAX_COUNT: f64 = 1e12;

/// A borrowed table of non-negative numbers in compressed sparse row form.
#[derive(Debug, Clone, Copy)]
pub struct SparseRows<'a> {
    row_starts: &'a [i64],
    columns: &'a [i32],
    values: &'a [f64],
    width: usize,
}

impl<'a> SparseRows<'a> {
    /// Checks the arrays. Row `r` holds the cells `row_starts[r]..row_starts[r + 1]`.
    pub fn new(row_starts: &'a [i64], columns: &'a [i32], values: &'a [f64], width: usize) -> Result<Self> {
        let covered = row_starts.first() == Some(&0) && row_starts.last() == Some(&(values.len() as i64));
        require(
            covered && row_starts.is_sorted() && columns.len() == values.len(),
            "the row starts of a sparse table must rise from 0 to its number of cells",
        )?;
        require(
            columns.iter().all(|&column| usize::try_from(column).is_ok_and(|column| column < width)),
            "a sparse table has a cell outside its columns",
        )?;
        require(
            values.iter().all(|value| (0.0..f64::INFINITY).contains(value)),
            "values must be finite and not negative",
        )?;
        Ok(Self { row_starts, columns, values, width })
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.row_starts.len() - 1
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The column and the value of each stored cell of a row.
    #[inline]
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = (usize, f64)> + Clone + 'a {
        let cells = self.row_starts[row] as usize..self.row_starts[row + 1] as usize;
        self.columns[cells.clone()].iter().map(|&column| column as usize).zip(self.values[cells].iter().copied())
    }
}

/// A sparse table of whole counts.
#[derive(Debug, Clone, Copy)]
pub struct Counts<'a>(SparseRows<'a>);

impl<'a> TryFrom<SparseRows<'a>> for Counts<'a> {
    type Error = crate::Error;

    fn try_from(rows: SparseRows<'a>) -> Result<Self> {
        let whole = rows.values.iter().all(|&value| value <= MAX_COUNT && value as u64 as f64 == value);
        require(whole, "counts must be whole numbers from 0 to 1e12").map(|()| Self(rows))
    }
}

impl<'a> std::ops::Deref for Counts<'a> {
    type Target = SparseRows<'a>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Rows of a sparse table are too short to be worth a random stream each, so this many share one. A judgement; another
/// number would change seeded results.
const ROWS: usize = 64;

impl<'a> Counts<'a> {
    /// Checks the arrays, as [`SparseRows::new`] does, and that the values are counts.
    pub fn new(row_starts: &'a [i64], columns: &'a [i32], values: &'a [f64], width: usize) -> Result<Self> {
        SparseRows::new(row_starts, columns, values, width)?.try_into()
    }

    /// Draws `depth` reads from each row without replacement, or keeps all if it has fewer; returns every stored
    /// cell's count. Each `repeat` is independent of the others.
    pub fn rarefy(&self, depth: u64, repeat: usize, seed: u64, job: &Job) -> Result<Vec<f64>> {
        let blocks = job.map(self.height().div_ceil(ROWS), |block| {
            let (mut random, mut kept) = (stream(seed, Purpose::Rarefying, (repeat << 32) + block), Vec::new());
            for row in (block * ROWS..self.height()).take(ROWS) {
                let mut total: u64 = self.row(row).map(|cell| cell.1 as u64).sum();
                let mut wanted = depth.min(total);
                kept.extend(self.row(row).map(|(_, count)| {
                    let drawn = if wanted == 0 { 0 } else { hypergeometric(total, count as u64, wanted, &mut random) };
                    (total, wanted) = (total - count as u64, wanted - drawn);
                    drawn as f64
                }));
            }
            Ok(kept)
        })?;
        Ok(blocks.concat())
    }

    /// Keeps each read of the chosen rows and columns with probability `kept`; returns every stored cell's count.
    pub fn thin(&self, rows: &[bool], columns: &[bool], kept: f64, seed: u64, job: &Job) -> Result<Vec<f64>> {
        require(rows.len() == self.height() && columns.len() == self.width, "each row and column needs a flag")?;
        require((0.0..=1.0).contains(&kept), "thinning needs a probability from 0 to 1")?;

        let blocks = job.stage("thinning", self.height().div_ceil(ROWS), |block| {
            let mut random = stream(seed, Purpose::Thinning, block);
            let mut thinned = Vec::new();
            for (row, &chosen) in rows.iter().enumerate().skip(block * ROWS).take(ROWS) {
                thinned.extend(self.row(row).map(|(column, count)| {
                    let reads = Binomial::new(count as u64, if chosen && columns[column] { kept } else { 1.0 });
                    reads.expect("the probability was checked").sample(&mut random) as f64
                }));
            }
            Ok(thinned)
        })?;
        Ok(blocks.concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_follows_the_binomial_probabilities() {
        const CELLS: usize = 200_000;
        for (count, kept) in [(5.0, 0.3), (80.0, 0.6), (16e6, 2e-7)] {
            let starts: Vec<i64> = (0..=CELLS as i64).collect();
            let (columns, values) = (vec![0; CELLS], vec![count; CELLS]);
            let counts = Counts::new(&starts, &columns, &values, 1).unwrap();
            let thinned = counts.thin(&vec![true; CELLS], &[true], kept, 0, &Job::new(2).unwrap()).unwrap();
            let mut probability = (1.0f64 - kept).powf(count);
            for reads in (0..=80).map(f64::from) {
                let seen = thinned.iter().filter(|&&value| value == reads).count() as f64;
                let expected = probability * CELLS as f64;
                assert!((seen - expected).abs() < 4.5 * expected.sqrt() + 2.0, "{count} {kept} {reads}");
                probability *= (count - reads).max(0.0) / (reads + 1.0) * kept / (1.0 - kept);
            }
        }
    }

    #[test]
    fn broken_arrays_are_refused() {
        assert!(Counts::new(&[0, 1], &[0], &[1.0], 1).is_ok());
        assert!(Counts::new(&[], &[], &[], 1).is_err());
        assert!(Counts::new(&[0, 2], &[0], &[1.0], 1).is_err());
        assert!(Counts::new(&[0, 1], &[1], &[1.0], 1).is_err());
        for value in [0.5, -1.0, f64::NAN, 1e13] {
            assert!(Counts::new(&[0, 1], &[0], &[value], 1).is_err());
        }
    }
}
