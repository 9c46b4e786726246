"""What a fit reports: relative and centred answers, effects that the reads can show, and the levels' own figures."""

import json
import re
import warnings

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import CENTRED, by_feature, simulate, study_of, two_groups
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from polyurn.cli import main
from scipy import integrate, stats

METHODS = ["poisson_lognormal", "negative_binomial", "linear"]


@pytest.fixture(scope="module")
def bloom():
    return two_groups(200, changed=10, effect=5.0, sigma=0.3)


@pytest.mark.parametrize("method", METHODS)
def test_one_fit_gives_the_relative_and_the_centred_answer(bloom, method):
    fit = pu.differential_abundance(bloom, "group", method=method)
    table, logs = by_feature(fit.table), np.log2(np.maximum(bloom.to_numpy(), 0.5) / bloom.depths)
    deep = bloom.to_numpy().min(axis=1) >= 10
    observed = logs[:, 6:].mean(axis=1) - logs[:, :6].mean(axis=1)
    assert np.median(np.abs(table["log2_fold_change"].to_numpy() - observed)[deep]) < 0.06
    assert (table["q_value"][10:] <= 0.1).sum() > 180
    assert (table["q_value_centered"][10:] <= 0.1).sum() <= 3
    assert table["log2_fold_change_centered"][:10].mean() == pytest.approx(5 / np.log(2), abs=0.3)
    assert fit.shifts["group[b vs a]"] == pytest.approx(np.median(observed[10:]), abs=0.1)

    centred = by_feature(pu.differential_abundance(bloom, "group", method=method, center=True).table)
    for name in ("log2_fold_change", "p_value", "q_value"):
        np.testing.assert_allclose(centred[name], table[f"{name}_centered"], rtol=1e-6)


def test_the_shift_is_told_in_the_summary_the_files_the_tree_test_and_the_report(bloom, tmp_path):
    fit = pu.differential_abundance(bloom, "group")
    found = fit.table.filter(pl.col("q_value") <= 0.1)
    sentence = fit.shift_notes["group[b vs a]"]
    assert sentence.startswith(f"The typical feature fell {2 ** -fit.shifts['group[b vs a]']:.0f}"[:26])
    assert any(
        f", and {beyond} of {found.height} findings go beyond that shift." in sentence for beyond in (10, 11, 12)
    )
    fit.write(tmp_path)
    report = pu.report(bloom, "group", permutations=9)
    for text in (fit.summary(), (tmp_path / "summary.txt").read_text(), report.summary(), report.html()):
        assert sentence in text
    genera = pl.DataFrame({"feature": bloom.feature_ids, "Genus": [f"G{row // 5}" for row in range(200)]})
    assert "The typical feature fell" in repr(pu.tree_test(pu.Study(bloom.counts, bloom.samples, genera), "group"))
    assert not pu.differential_abundance(two_groups(200, changed=0), "group").shift_notes


def test_a_shift_along_a_slope_is_told_over_its_range():
    dose = np.linspace(0, 300, 20)
    study = simulate(np.outer(np.arange(200) < 10, dose) / 60, sigma=0.3, dose=dose)
    assert "-fold in relative abundance over this term's range" in pu.differential_abundance(study, "dose").summary()


def test_a_column_of_loads_gives_absolute_changes():
    random = np.random.default_rng(0)
    cells = random.lognormal(random.normal(18, 1, (60, 1)), 0.2, (60, 12)) * np.repeat([1, 4], 6)
    counts = np.column_stack([random.multinomial(50_000, one / one.sum()) for one in cells.T])
    for table in (counts, counts / 500):
        study = study_of(table, group=np.repeat(["a", "b"], 6), **{"Microbial load": cells.sum(axis=0)})
        fit = pu.differential_abundance(study, "group", normalization="Microbial load")
        assert fit.table["log2_fold_change"].mean() == pytest.approx(2, abs=0.08)
        assert fit.table["log2_fold_change_centered"].mean() == pytest.approx(0, abs=0.08)
        assert re.search(r"rose (3\.9|4\.[01])-fold in absolute abundance", fit.summary())


def test_every_wrapper_takes_both_options(bloom, tmp_path):
    samples = bloom.samples.with_columns(subject=pl.Series([f"m{one // 2}" for one in range(12)]), day=pl.int_range(12))
    genera = pl.DataFrame({"feature": bloom.feature_ids, "Genus": [f"G{row // 5}" for row in range(200)]})
    study, planning = pu.Study(bloom.counts, samples, genera), {"repeats": 2, "group": "group"}
    calls = [
        lambda **options: pu.tree_test(study, "group", **options),
        lambda **options: pu.block_bootstrap(study, "group", unit="subject", time="day", resamples=99, **options),
        lambda **options: pu.report(study, "group", permutations=9, **options),
        lambda **options: pu.tree_plot(study, "group", top=200, **options),
    ]
    for call in calls:
        relative, centred = (call(**options).table["log2_fold_change"].median() for options in ({}, CENTRED))
        assert relative < -2 < -0.2 < centred < 0.2
    for call in (
        lambda **options: pu.abundance_power(
            study, sizes=[3], fold_changes=[3], method="linear", **planning, **options
        ),
        lambda **options: pu.benchmark(study, group_size=3, methods="linear", **planning, **options),
    ):
        relative, centred = call(), call(**CENTRED)
        assert (relative.settings["normalization"], centred.settings["center"]) == ("total", True)
        assert not relative.table.equals(centred.table)
    study.write(tmp_path / "study")
    options = ["--formula", "group", "--normalization", "median_ratio", "--center", "--no-plots"]
    main(["abundance", str(tmp_path / "study"), *options, "--out", str(tmp_path / "out")])
    assert json.loads((tmp_path / "out/settings.json").read_text())["center"] is True


def test_presence_is_not_centred_unless_asked_and_says_odds_ratio_everywhere():
    study = two_groups(80, size=12, changed=0, mean=-0.5)
    fit = pu.differential_abundance(study, "group", method="presence", normalization="median_ratio")
    assert fit.settings["center"] is False
    assert fit.table["q_value_centered"].is_null().all()
    assert set(fit.table["effect"]) == {"log2 odds ratio"}
    figures = fit.figures()
    texts = [text for one in figures.values() for ax in one.axes for text in (ax.get_title(), ax.get_xlabel())]
    texts += [figures["ma"].axes[0].get_ylabel(), fit.summary()]
    assert not [text for text in texts if "FC" in text or "fold" in text]
    assert sum("odds" in text for text in texts) >= 9
    page = pu.report(study, "group", method="presence", permutations=9).html()
    assert "log2_odds_ratio" in page
    assert "fold" not in page
    assert pu.differential_abundance(study, "group", method="presence", center=True).settings["center"] is True


def carriage(seed, size=100):
    """f0 is in 10% of a and 30% of b, always at 1% of 10,000 reads."""
    random = np.random.default_rng(seed)
    shares = random.lognormal(random.normal(0, 1.5, (60, 1)), 1, (60, 2 * size))
    shares = 0.99 * shares / shares[1:].sum(axis=0)
    shares[0] = 0.01 * np.append(np.arange(size) < 0.1 * size, np.arange(size) < 0.3 * size)
    return study_of(random.poisson(10_000 * shares), group=np.repeat(["a", "b"], size))


@pytest.mark.parametrize("method", METHODS)
def test_thrice_the_carriers_at_one_level_is_about_threefold(method):
    for seed in range(3):
        row = by_feature(pu.differential_abundance(carriage(seed), "group", method=method).table).row(0, named=True)
        assert 1 < row["log2_fold_change"] < 3
        assert (row["prevalence_level"], row["prevalence_reference"]) == (0.3, 0.1)
        assert row["mean_relative_abundance_level"] == pytest.approx(0.003, rel=0.1)
        assert row["mean_relative_abundance_reference"] == pytest.approx(0.001, rel=0.15)


@pytest.mark.parametrize("method", METHODS)
def test_a_well_measured_feature_keeps_its_coefficient(method):
    study = two_groups(100, changed=20, effect=3.0, mean=4)
    table = by_feature(pu.differential_abundance(study, "group", method=method).table)
    table = table.filter(study.to_numpy().min(axis=1) >= 20)
    assert table.height > 20
    np.testing.assert_allclose(table["log2_fold_change"], table["coefficient"], rtol=0.01)


def test_a_fold_change_is_that_of_the_expected_log_above_half_a_read_and_its_interval_covers():
    random, sigma = np.random.default_rng(0), 2.5
    means = random.uniform(-2, 2, (300, 1)) + np.outer(random.normal(0, 1.5, 300), [0, 1])
    counts = random.poisson(np.exp(random.normal(np.repeat(means, 60, axis=1), sigma)))
    study = study_of(counts, group=np.repeat(["a", "b"], 60), size=[1.0] * 120)
    table = by_feature(pu.differential_abundance(study, "group", normalization="size", min_prevalence=0).table)

    z = np.linspace(-20, 20, 2001)
    densities = stats.norm.pdf(z, means[..., None], np.hypot(sigma, 1))
    truth = np.diff(integrate.trapezoid(np.maximum(z, np.log(0.5)) * densities, z))[:, 0] / np.log(2)
    assert np.polyfit(truth, table["log2_fold_change"], 1)[0] == pytest.approx(1, abs=0.06)
    assert 0.92 < ((table["lower"] < truth) & (table["upper"] > truth)).mean() < 0.99


@given(
    arrays(np.int64, (6, 8), elements=st.sampled_from([0, 0, 0, 1, 3, 50, 4000])),
    st.sampled_from(METHODS),
    st.sampled_from(["group", "dose", "~ dose + group"]),
    st.booleans(),
)
def test_no_effect_exceeds_the_reads_or_contradicts_its_p_value(counts, method, formula, as_proportions):
    counts, dose = np.vstack([counts, [[40, 50, 60, 50, 40, 50, 45, 55]]]), [0.1, 0.5, 2, 1.2, 0.3, 9.1, 1.4, 0.7]
    values = counts / counts.sum(axis=0) * 0.999 if as_proportions else counts
    study = study_of(values, group=list("aaabbbbb"), dose=dose)
    bound = np.log2(2 / values[values > 0].min() if as_proportions else 2 * study.depths.max())
    with warnings.catch_warnings(action="ignore", category=pu.ConvergenceWarning):
        table = pu.differential_abundance(study, formula, method=method, ess=100).table.drop_nulls("p_value")
    change, lower, upper, p_values = (
        table[name].to_numpy() for name in ("log2_fold_change", "lower", "upper", "p_value")
    )
    assert (np.abs(change) * np.where(table["term"] == "dose", 9, 1) <= bound).all()
    assert ((lower <= change) & (change <= upper)).all()
    assert (((lower > 0) | (upper < 0)) == (p_values < 0.05)).all()
    assert (np.sign(change) == np.sign(table["coefficient"].to_numpy())).all()


@pytest.mark.parametrize("method", [*METHODS, "presence"])
def test_each_row_has_the_figures_of_the_samples_that_it_compares(method):
    group, sex = np.repeat(list("abc"), 8), np.tile(list("fm"), 12)
    counts = simulate(np.zeros((40, 24)), mean=1).to_numpy()
    counts[0], counts[1] = 30 * (group == "c"), 30 * (group != "b")
    study = study_of(counts, group=group, sex=sex, age=np.linspace(1, 2, 24) ** 2 % 1)
    for formula, term, level, reference in [
        ("~ age + group", "group[c vs a]", group == "c", group == "a"),
        ("~ age + group", "group[b vs c]", group == "b", group == "c"),
        ("~ sex * group", "group[c vs a]", (group == "c") & (sex == "f"), (group == "a") & (sex == "f")),
        ("~ sex / group", "sex[m]:group[c vs a]", (group == "c") & (sex == "m"), (group == "a") & (sex == "m")),
    ]:
        contrasts = [("group", "b", "c")] if "age" in formula else []
        fit = pu.differential_abundance(study, formula, method=method, contrasts=contrasts, ess=100)
        rows = by_feature(fit.table, term)
        tested = rows["p_value"].is_not_null().to_numpy()
        for side, chosen in (("level", level), ("reference", reference)):
            shares = (counts / study.depths)[tested][:, chosen]
            np.testing.assert_allclose(rows[f"prevalence_{side}"].drop_nulls(), (shares > 0).mean(axis=1))
            np.testing.assert_allclose(rows[f"mean_relative_abundance_{side}"].drop_nulls(), shares.mean(axis=1))
        if "age" in formula:
            notes = by_feature(fit.table, "group[b vs a]")["note"][:2].to_list()
            assert notes == ["absent from b and from a", "absent from b"]
            assert fit.of_term("age")["prevalence_level"].is_null().all()


def test_a_change_at_the_limit_of_the_reads_says_so_and_has_no_far_end():
    counts = np.random.default_rng(0).poisson(2000, (40, 12))
    counts[1:, 6:], counts[0] = counts[1:, 6:] // 40, [0, 140, 150, 160, 150, 145, *[80_000] * 6]
    fit = pu.differential_abundance(study_of(counts, group=["a"] * 6 + ["b"] * 6), "group", center=True)
    row = fit.table.row(by_predicate=pl.col("feature") == "f0", named=True)
    assert row["log2_fold_change"] == row["upper"]
    assert "may be larger" in row["note"]
    assert f"above {row['lower']:.3g}" in fit.summary()
