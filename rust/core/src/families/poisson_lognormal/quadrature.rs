//! Poisson-lognormal probabilities by the trapezoid rule, for sixteen counts at a time.
//!
//! The integral is over `d`, the log of the Poisson mean over the count (over 1 for a zero). Differences from its
//! mode keep `f32` precise at any count, and the grid spans just the part that matters, which is lopsided for zeros.

use std::f32::consts::TAU;

use fearless_simd_macros::simd;

use crate::families::LnProbability;
use crate::simd::*;

/// The grid ends where the log of the integrand has fallen this far, which is near the precision of an `f32`.
const DROP: f32 = 15.0;
/// The grid has this many nodes, and this many more for each unit of σ: the Poisson term cuts the integrand off within
/// about one unit, however wide the normal is. Judgements; a test holds the error under 0.001.
const FEWEST_NODES: usize = 15;
const NODES_PER_SD: f32 = 3.0;
/// A tail's nodes are spaced by the reciprocal of its slope plus this many roots of its curvature. A judgement; a test
/// holds the tails to sums of probabilities.
const CURVATURE_WEIGHT: f64 = 2.2;
/// Gauss-Laguerre nodes, each with its weight times `e^node`.
const LAGUERRE: [(f64, f64); 6] = [
    (0.222_846_604, 0.573_535_507),
    (1.188_932_102, 1.369_252_591),
    (2.992_736_326, 2.260_684_593),
    (5.775_143_569, 3.350_524_582),
    (9.837_467_418, 4.886_826_800),
    (15.982_873_981, 7.849_015_946),
];

/// The log probabilities, less those of the saturated Poisson fit. A gap is the count's log (0 for a zero) less
/// its predictor.
pub fn ln_likelihoods(counts: &[f64], gaps: &[f64], variance: f64) -> Vec<LnProbability> {
    let mut cells = Vec::with_capacity(counts.len());
    for (counts, gaps) in counts.chunks(LANES).zip(gaps.chunks(LANES)) {
        let padded = |values: &[f64]| std::array::from_fn(|lane| *values.get(lane).unwrap_or(&0.0) as f32);
        let (all_counts, all_gaps) = (padded(counts), padded(gaps));
        let parts = dispatch!(simd => integrate(simd, all_counts, all_gaps, variance as f32));
        cells.extend((0..counts.len()).map(|lane| {
            let [value, by_predictor, by_dispersion, by_predictor_twice, by_both, by_dispersion_twice] =
                std::array::from_fn(|part| f64::from(parts[part][lane]));
            LnProbability { value, by_predictor, by_dispersion, by_predictor_twice, by_both, by_dispersion_twice }
        }));
    }
    cells
}

/// The probability of at least each positive count.
///
/// That tail's derivative by the predictor is the count times its probability. So it is an integral over lower
/// predictors, and its complement one over higher predictors; whichever starts downhill is taken.
pub fn upper_tails(counts: &[f64], predictors: &[f64], variance: f64, own: &[LnProbability]) -> Vec<f64> {
    let step = |cell: &LnProbability| {
        let scale = 1.0 / (cell.by_predictor.abs() + CURVATURE_WEIGHT * cell.by_predictor_twice.abs().sqrt() + 1e-6);
        scale.copysign(-cell.by_predictor)
    };
    let (mut repeated, mut gaps) = (Vec::with_capacity(7 * counts.len()), Vec::with_capacity(7 * counts.len()));
    for ((&count, predictor), cell) in counts.iter().zip(predictors).zip(own) {
        let (gap, step) = (count.ln() - predictor, step(cell));
        repeated.extend([count; 7]);
        gaps.push(gap);
        gaps.extend(LAGUERRE.map(|(node, _)| gap - node * step));
    }
    let moved = ln_likelihoods(&repeated, &gaps, variance);
    let tail = |((count, cell), moved): ((&f64, &LnProbability), &[LnProbability])| {
        let saturated = cell.value - moved[0].value;
        let sum: f64 =
            LAGUERRE.iter().zip(&moved[1..]).map(|((_, weight), at)| weight * (at.value + saturated).exp()).sum();
        let side = count * sum * step(cell);
        if step(cell) < 0.0 { -side } else { 1.0 - side }
    };
    counts.iter().zip(own).zip(moved.chunks(7)).map(tail).collect()
}

/// The fields of [`LnProbability`], in order.
#[simd]
fn integrate<S: Simd>(simd: S, counts: [f32; LANES], gaps: [f32; LANES], variance: f32) -> [[f32; LANES]; 6] {
    let (count, gap) = (Lanes::load_array(simd, counts), Lanes::load_array(simd, gaps));
    let (unit, precision, sd) = (count.max(1.0), 1.0 / variance, variance.sqrt());
    let is_zero = unit - count;

    // The mode is a value of Lambert's W: Winitzki's approximation, then Newton's method.
    let ceiling = count * variance - gap;
    let argument = ln(unit * variance) + ceiling;
    let soft = argument.max(0.0) + ln(1.0 + exp(-argument.abs()));
    let lambert = soft * (1.0 - ln(1.0 + soft) / (2.0 + soft));
    let mut mode = lambert.simd_lt(1.0).select(ceiling - lambert, ln(lambert.max(1.0) / (unit * variance)));
    for _ in 0..2 {
        let at = Exponential::of(mode);
        mode -= (unit * at.minus_one + is_zero + (mode + gap) * precision) / (unit * at.value + precision);
    }
    let at = Exponential::of(mode);
    let (mean, centre) = (unit * at.value, mode + gap);
    let poisson = is_zero.simd_gt(0.5).select(at.value, unit * at.minus_linear);
    let top = -poisson - centre * centre * (0.5 * precision);

    let half_width = (2.0 * DROP / (mean + precision)).sqrt();
    let (mut low, mut high) = (-half_width, half_width.min(ln(2.0 + 2.0 * DROP / mean)));
    for end in [&mut low, &mut high] {
        for _ in 0..2 {
            let at = Exponential::of(*end);
            let fall = mean * at.minus_linear + *end * *end * (0.5 * precision);
            *end -= (fall - DROP) / (mean * at.minus_one + *end * precision);
        }
    }

    let nodes = FEWEST_NODES + (NODES_PER_SD * sd) as usize;
    let width = (high - low) / (nodes + 1) as f32;
    let (mut shift, mut sums) = (low, [splat(simd, 0.0); 5]);
    for _ in 0..nodes {
        shift += width;
        let square = shift * shift;
        let weight = exp(square * (-0.5 * precision) - mean * Exponential::of(shift).minus_linear);
        let weighted_square = weight * square;
        sums[0] += weight;
        sums[1] = weight.mul_add(shift, sums[1]);
        sums[2] += weighted_square;
        sums[3] = weighted_square.mul_add(shift, sums[3]);
        sums[4] = weighted_square.mul_add(square, sums[4]);
    }

    // The derivatives are moments of the log mean's distance from the predictor, `centre + shift`.
    let per = 1.0 / sums[0];
    let (first, second, third, fourth) = (sums[1] * per, sums[2] * per, sums[3] * per, sums[4] * per);
    let (latent_variance, skew) = (second - first * first, third - first * second);
    let (distance, square) = (centre + first, centre * (centre + 2.0 * first) + second);
    let square_variance = 4.0 * centre * (centre * latent_variance + skew) + (fourth - second * second);
    [
        (top + ln(sums[0] * width * (1.0 / (sd * TAU.sqrt())))).to_array(),
        (distance * precision).to_array(),
        (square * (0.5 * precision) - 0.5).to_array(),
        ((latent_variance * precision - 1.0) * precision).to_array(),
        (((centre * latent_variance + 0.5 * skew) * precision - distance) * precision).to_array(),
        ((square_variance * (0.25 * precision) - 0.5 * square) * precision).to_array(),
    ]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::families::poisson_lognormal::laplace::tests::one_cell;
    use crate::simd::testing::on_every_level;
    use crate::special::ln_sum_exp;

    proptest! {
        #![proptest_config(crate::random::seeded_cases(200))]
        #[test]
        fn probabilities_match_a_fine_grid(ln_count in -3.0..20.0f64, off in -4.0..4.0f64, ln_variance in -8.0..4.6f64) {
            let (count, variance) = (ln_count.exp().floor(), ln_variance.exp());
            let unit = count.max(1.0);
            let gap = off * (variance + 1.0 / unit).sqrt();
            let half_width = if count < 30.0 { 12.0 * variance.sqrt() + gap.abs() } else { 14.0 / count.sqrt() };
            let logs: Vec<f64> = (-10_000..10_000).map(|node| {
                let d = f64::from(node) * half_width / 1e4;
                let poisson = if count == 0.0 { -d.exp() } else { count * (d - d.exp_m1()) };
                poisson - (d + gap).powi(2) / (2.0 * variance)
            }).collect();
            let exact = ln_sum_exp(&logs) + (half_width / 1e4 / (std::f64::consts::TAU * variance).sqrt()).ln();
            for value in on_every_level(|| ln_likelihoods(&[count], &[gap], variance)[0].value) {
                prop_assert!((value - exact).abs() < 1e-3, "{value} {exact}");
            }
        }

        #[test]
        fn both_ways_of_integrating_agree(ln_count in -3.0..12.0f64, off in -3.0..3.0f64, ln_variance in -5.0..4.0f64) {
            let (count, variance) = (ln_count.exp().floor(), ln_variance.exp());
            let sd = (variance + 1.0 / count.max(1.0)).sqrt();
            let own = ln_likelihoods(&[count], &[off * sd], variance)[0];
            let [value, slope, _, by_ln_variance] = one_cell(count, count.max(1.0).ln() - off * sd, ln_variance);
            // Laplace's method measures a zero from the Poisson fit with a mean of 1.
            let (value, size) = (if count == 0.0 { value - 1.0 } else { value }, 1.0 + own.value.abs());
            prop_assert!((value - own.value).abs() < 1e-3 * size, "{value} {own:?}");
            prop_assert!((slope - own.by_predictor).abs() * sd < 5e-3 * size, "{slope} {own:?}");
            prop_assert!((by_ln_variance - own.by_dispersion).abs() < 5e-3 * size, "{by_ln_variance} {own:?}");
        }
    }
}
