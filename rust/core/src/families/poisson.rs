//! The Poisson distribution with the mean `μ = e^η`.
//!
//! ```text
//! ln P(y) = y ln μ − μ − ln y!
//! ```

use super::{
    CountDistribution, Likelihood, LnLikelihood, LnProbability, MixingDistribution, NegativeBinomial, Observed, Point,
};

/// The tails are those of a negative binomial whose variance exceeds its mean by less than one part in this many.
const NEARLY_POISSON: f64 = 1e6;

#[derive(Debug, Clone, Copy)]
pub struct Poisson;

impl Likelihood for Poisson {
    #[inline(always)]
    fn at(&self, Point { response: count, mean, ln_ratio }: Point) -> LnLikelihood {
        LnLikelihood {
            value: count * ln_ratio + (count - mean),
            score: count - mean,
            observed_information: mean,
            information: mean,
            information_slope: mean,
        }
    }
}

impl CountDistribution for Poisson {
    fn with_dispersion(_: f64) -> Self {
        Self
    }

    fn ln_probabilities(&self, observed: &Observed, predictors: &[f64]) -> Vec<LnProbability> {
        let means: Vec<f64> = predictors.iter().map(|predictor| predictor.exp()).collect();
        let complete = |(point, saturated): (Point, &f64)| {
            let own = self.at(point);
            LnProbability {
                value: own.value + saturated,
                by_predictor: own.score,
                by_predictor_twice: -own.observed_information,
                ..LnProbability::default()
            }
        };
        observed.points(predictors, &means).zip(&observed.saturated).map(complete).collect()
    }

    fn upper_tails(&self, counts: &[f64], predictors: &[f64], _: &[LnProbability], of_zero: &[f64]) -> Vec<f64> {
        NegativeBinomial::upper_tails_at(|mean| NEARLY_POISSON * (1.0 + mean), counts, predictors, of_zero)
    }

    fn mixing(&self) -> MixingDistribution {
        MixingDistribution::Constant
    }
}
