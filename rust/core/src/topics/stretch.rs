//! A move along which the likelihood is exactly constant.
//!
//! Stretching one topic's β away from another's by a factor, and dividing its θ by that factor in the other's
//! favour, leaves θβ as it is. Where no sample is pure these ridges are long, and trajectories creep along them.

use rand::RngExt;
use rand_distr::Exp1;

use super::amounts::sum;
use super::model::Model;
use crate::gamma::ln;
use crate::random::Stream;

/// A slice that has shrunk this often is given up. A judgement, meant not to be reached.
const MOST_TRIES: usize = 50;

impl Model {
    /// Stretches a random topic by a slice draw of the log factor. The totals of `amounts` stay as they are.
    pub(super) fn stretch(&self, amounts: &mut [f64], random: &mut Stream) {
        let own = random.random_range(0..self.topics);
        let other = (own + random.random_range(1..self.topics)) % self.topics;
        let (samples, features) = amounts.split_at_mut(self.samples * self.topics);
        let pairs = |rows: &[f64]| rows.chunks_exact(self.topics).map(|row| (row[own], row[other])).collect::<Vec<_>>();
        let (thetas, mut betas) = (pairs(samples), pairs(features));
        let ratio = sum(&betas, |beta| beta.0) / sum(&betas, |beta| beta.1);
        betas.iter_mut().for_each(|beta| beta.1 *= ratio);

        // Written as changes, so that a factor of 1 keeps even the tiniest amount.
        let kept_by_other = |(own, other): (f64, f64), shortfall: f64| other - own * shortfall;
        let stretched = |(own, other): (f64, f64), excess: f64| own + excess * (own - other);
        let ln_density = |ln_factor: f64| {
            let (excess, shortfall) = (ln_factor.exp_m1(), (-ln_factor).exp_m1());
            let power = (self.features - 1) as f64 - self.alpha * self.samples as f64;
            let of_theta = sum(&thetas, |theta| ln(kept_by_other(theta, shortfall).max(f64::MIN_POSITIVE)));
            let of_beta = sum(&betas, |beta| ln(stretched(beta, excess).max(f64::MIN_POSITIVE)));
            power * ln_factor + (self.alpha - 1.0) * of_theta + (self.gamma - 1.0) * of_beta
        };
        let least_ratio = |ratios: &mut dyn Iterator<Item = f64>| ratios.fold(f64::INFINITY, f64::min);
        let mut low = -least_ratio(&mut thetas.iter().map(|(own, other)| other / own)).ln_1p();
        let mut high = -(-least_ratio(&mut betas.iter().map(|(own, other)| own / other))).ln_1p();
        if !(high - low).is_finite() {
            return;
        }
        let level = ln_density(0.0) - random.sample::<f64, _>(Exp1);
        for _ in 0..MOST_TRIES {
            let ln_factor = low + random.random::<f64>() * (high - low);
            if ln_density(ln_factor) > level {
                let (excess, shortfall) = (ln_factor.exp_m1(), (-ln_factor).exp_m1());
                for (row, &theta) in samples.chunks_exact_mut(self.topics).zip(&thetas) {
                    (row[own], row[other]) = (theta.0 * (1.0 + shortfall), kept_by_other(theta, shortfall).max(1e-40));
                }
                for (row, &beta) in features.chunks_exact_mut(self.topics).zip(&betas) {
                    row[own] = stretched(beta, excess).max(1e-40);
                }
                return;
            }
            *(if ln_factor < 0.0 { &mut low } else { &mut high }) = ln_factor;
        }
    }
}
