//! A log density along the log variance, known at some nodes and interpolated between them.

use crate::Result;
use crate::simd::LANES;
use crate::special::largest;

/// A survey measures again at most this often, and this many intervals each way from the coarse one nearest the top.
/// Judgements; a test holds them to the peak of 2 to 60,000 samples.
const MOST_REFINEMENTS: usize = 4;
const REFINED_INTERVALS: usize = 4;

/// How finely a survey measures.
#[derive(Clone, Copy)]
pub struct Resolution {
    /// The interpolation error that is allowed at the top of the curve.
    pub tolerance: f64,
    /// How far below the top the error matters.
    pub depth: f64,
}

impl Resolution {
    /// For tail probabilities, of which it allows an error of about 5%. A judgement.
    pub const TAILS: Self = Self { tolerance: 0.05, depth: 7.0 };
}

/// Values at rising nodes, each with the coefficients at which it was found. Level beyond its ends.
#[derive(Clone, Default)]
pub struct Curve {
    pub nodes: Vec<f64>,
    pub values: Vec<f64>,
    points: Vec<f32>,
}

/// Sixteen evenly spaced nodes from `low` to `high`.
pub fn evenly(low: f64, high: f64) -> [f64; LANES] {
    std::array::from_fn(|k| low + (high - low) * k as f64 / (LANES - 1) as f64)
}

impl Curve {
    pub fn new(nodes: Vec<f64>, values: Vec<f64>, points: Vec<f32>) -> Self {
        Self { nodes, values, points }
    }

    /// Measures a curve from `low` to `high`, then again wherever it is both coarse and within `depth` of
    /// its top once `ln_weight` is added. `measure` gets nodes and a curve whose points it can start from.
    pub fn survey(
        (low, high): (f64, f64),
        start: &Self,
        ln_weight: impl Fn(f64) -> f64,
        Resolution { tolerance, depth }: Resolution,
        mut measure: impl FnMut(&[f64; LANES], &Self) -> Result<Self>,
    ) -> Result<Self> {
        let mut curve = measure(&evenly(low, high), start)?;
        for _ in 0..MOST_REFINEMENTS {
            let Some((first, last)) = curve.coarse_stretch(&ln_weight, tolerance, depth) else { break };
            let margin = (curve.nodes[last] - curve.nodes[first]) / (LANES + 1) as f64;
            let finer = measure(&evenly(curve.nodes[first] + margin, curve.nodes[last] - margin), &curve)?;
            let width = finer.points.len() / LANES;
            curve.nodes.splice(first + 1..last, finer.nodes);
            curve.values.splice(first + 1..last, finer.values);
            curve.points.splice((first + 1) * width..last * width, finer.points);
        }
        Ok(curve)
    }

    /// The first and last node of the stretch that most needs more nodes.
    fn coarse_stretch(&self, ln_weight: impl Fn(f64) -> f64, tolerance: f64, depth: f64) -> Option<(usize, usize)> {
        let ln_densities: Vec<f64> =
            self.nodes.iter().zip(&self.values).map(|(&at, value)| value + ln_weight(at)).collect();
        let top = largest(&ln_densities);
        let below_top = |interval: usize| top - ln_densities[interval].max(ln_densities[interval + 1]);
        let is_coarse = |&interval: &usize| {
            let below = below_top(interval);
            below < depth && self.interpolation_error(interval) > tolerance * (1.0 + below * below)
        };
        let coarse: Vec<usize> = (0..self.nodes.len() - 1).filter(is_coarse).collect();
        let highest = *coarse.iter().min_by(|&&a, &&b| below_top(a).total_cmp(&below_top(b)))?;
        Some((
            coarse[0].max(highest.saturating_sub(REFINED_INTERVALS)),
            coarse[coarse.len() - 1].min(highest + REFINED_INTERVALS) + 1,
        ))
    }

    /// The first of `N` nodes around an interval, and their divided differences.
    fn stencil<const N: usize>(&self, interval: usize) -> (usize, [f64; N]) {
        let first = interval.saturating_sub(1).min(self.nodes.len() - N);
        let nodes = &self.nodes[first..first + N];
        let mut differences: [f64; N] = std::array::from_fn(|k| self.values[first + k]);
        for order in 1..N {
            for k in (order..N).rev() {
                differences[k] = (differences[k] - differences[k - 1]) / (nodes[k] - nodes[k - order]);
            }
        }
        (first, differences)
    }

    fn interpolation_error(&self, interval: usize) -> f64 {
        let (first, differences) = self.stencil::<5>(interval);
        let middle = (self.nodes[interval] + self.nodes[interval + 1]) / 2.0;
        let cubic_first = first.max(interval.saturating_sub(1).min(self.nodes.len() - 4));
        (differences[4] * self.nodes[cubic_first..][..4].iter().map(|node| middle - node).product::<f64>()).abs()
    }

    fn interval(&self, at: f64) -> usize {
        self.nodes[1..self.nodes.len() - 1].partition_point(|&node| node <= at)
    }

    /// The cubic interpolation at `start`, `start + step` and so on.
    pub fn on_grid(&self, start: f64, step: f64, count: usize) -> Vec<f64> {
        let (top, last) = (largest(&self.values), self.nodes.len() - 1);
        let mut grid = Vec::with_capacity(count);
        while grid.len() < count {
            let interval = self.interval(start + step * grid.len() as f64);
            let end = ((self.nodes[interval + 1] - start) / step + 1.0) as usize;
            let end = if interval + 1 == last { count } else { end.clamp(grid.len() + 1, count) };
            let (first, [a, b, c, d]) = self.stencil::<4>(interval);
            let [x, y, z] = [0, 1, 2].map(|k| self.nodes[first + k]);
            // A cubic rings on the steep flanks, so only the peak may rise above its neighbours.
            let (left, right) = (self.values[interval], self.values[interval + 1]);
            let (floor, ceiling) = (left.min(right), if left.max(right) == top { f64::MAX } else { left.max(right) });
            grid.extend((grid.len()..end).map(|k| {
                let at = (start + step * k as f64).clamp(self.nodes[0], self.nodes[last]);
                (a + (at - x) * (b + (at - y) * (c + (at - z) * d))).min(ceiling).max(floor)
            }));
        }
        grid
    }

    pub fn without_points(self) -> Self {
        Self { points: Vec::new(), ..self }
    }

    /// The cubic interpolation at one place.
    pub fn at(&self, at: f64) -> f64 {
        self.on_grid(at, 1.0, 1)[0]
    }

    /// Each of the `width` coefficients at each node, interpolated linearly; zeros if the curve is empty.
    pub fn points_at(&self, nodes: &[f64; LANES], width: usize) -> Vec<[f64; LANES]> {
        let mut points = vec![[0.0; LANES]; width];
        for (lane, &at) in nodes.iter().enumerate().filter(|_| !self.points.is_empty()) {
            let interval = self.interval(at);
            let (left, right) = (self.nodes[interval], self.nodes[interval + 1]);
            let fraction = if right > left { ((at - left) / (right - left)).clamp(0.0, 1.0) } else { 0.0 };
            let (before, after) = self.points[interval * width..][..2 * width].split_at(width);
            for ((point, &before), &after) in points.iter_mut().zip(before).zip(after) {
                point[lane] = f64::from(before) + fraction * f64::from(after - before);
            }
        }
        points
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_survey_resolves_the_peak_for_any_number_of_samples() {
        for samples in [2.0, 20.0, 2000.0, 60_000.0] {
            let exact = |at: f64| -samples / 2.0 * (at + (-1.3 - at).exp());
            let measure =
                |nodes: &[f64; LANES], _: &Curve| Ok(Curve::new(nodes.into(), nodes.map(exact).into(), vec![]));
            let curve = Curve::survey(
                (-20.0, 9.0),
                &Curve::default(),
                |_| 0.0,
                Resolution { tolerance: 0.02, depth: 12.0 },
                measure,
            )
            .unwrap();
            for (k, value) in curve.on_grid(-20.0, 0.01, 2900).into_iter().enumerate() {
                let truth = exact(-20.0 + 0.01 * k as f64);
                let below = exact(-1.3) - truth;
                if below < 10.0 {
                    assert!((value - truth).abs() < 0.05 * (1.0 + below * below), "{samples} {k}");
                } else {
                    assert!(value < exact(-1.3) - 6.0, "{samples} {k}");
                }
            }
        }
    }
}
