//! Maximum likelihood for one feature, by Newton's method with Levenberg's damping.
//!
//! The parameters are the coefficients, `ln(dispersion + unit)` and `κ = −ln(1 − inflation)`. Neither of the last two
//! goes flat at zero, as a log or a logit would, so a fit that starts on the boundary can leave it.

use super::Model;
use crate::families::{CountDistribution, LnProbability, Observed, ZeroInflation};
use crate::linalg::{Cholesky, add_scaled, dot};
use crate::{Job, Matrix, Result};

// The constants of this file are all judgements.

/// The precision of a normal prior (of sd 100) that keeps the coefficient of a group of zeros finite.
const RIDGE: f64 = 1e-4;
/// No step changes a parameter by more.
const LONGEST_STEP: f64 = 4.0;
/// A Hessian that is not negative definite shows as a step longer than this.
const ABSURD_STEP: f64 = 1e3;
const MOST_STEPS: usize = 200;
/// A fit ends when a step promises less log likelihood than this. A simulation only has to be ranked.
const TOLERANCE: f64 = 1e-7;
const SIMULATION_TOLERANCE: f64 = 1e-3;
/// The damping is divided by the first after a step that gains, and multiplied by the second after one that does not.
const DAMPING_FALL: f64 = 5.0;
const DAMPING_RISE: f64 = 4.0;
/// It then is at least this much, plus this fraction of the intercept's score.
const LEAST_DAMPING: f64 = 0.05;
const DAMPING_PER_SCORE: f64 = 0.2;
/// The least dispersion, in units of [`Regression::unit`], and the greatest.
const GAMMA_DISPERSIONS: (f64, f64) = (0.001, 1e5);
const LOGNORMAL_DISPERSIONS: (f64, f64) = (0.02, 100.0);
/// The range of κ.
const KAPPAS: (f64, f64) = (1e-9, 12.0);
/// The range of a linear predictor, within which no probability overflows.
const PREDICTORS: (f64, f64) = (-200.0, 60.0);
/// Each start's dispersion, and the fraction of the zeros that it takes as structural. Only the zero-inflated model,
/// whose likelihood can have several peaks, goes beyond the first.
const STARTS: [(f64, f64); 3] = [(1.0, 0.0), (1.0, 0.5), (0.3, 1.0)];

/// A model for one feature.
pub struct Regression<'a> {
    pub model: Model,
    design: &'a Matrix,
    offsets: &'a [f64],
    /// The dispersion that doubles the variance of a typical read's count.
    unit: f64,
    /// The least and the most of the last two parameters.
    bounds: [(f64, f64); 2],
    job: &'a Job,
}

/// The likelihood at one value of the parameters. Predictors and probabilities are in the order of [`Observed`].
pub struct Fit<D> {
    parameters: Vec<f64>,
    pub dispersion: f64,
    pub distribution: D,
    pub inflation: ZeroInflation,
    pub predictors: Vec<f64>,
    /// Without the inflation.
    pub ln_probabilities: Vec<LnProbability>,
    pub log_likelihood: f64,
    objective: f64,
    gradient: Vec<f64>,
    /// Minus the Hessian, row by row; only the lower triangle is filled.
    information: Vec<f64>,
}

impl<'a> Regression<'a> {
    pub fn new(model: Model, design: &'a Matrix, offsets: &'a [f64], observed: &Observed, job: &'a Job) -> Self {
        let counts = observed.positives();
        let unit = counts.iter().sum::<f64>() / dot(counts, counts);
        let (least, most) = match model {
            Model::Poisson => (0.0, 0.0),
            Model::NegativeBinomial | Model::ZeroInflated => GAMMA_DISPERSIONS,
            Model::PoissonLognormal => LOGNORMAL_DISPERSIONS,
        };
        let kappas = if model == Model::ZeroInflated { KAPPAS } else { (0.0, 0.0) };
        Self { model, design, offsets, unit, bounds: [((least * unit + unit).ln(), (most + unit).ln()), kappas], job }
    }

    /// The best of a few starts.
    pub fn fit<D: CountDistribution>(&self, observed: &Observed) -> Result<Fit<D>> {
        let (width, samples) = (self.design.width(), self.offsets.len() as f64);
        let rates = (observed.samples.iter().zip(&observed.counts)).map(|(&at, count)| count / self.offsets[at].exp());
        let ln_mean = (rates.sum::<f64>() / samples).ln();
        let from = |&(dispersion, structural): &(f64, f64)| {
            let (mut start, inflation) = (vec![0.0; width + 2], structural * (observed.zeros as f64 / samples));
            (start[width], start[width + 1]) = ((dispersion + self.unit).ln(), ZeroInflation::kappa_of(inflation));
            start[0] = ln_mean + start[width + 1];
            self.maximise::<D>(observed, start, TOLERANCE)
        };
        let others = if self.model == Model::ZeroInflated { &STARTS[1..] } else { &[] };
        others.iter().try_fold(from(&STARTS[0])?, |best, start| {
            from(start).map(|fit| if fit.objective > best.objective { fit } else { best })
        })
    }

    /// The fit to counts that were simulated from `truth`.
    pub fn refit<D: CountDistribution>(&self, simulated: &Observed, truth: &Fit<D>) -> Result<Fit<D>> {
        self.maximise(simulated, truth.parameters.clone(), SIMULATION_TOLERANCE)
    }

    fn maximise<D: CountDistribution>(&self, observed: &Observed, start: Vec<f64>, tolerance: f64) -> Result<Fit<D>> {
        let (mut best, mut damping) = (self.evaluate(observed, start), 0.0f64);
        for _ in 0..MOST_STEPS {
            self.job.check()?;
            let mut step = self.step(&best, damping);
            if step.iter().all(|part| part.abs() < ABSURD_STEP) {
                if dot(&step, &best.gradient) < 2.0 * tolerance {
                    break;
                }
                let longest = step.iter().fold(LONGEST_STEP, |longest, part| longest.max(part.abs()));
                for (part, at) in step.iter_mut().zip(&best.parameters) {
                    *part = at + *part * LONGEST_STEP / longest;
                }
                let tried = self.evaluate(observed, step);
                if tried.objective > best.objective {
                    (best, damping) = (tried, damping / DAMPING_FALL);
                    continue;
                }
            }
            damping = (DAMPING_RISE * damping).max(LEAST_DAMPING + DAMPING_PER_SCORE * best.gradient[0].abs());
        }
        Ok(best)
    }

    /// The damped Newton step. A parameter that it would take out through its bound is held there.
    fn step<D>(&self, at: &Fit<D>, damping: f64) -> Vec<f64> {
        let (width, size) = (self.design.width(), at.parameters.len());
        let leaves = |index: usize, direction: f64| {
            let ((least, most), value) = (self.bounds[index], at.parameters[width + index]);
            least == most || (value <= least && direction < 0.0) || (value >= most && direction > 0.0)
        };
        let mut held = [0, 1].map(|index| leaves(index, at.gradient[width + index]));
        loop {
            let is_held = |index: usize| index >= width && held[index - width];
            let damped = Matrix::from_fn(size, size, |i, j| match (is_held(i) || is_held(j), i == j) {
                (true, diagonal) => f64::from(u8::from(diagonal)),
                (false, diagonal) => at.information[i * size + j] + if diagonal { damping } else { 0.0 },
            });
            let gradient = (0..size).map(|index| if is_held(index) { 0.0 } else { at.gradient[index] }).collect();
            let step = Cholesky::new(damped).solve(gradient);
            match (0..2).find(|&index| {
                !held[index] && step[width + index].abs() < ABSURD_STEP && leaves(index, step[width + index])
            }) {
                Some(index) => held[index] = true,
                None => return step,
            }
        }
    }

    /// The commonest designs get copies of the code whose inner loops are unrolled.
    fn evaluate<D: CountDistribution>(&self, observed: &Observed, parameters: Vec<f64>) -> Fit<D> {
        match self.design.width() {
            1 => self.evaluate_at_width(observed, parameters, 1),
            2 => self.evaluate_at_width(observed, parameters, 2),
            width => self.evaluate_at_width(observed, parameters, width),
        }
    }

    #[inline(always)]
    fn evaluate_at_width<D: CountDistribution>(
        &self,
        observed: &Observed,
        mut parameters: Vec<f64>,
        width: usize,
    ) -> Fit<D> {
        let size = width + 2;
        for (value, (least, most)) in parameters[width..].iter_mut().zip(self.bounds) {
            *value = value.clamp(least, most);
        }
        let dispersion = if self.model == Model::Poisson { 0.0 } else { parameters[width].exp() - self.unit };
        let (distribution, inflation) =
            (D::with_dispersion(dispersion), ZeroInflation::from_kappa(parameters[width + 1]));
        let predictor = |&sample: &usize| {
            let predictor = self.offsets[sample] + dot(&self.design.row(sample)[..width], &parameters[..width]);
            predictor.clamp(PREDICTORS.0, PREDICTORS.1)
        };
        let predictors: Vec<f64> = observed.samples.iter().map(predictor).collect();
        let ln_probabilities = distribution.ln_probabilities(observed, &predictors);

        let (mut gradient, mut information) = (vec![0.0; size], vec![0.0; size * size]);
        let (coefficient_rows, last_rows) = information.split_at_mut(width * size);
        let (dispersion_row, kappa_row) = last_rows.split_at_mut(size);
        let mut log_likelihood = 0.0;
        for (at, (&sample, &plain)) in observed.samples.iter().zip(&ln_probabilities).enumerate() {
            let (row, inflated) = (&self.design.row(sample)[..width], inflation.apply(plain, at < observed.zeros));
            gradient[width + 1] += inflated.by_kappa;
            if let Some(with_kappa) = inflated.information {
                add_scaled(kappa_row, with_kappa.predictor, row);
                kappa_row[width] += with_kappa.dispersion;
                kappa_row[width + 1] += with_kappa.kappa;
            }
            let own = inflated.ln_probability;
            log_likelihood += own.value;
            gradient[width] += own.by_dispersion;
            dispersion_row[width] -= own.by_dispersion_twice;
            for (i, &value) in row.iter().enumerate() {
                gradient[i] += own.by_predictor * value;
                dispersion_row[i] -= own.by_both * value;
                add_scaled(&mut coefficient_rows[i * size..=i * size + i], -own.by_predictor_twice * value, row);
            }
        }

        // The chain rule, from the log of the dispersion to its parameter.
        let jacobian = if dispersion > 0.0 { 1.0 + self.unit / dispersion } else { 0.0 };
        dispersion_row[..width].iter_mut().for_each(|entry| *entry *= jacobian);
        dispersion_row[width] = jacobian * (jacobian * dispersion_row[width] + (jacobian - 1.0) * gradient[width]);
        kappa_row[width] *= jacobian;
        gradient[width] *= jacobian;

        let mut objective = log_likelihood;
        for i in 1..width {
            objective -= 0.5 * RIDGE * parameters[i].powi(2);
            gradient[i] -= RIDGE * parameters[i];
            information[i * size + i] += RIDGE;
        }
        Fit {
            parameters,
            dispersion,
            distribution,
            inflation,
            predictors,
            ln_probabilities,
            log_likelihood,
            objective,
            gradient,
            information,
        }
    }
}
