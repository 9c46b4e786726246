//! Running one feature's chains until they are precise, and summarising them.

use fearless_simd_macros::simd;

use super::feature_posterior::FeaturePosterior;
use super::laplace::Hypothesis;
use super::sampler::Sampler;
use crate::centring::Shift;
use crate::diagnostics::{Mixing, Ranked, unranked_ess};
use crate::linalg::dot as dot_product;
use crate::random::LaneRandom;
use crate::simd::*;
use crate::{Matrix, Result};

/// The limit that Vehtari et al. (2021) recommend.
const HIGHEST_R_HAT: f64 = 1.01;

// The constants below are all judgements.

/// Above this two-sided p-value the draws give it well enough; below, the tail is integrated.
const INTEGRATE_BELOW: f64 = 0.25;
/// The chains give up at this many draws for each effective one that was asked for.
const PATIENCE: f64 = 40.0;
/// The fewest draws of a chain.
const SHORTEST: usize = 16;
/// The variance needs an effective sample size of one in this many of the contrasts'.
const VARIANCE_DISCOUNT: f64 = 3.0;
/// The ESS without ranks must pass its target by this factor before ranks are worth computing.
const UNRANKED_MARGIN: f64 = 1.03;
/// A run that falls short grows by this factor more than it lacks, and at most doubles.
const GROWTH_MARGIN: f64 = 1.05;

/// One contrast of one feature, on the natural log scale.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Effect {
    /// The posterior mean.
    pub mean: f64,
    /// The posterior standard deviation.
    pub sd: f64,
    /// The lower end of the central 95% interval.
    pub lower: f64,
    /// Its upper end.
    pub upper: f64,
    /// The log of twice the probability of the less likely sign.
    pub ln_p_value: f64,
    /// How well the chains mixed.
    pub mixing: Mixing,
}

/// Linear functions of the coefficients, with the common shift of each.
pub struct Contrasts {
    rows: Matrix,
    shifts: Vec<f64>,
    covariance: Matrix,
}

impl Contrasts {
    pub fn new(rows: Matrix, shift: &Shift) -> Self {
        let (shifts, covariance) = shift.of(&rows);
        Self { rows, shifts, covariance }
    }

    /// The same contrasts with no shift.
    pub fn uncentred(&self) -> Self {
        Self::new(self.rows.clone(), &Shift::none(self.rows.width()))
    }

    /// Whether the shift, or its error, changes these contrasts.
    pub fn are_centred(&self) -> bool {
        self.shifts.iter().chain(self.covariance.rows().flatten()).any(|&value| value != 0.0)
    }

    /// Each row on its own.
    pub fn each(rows: &Matrix, shift: &Shift) -> Vec<Self> {
        rows.rows().map(|row| Self::new(Matrix::from_fn(1, row.len(), |_, k| row[k]), shift)).collect()
    }

    /// That the contrasts equal their shifts, for coefficients measured from `anchor`.
    pub fn null(&self, anchor: &[f64]) -> Hypothesis<'_> {
        let target = self.rows.rows().zip(&self.shifts).map(|(row, shift)| shift - dot_product(row, anchor));
        Hypothesis { rows: &self.rows, target: target.collect(), covariance: &self.covariance }
    }
}

/// One feature's draws of some contrasts and of its log variance, chains interleaved.
pub struct Draws<'a, S: Simd> {
    sampler: Sampler<'a, S>,
    place_of_ln_ratio: Option<usize>,
    contrasts: &'a [Contrasts],
    /// Measured from the feature's anchor.
    pub of_contrasts: Vec<Vec<f32>>,
    pub of_ln_variance: Vec<f32>,
    /// With units, the log of the variance between them over that within them.
    pub of_ln_ratio: Vec<f32>,
    /// Each chain's sum of each coefficient.
    sums: Vec<Lanes<S>>,
}

impl<'a, S: Simd> Draws<'a, S> {
    #[simd]
    pub fn new(
        simd: S,
        posterior: &'a dyn FeaturePosterior<S>,
        contrasts: &'a [Contrasts],
        random: LaneRandom<S>,
    ) -> Result<Self> {
        let coordinates = posterior.coordinates(simd)?;
        let place_of_ln_ratio = coordinates.place_of_ln_ratio();
        let (sampler, of_contrasts) = (Sampler::new(simd, coordinates, random)?, vec![Vec::new(); contrasts.len()]);
        let sums = vec![splat(simd, 0.0); contrasts[0].rows.width()];
        Ok(Self {
            sampler,
            place_of_ln_ratio,
            contrasts,
            of_contrasts,
            of_ln_variance: Vec::new(),
            of_ln_ratio: Vec::new(),
            sums,
        })
    }

    /// The draws in each chain.
    pub fn length(&self) -> usize {
        self.of_ln_variance.len() / LANES
    }

    /// The coefficients' means, for draws measured from `anchor`.
    #[inline(always)]
    pub fn means(&self, anchor: &[f64]) -> Vec<f64> {
        let total = |sums: &Lanes<S>| sums.to_array().into_iter().map(f64::from).sum::<f64>();
        let draws = self.of_ln_variance.len() as f64;
        self.sums.iter().zip(anchor).map(|(sums, anchor)| anchor + total(sums) / draws).collect()
    }

    /// Runs on until each chain has `length` draws.
    #[simd]
    pub fn extend(&mut self, simd: S, length: usize) -> Result<()> {
        let more = length.saturating_sub(self.length());
        self.of_contrasts.iter_mut().chain([&mut self.of_ln_variance]).for_each(|draws| draws.reserve(more * LANES));
        for _ in 0..more {
            self.sampler.advance(simd)?;
            let (ln_variance, coefficients) = self.sampler.state.parameters.split_last().expect("there is a variance");
            self.of_ln_variance.extend_from_slice(ln_variance.as_slice());
            if let Some(place) = self.place_of_ln_ratio {
                self.of_ln_ratio.extend_from_slice(coefficients[place].as_slice());
            }
            for (sum, &coefficient) in self.sums.iter_mut().zip(coefficients) {
                *sum += coefficient;
            }
            for (draws, contrast) in self.of_contrasts.iter_mut().zip(self.contrasts) {
                let mut value = splat(simd, 0.0);
                for (coefficient, &weight) in coefficients.iter().zip(contrast.rows.row(0)) {
                    value = coefficient.mul_add(weight as f32, value);
                }
                draws.extend_from_slice(value.as_slice());
            }
        }
        Ok(())
    }

    #[simd]
    pub fn rank(&self, simd: S) -> Vec<Ranked> {
        self.of_contrasts.iter().map(|draws| Ranked::new(simd, draws, LANES)).collect()
    }

    /// Runs until the variance has half this effective sample size and an R-hat of at most 1.02, or patience runs out.
    #[simd]
    pub fn run_for_variance(&mut self, simd: S, ess: f64) -> Result<Ranked> {
        let mut length = SHORTEST.max((ess / LANES as f64) as usize).next_multiple_of(2);
        loop {
            self.extend(simd, length)?;
            let ranked = Ranked::new(simd, &self.of_ln_variance, LANES);
            let mixed = ranked.mixing.ess >= ess / 2.0 && ranked.mixing.r_hat <= 2.0 * HIGHEST_R_HAT - 1.0;
            if mixed || (length * LANES) as f64 >= PATIENCE * ess {
                return Ok(ranked);
            }
            length *= 2;
        }
    }

    /// Runs until every contrast has this effective sample size and a good R-hat, or patience runs out.
    #[simd]
    pub fn run_until(&mut self, simd: S, ess: f64) -> Result<Vec<Ranked>> {
        let even = |length: f64| ((length / 2.0).ceil() as usize * 2).max(SHORTEST);
        let longest = even(PATIENCE * ess / LANES as f64);
        let mut length = even(ess / LANES as f64);
        loop {
            self.extend(simd, length)?;
            let quick = self.of_contrasts.iter().map(|draws| unranked_ess(simd, draws, LANES));
            let mut shortfall = UNRANKED_MARGIN * ess
                / quick.fold(VARIANCE_DISCOUNT * unranked_ess(simd, &self.of_ln_variance, LANES), f64::min);
            if shortfall <= 1.0 || length == longest {
                let ranked = self.rank(simd);
                let lack = |mixing: Mixing| (ess / mixing.ess).max((mixing.r_hat - 1.0) / (HIGHEST_R_HAT - 1.0));
                shortfall = ranked.iter().map(|ranked| lack(ranked.mixing)).fold(0.0, f64::max);
                if shortfall <= 1.0 || length == longest {
                    return Ok(ranked);
                }
            }
            length = even(length as f64 * (GROWTH_MARGIN * shortfall).min(2.0)).min(longest);
        }
    }
}

/// The median of some draws, if there are any.
pub fn median(draws: &mut [f32]) -> Option<f64> {
    let middle = draws.len() / 2;
    (!draws.is_empty()).then(|| f64::from(*draws.select_nth_unstable_by(middle, f32::total_cmp).1))
}

/// Summarises the draws of one contrast. The error of the common shift widens them about their mean.
/// A tail that is only approximate is scaled to agree with the draws where they stop counting.
#[simd]
pub fn effect<S: Simd>(
    simd: S,
    posterior: &dyn FeaturePosterior<S>,
    null: &Hypothesis,
    ranked: &Ranked,
) -> Result<Effect> {
    let (target, count) = (null.target[0], ranked.sorted.len() as f64);
    let (mean, variance) = moments(simd, &ranked.sorted);
    let sd = (variance + null.covariance.row(0)[0]).sqrt();
    let widening = if variance > 0.0 { sd / variance.sqrt() } else { 1.0 };
    let threshold = (mean + (target - mean) / widening) as f32;
    let below = ranked.sorted.partition_point(|&draw| draw < threshold) as f64 / count;
    let counted = 2.0 * below.min(1.0 - below);
    let widened = |probability: f64| mean + widening * (ranked.quantile(probability) - mean);
    let side = if below < 0.5 { 1.0 } else { -1.0 };
    let ln_p_value = if counted > INTEGRATE_BELOW {
        counted.ln()
    } else if posterior.has_exact_tails() {
        (2f64.ln() + posterior.ln_tail(simd, null, side)?).min(0.0)
    } else {
        let landmark = Hypothesis { target: vec![widened(0.5 - side * (1.0 - INTEGRATE_BELOW) / 2.0)], ..*null };
        (INTEGRATE_BELOW.ln() + posterior.ln_tail(simd, null, side)? - posterior.ln_tail(simd, &landmark, side)?)
            .min(0.0)
    };
    let [lower, upper] = [0.025, 0.975].map(|probability| widened(probability) - target);
    Ok(Effect { mean: mean - target, sd, lower, upper, ln_p_value, mixing: ranked.mixing })
}

/// The mean and the variance of a whole number of steps of all chains.
#[inline(always)]
fn moments<S: Simd>(simd: S, sorted: &[f32]) -> (f64, f64) {
    let (middle, count) = (sorted[sorted.len() / 2], sorted.len() as f64);
    let (mut sum, mut squares) = (Wide::splat(simd, 0.0), Wide::splat(simd, 0.0));
    for chunk in sorted.as_chunks::<LANES>().0 {
        let deviation = Wide::widen(Lanes::load_array_ref(simd, chunk) - middle);
        sum += deviation;
        squares = deviation.mul_add(deviation, squares);
    }
    let [sum, squares] = [sum, squares].map(|lanes| lanes.to_array().iter().sum::<f64>());
    (f64::from(middle) + sum / count, (squares - sum * sum / count) / (count - 1.0))
}
