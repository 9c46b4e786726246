//! Generalised linear models for each feature: the negative binomial for its counts, and the logistic for its
//! presence.
//!
//! The likelihood is penalised as by Firth (1993), so that a feature absent from a group has a finite effect. The
//! design is scaled so that a standard normal prior on the coefficients is harmless, and that prior is added too.

mod scoring;

use scoring::{Fit, Response};

use crate::centring::{Centring, Estimate, Shift};
use crate::design::Design;
use crate::error::require;
use crate::gamma::{ln, ln_rising};
use crate::linalg::{Cholesky, dot};
use crate::residuals::Residuals;
use crate::{Job, Matrix, Result, SparseRows};

/// What is modelled.
#[derive(Debug, Clone, Copy)]
pub enum Family<'a> {
    /// Counts with the variance μ + αμ², given each feature's α.
    NegativeBinomial(&'a [f64]),
    /// Whether a count is above zero. A value below 1 is the chance that it would be.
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

/// One feature's fit and tests.
#[derive(Debug, Clone)]
pub struct FeatureTests {
    /// One for each hypothesis, against any common shift.
    pub tests: Vec<Test>,
    /// The same against zero.
    pub uncentred_tests: Vec<Test>,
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

    /// Features × `dispersions`: the negative binomial's log likelihood, adjusted as by Cox and Reid (1987).
    pub fn dispersion_likelihoods(&self, dispersions: &[f64]) -> Result<Matrix> {
        check_dispersions(dispersions)?;
        let rows: Vec<Vec<f64>> = self.job.stage("surveying dispersions", self.table.height(), |index| {
            let mut response = self.response(index, Some(0.3));
            let rough = response.fit(None);
            let means = response.means(&rough);
            let excess: f64 = response.values.iter().zip(&means).map(|(y, mean)| (y - mean).powi(2) - mean).sum();
            response.dispersion = Some((excess / dot(&means, &means)).clamp(1e-4, 10.0));
            let means = response.means(&response.fit(Some((&rough, None))));
            Ok(dispersions
                .iter()
                .map(|&dispersion| self.adjusted_likelihood(&response.values, &means, dispersion))
                .collect())
        })?;
        Matrix::new(rows.concat(), dispersions.len())
    }

    fn adjusted_likelihood(&self, counts: &[f64], means: &[f64], dispersion: f64) -> f64 {
        let exponent = dispersion.recip();
        let cell = |(&count, &mean): (&f64, &f64)| {
            let rising = if count > 0.0 { ln_rising(exponent, count) - count * ln(exponent + mean) } else { 0.0 };
            rising - exponent * ln(1.0 + dispersion * mean)
        };
        let weight = |group: usize| {
            means[self.design.groups[group].samples.clone()].iter().map(|mean| mean / (1.0 + dispersion * mean)).sum()
        };
        counts.iter().zip(means).map(cell).sum::<f64>()
            - Cholesky::new(self.design.rows.gram(weight, 1.0)).ln_determinant()
    }

    /// Each sample's place among a feature's residuals.
    pub fn clusters(&self) -> Vec<usize> {
        self.design.clusters()
    }

    /// Fits each feature, finds any common shift, and tests the rows of each of `hypotheses`.
    pub fn test(
        &self,
        family: Family,
        centring: Option<&Centring>,
        hypotheses: &[Matrix],
    ) -> Result<(Vec<FeatureTests>, Shift)> {
        let width = self.design.width();
        require(
            hypotheses
                .iter()
                .chain(centring.map(|one| &one.probes))
                .all(|rows| rows.width() == width && rows.height() > 0),
            "a contrast needs one weight for each column of the design",
        )?;
        if let Family::NegativeBinomial(dispersions) = family {
            require(dispersions.len() == self.table.height(), "each feature needs a dispersion")?;
            check_dispersions(dispersions)?;
        }
        let response = |index: usize| match family {
            Family::NegativeBinomial(dispersions) => self.response(index, Some(dispersions[index])),
            Family::Presence => self.response(index, None),
        };
        let fits = self.job.stage("fitting features", self.table.height(), |index| Ok(response(index).fit(None)))?;
        let shift = match centring {
            Some(centring) => {
                let estimates =
                    |index: usize| Ok(centring.probes.rows().map(|row| fits[index].estimate(row)).collect());
                centring.shift(&self.table, estimates, self.job)?
            }
            None => Shift::none(width),
        };
        let [shifts, zeros] =
            [&shift, &Shift::none(width)].map(|shift| hypotheses.iter().map(|rows| shift.of(rows)).collect::<Vec<_>>());
        let features = self.job.stage("testing features", fits.len(), |index| {
            let (response, fit) = (response(index), &fits[index]);
            let against = |shifts: &[(Vec<f64>, Matrix)]| -> Result<Vec<Test>> {
                let tests = hypotheses.iter().zip(shifts).map(|(rows, (targets, error))| {
                    self.job.check().map(|()| test(&response, fit, rows, targets, error))
                });
                tests.collect()
            };
            let (tests, (residuals, pearson)) = (against(&shifts)?, response.residuals(fit));
            let uncentred_tests = if centring.is_some() { against(&zeros)? } else { tests.clone() };
            Ok(FeatureTests { tests, uncentred_tests, coefficients: fit.coefficients.clone(), residuals, pearson })
        })?;
        Ok((features, shift))
    }

    fn response(&self, index: usize, dispersion: Option<f64>) -> Response<'_> {
        Response::new(&self.design, self.design.arrange(self.table.row(index)), dispersion)
    }
}

fn check_dispersions(dispersions: &[f64]) -> Result<()> {
    require(dispersions.iter().all(|value| (1e-10..=1e6).contains(value)), "dispersions must be from 1e-10 to 1e6")
}

fn test(response: &Response, fit: &Fit, rows: &Matrix, targets: &[f64], error: &Matrix) -> Test {
    let null = response.fit(Some((fit, Some((rows, targets)))));
    let distances: Vec<f64> = rows.times(&fit.coefficients).iter().zip(targets).map(|(a, b)| a - b).collect();
    let own = fit.covariance(rows);
    let both = Matrix::from_fn(rows.height(), rows.height(), |i, j| own.row(i)[j] + error.row(i)[j]);
    let estimate = Estimate { value: distances[0], variance: both.row(0)[0] };
    let [sure, unsure] =
        [own, both].map(|covariance| dot(&distances, &Cholesky::new(covariance).solve(distances.clone())));
    let statistic = 2.0 * (fit.height - null.height).max(0.0) * unsure / sure.max(1e-300);
    Test { estimate, statistic }
}
