//! The nonparametric factor model of Ren, Bacallado, Favaro, Holmes and Trippa (2017), and its Gibbs sampler.
//!
//! For sample `i`, feature `j` and factor `h`:
//!
//! ```text
//! counts[i, ·] ~ Multinomial, with relative abundances ∝ weight[j] × max(latent[i, j], 0)²
//! latent[i, j] ~ Normal(Σ scale[h] × score[h, i] × loading[h, j], 1)
//! loading ~ Normal(0, 1)     score ~ Student(3)     weight ~ Beta(mass / features, ½ − mass / features)
//! (scale[h − 1] / scale[h])² ~ Gamma(4, 1)     1 / scale[0]² ~ Gamma(3, rate)     rate ~ Gamma(1, 0.3)
//! ```
//!
//! This is the paper's model with the latent values in units of their noise, whose precision is then `rate`.
//! Keeping the scales apart from the scores, as logarithms, is what makes any number of factors stable.
//!
//! Deep counts pin each `weight × latent²`, so that the paper's one-at-a-time updates hardly move. Each sweep
//! therefore also moves along the directions that leave the relative abundances, or the latent means, as they
//! are.

mod cells;
mod dense;
mod draw;
mod factors;
mod pairs;
mod scales;
#[cfg(test)]
mod tests;
mod weights;

use std::sync::{Mutex, PoisonError};

pub use draw::Draw;
use ndarray::{Array2, ArrayView1, Axis};
use rand::SeedableRng;
use rand_distr::{Distribution, Gamma, StandardNormal};

use crate::error::require;
use crate::random::{LaneRandom, Purpose, Stream, stream};
use crate::simd::*;
use crate::{Counts, Job, Result};

/// The start: the latent value of an empty cell, the margin by which the largest weight stays below 1, the first
/// factor's log scale, and its fall to each next one. All are judgements.
const FIRST_EMPTY: f32 = -0.5;
const FIRST_WEIGHT_MARGIN: f64 = 1.1;
const FIRST_LN_SCALE: f64 = -1.0;
const FIRST_LN_SCALE_FALL: f64 = 0.15;

/// Independent chains, which run a stretch at a time so that their draws need not be kept.
pub struct Chains {
    data: Data,
    chains: Vec<Mutex<Chain>>,
}

impl Chains {
    /// Starts the chains on `counts` of samples × features, in which every row and column has reads.
    pub fn new(counts: &Counts, factors: usize, chains: usize, seed: u64) -> Result<Self> {
        require(counts.height() > 1 && counts.width() > 1, "the factor model needs two samples and two features")?;
        require(factors > 0 && chains > 0, "the factor model needs a factor and a chain")?;
        let mut dense = Array2::zeros((counts.height(), counts.width()));
        for sample in 0..counts.height() {
            counts.row(sample).for_each(|(feature, count)| dense[[sample, feature]] = count);
        }
        let data = Data::new(&dense);
        require(data.depths.iter().chain(&data.totals).all(|&sum| sum > 0.0), "a sample or feature has no reads")?;
        let proportions = &dense / &dense.sum_axis(Axis(1)).insert_axis(Axis(1));
        let start = |chain| Mutex::new(Chain::start(&proportions, factors, stream(seed, Purpose::FactorChains, chain)));
        Ok(Self { chains: (0..chains).map(start).collect(), data })
    }

    /// Each chain's next `draws` draws, taken after `sweeps` sweeps each.
    pub fn advance(&self, draws: usize, sweeps: usize, job: &Job) -> Result<Vec<Vec<Draw>>> {
        job.stage("sampling", self.chains.len(), |index| {
            let mut chain = self.chains[index].lock().unwrap_or_else(PoisonError::into_inner);
            let next = |_| {
                for _ in 0..sweeps {
                    job.check()?;
                    dispatch!(simd => chain.sweep(simd, &self.data));
                }
                chain.draw()
            };
            (0..draws).map(next).collect()
        })
    }
}

struct Data {
    /// For each sample, the features with reads and their counts.
    seen: Vec<(Vec<usize>, Vec<f32>)>,
    depths: Vec<f64>,
    totals: Vec<f64>,
}

impl Data {
    fn new(counts: &Array2<f64>) -> Self {
        let sums = |axis| counts.sum_axis(Axis(axis)).to_vec();
        let seen = |row: ArrayView1<f64>| {
            row.iter().enumerate().filter(|cell| *cell.1 > 0.0).map(|(feature, &count)| (feature, count as f32)).unzip()
        };
        Self { seen: counts.rows().into_iter().map(seen).collect(), depths: sums(1), totals: sums(0) }
    }
}

struct Chain {
    /// Samples × features.
    latent: Array2<f32>,
    weights: Vec<f64>,
    /// Factors × features.
    loadings: Array2<f32>,
    /// Factors × samples.
    scores: Array2<f32>,
    /// Given these, which are Gamma(3/2, 3/2), the scores are normal.
    precisions: Array2<f32>,
    ln_scales: Vec<f64>,
    random: Stream,
}

impl Chain {
    /// Starts at the observed relative abundances, with random factors.
    fn start(proportions: &Array2<f64>, factors: usize, mut random: Stream) -> Self {
        let (samples, features) = proportions.dim();
        let means = proportions.sum_axis(Axis(0)) / samples as f64;
        let latent = |(i, j)| {
            if proportions[[i, j]] > 0.0 { (proportions[[i, j]] / means[j]).sqrt() as f32 } else { FIRST_EMPTY }
        };
        let mut normals = |width| Array2::from_shape_simple_fn((factors, width), || StandardNormal.sample(&mut random));
        Self {
            latent: Array2::from_shape_fn((samples, features), latent),
            weights: (&means / (FIRST_WEIGHT_MARGIN * means.fold(0.0, |a, &b| b.max(a)))).to_vec(),
            loadings: normals(features),
            scores: normals(samples),
            precisions: Array2::ones((factors, samples)),
            ln_scales: (0..factors).map(|factor| FIRST_LN_SCALE - FIRST_LN_SCALE_FALL * factor as f64).collect(),
            random,
        }
    }

    #[inline(always)]
    fn sweep<S: Simd>(&mut self, simd: S, data: &Data) {
        let mut lanes = LaneRandom::new(simd, Stream::from_rng(&mut self.random));
        self.draw_loadings(simd, &mut lanes);
        let exposures = self.draw_weights(simd, data);
        let residuals = self.draw_cells(simd, data, &exposures, &mut lanes);
        self.rescale_samples(simd, &residuals);
        let fit = self.draw_scores(simd, &mut lanes);
        self.draw_scales(simd, &fit);
        self.shear_factors(simd);
        self.rotate_factors(simd);
        self.draw_precisions(simd, &mut lanes);
    }
}

fn gamma(shape: f64, rate: f64, random: &mut Stream) -> f64 {
    Gamma::new(shape, 1.0).expect("a positive shape").sample(random) / rate
}
