//! Drawing compositions. Everything stays in logs, since a small `α` gives proportions that underflow.

use rand::RngExt;
use rand_distr::{Binomial, Distribution, Exp1, Gamma};

use crate::random::Stream;
use crate::special::ln_sum_exp;

/// The log proportions of one Dirichlet draw; −∞ where `α` is zero.
pub fn ln_proportions(alpha: &[f64], random: &mut Stream) -> Vec<f64> {
    let mut ln_gamma = |&shape: &f64| {
        let boosted = shape < 1.0;
        let gamma = Gamma::new(shape + f64::from(u8::from(boosted)), 1.0).expect("α is finite and not negative");
        let draw: f64 = gamma.sample(random);
        draw.max(f64::MIN_POSITIVE).ln() - if boosted { random.sample::<f64, _>(Exp1).max(1e-300) / shape } else { 0.0 }
    };
    let mut logs: Vec<f64> = alpha.iter().map(&mut ln_gamma).collect();
    let total = ln_sum_exp(&logs);
    logs.iter_mut().for_each(|value| *value -= total);
    logs
}

/// The counts of one Dirichlet-multinomial draw.
pub fn counts(alpha: &[f64], depth: f64, random: &mut Stream) -> Vec<f64> {
    let proportions: Vec<f64> = ln_proportions(alpha, random).into_iter().map(f64::exp).collect();
    let mut rests = proportions.clone();
    rests.iter_mut().rev().fold(0.0, |later, proportion| {
        *proportion += later;
        *proportion
    });
    let mut left = depth as u64;
    let draw = |(proportion, rest): (f64, f64)| {
        let count = Binomial::new(left, proportion / rest).map_or(0, |reads| reads.sample(random));
        left -= count;
        count as f64
    };
    proportions.into_iter().zip(rests).map(draw).collect()
}
