import pickle

import numpy as np
import polars as pl
import polyurn as pu
import pytest
import studies
from builders import CENTRED, by_feature, simulate, study_of, two_groups
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from polyurn.abundance.log_abundances import _thinned_logs
from scipy import optimize, special, stats

METHODS = ["negative_binomial", "linear", "presence"]


def test_the_negative_binomial_maximises_its_penalised_likelihood():
    dose, sizes = np.linspace(-1, 1, 14), np.geomspace(1, 6, 14)
    counts = simulate(np.outer(np.linspace(-2, 2, 30), dose) + np.log(sizes), mean=1).to_numpy()
    study = study_of(counts, dose=dose, size=sizes)
    table = by_feature(pu.differential_abundance(study, "dose", method="negative_binomial", normalization="size").table)
    design = np.column_stack([np.ones(14), dose])
    for y, row in zip(counts, table.iter_rows(named=True), strict=True):
        if (dispersion := row["overdispersion"]) is None:
            continue

        def loss(coefficients, y=y, dispersion=dispersion):
            means = sizes * np.exp(design @ coefficients)
            information = design.T * (means / (1 + dispersion * means)) @ design
            likelihood = stats.nbinom.logpmf(y, 1 / dispersion, 1 / (1 + dispersion * means)).sum()
            return -likelihood - np.linalg.slogdet(information)[1] / 2

        best = optimize.minimize(loss, [np.log(y.mean() / 3), 0], method="Nelder-Mead").x[1] / np.log(2)
        assert row["coefficient"] == pytest.approx(best, abs=0.03 * row["coefficient"] / row["statistic"])


def test_the_negative_binomial_recovers_dispersions():
    random = np.random.default_rng(0)
    truth = random.lognormal(-1.5, 0.9, 400)[:, None]
    study = study_of(random.negative_binomial(1 / truth, 1 / (1 + 200 * truth), (400, 40)), group=list("ab") * 20)
    table = by_feature(pu.differential_abundance(study, "group", method="negative_binomial").table)
    errors = np.log(table["overdispersion"].to_numpy() / truth[:, 0])
    assert abs(errors.mean()) < 0.06
    assert errors.std() < 0.27


@pytest.mark.parametrize(("first", "second"), [(2, 9), (0, 6), (10, 4), (5, 5)])
def test_presence_adds_a_half_to_each_cell_of_the_two_by_two_table(first, second):
    present = [*(np.arange(10) < first), *(np.arange(10) < second)]
    study = study_of([np.multiply(present, 7), [50] * 20], group=["a"] * 10 + ["b"] * 10, size=[1.0] * 20)
    table = by_feature(pu.differential_abundance(study, "group", method="presence", normalization="size").table)
    expected = special.logit((second + 0.5) / 11) - special.logit((first + 0.5) / 11)
    assert table["log2_fold_change"][0] == pytest.approx(expected / np.log(2), rel=0.03, abs=1e-3)
    assert table["note"].to_list() == [None if first else "absent from a", "not tested: in every sample"]


@pytest.mark.parametrize("size", [1, 1.7, 12, 400])
def test_logs_are_the_mean_harmonic_number_over_all_thinnings(size):
    counts = np.array([1, 2, 9, 64, 65, 300, 5000])
    kept = np.arange(counts.max() + 1)[:, None]
    chances = stats.binom.pmf(kept, counts, 1 / size)
    logs, slopes = _thinned_logs(counts.astype(float), np.zeros(len(counts), dtype=int), np.array([float(size)]))
    np.testing.assert_allclose(logs, (chances * (special.digamma(kept + 1) + np.euler_gamma)).sum(axis=0), atol=2e-4)
    np.testing.assert_allclose(slopes, 1 - chances[0], atol=1e-9)


def test_with_many_samples_the_linear_model_is_the_t_test_of_logs():
    study = two_groups(size=150, effect=0.15, changed=30, mean=9)
    table = by_feature(
        pu.differential_abundance(study, "group", method="linear", normalization="total", center=False).table
    )
    logs = np.log2(study.to_numpy() / study.depths)
    np.testing.assert_allclose(
        table["log2_fold_change"], logs[:, 150:].mean(axis=1) - logs[:, :150].mean(axis=1), atol=2e-3
    )
    np.testing.assert_allclose(
        table["statistic"], stats.ttest_ind(logs[:, 150:], logs[:, :150], axis=1).statistic, rtol=0.05, atol=0.02
    )


@pytest.mark.parametrize("method", METHODS)
def test_depth_alone_makes_no_rare_feature_differ(method):
    study = simulate(
        np.tile(np.repeat([0, 1.8], 60), (600, 1)) + (np.arange(600) < 60)[:, None] * 5,
        mean=-1.2,
        group=["a"] * 60 + ["b"] * 60,
    )
    table = pu.differential_abundance(study, "group", method=method, **CENTRED).of_term()
    assert (table["p_value"] < 0.05).mean() < 0.07
    assert abs(table["statistic"].mean()) < 0.35


def test_a_shift_of_all_features_leaves_the_rare_ones_unchanged_in_the_linear_model():
    means = np.tile(np.linspace(-5, 3, 400)[:, None], 80)
    means[-1] += np.repeat([4, 5.3], 40)
    study = simulate(means, group=["a"] * 40 + ["b"] * 40)
    table = pu.differential_abundance(study, "group", method="linear", normalization="total").of_term()
    assert (table["q_value_centered"] <= 0.1).sum() <= 3


@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_the_one_result_whatever_the_reference(method, tmp_path):
    effects = np.zeros((80, 36))
    effects[:5, 24:] = 5
    study = simulate(effects, mean=-0.5, group=np.repeat(list("abc"), 12))
    fit = pickle.loads(pickle.dumps(pu.differential_abundance(study, "group", method=method, **CENTRED)))
    assert fit.table.schema == pu.differential_abundance(study, "group", ess=100).table.schema
    assert len(set(fit.overall["feature"][:6]) & {"f0", "f1", "f2", "f3", "f4"}) >= 3
    other = pu.differential_abundance(study, "group", method=method, reference={"group": "b"}, **CENTRED)
    for name in ("log2_fold_change", "p_value"):
        own = by_feature(fit.contrast("group", "c", "b"))[name]
        np.testing.assert_allclose(own, by_feature(other.table, "group[c vs b]")[name], rtol=2e-3, atol=2e-3)
    np.testing.assert_allclose(by_feature(fit.overall)["p_value"], by_feature(other.overall)["p_value"], rtol=2e-3)
    assert "group[c vs a]" in fit.summary()
    assert len(fit.write(tmp_path)) == 6
    with pytest.raises(pu.InputError, match="posterior draws"):
        fit.draws()


@given(arrays(np.int64, (5, 7), elements=st.sampled_from([0, 0, 1, 3, 50, 10**10])), st.sampled_from(METHODS))
def test_any_table_gives_finite_answers(counts, method):
    study = study_of(np.vstack([counts, [[4, 5, 6, 5, 4, 5, 0], [9] * 7]]), group=list("aaabbbb"))
    table = pu.differential_abundance(study, "group", method=method).table.drop_nulls("p_value")
    assert np.isfinite(
        table.select("log2_fold_change", "std_error", "lower", "upper", "q_value").to_numpy().astype(float)
    ).all()
    assert table["p_value"].is_between(0, 1).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("pool", "sizes", "scenario"), [("oral", (5, 15), "no effect"), ("marine", (10, 10), "one group shallow")]
)
def test_null_p_values_hold_on_real_tables(data, method, pool, sizes, scenario):
    tables = [studies.resample(studies.pool(pool), sizes, scenario, seed).study for seed in range(8)]
    p_values = pl.concat(pu.differential_abundance(one, "group", method=method).of_term()["p_value"] for one in tables)
    assert (p_values < 0.05).mean() <= 0.06
    assert (p_values < 0.01).mean() <= 0.015


def with_factors(features=900, samples=24, seed=0):
    random = np.random.default_rng(seed)
    treated, scores = np.arange(samples) >= samples // 2, random.normal(size=(3, samples))
    scores[0] += treated
    effects = np.where(np.arange(features) < features // 15, 1.0, 0)
    means = random.normal(0, 0.6, (features, 3)) @ scores + np.outer(effects, treated)
    return simulate(means, seed, sigma=0.25, mean=5, group=np.where(treated, "b", "a")), effects


@pytest.mark.parametrize(
    ("method", "factors"), [("poisson_lognormal", "auto"), ("linear", 3), ("negative_binomial", 5)]
)
def test_factors_take_away_what_they_confound_and_leave_the_rest(method, factors):
    study, effects = with_factors()
    plain, fit = (
        pu.differential_abundance(study, "group", method=method, factors=k, ess=100, **CENTRED) for k in (0, factors)
    )
    table, changed = by_feature(fit.table), effects > 0
    found = table["q_value"].to_numpy() <= 0.1
    # The error of the offsets is a faint fourth factor.
    assert fit.factors.width - 1 in ((3, 4) if factors == "auto" else (factors,))
    assert found[changed].mean() > 0.9 > 0.6 > (by_feature(plain.table)["q_value"].to_numpy()[changed] <= 0.1).mean()
    assert (~changed[found]).mean() < 0.15
    assert 0.93 < ((table["lower"] < effects / np.log(2)) & (table["upper"] > effects / np.log(2))).mean() < 0.995
    np.testing.assert_allclose(
        table["unadjusted"].drop_nulls(),
        by_feature(plain.table)["coefficient"].filter(table["unadjusted"].is_not_null()),
    )
    np.testing.assert_allclose(
        by_feature(fit.contrast("group", "a", "b"))["log2_fold_change"], -table["log2_fold_change"], atol=1e-5
    )


def test_auto_chooses_no_factor_where_there_are_none_or_too_few_data():
    for study in (two_groups(features=900, size=12, mean=6), with_factors(samples=6)[0], with_factors(features=100)[0]):
        fit = pu.differential_abundance(study, "group", method="linear", factors="auto")
        assert "adjusted for 0 latent factors" in repr(fit)
        assert fit.table.equals(pu.differential_abundance(study, "group", method="linear").table)


def test_factors_hold_the_rate_and_find_more_on_real_genes(data):
    methods = {"plain": "linear", "adjusted": {"method": "linear", "factors": "auto"}}
    table = pu.benchmark(studies.pool("marine"), methods=methods, repeats=4, seed=1).table.filter(overdispersion="all")
    assert table["score"][1] > table["score"][0] + 0.1
    assert table["false_discovery_proportion"][1] <= 0.12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factors": 7}, "at most 6 factors"),
        ({"factors": "many"}, 'unless it is "auto"'),
        ({"method": "lineal"}, "Did you mean 'linear'"),
        ({"method": "linear", "prior": "gamma"}, "belong to the default method"),
        ({"method": "presence"}, "in every sample"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(pu.InputError, match=message):
        pu.differential_abundance(two_groups(mean=8), "group", **options)
