use proptest::prelude::*;
use rand::RngExt;
use rand_distr::{Distribution, Gamma};

use super::chain::Chain;
use super::model::Model;
use super::predictive::multinomial;
use crate::random::{Purpose, Stream, stream};
use crate::simd::dispatch;
use crate::simd::testing::on_every_level;
use crate::{Counts, Job};

/// The model of a dense table of features × samples.
fn model_of(table: &[f64], samples: usize, topics: usize, alpha: f64, gamma: f64) -> Model {
    let starts: Vec<i64> = (0..=table.len()).step_by(samples).map(|start| start as i64).collect();
    let columns: Vec<i32> = (0..table.len()).map(|cell| (cell % samples) as i32).collect();
    Model::new(&Counts::new(&starts, &columns, table, samples).unwrap(), topics, alpha, gamma).unwrap()
}

fn gamma(shape: f64, random: &mut Stream) -> f64 {
    Gamma::new(shape, 1.0).unwrap().sample(random)
}

/// A Dirichlet draw, times a total that has the gamma density which the chain gives it.
fn amounts_of(prior: f64, size: usize, reads: f64, random: &mut Stream) -> (Vec<f64>, f64) {
    let parts: Vec<f64> = (0..size).map(|_| gamma(prior, random)).collect();
    let sum: f64 = parts.iter().sum();
    (parts.iter().map(|part| part / sum).collect(), gamma(prior * size as f64 + reads, random))
}

fn check_sweep(samples: usize, features: usize, topics: usize, seed: u64) {
    let mut random = stream(seed, Purpose::Simulations, 0);
    let table: Vec<f64> =
        (0..samples * features).map(|cell| f64::from(random.random_range(u8::from(cell == 0)..4))).collect();
    let values: Vec<f32> = (0..(samples + features) * topics).map(|_| random.random_range(0.1..9.0)).collect();
    let model = model_of(&table, samples, topics, 1.0, 1.0);
    let proportions = model.proportions(&values.iter().map(|&value| f64::from(value)).collect::<Vec<_>>());
    let mut exact = vec![0.0; values.len()];
    for (cell, count) in table.iter().enumerate() {
        let rows = [cell % samples * topics, (samples + cell / samples) * topics];
        let parts: Vec<f64> =
            (0..topics).map(|topic| proportions[rows[0] + topic] * proportions[rows[1] + topic]).collect();
        let whole: f64 = parts.iter().sum();
        for row in rows {
            exact[row..].iter_mut().zip(&parts).for_each(|(reads, part)| *reads += count * part / whole);
        }
    }
    for reads in on_every_level(|| {
        let (mut amounts, mut allocation) = (model.zeros(), model.allocation());
        model.pad(&values, &mut amounts);
        dispatch!(simd => model.sweep(simd, &amounts, &model.totals(simd, &amounts), &mut allocation));
        model.unpadded(&allocation.reads)
    }) {
        assert!(reads.iter().zip(&exact).all(|(&reads, exact)| (f64::from(reads) - exact).abs() <= 1e-4 * exact));
    }
}

proptest! {
    #![proptest_config(crate::random::seeded_cases(24))]
    #[test]
    fn a_sweep_agrees_with_scalar_code(samples in 1..100usize, features in 1..9usize, topics in 1..=128usize, seed: u64) {
        check_sweep(samples, features, topics, seed);
    }
}

#[test]
fn a_sweep_in_parts_agrees_with_scalar_code() {
    check_sweep(500, 600, 2, 0);
}

/// Geweke's test with independent chains: parameters from the prior and a table from them are a draw from the
/// joint distribution, and must still be one after any number of transitions.
#[test]
fn transitions_keep_the_joint_distribution() {
    const DEPTHS: [f64; 3] = [3.0, 12.0, 60.0];
    const CENTRE: f64 = 20.0;
    let (job, replicates) = (Job::new(1).unwrap(), 2500);
    for (alpha, prior, stretches) in [(0.8, 0.5, 0), (0.2, 3.0, 0), (0.8, 0.5, 10), (3.0, 0.3, 10)] {
        let (mut changes, mut accepted) = (Vec::new(), 0.0);
        for replicate in 0..replicates {
            let mut random = stream(0, Purpose::Simulations, replicate);
            let thetas = DEPTHS.map(|depth| amounts_of(alpha, 2, depth, &mut random));
            let betas = [0; 2].map(|_| amounts_of(prior, 4, CENTRE, &mut random));
            let mut table = [0.0; 12];
            for (sample, (theta, _)) in thetas.iter().enumerate() {
                let proportions = [0, 1, 2, 3].map(|at| (theta[0] * betas[0].0[at] + theta[1] * betas[1].0[at]) as f32);
                for (feature, reads) in multinomial(&proportions, DEPTHS[sample] as u64, &mut random) {
                    table[3 * feature + sample] = reads as f64;
                }
            }
            let rows = thetas.iter().flat_map(|(theta, total)| theta.iter().map(move |proportion| proportion * total));
            let columns = (0..8).map(|at| betas[at % 2].0[at / 2] * betas[at % 2].1);
            let amounts: Vec<f32> = rows.chain(columns).map(|amount| amount as f32).collect();
            let model = model_of(&table, 3, 2, alpha, prior);
            let statistics = |chain: &Chain| {
                let proportions = model.proportions(chain.amounts());
                let fit: f64 = dispatch!(simd => model.ln_likelihoods(simd, &proportions, &[1.0; 2])).iter().sum();
                let logs = proportions.iter().map(|proportion| proportion.ln());
                let others =
                    [fit, proportions[..6].iter().map(|proportion| proportion * proportion).sum(), logs.clone().sum()];
                logs.chain(others).chain(model.exact_totals(chain.amounts())).collect::<Vec<_>>()
            };
            let mut chain = Chain::new(&model, &amounts, false, random, &job).centred_on(CENTRE);
            let before = statistics(&chain);
            accepted += (0..8).map(|_| chain.transition(0.36, 6).unwrap()).sum::<f64>();
            chain.stretch(stretches);
            changes
                .push(statistics(&chain).iter().zip(before).map(|(after, before)| after - before).collect::<Vec<_>>());
        }
        // Steps this long make the test depend on the Metropolis rule.
        assert!((0.3..0.93).contains(&(accepted / (8 * replicates) as f64)), "{accepted}");
        for statistic in 0..changes[0].len() {
            let [sum, squares] = [1, 2].map(|power| changes.iter().map(|row| row[statistic].powi(power)).sum::<f64>());
            assert!(sum.abs() < 3.7 * squares.sqrt(), "statistic {statistic}: z = {}", sum / squares.sqrt());
        }
    }
}

#[test]
fn jumping_between_reads_gives_a_multinomial() {
    let (proportions, mut random) = ([0.001, 0.0, 0.6, 0.02, 0.3, 0.079], stream(0, Purpose::Simulations, 0));
    for reads in [1, 30, 5000] {
        let (mut sums, mut present, draws) = ([0.0; 6], [0.0; 6], 20_000.0);
        for _ in 0..draws as usize {
            let cells = multinomial(&proportions, reads, &mut random);
            assert_eq!(cells.iter().map(|cell| cell.1).sum::<u64>(), reads);
            for (feature, count) in cells {
                (sums[feature], present[feature]) = (sums[feature] + count as f64, present[feature] + 1.0);
            }
        }
        let near = |seen: f64, tries: f64, p: f64| (seen - tries * p).abs() <= 4.0 * (tries * p * (1.0 - p)).sqrt();
        for (feature, proportion) in proportions.map(f64::from).into_iter().enumerate() {
            assert!(near(sums[feature], draws * reads as f64, proportion), "{reads} {feature}");
            assert!(near(present[feature], draws, 1.0 - (1.0 - proportion).powi(reads as i32)), "{reads} {feature}");
        }
    }
}
