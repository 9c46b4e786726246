//! Which classes differ between groups, with the family-wise error rate controlled by the step-down
//! permutation method of Westfall and Young (1993).

use super::count_groups;
use crate::linalg::add_scaled;
use crate::permute::{Permutations, is_as_extreme};
use crate::{Job, Matrix, Result};

/// One class's test.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Driver {
    /// The proportion of the class's variance that lies between the groups.
    pub r2: f64,
    /// Its own permutation p-value.
    pub p_value: f64,
    /// The p-value adjusted for all classes.
    pub p_adjusted: f64,
}

/// Tests each column of `values`, which has one row for each sample.
pub fn drivers(values: &Matrix, labels: &[usize], permutations: &Permutations, job: &Job) -> Result<Vec<Driver>> {
    permutations.require_samples(labels.len())?;
    let (samples, classes, groups) = (values.height(), values.width(), count_groups(labels, values.height())?);
    let standardiser = |class: usize| {
        let mean = values.rows().map(|row| row[class]).sum::<f64>() / samples as f64;
        let squares: f64 = values.rows().map(|row| (row[class] - mean).powi(2)).sum();
        (mean, if squares > 1e-20 { squares.sqrt().recip() } else { 0.0 })
    };
    let scales: Vec<(f64, f64)> = (0..classes).map(standardiser).collect();
    let standard = |order: &[usize]| {
        Matrix::from_fn(samples, classes, |j, k| (values.row(j)[order[k]] - scales[order[k]].0) * scales[order[k]].1)
    };
    let between = |table: &Matrix, source: &dyn Fn(usize) -> usize| {
        let (mut r2s, mut sums) = (vec![0.0; classes], vec![0.0; classes]);
        for group in 0..groups {
            let members = (0..samples).filter(|&sample| labels[source(sample)] == group);
            let size = members.inspect(|&sample| add_scaled(&mut sums, 1.0, table.row(sample))).count();
            let per_member = 1.0 / size.max(1) as f64;
            r2s.iter_mut().zip(&mut sums).for_each(|(r2, sum)| *r2 += std::mem::take(sum).powi(2) * per_member);
        }
        r2s
    };

    let mut order: Vec<usize> = (0..classes).collect();
    let unsorted = between(&standard(&order), &|sample| sample);
    order.sort_by(|&a, &b| unsorted[a].total_cmp(&unsorted[b]));
    let (rising, observed) = (standard(&order), order.iter().map(|&class| unsorted[class]).collect::<Vec<_>>());
    let chunks = permutations.map_chunks(job, |chunk| {
        let mut extreme = vec![[0u8; 2]; classes];
        for sources in chunk {
            job.check()?;
            let mut most = 0.0;
            for ((counts, r2), &observed) in extreme.iter_mut().zip(between(&rising, &|j| sources[j])).zip(&observed) {
                most = if r2 > most { r2 } else { most };
                *counts = [
                    counts[0] + u8::from(is_as_extreme(r2, observed)),
                    counts[1] + u8::from(is_as_extreme(most, observed)),
                ];
            }
        }
        Ok(extreme)
    })?;

    let mut drivers = vec![Driver { r2: 0.0, p_value: 1.0, p_adjusted: 1.0 }; classes];
    let mut floor = 0.0f64;
    for (rank, &class) in order.iter().enumerate().rev() {
        let p_value =
            |kind: usize| permutations.p_value(chunks.iter().map(|chunk| usize::from(chunk[rank][kind])).sum());
        floor = floor.max(p_value(1));
        drivers[class] = Driver { r2: observed[rank], p_value: p_value(0), p_adjusted: floor };
    }
    Ok(drivers)
}
