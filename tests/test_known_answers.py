"""The default analysis finds what well-known studies found, and nothing in random splits of them."""

import re

import numpy as np
import polars as pl
import polyurn as pu
import pytest
import real_studies
from case_control import NULLS, as_proportions, case_against_control, labelled, names


def ups_and_downs(rows):
    changes = rows.filter(pl.col("q_value") <= 0.1)["log2_fold_change"]
    return (changes > 0).sum(), (changes < 0).sum()


def row_of(fit, feature):
    return fit.of_term().filter(feature=feature).row(0, named=True)


def test_tongue_and_gut_differ(data):
    folder = data / "formats" / "qiime2"
    study = pu.read(folder / "table.qza", samples=folder / "sample-metadata.tsv", taxonomy=folder / "taxonomy.qza")
    study = study.filter_samples(pl.col("body-site").is_in(["gut", "tongue"]))
    fit = pu.differential_abundance(study, "~ body-site")
    up, down = ups_and_downs(fit.of_term("body-site[tongue vs gut]"))
    assert up >= 30
    assert down >= 50
    assert fit.table["log2_fold_change"].abs().max() < np.log2(2 * study.depths.max())
    assert pu.tree_test(study, "body-site").findings.height >= 40


def test_gardnerella_rises_and_lactobacillus_falls_in_bacterial_vaginosis(real):
    fit = pu.differential_abundance(real("case_control/bv_ravel"), "group")
    assert row_of(fit, "Gardnerella")["lower"] > 1
    assert row_of(fit, "Lactobacillus")["upper"] < -1
    assert ups_and_downs(fit.table)[0] >= 20


def test_most_genera_fall_in_crohn_s_disease_and_more_so_by_their_loads(real):
    study = real("measured_load/cd_vandeputte")
    relative, absolute = (pu.differential_abundance(study, "group", normalization=one) for one in ("total", "load"))
    up, down = ups_and_downs(relative.table)
    assert 10 <= up <= 25 < 65 <= down < ups_and_downs(absolute.table)[1]
    assert "The typical feature fell" in relative.summary()


@pytest.mark.parametrize(
    "options", [{"unit": "subject"}, {"unit": "subject", "method": "linear"}, {"method": "presence"}], ids=str
)
def test_eubacterium_rectale_falls_in_dysbiotic_crohn_s_disease(real, options):
    study = real("designs/hmp2_species").filter_samples(pl.col("diagnosis") == "CD")
    fit = pu.differential_abundance(study, "dysbiosis_state", reference={"dysbiosis_state": "none"}, **options)
    row, (up, down) = row_of(fit, "Eubacterium_rectale"), ups_and_downs(fit.table)
    assert row["upper"] < 0
    assert row["q_value"] < 0.01
    assert up <= 10 < 70 <= down


@pytest.mark.parametrize("method", real_studies.OURS[:3])
@pytest.mark.parametrize("name", ["case_control/bv_ravel", "case_control/crc_wang", "measured_load/keto_barlow"])
def test_effects_stay_within_the_reads_and_agree_with_their_p_values(data, method, name):
    for study in (case_against_control(name), as_proportions(case_against_control(name))):
        share_of_bound, contradictions = real_studies.effect_checks(method, study)
        assert share_of_bound <= 1
        assert contradictions == 0


def test_known_loads_leave_no_shared_error(data):
    for name in ("measured_load/cd_vandeputte", "measured_load/keto_barlow"):
        errors = real_studies.shared_errors(name)
        assert abs(errors["with the loads"]) < 0.15 < 1 < errors["relative"]


def test_as_many_findings_replicate_as_wilcoxon_s(data):
    """A quick version of benches/real_studies.py, on the tables of few features."""
    small = [name for name in names() if "shotgun" not in name and "soil" not in name]
    own, wilcoxon = (
        np.mean([real_studies.replicated_share(method, name, 0) for name in small])
        for method in ("poisson_lognormal", "Wilcoxon")
    )
    assert own >= wilcoxon


@pytest.mark.parametrize("method", real_studies.OURS)
def test_random_splits_seldom_give_a_list(data, method):
    """A quick version of benches/real_studies.py: the same limit, on the mean of all its designs."""
    lists, small = np.mean([real_studies.null_rates(method, null, range(9, 17)) for null in NULLS], axis=0)
    assert lists <= real_studies.FALSE_LIST_LIMIT
    assert 0.015 < small < 0.06


def shuffled(study, seed):
    return labelled(study, np.random.default_rng(seed).permutation(study.sample_ids)[:40], np.repeat(["a", "b"], 20))


def test_a_few_abundant_pathways_are_not_taken_for_a_few_reads(real):
    tables = [real_studies.fitted(shuffled(real("designs/hmp2_pathways"), seed), ess=100) for seed in range(30)]
    assert 0.02 < (pl.concat(tables)["p_value"] < 0.05).mean() < 0.08
    assert np.mean([table["q_value"].min() <= 0.1 for table in tables]) <= 0.2


def test_presence_does_not_follow_a_group_s_depth(real):
    studies = [shuffled(real("designs/crc_kim"), seed) for seed in range(60)]
    thinned = [one.thin(0.25, samples=one.samples.filter(tested="b").to_series(), seed=1) for one in studies]
    tables = [real_studies.fitted(one, method="presence") for one in thinned]
    assert abs(pl.concat(tables)["statistic"].mean()) < 0.15
    assert np.mean([table["q_value"].min() <= 0.1 for table in tables]) <= 0.12


def test_the_typical_feature_is_seldom_said_to_move_by_chance_and_never_beyond_the_table(real):
    fits = [pu.differential_abundance(shuffled(real("twins"), seed), "tested", method="linear") for seed in range(50)]
    assert sum(bool(fit.shift_notes) for fit in fits) <= 4
    fit = pu.differential_abundance(real("global_patterns").agglomerate("Family"), "SampleType", method="linear")
    told = {term: re.search(r"(rose|fell) ([\d,.]+)-fold", text) for term, text in fit.shift_notes.items()}
    assert any(told.values())
    for term, match in told.items():
        if match:
            change = np.log2(float(match[2].replace(",", ""))) * (1 if match[1] == "rose" else -1)
            assert 0.2 < (fit.of_term(term)["log2_fold_change"] < change).mean() < 0.9


def test_the_powers_of_one_number_are_not_cut_one_at_a_time(real):
    fit = pu.differential_abundance(real("designs/ecam"), "~ month + I(month^2)", ess=100)
    rows = fit.table.filter(pl.col("prevalence") > 0.5)
    assert ((rows["lower"] < rows["log2_fold_change"]) & (rows["log2_fold_change"] < rows["upper"])).all()
    assert not fit.shift_notes
