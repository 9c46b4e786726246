"""Files as other tools wrote them, against independent readers."""

import zipfile

import biom
import fastexcel
import numpy as np
import pandas as pd
import polyurn as pu
import pytest


@pytest.fixture
def files(data):
    return data / "formats"


def table(path, **options):
    return pd.read_csv(path, **{"sep": "\t", "index_col": 0, **options})


def assert_same(study, expected):
    assert (study.feature_ids, study.sample_ids) == (list(map(str, expected.index)), list(expected.columns))
    np.testing.assert_allclose(study.to_numpy(), expected.to_numpy(float), rtol=1e-12)


def test_biom_in_every_form(files, tmp_path):
    with zipfile.ZipFile(files / "qiime2/table.qza") as archive:
        inner = archive.extract(next(name for name in archive.namelist() if name.endswith(".biom")), tmp_path)
    paths = {path: path for path in [*files.glob("biom?/*.biom"), *files.glob("biom_tsv/*")]}
    for path, plain in (paths | {files / "qiime2/table.qza": inner}).items():
        assert_same(pu.read(path), biom.load_table(plain).to_dataframe(dense=True))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dada2/seqtab_nochim.csv", lambda path: table(path, sep=",").T),
        ("featurecounts/counts.txt", lambda path: table(path, skiprows=1).iloc[:, 5:]),
        ("humann/metacyc_abund.tsv", lambda path: table(path).filter(regex=r"^[^|]*$", axis=0)),
        ("humann/pathabundance.tsv", lambda path: table(path).filter(regex=r"^[^|]*$", axis=0)),
        ("metaphlan/mpa3_merged.txt", lambda path: table(path, skiprows=1).filter(like="s__", axis=0).iloc[:, 1:]),
        (
            "metaphlan/mpa3_merged_unknown.txt",
            lambda path: table(path, skiprows=1).filter(regex="s__|UNK", axis=0).iloc[:, 1:],
        ),
        ("metaphlan/mpa4_merged.txt.gz", lambda path: table(path, skiprows=1).filter(like="t__", axis=0)),
        ("mothur/mia_example.shared", lambda path: table(path, index_col=1).iloc[:, 2:].T),
        ("mothur/stability.opti_mcc.shared.gz", lambda path: table(path, index_col=1).iloc[:, 2:].T),
        ("kraken/bracken_single.txt", lambda path: table(path, index_col=1).new_est_reads.to_frame("bracken_single")),
        ("rds/MUClite.rds", lambda path: table(path.parents[2] / "muclite/counts.tsv.gz")),
    ],
)
def test_a_table_matches_pandas(files, name, expected):
    assert_same(pu.read(files / name), expected(files / name))


def test_profiles_of_single_samples(files):
    for pattern, options, rows in (
        ("metaphlan/mpa4_ERR*", {"comment": "#"}, lambda read: read[2].filter(like="t__")),
        ("kraken/*report*", {"index_col": 4}, lambda read: read[2][read[2] > 0].rename(str)),
    ):
        paths = sorted(files.glob(pattern))
        study = pu.read(paths).to_pandas()
        for path, sample in zip(paths, study, strict=True):
            assert study[sample][study[sample] > 0].to_dict() == rows(table(path, header=None, **options)).to_dict()


def test_every_rank_of_a_merged_kraken_table_is_recovered(files):
    path = files / "kraken/kraken2_mpa_merged.txt"
    study, expected = pu.read(path), table(path)
    assert study.depths.tolist() == expected.loc[["d__Archaea", "d__Bacteria"]].sum().tolist()
    phyla = expected.filter(regex=r"\|p__[^|]*$", axis=0).rename(lambda name: name.split("p__")[1])
    assert (study.agglomerate("Phylum").to_pandas().loc[phyla.index] == phyla).all(axis=None)


@pytest.mark.parametrize(
    ("counts", "others"),
    [
        (
            "qiime2/table.qza",
            {"samples": "qiime2/sample-metadata.tsv", "taxonomy": "qiime2/taxonomy.qza", "tree": "qiime2/tree.qza"},
        ),
        ("biom1/aggregated_humanization.biom", {"tree": "biom1/aggregated_humanization.tre"}),
        ("biom1/study_816.biom", {"samples": "qiime1/study_816_mapping_file.txt"}),
        (
            "biom_tsv/qiime1_classic.txt.gz",
            {"samples": "qiime1/master_map.txt", "tree": "newick/globalpatterns_short.newick.gz"},
        ),
        ("mothur/stability.opti_mcc.shared.gz", {"taxonomy": "mothur/stability.cons.taxonomy.gz"}),
        ("mothur/mia_example.shared", {"taxonomy": "mothur/mia_example.cons.taxonomy"}),
        ("dada2/seqtab.rds", {"samples": "r_short_header/dada2_samdata.txt"}),
    ],
)
def test_files_that_belong_together_match(files, counts, others):
    study = pu.read(files / counts, **{part: files / name for part, name in others.items()}, unmatched="drop")
    lacking = [name for name, found_in, _ in pu.summarize(study).unmatched.rows() if found_in == "counts"]
    assert lacking == (["F21Fcsw", "F21Tong"] if "classic" in counts else [])
    assert "taxonomy" not in others or "Bacteria" in study.agglomerate("Kingdom").feature_ids


def test_annotations_that_match_no_table_here(files):
    for name, feature, genus in (
        ("dada2/taxa.csv", "ASV4", "Ralstonia"),
        ("mothur/mothur_example.cons.taxonomy.gz", "2", "Alistipes"),
    ):
        ranks = pu.io.files.read_annotations(files / name, "feature", typed=False)
        assert pu.Study(np.ones((1, 1)), taxonomy=ranks, feature_ids=[feature]).taxonomy["Genus"][0] == genus
    assert not pu.Tree.read(files / "qiime2/iqtree_unrooted.qza").is_rooted


def test_r_objects_match_what_r_prints(files):
    study = pu.read(files / "rds/esophagus.RData")
    assert (study.shape, study.depths.tolist()) == ((58, 3), [203, 255, 219])
    assert pu.distance(study, "unifrac").to_numpy()[0, 1:] == pytest.approx([0.5175550, 0.5182284], abs=1e-7)
    study = pu.read(files / "dada2/seqtab.rds")
    assert (study.shape, study.depths.sum()) == ((232, 20), 124225)


def test_a_workbook_and_a_file_of_several_labels(files):
    study = pu.read(files / "xlsx/carbom.xlsx")
    book = fastexcel.read_excel(files / "xlsx/carbom.xlsx")
    assert study.counts.rows() == book.load_sheet("OTU matrix").to_polars().rows()
    assert (study.samples.width, study.taxonomy.width) == (28, 8)
    path = files / "mothur/esophagus.fn.shared.gz"
    with pytest.raises(pu.InputError, match="several labels"):
        pu.read(path)
    assert (pu.read(path, part="0.10").to_numpy().sum(axis=0) == [203, 255, 219]).all()
    assert pu.read(path, part="0.03").shape == (87, 3)
