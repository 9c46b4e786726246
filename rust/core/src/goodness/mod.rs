//! Whether each feature's counts could come from a count model, by simulating from its fit and fitting again.
//!
//! The statistic has two parts, each with a mean of about 1 when nothing is fitted: the squared standardised number
//! of zeros, and the Anderson-Darling distance from uniform of the positive counts' randomised quantiles, given that
//! they are positive. Left among the zeros of a sparse feature, its few positive counts would hardly register.

mod cells;
mod fit;
mod lognormal;

use rand::RngExt;
use rand_distr::{Distribution, Exp1, Gamma, Poisson, StandardNormal};

use self::cells::Observed;
use self::fit::{Fit, Regression};
use crate::counts::MAX_COUNT;
use crate::error::require;
use crate::gamma::ln;
use crate::random::{Purpose, Stream, stream};
use crate::{Counts, Job, Matrix, Result};

/// The fewest positive counts of a tested feature, and so of a simulation.
pub const FEWEST_POSITIVE: usize = 2;
const MOST_REDRAWS: usize = 100;

/// A distribution of counts around a log-linear predictor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Model {
    /// Sampling noise alone.
    Poisson,
    /// Poisson with a gamma-distributed mean.
    NegativeBinomial,
    /// Zero with one probability in all samples, and otherwise negative binomial.
    ZeroInflated,
    /// Poisson with a lognormal mean.
    PoissonLognormal,
}

/// What to test, and for how long.
#[derive(Debug, Clone, Copy)]
pub struct Settings<'a> {
    /// One row for each sample. The first column is all ones, and the others are centred and of unit scale.
    pub design: &'a Matrix,
    /// Each sample's log size.
    pub offsets: &'a [f64],
    /// The models to test.
    pub models: &'a [Model],
    /// The most simulations of one test.
    pub simulations: usize,
    /// A test ends once this many simulations are as extreme as the data (Besag and Clifford).
    pub enough: usize,
    /// The seed of the random numbers.
    pub seed: u64,
    /// The number of the table's first row, if it is a piece of a larger one.
    pub first_row: usize,
}

/// One model's fit to one feature.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Goodness {
    /// The maximum of the log likelihood.
    pub log_likelihood: f64,
    /// The variance of the gamma factor, or of the log mean.
    pub spread: f64,
    /// The probability of an added zero.
    pub inflation: f64,
    /// The number of zeros that the fit expects.
    pub expected_zeros: f64,
    /// The distance between the counts and the fit.
    pub statistic: f64,
    /// The p-value of that distance.
    pub p_value: f64,
    /// The p-value of an excess of zeros.
    pub p_zeros: f64,
    /// The simulations that were run.
    pub simulations: usize,
}

/// Tests each model on each row, in that order: all models of the first row come first.
pub fn test(counts: &Counts, settings: &Settings, job: &Job) -> Result<Vec<Goodness>> {
    let Settings { design, offsets, models, .. } = *settings;
    require(design.height() == counts.width() && offsets.len() == counts.width(), "each sample needs a design row")?;
    require(offsets.iter().all(|offset| offset.is_finite()), "the offsets must be finite")?;
    require(settings.enough > 0, "a test needs at least one extreme simulation to end")?;
    job.stage("simulating", counts.height() * models.len(), |item| {
        let (row, model) = (item / models.len(), models[item % models.len()]);
        let mut dense = vec![0.0; counts.width()];
        counts.row(row).for_each(|(sample, count)| dense[sample] = count);
        let observed = Observed::new(&dense);
        require(observed.positives().len() >= FEWEST_POSITIVE, "a tested feature needs two positive counts")?;
        let random = stream(settings.seed, Purpose::Goodness, 4 * (settings.first_row + row) + model as usize);
        test_one(&Regression::new(model, design, offsets, &observed, job), &observed, settings, random)
    })
}

fn test_one(regression: &Regression, observed: &Observed, settings: &Settings, mut random: Stream) -> Result<Goodness> {
    let fit = regression.fit(observed)?;
    let misfit = Misfit::of(regression.model, observed, &fit, &mut random);
    let spread = unbiased_spread(regression, observed, &fit, &mut random)?;
    let simulator = Simulator::new(regression.model, observed, &fit, spread);
    let mut overall = Tally::new(misfit.statistic, settings.enough);
    // There is no excess to test without zeros, nor in the model that fits their number.
    let has_excess = observed.zeros > 0 && regression.model != Model::ZeroInflated;
    let mut zeros = Tally::new(misfit.excess_zeros, if has_excess { settings.enough } else { 0 });
    let mut simulations = 0;
    while simulations < settings.simulations && !(overall.is_done() && zeros.is_done()) {
        let simulated = simulator.draw(&mut random);
        let refit = regression.refit(&simulated, &fit)?;
        let misfit = Misfit::of(regression.model, &simulated, &refit, &mut random);
        overall.add(misfit.statistic);
        zeros.add(misfit.excess_zeros);
        simulations += 1;
    }
    Ok(Goodness {
        log_likelihood: fit.log_likelihood,
        spread: fit.spread,
        inflation: fit.inflation,
        expected_zeros: misfit.expected_zeros,
        statistic: misfit.statistic,
        p_value: overall.p_value(),
        p_zeros: zeros.p_value(),
        simulations,
    })
}

/// A fit to few counts underestimates their spread, and simulations from it would make the test timid. A few
/// refits show by how much.
fn unbiased_spread(regression: &Regression, observed: &Observed, fit: &Fit, random: &mut Stream) -> Result<f64> {
    const PILOTS: usize = 12;
    if regression.model == Model::Poisson {
        return Ok(fit.spread);
    }
    let simulator = Simulator::new(regression.model, observed, fit, fit.spread);
    let refits = (0..PILOTS).map(|_| Ok(regression.refit(&simulator.draw(random), fit)?.spread));
    let mean = refits.sum::<Result<f64>>()? / PILOTS as f64;
    Ok(fit.spread * (fit.spread / mean.max(1e-300)).clamp(1.0, 2.0))
}

/// A sequential Monte Carlo test.
struct Tally {
    observed: f64,
    enough: usize,
    extreme: usize,
    seen: usize,
}

impl Tally {
    fn new(observed: f64, enough: usize) -> Self {
        Self { observed, enough, extreme: 0, seen: 0 }
    }

    fn is_done(&self) -> bool {
        self.extreme >= self.enough
    }

    fn add(&mut self, simulated: f64) {
        if !self.is_done() {
            self.seen += 1;
            // Ties count, within the precision of a refit.
            self.extreme += usize::from(simulated >= self.observed - 1e-6);
        }
    }

    fn p_value(&self) -> f64 {
        let own = usize::from(!self.is_done() || self.seen == 0);
        (self.extreme + own) as f64 / (self.seen + own) as f64
    }
}

/// How far counts are from their fit.
struct Misfit {
    statistic: f64,
    expected_zeros: f64,
    excess_zeros: f64,
}

impl Misfit {
    fn of(model: Model, observed: &Observed, fit: &Fit, random: &mut Stream) -> Self {
        const TINY: f64 = 1e-10;
        let (zero_cells, positive_cells) = fit.cells.split_at(observed.zeros);
        let predictors = &fit.predictors[observed.zeros..];
        let none = model.zero_chances(predictors, fit.spread);
        let (mut expected_zeros, mut variance) = (0.0, TINY);
        for chance in zero_cells.iter().map(|cell| cell.value.exp()).chain(none.iter().copied()) {
            let chance = (fit.inflation + (1.0 - fit.inflation) * chance).min(1.0);
            expected_zeros += chance;
            variance += chance * (1.0 - chance);
        }
        let surplus = observed.zeros as f64 - expected_zeros;
        // Half a zero of slack keeps one unlikely zero from being a rejection on a fit's noise.
        let excess_zeros = surplus / (variance + 0.25).sqrt();

        let mut tails = model.upper_tails(observed.positives(), predictors, fit.spread, positive_cells, &none);
        for ((tail, cell), none) in tails.iter_mut().zip(positive_cells).zip(&none) {
            let randomised = *tail - random.random::<f64>() * cell.value.exp();
            *tail = (randomised / (1.0 - none).max(*tail).max(f64::MIN_POSITIVE)).clamp(TINY, 1.0 - TINY);
        }
        Self { statistic: anderson_darling(&mut tails) + excess_zeros.powi(2), expected_zeros, excess_zeros }
    }
}

fn anderson_darling(uniforms: &mut [f64]) -> f64 {
    uniforms.sort_unstable_by_key(|uniform| uniform.to_bits());
    let pairs = uniforms.iter().zip(uniforms.iter().rev()).enumerate();
    let sum: f64 = pairs.map(|(rank, (low, high))| (2 * rank + 1) as f64 * ln(low * (1.0 - high))).sum();
    -(uniforms.len() as f64) - sum / uniforms.len().max(1) as f64
}

/// Draws a feature's counts from its fit.
struct Simulator {
    scales: Vec<f64>,
    factor: Factor,
    inflation: f64,
}

enum Factor {
    One,
    Gamma(Gamma<f64>),
    Lognormal(f64),
}

impl Simulator {
    fn new(model: Model, observed: &Observed, fit: &Fit, spread: f64) -> Self {
        let mut scales = vec![0.0; fit.predictors.len()];
        observed.samples.iter().zip(&fit.predictors).for_each(|(&sample, predictor)| scales[sample] = predictor.exp());
        let factor = match model {
            Model::Poisson => Factor::One,
            Model::PoissonLognormal => Factor::Lognormal(spread.sqrt()),
            _ => Gamma::new(1.0 / spread, spread).map_or(Factor::One, Factor::Gamma),
        };
        Self { scales, factor, inflation: fit.inflation }
    }

    /// The data had to have positive counts to be tested, and so do the simulations.
    fn draw(&self, random: &mut Stream) -> Observed {
        let mut counts = vec![0.0; self.scales.len()];
        for _ in 0..MOST_REDRAWS {
            counts.iter_mut().zip(&self.scales).for_each(|(count, &scale)| *count = self.count(scale, random));
            if counts.iter().filter(|&&count| count > 0.0).count() >= FEWEST_POSITIVE {
                break;
            }
        }
        Observed::new(&counts)
    }

    fn count(&self, scale: f64, random: &mut Stream) -> f64 {
        if self.inflation > 0.0 && random.random::<f64>() < self.inflation {
            return 0.0;
        }
        let factor = match &self.factor {
            Factor::One => 1.0,
            Factor::Gamma(gamma) => gamma.sample(random),
            Factor::Lognormal(sd) => (sd * random.sample::<f64, _>(StandardNormal)).exp(),
        };
        let mean = (scale * factor).min(MAX_COUNT);
        if mean >= 1.0 {
            return Poisson::new(mean).map_or(0.0, |poisson| poisson.sample(random));
        }
        // Most cells of a sparse feature end at the first exponential waiting time, which needs no set-up.
        let (mut left, mut count) = (mean - random.sample::<f64, _>(Exp1), 0.0);
        while left > 0.0 {
            (left, count) = (left - random.sample::<f64, _>(Exp1), count + 1.0);
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_anderson_darling_distance_is_its_integral() {
        let mut uniforms = [0.7, 0.05, 0.31, 0.33];
        let integrand = |u: f64| {
            let below = uniforms.iter().filter(|&&uniform| uniform <= u).count() as f64 / 4.0;
            4.0 * (below - u).powi(2) / (u * (1.0 - u))
        };
        let integral: f64 = (0..100_000).map(|step| integrand((f64::from(step) + 0.5) * 1e-5) * 1e-5).sum();
        assert!((anderson_darling(&mut uniforms) - integral).abs() < 1e-6);
    }

    #[test]
    fn a_sequential_p_value_is_exact_at_each_of_its_values() {
        let mut random = stream(0, Purpose::Goodness, 0);
        let p_values: Vec<f64> = (0..20_000)
            .map(|_| {
                let mut tally = Tally::new(random.random(), 4);
                (0..39).for_each(|_| tally.add(random.random()));
                tally.p_value()
            })
            .collect();
        for level in [0.025, 0.1, 0.2, 0.5, 0.8] {
            let rejected = p_values.iter().filter(|&&p| p <= level + 1e-12).count() as f64 / 20_000.0;
            assert!((rejected - level).abs() < 4.0 * (level * (1.0 - level) / 20_000.0).sqrt(), "{level}");
        }
    }
}
