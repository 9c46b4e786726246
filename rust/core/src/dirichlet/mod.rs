//! Dirichlet models of whole compositions: fits, the likelihood-ratio test of Shaw et al. (DirtyGenes), its
//! power and goodness of fit, and the mixtures of Holmes, Harris and Quince (2012).
//!
//! With a parameter `α_k` for each class, the precision `A = Σ α_k` and the depth `n = Σ y_k`:
//!
//! ```text
//! proportions:  ln p(x) = ln Γ(A) + Σ [(α_k − 1) ln x_k − ln Γ(α_k)]
//! counts:       ln P(y) = ln n! + ln Γ(A) − ln Γ(A + n) + Σ [ln Γ(α_k + y_k) − ln Γ(α_k) − ln y_k!]
//! the test:     D = 2 (Σ over groups of max ℓ − max ℓ of all samples)
//! ```

mod drivers;
mod goodness;
mod mixture;
mod power;
mod proportions;
mod simulate;
mod solve;
mod tallies;

pub use drivers::{Driver, drivers};
pub use goodness::{GoodnessOfFit, goodness_of_fit};
pub use mixture::{Mixture, mixtures};
pub use power::{Experiment, power};
use proportions::Proportions;
use solve::{Expansion, Likelihood, maximise};
use tallies::Tallies;

use crate::error::require;
use crate::permute::{PermutationTest, Permutations};
use crate::{Counts, Job, Matrix, Result};

/// Samples of a composition, with the likelihood that suits them.
#[derive(Debug, Clone)]
pub struct Compositions(Kind);

#[derive(Debug, Clone)]
enum Kind {
    Proportions(Proportions),
    Tallies(Tallies),
}

/// A maximum-likelihood fit.
#[derive(Debug, Clone, PartialEq)]
pub struct Fit {
    /// The parameter of each class; zero for a class without reads.
    pub alpha: Vec<f64>,
    /// Their standard errors, from the observed information.
    pub std_errors: Vec<f64>,
    /// The standard error of `Σ α`; infinite where the likelihood keeps rising with it.
    pub precision_std_error: f64,
    /// The maximum of the log likelihood.
    pub ln_likelihood: f64,
}

struct Estimate {
    alpha: Vec<f64>,
    ln_likelihood: f64,
}

/// Samples, any group of which can be fitted.
trait Samples: Sync {
    type Group: Likelihood;

    fn size(&self) -> usize;
    fn group(&self, members: impl Iterator<Item = usize>) -> Self::Group;
    /// `near` is a fit to these samples and perhaps more, to start from.
    fn estimate(group: &Self::Group, near: Option<&[f64]>) -> Estimate;

    /// The fit of each group, when sample `j` is in group `label(j)`.
    fn estimates(&self, groups: usize, label: impl Fn(usize) -> usize, near: &[f64]) -> impl Iterator<Item = Estimate> {
        let (mut members, mut found) = (vec![0; self.size() + 1], 0);
        (0..groups).map(move |group| {
            // Permuted labels would make a branch here unpredictable.
            for sample in 0..self.size() {
                members[found] = sample;
                found += usize::from(label(sample) == group);
            }
            Self::estimate(&self.group(members[..std::mem::take(&mut found)].iter().copied()), Some(near))
        })
    }

    fn pooled(&self) -> Estimate {
        Self::estimate(&self.group(0..self.size()), None)
    }
}

/// The likelihood-ratio statistic of any permutation of some labels.
struct Ratio<'a, T> {
    samples: &'a T,
    labels: &'a [usize],
    groups: usize,
    pooled: Estimate,
}

impl<'a, T: Samples> Ratio<'a, T> {
    fn new(samples: &'a T, labels: &'a [usize]) -> Result<Self> {
        Ok(Self { samples, labels, groups: count_groups(labels, samples.size())?, pooled: samples.pooled() })
    }

    fn statistic(&self, source: impl Fn(usize) -> usize) -> f64 {
        let fits = self.samples.estimates(self.groups, |sample| self.labels[source(sample)], &self.pooled.alpha);
        (2.0 * (fits.map(|fit| fit.ln_likelihood).sum::<f64>() - self.pooled.ln_likelihood)).max(0.0)
    }

    fn test(&self, permutations: &Permutations, job: &Job) -> Result<PermutationTest> {
        let statistic = |sources: &Vec<usize>| job.check().map(|()| self.statistic(|sample| sources[sample]));
        let null = permutations.map_chunks(job, |chunk| chunk.iter().map(statistic).collect::<Result<Vec<_>>>())?;
        Ok(permutations.test(self.statistic(|sample| sample), null.concat()))
    }
}

/// Labels must number the groups from 0, and leave none empty.
fn count_groups(labels: &[usize], samples: usize) -> Result<usize> {
    let groups = labels.iter().max().map_or(0, |last| last.saturating_add(1));
    require(
        labels.len() == samples && groups <= samples && (0..groups).all(|group| labels.contains(&group)),
        "each sample needs a label, and the labels must number the groups from 0",
    )?;
    Ok(groups)
}

fn fit_all<T: Samples>(samples: &T) -> Fit {
    let group = samples.group(0..samples.size());
    let mut alpha = T::estimate(&group, None).alpha;
    // A test needs only the value of the maximum. Its location takes a step or two more.
    (0..2).for_each(|_| maximise(&group, &mut alpha, 1));
    let (variances, precision_variance) = Expansion::at(&group, &alpha).variances(&alpha);
    Fit {
        std_errors: alpha.iter().zip(variances).map(|(alpha, variance)| alpha * variance.sqrt()).collect(),
        precision_std_error: alpha.iter().sum::<f64>() * precision_variance.sqrt(),
        ln_likelihood: group.ln_likelihood(&alpha),
        alpha,
    }
}

impl Compositions {
    /// Proportions under the Dirichlet distribution, given as logs with one row for each sample.
    pub fn from_ln_proportions(ln_proportions: Matrix) -> Result<Self> {
        require(
            ln_proportions.height() >= 2 && ln_proportions.width() >= 2,
            "a fit needs two samples and two classes",
        )?;
        let closed = ln_proportions.rows().all(|row| crate::special::ln_sum_exp(row).abs() < 1e-9);
        require(closed, "each sample's proportions must sum to 1")?;
        Ok(Self(Kind::Proportions(Proportions(ln_proportions))))
    }

    /// Counts under the Dirichlet-multinomial distribution, with one row for each sample.
    pub fn from_counts(counts: &Counts) -> Result<Self> {
        Ok(Self(Kind::Tallies(checked_tallies(counts)?)))
    }

    /// One distribution for all samples.
    pub fn fit(&self) -> Fit {
        match &self.0 {
            Kind::Proportions(samples) => fit_all(samples),
            Kind::Tallies(samples) => fit_all(samples),
        }
    }

    /// Tests one distribution for each label against one for all, by twice the log of the likelihood ratio.
    pub fn test(&self, labels: &[usize], permutations: &Permutations, job: &Job) -> Result<PermutationTest> {
        permutations.require_samples(labels.len())?;
        match &self.0 {
            Kind::Proportions(samples) => Ratio::new(samples, labels)?.test(permutations, job),
            Kind::Tallies(samples) => Ratio::new(samples, labels)?.test(permutations, job),
        }
    }
}

fn checked_tallies(counts: &Counts) -> Result<Tallies> {
    require(counts.height() >= 2 && counts.width() >= 2, "a fit needs two samples and two classes")?;
    require((0..counts.height()).all(|row| counts.row(row).any(|cell| cell.1 > 0.0)), "a sample has no reads")?;
    Ok(Tallies::new(counts))
}
