//! Generalised linear models for each feature: the negative binomial for its counts, and the logistic for its
//! presence.
//!
//! ```text
//! counts:    y_j ~ NegativeBinomial(mean μ_j, variance μ_j + α μ_j²),   ln μ_j = x_jᵀ β + offset_j
//! presence:  y_j ~ Bernoulli(p_j),                                   logit p_j = x_jᵀ β + offset_j
//!
//! β maximises   ℓ(β) − βᵀβ / 2 + ½ ln det(XᵀWX + I),   with each sample's Fisher information in W
//! ```
//!
//! The last term is the penalty of Firth (1993), so that a feature absent from a group has a finite effect. The
//! design is scaled so that a standard normal prior on the coefficients is harmless, and that prior is added too.

mod scoring;
#[cfg(test)]
mod tests;

use scoring::{Fit, Hypothesis, Regression, ResponseFamily};

use crate::centring::{Centring, Estimate, Shift};
use crate::design::Design;
use crate::error::require;
use crate::families::{Bernoulli, NegativeBinomial};
use crate::linalg::{Cholesky, dot};
use crate::residuals::Residuals;
use crate::{Job, Matrix, Result, SparseRows};

/// The dispersion of the first fit, whose residuals give a moment estimate. A judgement.
const FIRST_DISPERSION: f64 = 0.3;
/// The range of that estimate. A judgement; it only places the means at which the dispersions are compared.
const MOMENT_DISPERSIONS: (f64, f64) = (1e-4, 10.0);

/// What is modelled.
#[derive(Debug, Clone, Copy)]
pub enum Family<'a> {
    /// Counts with the variance μ + αμ², given each feature's α.
    NegativeBinomial(&'a [f64]),
    /// Whether a count is above zero. A value below 1 is the probability that it would be.
    Presence,
}

/// One feature's test of some contrasts together.
#[derive(Debug, Clone, Copy)]
pub struct Test {
    /// The first contrast, less any common shift.
    pub estimate: Estimate,
    /// Twice the log of the penalised likelihood ratio, less what the shift's error explains.
    pub statistic: f64,
}

/// One feature's fit.
#[derive(Debug, Clone)]
pub struct FeatureFit {
    /// The penalised estimates.
    pub coefficients: Vec<f64>,
    /// One for each of [`Regressions::clusters`]; none for presence.
    pub residuals: Vec<Residuals>,
    /// Pearson's χ²; zero for presence.
    pub pearson: f64,
}

/// A table with one row for each feature, and its design.
pub struct Regressions<'a> {
    table: SparseRows<'a>,
    design: Design,
    job: &'a Job,
}

impl<'a> Regressions<'a> {
    /// `design` and `offsets` have one row for each sample.
    pub fn new(table: SparseRows<'a>, design: &Matrix, offsets: &[f64], job: &'a Job) -> Result<Self> {
        require(
            table.width() > 0 && design.height() == table.width() && offsets.len() == table.width(),
            "the design and the offsets need one row for each sample",
        )?;
        require(offsets.iter().all(|offset| offset.abs() < 200.0), "log offsets must lie within ±200")?;
        Ok(Self { table, design: Design::new(design, offsets, &[]), job })
    }

    /// Features × `dispersions`: the negative binomial's log likelihood, adjusted as by Cox and Reid (1987), up to a
    /// constant of each feature. That is `ℓ(α) − ½ ln det(XᵀWX + I)`, at the means of one fit.
    pub fn dispersion_likelihoods(&self, dispersions: &[f64]) -> Result<Matrix> {
        check_dispersions(dispersions)?;
        let families: Vec<_> = dispersions.iter().copied().map(NegativeBinomial::new).collect();
        let rows: Vec<Vec<f64>> = self.job.stage("surveying dispersions", self.table.height(), |index| {
            let mut regression = self.regression(index, NegativeBinomial::new(FIRST_DISPERSION));
            let first = regression.fit();
            let dispersion = moment_dispersion(&regression.responses, &regression.means(&first));
            regression.family = NegativeBinomial::new(dispersion);
            let means = regression.means(&regression.fit_from(first.coefficients));
            Ok(families.iter().map(|family| self.cox_reid(family, &regression.responses, &means)).collect())
        })?;
        Matrix::new(rows.concat(), dispersions.len())
    }

    fn cox_reid(&self, family: &NegativeBinomial, counts: &[f64], means: &[f64]) -> f64 {
        let terms = counts.iter().zip(means).map(|(&count, &mean)| family.ln_likelihood_of_dispersion(count, mean));
        let information = |group: usize| {
            means[self.design.groups[group].samples.clone()].iter().map(|&mean| family.information(mean)).sum()
        };
        terms.sum::<f64>() - Cholesky::new(self.design.rows.gram(information, 1.0)).ln_determinant()
    }

    /// Each sample's place among a feature's residuals.
    pub fn clusters(&self) -> Vec<usize> {
        self.design.clusters()
    }

    /// Fits each feature, and finds any common shift.
    pub fn fit(&self, family: Family, centring: Option<&Centring>) -> Result<(Vec<FeatureFit>, Shift)> {
        self.check(family, centring.map(|one| &one.probes))?;
        match family {
            Family::NegativeBinomial(dispersions) => {
                self.fit_with(|index| NegativeBinomial::new(dispersions[index]), centring)
            }
            Family::Presence => self.fit_with(|_| Bernoulli, centring),
        }
    }

    /// Features × `hypotheses`: the test that a hypothesis's rows equal those of `shift`.
    ///
    /// `coefficients` has each feature's from [`Self::fit`], and the information there gives their covariance. A
    /// likelihood ratio also needs the maximum under its hypothesis, which is found from them.
    pub fn test(
        &self,
        family: Family,
        coefficients: &Matrix,
        shift: &Shift,
        hypotheses: &[Matrix],
    ) -> Result<Vec<Vec<Test>>> {
        self.check(family, hypotheses.iter().chain([coefficients, &shift.covariance]))?;
        let width = self.design.width();
        require(
            coefficients.height() == self.table.height() && [shift.mean.len(), shift.covariance.height()] == [width; 2],
            "the fit is not one of this table and design",
        )?;
        match family {
            Family::NegativeBinomial(dispersions) => {
                self.test_with(|index| NegativeBinomial::new(dispersions[index]), coefficients, shift, hypotheses)
            }
            Family::Presence => self.test_with(|_| Bernoulli, coefficients, shift, hypotheses),
        }
    }

    fn check<'b>(&self, family: Family, matrices: impl IntoIterator<Item = &'b Matrix>) -> Result<()> {
        require(
            matrices.into_iter().all(|rows| rows.width() == self.design.width() && rows.height() > 0),
            "a contrast needs one weight for each column of the design",
        )?;
        if let Family::NegativeBinomial(dispersions) = family {
            require(dispersions.len() == self.table.height(), "each feature needs a dispersion")?;
            check_dispersions(dispersions)?;
        }
        Ok(())
    }

    fn fit_with<F: ResponseFamily>(
        &self,
        family_of: impl Fn(usize) -> F + Sync,
        centring: Option<&Centring>,
    ) -> Result<(Vec<FeatureFit>, Shift)> {
        let fitted = self.job.stage("fitting features", self.table.height(), |index| {
            let regression = self.regression(index, family_of(index));
            let fit = regression.fit();
            let probes = centring.into_iter().flat_map(|one| one.probes.rows());
            let estimates: Vec<Estimate> = probes.map(|row| fit.estimate(row)).collect();
            let (residuals, pearson) = F::residuals(&regression, &fit);
            Ok((FeatureFit { coefficients: fit.coefficients, residuals, pearson }, estimates))
        })?;
        let (features, estimates): (Vec<_>, Vec<_>) = fitted.into_iter().unzip();
        let shift = match centring {
            Some(centring) => centring.shift(&self.table, |index: usize| Ok(estimates[index].clone()), self.job)?,
            None => Shift::none(self.design.width()),
        };
        Ok((features, shift))
    }

    fn test_with<F: ResponseFamily>(
        &self,
        family_of: impl Fn(usize) -> F + Sync,
        coefficients: &Matrix,
        shift: &Shift,
        hypotheses: &[Matrix],
    ) -> Result<Vec<Vec<Test>>> {
        let shifts: Vec<_> = hypotheses.iter().map(|rows| shift.of(rows)).collect();
        self.job.stage("testing features", self.table.height(), |index| {
            let regression = self.regression(index, family_of(index));
            let fit = regression.at(coefficients.row(index).to_vec());
            let tests = hypotheses.iter().zip(&shifts).map(|(rows, (targets, error))| {
                self.job.check().map(|()| likelihood_ratio(&regression, &fit, Hypothesis { rows, targets }, error))
            });
            tests.collect()
        })
    }

    fn regression<F: ResponseFamily>(&self, index: usize, family: F) -> Regression<'_, F> {
        Regression::new(&self.design, family, self.table.row(index))
    }
}

/// `Σ [(y − μ)² − μ] / Σ μ²`.
fn moment_dispersion(counts: &[f64], means: &[f64]) -> f64 {
    let excess: f64 = counts.iter().zip(means).map(|(count, mean)| (count - mean).powi(2) - mean).sum();
    (excess / dot(means, means)).clamp(MOMENT_DISPERSIONS.0, MOMENT_DISPERSIONS.1)
}

fn check_dispersions(dispersions: &[f64]) -> Result<()> {
    require(dispersions.iter().all(|value| (1e-10..=1e6).contains(value)), "dispersions must be from 1e-10 to 1e6")
}

/// The targets have an error with the covariance `error`. The statistic falls by the factor by which that error
/// lowers Wald's.
fn likelihood_ratio<F: ResponseFamily>(
    regression: &Regression<F>,
    fit: &Fit,
    hypothesis: Hypothesis,
    error: &Matrix,
) -> Test {
    let (Hypothesis { rows, targets }, null) = (hypothesis, regression.fit_under(hypothesis, fit));
    let distances: Vec<f64> = rows.times(&fit.coefficients).iter().zip(targets).map(|(a, b)| a - b).collect();
    let own = fit.covariance(rows);
    let both = Matrix::from_fn(rows.height(), rows.height(), |i, j| own.row(i)[j] + error.row(i)[j]);
    let estimate = Estimate { value: distances[0], variance: both.row(0)[0] };
    let [wald, wald_with_error] =
        [own, both].map(|covariance| dot(&distances, &Cholesky::new(covariance).solve(distances.clone())));
    let ratio = 2.0 * (fit.penalised_ln_likelihood - null.penalised_ln_likelihood).max(0.0);
    Test { estimate, statistic: ratio * wald_with_error / wald.max(1e-300) }
}
