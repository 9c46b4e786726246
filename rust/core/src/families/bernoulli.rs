//! The Bernoulli distribution with the logit link.
//!
//! ```text
//! ln P(y) = y η − ln(1 + e^η)
//! ```
//!
//! A `y` between 0 and 1 is that fraction of a presence.

use super::{Likelihood, LnLikelihood, Point};
use crate::gamma::ln;

#[derive(Debug, Clone, Copy)]
pub struct Bernoulli;

impl Likelihood for Bernoulli {
    #[inline(always)]
    fn at(&self, Point { response, mean: odds, ln_ratio: ln_odds }: Point) -> LnLikelihood {
        let absent = 1.0 / (1.0 + odds);
        let present = odds * absent;
        let information = present * absent;
        LnLikelihood {
            value: ln(absent) + response * ln_odds,
            score: response - present,
            observed_information: information,
            information,
            information_slope: information * (absent - present),
        }
    }
}
