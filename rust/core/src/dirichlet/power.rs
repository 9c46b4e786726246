//! The power of the permutation test, by simulating whole experiments.

use rand::seq::IndexedRandom;

use super::proportions::Proportions;
use super::tallies::Tallies;
use super::{Ratio, Samples, simulate};
use crate::error::require;
use crate::permute::{PermutationScheme, Permutations, is_as_extreme};
use crate::random::{Purpose, Stream, stream};
use crate::special::ln_sum_exp;
use crate::{Job, Matrix, Result};

/// A test stops permuting once its result is e⁴ times likelier on one side of the level than at it. A judgement.
const DECISIVE: f64 = 4.0;
/// It stops above the level only after more extreme permutations than this, as two or three early ones say too little.
/// A judgement.
const EARLY_HITS: usize = 3;
/// A test has so many permutations that this many are extreme at the level. A judgement.
const HITS_AT_LEVEL: f64 = 50.0;

/// A planned comparison of equally large groups.
#[derive(Debug, Clone)]
pub struct Experiment {
    /// One row of Dirichlet parameters for each group.
    pub alphas: Matrix,
    /// The depths that samples draw theirs from. Without any, the data are proportions.
    pub depths: Vec<f64>,
    /// Proportions are pooled if they never reach this.
    pub min_proportion: f64,
    /// The significance level.
    pub level: f64,
}

/// The proportion of `simulations` experiments with `size` samples a group in which the test rejects.
pub fn power(experiment: &Experiment, size: usize, simulations: usize, seed: u64, job: &Job) -> Result<f64> {
    let Experiment { alphas, depths, level, .. } = experiment;
    require(alphas.height() >= 2 && alphas.width() >= 2, "power needs two groups and two classes")?;
    require(
        size >= 2 && simulations > 0 && (1e-4..1.0).contains(level),
        "power needs a size, simulations and a level",
    )?;
    require(depths.iter().all(|depth| (1.0..=1e15).contains(depth)), "depths must be at least 1")?;
    let allowed = |&alpha: &f64| alpha >= 1e-100 || (alpha == 0.0 && !depths.is_empty());
    let valid = alphas.rows().all(|row| row.iter().all(allowed) && row.iter().any(|&alpha| alpha > 0.0));
    require(valid, "the parameters must be positive; for counts some may be zero")?;

    let labels: Vec<usize> = (0..size * alphas.height()).map(|sample| sample / size).collect();
    let permutations =
        Permutations::new(PermutationScheme::Free, &labels, true, (HITS_AT_LEVEL / level) as usize - 1, seed)?;
    let rejections = job.stage("simulating experiments", simulations, |run| {
        let mut random = stream(seed, Purpose::Simulations, (size << 32) + run);
        if depths.is_empty() {
            let rows = labels.iter().map(|&group| simulate::ln_proportions(alphas.row(group), &mut random));
            let proportions = pool_rare(Matrix::from_rows(rows), experiment.min_proportion);
            Ok(proportions.0.width() > 1 && rejects(&proportions, &labels, &permutations, *level, random, job)?)
        } else {
            let draw = |&group: &usize| {
                let depth = *depths.choose(&mut random).expect("there are depths");
                simulate::counts(alphas.row(group), depth, &mut random).into_iter().enumerate()
            };
            let tallies = Tallies::from_cells(labels.iter().map(draw), alphas.width());
            rejects(&tallies, &labels, &permutations, *level, random, job)
        }
    })?;
    Ok(rejections.into_iter().filter(|&rejected| rejected).count() as f64 / simulations as f64)
}

fn pool_rare(ln_proportions: Matrix, min_proportion: f64) -> Proportions {
    let reaches = |&class: &usize| ln_proportions.rows().any(|row| row[class] >= min_proportion.ln());
    let (kept, rare): (Vec<usize>, Vec<usize>) = (0..ln_proportions.width()).partition(reaches);
    let pooled = |row: &[f64]| {
        let other = (!rare.is_empty()).then(|| ln_sum_exp(&rare.iter().map(|&class| row[class]).collect::<Vec<_>>()));
        kept.iter().map(|&class| row[class]).chain(other).collect()
    };
    Proportions(Matrix::from_rows(ln_proportions.rows().map(pooled)))
}

/// Whether the permutation p-value is at most `level`, from no more permutations than it takes to tell.
fn rejects(
    samples: &impl Samples,
    labels: &[usize],
    permutations: &Permutations,
    level: f64,
    random: Stream,
    job: &Job,
) -> Result<bool> {
    let ratio = Ratio::new(samples, labels)?;
    let (observed, mut extreme) = (ratio.statistic(|sample| sample), 0);
    for (done, sources) in permutations.sources(0, random).enumerate() {
        job.check()?;
        extreme += usize::from(is_as_extreme(ratio.statistic(|sample| sources[sample]), observed));
        if permutations.p_value(extreme) > level {
            return Ok(false);
        }
        let (hits, tries) = (extreme as f64, (done + 1) as f64);
        let term =
            |count: f64, probability: f64| if count > 0.0 { count * (count / (tries * probability)).ln() } else { 0.0 };
        let below = hits < level * tries;
        if !permutations.is_exact()
            && (below || extreme > EARLY_HITS)
            && term(hits, level) + term(tries - hits, 1.0 - level) > DECISIVE
        {
            return Ok(below);
        }
    }
    Ok(true)
}
