//! Giving each draw's topics the labels of the mode's.

use fearless_simd_macros::simd;

use crate::Result;
use crate::error::require;
use crate::simd::*;

/// For each topic of the amounts `reference`, its counterpart among those of `other`.
pub fn match_topics(reference: &[f32], other: &[f32], topics: usize) -> Result<Vec<usize>> {
    let alike = !other.is_empty() && other.len() == reference.len() && other.len().is_multiple_of(topics);
    let positive = reference.iter().chain(other).all(|amount| (0.0..1e15).contains(amount));
    require(alike && positive, "only amounts of one shape can be matched")?;
    let [reference, other] = [reference, other].map(|amounts| roots(amounts, topics));
    Ok(dispatch!(simd => matching(simd, &reference, &other, topics)))
}

/// The square roots of the amounts, topic by topic.
pub fn roots<T: Copy + Into<f64>>(amounts: &[T], topics: usize) -> Vec<f32> {
    let mut roots = Vec::with_capacity(amounts.len());
    for topic in 0..topics {
        roots.extend(amounts.chunks_exact(topics).map(|row| (row[topic].into() as f32).sqrt()));
    }
    roots
}

/// For each topic of `reference`, that of `draw` which leaves the least squared distance between their [`roots`].
#[simd]
pub fn matching<S: Simd>(simd: S, reference: &[f32], draw: &[f32], topics: usize) -> Vec<usize> {
    let (rows, mut costs) = (reference.len() / topics, Vec::with_capacity(topics * topics));
    for own in reference.chunks_exact(rows) {
        for other in draw.chunks_exact(rows) {
            costs.push(-f64::from(dot(simd, own, other)));
        }
    }
    assignment(&costs, topics)
}

/// The column of each row in the cheapest assignment, by shortest augmenting paths.
fn assignment(costs: &[f64], size: usize) -> Vec<usize> {
    let (mut row_prices, mut column_prices) = (vec![0.0; size], vec![0.0; size + 1]);
    // The extra column holds the row that is being placed.
    let mut owners = vec![None; size + 1];
    for placed in 0..size {
        owners[size] = Some(placed);
        let (mut slacks, mut before, mut seen) = (vec![f64::INFINITY; size], vec![size; size], vec![false; size + 1]);
        let mut column = size;
        while let Some(row) = owners[column] {
            seen[column] = true;
            let open: Vec<usize> = (0..size).filter(|&next| !seen[next]).collect();
            for &next in &open {
                let slack = costs[row * size + next] - row_prices[row] - column_prices[next];
                if slack < slacks[next] {
                    (slacks[next], before[next]) = (slack, column);
                }
            }
            column = *open.iter().min_by(|&&a, &&b| slacks[a].total_cmp(&slacks[b])).expect("a column is still free");
            let least = slacks[column];
            open.iter().for_each(|&next| slacks[next] -= least);
            for (visited, owner) in owners.iter().enumerate().filter(|(visited, _)| seen[*visited]) {
                row_prices[owner.expect("a visited column has a row")] += least;
                column_prices[visited] -= least;
            }
        }
        while column != size {
            (owners[column], column) = (owners[before[column]], before[column]);
        }
    }
    let mut columns: Vec<usize> = (0..size).collect();
    columns.sort_by_key(|&column| owners[column]);
    columns
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn cheapest(costs: &[f64], free: &[usize]) -> f64 {
        let with = |&column: &usize| {
            let rest: Vec<usize> = free.iter().copied().filter(|&other| other != column).collect();
            costs[column] + cheapest(&costs[6..], &rest)
        };
        free.iter().map(with).reduce(f64::min).unwrap_or(0.0)
    }

    proptest! {
        #![proptest_config(crate::random::seeded_cases(100))]
        #[test]
        fn no_permutation_is_cheaper(costs in prop::collection::vec((-9..9).prop_map(f64::from), 36)) {
            let mut columns = assignment(&costs, 6);
            let cost: f64 = columns.iter().enumerate().map(|(row, column)| costs[6 * row + column]).sum();
            columns.sort();
            prop_assert_eq!(&columns, &[0, 1, 2, 3, 4, 5]);
            prop_assert_eq!(cost, cheapest(&costs, &columns));
        }
    }
}
