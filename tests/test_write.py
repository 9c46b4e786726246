"""Studies to files and to other libraries' objects, and back."""

import datetime

import anndata
import biom
import numpy as np
import pandas as pd
import polars as pl
import polyurn as pu
import pytest
import scipy.sparse
import skbio
from formats import COUNTS, FEATURES, SAMPLES, WIDE, biom_table
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

TARGETS = ["folder", "study.tsv", "study.tsv.gz", "study.parquet", "study.biom"]
FRAME = pl.DataFrame(WIDE[1:], WIDE[0], orient="row")
SHEET = pl.DataFrame(
    {
        "id": SAMPLES,
        "group": pl.Series(["b", "a", None, "a"], dtype=pl.Enum(["b", "a"])),
        "run": ["1", "2", "4", "4"],
        "country/region": ["NA", "=1+1", 'a\t"b"', None],
        "day": [1, None, 3, 4],
        "ph": [7.0, 0.1 + 0.2, None, -1e-12],
        "kept": [True, False, None, True],
    }
)
RANKS = pl.DataFrame({"otu": FEATURES, "Kingdom": ["Bacteria"] * 3, "Genus": ["A", None, "B"], "name": list("xyz")})


@pytest.fixture
def study():
    return pu.Study(FRAME, SHEET, RANKS, tree="((007:1,NA:0.25)'it''s (a)':0.5,1.10:3e-09);")


def assert_same(read, study):
    for part in ("counts", "samples", "taxonomy"):
        assert_frame_equal(getattr(read, part), getattr(study, part), check_exact=True)
    assert (read.tree and read.tree.to_newick()) == (study.tree and study.tree.to_newick())


@pytest.mark.parametrize("name", TARGETS)
def test_what_is_written_reads_back_whole(study, tmp_path, name):
    dated = pu.Study(FRAME, SHEET.with_columns(date=datetime.date(2024, 1, 2)), RANKS, tree=study.tree)
    shares = pu.Study(FRAME.with_columns(pl.col(SAMPLES) / 7))
    for place, one in enumerate([dated, shares, study.agglomerate("Genus"), study.filter_features(ids=["NA"])]):
        one.write(tmp_path / str(place) / name)
        assert_same(pu.read(tmp_path / str(place) / name), one)


IDS = st.lists(
    st.text("a01 \t\"'#=-,;|é", min_size=1, max_size=4).map(str.strip).filter(bool), min_size=1, max_size=4, unique=True
)


@given(IDS, IDS, st.sampled_from(TARGETS))
def test_any_ids_read_back(tmp_path_factory, features, samples, name):
    counts = np.arange(len(features) * len(samples)).reshape(len(features), -1) ** 2 + 1
    study = pu.Study(counts, pl.DataFrame({"sample": samples, "label": samples}), feature_ids=features)
    path = tmp_path_factory.mktemp("ids") / name
    study.write(path)
    assert_same(pu.read(path), study)


def test_biom_format_reads_what_is_written(study, tmp_path):
    study.write(tmp_path / "study.biom")
    study.write(tmp_path / "study.tsv")
    for table in (biom.load_table(tmp_path / "study.tsv"), study.to_biom(), biom.load_table(tmp_path / "study.biom")):
        assert (list(table.ids("observation")), list(table.ids())) == (FEATURES, SAMPLES)
        assert table.matrix_data.toarray().tolist() == COUNTS
    assert table.metadata("NA", "observation")["taxonomy"] == ["k__Bacteria", "g__"]
    assert (table.metadata("01")["country/region"], table.metadata("01")["ph"]) == ("NA", 7)
    for back in (pu.Study(table), pu.Study(study.to_biom())):
        assert (back.taxonomy.rows(), back.tree.to_newick()) == (RANKS.rows(), study.tree.to_newick())


@pytest.mark.parametrize("name", TARGETS)
def test_a_failed_write_leaves_the_older_study(study, tmp_path, monkeypatch, name):
    def disk_full(*_):
        raise OSError(28, "No space left on device")

    study.write(tmp_path / name)
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    for step in (
        "pathlib.Path.write_bytes",
        "polyurn.io.formats.biom.frame_bytes",
        "polyurn.io.formats.parquet.frame_bytes",
    ):
        monkeypatch.setattr(step, disk_full)
    with pytest.raises(pu.OutputError, match="No space"):
        study.thin(0.5).write(tmp_path / name)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("name", TARGETS[:2])
def test_older_files_never_become_part_of_a_new_study(study, tmp_path, name):
    study.write(tmp_path / name)
    with pytest.raises(pu.OutputError, match=r"tree\.nwk"):
        study.agglomerate("Genus").write(tmp_path / name)
    numbered = pu.Study(FRAME, pl.DataFrame({"id": SAMPLES, "run": [1, 2, 3, 4]}), RANKS, tree=study.tree)
    numbered.write(tmp_path / name)
    assert_same(pu.read(tmp_path / name), numbered)


def test_a_deep_tree_is_written():
    newick = "(" * 5000 + "a:1.0" + "".join(f",t{k}:1.0):1.0" for k in range(5000))
    assert pu.Tree.from_newick(newick).to_newick() == newick.removesuffix(":1.0") + ";\n"


def test_anndata_in_memory_and_on_disk(study, tmp_path):
    made = study.to_anndata()
    assert (made.shape, made["1e3", "NA"].X[0, 0]) == ((4, 3), 53)
    assert_same(pu.Study(made), study)
    pu.example().to_anndata().write_h5ad(tmp_path / "study.h5ad")
    assert_frame_equal(pu.read(tmp_path / "study.h5ad").counts, pu.example().counts)
    assert pu.Study(anndata.AnnData(np.ones((2, 3)))).shape == (3, 2)


ARRAY = np.array(COUNTS)
PANDAS = pd.DataFrame(ARRAY, FEATURES, SAMPLES)
NAMED = {"feature_ids": FEATURES, "sample_ids": SAMPLES}


@pytest.mark.parametrize(
    ("counts", "options"),
    [
        (PANDAS, {}),
        (PANDAS.T, {}),
        (PANDAS.reset_index(), {}),
        (PANDAS.astype("Int64").assign(taxonomy="k__B;p__F"), {}),
        (PANDAS.astype(pd.SparseDtype(int, 0)), {}),
        (PANDAS.rename_axis("feature").reset_index().melt("feature", var_name="sample"), {}),
        (ARRAY, NAMED),
        (ARRAY.T, {**NAMED, "orientation": "samples_in_rows"}),
        (scipy.sparse.coo_matrix(ARRAY), NAMED),
        (biom_table(), {}),
    ],
)
def test_other_libraries_tables_are_joined_by_id(counts, options):
    sheet = pd.DataFrame({"group": pd.Categorical(list("xxyy"), ["y", "x"]), "n": [1, 2, 3, None]}, SAMPLES)[::-1]
    study = pu.Study(counts, sheet, **options)
    pd.testing.assert_frame_equal(study.to_pandas(), PANDAS, check_names=False)
    assert study.samples.rows()[2:] == [("1e3", "y", 3), ("NA", "y", None)]
    assert study.samples["group"].dtype == pl.Enum(["y", "x"])


def test_an_array_is_copied_and_its_ids_must_fit():
    matrix = scipy.sparse.csr_array(ARRAY.astype(float))
    study = pu.Study(matrix, SHEET, RANKS)
    matrix.data[:] = 0
    assert study.counts.rows() == FRAME.rows()
    with pytest.raises(pu.InputError, match="4 features, but there are 3"):
        pu.Study(ARRAY.T, SHEET, RANKS)


def test_distances_to_and_from_scikit_bio(study):
    theirs = skbio.diversity.beta_diversity("braycurtis", ARRAY.T, SAMPLES)
    ours = pu.distance(study, relative=False).to_skbio()
    assert ours.ids == theirs.ids
    np.testing.assert_allclose(ours.data, theirs.data)
    for given_as in (theirs, theirs.to_data_frame()[::-1]):
        back = pu.Distances(given_as, samples=SHEET[::-1])
        assert (back.to_numpy() == theirs.data).all()
        assert_frame_equal(back.samples, SHEET)
