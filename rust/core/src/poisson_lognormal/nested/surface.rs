//! A feature's log density over its scale and log ratio, by Laplace's method, and the tail probabilities that
//! it gives. The two are nearly independent, so two lines through the peak describe the surface.

use fearless_simd_macros::simd;

use super::transport::Transport;
use super::{Spread, UnitSize};
use crate::Result;
use crate::poisson_lognormal::curve::Curve;
use crate::poisson_lognormal::families::LOWEST;
use crate::poisson_lognormal::feature::Feature;
use crate::poisson_lognormal::laplace::{Hypothesis, Laplace};
use crate::poisson_lognormal::marginal::{HIGHEST, Marginal, TabulatedPrior};
use crate::poisson_lognormal::tails::{RESOLUTION, STRATA, SURVEY};
use crate::simd::*;

pub const SCALE: usize = 0;
pub const RATIO: usize = 1;
/// Below this log ratio even a thousand samples of a unit cannot see its intercept.
const NO_INTERCEPT: f64 = -9.0;
const MOST_LINES: usize = 8;
/// The stratum of the ratio that goes with each stratum of the scale: a Latin square with next to no correlation.
const PAIRING: [usize; LANES] = [7, 12, 2, 9, 14, 4, 0, 10, 5, 15, 11, 1, 6, 13, 3, 8];

/// What is integrated at each scale and ratio.
#[derive(Clone, Copy)]
enum Integrand<'a> {
    Whole,
    /// The side of a hypothesis of one row.
    Tail(&'a Hypothesis<'a>, f64),
    /// The whole, times the χ² tail of a hypothesis.
    Joint(&'a Hypothesis<'a>),
}

#[derive(Clone)]
pub struct Surface {
    /// Along the scale and along the ratio, without the ratio's prior.
    pub curves: [Curve; 2],
    /// Where the two cross, and the best coefficients and intercepts near there.
    crossing: [f64; 2],
    point: Vec<f64>,
}

#[derive(Clone, Copy)]
pub struct Surveyor<'a> {
    pub feature: &'a Feature<'a>,
    pub size: UnitSize,
    pub total_prior: &'a TabulatedPrior,
    pub ratio_prior: &'a TabulatedPrior,
}

impl Surveyor<'_> {
    /// The whole posterior's surface, from a guess at the log of the total variance.
    #[inline(always)]
    pub fn first<S: Simd>(&self, simd: S, ln_total: f64) -> Result<Surface> {
        let point = vec![0.0; self.feature.width() + self.feature.shared.design.units.len()];
        self.explore(simd, &Surface { curves: Default::default(), crossing: [ln_total, 0.0], point }, Integrand::Whole)
    }

    /// Surveys the two lines in turn, each through the middle of the last, until the crossing rests.
    #[simd]
    fn explore<S: Simd>(&self, simd: S, start: &Surface, integrand: Integrand) -> Result<Surface> {
        let mut surface = start.clone();
        for line in 0..MOST_LINES {
            let (axis, [scale, _]) = (line % 2, surface.crossing);
            let range = if axis == SCALE { (scale - 8.0, scale + 7.0) } else { (NO_INTERCEPT, HIGHEST) };
            let ln_weight = |at| if axis == SCALE { 0.0 } else { self.ratio_prior.roughly(at) };
            let measure = |nodes: &[f64; LANES], near: &Curve| {
                self.measure(simd, &surface, (axis, nodes), near, nodes.map(ln_weight), integrand)
            };
            let curve = Curve::survey(range, &Curve::default(), ln_weight, RESOLUTION, measure)?;
            let marginal = self.marginal(simd, axis, &curve);
            let [low, middle, high] = [0.2, 0.5, 0.8].map(|probability| marginal.quantile(probability));
            surface.point =
                curve.points_at(&[middle; LANES], surface.point.len()).iter().map(|lanes| lanes[0]).collect();
            surface.curves[axis] = curve.without_points();
            if line > 0 && (low..=high).contains(&surface.crossing[axis]) || line + 1 == MOST_LINES {
                break;
            }
            surface.crossing[axis] = middle;
        }
        Ok(surface)
    }

    #[simd]
    fn measure<S: Simd>(
        &self,
        simd: S,
        surface: &Surface,
        (axis, nodes): (usize, &[f64; LANES]),
        near: &Curve,
        ln_weights: [f64; LANES],
        integrand: Integrand,
    ) -> Result<Curve> {
        let mut places = surface.crossing.map(|place| [place; LANES]);
        places[axis] = *nodes;
        let (spread, ln_prior) = self.spread_at(simd, &places);
        let ln_weights = (Wide::load(simd, &ln_weights) + ln_prior).to_array();
        let start = if near.nodes.is_empty() { surface.start() } else { near.points_at(nodes, surface.point.len()) };
        let fit = |null| Laplace::fit_from(simd, self.feature, &spread, &start, null, &ln_weights, SURVEY);
        let (fit, ln_share) = match integrand {
            Integrand::Whole => (fit(None)?, [0.0; LANES]),
            Integrand::Tail(null, side) => {
                let null = fit(Some(null))?;
                let ln_share = null.ln_mills(side);
                (null, ln_share)
            }
            Integrand::Joint(null) => {
                let null = fit(Some(null))?;
                let free = Laplace::fit_from(simd, self.feature, &spread, &start, None, &ln_weights, STRATA)?;
                let ln_tails = Wide::load(simd, &free.ln_ratio_tails(&null));
                let ln_share = free.ln_mass() + ln_tails - null.ln_mass();
                (null, ln_share.to_array())
            }
        };
        Ok(fit.curve_over(simd, *nodes, (fit.ln_mass() + ln_prior + Wide::load(simd, &ln_share)).to_array()))
    }

    /// The variances, kept where the likelihood is accurate, and the total's log prior, which falls beyond that.
    #[inline(always)]
    fn spread_at<S: Simd>(&self, simd: S, places: &[[f64; LANES]; 2]) -> (Spread<S>, Wide<S>) {
        let (scale, ln_ratio) = (Wide::load(simd, &places[SCALE]).narrow(), Wide::load(simd, &places[RATIO]).narrow());
        let wanted = self.size.spread(scale, ln_ratio);
        let beyond = (wanted.ln_total - HIGHEST as f32).max(0.0) + (wanted.ln_total - LOWEST as f32).min(0.0);
        let spread = self.size.spread(scale - beyond, ln_ratio);
        (spread, Wide::widen(beyond.abs().mul_add(-10.0, self.total_prior.at(spread.ln_total).0)))
    }

    #[simd]
    fn marginal<S: Simd>(&self, simd: S, axis: usize, curve: &Curve) -> Marginal {
        if axis == RATIO {
            return Marginal::new(simd, curve, self.ratio_prior);
        }
        Marginal::new(
            simd,
            curve,
            &TabulatedPrior::from_fn(curve.nodes[0], curve.nodes[curve.nodes.len() - 1], |_| 0.0),
        )
    }

    #[simd]
    fn ln_mass<S: Simd>(&self, simd: S, surface: &Surface) -> f64 {
        let [scale, ratio] = [SCALE, RATIO].map(|axis| self.marginal(simd, axis, &surface.curves[axis]).ln_mass);
        scale + ratio - surface.curves[RATIO].at(surface.crossing[RATIO])
    }
}

impl Surface {
    fn start(&self) -> Vec<[f64; LANES]> {
        self.point.iter().map(|&value| [value; LANES]).collect()
    }
}

/// One feature's posterior with units.
pub struct Whole<'a, S: Simd> {
    pub feature: &'a Feature<'a>,
    pub surveyor: Surveyor<'a>,
    surface: &'a Surface,
    pub marginals: [Marginal; 2],
    /// Fitted at sixteen equally likely places, which are `spread`.
    pub laplace: Laplace<S>,
    pub spread: Spread<S>,
}

impl<'a, S: Simd> Whole<'a, S> {
    #[simd]
    pub fn new(simd: S, surveyor: Surveyor<'a>, surface: &'a Surface) -> Result<Self> {
        let marginals = [SCALE, RATIO].map(|axis| surveyor.marginal(simd, axis, &surface.curves[axis]));
        let ratios = marginals[RATIO].strata();
        let (spread, _) =
            surveyor.spread_at(simd, &[marginals[SCALE].strata(), PAIRING.map(|stratum| ratios[stratum])]);
        let feature = surveyor.feature;
        let laplace = Laplace::fit_from(simd, feature, &spread, &surface.start(), None, &[0.0; LANES], STRATA)?;
        Ok(Self { feature, surveyor, surface, marginals, laplace, spread })
    }

    #[inline(always)]
    pub fn transport(&self, simd: S) -> Result<Transport<'a, S>> {
        Ok(Transport::new(simd, self))
    }

    /// The log probability that the one row of `hypothesis` lies below its target, if `side` is 1, or above it.
    #[simd]
    pub fn ln_tail(&mut self, simd: S, hypothesis: &Hypothesis, side: f64) -> Result<f64> {
        self.ln_share(simd, Integrand::Tail(hypothesis, side))
    }

    /// The log p-value of all rows of `hypothesis` together.
    #[simd]
    pub fn ln_joint_tail(&self, simd: S, hypothesis: &Hypothesis) -> Result<f64> {
        self.ln_share(simd, Integrand::Joint(hypothesis))
    }

    #[inline(always)]
    fn ln_share(&self, simd: S, integrand: Integrand) -> Result<f64> {
        let part = self.surveyor.explore(simd, self.surface, integrand)?;
        Ok((self.surveyor.ln_mass(simd, &part) - self.surveyor.ln_mass(simd, self.surface)).min(0.0))
    }
}
