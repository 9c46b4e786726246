//! Geweke's (2004) test: sweeps, in turn with new counts, must leave the prior as it is.

use rand_distr::{Beta, Binomial};

use super::scales::{FIRST_SHAPE, LATER_SHAPE, RATE_PRIOR};
use super::weights::weight_prior;
use super::*;
use crate::simd::testing::on_every_level;

/// A draw from the prior, given that each sample has a positive latent value.
fn from_prior((samples, features, factors): (usize, usize, usize), mut random: Stream) -> Chain {
    loop {
        let mut normals = |shape| Array2::<f32>::from_shape_simple_fn(shape, || StandardNormal.sample(&mut random));
        let [noise, loadings, normal] =
            [(samples, features), (factors, features), (factors, samples)].map(&mut normals);
        let precisions = normal.mapv(|_| gamma(1.5, 1.5, &mut random) as f32);
        let rate = gamma(RATE_PRIOR.0, RATE_PRIOR.1, &mut random);
        let mut ln_scales = vec![-0.5 * gamma(FIRST_SHAPE, rate, &mut random).ln()];
        (1..factors).for_each(|h| ln_scales.push(ln_scales[h - 1] - 0.5 * gamma(LATER_SHAPE, 1.0, &mut random).ln()));
        let (first, second) = weight_prior(features);
        let weights = Beta::new(first, second).unwrap().sample_iter(&mut random).take(features).collect();
        let scores = normal / precisions.sqrt();
        let mut chain = Chain { latent: noise, weights, loadings, scores, precisions, ln_scales, random };
        chain.latent = &chain.latent + means(&chain);
        if chain.latent.rows().into_iter().all(|row| row.iter().any(|&latent| latent > 0.0)) {
            return chain;
        }
        random = chain.random;
    }
}

fn means(chain: &Chain) -> Array2<f32> {
    let term = |h: usize, i, j| chain.ln_scales[h].exp() as f32 * chain.scores[[h, i]] * chain.loadings[[h, j]];
    Array2::from_shape_fn(chain.latent.dim(), |(i, j)| (0..chain.ln_scales.len()).map(|h| term(h, i, j)).sum())
}

fn simulate(chain: &mut Chain, depth: u64) -> Data {
    let mut counts = chain.proportions().mapv(f64::from);
    for mut row in counts.rows_mut() {
        let mut left = depth;
        for feature in 0..row.len() {
            let proportion = row[feature] / row.iter().skip(feature).sum::<f64>().max(f64::MIN_POSITIVE);
            let count = Binomial::new(left, proportion).unwrap().sample(&mut chain.random);
            (row[feature], left) = (count as f64, left - count);
        }
    }
    Data::new(&counts)
}

/// Functions with light tails of every part of the state, and of how the parts go together.
fn statistics(chain: &Chain) -> Vec<f64> {
    let mean = |values: Array2<f32>| f64::from(values.mean().unwrap());
    let (residuals, last) = (&chain.latent - means(chain), chain.ln_scales.len() - 1);
    let cosine = |matrix: &Array2<f32>| {
        let gram = matrix.dot(&matrix.t());
        f64::from(gram[[0, last]].powi(2) / (gram[[0, 0]] * gram[[last, last]]))
    };
    let over_weights = |of: fn(f64) -> f64| chain.weights.iter().map(|&weight| of(weight)).sum();
    vec![
        mean(residuals.pow2()),
        mean(residuals.abs()),
        mean(&residuals * means(chain).mapv(f32::tanh)),
        mean(&residuals * chain.proportions()),
        mean(residuals.pow2() * chain.proportions()),
        mean(chain.latent.mapv(|latent| f32::from(latent > 0.0))),
        mean(chain.latent.abs().mapv(f32::ln_1p)),
        mean(chain.proportions().sqrt()),
        mean(chain.loadings.pow2()),
        mean(chain.scores.abs().mapv(f32::ln_1p)),
        mean(chain.scores.pow2() * &chain.precisions),
        mean(chain.precisions.clone()),
        cosine(&chain.loadings),
        cosine(&chain.scores),
        chain.ln_scales[0],
        chain.ln_scales[0].powi(2),
        chain.ln_scales[last],
        chain.ln_scales.windows(2).map(|pair| (pair[0] - pair[1]).powi(2)).sum(),
        over_weights(|weight| weight),
        over_weights(|weight| weight.powf(0.1)),
        over_weights(|weight| (1.0 - weight).powf(0.2)),
    ]
}

/// For each statistic, the z-score of its mean change over independent short chains that start in the prior.
fn drifts(shape: (usize, usize, usize), depth: u64, chains: usize) -> Vec<f64> {
    let change = |item| {
        let mut chain = from_prior(shape, stream(depth, Purpose::Simulations, item));
        let before = statistics(&chain);
        for _ in 0..8 {
            let data = simulate(&mut chain, depth);
            dispatch!(simd => chain.sweep(simd, &data));
        }
        statistics(&chain).iter().zip(before).map(|(after, before)| after - before).collect::<Vec<_>>()
    };
    let changes: Vec<f64> = (0..chains).flat_map(change).collect();
    let changes = Array2::from_shape_vec((chains, changes.len() / chains), changes).unwrap();
    (changes.sum_axis(Axis(0)) / changes.pow2().sum_axis(Axis(0)).sqrt()).to_vec()
}

#[test]
fn sweeps_leave_the_joint_distribution_as_it_is() {
    for (shape, depth, chains) in
        [((3, 4, 3), 3, 8000), ((5, 19, 2), 40, 3000), ((4, 6, 4), 1_000_000, 4000), ((3, 5, 30), 20, 1000)]
    {
        let drifts = drifts(shape, depth, chains);
        assert!(drifts.iter().all(|z| z.abs() < 4.0), "{shape:?} at depth {depth}: {drifts:.1?}");
    }
}

#[test]
fn every_instruction_set_takes_the_same_first_sweep() {
    let runs = on_every_level(|| {
        let mut chain = from_prior((18, 35, 5), stream(0, Purpose::Simulations, 0));
        let data = simulate(&mut chain, 500);
        dispatch!(simd => chain.sweep(simd, &data));
        statistics(&chain)
    });
    assert!(runs.iter().all(|run| run.iter().zip(&runs[0]).all(|(a, b)| (a - b).abs() < 1e-3)), "{runs:?}");
}
