import functools
import pickle

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import study_of
from contaminated import IS_CONTROL, ORAL, REAGENT, STANDARD, blanks, by_genus, mixed, muclite, specimens
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from polars.testing import assert_frame_equal
from polyurn.cli import main
from polyurn.prepare.contamination.barbi import highest_density
from polyurn.prepare.contamination.followers import FLOOR, follows_contamination
from scipy import stats

SHARES = np.geomspace(0.002, 0.4, 12)
METHODS = ["mixture", "barbi", "prevalence"]
quietly = pytest.mark.filterwarnings("ignore::polyurn.ControlWarning")


def laboratory(seed=0, leaks=(0, 0, 0, 0), shares=SHARES):
    """40 true features and 15 contaminants, in 12 specimens of 20,000 reads and then some controls."""
    random, shares = np.random.default_rng(seed), np.r_[shares, 1 - np.array(leaks)]
    own, kit = (random.lognormal(random.normal(0, 1, (size, 1)), 0.5, (size, len(shares))) for size in (40, 15))
    means = np.vstack([own / own.sum(axis=0) * (1 - shares), kit / kit.sum(axis=0) * shares])
    return random.poisson(means * np.where(np.arange(len(shares)) < 12, 20_000, 3000))


def with_controls(counts, specimens=12, **columns):
    return study_of(counts, kind=["specimen"] * specimens + ["control"] * (np.shape(counts)[1] - specimens), **columns)


def left(clean, features):
    """The cleaned counts, with zeros for the features that are gone."""
    counts = np.zeros((features, clean.study.shape[1]))
    counts[[int(feature[1:]) for feature in clean.study.feature_ids]] = clean.study.to_numpy()
    return counts


@pytest.mark.parametrize("count", [1, 2, 7, 60, 5000])
@pytest.mark.parametrize("relative", [0, 0.01, 0.5, 0.9, 1, 3, 900])
def test_intervals_match_the_posterior_on_a_grid(count, relative):
    floor = count * relative
    reach = 25 + 12 * np.sqrt(count) + count * (relative < 1)
    grid = (np.arange(400_000) + 0.5) * reach / 400_000
    logs = (count - 0.5) * np.log(grid + floor) - grid
    order = np.argsort(-logs)
    mass = np.cumsum(np.exp(logs[order] - logs.max()))
    inside = grid[order[mass <= 0.95 * mass[-1]]]
    ends = np.concatenate(highest_density(np.array([count + 0.5]), np.array([float(floor)])))
    assert ends == pytest.approx([inside.min(), inside.max()], abs=reach / 50_000)


@quietly
def test_barbi_follows_its_formulas():
    counts = np.array([[3, 500, 40], [997, 1500, 960]])
    clean = pu.decontaminate(with_controls(counts, 2), "s2", method="barbi", screen_controls=False)
    cells = clean.intervals().filter(feature="f0")
    # One control has a dispersion of 1. At the control's depth the contaminant is exponential.
    assert cells["contaminant"].to_list() == pytest.approx([40, 80])
    assert cells["contaminant_upper"][0] == pytest.approx(-40 * np.log(0.05))
    ends = cells.select("contaminant_lower", "contaminant_upper").row(1)
    assert np.diff(stats.gamma.cdf(ends, 2, scale=40)) == pytest.approx(0.95)
    assert cells["reason"].is_null().to_list() == [False, True]


def test_the_scores_match_scipy():
    random = np.random.default_rng(0)
    counts = random.integers(1, 99, (150, 60)) * (random.random((150, 60)) < random.random((150, 1)) ** 2)
    counts[0], dna = 50, random.lognormal(0, 1, 60)
    study = with_controls(counts, 40, dna=dna)
    scores = {
        method: pu.decontaminate(study, IS_CONTROL, method=method, concentration=column).features["score"].to_numpy()
        for method, column in [("prevalence", None), ("frequency", "dna"), ("combined", "dna")]
    }
    for row, values in enumerate(counts):
        present, own = values > 0, np.flatnonzero(values[:40])
        seen, total, prevalence, frequency = present[40:].sum(), present.sum(), np.nan, np.nan
        if 15 <= total <= 45:
            test = stats.chi2_contingency([[seen, 20 - seen], [len(own), 40 - len(own)]])
            prevalence = test.pvalue / 2 if seen > total / 3 else 1 - test.pvalue / 2
        elif total > 1:
            prevalence = stats.hypergeom.sf(seen, 60, total, 20) + stats.hypergeom.pmf(seen, 60, total, 20) / 2
        if len(own) > 1:
            shares = (values / counts.sum(axis=0))[own]
            frequency = stats.f.cdf(np.log(shares * dna[own]).var() / np.log(shares).var(), len(own) - 1, len(own) - 1)
        both = stats.combine_pvalues([prevalence, frequency]).pvalue if len(own) > 1 else prevalence
        assert [one[row] for one in scores.values()] == pytest.approx([prevalence, frequency, both], nan_ok=True)


def test_contaminants_go_and_shares_are_estimated():
    counts = laboratory()
    clean = pu.decontaminate(with_controls(counts), IS_CONTROL)
    assert (left(clean, 55)[:40] == counts[:40, :12]).all()
    assert left(clean, 55)[40:].sum() < 0.01 * counts[40:, :12].sum()
    assert clean.samples["contaminated_share"].to_numpy()[:12] == pytest.approx(SHARES, rel=0.1, abs=0.001)
    assert clean.suspect_controls == []


@pytest.mark.parametrize("method", ["mixture", "barbi"])
def test_a_contaminant_stays_where_it_truly_lives(method):
    counts = laboratory()
    row = 40 + np.argsort(counts[40:, 12:].sum(axis=1))[7]
    counts[row, 3] += 8000
    kept = left(pu.decontaminate(with_controls(counts), IS_CONTROL, method=method), 55)[row]
    assert np.flatnonzero(kept).tolist() == [3]


@pytest.mark.parametrize("method", ["mixture", "barbi"])
def test_leaks_do_not_condemn_true_features(method):
    counts = laboratory(leaks=(0, 0.5, 0, 1, 0))
    clean = pu.decontaminate(with_controls(counts), IS_CONTROL, method=method)
    assert clean.suspect_controls == ["s13", "s15"]
    assert clean.samples["leaked_share"].to_numpy()[12:] == pytest.approx([0, 0.5, 0, 1, 0], abs=0.1)
    assert (left(clean, 55)[:40] == counts[:40, :12]).all()
    unscreened = pu.decontaminate(with_controls(counts), IS_CONTROL, method="barbi", screen_controls=False)
    assert left(unscreened, 55)[:40].sum() < 0.9 * counts[:40, :12].sum()


@pytest.mark.parametrize(("leaks", "suspect"), [((0, 0, 0, 0), []), ((0, 0, 1, 0), ["s14"])])
def test_clean_blanks_are_believed_where_specimens_are_mostly_contaminant(leaks, suspect):
    counts = laboratory(leaks=leaks, shares=np.full(12, 0.8))
    with pytest.warns(pu.ControlWarning, match="mostly contaminant. They hold"):
        clean = pu.decontaminate(with_controls(counts), IS_CONTROL)
    assert clean.suspect_controls == suspect
    assert clean.samples["contaminated_share"].median() == pytest.approx(0.8, abs=0.1)
    assert (left(clean, 55)[:40] == counts[:40, :12]).all()


def test_a_doubt_about_the_controls_is_told_with_both_answers():
    counts = laboratory(leaks=(1, 1, 0, 1))
    with pytest.warns(
        pu.ControlWarning, match=r"is \d% contaminant if specimens leaked .* but \d{2,3}% if they did not"
    ):
        pu.decontaminate(with_controls(counts), IS_CONTROL)


@pytest.mark.parametrize("controls", [1, 2, 5])
def test_blanks_of_pure_cross_talk_remove_almost_nothing(controls):
    counts = laboratory()[:40, :12]
    pooled = np.random.default_rng(0).multinomial(200, counts.sum(axis=1) / counts.sum(), controls).T
    with pytest.warns(pu.ControlWarning, match="leaked into every control"):
        clean = pu.decontaminate(with_controls(np.hstack([counts, pooled])), IS_CONTROL)
    assert clean.study.depths.sum() > 0.997 * counts.sum()


@pytest.mark.parametrize("method", METHODS)
def test_rarity_removes_nothing_and_a_feature_of_the_controls_alone_goes(method):
    rare = np.zeros((14, 16), dtype=int)
    rare[np.arange(13), np.arange(13)] = [1, 2, 3, 4] * 3 + [1]
    clean = pu.decontaminate(with_controls(np.vstack([rare, laboratory()])), IS_CONTROL, method=method)
    assert clean.features["fate"][:14].to_list() == ["kept"] * 12 + ["only in controls", "kept"]
    assert clean.table.filter(feature="f12").select("sample", "reason").rows() == [("s12", "only in controls")]
    assert "f12" not in clean.study.feature_ids


def test_each_batch_is_cleaned_by_its_own_controls():
    first = np.vstack([laboratory(0), np.zeros((15, 16), dtype=int)])
    # The first batch's contaminants live in the second.
    second = np.roll(np.vstack([laboratory(1), np.zeros((15, 16), dtype=int)]), 15, axis=0)
    kind = (["specimen"] * 12 + ["control"] * 4) * 2
    study = study_of(np.hstack([first, second]), kind=kind, run=[1] * 16 + [2] * 16)
    alone = [left(pu.decontaminate(with_controls(part), IS_CONTROL), 70) for part in (first, second)]
    assert (left(pu.decontaminate(study, IS_CONTROL, batch="run"), 70) == np.hstack(alone)).all()
    with pytest.warns(pu.ControlWarning, match="no usable control.*'b'"):
        clean = pu.decontaminate(with_controls(first, run=list("ab" * 6 + "aaaa")), IS_CONTROL, batch="run")
    assert left(clean, 70)[40:].sum() < 0.05 * first[40:, :12].sum()


def test_empty_controls_are_ignored():
    counts = laboratory()
    with_empty = pu.decontaminate(with_controls(np.hstack([counts, np.zeros((55, 1), dtype=int)])), IS_CONTROL)
    assert_frame_equal(with_empty.table, pu.decontaminate(with_controls(counts), IS_CONTROL).table)
    counts[:, 12:] = 0
    for method in METHODS:
        with pytest.warns(pu.ControlWarning, match="no reads"):
            assert pu.decontaminate(with_controls(counts), IS_CONTROL, method=method).table.is_empty()


@quietly
@given(
    arrays(int, (7, 6), elements=st.sampled_from([0, 0, 0, 1, 2, 30, 700, 10**8]), fill=st.nothing()),
    st.integers(1, 5),
    st.sampled_from(METHODS),
)
def test_every_read_is_kept_or_listed_in_any_order(counts, size, method):
    study = with_controls(np.vstack([counts, np.arange(6) < 1]), size)
    clean = pu.decontaminate(study, IS_CONTROL, method=method)
    restored = left(clean, 8)
    for feature, sample, reads in clean.table.filter(pl.col("reason") != "only in controls")[:, :3].rows():
        restored[int(feature[1:]), int(sample[1:])] += reads
    assert (restored == study.to_numpy()[:, :size]).all()
    assert clean.samples["contaminated_share"].drop_nulls().is_between(0, 1 + 1e-9).all()
    if method != "prevalence":
        assert (clean.intervals()["lower"] <= clean.intervals()["upper"]).all()
    turned = pu.Study(study.counts.reverse().select("feature", *study.sample_ids[::-1]), study.samples)
    assert_frame_equal(pu.decontaminate(turned, IS_CONTROL, method=method).table, clean.table, check_row_order=False)


def test_the_dilution_series(real):
    known = by_genus(real("zymo_dilution"), STANDARD)
    clean = pu.decontaminate(known.study, IS_CONTROL)
    kept, removed = known.outcome(clean)
    assert (kept > 0.997, removed > 0.83, sorted(clean.suspect_controls)) == (True, True, ["in1299.10", "in1299.5"])
    for options, published in [({"method": "barbi"}, 0.66), ({"method": "prevalence"}, 0.40)]:
        assert known.outcome(pu.decontaminate(known.study, IS_CONTROL, **options))[1] == pytest.approx(
            published, abs=0.01
        )


@pytest.mark.parametrize("batch", [None, "PlateNumber"])
def test_the_oral_study(data, batch):
    known = by_genus(muclite(), ORAL, REAGENT)
    kept, removed = known.outcome(pu.decontaminate(known.study, IS_CONTROL, batch=batch))
    assert kept > 0.9995
    assert removed > 0.95


def test_real_blanks_mixed_into_real_specimens(data):
    shares, source, blank = np.geomspace(0.001, 0.7, 24), specimens("antibiotics"), blanks("muclite")
    cases = [mixed(source, blank, shares, [0, 0.02, 0.5, 0, 0], seed) for seed in range(5)]
    cleaned = [pu.decontaminate(case.study, IS_CONTROL) for case in cases]
    kept, removed = np.mean([case.outcome(clean) for case, clean in zip(cases, cleaned, strict=True)], axis=0)
    assert kept > 0.997
    assert removed > 0.66
    assert [clean.suspect_controls for clean in cleaned] == [["c2"]] * 5
    assert np.mean([np.abs(clean.samples["contaminated_share"].to_numpy()[:24] - shares) for clean in cleaned]) < 0.05


@pytest.mark.parametrize(
    ("controls", "options", "message"),
    [
        (None, {}, "Say which samples"),
        (pl.col("kind") == "blank", {}, "Cannot find the controls"),
        (pl.col("knd") == "control", {}, "Did you mean 'kind'"),
        (["s12", "s99"], {}, "'s99' is not a sample"),
        (pl.col("kind") != "", {}, "no specimen to clean"),
        (IS_CONTROL, {"method": "frequency"}, "needs the column of DNA"),
        (IS_CONTROL, {"concentration": "dna"}, "does not use concentrations"),
        (IS_CONTROL, {"method": "combined", "concentration": "dna"}, "does not for 's0'\\."),
        (IS_CONTROL, {"method": "barbi", "threshold": 0.5}, "no threshold"),
        (IS_CONTROL, {"batch": "dna"}, "'dna' is missing"),
    ],
)
def test_bad_input_is_refused(controls, options, message):
    with pytest.raises(pu.InputError, match=message):
        pu.decontaminate(with_controls(laboratory(), dna=[0.0] + [1.0] * 11 + [None] * 4), controls, **options)


def test_only_the_scores_take_proportions():
    counts = laboratory(leaks=(0, 0.5, 0, 0))
    studies = [
        with_controls(values, dna=np.r_[1 / SHARES, [0] * 4]) for values in (counts, counts / counts.sum(axis=0))
    ]
    with pytest.raises(pu.InputError, match="needs counts"):
        pu.decontaminate(studies[1], IS_CONTROL)
    for study in studies:
        clean = pu.decontaminate(study, IS_CONTROL, method="frequency", concentration="dna")
        assert (clean.study.feature_ids, clean.suspect_controls) == ([f"f{row}" for row in range(40)], ["s13"])


def test_the_command_writes_the_cleaned_counts_and_spares_shallow_controls(tmp_path, capsys):
    study = with_controls(laboratory())
    for name, table in {"counts": study.counts, "samples": study.samples}.items():
        table.write_csv(tmp_path / f"{name}.tsv", separator="\t")
    main(["decontaminate", str(tmp_path), "--controls", "kind=control", "--min-depth", "9000", "--out", str(tmp_path)])
    clean = pickle.loads(pickle.dumps(pu.decontaminate(study, IS_CONTROL)))
    assert clean.summary() in capsys.readouterr().out
    assert_frame_equal(pu.read(tmp_path / "cleaned_counts.tsv").counts, clean.study.counts)
    assert_frame_equal(pu.read(tmp_path).counts, study.counts)
    assert_frame_equal(pu.read(tmp_path).samples, study.samples)
    covariate = pl.read_csv(tmp_path / "cleaned_samples.tsv", separator="\t")["log_contamination"]
    assert np.exp(covariate.to_numpy()) == pytest.approx(SHARES + 0.002, rel=0.2)
    assert {path.name for path in tmp_path.glob("*.png")} == {"plot.png", "by_sample.png"}
    with pytest.raises(SystemExit):
        main(["decontaminate", str(tmp_path), "--controls", "kind=blank"])
    assert "holds 'control', 'specimen'" in capsys.readouterr().err


@quietly
@pytest.mark.parametrize("controls", [1, 2, 4])
@pytest.mark.parametrize("kit", ["muclite", "zymo"])
def test_real_specimens_that_are_mostly_contaminant_are_reported_so(data, kit, controls):
    source, blank = specimens("antibiotics"), blanks(kit)
    cases = [mixed(source, blank, np.full(24, 0.8), [0.0] * controls, seed) for seed in range(9)]
    found = [pu.decontaminate(case.study, IS_CONTROL).samples["contaminated_share"].median() for case in cases]
    assert 0.5 < np.median(found) < 0.95


@quietly
def test_a_lone_control_that_a_specimen_leaked_into_is_suspect(real):
    source, blank = specimens("antibiotics"), blanks("muclite")
    for seed in range(5):
        case = mixed(source, blank, np.zeros(24), [0.5], seed)
        assert case.outcome(pu.decontaminate(case.study, IS_CONTROL))[0] > 0.98
    # This real leak has the standard's eight species, but few of its rare variants.
    zymo = real("zymo_dilution").filter_samples(~IS_CONTROL | (pl.col("sample") == "in1299.5"))
    assert pu.decontaminate(zymo, IS_CONTROL).suspect_controls == ["in1299.5"]


def test_features_that_lost_reads_are_marked_in_later_tables():
    counts = laboratory()
    row = 40 + np.argsort(counts[40:, 12:].sum(axis=1))[7]
    counts[row, 2:5] += 8000
    clean = pu.decontaminate(with_controls(counts, group=list("ab" * 8)), IS_CONTROL)
    table = pu.differential_abundance(clean.study, "group", method="linear").table
    shares = dict(table.select("feature", "removed_share").rows())
    assert (
        shares["f0"] == 0 < shares[f"f{row}"] == pytest.approx(1 - left(clean, 55)[row].sum() / counts[row, :12].sum())
    )


def test_features_are_set_aside_only_for_a_term_that_contamination_follows():
    counts = laboratory(shares=np.repeat([0.02, 0.3], 6))
    counts[50:, 12:] = 0
    clean = pu.decontaminate(with_controls(counts, biomass=list("aaaaaabbbbbb----"), sex=list("fm" * 8)), IS_CONTROL)
    assert clean.comparable("sex").feature_ids == clean.study.feature_ids
    assert {f"f{row}" for row in range(50, 55)} & set(clean.study.feature_ids)
    assert all(int(feature[1:]) < 40 for feature in clean.comparable("~ sex + biomass").feature_ids)


def test_a_feature_that_outnumbers_all_contaminants_is_not_set_aside():
    fractions = np.repeat([0.0001, 0.03], [20, 10])
    fractions[15:20] = 0.0005
    # Both rise with contamination, but the first is also a hundredth of five specimens that are nearly clean.
    counts = np.array([np.repeat([0, 100, 150], [15, 5, 10]), np.repeat([0, 150], [20, 10]), *[[5000] * 30] * 2])
    study = study_of(counts, log_contamination=np.log(fractions + FLOOR))
    assert follows_contamination(study).tolist() == [False, True, False, False]


def test_plain_tests_of_a_cleaned_study_set_aside_what_follows_contamination():
    counts = laboratory(shares=np.repeat([0.02, 0.3], 6))
    counts[50:, 12:] = 0
    clean = pu.decontaminate(with_controls(counts, biomass=list("aaaaaabbbbbb----")), IS_CONTROL)
    for test in (pu.permanova, pu.dispersion_test, functools.partial(pu.differential_abundance, method="linear")):
        with pytest.warns(pu.DesignWarning, match="Contamination follows 'biomass', so .* are set aside"):
            plain = test(clean.study, "biomass")
        assert plain.table.equals(test(clean.comparable("biomass"), "biomass").table)
    with pytest.warns(pu.DesignWarning, match="these distances hold what the controls missed"):
        pu.permanova(pu.distance(clean.study, rarefy=True), "biomass")
    adjusted = pu.differential_abundance(clean.study, "~ log_contamination + biomass", method="linear")
    assert adjusted.study.shape == clean.study.shape


@quietly
@pytest.mark.parametrize("heavy", [False, True])
def test_groups_that_cannot_be_told_from_contamination_are_not_compared(heavy):
    counts = laboratory(shares=np.repeat([0.3, 0.6] if heavy else [0.01, 0.4], 6))
    if not heavy:
        counts[:20, 6:], counts[20:40, :6] = 0, 0
    clean = pu.decontaminate(with_controls(counts, group=list("aaaaaabbbbbb----")), IS_CONTROL)
    with pytest.raises(pu.DesignError, match="'group' cannot be told from contamination"):
        clean.comparable("group")
    report = pu.report(clean._source, "group", controls=IS_CONTROL, permutations=99)
    assert "cannot be told from contamination" in report.skipped["permanova"]
    assert report.table.is_empty()
    assert "No test could adjust" in report.html()
