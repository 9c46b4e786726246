//! Whether one Dirichlet distribution for each group fits, by a parametric bootstrap.

use super::proportions::Proportions;
use super::solve::Likelihood;
use super::tallies::Tallies;
use super::{Compositions, Estimate, Kind, Samples, count_groups, simulate};
use crate::anderson_darling::{LnTails, anderson_darling};
use crate::error::require;
use crate::gamma::{digamma_trigamma, ln_beta_tails};
use crate::linalg::dot;
use crate::random::{Purpose, Stream, stream};
use crate::special::ln_sum_exp;
use crate::{Job, Matrix, Result};

/// The p-values of two tests of fit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct GoodnessOfFit {
    /// From the classes' beta margins and the correlations between classes, with every simulation refitted.
    pub p_value: f64,
    /// The paper's: how often the fit gives simulated data a lower likelihood than the observed. A fit
    /// matches that likelihood by construction, so this stays near one half whatever the data.
    pub p_likelihood: f64,
}

trait Simulated: Samples + Sized {
    /// New samples like these, with `alpha(j)` as the parameters of sample `j`.
    fn simulate<'a>(&self, alpha: impl Fn(usize) -> &'a [f64], random: &mut Stream) -> Self;
    /// Log proportions of a sample that are Dirichlet if the model holds.
    fn ln_proportions(&self, sample: usize, alpha: &[f64], random: &mut Stream) -> Vec<f64>;
}

impl Simulated for Proportions {
    fn simulate<'a>(&self, alpha: impl Fn(usize) -> &'a [f64], random: &mut Stream) -> Self {
        Self(Matrix::from_rows((0..self.size()).map(|sample| simulate::ln_proportions(alpha(sample), random))))
    }

    fn ln_proportions(&self, sample: usize, _: &[f64], _: &mut Stream) -> Vec<f64> {
        self.0.row(sample).to_vec()
    }
}

impl Simulated for Tallies {
    fn simulate<'a>(&self, alpha: impl Fn(usize) -> &'a [f64], random: &mut Stream) -> Self {
        let depth = |sample| self.cells(sample).map(|cell| cell.1).sum();
        let rows = (0..self.size()).map(|sample| simulate::counts(alpha(sample), depth(sample), random));
        Self::from_cells(rows.map(|row| row.into_iter().enumerate()), self.classes())
    }

    /// A draw of the proportions behind the counts.
    fn ln_proportions(&self, sample: usize, alpha: &[f64], random: &mut Stream) -> Vec<f64> {
        let mut posterior = alpha.to_vec();
        self.cells(sample).for_each(|(class, count)| posterior[class] += count);
        simulate::ln_proportions(&posterior, random)
    }
}

/// Tests the fit of one distribution for each label.
pub fn goodness_of_fit(
    data: &Compositions,
    labels: &[usize],
    simulations: usize,
    seed: u64,
    job: &Job,
) -> Result<GoodnessOfFit> {
    require(simulations > 0, "a test of fit needs simulations")?;
    match &data.0 {
        Kind::Proportions(samples) => bootstrap(samples, labels, simulations, seed, job),
        Kind::Tallies(samples) => bootstrap(samples, labels, simulations, seed, job),
    }
}

fn bootstrap<T: Simulated>(
    samples: &T,
    labels: &[usize],
    simulations: usize,
    seed: u64,
    job: &Job,
) -> Result<GoodnessOfFit> {
    let groups = count_groups(labels, samples.size())?;
    let fit = |data: &T| data.estimates(groups, |sample| labels[sample], &data.pooled().alpha).collect::<Vec<_>>();
    let fits = fit(samples);
    let ln_likelihood = |data: &T| -> f64 {
        let members = |group: usize| (0..labels.len()).filter(move |&sample| labels[sample] == group);
        fits.iter().enumerate().map(|(group, fit)| data.group(members(group)).ln_likelihood(&fit.alpha)).sum()
    };
    // The first run is the observed data.
    let runs = job.stage("checking the fit", simulations + 1, |run| {
        let mut random = stream(seed, Purpose::Simulations, run);
        let simulated = (run > 0).then(|| samples.simulate(|sample| &fits[labels[sample]].alpha, &mut random));
        let data = simulated.as_ref().unwrap_or(samples);
        Ok((misfits(data, labels, &fit(data), &mut random), ln_likelihood(data)))
    })?;

    // Each run is as extreme as the more extreme of its two ranks; the other breaks ties.
    let sorted = [0, 1].map(|kind| {
        let mut values: Vec<f64> = runs.iter().map(|run| run.0[kind]).collect();
        values.sort_by(f64::total_cmp);
        values
    });
    let extremity = |misfits: [f64; 2]| {
        let [a, b] = [0, 1].map(|kind| sorted[kind].partition_point(|value| value.total_cmp(&misfits[kind]).is_lt()));
        (a.max(b), a.min(b))
    };
    let observed = extremity(runs[0].0);
    Ok(GoodnessOfFit {
        p_value: runs.iter().filter(|run| extremity(run.0) >= observed).count() as f64 / runs.len() as f64,
        p_likelihood: runs[1..].iter().filter(|run| run.1 < runs[0].1).count() as f64 / simulations as f64,
    })
}

/// Two measures that a fit does not match by construction: the Anderson-Darling distances of the classes
/// from their beta margins, and the squared correlations between the classes' residuals.
fn misfits<T: Simulated>(data: &T, labels: &[usize], fits: &[Estimate], random: &mut Stream) -> [f64; 2] {
    let classes = fits[0].alpha.len();
    // A class's log proportion is ln Gamma(α) less a term that the sample's classes share.
    let moments = |&alpha: &f64| if alpha > 0.0 { digamma_trigamma(alpha) } else { (0.0, f64::INFINITY) };
    let moments: Vec<Vec<(f64, f64)>> = fits.iter().map(|fit| fit.alpha.iter().map(moments).collect()).collect();
    let (mut tails, mut residuals) = (vec![Vec::new(); classes], vec![vec![0.0; labels.len()]; classes]);
    for (sample, &label) in labels.iter().enumerate() {
        let (alpha, moments) = (&fits[label].alpha, &moments[label]);
        let (ln_proportions, precision) = (data.ln_proportions(sample, alpha, random), alpha.iter().sum::<f64>());
        let present = || (0..classes).filter(|&class| alpha[class] > 0.0 && alpha[class] < precision);
        let deviation = |class: usize| ln_proportions[class] - moments[class].0;
        let shared = present().map(|k| deviation(k) / moments[k].1).sum::<f64>()
            / present().map(|k| 1.0 / moments[k].1).sum::<f64>();
        for class in present() {
            residuals[class][sample] = (deviation(class) - shared) / moments[class].1.sqrt();
            let ln_rest = if ln_proportions[class] < -1e-3 {
                (-ln_proportions[class].exp()).ln_1p()
            } else {
                ln_sum_exp(&[&ln_proportions[..class], &ln_proportions[class + 1..]].concat())
            };
            let (lower, upper) = ln_beta_tails(alpha[class], precision - alpha[class], ln_proportions[class], ln_rest);
            tails[class].push(LnTails { lower, upper });
        }
    }
    let lengths: Vec<f64> = residuals.iter().map(|residuals| dot(residuals, residuals).max(1e-300)).collect();
    let pairs = (0..classes).flat_map(|first| (0..first).map(move |second| (first, second)));
    let correlations = pairs.map(|(a, b)| dot(&residuals[a], &residuals[b]).powi(2) / lengths[a] / lengths[b]).sum();
    [tails.iter_mut().map(|tails| anderson_darling(tails)).sum(), if classes > 2 { correlations } else { 0.0 }]
}
