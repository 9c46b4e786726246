import json
import pickle

import arviz
import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import CENTRED, by_feature, simulate, study_of, two_groups
from matplotlib.figure import Figure
from polars.testing import assert_frame_equal
from scipy import stats

PRIORS = ["trend", "poisson", "common", "flat", "gamma", "inverse_gamma", "lognormal"]


@pytest.fixture(scope="module")
def three():
    """Three groups and a covariate. f0 to f9 are 4 times higher in c; f10 to f19 rise with age."""
    group, age = np.repeat(["a", "b", "c"], 8), np.random.default_rng(5).normal(50, 10, 24)
    effects = np.zeros((200, 24))
    effects[:10] = np.log(4) * (group == "c")
    effects[10:20] = 0.07 * (age - 50)
    return simulate(effects, group=group, age=age, year=age * 365 + 2e6, sex=["f", "m"] * 12)


def assert_same_posterior(first, second, scale=1.0):
    first, second = by_feature(first), by_feature(second)
    gaps = (first["log2_fold_change"] - scale * second["log2_fold_change"]) / first["std_error"]
    assert gaps.abs().max() < 0.2
    assert (first["std_error"] / second["std_error"] / abs(scale)).to_numpy() == pytest.approx(1, abs=0.2)
    assert (first["p_value"] / second["p_value"]).log().abs().max() < 0.45


def test_the_example_s_true_effects_are_found_and_covered():
    rows = pu.differential_abundance(pu.example(), "~ batch + group").of_term("group[treated vs control]")
    truth, found = rows["true_log2_fold_change"].cast(float), rows["q_value"] <= 0.1
    assert (truth.filter(found) != 0).sum() >= 20
    assert (truth.filter(found) == 0).mean() <= 0.15
    assert 0.92 < ((rows["lower"] < truth) & (truth < rows["upper"])).mean() < 0.99
    assert rows["ess"].min() >= 1000
    assert rows["r_hat"].max() <= 1.01
    assert rows["p_value"].is_sorted()
    assert rows["q_value"].to_numpy() == pytest.approx(stats.false_discovery_control(rows["p_value"]))


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("features", [3, 80])
def test_every_prior_finds_a_clear_effect(prior, features):
    study = two_groups(features, changed=1, sigma=0.2, mean=5)
    study = pu.Study(study.counts, study.samples.with_columns(size=1.0))
    fit = pu.differential_abundance(study, "group", prior=prior, normalization="size" if features == 3 else "total")
    first = by_feature(fit.table).row(0, named=True)
    assert first["log2_fold_change"] == pytest.approx(2 / np.log(2), abs=0.7)
    assert first["q_value"] < 0.01
    assert (first["overdispersion"] == 0) == (prior == "poisson")
    assert fit.hyperparameters.is_empty() == (prior in ("poisson", "common", "flat"))


@pytest.mark.parametrize(
    ("prior", "truth", "draw"),
    [
        ("gamma", (2, 4), lambda random: random.gamma(2, 1 / 4, 2000)),
        ("inverse_gamma", (3, 1), lambda random: 1 / random.gamma(3, 1, 2000)),
        ("lognormal", (-1, 2), lambda random: random.lognormal(-1, 2**-0.5, 2000)),
    ],
)
def test_hyperparameters_are_recovered(prior, truth, draw):
    random = np.random.default_rng(0)
    log_means = random.normal(random.normal(3, 1, (2000, 1)), np.sqrt(draw(random))[:, None], (2000, 10))
    study = study_of(random.poisson(np.exp(log_means)), group=["a", "b"] * 5, size=[1.0] * 10)
    sampled = pu.differential_abundance(study, "group", prior=prior, normalization="size", ess=100).hyperparameters
    assert ((sampled["mean"] - np.array(truth)) / sampled["std_error"]).abs().max() < 3
    assert (sampled["std_error"] / sampled["mean"]).abs().max() < 0.12
    assert sampled["r_hat"].max() <= 1.05


def test_large_effects_are_not_shrunk():
    study = two_groups(100, changed=5, effect=9.0, sigma=0.3)
    changes = by_feature(pu.differential_abundance(study, "group", **CENTRED).table)["log2_fold_change"][:5]
    assert changes.mean() == pytest.approx(9 / np.log(2), rel=0.025)


def test_known_sizes_keep_a_change_that_all_features_share():
    random = np.random.default_rng(0)
    spike = random.uniform(1, 3, 12)
    counts = random.poisson(random.lognormal(4, 0.2, (50, 12)) * spike * np.repeat([1, 4], 6))
    study = study_of(counts, group=np.repeat(["a", "b"], 6), spike=spike, tiny=spike * 1e-15)
    fit = pu.differential_abundance(study, "group", normalization="spike")
    assert fit.table["log2_fold_change"].mean() == pytest.approx(2, abs=0.08)
    assert fit.settings["center"] is False
    assert_same_posterior(fit.table, pu.differential_abundance(study, "group", normalization="tiny").table)


def test_the_origin_and_unit_of_a_covariate_change_nothing(three):
    first, second = (pu.differential_abundance(three, f"~ group * {name}") for name in ("age", "year"))
    assert_same_posterior(first.of_term("group[c vs a]"), second.of_term("group[c vs a]"))
    assert_same_posterior(first.of_term("age"), second.of_term("year"), 365)
    assert_same_posterior(first.of_term("group[b vs a]:age"), second.of_term("group[b vs a]:year"), 365)
    assert by_feature(first.of_term("age"))["log2_fold_change"][10:20].mean() == pytest.approx(
        0.07 / np.log(2), rel=0.25
    )


def test_the_reference_level_changes_nothing(three):
    first = pu.differential_abundance(three, "~ age + group")
    second = pu.differential_abundance(three, "~ age + group", reference={"group": "c"})
    assert_same_posterior(first.of_term("group[c vs a]"), second.of_term("group[a vs c]"), -1)
    assert_same_posterior(first.contrast("group", "b", "c"), second.of_term("group[b vs c]"))
    assert_same_posterior(first.of_term("age"), second.of_term("age"))
    ratios = by_feature(first.overall)["p_value"] / by_feature(second.overall)["p_value"]
    assert ratios.log().abs().max() < 0.2


def test_contrasts_come_from_the_fit_s_own_draws(three):
    fit = pu.differential_abundance(three, "group", contrasts=[("group", "c", "b")])
    assert_frame_equal(fit.contrast("group", "c", "b"), fit.of_term("group[c vs b]"))
    weighted = fit.contrast({"group[c vs a]": 1, "group[b vs a]": -0.5})
    assert weighted["term"][0] == "group[c vs a] - 0.5 × group[b vs a]"
    c, b = (by_feature(fit.table, f"group[{level} vs a]")["coefficient"].to_numpy() for level in "cb")
    assert by_feature(weighted)["coefficient"].to_numpy() == pytest.approx(c - b / 2, abs=1e-5)
    with pytest.raises(pu.DesignError, match="'d' is not a level of 'group'"):
        fit.contrast("group", "d", "a")


def test_large_counts_give_the_classical_t_and_f_tests():
    """With σ ~ U(0, 100) and no Poisson noise, the posterior is the t on one degree of freedom fewer."""
    random, group = np.random.default_rng(0), np.repeat([0, 1, 2], 5)
    logs = random.normal(np.outer(np.linspace(0, 4, 30), group == 2), 0.3)
    study = study_of(np.round(np.exp(15 + logs)).astype(int), group=[f"g{g}" for g in group], size=[1.0] * 15)
    fit = pu.differential_abundance(study, "group", prior="flat", normalization="size", effect_sd=100, ess=20_000)
    means = np.column_stack([logs[:, group == g].mean(axis=1) for g in range(3)])
    variances = ((logs - means[:, group]) ** 2).sum(axis=1) / 11
    t_test = 2 * stats.t.sf(abs(means[:, 2] - means[:, 0]) / np.sqrt(variances * 2 / 5), 11)
    f_test = stats.f.sf(5 * means.var(axis=1, ddof=1) / variances, 2, 11)
    assert t_test.min() < 1e-9
    assert by_feature(fit.table, "group[g2 vs g0]")["p_value"].to_numpy() == pytest.approx(t_test, rel=0.08)
    assert by_feature(fit.overall)["p_value"].to_numpy() == pytest.approx(f_test, rel=0.08)
    assert fit.overall["df"].to_list() == [2] * 30


def test_the_overall_test_holds_its_level():
    study = simulate(np.zeros((3000, 16)), mean=1.5, sigma=0.8, group=list("abcd") * 4)
    p_values = pu.differential_abundance(study, "group", ess=200).overall["p_value"].drop_nulls()
    assert 0.025 < (p_values < 0.05).mean() < 0.06
    assert (p_values < 0.01).mean() < 0.015


def test_pairs_as_fixed_effects_mix_and_their_integrated_tails_match_their_draws():
    pair, treated = np.repeat(np.arange(12), 2), np.tile([0, 1], 12)
    random = np.random.default_rng(0)
    effects = random.normal(0, 1.5, (40, 12))[:, pair] + np.outer(np.arange(40) < 12, treated)
    study = simulate(effects, mean=0, pair=[f"p{p}" for p in pair], treated=treated)
    fit = pu.differential_abundance(study, "~ pair + treated", center=False)
    rows = fit.of_term("treated[1 vs 0]").filter(pl.col("p_value").is_between(0.004, 0.15))
    draws = fit.draws(rows["feature"], per_chain=20_000).log2_fold_change[..., -1]
    below = (draws < 0).mean(axis=(0, 1))
    assert len(rows) >= 5
    assert rows["p_value"].to_numpy() == pytest.approx(2 * np.minimum(below, 1 - below), rel=0.2)


def test_zeros_everywhere_and_an_all_zero_group_give_finite_answers():
    counts = two_groups(60, changed=0).to_numpy()
    counts[np.arange(60), np.arange(60) % 12] = 0
    counts[0], counts[1], counts[2] = [0] * 6 + [40] * 6, [0] * 11 + [9], 0
    table = by_feature(pu.differential_abundance(study_of(counts, group=["a"] * 6 + ["b"] * 6), "group").table)
    assert 0 < table["lower"][0] < table["log2_fold_change"][0] < table["upper"][0] < 30
    assert table["note"].to_list() == [
        "absent from a",
        *["not tested: in fewer than 2 of the samples"] * 2,
        *[None] * 57,
    ]
    assert table.filter(pl.col("note").is_null()).drop("note").null_count().sum_horizontal()[0] == 0
    assert table["p_value"][1] is None


def test_the_order_of_the_sample_table_changes_nothing():
    study = two_groups()
    shuffled = pu.Study(study.counts, study.samples.sample(fraction=1, shuffle=True, seed=0))
    assert_frame_equal(*(pu.differential_abundance(one, "group").table for one in (study, shuffled)), check_exact=True)


def test_draws_open_in_arviz_and_agree_with_the_table(three):
    fit = pu.differential_abundance(three, "group")
    draws = fit.draws(["f3", "f0"], per_chain=400)
    assert draws.log2_fold_change.shape == (16, 400, 2, 2)
    summary = arviz.summary(draws.to_arviz(), round_to="none")
    row, own = summary.loc["log2_fold_change[f0, group[c vs a]]"], by_feature(fit.table, "group[c vs a]")[0]
    assert row["mean"] == pytest.approx(own["log2_fold_change"].item(), abs=0.1 * row["sd"])
    assert row["sd"] == pytest.approx(own["std_error"].item(), rel=0.1)
    assert np.expm1(np.median(draws.sigma[..., 1]) ** 2) == pytest.approx(own["overdispersion"].item(), rel=0.1)


def test_poor_mixing_warns_and_marks_its_rows(monkeypatch):
    monkeypatch.setattr("polyurn.abundance.methods.poisson_lognormal.GREATEST_R_HAT", 0.5)
    with pytest.warns(pu.ConvergenceWarning, match="60 features mixed poorly"):
        fit = pu.differential_abundance(two_groups(), "group")
    assert fit.table["note"].unique().to_list() == ["the chains mixed poorly"]


def test_a_result_is_frozen_pickles_and_writes(tmp_path, three):
    fit = pu.differential_abundance(three, "group", seed=np.int64(3))
    with pytest.raises(AttributeError):
        fit.table = None
    copy = pickle.loads(pickle.dumps(fit))
    assert repr(copy) == repr(fit)
    assert_frame_equal(copy.contrast("group", "c", "b"), fit.contrast("group", "c", "b"))
    fit.write(tmp_path / "new" / "folder")
    assert json.loads((tmp_path / "new/folder/settings.json").read_text())["seed"] == 3
    written = pl.read_csv(tmp_path / "new/folder/table.tsv", separator="\t", schema=fit.table.schema)
    assert_frame_equal(written, fit.table)


def test_users_text_stays_text_in_tables_and_plots(tmp_path):
    study = two_groups(20)
    names = ["=cmd|' /C calc'!A0", "$\\notmath{$", "@x", "-a", "'=b", *study.feature_ids[5:]]
    counts = study.counts.with_columns(feature=pl.Series(names))
    samples = study.samples.with_columns(pl.col("group").replace({"a": "$\\a{$"}).alias("=g"))
    fit = pu.differential_abundance(pu.Study(counts, samples, counts.select("feature", term=pl.lit("+1+1"))), "=g")
    fit.write(tmp_path, plots=True)
    cells = pl.read_csv(tmp_path / "table.tsv", separator="\t").select(pl.col(pl.String)).to_numpy().ravel()
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells if cell)
    assert set(pl.read_csv(tmp_path / "table.tsv", separator="\t")["feature_term"]) == {"'+1+1"}


def test_plots_show_every_tested_feature(three):
    fit = pu.differential_abundance(three, "~ age + group")
    for kind in ("volcano", "ma"):
        figure = fit.plot(kind)
        assert [panel.get_title() for panel in figure.axes] == fit.terms
        assert sum(len(line.get_xdata()) for line in figure.axes[0].lines if line.get_marker() == "o") == 200
    own = Figure().add_subplot()
    assert fit.plot_feature("f10", by="age", ax=own) is own.figure
    assert list(own.lines[0].get_xdata()) == three.samples["age"].to_list()
    with pytest.raises(pu.InputError, match="Did you mean 'f10'"):
        fit.plot_feature("F10")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "gama"}, "Did you mean 'gamma'"),
        ({"normalization": "tmm"}, "not a normalization or a column"),
        ({"normalization": "group"}, "positive number"),
        ({"effect_sd": 0}, "effect_sd must be"),
        ({"seed": -1}, "seed must be"),
        ({"threads": 0}, "threads must be"),
        ({"ess": float("nan")}, "ess must be"),
        ({"center": "no"}, "center must be"),
        ({"min_samples": 13}, "No feature occurs in 13"),
        ({"min_prevalence": 10}, "from 0 to 1"),
        ({"contrasts": ("group", "a", "b")}, "must be a list"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(pu.InputError, match=message):
        pu.differential_abundance(two_groups(), "group", **options)


def test_empty_samples_are_refused():
    counts, group = two_groups().to_numpy(), ["a"] * 6 + ["b"] * 6
    counts[:, 4] = 0
    for table in (counts, counts / 7):
        with pytest.raises(pu.InputError, match="no reads: 's4'"):
            pu.differential_abundance(study_of(table, group=group), "group")
