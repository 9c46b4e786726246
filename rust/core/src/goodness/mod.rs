//! Whether each feature's counts could come from a count model, by simulating from its fit and fitting again.
//!
//! ```text
//! T = (zeros − Σ p_j)² / (Σ p_j (1 − p_j) + ¼) + A²,   p_j = P(y_j = 0) under the fit
//! ```
//!
//! The statistic has two parts, each with a mean of about 1 when nothing is fitted: the squared standardised number
//! of zeros, and the Anderson-Darling distance from uniform of the positive counts' randomised quantiles, given that
//! they are positive. Left among the zeros of a sparse feature, its few positive counts would hardly register.

mod fit;

use rand::RngExt;

use self::fit::{Fit, Regression};
use crate::anderson_darling::anderson_darling;
use crate::error::require;
use crate::families::{
    CountDistribution, MixingDistribution, NegativeBinomial, Observed, Poisson, PoissonLognormal, ZeroInflation,
};
use crate::random::{Purpose, Stream, variant_stream};
use crate::{Counts, Job, Matrix, Result};

/// The fewest positive counts of a tested feature, and so of a simulation.
pub const FEWEST_POSITIVE: usize = 2;
/// A simulation with fewer is drawn again, at most this often. A judgement.
const MOST_REDRAWS: usize = 100;
/// The refits that measure the bias of a dispersion, and the largest correction that they may make. Both are
/// judgements.
const PILOTS: usize = 12;
const LARGEST_CORRECTION: f64 = 2.0;
/// Statistics this close are tied. A judgement of the precision of a refit.
const TIE: f64 = 1e-6;
/// Added to the variance of the number of zeros. Half a zero of slack keeps one unlikely zero from being a rejection
/// on a fit's noise. A judgement.
const ZERO_SLACK: f64 = 0.5 * 0.5;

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
    pub dispersion: f64,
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
        let random = variant_stream(settings.seed, Purpose::Goodness, settings.first_row + row, model as u8);
        let test = match model {
            Model::Poisson => test_one::<Poisson>,
            Model::NegativeBinomial | Model::ZeroInflated => test_one::<NegativeBinomial>,
            Model::PoissonLognormal => test_one::<PoissonLognormal>,
        };
        test(&Regression::new(model, design, offsets, &observed, job), &observed, settings, random)
    })
}

fn test_one<D: CountDistribution>(
    regression: &Regression,
    observed: &Observed,
    settings: &Settings,
    mut random: Stream,
) -> Result<Goodness> {
    let fit = regression.fit::<D>(observed)?;
    let misfit = Misfit::of(observed, &fit, &mut random);
    let dispersion = unbiased_dispersion(regression, observed, &fit, &mut random)?;
    let simulator = Simulator::new(observed, &fit, dispersion);
    let mut overall = Tally::new(misfit.statistic, settings.enough);
    // There is no excess to test without zeros, nor in the model that fits their number.
    let has_excess = observed.zeros > 0 && regression.model != Model::ZeroInflated;
    let mut zeros = Tally::new(misfit.excess_zeros, if has_excess { settings.enough } else { 0 });
    let mut simulations = 0;
    while simulations < settings.simulations && !(overall.is_done() && zeros.is_done()) {
        let simulated = simulator.draw(&mut random);
        let refit = regression.refit(&simulated, &fit)?;
        let misfit = Misfit::of(&simulated, &refit, &mut random);
        overall.add(misfit.statistic);
        zeros.add(misfit.excess_zeros);
        simulations += 1;
    }
    Ok(Goodness {
        log_likelihood: fit.log_likelihood,
        dispersion: fit.dispersion,
        inflation: fit.inflation.probability,
        expected_zeros: misfit.expected_zeros,
        statistic: misfit.statistic,
        p_value: overall.p_value(),
        p_zeros: zeros.p_value(),
        simulations,
    })
}

/// A fit to few counts underestimates their dispersion, and simulations from it would make the test conservative. A
/// few refits show by how much.
fn unbiased_dispersion<D: CountDistribution>(
    regression: &Regression,
    observed: &Observed,
    fit: &Fit<D>,
    random: &mut Stream,
) -> Result<f64> {
    if regression.model == Model::Poisson {
        return Ok(fit.dispersion);
    }
    let simulator = Simulator::new(observed, fit, fit.dispersion);
    let refits = (0..PILOTS).map(|_| Ok(regression.refit(&simulator.draw(random), fit)?.dispersion));
    let mean = refits.sum::<Result<f64>>()? / PILOTS as f64;
    Ok(fit.dispersion * (fit.dispersion / mean.max(1e-300)).clamp(1.0, LARGEST_CORRECTION))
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
            self.extreme += usize::from(simulated >= self.observed - TIE);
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
    fn of<D: CountDistribution>(observed: &Observed, fit: &Fit<D>, random: &mut Stream) -> Self {
        const TINY: f64 = 1e-10;
        let (zeros, positives) = fit.ln_probabilities.split_at(observed.zeros);
        let predictors = &fit.predictors[observed.zeros..];
        let of_zero = fit.distribution.zero_probabilities(predictors);
        let (mut expected_zeros, mut variance) = (0.0, TINY);
        for uninflated in zeros.iter().map(|zero| zero.value.exp()).chain(of_zero.iter().copied()) {
            let probability = fit.inflation.zero_probability(uninflated);
            expected_zeros += probability;
            variance += probability * (1.0 - probability);
        }
        let excess_zeros = (observed.zeros as f64 - expected_zeros) / (variance + ZERO_SLACK).sqrt();

        let mut tails = fit.distribution.upper_tails(observed.positives(), predictors, positives, &of_zero);
        for ((tail, own), of_zero) in tails.iter_mut().zip(positives).zip(&of_zero) {
            let randomised = *tail - random.random::<f64>() * own.value.exp();
            *tail = (randomised / (1.0 - of_zero).max(*tail).max(f64::MIN_POSITIVE)).clamp(TINY, 1.0 - TINY);
        }
        Self { statistic: anderson_darling(&mut tails) + excess_zeros.powi(2), expected_zeros, excess_zeros }
    }
}

/// Draws a feature's counts from its fit.
struct Simulator {
    scales: Vec<f64>,
    mixing: MixingDistribution,
    inflation: ZeroInflation,
}

impl Simulator {
    fn new<D: CountDistribution>(observed: &Observed, fit: &Fit<D>, dispersion: f64) -> Self {
        let mut scales = vec![0.0; fit.predictors.len()];
        observed.samples.iter().zip(&fit.predictors).for_each(|(&sample, predictor)| scales[sample] = predictor.exp());
        Self { scales, mixing: D::with_dispersion(dispersion).mixing(), inflation: fit.inflation }
    }

    /// The data had to have positive counts to be tested, and so do the simulations.
    fn draw(&self, random: &mut Stream) -> Observed {
        let mut counts = vec![0.0; self.scales.len()];
        for _ in 0..MOST_REDRAWS {
            for (count, &scale) in counts.iter_mut().zip(&self.scales) {
                *count = if self.inflation.draw(random) { 0.0 } else { self.mixing.count(scale, random) };
            }
            if counts.iter().filter(|&&count| count > 0.0).count() >= FEWEST_POSITIVE {
                break;
            }
        }
        Observed::new(&counts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::stream;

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
