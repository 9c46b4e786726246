//! Maximum likelihood for one feature, by Newton's method with Levenberg's damping.
//!
//! The parameters are the coefficients, `ln(spread + unit)` and `−ln(1 − inflation)`. Neither of the last two goes
//! flat at zero, as a log or a logit would, so a fit that starts on the boundary can leave it.

use super::Model;
use super::cells::{Cell, Observed};
use crate::linalg::{Cholesky, add_scaled, dot};
use crate::{Job, Matrix, Result};

/// Keeps the coefficient of a group of zeros finite.
const RIDGE: f64 = 1e-4;
const LONGEST_STEP: f64 = 4.0;
const MOST_STEPS: usize = 200;
/// A fit ends when a step promises less log likelihood than this: for the data, and for a simulation.
const TOLERANCES: (f64, f64) = (1e-7, 1e-3);

/// A model for one feature.
pub struct Regression<'a> {
    pub model: Model,
    design: &'a Matrix,
    offsets: &'a [f64],
    /// The spread that doubles the variance of a typical read's count.
    unit: f64,
    /// The least and the most of the last two parameters.
    bounds: [(f64, f64); 2],
    job: &'a Job,
}

/// The likelihood at one value of the parameters. Predictors and cells are in the order of [`Observed`].
pub struct Fit {
    parameters: Vec<f64>,
    pub spread: f64,
    pub inflation: f64,
    pub predictors: Vec<f64>,
    pub cells: Vec<Cell>,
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
            Model::PoissonLognormal => (0.02 * unit, 100.0),
            _ => (0.001 * unit, 1e5),
        };
        let inflation = if model == Model::ZeroInflated { (1e-9, 12.0) } else { (0.0, 0.0) };
        Self { model, design, offsets, unit, bounds: [((least + unit).ln(), (most + unit).ln()), inflation], job }
    }

    /// The best of a few starts.
    pub fn fit(&self, observed: &Observed) -> Result<Fit> {
        let width = self.design.width();
        let zero_share = observed.zeros as f64 / self.offsets.len() as f64;
        let shares = (observed.samples.iter().zip(&observed.counts)).map(|(&at, count)| count / self.offsets[at].exp());
        let ln_mean = (shares.sum::<f64>() / self.offsets.len() as f64).ln();
        let starts: &[(f64, f64)] = match self.model {
            Model::ZeroInflated => &[(1.0, 0.0), (1.0, 0.5 * zero_share), (0.3, zero_share)],
            _ => &[(1.0, 0.0)],
        };
        let climb = |&(spread, inflation): &(f64, f64)| {
            let mut start = vec![0.0; width + 2];
            (start[width], start[width + 1]) = ((spread + self.unit).ln(), -(-inflation).ln_1p());
            start[0] = ln_mean + start[width + 1];
            self.climb(observed, start, TOLERANCES.0)
        };
        starts[1..].iter().try_fold(climb(&starts[0])?, |best, start| {
            climb(start).map(|fit| if fit.objective > best.objective { fit } else { best })
        })
    }

    /// The fit to counts that were simulated from `truth`.
    pub fn refit(&self, simulated: &Observed, truth: &Fit) -> Result<Fit> {
        self.climb(simulated, truth.parameters.clone(), TOLERANCES.1)
    }

    fn climb(&self, observed: &Observed, start: Vec<f64>, tolerance: f64) -> Result<Fit> {
        let (mut best, mut damping) = (self.evaluate(observed, start), 0.0f64);
        for _ in 0..MOST_STEPS {
            self.job.check()?;
            let mut step = self.step(&best, damping);
            // A Hessian that is not negative definite shows as an enormous step.
            if step.iter().all(|part| part.abs() < 1e3) {
                if dot(&step, &best.gradient) < 2.0 * tolerance {
                    break;
                }
                let longest = step.iter().fold(LONGEST_STEP, |longest, part| longest.max(part.abs()));
                step.iter_mut()
                    .zip(&best.parameters)
                    .for_each(|(part, at)| *part = at + *part * LONGEST_STEP / longest);
                let tried = self.evaluate(observed, step);
                if tried.objective > best.objective {
                    (best, damping) = (tried, damping / 5.0);
                    continue;
                }
            }
            damping = (4.0 * damping).max(0.05 + 0.2 * best.gradient[0].abs());
        }
        Ok(best)
    }

    /// The damped Newton step. A parameter that it would take out through its bound is held there.
    fn step(&self, at: &Fit, damping: f64) -> Vec<f64> {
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
            match (0..2)
                .find(|&index| !held[index] && step[width + index].abs() < 1e3 && leaves(index, step[width + index]))
            {
                Some(index) => held[index] = true,
                None => return step,
            }
        }
    }

    /// The commonest designs get copies of the code whose inner loops are unrolled.
    fn evaluate(&self, observed: &Observed, parameters: Vec<f64>) -> Fit {
        match self.design.width() {
            1 => self.evaluate_at_width(observed, parameters, 1),
            2 => self.evaluate_at_width(observed, parameters, 2),
            width => self.evaluate_at_width(observed, parameters, width),
        }
    }

    #[inline(always)]
    fn evaluate_at_width(&self, observed: &Observed, mut parameters: Vec<f64>, width: usize) -> Fit {
        let size = width + 2;
        for (value, (least, most)) in parameters[width..].iter_mut().zip(self.bounds) {
            *value = value.clamp(least, most);
        }
        let spread = if self.model == Model::Poisson { 0.0 } else { parameters[width].exp() - self.unit };
        let (ln_kept, inflation) = (-parameters[width + 1], -(-parameters[width + 1]).exp_m1());
        let predictor =
            |&sample: &usize| self.offsets[sample] + dot(&self.design.row(sample)[..width], &parameters[..width]);
        let predictors: Vec<f64> = observed.samples.iter().map(predictor).map(|one| one.clamp(-200.0, 60.0)).collect();
        let cells = self.model.cells(observed, &predictors, spread);

        let (mut gradient, mut information) = (vec![0.0; size], vec![0.0; size * size]);
        let (coefficient_rows, last_rows) = information.split_at_mut(width * size);
        let (spread_row, inflation_row) = last_rows.split_at_mut(size);
        let mut log_likelihood = 0.0;
        for (at, (&sample, &plain)) in observed.samples.iter().zip(&cells).enumerate() {
            let row = &self.design.row(sample)[..width];
            let mut cell = Cell { value: plain.value + ln_kept, ..plain };
            if inflation > 0.0 && at < observed.zeros {
                let sampled = cell.value.exp();
                let chance = inflation + sampled;
                let (share, per) = (sampled / chance, 1.0 / chance);
                cell = inflated(plain, chance, share);
                gradient[width + 1] += per - 1.0;
                add_scaled(inflation_row, share * per * plain.by_predictor, row);
                inflation_row[width] += share * per * plain.by_spread;
                inflation_row[width + 1] += per * (per - 1.0);
            } else {
                gradient[width + 1] -= 1.0;
            }
            log_likelihood += cell.value;
            gradient[width] += cell.by_spread;
            spread_row[width] -= cell.by_spread_twice;
            for (i, &value) in row.iter().enumerate() {
                gradient[i] += cell.by_predictor * value;
                spread_row[i] -= cell.by_both * value;
                add_scaled(&mut coefficient_rows[i * size..=i * size + i], -cell.by_predictor_twice * value, row);
            }
        }

        // From the log of the spread to its parameter.
        let stretch = if spread > 0.0 { 1.0 + self.unit / spread } else { 0.0 };
        spread_row[..width].iter_mut().for_each(|entry| *entry *= stretch);
        spread_row[width] = stretch * (stretch * spread_row[width] + (stretch - 1.0) * gradient[width]);
        inflation_row[width] *= stretch;
        gradient[width] *= stretch;

        let mut objective = log_likelihood;
        for i in 1..width {
            objective -= 0.5 * RIDGE * parameters[i].powi(2);
            gradient[i] -= RIDGE * parameters[i];
            information[i * size + i] += RIDGE;
        }
        Fit { parameters, spread, inflation, predictors, cells, log_likelihood, objective, gradient, information }
    }
}

/// A zero that has this `chance` in all, of which `share` is that of the plain cell.
fn inflated(plain: Cell, chance: f64, share: f64) -> Cell {
    let (by_predictor, by_spread, rest) = (plain.by_predictor, plain.by_spread, 1.0 - share);
    Cell {
        value: chance.ln(),
        by_predictor: share * by_predictor,
        by_spread: share * by_spread,
        by_predictor_twice: share * (plain.by_predictor_twice + rest * by_predictor * by_predictor),
        by_both: share * (plain.by_both + rest * by_predictor * by_spread),
        by_spread_twice: share * (plain.by_spread_twice + rest * by_spread * by_spread),
    }
}
