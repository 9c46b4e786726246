//! Fisher scoring of one feature's penalised likelihood, freely or under a hypothesis.

use crate::Matrix;
use crate::centring::Estimate;
use crate::design::Design;
use crate::families::{Bernoulli, Likelihood, NegativeBinomial, Point};
use crate::linalg::{Cholesky, add_scaled, dot};
use crate::residuals::{Observation, Residuals, residuals};

/// Limits on the steps of a fit, and on the halvings of one step. Both are judgements, meant not to be reached.
const MOST_STEPS: usize = 100;
const MOST_HALVINGS: i32 = 12;
/// Scoring stops when a step would gain less log likelihood than this, which leaves a coefficient within 0.0005
/// standard errors of the maximum.
const LEAST_GAIN: f64 = 1e-7;
/// No step changes a linear predictor by more, since the quadratic expansion of `e^η` fails further off. A judgement.
const LONGEST_STEP: f64 = 3.0;
/// Armijo's rule: a step must gain this fraction of what the gradient promises. A judgement; an exact Newton step
/// gains a half.
const SUFFICIENT_GAIN: f64 = 0.2;
/// With an offset of up to ±200, a mean stays far inside the range of an `f64`.
const LARGEST_PREDICTOR: f64 = 250.0;

/// That `rows × coefficients = targets`.
#[derive(Clone, Copy)]
pub struct Hypothesis<'a> {
    pub rows: &'a Matrix,
    pub targets: &'a [f64],
}

/// What a regression needs of a family besides its likelihood.
pub trait ResponseFamily: Likelihood + Sized {
    /// The response that a cell of the table gives.
    fn response(cell: f64) -> f64;

    /// The coefficients from which scoring starts.
    fn start(design: &Design, responses: &[f64]) -> Vec<f64>;

    /// What `fit` leaves in each group of the design, and its Pearson χ².
    fn residuals(regression: &Regression<Self>, fit: &Fit) -> (Vec<Residuals>, f64);
}

impl ResponseFamily for NegativeBinomial {
    fn response(count: f64) -> f64 {
        count
    }

    fn start(design: &Design, counts: &[f64]) -> Vec<f64> {
        design.rough_fit(counts)
    }

    fn residuals(regression: &Regression<Self>, fit: &Fit) -> (Vec<Residuals>, f64) {
        let (means, mut pearson) = (regression.means(fit), 0.0);
        let mut samples = Vec::with_capacity(means.len());
        for (cluster, group) in regression.design.groups.iter().enumerate() {
            for place in group.samples.clone() {
                let (count, mean) = (regression.responses[place], means[place]);
                let own = regression.family.at(Point::new(count, mean));
                samples.push(Observation { cluster, weight: 1.0, score: own.score, information: own.information });
                pearson += (count - mean) * own.score / mean;
            }
        }
        (residuals(&samples, &regression.design.rows), pearson)
    }
}

impl ResponseFamily for Bernoulli {
    fn response(cell: f64) -> f64 {
        cell.min(1.0)
    }

    fn start(design: &Design, _: &[f64]) -> Vec<f64> {
        vec![0.0; design.width()]
    }

    /// None: a presence has no variance apart from its mean.
    fn residuals(_: &Regression<Self>, _: &Fit) -> (Vec<Residuals>, f64) {
        (Vec::new(), 0.0)
    }
}

/// One feature's model.
pub struct Regression<'a, F> {
    design: &'a Design,
    pub family: F,
    /// In the design's order.
    pub responses: Vec<f64>,
    size_factors: Vec<f64>,
}

/// The penalised likelihood at one point.
pub struct Fit {
    pub coefficients: Vec<f64>,
    pub penalised_ln_likelihood: f64,
    pub gradient: Vec<f64>,
    information: Cholesky,
}

/// The sums over one group of samples with the same row of the design.
#[derive(Clone, Default)]
struct GroupSums {
    score: f64,
    information: f64,
    information_slope: f64,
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
        if let Some(Hypothesis { rows, targets }) = hypothesis {
            let violation = |(row, target): (&[f64], &f64)| target - dot(row, &self.coefficients) - dot(row, &step);
            let violations = rows.rows().zip(targets).map(violation).collect();
            let multipliers = Cholesky::new(self.covariance(rows)).solve(violations);
            for (row, multiplier) in rows.rows().zip(multipliers) {
                add_scaled(&mut step, multiplier, &self.information.solve(row.to_vec()));
            }
        }
        step
    }

    fn moved(&self, fraction: f64, step: &[f64]) -> Vec<f64> {
        self.coefficients.iter().zip(step).map(|(start, step)| start + fraction * step).collect()
    }
}

impl<'a, F: ResponseFamily> Regression<'a, F> {
    /// `cells` are the feature's stored samples and values.
    pub fn new(design: &'a Design, family: F, cells: impl Iterator<Item = (usize, f64)>) -> Self {
        let responses = design.arrange(cells).into_iter().map(F::response).collect();
        Self { design, family, responses, size_factors: design.offsets.iter().map(|offset| offset.exp()).collect() }
    }

    /// The maximum.
    pub fn fit(&self) -> Fit {
        self.fit_from(F::start(self.design, &self.responses))
    }

    /// The maximum, from these coefficients.
    pub fn fit_from(&self, start: Vec<f64>) -> Fit {
        self.maximise(start, None)
    }

    /// The maximum under a hypothesis, given the `free` one.
    pub fn fit_under(&self, hypothesis: Hypothesis, free: &Fit) -> Fit {
        self.maximise(free.moved(1.0, &free.step(Some(hypothesis))), Some(hypothesis))
    }

    /// `start` must satisfy any hypothesis.
    fn maximise(&self, start: Vec<f64>, hypothesis: Option<Hypothesis>) -> Fit {
        let mut fit = self.at(start);
        for _ in 0..MOST_STEPS {
            let step = fit.step(hypothesis);
            let slope = dot(&step, &fit.gradient);
            if slope < 2.0 * LEAST_GAIN {
                break;
            }
            let largest = self.design.rows.rows().map(|row| dot(row, &step).abs()).fold(0.0, f64::max);
            let better = |halvings: i32| {
                let fraction = (LONGEST_STEP / largest).min(1.0) * 0.5f64.powi(halvings);
                let next = self.at(fit.moved(fraction, &step));
                let wanted = fit.penalised_ln_likelihood + SUFFICIENT_GAIN * fraction * slope;
                (next.penalised_ln_likelihood > wanted).then_some(next)
            };
            match (0..MOST_HALVINGS).find_map(better) {
                Some(next) => fit = next,
                None => break,
            }
        }
        fit
    }

    /// Each sample's `e^η`.
    pub fn means(&self, fit: &Fit) -> Vec<f64> {
        let mut means = self.size_factors.clone();
        for (group, predictor) in self.design.groups.iter().zip(self.design.rows.times(&fit.coefficients)) {
            let rate = rate(predictor);
            means[group.samples.clone()].iter_mut().for_each(|mean| *mean *= rate);
        }
        means
    }

    pub fn at(&self, coefficients: Vec<f64>) -> Fit {
        let design = self.design;
        let mut ln_posterior = -0.5 * dot(&coefficients, &coefficients);
        let mut sums = vec![GroupSums::default(); design.groups.len()];
        for ((group, row), sums) in design.groups.iter().zip(design.rows.rows()).zip(&mut sums) {
            let (rate, samples) = (rate(dot(row, &coefficients)), group.samples.clone());
            for (&response, size_factor) in self.responses[samples.clone()].iter().zip(&self.size_factors[samples]) {
                let own = self.family.at(Point::new(response, size_factor * rate));
                ln_posterior += own.value;
                sums.score += own.score;
                sums.information += own.information;
                sums.information_slope += own.information_slope;
            }
        }
        let information = Cholesky::new(design.rows.gram(|group| sums[group].information, 1.0));
        let (mut gradient, mut whitened) = (coefficients.iter().map(|value| -value).collect::<Vec<_>>(), Vec::new());
        for (row, sums) in design.rows.rows().zip(&sums) {
            row.clone_into(&mut whitened);
            whitened = information.forward(whitened);
            add_scaled(&mut gradient, sums.score + 0.5 * sums.information_slope * dot(&whitened, &whitened), row);
        }
        // The Cholesky factor's log determinant is half that of the information: Firth's penalty.
        let penalised_ln_likelihood = ln_posterior + information.ln_determinant();
        Fit { coefficients, penalised_ln_likelihood, gradient, information }
    }
}

fn rate(predictor: f64) -> f64 {
    predictor.clamp(-LARGEST_PREDICTOR, LARGEST_PREDICTOR).exp()
}
