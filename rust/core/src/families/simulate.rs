//! Drawing counts from a mixture of Poisson distributions.

use rand::RngExt;
use rand_distr::{Distribution, Exp1, Gamma, Poisson, StandardNormal};

use crate::counts::MAX_COUNT;
use crate::random::Stream;

/// The distribution of the factor that multiplies a Poisson mean.
pub enum MixingDistribution {
    Constant,
    Gamma(Gamma<f64>),
    Lognormal { sd: f64 },
}

impl MixingDistribution {
    /// A Poisson count whose mean is `scale` times a draw of the factor.
    #[inline]
    pub fn count(&self, scale: f64, random: &mut Stream) -> f64 {
        let factor = match self {
            Self::Constant => 1.0,
            Self::Gamma(gamma) => gamma.sample(random),
            Self::Lognormal { sd } => (sd * random.sample::<f64, _>(StandardNormal)).exp(),
        };
        let mean = (scale * factor).min(MAX_COUNT);
        if mean >= 1.0 {
            return Poisson::new(mean).map_or(0.0, |poisson| poisson.sample(random));
        }
        // Most cells of a sparse feature end at the first exponential waiting time, which needs no set-up.
        let (mut left, mut count) = (mean - random.sample::<f64, _>(Exp1), 0.0);
        while left > 0.0 {
            (left, count) = (left - random.sample::<f64, _>(Exp1), count + 1.0);
        }
        count
    }
}
