import json
import pickle
import warnings
from html import escape

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import simulate, study_of, two_groups
from polars.testing import assert_frame_equal
from polyurn.cli import main

QUICK = {"permutations": 199}


@pytest.fixture
def no_images(monkeypatch):
    """Drawing takes most of a page's time, and the tests of the command and in the browser cover it."""
    monkeypatch.setattr("polyurn.plot.style.rendered", lambda figure: b"")


def with_blanks():
    random = np.random.default_rng(0)
    specimens = np.pad(two_groups().to_numpy(), [(0, 0), (0, 3)])
    kit = random.poisson(random.lognormal(0, 0.3, (6, 15)) * [*range(5, 65, 5), 100, 100, 100])
    kinds, groups = ["specimen"] * 12 + ["blank"] * 3, ["a"] * 6 + ["b"] * 6 + [None] * 3
    return study_of(np.vstack([specimens, kit]), kind=kinds, group=groups, patient=["Private Name"] * 15)


def test_the_steps_are_the_public_calls_with_their_defaults():
    study, formula = pu.example(), "~ batch + group"
    report = pickle.loads(pickle.dumps(pu.report(study, formula, seed=3, reference={"group": "treated"})))
    assert_frame_equal(
        report.table, pu.differential_abundance(study, formula, seed=3, reference={"group": "treated"}).table
    )
    assert_frame_equal(report.results["permanova"].table, pu.permanova(study, formula, seed=3).table)
    assert_frame_equal(report.results["diversity_test"].table, pu.diversity_test(study, formula, seed=3).table)
    assert report.skipped == {}
    facts = [
        "seed 3",
        "treated for group",
        f"to {study.depths.min():,.0f} reads",
        "Jonsson et al. 2017",
        pu.__version__,
    ]
    assert [fact for fact in facts if fact not in report.methods] == []


def test_a_method_keeps_its_options_and_describes_itself():
    study, method = two_groups(), pu.PoissonLognormal(prior="gamma")
    report = pu.report(study, "group", method=method, **QUICK)
    assert_frame_equal(report.table, pu.differential_abundance(study, "group", prior="gamma").table)
    assert (report.settings["method"], report.settings["prior"]) == ("poisson_lognormal", "gamma")
    assert method.description in report.methods
    assert pu.PoissonLognormal().description not in report.methods


def test_every_test_allows_for_units():
    subjects = np.repeat(np.arange(8), 3)
    effects = np.random.default_rng(1).normal(0, 1, (40, 8))[:, subjects]
    study = simulate(effects, subject=[f"p{k}" for k in subjects], group=["ab"[k // 4] for k in subjects])
    report = pu.report(study, "group", unit="subject", **QUICK)
    for step in ("diversity_test", "permanova", "dispersion_test"):
        assert set(report.results[step].table["permuted"].drop_nulls()) <= {"by whole subject", "not needed: all equal"}
    assert_frame_equal(report.table, pu.differential_abundance(study, "group", unit="subject").table)
    assert "random intercept for each subject" in report.methods
    assert "independent" not in report.methods
    written_out = pu.report(study, "~ group + (1 | subject)", **QUICK)
    assert "~ group + (1 | subject)" in written_out.methods
    for step in ("permanova", "dispersion_test"):
        assert_frame_equal(written_out.results[step].table, report.results[step].table)


def test_controls_clean_the_specimens_and_unused_columns_stay_out_of_the_page(tmp_path, no_images):
    study, blanks = with_blanks(), pl.col("kind") == "blank"
    report = pu.report(study, "group", controls=blanks, min_depth=1000, **QUICK)
    assert_frame_equal(report.study.counts, pu.decontaminate(study, blanks).study.counts)
    assert report.tables()["left_out"]["sample"].to_list() == ["s12", "s13", "s14"]
    report.write(tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<h2>Contaminants</h2>" in page
    assert escape(report.methods).replace("&#x27;", "&#39;") in page
    assert "Private Name" not in page
    assert json.loads((tmp_path / "settings.json").read_text())["steps"]["decontaminate"]["method"] == "mixture"


def unevenly_contaminated(fold, spread=0.7, effect=1):
    """The groups differ in contamination by `fold`, and in f0 to f4 by `effect`. The blanks miss f70 to f74."""
    random = np.random.default_rng(0)
    own = np.pad(random.poisson(random.lognormal(5, 1, (60, 1)) * random.lognormal(0, 0.2, (60, 24))), [(0, 0), (0, 2)])
    own[:5, 12:] //= effect
    amounts = np.r_[random.lognormal(2, spread, 24) * np.repeat([1, fold], 12), 200, 200]
    kit = random.poisson(random.lognormal(0, 0.1, (15, 26)) * amounts)
    kit[10:, 24:] = 0
    study = study_of(np.vstack([own, kit]), group=["a"] * 12 + ["b"] * 12 + [None] * 2)
    genera = pl.DataFrame({"feature": study.feature_ids, "Genus": [f"g{row}" for row in [*range(70), *range(65, 70)]]})
    return pu.Study(study.counts, study.samples, genera)


@pytest.mark.parametrize(("formula", "spread"), [("group", 0.7), ("~ group", 0.01), (["group"], 0.01)])
def test_the_tests_adjust_for_contamination_that_follows_the_design(formula, spread, no_images):
    options = {"controls": ["s24", "s25"], "method": "linear", **QUICK}
    report = pu.report(unevenly_contaminated(8, spread), formula, **options)
    adjusted, plain = (
        report.results[step].table.filter(term="group") for step in ("permanova", "permanova_unadjusted")
    )
    assert plain["p_value"].item() <= 0.05 < adjusted["p_value"].item()
    assert report.table.filter(pl.col("term").str.starts_with("group"))["q_value"].min() > 0.1
    assert report.results["diversity_test"].table["p_value"].min() > 0.05
    assert {f"f{row}" for row in range(70, 75)} <= set(report.study.taxonomy.filter("follows_contamination")["feature"])
    assert "contamination followed the design" in report.methods
    assert "The tests adjust for" in report.html()

    as_given = pu.report(unevenly_contaminated(8, spread), formula, adjust_contamination=False, **options)
    assert as_given.table["q_value"].min() <= 0.1
    assert "do not adjust" in repr(as_given)
    assert "contamination" not in pu.report(unevenly_contaminated(1), formula, **options).methods


def test_a_real_effect_is_found_beside_contamination_that_does_not_overlap(tmp_path):
    study, controls = unevenly_contaminated(8, 0.01, effect=10), ["s24", "s25"]
    report = pu.report(study, "group", controls=controls, method="linear", **QUICK)
    assert report.results["permanova"].table["p_value"][0] <= 0.01
    assert set(report.table["feature"][:5]) == {f"f{row}" for row in range(5)}
    comparable = pu.decontaminate(study, controls).comparable("group")
    assert_frame_equal(report.results["permanova"].table, pu.permanova(comparable, "group", **QUICK).table)
    assert repr(pu.load(report.save(tmp_path / "report.polyurn"))) == repr(report)


def test_findings_that_lost_reads_are_marked():
    study = unevenly_contaminated(8)
    options = {"controls": ["s24", "s25"], "method": "linear", "adjust_contamination": False, **QUICK}
    report = pu.report(study, "group", rank="Genus", **options)
    before, after = (
        dict(zip(one.feature_ids, one.to_numpy()[:, :24].sum(axis=1), strict=True))
        for one in (study.agglomerate("Genus"), report.study)
    )
    shares = dict(report.table.select("feature", "removed_share").rows())
    assert shares == pytest.approx({name: 1 - after[name] / before[name] for name in after})
    assert max(shares.values()) > 0.1
    assert "of those lost reads" in repr(report)


def test_proportions_get_the_default_model_and_no_rarefying():
    counts = two_groups().to_numpy()
    study = study_of(counts / counts.sum(axis=0), group=["a"] * 6 + ["b"] * 6)
    report = pu.report(study, "group", **QUICK)
    assert_frame_equal(report.table, pu.differential_abundance(study, "group").table)
    assert report.skipped == {}
    assert "Jonsson" in report.methods
    assert "rarefaction" not in report.methods


def test_failed_samples_are_named_and_do_not_set_the_depth():
    counts = two_groups().to_numpy()
    counts[:, 0], counts[:, 1] = 0, np.arange(60) < 3
    report = pu.report(study_of(counts, group=["a"] * 6 + ["b"] * 6), "group", **QUICK)
    assert report.tables()["left_out"].rows() == [("s0", "no reads")]
    used = report.results["diversity_test"].settings
    assert (used["rarefy"], used["left_out"]) == (counts[:, 2:].sum(axis=0).min(), ["s1"])
    assert "1 (no reads)" in repr(report)


def test_a_step_that_cannot_run_says_why_and_is_not_in_the_methods(no_images):
    study = two_groups(size=2)
    assert "fewer than three samples" in pu.report(study, "group").skipped["dispersion_test"]
    halves = study_of(study.to_numpy() + 0.5, group=["a", "a", "b", "b"])
    report = pu.report(halves, "group", metric="unifrac", method="presence")
    assert set(report.skipped) == {"ordinate", "permanova", "differential_abundance"}
    assert report.table.is_empty()
    assert report.html().count("PERMANOVA could not run") == 2
    assert "needs a tree" in repr(report)
    assert [word for word in ("PERMANOVA", "Differential") if word in report.methods] == []


def test_a_warning_is_given_once_and_is_in_the_page(no_images):
    study = simulate(np.zeros((30, 9)), group=[*"aaaabbbbc"])
    with warnings.catch_warnings(record=True, action="always") as caught:
        report = pu.report(study, "group", method="linear", **QUICK)
    assert [one.category for one in caught] == [pu.DesignWarning]
    assert caught[0].filename == __file__
    assert "have only one sample" in report.html()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "~ grup"}, "Did you mean 'group'"),
        ({"formula": "~ group +"}, "Cannot read the formula"),
        ({"unit": "subject"}, "'subject' is not a column"),
        ({"reference": {"group": "placebo"}}, "not a level"),
        ({"controls": ["B1"]}, "Cannot find the controls"),
        ({"batch": "batch"}, "needs controls="),
        ({"rank": "Phylum"}, "not a rank"),
        ({"metric": "bray"}, "not a choice"),
        ({"permutations": 0}, "permutations must be"),
        ({"seed": -1}, "seed must be"),
        ({"out": "counts.tsv"}, "one HTML file"),
    ],
)
def test_a_mistake_is_an_error_and_writes_nothing(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(pu.PolyurnError, match=message):
        pu.report(pu.example(), **{"formula": "group", "out": "new/report.html"} | options)
    assert list(tmp_path.iterdir()) == []


def test_an_interrupted_page_leaves_the_older_one(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    (tmp_path / "report.html").write_text("older")
    monkeypatch.setattr("polyurn.plot.style.rendered", interrupt)
    with pytest.raises(KeyboardInterrupt):
        pu.report(two_groups(), "group", tmp_path / "report.html", **QUICK)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("report.html", "older")]


def test_the_command_writes_one_file_that_says_what_was_selected(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with_blanks().write("study")
    arguments = [
        "report",
        "study",
        "--formula",
        "group",
        "--controls",
        "kind=blank",
        "--where",
        "sample!=s3",
        "--min-depth",
        "1000",
    ]
    main(arguments)
    assert "in 11 samples" in capsys.readouterr().out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.html", "study"]
    assert "Left out 1 of 15 samples, as asked (sample!=s3)" in (tmp_path / "report.html").read_text(encoding="utf-8")
    for more, message in (([], "exists already"), (["--out", "results"], "one HTML file")):
        with pytest.raises(SystemExit):
            main([*arguments, *more])
        assert message in capsys.readouterr().err


def test_the_findings_have_the_joint_tests_and_no_coefficient_of_a_spline():
    heat, site = np.linspace(0, 3, 30), np.tile(list("abc"), 10)
    study = simulate(np.outer(np.arange(40) < 4, 2 * np.sin(heat)), heat=heat, site=site)
    report = pu.report(study, "~ site + bs(heat, df=3)", method="linear", permutations=19, threads=1)
    overall = report.results["differential_abundance"].overall.filter(pl.col("term") == "bs(heat, df=3)")
    found, text = (overall["q_value"] <= 0.1).sum(), report.headline()
    assert found >= 4 and f"bs(heat, df=3), overall: {found} of 40 tested features" in text
    assert "site[b vs a]: " in text and "site, overall: " in text and "df=3)[1]" not in text


def test_proportions_are_rarefied_like_their_counts_if_depth_follows_the_design():
    example = pu.example()
    thinned = example.thin(0.1, samples=example.samples.filter(group="treated").to_series(), seed=0)
    shares = pu.Study(thinned.to_numpy() / thinned.depths, thinned.samples, thinned.taxonomy)
    found = pu.report(shares, "group", method="linear", **QUICK).results["permanova"].table
    assert_frame_equal(found, pu.permanova(thinned, "group", **QUICK).table)
