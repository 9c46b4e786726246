import json
import pickle

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import study_of
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import stats

COUNTS = pl.DataFrame({"otu": ["x", "y", "z"], "01": [5, 0, 1], "1": [30, 2, 0], "1.10": [26, 0, 0], "NA": [0, 0, 0]})
SAMPLES = pl.DataFrame(
    {"id": ["NA", "1.10", "extra", "1", "01"], "kind": [None, "b", "c", "a", "a"], "day": [1, 2, 3, 4, 5]}
)
TAXONOMY = pl.DataFrame({"otu": ["z", "x"], "Family": ["Mitochondria", "Bacillaceae"]})
tables = arrays(np.int64, array_shapes(min_dims=2, max_dims=2), elements=st.integers(0, 40))


@pytest.fixture
def study():
    return pu.Study(COUNTS, SAMPLES, TAXONOMY)


def test_tables_are_joined_by_id(study):
    assert study.sample_ids == ["01", "1", "1.10", "NA"]
    assert study.samples["day"].to_list() == [5, 4, 2, 1]
    assert study.taxonomy["Family"].to_list() == ["Bacillaceae", None, "Mitochondria"]
    assert study.counts.equals(COUNTS.rename({"otu": "feature"}))
    assert pickle.loads(pickle.dumps(study)).counts.equals(study.counts)


def test_what_a_study_hands_out_cannot_change_it(study):
    study.to_numpy()[:] = 0
    study.sample_ids.clear()
    study.samples.drop_in_place("kind")
    with pytest.raises(ValueError, match="read-only"):
        study.to_sparse().data[0] = 0
    assert (study.depths.tolist(), study.samples.width, len(study.sample_ids)) == ([6, 32, 26, 0], 3, 4)


def test_ids_decide_the_orientation_even_of_a_square_table():
    square = pl.DataFrame({"id": ["s1", "s2"], "f1": [1, 2], "f2": [3, 4]})
    turned = pu.Study(square, pl.DataFrame({"id": ["s1", "s2"]}))
    assert (turned.feature_ids, turned.to_numpy().tolist()) == (["f1", "f2"], [[1, 2], [3, 4]])
    assert pu.Study(square, taxonomy=pl.DataFrame({"id": ["f1"]})).sample_ids == ["s1", "s2"]
    assert pu.Study(square, orientation="samples_in_rows").sample_ids == ["s1", "s2"]
    assert pu.Study(square).sample_ids == ["f1", "f2"]
    assert "rows were taken as features" in repr(pu.Study(square))


def test_samples_missing_from_the_sample_table_are_listed_with_near_matches():
    counts = pl.DataFrame({"id": ["f"], "E.1": [1], "E-2": [2], "X07": [3]})
    samples = pl.DataFrame({"id": ["E-1", "E-2", "07"], "g": list("abc")})
    with pytest.raises(pu.InputError, match=r"lacks 2 samples.*'E.1' may be 'E-1', 'X07' may be '07'.*drop"):
        pu.Study(counts, samples)
    kept = pu.Study(counts, samples, unmatched="drop")
    assert kept.sample_ids == ["E-2"]
    assert "'E.1', 'X07'" in kept.notes[0]
    assert pu.Study(counts.select("id", "E-2"), samples.select("g", "id")).samples.rows() == [("E-2", "b")]


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"id": ["a", "b"], "s": [1, -2]}, r"'b' in sample 's' \(-2\) is negative"),
        ({"id": ["a", "b"], "s": [1, None]}, "'b' in sample 's' is missing"),
        ({"id": ["a", "b"], "s": [float("nan"), 1]}, "'a' in sample 's' is missing"),
        ({"id": ["a", "b"], "s": [float("inf"), 1]}, "above the limit"),
        ({"id": ["a", "a"], "s": [1, 2]}, "feature ids are repeated: 'a'"),
        ({"id": ["a", None], "s": [1, 2]}, "feature number 2 has no id"),
        ({"id": ["a"], "s": [1], "t": ["2"]}, "'t' holds String rather than numbers"),
        ({"s": [0.5], "t": [0.5]}, "must hold ids"),
        ({"id": ["a"]}, "at least one column of numbers"),
    ],
)
def test_bad_counts_are_named(counts, message):
    with pytest.raises(pu.InputError, match=message):
        pu.Study(pl.DataFrame(counts, strict=False))


def test_bad_annotations_are_named():
    with pytest.raises(pu.InputError, match="sample ids are repeated: 'NA'"):
        pu.Study(COUNTS, pl.concat([SAMPLES, SAMPLES[0]]))
    with pytest.raises(pu.InputError, match="shares no id"):
        pu.Study(COUNTS, SAMPLES, pl.DataFrame({"otu": ["other"]}))
    with pytest.raises(pu.InputError, match="Polars DataFrame, not str"):
        pu.Study("counts.tsv")


def test_sample_filters(study):
    assert study.filter_samples(pl.col("kind") != "b").sample_ids == ["01", "1"]
    assert study.filter_samples(min_depth=26, ids=["01", "1.10"]).to_numpy().tolist() == [[26], [0], [0]]
    for condition, message in [
        (pl.col("knd") == "a", "Did you mean 'kind'"),
        (pl.col("day"), "true or false"),
        (pl.col("kind") > 3, "cannot be applied"),
        (pl.col("day") > 9, "None of the 4 samples"),
    ]:
        with pytest.raises(pu.InputError, match=message):
            study.filter_samples(condition)


def test_feature_filters_keep_unassigned_features(study):
    assert study.filter_features(pl.col("Family") != "Mitochondria").feature_ids == ["x", "y"]
    assert study.filter_features(min_count=26, min_samples=2).feature_ids == ["x"]
    assert study.filter_features(min_count=2).feature_ids == ["x", "y"]
    assert study.filter_features(ids=["z", "x"]).feature_ids == ["x", "z"]


@given(tables, st.integers(0, 30), st.integers(0, 3), st.floats(0, 1), st.floats(0, 20))
def test_feature_filters_match_their_definitions(counts, min_count, min_samples, min_prevalence, min_mean):
    counts = np.vstack([counts, np.full(counts.shape[1], 40)])
    min_samples, present = min(min_samples, counts.shape[1]), counts >= min_count
    kept = (present.sum(1) >= min_samples) & (present.mean(1) >= min_prevalence) & (counts.mean(1) >= min_mean)
    options = {
        "min_count": min_count,
        "min_samples": min_samples,
        "min_prevalence": min_prevalence,
        "min_mean": min_mean,
    }
    assert study_of(counts).filter_features(**options).to_numpy().tolist() == counts[kept].tolist()


def test_merging_adds_counts_and_keeps_what_agrees(study):
    with pytest.raises(pu.InputError, match="missing for 'NA'"):
        study.merge_samples("kind")
    merged = study.filter_samples(min_depth=1).merge_samples("kind")
    assert merged.to_numpy().tolist() == [[35, 26], [2, 0], [1, 0]]
    assert merged.samples.rows() == [("a", "a", None), ("b", "b", 2)]


def test_concat_unites_features_and_refuses_clashes(study):
    other = pu.Study(
        pl.DataFrame({"id": ["new", "x"], "t": [7, 8]}),
        pl.DataFrame({"sample": ["t"], "run": ["second"]}),
        pl.DataFrame({"id": ["x"], "Family": ["Bacillaceae"]}),
    )
    joined = pu.concat([study, other])
    assert joined.feature_ids == ["x", "y", "z", "new"]
    assert joined.to_numpy()[:, [0, 4]].tolist() == [[5, 8], [0, 0], [1, 0], [0, 7]]
    assert joined.samples["run"].to_list() == [None] * 4 + ["second"]
    with pytest.raises(pu.InputError, match="sample ids are repeated"):
        pu.concat([study, study])
    with pytest.raises(pu.InputError, match="'x' different values of 'Family'"):
        pu.concat(
            [
                study,
                pu.Study(other.counts, other.samples, other.taxonomy.with_columns(Family=pl.lit("Other"))),
            ]
        )


@given(tables, st.floats(0, 1), st.integers(0, 5))
def test_thinning_only_removes_reads_from_the_chosen_cells(counts, probability, seed):
    study = study_of(counts)
    thinned = study.thin(probability, features=["f0"], seed=seed).to_numpy()
    assert (thinned <= counts).all()
    assert (thinned[1:] == counts[1:]).all()
    assert (study.to_numpy() == counts).all()
    assert (study.thin(1).to_numpy() == counts).all()
    assert study.thin(0).to_sparse().nnz == 0


def test_thinning_is_binomial_at_any_count_and_thread_count():
    study = study_of(np.full((4000, 2), [1e12, 9]))
    thinned = study.thin(0.3, threads=1).to_numpy()
    assert (thinned == study.thin(0.3, threads=3).to_numpy()).all()
    assert stats.kstest(stats.binom.cdf(thinned[:, 0], 10**12, 0.3), "uniform").pvalue > 1e-3
    expected = np.diff([0, *stats.binom.cdf(range(6), 9, 0.3), 1]) * 4000
    assert stats.chisquare(np.bincount(np.minimum(thinned[:, 1], 6)), expected).pvalue > 1e-3
    with pytest.raises(pu.InputError, match="Thinning needs counts"):
        study_of([[0.53]]).thin(0.5)


def test_numbered_features_do_not_pass_for_the_samples_of_an_incomplete_sheet():
    counts = pl.DataFrame({"otu": list("123456"), **{name: range(6) for name in [*"12345678", "blank"]}})
    with pytest.raises(pu.InputError, match="lacks 1 sample of the counts: 'blank'"):
        pu.Study(counts, pl.DataFrame({"id": list("12345678")}))


def test_a_column_named_like_a_pattern_is_just_a_column():
    study = study_of([[1, 2], [3, 4]], **{"^a.*$": ["x", "y"]})
    assert study.filter_samples(ids=["s1"]).samples.rows() == [("s1", "y")]


def test_counts_and_proportions_are_not_joined(study):
    with pytest.raises(pu.InputError, match="different scales"):
        pu.concat([study, study_of([[0.5]])])


def test_a_study_carries_the_steps_that_made_it():
    treated = pu.example().filter_samples(pl.col("group") == "treated", min_depth=np.int64(10))
    steps = treated.thin(0.5, seed=3).rarefy(100).merge_samples("batch").agglomerate("Genus").steps
    assert json.loads(json.dumps(steps)) == steps
    assert [step["step"] for step in steps[:2]] == ["example", "filter_samples"]
    asked = steps[1]["ids"]
    assert (asked["count"], asked["of"], asked["first"]) == (8, 16, treated.sample_ids[:5])
    assert 'col("group")' in asked["condition"]
    assert steps[2:] == [
        {"step": "thin", "probability": 0.5, "features": None, "samples": None, "seed": 3},
        {"step": "rarefy", "depth": 100, "seed": 0},
        {"step": "merge_samples", "column": "batch"},
        {"step": "agglomerate", "rank": "Genus"},
    ]
    treated.steps[1].clear()
    assert treated.steps == steps[:2]


def test_a_filter_by_many_ids_takes_less_than_a_byte_for_each():
    ids = [f"feature_{number}" for number in range(100_000)]
    study = pu.Study(np.ones((len(ids), 1)), feature_ids=ids, sample_ids=["a"])
    half = np.random.default_rng(0).choice(ids, len(ids) // 2, replace=False)
    assert len(json.dumps(study.filter_features(ids=half).steps)) < len(half) / 2


def test_studies_added_one_by_one_do_not_nest_ever_deeper():
    parts = [pu.Study(np.ones((1, 1)), feature_ids=["f"], sample_ids=[name]) for name in "abcd"]
    joined = pu.concat([parts[3], pu.concat([parts[2], pu.concat(parts[:2])])])
    assert [step["step"] for step in joined.steps] == ["in_memory", "concat", "concat", "concat"]
