//! The Poisson-lognormal likelihood of one count, with the latent abundance integrated out.

use super::correction::{Correction, CorrectionRows};
use crate::simd::*;

/// One count, or several like it. Log rates are measured from the count's own log, so that counts in the
/// millions keep their precision in `f32`.
#[derive(Clone, Copy)]
pub struct Cell {
    count: f32,
    /// The count, or 1 in place of 0.
    scale: f32,
    ln_scale: f32,
    /// The log of the expected count over `scale` when the linear predictor is zero.
    offset: f32,
    pub weight: f32,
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

impl<S: Simd> Term<S> {
    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        let zero = splat(simd, 0.0);
        Self { value: zero, slope: zero, curvature: zero, by_ln_variance: zero }
    }

    #[inline(always)]
    pub fn add(&mut self, weight: f32, other: Self) {
        self.value = other.value.mul_add(weight, self.value);
        self.slope = other.slope.mul_add(weight, self.slope);
        self.curvature = other.curvature.mul_add(weight, self.curvature);
        self.by_ln_variance = other.by_ln_variance.mul_add(weight, self.by_ln_variance);
    }
}

impl Cell {
    pub fn new(count: f64, offset: f64, weight: f64) -> Self {
        let (scale, ln_scale) = if count > 1.0 { (count, count.ln()) } else { (1.0, 0.0) };
        let offset = (offset - ln_scale) as f32;
        Self {
            count: count as f32,
            scale: scale as f32,
            ln_scale: ln_scale as f32,
            offset,
            weight: weight as f32,
        }
    }

    /// Nearly the mode of the latent log rate, and its distance from `mean` over the variance.
    #[inline(always)]
    fn approach_mode<S: Simd>(&self, mean: Lanes<S>, variance: &Variance<S>) -> (Lanes<S>, Lanes<S>) {
        // Close to the count, the Poisson term is nearly a parabola.
        let pull =
            mean.mul_add(-self.scale, self.count - self.scale) / variance.value.mul_add(self.scale, 1.0);
        let mode = pull.mul_add(variance.value, mean);
        let close = mode.abs().simd_lt(0.3);
        if close.all_true() {
            return (mode, pull);
        }
        // Elsewhere w solves w + ln w = level (Wright's omega function).
        let lifted = variance.value * self.count;
        let ln_w_at_mean = variance.ln + (mean + self.ln_scale);
        let level = ln_w_at_mean + lifted;
        let rise = (level + 5.0).max(0.0);
        let omega = [0.031_096_93, -0.020_962_58, 0.007_376_496, -9.422_744e-4, 5.348_287e-5, -1.147_453e-6];
        let small_w = rise * rise * polynomial(rise, omega);
        let high = level.max(8.0);
        let large_w = high - rough_ln(high) + 0.2;
        let distance = level.simd_lt(8.0).select(lifted - small_w, ln(large_w) - ln_w_at_mean);
        (close.select(mode, mean + distance), close.select(pull, distance * variance.inverse))
    }

    /// The log likelihood at each lane's linear predictor and variance.
    #[inline(always)]
    pub fn likelihood<S: Simd>(&self, predictor: Lanes<S>, variance: &Variance<S>) -> Term<S> {
        let (start, pull) = self.approach_mode(predictor + self.offset, variance);
        let (growth, excess) = (Exponential::of(start), self.count - self.scale);
        let rate = growth.value * self.scale;
        let slope = growth.minus_one.mul_add(-self.scale, excess) - pull;
        let w = rate * variance.value;

        // One Halley step finishes the mode; the cubic Taylor series gives what it gains.
        let damping = 1.0 / (w + 1.0);
        let damped = slope * damping;
        let newton = damped * variance.value;
        let gain = newton * (rate * newton).mul_add(newton * (-1.0 / 6.0), slope * 0.5);
        let height =
            start.mul_sub(excess, growth.minus_linear * self.scale) - pull * pull * variance.value * 0.5;
        let pull_step = damped * (w * damping).mul_add(newton * -0.5, 1.0);
        let (pull, step) = (pull + pull_step, pull_step * variance.value);
        let stretch = step.mul_add(step.mul_add(0.5, 1.0), 1.0);
        let w = w * stretch;
        let rest = 1.0 / (w + 1.0);
        let share = w * rest;

        let laplace_variance = variance.value * rest;
        let correction = if laplace_variance.simd_lt(Correction::<S>::SERIES_BELOW).all_true() {
            Correction::series(laplace_variance, share)
        } else {
            variance.corrections.at(variance.ln + (start + step + self.ln_scale))
        };
        let by_ln_w = share.mul_add(-0.5, correction.by_ln_w);
        let by_ln_w_twice = (share * rest).mul_add(-0.5, correction.by_ln_w_twice);
        let through_w = by_ln_w * rest;
        Term {
            value: ln(w + 1.0).mul_add(-0.5, height + gain + correction.value),
            slope: pull + through_w,
            curvature: rest * rest.mul_add(by_ln_w.mul_sub(share, by_ln_w_twice), rate * stretch),
            by_ln_variance: through_w.mul_add(
                variance.value.mul_add(self.count, 1.0),
                (pull * pull).mul_add(variance.value * 0.5, correction.by_ln_variance),
            ),
        }
    }
}

/// The Poisson log likelihood of a count whose log mean is `predictor + offset`. It is taken in `f64`
/// because overdispersed counts miss this model by millions of log units.
pub fn poisson_likelihood(count: f64, offset: f64, predictor: f64) -> [f64; 3] {
    let scale = count.max(1.0);
    let ln_ratio = (predictor + offset - scale.ln()).min(40.0);
    let excess = scale * ln_ratio.exp_m1();
    [count * ln_ratio - excess, count - scale - excess, scale + excess]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::simd::testing::on_every_level;
    use crate::special::ln_sum_exp;

    /// The same log likelihood by bisection for the mode and a fine trapezoid rule around it.
    fn by_quadrature(count: f64, ln_mean: f64, ln_variance: f64) -> f64 {
        let (scale, variance) = (count.max(1.0), ln_variance.exp());
        let mean = ln_mean - scale.ln();
        let (mut low, mut high) = (-2000.0, 100.0);
        for _ in 0..100 {
            let middle: f64 = (low + high) / 2.0;
            *(if count - scale * middle.exp() > (middle - mean) / variance { &mut low } else { &mut high }) =
                middle;
        }
        let width = (scale * low.exp() + 1.0 / variance).sqrt().recip();
        let step = (width / 4.0).min(0.2);
        let reach = (40.0 * width / step) as i32;
        let terms: Vec<f64> = (-reach..=reach)
            .map(|k| low + f64::from(k) * step)
            .map(|t| count * t - scale * t.exp_m1() - (t - mean).powi(2) / (2.0 * variance))
            .collect();
        ln_sum_exp(&terms) + (step / (std::f64::consts::TAU * variance).sqrt()).ln()
    }

    proptest! {
        #![proptest_config(crate::random::seeded_cases(4000))]
        #[test]
        fn the_likelihood_and_its_derivatives_agree_with_quadrature_on_every_instruction_set(
            count in prop::sample::select(vec![0.0, 0.0, 1.0, 2.0, 5.0, 13.0, 100.0, 3e3, 1e7, 1e10]),
            ln_variance in -24.0..9.2f64,
            distance in -6.0..6.0f64,
        ) {
            let ln_variance = f64::from(ln_variance as f32);
            let spread = (ln_variance.exp() + 1.0 / f64::max(count, 1.0)).sqrt();
            let ln_mean = f64::max(count, 1.0).ln() + (distance * spread).min(4.0 + 4.0 * ln_variance.exp().sqrt());
            let exact = by_quadrature(count, ln_mean, ln_variance);
            let nudge = 0.01 * spread;
            let [below, above] = [-nudge, nudge].map(|by| by_quadrature(count, ln_mean + by, ln_variance));
            let [narrower, wider] = [-0.01, 0.01].map(|by| by_quadrature(count, ln_mean, ln_variance + by));
            let size = 1.0 + exact.abs();
            for [value, slope, curvature, by_ln_variance] in on_every_level(|| dispatch!(simd => {
                let variance = Variance::new(splat(simd, ln_variance as f32));
                let term = Cell::new(count, ln_mean, 1.0).likelihood(splat(simd, 0.0), &variance);
                [term.value, term.slope, term.curvature, term.by_ln_variance].map(|lanes| f64::from(lanes[7]))
            })) {
                // Only a σ above 20 reaches the coarse end of the table.
                let loose = if ln_variance > 6.0 { 20.0 } else { 1.0 };
                prop_assert!((value - exact).abs() < 1e-4 * size * loose, "{value} {exact}");
                prop_assert!((slope - (above - below) / (2.0 * nudge)).abs() * spread < 3e-3 * size * loose);
                prop_assert!((by_ln_variance - (wider - narrower) / 0.02).abs() < 3e-3 * size * loose);
                let bend = (2.0 * exact - above - below) / (nudge * nudge);
                prop_assert!((curvature - bend).abs() * spread * spread < 0.05 * size * loose, "{curvature} {bend}");
            }
        }
    }
}
