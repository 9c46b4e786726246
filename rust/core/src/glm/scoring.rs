//! Fisher scoring of one feature's penalised likelihood, freely or under a hypothesis.

use crate::Matrix;
use crate::centring::Estimate;
use crate::design::Design;
use crate::gamma::ln;
use crate::linalg::{Cholesky, add_scaled, dot};
use crate::residuals::{Observation, Residuals, residuals};

const MOST_STEPS: usize = 100;
/// Scoring stops when a step would gain less log likelihood than this.
const LEAST_GAIN: f64 = 1e-7;
/// No step changes a linear predictor by more.
const REACH: f64 = 3.0;

/// That `rows × coefficients = targets`.
pub type Hypothesis<'a> = (&'a Matrix, &'a [f64]);

/// One feature's counts or presences, in the design's order.
pub struct Response<'a> {
    pub design: &'a Design,
    pub values: Vec<f64>,
    /// The negative binomial's α; none for presence.
    pub dispersion: Option<f64>,
    sizes: Vec<f64>,
}

/// The penalised likelihood at one point.
pub struct Fit {
    pub coefficients: Vec<f64>,
    pub height: f64,
    gradient: Vec<f64>,
    information: Cholesky,
}

impl Fit {
    pub fn estimate(&self, row: &[f64]) -> Estimate {
        let whitened = self.information.forward(row.to_vec());
        Estimate { value: dot(row, &self.coefficients), variance: dot(&whitened, &whitened) }
    }

    pub fn covariance(&self, rows: &Matrix) -> Matrix {
        let whitened = Matrix::from_rows(rows.rows().map(|row| self.information.forward(row.to_vec())));
        whitened.times_transposed(&whitened)
    }

    /// The step to the peak of the quadratic expansion, among the points that satisfy any hypothesis.
    fn step(&self, hypothesis: Option<Hypothesis>) -> Vec<f64> {
        let mut step = self.information.solve(self.gradient.clone());
        if let Some((rows, targets)) = hypothesis {
            let miss = |(row, target): (&[f64], &f64)| target - dot(row, &self.coefficients) - dot(row, &step);
            let multipliers = Cholesky::new(self.covariance(rows)).solve(rows.rows().zip(targets).map(miss).collect());
            for (row, multiplier) in rows.rows().zip(multipliers) {
                add_scaled(&mut step, multiplier, &self.information.solve(row.to_vec()));
            }
        }
        step
    }
}

impl<'a> Response<'a> {
    pub fn new(design: &'a Design, mut values: Vec<f64>, dispersion: Option<f64>) -> Self {
        if dispersion.is_none() {
            values.iter_mut().for_each(|value| *value = value.min(1.0));
        }
        Self { design, values, dispersion, sizes: design.offsets.iter().map(|offset| offset.exp()).collect() }
    }

    /// The maximum: from a rough fit, or from an earlier one and then perhaps under a hypothesis.
    pub fn fit(&self, start: Option<(&Fit, Option<Hypothesis>)>) -> Fit {
        let hypothesis = start.and_then(|(_, hypothesis)| hypothesis);
        let mut fit = self.at(match start {
            Some((fit, None)) => fit.coefficients.clone(),
            Some((fit, hypothesis)) => moved(&fit.coefficients, 1.0, &fit.step(hypothesis)),
            None if self.dispersion.is_some() => self.design.rough_fit(&self.values),
            None => vec![0.0; self.design.width()],
        });
        for _ in 0..MOST_STEPS {
            let step = fit.step(hypothesis);
            let rise = dot(&step, &fit.gradient);
            if rise < 2.0 * LEAST_GAIN {
                break;
            }
            let largest = self.design.rows.rows().map(|row| dot(row, &step).abs()).fold(0.0, f64::max);
            let tries = (0..12).map(|halvings| (REACH / largest).min(1.0) * 0.5f64.powi(halvings));
            let better = |share: f64| {
                Some(self.at(moved(&fit.coefficients, share, &step)))
                    .filter(|next| next.height > fit.height + 0.2 * share * rise)
            };
            match tries.into_iter().find_map(better) {
                Some(next) => fit = next,
                None => break,
            }
        }
        fit
    }

    /// The expected counts.
    pub fn means(&self, fit: &Fit) -> Vec<f64> {
        let groups = self.design.groups.iter().zip(self.design.rows.times(&fit.coefficients));
        groups
            .flat_map(|(group, predictor)| {
                self.sizes[group.samples.clone()].iter().map(move |size| size * rate(predictor))
            })
            .collect()
    }

    /// What the negative binomial's `fit` leaves in each group, and its Pearson χ²; nothing for presence.
    pub fn residuals(&self, fit: &Fit) -> (Vec<Residuals>, f64) {
        let Some(dispersion) = self.dispersion else { return (Vec::new(), 0.0) };
        let (means, mut pearson) = (self.means(fit), 0.0);
        let mut samples = Vec::with_capacity(means.len());
        for (cluster, group) in self.design.groups.iter().enumerate() {
            for (y, mean) in self.values[group.samples.clone()].iter().zip(&means[group.samples.clone()]) {
                let damping = 1.0 / (1.0 + dispersion * mean);
                let (score, information) = ((y - mean) * damping, mean * damping);
                samples.push(Observation { cluster, weight: 1.0, score, information });
                pearson += (y - mean) * score / mean;
            }
        }
        (residuals(&samples, &self.design.rows), pearson)
    }

    fn at(&self, coefficients: Vec<f64>) -> Fit {
        let design = self.design;
        let mut height = -0.5 * dot(&coefficients, &coefficients);
        // Each group's score, its information, and that information's derivative.
        let mut sums = vec![[0.0; 3]; design.groups.len()];
        for ((group, row), [score, weight, growth]) in design.groups.iter().zip(design.rows.rows()).zip(&mut sums) {
            let rate = rate(dot(row, &coefficients));
            for (&y, size) in self.values[group.samples.clone()].iter().zip(&self.sizes[group.samples.clone()]) {
                let odds = size * rate;
                let rest = 1.0 / (1.0 + self.dispersion.unwrap_or(1.0) * odds);
                let (own_weight, own_score, bend) = match self.dispersion {
                    // Measured from the saturated fit, so that huge counts keep their precision.
                    Some(dispersion) => {
                        height += (y + dispersion.recip()) * ln((1.0 + dispersion * y) * rest);
                        height += if y > 0.0 { y * ln(odds / y) } else { 0.0 };
                        (odds * rest, (y - odds) * rest, rest)
                    }
                    None => {
                        height += ln(rest) + if y > 0.0 { y * ln(odds) } else { 0.0 };
                        (odds * rest * rest, y - odds * rest, rest - odds * rest)
                    }
                };
                (*score, *weight, *growth) = (*score + own_score, *weight + own_weight, *growth + own_weight * bend);
            }
        }
        let information = Cholesky::new(design.rows.gram(|group| sums[group][1], 1.0));
        let (mut gradient, mut whitened) = (coefficients.iter().map(|value| -value).collect::<Vec<_>>(), Vec::new());
        for (row, [score, _, growth]) in design.rows.rows().zip(&sums) {
            row.clone_into(&mut whitened);
            whitened = information.forward(whitened);
            add_scaled(&mut gradient, score + 0.5 * growth * dot(&whitened, &whitened), row);
        }
        Fit { coefficients, height: height + information.ln_determinant(), gradient, information }
    }
}

fn rate(predictor: f64) -> f64 {
    predictor.clamp(-250.0, 250.0).exp()
}

fn moved(point: &[f64], share: f64, step: &[f64]) -> Vec<f64> {
    point.iter().zip(step).map(|(start, step)| start + share * step).collect()
}
