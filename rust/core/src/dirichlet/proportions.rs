//! The Dirichlet likelihood of proportions.

use super::solve::{Coupling, Equation, Likelihood, MOST_PRECISION, MOST_STEPS, maximise};
use super::{Estimate, Samples};
use crate::Matrix;
use crate::gamma::{digamma_trigamma, ln, ln_gamma_rest};
use crate::linalg::add_scaled;
use crate::simd::dispatch;

/// Where the two pieces of Minka's (2000) inverse of ψ meet, and Euler's constant.
const INVERSE_DIGAMMA_JOIN: f64 = -2.22;
const EULER: f64 = 0.577_215_665;
/// Below this shortfall one step of the fixed point is start enough, and otherwise two. A judgement, of speed alone.
const SMALL_SHORTFALL: f64 = 0.02;

/// The log proportions of samples (rows) in classes.
#[derive(Debug, Clone)]
pub struct Proportions(pub Matrix);

/// The mean log proportions of some samples: all that their likelihood depends on.
pub struct MeanLogs {
    means: Vec<f64>,
    samples: f64,
}

impl Samples for Proportions {
    type Group = MeanLogs;

    fn size(&self) -> usize {
        self.0.height()
    }

    fn group(&self, members: impl Iterator<Item = usize>) -> MeanLogs {
        let (mut means, mut samples) = (vec![0.0; self.0.width()], 0.0);
        for sample in members {
            add_scaled(&mut means, 1.0, self.0.row(sample));
            samples += 1.0;
        }
        means.iter_mut().for_each(|sum| *sum /= samples);
        MeanLogs { means, samples }
    }

    fn estimate(group: &MeanLogs, _: Option<&[f64]>) -> Estimate {
        // The geometric means fall short of 1 by about (classes − 1) / (2 × precision).
        let mut alpha: Vec<f64> = group.means.iter().map(|mean| mean.exp()).collect();
        let shortfall = -alpha.iter().sum::<f64>().max(1e-300).ln();
        let mut precision = ((alpha.len() - 1) as f64 / (2.0 * shortfall.max(1e-300))).min(MOST_PRECISION);
        // Minka's fixed point, α ← ψ⁻¹(ψ(Σ α) + mean log), with his two-piece inverse of ψ.
        let geometric = alpha.clone();
        for _ in 0..if shortfall < SMALL_SHORTFALL { 1 } else { 2 } {
            let level = digamma_trigamma(precision).0;
            let growth = level.exp();
            for ((alpha, mean), geometric) in alpha.iter_mut().zip(&group.means).zip(&geometric) {
                let target = level + mean;
                *alpha = if target > INVERSE_DIGAMMA_JOIN { growth * geometric + 0.5 } else { -1.0 / (target + EULER) };
            }
            precision = alpha.iter().sum();
        }
        maximise(group, &mut alpha, MOST_STEPS);
        Estimate { ln_likelihood: group.ln_likelihood(&alpha), alpha }
    }
}

impl Likelihood for MeanLogs {
    fn equations(&self, alpha: &[f64], equations: &mut [Equation]) -> Coupling {
        let precision: f64 = alpha.iter().sum();
        let (level, curvature) = digamma_trigamma(precision);
        dispatch!(_simd => for ((equation, &alpha), mean) in equations.iter_mut().zip(alpha).zip(&self.means) {
            let (digamma, trigamma) = digamma_trigamma(alpha);
            *equation = Equation { residual: level - digamma + mean, inverse_slope: 1.0 / (alpha * trigamma) };
        });
        Coupling { slope: precision * curvature, scale: self.samples }
    }

    fn ln_likelihood(&self, alpha: &[f64]) -> f64 {
        let precision: f64 = alpha.iter().sum();
        let mut terms = self.means.clone();
        dispatch!(_simd => for (term, &alpha) in terms.iter_mut().zip(alpha) {
            *term = alpha * (*term - ln(alpha / precision)) - *term - ln_gamma_rest(alpha);
        });
        self.samples * (ln_gamma_rest(precision) + terms.iter().sum::<f64>())
    }
}
