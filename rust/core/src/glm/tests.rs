//! The regressions against closed forms, finite differences and a search over the textbook likelihood.

use proptest::prelude::*;

use super::*;
use crate::families::tests::ln_negative_binomial;
use crate::random::seeded_cases;

/// A design this large leaves the prior of the coefficients no weight.
const SCALE: f64 = 4096.0;
const GROUP: usize = 5;
const STARTS: [i64; 2] = [0, 2 * GROUP as i64];
const COLUMNS: [i32; 2 * GROUP] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9];

/// One feature in two groups, with a coefficient for each and no offsets.
fn two_groups<'a>(cells: &'a [f64], job: &'a Job) -> Regressions<'a> {
    let design = Matrix::new([[SCALE, 0.0].repeat(GROUP), [0.0, SCALE].repeat(GROUP)].concat(), 2).unwrap();
    let table = SparseRows::new(&STARTS, &COLUMNS, cells, 2 * GROUP).unwrap();
    Regressions::new(table, &design, &[0.0; 2 * GROUP], job).unwrap()
}

fn test_difference(cells: &[f64], family: Family) -> (FeatureFit, Test) {
    let (job, difference) = (Job::new(1).unwrap(), Matrix::new(vec![-SCALE, SCALE], 2).unwrap());
    let regressions = two_groups(cells, &job);
    let (mut fits, shift) = regressions.fit(family, None).unwrap();
    let coefficients = Matrix::new(fits[0].coefficients.clone(), 2).unwrap();
    (fits.remove(0), regressions.test(family, &coefficients, &shift, &[difference]).unwrap()[0][0])
}

/// The log likelihood of one group at this mean, and the information about its log.
fn of_group(counts: &[f64], mean: f64, dispersion: f64) -> (f64, f64) {
    let ln_likelihood = counts.iter().map(|&count| ln_negative_binomial(count, mean, dispersion)).sum();
    (ln_likelihood, counts.len() as f64 * mean / (1.0 + dispersion * mean))
}

/// With Firth's penalty a group's mean has half a read added to its total, at any dispersion.
fn firth_mean(counts: &[f64]) -> f64 {
    (counts.iter().sum::<f64>() + 0.5) / counts.len() as f64
}

fn check_gradient<F: ResponseFamily>(family: F, cells: &[f64], covariate: &[f64], at: [f64; 2]) {
    const STEP: f64 = 1e-5;
    let matrix = Matrix::from_fn(cells.len(), 2, |sample, column| if column == 0 { 1.0 } else { covariate[sample] });
    let offsets: Vec<f64> = (0..cells.len()).map(|sample| (sample % 3) as f64 / 2.0).collect();
    let design = Design::new(&matrix, &offsets, &[]);
    let regression = Regression::new(&design, family, cells.iter().copied().enumerate());
    for (k, slope) in regression.at(at.into()).gradient.into_iter().enumerate() {
        let [down, up] = [-STEP, STEP].map(|by| {
            let mut moved = at;
            moved[k] += by;
            regression.at(moved.into()).penalised_ln_likelihood
        });
        assert!((slope - (up - down) / (2.0 * STEP)).abs() < 1e-6 * (1.0 + slope.abs()));
    }
}

#[test]
fn presence_adds_a_half_to_each_cell_of_a_two_by_two_table() {
    // The feature is in none of five samples, and in four of five.
    let (own, test) = test_difference(&[0.0, 0.0, 0.0, 0.0, 0.0, 3.0, 1.0, 0.0, 90.0, 2.0], Family::Presence);
    let ln_odds_ratio = (4.5f64 / 1.5).ln() - (0.5f64 / 5.5).ln();
    assert!((test.estimate.value - ln_odds_ratio).abs() < 2e-3, "{test:?}");
    // The penalised likelihood is the binomial one of that table, so the statistic is its G².
    let term = |cell: f64, expected: f64| 2.0 * cell * (cell / expected).ln();
    let g_squared = term(0.5, 2.5) + term(5.5, 3.5) + term(4.5, 2.5) + term(1.5, 3.5);
    assert!((test.statistic - g_squared).abs() < 1e-5, "{test:?}");
    assert!(own.residuals.is_empty());
}

#[test]
fn counts_in_the_billions_keep_their_precision() {
    let counts = [1.0, 1.1, 0.9, 1.2, 0.8, 2.0, 2.2, 1.8, 2.4, 1.6].map(|count| count * 1e10);
    let (_, test) = test_difference(&counts, Family::NegativeBinomial(&[0.02]));
    assert!((test.estimate.value - 2f64.ln()).abs() < 1e-3, "{test:?}");
    // Such counts are gamma variables, whose deviance between equal groups is this.
    let deviance = 2.0 * GROUP as f64 / 0.02 * (1.5f64 * 1.5 / 2.0).ln();
    assert!((test.statistic / deviance - 1.0).abs() < 1e-4, "{test:?}");
}

fn counts() -> impl Strategy<Value = Vec<f64>> {
    prop::collection::vec(prop_oneof![0..2u32, 0..200u32].prop_map(f64::from), 2 * GROUP)
}

proptest! {
    #![proptest_config(seeded_cases(32))]

    #[test]
    fn gradients_match_differences(
        counts in counts(),
        covariate in prop::collection::vec(-2.0..2.0f64, 2 * GROUP),
        at in [-1.0..3.0f64, -1.0..1.0f64],
        ln_dispersion in -5.0..2.0f64,
    ) {
        check_gradient(NegativeBinomial::new(ln_dispersion.exp()), &counts, &covariate, at);
        check_gradient(Bernoulli, &counts, &covariate, at);
    }

    #[test]
    fn two_groups_match_closed_forms_and_a_search(counts in counts(), ln_dispersion in -3.0..1.0f64) {
        let dispersion = ln_dispersion.exp();
        let (own, test) = test_difference(&counts, Family::NegativeBinomial(&[dispersion]));
        let groups = [&counts[..GROUP], &counts[GROUP..]];
        let means = groups.map(firth_mean);
        let Test { estimate, statistic } = test;
        prop_assert!((estimate.value - (means[1] / means[0]).ln()).abs() < 2e-3);

        let at = |means: [f64; 2]| [0, 1].map(|group| of_group(groups[group], means[group], dispersion));
        let variance: f64 = at(means).iter().map(|(_, information)| 1.0 / information).sum();
        prop_assert!((estimate.variance / variance - 1.0).abs() < 2e-3);
        let pearson = counts.iter().enumerate().map(|(sample, count)| {
            let mean = means[sample / GROUP];
            (count - mean).powi(2) / (mean + dispersion * mean * mean)
        });
        prop_assert!((own.pearson / pearson.sum::<f64>() - 1.0).abs() < 5e-3);

        let penalised = |means| at(means).iter().map(|(own, information)| own + 0.5 * information.ln()).sum::<f64>();
        let null = (-3000..6000).map(|node| penalised([(f64::from(node) / 1000.0).exp(); 2])).fold(f64::MIN, f64::max);
        prop_assert!((statistic - 2.0 * (penalised(means) - null)).abs() < 1e-3);
    }

    #[test]
    fn the_dispersion_has_the_likelihood_of_cox_and_reid(counts in counts()) {
        let (job, dispersions) = (Job::new(1).unwrap(), [0.3, 1.0, 4.0]);
        let own = two_groups(&counts, &job).dispersion_likelihoods(&dispersions).unwrap().into_values();
        let exact = dispersions.map(|dispersion| {
            let groups = counts.chunks(GROUP).map(|counts| of_group(counts, firth_mean(counts), dispersion));
            groups.map(|(own, information)| own - 0.5 * information.ln()).sum::<f64>()
        });
        for k in 1..dispersions.len() {
            prop_assert!(((own[k] - own[0]) - (exact[k] - exact[0])).abs() < 2e-3, "{own:?} {exact:?}");
        }
    }
}
