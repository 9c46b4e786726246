//! Bayesian differential abundance under the Poisson-lognormal model of Jonsson et al. (2017).
//!
//! ```text
//! y_ij ~ Poisson(exp(z_ij + offset_j)),   z_ij ~ N(x_jᵀ β_i, σ_i²),   β_i ~ N(0, I)
//! ```
//!
//! The latent `z` are integrated out cell by cell, so a feature has only its coefficients and one variance
//! left to sample. The SIMD lanes hold sixteen points of one feature's posterior (chains, variances or
//! importance draws), and the threads divide the features. Samples that share a unit also share a normal
//! intercept, which is sampled with the coefficients.
//!
//! ```
//! use polyurn_core::poisson_lognormal::{Model, Posterior, RunLength, VariancePrior};
//! use polyurn_core::{Counts, Job, Matrix};
//!
//! // One feature in 3 + 3 samples. Scaling the design by 10 gives each coefficient a prior sd of 10.
//! let counts = Counts::new(&[0, 6], &[0, 1, 2, 3, 4, 5], &[12.0, 9.0, 15.0, 110.0, 95.0, 131.0], 6)?;
//! let design = Matrix::new([[10.0, -5.0].repeat(3), [10.0, 5.0].repeat(3)].concat(), 2)?;
//! let (offsets, prior) = (vec![0.0; 6], VariancePrior::Flat);
//! let model = Model { design, offsets, prior, presence_factor: true, units: vec![], centring: None };
//! let job = Job::new(1)?;
//! let difference = Matrix::new(vec![0.0, 10.0], 2)?;
//! let fits = Posterior::new(counts, &model, 0, &job)?.summarise(&difference, &[], RunLength::Ess(1000.0))?;
//! assert!((fits[0].effects[0].mean - 2.25).abs() < 0.1);
//! # Ok::<(), polyurn_core::Error>(())
//! ```

mod axis;
mod curve;
mod feature;
mod feature_posterior;
mod hierarchy;
mod hyper_sampler;
mod laplace;
mod marginal;
mod nested;
mod overdispersion;
mod plain;
mod presence;
mod sampler;
mod summary;
mod variance_prior;
mod variances;
mod warp;

use fearless_simd_macros::simd;
use feature::{Feature, Shared};
use feature_posterior::FeaturePosterior;
pub use hierarchy::Hyperparameter;
use nested::Units;
pub use overdispersion::{FamilyFit, VarianceSummary};
use plain::PlainPosterior;
pub use summary::Effect;
use summary::{Contrasts, Draws, effect, median};
pub use variance_prior::{Family, VariancePrior};
use variances::Variances;

use crate::centring::{Centring, Shift};
use crate::error::require;
use crate::random::{LaneRandom, Purpose, stream};
use crate::residuals::Residuals;
use crate::simd::*;
use crate::{Counts, Job, Matrix, Result};

/// The number of chains of each feature.
pub const CHAINS: usize = LANES;

/// Everything about the model but the counts.
#[derive(Debug, Clone)]
pub struct Model {
    /// One row for each sample, scaled so that the coefficients' prior is the standard normal.
    pub design: Matrix,
    /// Each sample's log size factor.
    pub offsets: Vec<f64>,
    /// The model for the variances.
    pub prior: VariancePrior,
    /// Whether the prior is multiplied, for each group, by a power of the probability to see the feature in a
    /// sample. Without that, a wide prior makes rare features look significant.
    pub presence_factor: bool,
    /// Each sample's subject, pair or cage, which gets a random intercept; empty if they are independent.
    pub units: Vec<usize>,
    /// How to find the shift that is taken as no change.
    pub centring: Option<Centring>,
}

/// How long each feature's chains run.
#[derive(Debug, Clone, Copy)]
pub enum RunLength<'a> {
    /// Until every contrast has this effective sample size, and an R-hat of at most 1.01.
    Ess(f64),
    /// For each feature, this even number of draws a chain. An earlier run's lengths repeat its draws.
    Fixed(&'a [usize]),
}

/// What the posterior says about one feature.
#[derive(Debug, Clone, PartialEq)]
pub struct FeatureSummary {
    /// One for each contrast, less any common shift.
    pub effects: Vec<Effect>,
    /// The log p-value of each joint hypothesis, against any common shift.
    pub ln_joint_p_values: Vec<f64>,
    /// The effects with the shift left in.
    pub uncentred_effects: Vec<Effect>,
    /// The log p-value of each joint hypothesis, against zero.
    pub uncentred_ln_joint_p_values: Vec<f64>,
    /// The posterior mean of each coefficient.
    pub coefficients: Vec<f64>,
    /// One for each of [`Posterior::clusters`]; none in the Poisson model.
    pub residuals: Vec<Residuals>,
    /// The posterior median of σ², and with units of the sum of both variances.
    pub variance: f64,
    /// The posterior median of τ² / (σ² + τ²), the intraclass correlation; zero without them.
    pub unit_correlation: f64,
    /// The draws in each chain.
    pub length: usize,
}

/// A fitted hierarchy, from which each feature's posterior can be sampled.
pub struct Posterior<'a> {
    counts: Counts<'a>,
    shared: Shared,
    variances: Variances,
    ln_abundances: Vec<f64>,
    units: Option<Units>,
    shift: Shift,
    seed: u64,
    job: &'a Job,
}

impl<'a> Posterior<'a> {
    /// Samples the hyperparameters and finds the common shift. `counts` has one row for each feature.
    pub fn new(counts: Counts<'a>, model: &Model, seed: u64, job: &'a Job) -> Result<Self> {
        require(counts.height() > 0 && counts.width() > 0, "the table is empty")?;
        require(
            model.design.height() == counts.width() && model.offsets.len() == counts.width(),
            "the design and the offsets need one row for each sample",
        )?;
        require(model.offsets.iter().all(|offset| offset.abs() < 200.0), "log offsets must lie within ±200")?;
        let shared = Shared::new(model, &[]);
        // Mean counts as if every sample had the typical size.
        let typical = model.offsets.iter().sum::<f64>() / counts.width() as f64;
        let scales: Vec<f64> = model.offsets.iter().map(|offset| (typical - offset).exp()).collect();
        let total = |index| counts.row(index).map(|(sample, count)| count * scales[sample]).sum::<f64>();
        let ln_abundances: Vec<f64> = (0..counts.height()).map(|index| total(index).ln_1p()).collect();

        let feature = |index| Feature::new(&shared, job, counts.row(index));
        let variances = Variances::new(model.prior, feature, &ln_abundances, seed, job)?;
        let units =
            (!model.units.is_empty()).then(|| Units::new(&counts, model, &variances, &ln_abundances, seed, job));
        let (units, shift) = (units.transpose()?, Shift::none(model.design.width()));
        let mut posterior = Self { counts, variances, ln_abundances, units, shift, shared, seed, job };
        if let Some(centring) = &model.centring {
            posterior.check(&centring.probes)?;
            let estimates =
                |index| dispatch!(simd => Ok(posterior.of_feature(simd, index)?.estimates(simd, &centring.probes)));
            posterior.shift = centring.shift(&counts, estimates, job)?;
        }
        Ok(posterior)
    }

    /// The sampled parameters of a shared prior.
    pub fn hyperparameters(&self) -> &[Hyperparameter] {
        &self.variances.hyperparameters
    }

    /// The shift of the coefficients that all features share, and that every effect is measured from.
    pub fn shift(&self) -> &Shift {
        &self.shift
    }

    /// Each sample's place among a feature's residuals.
    pub fn clusters(&self) -> Vec<usize> {
        self.units.as_ref().map_or(&self.shared, |units| &units.shared).design.clusters()
    }

    /// Summarises each row of `contrasts`, and tests the rows of each matrix in `joint` together.
    pub fn summarise(&self, contrasts: &Matrix, joint: &[Matrix], length: RunLength) -> Result<Vec<FeatureSummary>> {
        joint.iter().chain([contrasts]).try_for_each(|rows| self.check(rows))?;
        match length {
            RunLength::Ess(ess) => require((1.0..=1e7).contains(&ess), "the ESS must be from 1 to 1e7")?,
            RunLength::Fixed(lengths) => require(
                lengths.len() == self.counts.height() && lengths.iter().all(|&length| length >= 4 && length % 2 == 0),
                "each feature needs an even run length of at least 4",
            )?,
        }
        let contrasts = Contrasts::each(contrasts, &self.shift);
        let joint: Vec<_> = joint.iter().map(|rows| Contrasts::new(rows.clone(), &self.shift)).collect();
        let uncentred: Vec<_> = contrasts.iter().chain(&joint).map(Contrasts::uncentred).collect();
        let questions = [(&contrasts[..], &joint[..]), uncentred.split_at(contrasts.len())];
        let asked = if contrasts.iter().chain(&joint).any(Contrasts::are_centred) { 2 } else { 1 };
        let summary = |index| dispatch!(simd => self.summary(simd, index, &questions[..asked], length));
        self.job.stage("sampling features", self.counts.height(), summary)
    }

    /// For each of `features`, the draws of each contrast less the common shift, then those of σ. Each run
    /// of draws holds the first of all [`CHAINS`], then the second of all, up to `length`.
    pub fn draws(&self, contrasts: &Matrix, features: &[usize], length: usize) -> Result<Vec<Vec<f32>>> {
        self.check(contrasts)?;
        require(length > 0 && features.iter().all(|&index| index < self.counts.height()), "no such draws")?;
        let contrasts = Contrasts::each(contrasts, &self.shift);
        // One error of the shift for each draw, the same in every feature, as the shift itself is.
        let errors = self.shift.errors(length * CHAINS, self.seed);
        let draws = |item: usize| dispatch!(simd => self.draws_of(simd, features[item], &contrasts, &errors));
        self.job.stage("sampling features", features.len(), draws)
    }

    fn check(&self, rows: &Matrix) -> Result<()> {
        require(
            rows.width() == self.shared.design.width()
                && rows.height() > 0
                && rows.rows().all(|row| row.iter().any(|&weight| weight != 0.0)),
            "a contrast needs one weight for each column of the design, and not only zeros",
        )
    }

    #[inline(always)]
    fn random<S: Simd>(&self, simd: S, purpose: Purpose, index: usize) -> LaneRandom<S> {
        LaneRandom::new(simd, stream(self.seed, purpose, index))
    }

    /// One feature's posterior, from the engine that the model needs.
    #[simd]
    fn of_feature<S: Simd>(&self, simd: S, index: usize) -> Result<Box<dyn FeaturePosterior<S> + '_>> {
        let prior = &self.variances.priors[index];
        let feature = |shared| Feature::new(shared, self.job, self.counts.row(index));
        Ok(match &self.units {
            None => {
                let (curve, random) = (&self.variances.curves[index], self.random(simd, Purpose::TailIntegrals, index));
                Box::new(PlainPosterior::new(simd, feature(&self.shared), prior, curve, random)?)
            }
            Some(units) => Box::new(units.posterior(simd, index, feature(&units.shared), prior)?),
        })
    }

    /// `questions` has the contrasts and the joint hypotheses: centred, and then uncentred if that differs.
    #[simd]
    fn summary<S: Simd>(
        &self,
        simd: S,
        index: usize,
        questions: &[(&[Contrasts], &[Contrasts])],
        length: RunLength,
    ) -> Result<FeatureSummary> {
        let posterior = &*self.of_feature(simd, index)?;
        let (anchor, random) = (posterior.anchor(), self.random(simd, Purpose::FeatureChains, index));
        let mut draws = Draws::new(simd, posterior, questions[0].0, random)?;
        let ranked = match length {
            RunLength::Ess(ess) => draws.run_until(simd, ess)?,
            RunLength::Fixed(lengths) => draws.extend(simd, lengths[index]).map(|()| draws.rank(simd))?,
        };
        let mut answers: Vec<(Vec<Effect>, Vec<f64>)> = Vec::with_capacity(questions.len());
        for &(contrasts, joint) in questions {
            let effects =
                contrasts.iter().zip(&ranked).map(|(rows, ranked)| effect(simd, posterior, &rows.null(anchor), ranked));
            let joint = joint.iter().map(|rows| posterior.ln_joint_tail(simd, &rows.null(anchor)));
            answers.push((effects.collect::<Result<_>>()?, joint.collect::<Result<_>>()?));
        }
        let (uncentred_effects, uncentred_ln_joint_p_values) = answers[questions.len() - 1].clone();
        let (effects, ln_joint_p_values) = answers.swap_remove(0);
        let ln_variance = median(&mut draws.of_ln_variance).filter(|_| self.shared.overdispersed);
        Ok(FeatureSummary {
            effects,
            ln_joint_p_values,
            uncentred_effects,
            uncentred_ln_joint_p_values,
            coefficients: draws.means(anchor),
            residuals: posterior.residuals(simd),
            variance: ln_variance.map_or(0.0, f64::exp),
            unit_correlation: median(&mut draws.of_ln_ratio).map_or(0.0, |ln_ratio| 1.0 / (1.0 + (-ln_ratio).exp())),
            length: draws.length(),
        })
    }

    #[simd]
    fn draws_of<S: Simd>(&self, simd: S, index: usize, contrasts: &[Contrasts], errors: &Matrix) -> Result<Vec<f32>> {
        let (length, random) = (errors.height() / CHAINS, self.random(simd, Purpose::FeatureChains, index));
        let posterior = &*self.of_feature(simd, index)?;
        let mut chains = Draws::new(simd, posterior, contrasts, random)?;
        chains.extend(simd, length)?;
        let mut values = Vec::with_capacity((contrasts.len() + 1) * length * CHAINS);
        for (contrast, draws) in contrasts.iter().zip(&chains.of_contrasts) {
            let null = contrast.null(posterior.anchor());
            let errors = errors.times(null.rows.row(0));
            values.extend(
                draws.iter().zip(errors).map(|(&draw, error)| (f64::from(draw) - null.target[0] - error) as f32),
            );
        }
        let sd = |&ln_variance: &f32| if self.shared.overdispersed { (ln_variance / 2.0).exp() } else { 0.0 };
        values.extend(chains.of_ln_variance.iter().map(sd));
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::testing::on_every_level;

    #[test]
    fn every_instruction_set_gives_the_posterior_of_scalar_code() {
        let values = [
            [0.0, 0.0, 0.0, 0.0, 9.0, 14.0, 3.0, 22.0],
            [1.0, 0.0, 2.0, 0.0, 0.0, 1.0, 0.0, 0.0],
            [40.0, 55.0, 31.0, 47.0, 420.0, 380.0, 510.0, 445.0],
            [1e7, 1.1e7, 0.8e7, 0.9e7, 1.2e7, 1.3e7, 1e7, 1.1e7],
        ];
        let columns: Vec<i32> = (0..32).map(|cell| cell % 8).collect();
        let counts = Counts::new(&[0, 8, 16, 24, 32], &columns, values.as_flattened(), 8).unwrap();
        let difference = Matrix::new(vec![0.0, 10.0], 2).unwrap();
        let model = Model {
            design: Matrix::new([[10.0, -5.0].repeat(4), [10.0, 5.0].repeat(4)].concat(), 2).unwrap(),
            offsets: (0..8).map(|sample| f64::from(sample % 3) / 4.0).collect(),
            prior: VariancePrior::Shared(Family::Trend),
            presence_factor: true,
            units: vec![],
            centring: None,
        };
        let runs = on_every_level(|| {
            let job = Job::new(2).unwrap();
            Posterior::new(counts, &model, 0, &job).unwrap().summarise(&difference, &[], RunLength::Ess(2e4)).unwrap()
        });
        for (feature, scalar) in runs.iter().flat_map(|run| run.iter().zip(&runs[0])) {
            let (effect, scalar) = (feature.effects[0], scalar.effects[0]);
            assert!((effect.mean - scalar.mean).abs() < 0.04 * scalar.sd, "{effect:?} {scalar:?}");
            assert!((effect.sd / scalar.sd - 1.0).abs() < 0.05, "{effect:?} {scalar:?}");
            assert!((effect.ln_p_value - scalar.ln_p_value).abs() < 0.15, "{effect:?} {scalar:?}");
        }
    }
}
