"""Cohorts: matching their features and terms, and pooling their effects."""

from pathlib import Path

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import by_feature, simulate, study_of
from calibration.cohorts import SHOTGUN
from polars.testing import assert_frame_equal
from polyurn.cli import main

GROUP = np.tile(["control", "case"], 12)
CASE = "group[case vs control]"


def cohort(seed, group=GROUP, effect=1.0, slopes=0, **columns):
    """Of 60 features, the first six are higher in the cases, by `effect` and by each sample's entry of `slopes`."""
    effects = np.zeros((60, len(group)))
    effects[:6] = (np.asarray(group) == "case") * (effect + slopes)
    return simulate(effects, seed, group=group, **columns)


def pooled(studies, formula="group", **options):
    return pu.meta_analysis(studies, formula, **{"method": "linear", "threads": 1} | options)


def own_rows(result, name, term=CASE):
    return by_feature(result.by_cohort.filter(pl.col("cohort") == name), term)


def alone(study, formula="group", term=CASE, **options):
    return by_feature(pu.differential_abundance(study, formula, **{"method": "linear"} | options).table, term)


def ages(seed, mean=50):
    return np.random.default_rng(seed).normal(mean, 8, 24)


@pytest.fixture(scope="module")
def three():
    return {name: cohort(seed) for seed, name in enumerate("abc")}


@pytest.mark.parametrize("method", ["poisson_lognormal", "linear", "negative_binomial"])
def test_a_shared_effect_is_found_and_each_cohort_keeps_its_own_answer(three, method):
    result = pooled(three, method=method, center=True)
    assert set(result.table["feature"][:6]) == {f"f{row}" for row in range(6)}
    assert result.table["log2_fold_change"][:6].mean() == pytest.approx(1 / np.log(2), abs=0.15)
    assert (result.table["q_value_leave_one_out"][:6] < 0.1).all()
    ours, theirs = own_rows(result, "b"), alone(three["b"], method=method, center=True)
    assert ours["log2_fold_change"].equals(theirs["coefficient"]) and ours["p_value"].equals(theirs["p_value"])


def test_a_method_s_options_and_the_units_go_through():
    studies = {name: cohort(seed, pair=np.repeat(list("ABCDEFGHIJKL"), 2)) for seed, name in enumerate("ab")}
    options = {"unit": "pair", "method": pu.PoissonLognormal(prior="gamma", ess=200), "seed": 4}
    result = pooled(studies, **options)
    assert result.settings["prior"] == "gamma"
    assert own_rows(result, "a")["p_value"].equals(alone(studies["a"], **options)["p_value"])


def test_presence_is_pooled_as_odds_ratios():
    random = np.random.default_rng(0)
    rates = np.where((np.arange(40)[:, None] < 4) & (GROUP == "case"), 4, 0.5)
    # One abundant feature keeps the depths alike.
    rates[-1] = 1000
    result = pooled({name: study_of(random.poisson(rates), group=GROUP) for name in "abc"}, method="presence")
    assert result.effect == "log2 odds ratio" and result.of_term().height == 39
    assert set(result.table["feature"][:4]) == {"f0", "f1", "f2", "f3"}


def test_the_scale_does_not_depend_on_depth():
    effects = np.outer(np.arange(200) < 40, np.tile([0, 1.0], 150))
    studies = {str(mean): simulate(effects, 0, mean=mean, group=np.resize(GROUP, 300)) for mean in (-1.5, 5)}
    result = pooled(studies, method="poisson_lognormal", center=True)
    shallow, deep = (own_rows(result, name)[:40] for name in studies)
    assert shallow["log2_fold_change"].median() == pytest.approx(deep["log2_fold_change"].median(), rel=0.15)
    assert shallow["log2_fold_change_visible"].median() < 0.6 * deep["log2_fold_change_visible"].median()


@pytest.mark.parametrize("method", ["poisson_lognormal", "presence"])
def test_small_case_groups_do_not_add_up_to_a_rise_of_sparse_features(method):
    random, group = np.random.default_rng(0), np.repeat(["control", "case"], [15, 4])
    rates = [np.vstack([random.lognormal(-3, 2.5, (150, 19)), np.full(19, 1e4)]) for _ in range(10)]
    result = pooled({str(k): study_of(random.poisson(one), group=group) for k, one in enumerate(rates)}, method=method)
    rows = result.of_term()
    assert result.by_cohort["bias"].mean() > rows["std_error"].median() / 2
    assert abs((rows["log2_fold_change"] / rows["std_error"]).mean()) < 0.3


def test_an_effect_of_one_cohort_is_heterogeneity_and_no_finding():
    result = pooled({"a": cohort(0, effect=2.5), "b": cohort(1, effect=0), "c": cohort(2, effect=0)}, center=True)
    changed = by_feature(result.table)[:6]
    assert changed["q_value"].min() > 0.1 and changed["i_squared"].min() > 0.9
    assert changed["tau"].min() > 3 * result.table["tau"].median()


def test_leaving_one_out_is_the_analysis_of_the_others(three):
    left = by_feature(pooled(three).leave_one_out.filter(pl.col("left_out") == "b")).drop("left_out")
    assert_frame_equal(left, by_feature(pooled({"a": three["a"], "c": three["c"]}).table)[left.columns])


def test_a_column_divides_one_study():
    study = pu.example()
    halves = {name: study.filter_samples(pl.col("batch") == name) for name in ("early", "late")}
    assert_frame_equal(pooled(study, cohort="batch").table, pooled(halves).table)


def test_features_that_a_cohort_lacks_or_did_not_test_are_accounted_for(three):
    counts = three["c"].to_numpy()
    counts[:2, 1:] = 0
    lacking = three["b"].filter_features(ids=three["b"].feature_ids[:0:-1])
    result = pooled({"a": three["a"], "b": lacking, "c": study_of(counts, group=GROUP)})
    rows = by_feature(result.table)
    assert rows["note"][:3].to_list() == ["not pooled: tested only in a", "no estimate from c", None]
    assert rows["cohorts"][:3].to_list() == [1, 2, 3] and rows["p_value"].null_count() == 1
    assert own_rows(result, "b")["note"][0] == "not in this cohort"
    assert own_rows(result, "c")["note"][0].startswith("not tested")
    assert own_rows(result, "b")["p_value"][1:].to_list() == pytest.approx(alone(lacking)["p_value"].to_list())
    assert "not pooled: tested only in a" in [text.get_text() for text in result.plot_feature("f0").axes[0].texts]


def test_cohorts_that_declare_different_references_are_pooled_in_one_direction(three):
    turned = cohort(1, pl.Series(GROUP, dtype=pl.Enum(["case", "control"])))
    assert_frame_equal(pooled(three | {"b": turned}).table, pooled(three).table)
    other_way = pooled(three, reference={"group": "case"})
    assert other_way.terms == ["group[control vs case]"] and other_way.table["log2_fold_change"][0] < 0


def test_a_cohort_without_the_reference_level_gives_only_the_contrasts_that_it_has():
    full, partial = np.tile(["control", "adenoma", "case"], 8), np.tile(["adenoma", "case"], 12)
    studies = {"a": cohort(0, full), "b": cohort(1, full), "c": cohort(2, partial)}
    with pytest.warns(pu.DesignWarning, match=r"Cohort 'c' gives no estimate of 'group\[adenoma vs control\]'"):
        result = pooled(studies, contrasts=[("group", "adenoma", "case")])
    assert set(result.of_term(CASE)["cohorts"]) == {2} and set(result.of_term()["cohorts"]) == {3}
    for name in "ac":
        theirs = alone(studies[name], term="group[adenoma vs case]", reference={"group": "case"})["coefficient"]
        assert own_rows(result, name, result.terms[-1])["log2_fold_change"].to_list() == pytest.approx(list(theirs))


@pytest.mark.parametrize(
    "formula", ["~ age + group", ["age", "group"], "~ log(age) + group", "~ bs(age, df=3) + group"]
)
def test_a_cohort_that_lacks_a_covariate_is_fitted_without_it(formula):
    studies = {"a": cohort(0, age=ages(0)), "b": cohort(1, age=ages(1)), "c": cohort(2)}
    with pytest.warns(pu.DesignWarning, match="Cohort 'c' has no '.*age.*', which its fit leaves out"):
        result = pooled(studies, formula)
    assert own_rows(result, "c")["p_value"].equals(alone(studies["c"])["p_value"])
    assert own_rows(result, "a")["p_value"].equals(alone(studies["a"], formula)["p_value"])


def test_random_terms_stay_in_a_cohort_that_lacks_a_covariate():
    pair = np.repeat(list("ABCDEFGHIJKL"), 2)
    studies = {"a": cohort(0, pair=pair, age=ages(0)), "b": cohort(1, pair=pair)}
    with pytest.warns(pu.DesignWarning, match="Cohort 'b' has no 'age'"):
        result = pooled(studies, "~ age + group + (1 | pair)")
    assert own_rows(result, "b")["p_value"].equals(alone(studies["b"], "~ group + (1 | pair)")["p_value"])


def test_a_cohort_with_an_empty_cell_gives_the_terms_that_do_not_need_it():
    full = np.repeat(["female", "male"], 12)
    sexes = {"a": full, "b": full, "c": np.where(GROUP == "case", "female", full)}
    studies = {name: cohort(seed, sex=sex) for seed, (name, sex) in enumerate(sexes.items())}
    with pytest.warns(pu.DesignWarning, match=r"Cohort 'c' gives no estimate of 'sex\[male vs female\]:group"):
        result = pooled(studies, "~ sex * group")
    assert [set(result.of_term(term)["cohorts"]) for term in result.terms] == [{3}, {3}, {2}]
    assert own_rows(result, "c")["p_value"].equals(alone(studies["c"], "~ sex * group")["p_value"])


def test_a_cohort_of_one_sex_speaks_only_for_that_sex():
    both = np.repeat(["female", "male"], 12)
    sexes = {"a": both, "b": both, "women": ["female"] * 24, "men": ["male"] * 24}
    studies = {name: cohort(seed, sex=sex) for seed, (name, sex) in enumerate(sexes.items())} | {"unknown": cohort(5)}
    with pytest.warns(pu.DesignWarning, match="Cohort 'men' does not vary in 'sex'"):
        added, crossed = pooled(studies, "~ sex + group"), pooled(studies, "~ sex * group")
    assert set(added.of_term(CASE)["cohorts"]) == {5}
    assert set(crossed.of_term(CASE)["note"]) == {"no estimate from men, unknown"}


def test_under_an_interaction_a_main_effect_holds_at_one_age_in_all_cohorts():
    age = {"young": ages(0, 40), "old": ages(1, 60)}
    studies = {name: cohort(seed, age=own, slopes=(own - 50) / 10) for seed, (name, own) in enumerate(age.items())}
    result = pooled(studies, "~ group * age", center=True)
    young, old = (own_rows(result, name)["log2_fold_change"][:6].mean() for name in age)
    at_own_age = [alone(study, "~ group * age", center=True)["coefficient"][:6].mean() for study in studies.values()]
    assert abs(old - young) < 0.5 and at_own_age[1] - at_own_age[0] > 2


def test_a_scaled_number_has_one_scale_and_a_number_stays_one():
    doses = {"a": ages(0), "b": 5 * ages(1), "c": np.repeat([0, 90], 12)}
    studies = {name: cohort(seed, dose=dose) for seed, (name, dose) in enumerate(doses.items())}
    plain, scaled = (by_feature(pooled(studies, formula).table) for formula in ("dose", "~ scale(dose)"))
    assert set(plain["cohorts"]) == {3}
    spread = np.concatenate(list(doses.values())).std(ddof=1)
    assert scaled["log2_fold_change"].to_numpy() == pytest.approx(spread * plain["log2_fold_change"].to_numpy(), 1e-4)


def test_a_cohort_with_nothing_to_compare_is_named_and_left_out(three):
    with pytest.warns(pu.DesignWarning, match="Cohort 'cases' does not vary in 'group'"):
        result = pooled(three | {"cases": cohort(4, ["case"] * 10)})
    assert_frame_equal(result.table.drop("note"), pooled(three).table.drop("note"))
    assert "'cases'" in result.summary() and result.cohorts["tested"][-1] == 0


def test_a_cohort_that_is_too_small_is_named_and_left_out():
    cages = np.tile(list("ABCDEF"), 4)
    whole = {name: cohort(seed, cage=cages) for seed, name in enumerate("ab")}
    for small, words in [
        (cohort(4, ["case", *["control"] * 5], cage=list("AABBCC")), "lacks two groups of two samples in 'group'"),
        (cohort(4, cage=GROUP), "is too small for the formula.*Each level of 'group' has one unit"),
    ]:
        with pytest.warns(pu.DesignWarning, match=f"Cohort 'small' {words}"):
            result = pooled(whole | {"small": small}, unit="cage")
        assert_frame_equal(result.table.drop("note"), pooled(whole, unit="cage").table.drop("note"))
        assert "Cohort 'small'" in result.summary()


def test_a_covariate_with_a_level_of_one_sample_is_left_out_of_that_cohort():
    studies = {"a": cohort(0, sex=np.repeat(["f", "m"], 12)), "b": cohort(1, sex=["m", *["f"] * 23])}
    with pytest.warns(pu.DesignWarning, match="Cohort 'b' lacks two groups of two samples in 'sex'"):
        result = pooled(studies, "~ sex + group")
    assert own_rows(result, "b")["p_value"].equals(alone(studies["b"])["p_value"])


def test_a_cohort_s_warning_is_given_once_and_names_it(three):
    with pytest.warns(pu.DesignWarning) as caught:
        pooled(three | {"b": cohort(1, ["other", *GROUP[1:]])})
    (text,) = (str(one.message) for one in caught if "only one sample" in str(one.message))
    assert text.startswith("In cohort 'b': ")


def test_the_summary_counts_the_findings_that_survive_every_omission(three):
    assert "of the findings survive every omission of one cohort" in pooled(three, center=True).headline()


def with_lineages(study, order, prefix="", family="F"):
    """Each two features are one genus, and the ids are the cohort's own."""
    names = {"Family": [f"{family if row < 2 else 'F'}{row // 10}" for row in order]}
    names["Genus"] = [f"G{row // 2}" for row in order]
    taxonomy = pl.DataFrame({"feature": [f"{prefix}OTU{place}" for place in range(60)], **names})
    return pu.Study(study.to_numpy()[order], study.samples, taxonomy)


def test_features_are_matched_by_lineage(three):
    order = np.arange(60)
    studies = {"a": with_lineages(three["a"], order), "b": with_lineages(three["b"], order[::-1])}
    with pytest.raises(pu.InputError, match=r"each cohort's own.*rank="):
        pooled(studies)
    result = pooled(studies, rank="Genus")
    assert set(result.table["feature"][:3]) == {"G0", "G1", "G2"}
    assert_frame_equal(result.table, pooled({name: one.agglomerate("Genus") for name, one in studies.items()}).table)
    with pytest.warns(pu.DesignWarning, match="different lineages to 1 name.*'G0'"):
        pooled(studies | {"b": with_lineages(three["b"], order, family="Renamed")}, rank="Genus")
    with pytest.raises(pu.InputError, match="No two cohorts share a feature id"):
        pooled(studies | {"b": with_lineages(three["b"], order, prefix="b")})


@pytest.mark.parametrize("rank", ["Genus", "GENUS"])
def test_ranks_are_matched_whatever_their_case(three, rank):
    order = np.arange(60)
    first, second = with_lineages(three["a"], order), with_lineages(three["b"], order[::-1])
    capitals = pu.Study(second.counts, second.samples, second.taxonomy.rename({"Family": "FAMILY", "Genus": "GENUS"}))
    studies = {"a": first, "b": capitals}
    assert_frame_equal(pooled(studies, rank=rank).table, pooled(studies | {"b": second}, rank="Genus").table)
    with pytest.raises(pu.InputError, match="each cohort's own"):
        pooled(studies)


def test_what_cannot_be_pooled_is_refused_with_its_reason(three):
    gap = {"a": cohort(0, age=ages(0)), "b": cohort(1, age=[None, *ages(1)[1:].tolist()])}
    renamed = {"a": three["a"], "b": cohort(1, np.tile(["healthy", "CRC"], 12))}
    for message, studies, options in [
        ("by name", list(three.values()), {}),
        ("cohort=", three["a"], {}),
        ("at least two cohorts", {"a": three["a"]}, {}),
        ("names a column of one study", three, {"cohort": "group"}),
        ("In cohort 'b': Expected a Study", three | {"b": "folder"}, {}),
        ("In cohort 'b': 'age' is missing", gap, {"formula": "~ age + group"}),
        ("'grup' is not a column", three, {"formula": "grup"}),
        ("taxonomy of cohort 'a'", three, {"rank": "Genus"}),
        ("No term can be estimated.*'CRC', 'healthy' in b", renamed, {}),
    ]:
        with pytest.raises(pu.InputError, match=message):
            pooled(studies, **options)


def test_units_that_span_cohorts_are_pointed_out():
    study = cohort(0, site=np.repeat(["gut", "skin"], 12), pair=np.tile(np.repeat(list("ABCDEF"), 2), 2))
    with pytest.warns(pu.DesignWarning, match="share 6 ids of 'pair'"):
        pooled(study, cohort="site", unit="pair")


def test_folders_are_pooled_shown_and_rerun_in_the_shell(three, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, study in three.items():
        study.write(name)
    main(["meta-analysis", *three, "--formula", "group", "--method", "linear", "--out", "first"])
    assert_frame_equal(pu.load("first/result.polyurn").table, pooled(three).table)
    main(["show", "first", "--plot", "feature", "--feature", "f0", "--out", "shown"])
    assert Path("first/forest.png").is_file() and len(list(Path("shown").glob("*.png"))) == 1
    main(["rerun", "first", "--out", "again", "--no-plots"])
    assert "byte for byte: table.tsv, by_cohort.tsv, leave_one_out.tsv, cohorts.tsv" in capsys.readouterr().out
    for paths, message in ((["a"], "at least two cohorts"), (["a", "./a"], "given twice")):
        with pytest.raises(SystemExit):
            main(["meta-analysis", *paths, "--formula", "group"])
        assert message in capsys.readouterr().err


def test_a_condition_spares_the_cohorts_that_lack_its_column_or_value(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cohort(0, age=[None, *ages(0)[1:].tolist()]).write("a")
    cohort(1, ["adenoma"] * 4 + list(GROUP[4:]), age=ages(1)).write("b")
    cohort(2).write("c")
    command = ["meta-analysis", *"abc", "--formula", "~ age + group", "--method", "linear", "--where", "age!="]
    for where in ("group!=adenoma", "group=case,control"):
        main([*command, "--where", where, "--out", "first", "--no-plots"])
        assert pu.load("first/result.polyurn").cohorts["samples"].to_list() == [23, 20, 24]
        assert "c: It has no 'age'" in capsys.readouterr().err
    main(["rerun", "first", "--out", "again", "--no-plots"])
    for where, message in (("aeg!=", "'aeg' is not a column"), ("group!=adenom", "No sample has 'adenom'")):
        with pytest.raises(SystemExit):
            main([*command, "--where", where])
        assert message in capsys.readouterr().err


def test_five_cohorts_of_colorectal_cancer_share_the_oral_species(real):
    rows = pu.meta_analysis({name: real(f"case_control/{name}") for name in SHOTGUN}, "group").of_term()
    assert (rows["q_value"] <= 0.1).sum() >= 90
    first = " ".join(rows["feature"][:10])
    oral = ["Fusobacterium nucleatum", "Parvimonas micra", "Peptostreptococcus stomatis", "Gemella morbillorum"]
    assert all(name in first for name in [*oral, "Porphyromonas", "Solobacterium"])
    assert (rows["log2_fold_change"][:10] > 0).all()
