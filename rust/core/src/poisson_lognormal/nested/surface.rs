//! A feature's log density over its scale and log ratio, by Laplace's method, and the tail probabilities that
//! it gives. The two are nearly independent, so two lines through the peak describe the surface.

use fearless_simd_macros::simd;

use super::UnitSize;
use crate::Result;
use crate::poisson_lognormal::curve::{Curve, Resolution};
use crate::poisson_lognormal::feature::{Feature, VarianceComponents};
use crate::poisson_lognormal::laplace::{Hypothesis, Laplace, STRATA, SURVEY};
use crate::poisson_lognormal::marginal::{HIGHEST, Marginal, TabulatedPrior};
use crate::poisson_lognormal::variance_prior::LOWEST;
use crate::simd::*;

pub const SCALE: usize = 0;
pub const RATIO: usize = 1;

// The constants below are all judgements.

/// Below this log ratio even a thousand samples of a unit cannot see its intercept.
const NO_INTERCEPT: f64 = -9.0;
/// The most lines that one surface surveys.
const MOST_LINES: usize = 8;
/// A line along the scale runs this far below and above the crossing.
const SCALE_SPAN: (f64, f64) = (8.0, 7.0);
/// The crossing rests once it lies between these quantiles of the latest line.
const RESTING: (f64, f64) = (0.2, 0.8);
/// Beyond its range the total's log prior falls with this slope.
const FALL_BEYOND: f32 = 10.0;

/// What is integrated at each scale and ratio.
#[derive(Clone, Copy)]
pub enum Integrand<'a> {
    Posterior,
    /// The side of a hypothesis of one row.
    Tail(&'a Hypothesis<'a>, f64),
    /// The posterior, times the χ² tail of a hypothesis.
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
    /// The posterior's own surface, from a guess at the log of the total variance.
    #[inline(always)]
    pub fn first<S: Simd>(&self, simd: S, ln_total: f64) -> Result<Surface> {
        let point = vec![0.0; self.feature.width() + self.feature.shared.design.units.len()];
        self.explore(
            simd,
            &Surface { curves: Default::default(), crossing: [ln_total, 0.0], point },
            Integrand::Posterior,
        )
    }

    /// Surveys the two lines in turn, each through the middle of the last, until the crossing rests.
    #[simd]
    pub fn explore<S: Simd>(&self, simd: S, start: &Surface, integrand: Integrand) -> Result<Surface> {
        let mut surface = start.clone();
        for line in 0..MOST_LINES {
            let (axis, [scale, _]) = (line % 2, surface.crossing);
            let range =
                if axis == SCALE { (scale - SCALE_SPAN.0, scale + SCALE_SPAN.1) } else { (NO_INTERCEPT, HIGHEST) };
            let ln_weight = |at| if axis == SCALE { 0.0 } else { self.ratio_prior.roughly(at) };
            let measure = |nodes: &[f64; LANES], near: &Curve| {
                self.measure(simd, &surface, (axis, nodes), near, nodes.map(ln_weight), integrand)
            };
            let curve = Curve::survey(range, &Curve::default(), ln_weight, Resolution::TAILS, measure)?;
            let marginal = self.marginal(simd, axis, &curve);
            let [low, middle, high] = [RESTING.0, 0.5, RESTING.1].map(|probability| marginal.quantile(probability));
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
        let (variances, ln_prior) = self.variances_at(simd, &places);
        let ln_weights = (Wide::load(simd, &ln_weights) + ln_prior).to_array();
        let start = if near.nodes.is_empty() { surface.start() } else { near.points_at(nodes, surface.point.len()) };
        let fit = |null| Laplace::fit_from(simd, self.feature, &variances, &start, null, &ln_weights, SURVEY);
        let (ln_mass, fit) = match integrand {
            Integrand::Posterior => {
                let free = fit(None)?;
                (free.ln_mass(), free)
            }
            Integrand::Tail(null, side) => {
                let null = fit(Some(null))?;
                (null.ln_mass_beyond(simd, side), null)
            }
            Integrand::Joint(null) => {
                let null = fit(Some(null))?;
                let free = Laplace::fit_from(simd, self.feature, &variances, &start, None, &ln_weights, STRATA)?;
                (free.ln_mass_times_tail(simd, &null), null)
            }
        };
        Ok(fit.curve_over(simd, *nodes, (ln_mass + ln_prior).to_array()))
    }

    /// The variances, kept where the likelihood is accurate, and the total's log prior, which falls beyond that.
    #[inline(always)]
    pub fn variances_at<S: Simd>(&self, simd: S, places: &[[f64; LANES]; 2]) -> (VarianceComponents<S>, Wide<S>) {
        let (scale, ln_ratio) = (Wide::load(simd, &places[SCALE]).narrow(), Wide::load(simd, &places[RATIO]).narrow());
        let wanted = self.size.variances(scale, ln_ratio);
        let beyond = (wanted.ln_total - HIGHEST as f32).max(0.0) + (wanted.ln_total - LOWEST as f32).min(0.0);
        let variances = self.size.variances(scale - beyond, ln_ratio);
        (variances, Wide::widen(beyond.abs().mul_add(-FALL_BEYOND, self.total_prior.at(variances.ln_total).0)))
    }

    #[simd]
    pub fn marginal<S: Simd>(&self, simd: S, axis: usize, curve: &Curve) -> Marginal {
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
    pub fn ln_mass<S: Simd>(&self, simd: S, surface: &Surface) -> f64 {
        let [scale, ratio] = [SCALE, RATIO].map(|axis| self.marginal(simd, axis, &surface.curves[axis]).ln_mass);
        scale + ratio - surface.curves[RATIO].at(surface.crossing[RATIO])
    }
}

impl Surface {
    pub fn start(&self) -> Vec<[f64; LANES]> {
        self.point.iter().map(|&value| [value; LANES]).collect()
    }
}
