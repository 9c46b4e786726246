//! With counts in the millions the model is the normal one-way random-effects model, whose likelihood has a
//! closed form.

use proptest::prelude::*;

use super::*;
use crate::Matrix;
use crate::centring::Shift;
use crate::poisson_lognormal::feature_posterior::FeaturePosterior;
use crate::poisson_lognormal::laplace::{Accuracy, Hypothesis, Laplace};
use crate::poisson_lognormal::sampler::State;
use crate::poisson_lognormal::summary::{Contrasts, Draws};
use crate::random::{LaneRandom, Purpose, seeded_cases, stream};
use crate::special::{ln_normal_cdf, ln_sum_exp};

/// Six units of three samples. The last three units are treated.
const SIZE: usize = 3;
const UNITS: usize = 6;
const LOGS: [f64; SIZE * UNITS] =
    [0.1, -0.3, 0.4, 0.9, 0.5, 1.0, -0.6, -0.2, -0.9, 1.9, 2.4, 2.0, 1.1, 1.6, 1.2, 2.8, 2.3, 2.9];
/// A design this large leaves the prior of the coefficients no weight.
const PRIOR_SD: f64 = 256.0;

fn shared(presence_factor: bool) -> Shared {
    let row = |sample: usize| [PRIOR_SD, if sample < LOGS.len() / 2 { -0.5 } else { 0.5 } * PRIOR_SD];
    let model = Model {
        design: Matrix::from_fn(LOGS.len(), 2, |sample, column| row(sample)[column]),
        offsets: vec![0.0; LOGS.len()],
        prior: VariancePrior::Flat,
        presence_factor,
        units: (0..LOGS.len()).map(|sample| sample / SIZE).collect(),
        centring: None,
    };
    Shared::new(&model, &model.units)
}

fn deep_counts() -> [f64; SIZE * UNITS] {
    LOGS.map(|log| (1e6 * log.exp()).round())
}

fn effect_row() -> Matrix {
    Matrix::new(vec![0.0, PRIOR_SD], 2).unwrap()
}

/// The normal model at σ² and τ².
struct Exact {
    /// With the coefficients integrated out, up to a constant.
    ln_likelihood: f64,
    effect: f64,
    effect_variance: f64,
}

fn exact(within: f64, between: f64) -> Exact {
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let squares = |values: &[f64]| values.iter().map(|value| (value - mean(values)).powi(2)).sum::<f64>();
    let means: Vec<f64> = LOGS.chunks(SIZE).map(mean).collect();
    let (control, treated) = means.split_at(UNITS / 2);
    let of_mean = between + within / SIZE as f64;
    let term =
        |degrees: usize, squares: f64, variance: f64| -0.5 * (degrees as f64 * variance.ln() + squares / variance);
    Exact {
        ln_likelihood: term(UNITS * (SIZE - 1), LOGS.chunks(SIZE).map(squares).sum(), within)
            + term(UNITS - 2, squares(control) + squares(treated), of_mean),
        effect: mean(treated) - mean(control),
        effect_variance: 4.0 * of_mean / UNITS as f64,
    }
}

/// The prior of both the log total variance and the log ratio.
fn ln_prior(at: f64) -> f64 {
    -0.5 * at * at
}

/// The posterior mean of `value(normal model, log total variance, log ratio)`, by quadrature.
fn expectation(value: impl Fn(&Exact, f64, f64) -> f64) -> f64 {
    let nodes = || (-70..=70).map(|node| f64::from(node) / 10.0);
    let at = |(ln_total, ln_ratio): (f64, f64)| {
        let within = ln_total.exp() / (1.0 + ln_ratio.exp());
        let model = exact(within, within * ln_ratio.exp());
        (model.ln_likelihood + ln_prior(ln_total) + ln_prior(ln_ratio), value(&model, ln_total, ln_ratio))
    };
    let (ln_weights, values): (Vec<f64>, Vec<f64>) =
        nodes().flat_map(|total| nodes().map(move |ratio| (total, ratio))).map(at).unzip();
    let ln_total = ln_sum_exp(&ln_weights);
    ln_weights.iter().zip(values).map(|(ln_weight, value)| (ln_weight - ln_total).exp() * value).sum()
}

fn with_posterior<S: Simd>(simd: S, shared: &Shared, counts: &[f64], check: impl FnOnce(&dyn FeaturePosterior<S>)) {
    let (job, prior) = (Job::new(1).unwrap(), TabulatedPrior::from_fn(LOWEST, HIGHEST, ln_prior));
    let (feature, size) = (Feature::new(shared, &job, counts.iter().copied().enumerate()), UnitSize(SIZE as f32));
    let surface =
        Surveyor { feature: &feature, size, total_prior: &prior, ratio_prior: &prior }.first(simd, 0.0).unwrap();
    check(&NestedPosterior::new(simd, feature, size, [&prior; 2], &surface).unwrap());
}

#[test]
fn eliminating_the_intercepts_gives_the_restricted_likelihood() {
    let (shared, job) = (shared(false), Job::new(1).unwrap());
    let feature = Feature::new(&shared, &job, deep_counts().into_iter().enumerate());
    let ln_within: [f32; LANES] = std::array::from_fn(|lane| (lane % 4) as f32 - 3.0);
    let ln_between: [f32; LANES] = std::array::from_fn(|lane| (lane / 4) as f32 - 3.0);
    let (ln_masses, effects) = dispatch!(simd => {
        let (ln_within, ln_between) = (Lanes::load_array(simd, ln_within), Lanes::load_array(simd, ln_between));
        let variances = VarianceComponents { ln_within, ln_between, ln_total: ln(exp(ln_within) + exp(ln_between)) };
        let (start, accuracy) = ([[0.0; LANES]; 2 + UNITS], Accuracy { gain: 1e-5, depth: f64::INFINITY });
        let fit = Laplace::fit_from(simd, &feature, &variances, &start, None, &[0.0; LANES], accuracy).unwrap();
        (fit.ln_mass().to_array(), fit.best[1].to_array())
    });
    let exact: [Exact; LANES] =
        std::array::from_fn(|lane| exact(ln_within[lane].exp().into(), ln_between[lane].exp().into()));
    for lane in 0..LANES {
        let (own, wanted) = (ln_masses[lane] - ln_masses[0], exact[lane].ln_likelihood - exact[0].ln_likelihood);
        assert!((own - wanted).abs() < 0.01, "{lane}: {own} {wanted}");
        assert!(((feature.anchor[1] + effects[lane]) * PRIOR_SD - exact[lane].effect).abs() < 1e-3);
    }
}

#[test]
fn the_chains_match_quadrature() {
    let contrasts = Contrasts::each(&effect_row(), &Shift::none(2));
    dispatch!(simd => with_posterior(simd, &shared(false), &deep_counts(), |posterior| {
        let random = LaneRandom::new(simd, stream(0, Purpose::FeatureChains, 0));
        let mut draws = Draws::new(simd, posterior, &contrasts, random).unwrap();
        draws.extend(simd, 4000).unwrap();
        let mean = |draws: &[f32], of: &dyn Fn(f64) -> f64| {
            draws.iter().map(|&draw| of(draw.into())).sum::<f64>() / draws.len() as f64
        };
        // The effect's mean is the same at all variances. Each tolerance is about five Monte Carlo errors.
        let offset = posterior.anchor()[1] * PRIOR_SD - exact(1.0, 1.0).effect;
        assert!(mean(&draws.of_contrasts[0], &|draw| draw + offset).abs() < 0.015);
        let variance = mean(&draws.of_contrasts[0], &|draw| (draw + offset).powi(2));
        assert!((variance / expectation(|model, _, _| model.effect_variance) - 1.0).abs() < 0.06, "{variance}");
        assert!((mean(&draws.of_ln_variance, &|draw| draw) - expectation(|_, ln_total, _| ln_total)).abs() < 0.015);
        assert!((mean(&draws.of_ln_ratio, &|draw| draw) - expectation(|_, _, ln_ratio| ln_ratio)).abs() < 0.02);
    }));
}

#[test]
fn tails_are_within_a_third_of_quadrature() {
    let (rows, covariance) = (effect_row(), Matrix::new(vec![0.0], 1).unwrap());
    dispatch!(simd => with_posterior(simd, &shared(false), &deep_counts(), |posterior| {
        for target in [1.0, 0.0, -2.0] {
            let from_anchor = vec![target - posterior.anchor()[1] * PRIOR_SD];
            let null = Hypothesis { rows: &rows, target: from_anchor, covariance: &covariance };
            let z = |model: &Exact| (target - model.effect) / model.effect_variance.sqrt();
            let wanted = expectation(|model, _, _| ln_normal_cdf(z(model)).exp());
            let tail = posterior.ln_tail(simd, &null, 1.0).unwrap().exp();
            assert!((tail / wanted - 1.0).abs() < 1.0 / 3.0, "{target}: {tail} {wanted}");
            // With one row, the χ² tail is both normal tails.
            let joint = posterior.ln_joint_tail(simd, &null).unwrap().exp();
            assert!((joint / (2.0 * wanted) - 1.0).abs() < 1.0 / 3.0, "{target}: {joint} {wanted}");
        }
    }));
}

proptest! {
    #![proptest_config(seeded_cases(16))]
    #[test]
    fn forces_match_differences_of_the_density(
        counts in prop::collection::vec(prop_oneof![0..3u32, 0..300u32].prop_map(f64::from), LOGS.len()),
        position in prop::collection::vec(-1.5..1.5f32, 2 + UNITS + 2),
    ) {
        const STEP: f32 = 0.03;
        dispatch!(simd => with_posterior(simd, &shared(true), &counts, |posterior| {
            let mut coordinates = posterior.coordinates(simd).unwrap();
            for k in 0..position.len() {
                let mut position: Vec<_> = position.iter().map(|&value| splat(simd, value)).collect();
                position[k] += Lanes::from_fn(simd, |lane| (lane % 3) as f32 - 1.0) * STEP;
                let (parameters, force) = (position.clone(), position.clone());
                let mut state = State { parameters, force, excess: position[0], position };
                coordinates.locate(simd, &mut state).unwrap();
                let (force, difference) = (state.force[k][1], (state.excess[2] - state.excess[0]) / (2.0 * STEP));
                assert!((force - difference).abs() < 0.02 * (1.0 + force.abs()), "{k}: {force} {difference}");
            }
        }));
    }
}
