//! The Poisson-lognormal likelihood at sixteen predictors and variances, up to a constant of each count.
//!
//! ```text
//! ln P(y) = ln Poisson(y; e^ẑ) − (ẑ − η)² / 2σ² − ½ ln(1 + w) + correction(w, σ²),   w = σ² e^ẑ
//! ```
//!
//! That is Laplace's approximation at the latent mode `ẑ`, made exact by a tabulated correction. Throughout,
//! `score` is `(ẑ − η) / σ²`, which at the mode equals the Poisson score `y − e^ẑ`.

use fearless_simd::i32x16;

use super::correction::CorrectionRows;
use crate::simd::*;

/// Cells are worked through, and summed in `f32`, this many at a time. A judgement between rounding and overhead.
pub const BATCH: usize = 32;
/// From this count on, and while the mode is this close to the count, short series give the likelihood.
/// Judgements; a test holds the error to 1e-4 of the log likelihood.
const SERIES_COUNT: f32 = 10.0;
const CLOSE: f32 = 0.3;
/// Wright's omega function from −5 to [`OMEGA_FITTED_TO`] is about `x²` times this polynomial in `x`, the distance from
/// −5. It only has to start Halley's method.
const OMEGA: [f32; 6] = [0.031_096_93, -0.020_962_58, 0.007_376_496, -9.422_744e-4, 5.348_287e-5, -1.147_453e-6];
const OMEGA_FITTED_TO: f32 = 8.0;

/// One count, or several like it. Log rates are measured from the count's own log, so that counts in the
/// millions keep their precision in `f32`.
#[derive(Clone, Copy)]
pub struct Cell {
    pub count: f32,
    /// The count, or 1 in place of 0.
    scale: f32,
    ln_scale: f32,
    /// The log of the expected count over `scale` when the linear predictor is zero.
    offset: f32,
    pub weight: f32,
    /// Which linear predictor it has.
    pub group: u32,
}

/// The variance of each lane, in the forms that every cell needs.
pub struct Variance<S: Simd> {
    pub value: Lanes<S>,
    ln: Lanes<S>,
    inverse: Lanes<S>,
    corrections: CorrectionRows<S>,
}

impl<S: Simd> Variance<S> {
    #[inline(always)]
    pub fn new(ln: Lanes<S>) -> Self {
        let value = exp(ln);
        Self { value, ln, inverse: 1.0 / value, corrections: CorrectionRows::new(ln) }
    }
}

/// A log density, up to a constant, with its derivatives.
#[derive(Clone, Copy)]
pub struct Term<S: Simd> {
    pub value: Lanes<S>,
    /// The derivative by the linear predictor.
    pub slope: Lanes<S>,
    /// Minus the second derivative by the linear predictor.
    pub curvature: Lanes<S>,
    pub by_ln_variance: Lanes<S>,
}

/// How many derivatives are wanted.
pub const VALUE: usize = 0;
pub const GRADIENT: usize = 1;
pub const CURVATURE: usize = 2;

/// A group of samples that share a linear predictor, and the sums of their terms' derivatives by it.
#[derive(Clone, Copy)]
pub struct GroupSums<S: Simd> {
    pub predictor: Lanes<S>,
    pub slope: Lanes<S>,
    pub curvature: Lanes<S>,
}

/// The sums of terms' values and of their derivatives by the log variance.
#[derive(Clone, Copy)]
pub struct Totals<S: Simd> {
    pub value: Lanes<S>,
    pub by_ln_variance: Lanes<S>,
}

impl<S: Simd> Totals<S> {
    #[inline(always)]
    pub fn add<const ORDER: usize>(&mut self, weight: f32, term: Term<S>, group: &mut GroupSums<S>) {
        self.value = term.value.mul_add(weight, self.value);
        if ORDER == GRADIENT {
            self.by_ln_variance = term.by_ln_variance.mul_add(weight, self.by_ln_variance);
        }
        if ORDER >= GRADIENT {
            group.slope = term.slope.mul_add(weight, group.slope);
        }
        if ORDER == CURVATURE {
            group.curvature = term.curvature.mul_add(weight, group.curvature);
        }
    }
}

/// A cell's latent mode while it is being found.
#[derive(Clone, Copy)]
pub struct Mode<S: Simd> {
    cell: usize,
    ln_rate: Lanes<S>,
    score: Lanes<S>,
    rate: Lanes<S>,
    ln_integrand: Lanes<S>,
}

impl<S: Simd> Mode<S> {
    #[inline(always)]
    pub fn blank(zero: Lanes<S>) -> Self {
        Self { cell: 0, ln_rate: zero, score: zero, rate: zero, ln_integrand: zero }
    }
}

/// Adds the log likelihoods of up to [`BATCH`] cells to `totals` and to their groups. `modes` is scratch.
///
/// One cell's arithmetic is a chain too long for the processor to overlap with the next one's, so the cells
/// that the series cannot take go through three short loops.
#[inline(always)]
pub fn add_likelihoods<S: Simd, const ORDER: usize>(
    cells: &[Cell],
    variance: &Variance<S>,
    groups: &mut [GroupSums<S>],
    modes: &mut [Mode<S>],
    totals: &mut Totals<S>,
) {
    let (mut waiting, mut widths) = (0, Product::one(variance.ln.token()));
    for (index, cell) in cells.iter().enumerate() {
        let group = &mut groups[cell.group as usize];
        match cell.by_series(group.predictor, variance) {
            Some((term, one_plus_w)) => {
                totals.add::<ORDER>(1.0, term, group);
                widths.times(one_plus_w);
            }
            None => (modes[waiting].cell, waiting) = (index, waiting + 1),
        }
    }
    if waiting < cells.len() {
        totals.value = widths.ln().mul_add(-0.5, totals.value);
    }
    let modes = &mut modes[..waiting];
    for mode in &mut *modes {
        let cell = &cells[mode.cell];
        cell.approach(groups[cell.group as usize].predictor, variance, mode);
    }
    for mode in &mut *modes {
        cells[mode.cell].refine(variance, mode);
    }
    for mode in &*modes {
        let cell = &cells[mode.cell];
        totals.add::<ORDER>(cell.weight, cell.integrate(variance, mode), &mut groups[cell.group as usize]);
    }
}

/// A product of up to a hundred positive numbers of any size.
pub struct Product<S: Simd> {
    fraction: Lanes<S>,
    doublings: i32x16<S>,
}

impl<S: Simd> Product<S> {
    #[inline(always)]
    pub fn one(simd: S) -> Self {
        Self { fraction: splat(simd, 1.0), doublings: i32x16::splat(simd, 0) }
    }

    #[inline(always)]
    pub fn times(&mut self, factor: Lanes<S>) {
        let bits: i32x16<S> = factor.bitcast();
        self.doublings += (bits >> 23) - 127;
        self.fraction *= ((bits & 0x007f_ffff) | 0x3f80_0000).bitcast::<Lanes<S>>();
    }

    #[inline(always)]
    pub fn ln(&self) -> Lanes<S> {
        self.doublings.to_float::<Lanes<S>>().mul_add(std::f32::consts::LN_2, ln(self.fraction))
    }
}

impl Cell {
    /// Only counts too small for the series may have a weight other than 1.
    pub fn new(count: f64, offset: f64, weight: f64, group: usize) -> Self {
        let (scale, ln_scale) = if count > 1.0 { (count, count.ln()) } else { (1.0, 0.0) };
        let [count, scale, offset, ln_scale, weight] =
            [count, scale, offset - ln_scale, ln_scale, weight].map(|x| x as f32);
        Self { count, scale, ln_scale, offset, weight, group: group as u32 }
    }

    /// The log likelihood without its `−ln(1 + w) / 2`, and `1 + w`, if every lane is close enough for the series.
    #[inline(always)]
    fn by_series<S: Simd>(&self, predictor: Lanes<S>, variance: &Variance<S>) -> Option<(Term<S>, Lanes<S>)> {
        if self.count < SERIES_COUNT {
            return None;
        }
        let (mean, w_at_count) = (predictor + self.offset, variance.value * self.count);
        let b = 1.0 / (w_at_count + 1.0);
        let u = mean * b;
        if !u.abs().simd_lt(CLOSE).all_true() {
            return None;
        }
        // The rate at the mode is count × (1 + excess), where u = excess + b (ln(1 + excess) − excess).
        // Inverting that gives a series in u, and integrating it gives the log of the integrand.
        let (second, third) = (b.mul_sub(0.5, 1.0 / 3.0), b.mul_add(b.mul_sub(0.625, 5.0 / 6.0), 0.25));
        let bent = u * b;
        let excess = (u * bent).mul_add(u.mul_add(u.mul_add(third, second), 0.5), u);
        let area = bent.mul_add(u.mul_add(u.mul_add(third * 0.2, second * 0.25), 1.0 / 6.0), 0.5);
        let (score, w) = (excess * -self.count, w_at_count.mul_add(excess, w_at_count));
        let one_plus_w = w + 1.0;
        let rest = 1.0 / one_plus_w;
        // The weight of the count, against the predictor, in the latent mode.
        let reliability = w * rest;
        // The correction's first term in the Laplace variance σ² / (1 + w).
        let size = variance.value * rest * reliability;
        let correction = size * reliability.mul_sub(5.0 / 24.0, 0.125);
        let through_w =
            size.mul_sub(reliability.mul_add(reliability.mul_add(-0.625, 2.0 / 3.0), -0.125), reliability * 0.5) * rest;
        let term = Term {
            value: (mean * u).mul_add(area * -self.count, correction),
            slope: score + through_w,
            curvature: rest
                * (reliability * rest)
                    .mul_add(rest.mul_sub(0.5, reliability * 0.5), excess.mul_add(self.count, self.count)),
            by_ln_variance: through_w
                .mul_add(w_at_count + 1.0, (score * score).mul_add(variance.value * 0.5, correction)),
        };
        Some((term, one_plus_w))
    }

    /// Brings the mode within a few hundredths.
    #[inline(always)]
    fn approach<S: Simd>(&self, predictor: Lanes<S>, variance: &Variance<S>, mode: &mut Mode<S>) {
        // w solves w + ln w = level: it is Wright's omega function.
        let (mean, lifted) = (predictor + self.offset, variance.value * self.count);
        let ln_w_at_mean = variance.ln + (mean + self.ln_scale);
        let level = ln_w_at_mean + lifted;
        let rise = (level + 5.0).max(0.0);
        let mut distance = (rise * rise).mul_add(-polynomial(rise, OMEGA), lifted);
        let low = level.simd_lt(OMEGA_FITTED_TO);
        if !low.all_true() {
            let high = level.max(OMEGA_FITTED_TO);
            distance = low.select(distance, ln(high - rough_ln(high) + 0.2) - ln_w_at_mean);
        }
        (mode.ln_rate, mode.score) = (mean + distance, distance * variance.inverse);
        if self.count >= SERIES_COUNT {
            // A large count needs its mode far more exactly, and near the count a parabola gives that.
            let score = mean * -self.count / (lifted + 1.0);
            let ln_rate = score.mul_add(variance.value, mean);
            let close = ln_rate.abs().simd_lt(CLOSE / 2.0);
            (mode.ln_rate, mode.score) = (close.select(ln_rate, mode.ln_rate), close.select(score, mode.score));
        }
    }

    /// One Halley step finishes the mode; the cubic Taylor series gives what it gains.
    #[inline(always)]
    fn refine<S: Simd>(&self, variance: &Variance<S>, mode: &mut Mode<S>) {
        let (start, score) = (mode.ln_rate, mode.score);
        let (growth, excess) = (Exponential::of(start), self.count - self.scale);
        let rate = growth.value * self.scale;
        let slope = growth.minus_one.mul_add(-self.scale, excess) - score;
        let damping = 1.0 / rate.mul_add(variance.value, 1.0);
        let damped = slope * damping;
        let newton = damped * variance.value;
        let gain = newton * (rate * newton).mul_add(newton * (-1.0 / 6.0), slope * 0.5);
        let score_step = damped * damping.mul_sub(0.5, 0.5).mul_add(newton, 1.0);
        let step = score_step * variance.value;
        let fall = (score * score).mul_add(variance.value * 0.5, growth.minus_linear * self.scale);
        mode.ln_integrand = start.mul_add(excess, gain - fall);
        (mode.ln_rate, mode.score) = (start + step, score + score_step);
        mode.rate = rate * step.mul_add(step.mul_add(0.5, 1.0), 1.0);
    }

    #[inline(always)]
    fn integrate<S: Simd>(&self, variance: &Variance<S>, mode: &Mode<S>) -> Term<S> {
        let correction = variance.corrections.at(variance.ln + (mode.ln_rate + self.ln_scale));
        let one_plus_w = mode.rate.mul_add(variance.value, 1.0);
        let rest = 1.0 / one_plus_w;
        let reliability = 1.0 - rest;
        let by_ln_w = reliability.mul_add(-0.5, correction.by_ln_w);
        let by_ln_w_twice = (reliability * rest).mul_add(-0.5, correction.by_ln_w_twice);
        let through_w = by_ln_w * rest;
        Term {
            value: ln(one_plus_w).mul_add(-0.5, mode.ln_integrand + correction.value),
            slope: mode.score + through_w,
            curvature: rest * rest.mul_add(by_ln_w.mul_sub(reliability, by_ln_w_twice), mode.rate),
            by_ln_variance: through_w.mul_add(
                variance.value.mul_add(self.count, 1.0),
                (mode.score * mode.score).mul_add(variance.value * 0.5, correction.by_ln_variance),
            ),
        }
    }
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::simd::testing::on_every_level;
    use crate::special::ln_sum_exp;

    /// The log likelihood, its slope and curvature in the predictor, and its slope in the log variance.
    pub fn one_cell(count: f64, ln_mean: f64, ln_variance: f64) -> [f64; 4] {
        dispatch!(simd => {
                let variance = Variance::new(splat(simd, ln_variance as f32));
                let (zero, cells) = (splat(simd, 0.0), [Cell::new(count, ln_mean, 1.0, 0)]);
                let mut groups = [GroupSums { predictor: zero, slope: zero, curvature: zero }; 2];
                let (modes, mut totals) = (&mut [Mode::blank(zero)], [Totals { value: zero, by_ln_variance: zero }; 2]);
                add_likelihoods::<_, GRADIENT>(&cells, &variance, &mut groups[..1], modes, &mut totals[0]);
                add_likelihoods::<_, CURVATURE>(&cells, &variance, &mut groups[1..], modes, &mut totals[1]);
                [totals[0].value, groups[0].slope, groups[1].curvature, totals[0].by_ln_variance]
                    .map(|lanes| f64::from(lanes[7]))
        })
    }

    /// The same log likelihood by bisection for the mode and a fine trapezoid rule around it.
    fn by_quadrature(count: f64, ln_mean: f64, ln_variance: f64) -> f64 {
        let (scale, variance) = (count.max(1.0), ln_variance.exp());
        let mean = ln_mean - scale.ln();
        let (mut low, mut high) = (-2000.0, 100.0);
        for _ in 0..100 {
            let middle: f64 = (low + high) / 2.0;
            *(if count - scale * middle.exp() > (middle - mean) / variance { &mut low } else { &mut high }) = middle;
        }
        let width = (scale * low.exp() + 1.0 / variance).sqrt().recip();
        let step = (width / 4.0).min(0.2);
        let nodes = (40.0 * width / step) as i32;
        let terms: Vec<f64> = (-nodes..=nodes)
            .map(|k| low + f64::from(k) * step)
            .map(|t| count * t - scale * t.exp_m1() - (t - mean).powi(2) / (2.0 * variance))
            .collect();
        ln_sum_exp(&terms) + (step / (std::f64::consts::TAU * variance).sqrt()).ln()
    }

    proptest! {
        #![proptest_config(crate::random::seeded_cases(4000))]
        #[test]
        fn the_likelihood_and_its_derivatives_agree_with_quadrature_on_every_instruction_set(
            count in prop::sample::select(vec![0.0, 0.0, 1.0, 2.0, 5.0, 9.0, 10.0, 30.0, 100.0, 3e3, 1e7, 1e10]),
            ln_variance in -24.0..9.2f64,
            distance in -6.0..6.0f64,
        ) {
            let ln_variance = f64::from(ln_variance as f32);
            let sd = (ln_variance.exp() + 1.0 / f64::max(count, 1.0)).sqrt();
            let ln_mean = f64::max(count, 1.0).ln() + (distance * sd).min(4.0 + 4.0 * ln_variance.exp().sqrt());
            let exact = by_quadrature(count, ln_mean, ln_variance);
            let nudge = 0.01 * sd;
            let [below, above] = [-nudge, nudge].map(|by| by_quadrature(count, ln_mean + by, ln_variance));
            let [narrower, wider] = [-0.01, 0.01].map(|by| by_quadrature(count, ln_mean, ln_variance + by));
            let size = 1.0 + exact.abs();
            for [value, slope, curvature, by_ln_variance] in on_every_level(|| one_cell(count, ln_mean, ln_variance)) {
                // Only a σ above 20 reaches the coarse end of the table.
                let loose = if ln_variance > 6.0 { 20.0 } else { 1.0 };
                prop_assert!((value - exact).abs() < 1e-4 * size * loose, "{value} {exact}");
                prop_assert!((slope - (above - below) / (2.0 * nudge)).abs() * sd < 3e-3 * size * loose);
                prop_assert!((by_ln_variance - (wider - narrower) / 0.02).abs() < 3e-3 * size * loose);
                let difference = (2.0 * exact - above - below) / (nudge * nudge);
                // The curvature only places proposals, and the table's quadratic patches resolve it to about 2e-3.
                prop_assert!((curvature - difference).abs() < 0.05 * size / (sd * sd) + 2e-3, "{curvature} {difference}");
            }
        }
    }
}
