//! Each likelihood against its textbook formula, finite differences, sums of probabilities and its own draws.

use libm::lgamma;
use proptest::prelude::*;

use super::*;
use crate::random::{Purpose, seeded_cases, stream};
use crate::simd::testing::on_every_level;

/// The textbook's negative binomial log probability.
pub fn ln_negative_binomial(count: f64, mean: f64, dispersion: f64) -> f64 {
    let size = 1.0 / dispersion;
    let success = size / (size + mean);
    lgamma(count + size) - lgamma(size) - lgamma(count + 1.0) + size * success.ln() + count * (1.0 - success).ln()
}

fn ln_poisson(count: f64, mean: f64) -> f64 {
    count * mean.ln() - mean - lgamma(count + 1.0)
}

fn one<D: CountDistribution>(count: f64, predictor: f64, ln_dispersion: f64) -> LnProbability {
    D::with_dispersion(ln_dispersion.exp()).ln_probabilities(&Observed::new(&[count]), &[predictor])[0]
}

fn close(left: f64, right: f64, tolerance: f64) -> bool {
    (left - right).abs() < tolerance * (1.0 + right.abs())
}

/// `mean_at` gives the expected response at a predictor.
fn check_likelihood(family: impl Likelihood, response: f64, predictor: f64, mean_at: fn(f64) -> f64) {
    const STEP: f64 = 1e-4;
    let [down, here, up] = [-STEP, 0.0, STEP].map(|by| family.at(Point::new(response, (predictor + by).exp())));
    let slope = |of: fn(LnLikelihood) -> f64| (of(up) - of(down)) / (2.0 * STEP);
    assert!(close(here.score, slope(|at| at.value), 1e-5));
    assert!(close(here.observed_information, -slope(|at| at.score), 1e-6));
    assert!(close(here.information_slope, slope(|at| at.information), 1e-6));
    // The observed information is linear in the response, so its expectation is its value at the mean.
    let at_mean = family.at(Point::new(mean_at(predictor), predictor.exp()));
    assert!(close(here.information, at_mean.observed_information, 1e-12));
}

/// `at` takes changes of the predictor and of the log dispersion.
fn check_derivatives(at: impl Fn(f64, f64) -> LnProbability, step: f64, tolerance: f64) {
    let (here, up, down, wide, narrow) = (at(0.0, 0.0), at(step, 0.0), at(-step, 0.0), at(0.0, step), at(0.0, -step));
    for (exact, difference) in [
        (here.by_predictor, up.value - down.value),
        (here.by_dispersion, wide.value - narrow.value),
        (here.by_predictor_twice, up.by_predictor - down.by_predictor),
        (here.by_both, up.by_dispersion - down.by_dispersion),
        (here.by_dispersion_twice, wide.by_dispersion - narrow.by_dispersion),
    ] {
        let slack = tolerance * (1.0 + exact.abs() + 0.01 * here.by_predictor_twice.abs());
        assert!((exact - difference / (2.0 * step)).abs() < slack, "{exact} {}", difference / (2.0 * step));
    }
}

fn check_tail<D: CountDistribution>(count: usize, predictor: f64, dispersion: f64) {
    let (family, counts) = (D::with_dispersion(dispersion), (0..=count).map(|count| count as f64).collect::<Vec<_>>());
    let all = family.ln_probabilities(&Observed::new(&counts), &vec![predictor; count + 1]);
    let exact = 1.0 - all[..count].iter().map(|below| below.value.exp()).sum::<f64>();
    let of_zero = family.zero_probabilities(&[predictor]);
    let tail = family.upper_tails(&[count as f64], &[predictor], &all[count..], &of_zero)[0];
    assert!((tail - exact).abs() < 3e-4 + 0.005 * exact.min(1.0 - exact), "{tail} {exact}");
}

fn check_draws<D: CountDistribution>(predictor: f64, inflation: f64) {
    const DRAWS: usize = 40_000;
    let (mixing, mut random) = (D::with_dispersion(1.0 / 1.5).mixing(), stream(0, Purpose::Simulations, 0));
    let inflation = ZeroInflation::from_kappa(ZeroInflation::kappa_of(inflation));
    let draw = |_| if inflation.draw(&mut random) { 0.0 } else { mixing.count(predictor.exp(), &mut random) };
    let draws: Vec<f64> = (0..DRAWS).map(draw).collect();
    for count in [0.0, 1.0, 2.0, 3.0] {
        let plain = one::<D>(count, predictor, -1.5f64.ln());
        let expected = inflation.apply(plain, count == 0.0).ln_probability.value.exp() * DRAWS as f64;
        let seen = draws.iter().filter(|&&draw| draw == count).count() as f64;
        assert!((seen - expected).abs() < 4.0 * expected.sqrt(), "{count}: {seen} {expected}");
    }
}

#[test]
fn draws_have_the_stated_probabilities() {
    for (predictor, inflation) in [(-1.0, 0.0), (1.2, 0.0), (0.5, 0.3)] {
        check_draws::<Poisson>(predictor, inflation);
        check_draws::<NegativeBinomial>(predictor, inflation);
        check_draws::<PoissonLognormal>(predictor, inflation);
    }
}

#[test]
fn the_negative_binomial_nears_the_poisson_without_losing_precision() {
    for (count, mean) in [(0.0, 2.5), (7.0, 2.5), (40.0, 55.0)] {
        let point = Point::new(count, mean);
        assert!((NegativeBinomial::new(1e-13).at(point).value - Poisson.at(point).value).abs() < 1e-9);
    }
}

#[test]
fn the_bernoulli_gives_logistic_probabilities() {
    assert!(close(Bernoulli.at(Point::new(1.0, 3.0)).value, 0.75f64.ln(), 1e-14));
    assert!(close(Bernoulli.at(Point::new(0.0, 3.0)).value, 0.25f64.ln(), 1e-14));
}

fn counts() -> impl Strategy<Value = f64> {
    prop_oneof![0..4u32, 0..3000u32].prop_map(f64::from)
}

proptest! {
    #![proptest_config(seeded_cases(100))]

    #[test]
    fn probabilities_match_the_textbook(count in counts(), off in -3.0..3.0f64, ln_dispersion in -6.0..4.0f64) {
        let (predictor, dispersion) = ((count + 1.0).ln() + off, ln_dispersion.exp());
        let (mean, family) = (predictor.exp(), NegativeBinomial::new(dispersion));
        let exact = ln_negative_binomial(count, mean, dispersion);
        for own in on_every_level(|| one::<NegativeBinomial>(count, predictor, ln_dispersion)) {
            prop_assert!(close(own.value, exact, 1e-9));
        }
        let left_out = count * predictor - lgamma(count + 1.0);
        prop_assert!(close(family.ln_likelihood_of_dispersion(count, mean) + left_out, exact, 1e-9));
        let saturated = if count > 0.0 { ln_negative_binomial(count, count, dispersion) } else { 0.0 };
        prop_assert!(close(family.at(Point::new(count, mean)).value, exact - saturated, 1e-9));
        prop_assert!(close(one::<Poisson>(count, predictor, 0.0).value, ln_poisson(count, mean), 1e-9));
    }

    #[test]
    fn scores_and_information_match_differences(count in counts(), off in -3.0..3.0f64, ln_dispersion in -6.0..4.0f64) {
        let predictor = (count + 1.0).ln() + off;
        check_likelihood(Poisson, count, predictor, f64::exp);
        check_likelihood(NegativeBinomial::new(ln_dispersion.exp()), count, predictor, f64::exp);
        check_likelihood(Bernoulli, (count / 3.0).min(1.0), off, |predictor| 1.0 / (1.0 + (-predictor).exp()));
    }

    #[test]
    fn derivatives_match_differences(count in counts(), off in -2.0..2.0f64, ln_dispersion in -4.0..3.0f64) {
        let predictor = (count + 1.0).ln() + off * (ln_dispersion / 2.0).exp().min(1.0);
        let moved = |of: fn(f64, f64, f64) -> LnProbability| {
            move |by: f64, wider: f64| of(count, predictor + by, ln_dispersion + wider)
        };
        check_derivatives(moved(one::<Poisson>), 1e-4, 1e-5);
        check_derivatives(moved(one::<NegativeBinomial>), 1e-4, 1e-5);
        // Single precision needs a longer step.
        check_derivatives(moved(one::<PoissonLognormal>), 0.02, 0.01);
    }

    #[test]
    fn inflation_matches_its_formula_and_differences(
        count in (0..3u32).prop_map(f64::from),
        predictor in -2.0..3.0f64,
        ln_dispersion in -3.0..2.0f64,
        probability in 0.05..0.95f64,
    ) {
        const STEP: f64 = 1e-5;
        let kappa = ZeroInflation::kappa_of(probability);
        let at = |by: f64, wider: f64, more: f64| {
            let plain = one::<NegativeBinomial>(count, predictor + by, ln_dispersion + wider);
            ZeroInflation::from_kappa(kappa + more).apply(plain, count == 0.0)
        };
        let [down, here, up] = [-STEP, 0.0, STEP].map(|more| at(0.0, 0.0, more));
        let sampled = (1.0 - probability) * ln_negative_binomial(count, predictor.exp(), ln_dispersion.exp()).exp();
        let structural = if count == 0.0 { probability } else { 0.0 };
        prop_assert!(close(here.ln_probability.value, (sampled + structural).ln(), 1e-10));
        check_derivatives(|by, wider| at(by, wider, 0.0).ln_probability, 1e-4, 1e-5);

        let slope = |of: fn(&zero_inflated::Inflated) -> f64| (of(&up) - of(&down)) / (2.0 * STEP);
        let information = here.information.map_or([0.0; 3], |own| [own.predictor, own.dispersion, own.kappa]);
        prop_assert!(close(here.by_kappa, slope(|at| at.ln_probability.value), 1e-6));
        prop_assert!(close(information[0], -slope(|at| at.ln_probability.by_predictor), 1e-6));
        prop_assert!(close(information[1], -slope(|at| at.ln_probability.by_dispersion), 1e-6));
        prop_assert!(close(information[2], -slope(|at| at.by_kappa), 1e-6));
    }

    #[test]
    fn tails_match_sums_of_probabilities(
        count in prop_oneof![1..5usize, 1..400usize],
        off in -2.0..2.0f64,
        ln_dispersion in -5.0..4.0f64,
    ) {
        let dispersion = ln_dispersion.exp();
        let predictor = (count as f64).ln() + off * (dispersion + 1.0 / count as f64).sqrt();
        check_tail::<Poisson>(count, predictor, dispersion);
        check_tail::<NegativeBinomial>(count, predictor, dispersion);
        check_tail::<PoissonLognormal>(count, predictor, dispersion);
    }
}
