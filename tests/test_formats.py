"""Each format, in small files that are made here."""

import gzip
import re

import h5py
import numpy as np
import polars as pl
import polyurn as pu
import pytest
from formats import (
    COUNTS,
    FEATURES,
    FILES,
    KRAKEN,
    LONG,
    METAPHLAN,
    REFERENCES,
    SAMPLES,
    TURNED,
    WIDE,
    artifact,
    tsv,
    workbook,
    zipped,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from polyurn.cli import main
from polyurn.data.lineages import split_lineages


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def by_feature(study):
    return dict(zip(study.feature_ids, study.to_numpy().tolist(), strict=True))


def assert_is_the_study(study):
    assert (study.feature_ids, study.sample_ids, study.to_numpy().tolist()) == (FEATURES, SAMPLES, COUNTS)


@pytest.mark.parametrize("form", FILES)
def test_a_format_is_told_by_content_and_keeps_ids_as_text(saved, form):
    study = pu.read(saved(FILES[form], "misleading.csv.gz"))
    assert_is_the_study(study)
    assert_is_the_study(pu.read(saved(gzip.compress(FILES[form]))))
    if form not in ("QIIME 2", "zip"):
        assert_is_the_study(pu.read(saved(zipped({"inner": FILES[form]}))))
    if re.search("BIOM|QIIME|phyloseq", form):
        assert study.taxonomy["Phylum"].to_list() == ["Firmicutes", None, "Bacteroidota"]


@pytest.mark.parametrize("form", FILES)
def test_subcommands_take_every_format(saved, tmp_path, form):
    path, sheet = saved(FILES[form]), saved(tsv([["id", "group"], *zip(SAMPLES, "aabb", strict=True)]), "sheet")
    main(["convert", str(path), "--samples", str(sheet), "--out", str(tmp_path / "out.parquet")])
    assert_is_the_study(pu.read(tmp_path / "out.parquet"))
    main(["dirichlet-fit", str(path), "--out", str(tmp_path / "fit"), "--no-plots"])
    assert "007" in (tmp_path / "fit/table.tsv").read_text()


def test_a_phyloseq_object_comes_whole_despite_its_sequences():
    study = pu.read(REFERENCES / "phyloseq.rds")
    assert study.samples.rows()[:3] == [
        ("01", "b", 7, 1, "Zürich"),
        ("1", "b", 6.5, None, "Bern"),
        ("1e3", "a", None, 3, None),
    ]
    assert study.samples["group"].dtype == pl.Enum(["b", "a"])
    assert study.tree.to_newick() == "(1.10:3.0,(007:1.0,NA:2.0):0.5);\n"


def test_a_workspace_of_several_tables_says_what_to_choose():
    path = REFERENCES / "tables.RData"
    with pytest.raises(pu.InputError, match=r"part=.*'counts', 'frame'"):
        pu.read(path)
    for part in ("counts", "frame"):
        assert_is_the_study(pu.read(path, part=part, tree=path, samples=REFERENCES / "phyloseq.rds"))


def test_qiime_s_files_in_a_folder(saved, tmp_path):
    saved(FILES["QIIME 2"], "table.qza")
    saved(
        artifact("taxonomy.tsv", "Feature ID\tTaxon\tConfidence\n007\td__Archaea; p__X\t0.9\nNA\tUnassigned\t1\n"),
        "taxonomy.qza",
    )
    saved(artifact("tree.nwk", "((007:1,NA:1):1,1.10:2);"), "rooted-tree.qza")
    saved(
        tsv(
            [
                ["#SampleID", "run", "day"],
                ["#q2:types", "categorical", "numeric"],
                *zip(SAMPLES, "1124", "1124", strict=True),
            ]
        ),
        "sample-metadata.tsv",
    )
    study = pu.read(tmp_path)
    assert study.samples.dtypes == [pl.String, pl.String, pl.Int64]
    assert study.taxonomy.select("Domain", "Phylum").rows() == [("Archaea", "X"), ("Unassigned", None), (None, None)]
    assert study.tree.tips == FEATURES


@pytest.mark.parametrize(
    ("lineage", "ranks"),
    [
        (
            "k__B; p__F; c__; g__[Ruminococcus]",
            {"Kingdom": "B", "Phylum": "F", "Class": None, "Genus": "[Ruminococcus]"},
        ),
        ("D_0__B;D_1__F", {"Kingdom": "B", "Phylum": "F"}),
        ('B(100);"F"(98.5);', {"Kingdom": "B", "Phylum": "F"}),
        ("Root;B;F (marine)", {"Kingdom": "B", "Phylum": "F (marine)"}),
        ("d:B(1.00),g:G(0.8)", {"Domain": "B", "Genus": "G"}),
        ("d__E|k__F|s__S x", {"Domain": "E", "Kingdom": "F", "Species": "S x"}),
        ("k__B;__;__", {"Kingdom": "B"}),
    ],
)
def test_lineages_become_ranks(lineage, ranks):
    assert {rank.name: rank[0] for rank in split_lineages([lineage])} == ranks


def test_a_taxonomy_without_a_header_keeps_its_first_row(saved):
    study = pu.read(saved(tsv(WIDE)), taxonomy=saved("007\tB;F;\nNA\tB;G;\n1.10\tA;H;\n", "ranks"))
    assert study.taxonomy["Phylum"].to_list() == ["F", "G", "H"]


def test_sequences_as_headings_mean_samples_in_rows(saved):
    study = pu.read(saved(tsv([["", "ACGT" * 10, "TTGA" * 10], ["a", 1, 2], ["b", 3, 4]])))
    assert (study.sample_ids, study.depths.tolist(), study.notes) == (["a", "b"], [3, 7], ())


def test_a_bar_plot_s_export_keeps_its_covariates_out_of_the_counts(saved):
    study = pu.read(saved("index,k__B;p__F,k__A;__,Unassigned;__,year,site\na,1,2,3,2008,gut\nb,4,5,6,2009,skin\n"))
    assert (study.depths.tolist(), study.samples.row(1)) == ([6, 15], ("b", 2009, "skin"))


def test_a_comment_of_several_fields_is_no_sample(saved):
    sheet = saved(tsv([["#SampleID", "ph"], ["#measured", "on site"], *([name, 6.5] for name in SAMPLES)]), "sheet")
    assert pu.read(saved(tsv(WIDE)), samples=sheet).samples["ph"].to_list() == [6.5] * 4


def test_mothur_s_labels_are_chosen_by_name(saved):
    path = saved(FILES["mothur"] + b"0.05\t01\t2\t5\t3\n0.05\t1\t2\t2\t3\n")
    with pytest.raises(pu.InputError, match=r"part=.*'0.03', '0.05'"):
        pu.read(path)
    assert_is_the_study(pu.read(path, part="0.03"))
    assert by_feature(pu.read(path, part="0.05")) == {"007": [5, 2], "NA": [3, 3]}
    with_commas = saved(FILES["mothur"].replace(b"\t", b","))
    assert_is_the_study(pu.read(with_commas, part="0.03"))
    with pytest.raises(pu.InputError, match=r"'0\.05' is not a label"):
        pu.read(with_commas, part="0.05")
    with pytest.raises(pu.InputError, match="no part"):
        pu.read(saved(tsv(WIDE)), part="0.03")


def test_a_long_table_s_other_columns_go_where_they_belong(saved):
    rows = [[place, *row, f"g{row[0]}", f"P{row[1]}", row[2] / 2] for place, row in enumerate(LONG)]
    study = pu.read(saved(tsv([["", "Sample", "OTU", "Abundance", "group", "Phylum", "half"], *rows])))
    assert_is_the_study(study)
    assert (study.samples.row(2), study.taxonomy.row(2)) == (("1e3", "g1e3"), ("1.10", "P1.10"))
    assert "'half'" in study.notes[0]
    assert_is_the_study(pu.read(saved(FILES["long"] + b"Total\t\t81\n")))
    with pytest.raises(pu.InputError, match="'007' has more than one row for '01'"):
        pu.read(saved(FILES["long"] + b"01\t007\t1\n"))


def test_three_columns_are_long_only_if_both_kinds_of_id_repeat(saved):
    study = pu.read(saved(tsv([["bug", "well", "x"], *([name, f"s{sample}", n] for sample, name, n in LONG)])))
    assert (study.feature_ids, study.to_numpy().tolist()) == (FEATURES, COUNTS)
    assert "features in rows, by default" in pu.summarize(study).summary()
    assert pu.read(saved("gene,kind,count\na,x,1\nb,x,2\n")).sample_ids == ["count"]


def test_a_workbook_s_sheets_are_told_apart_and_lose_no_digits(saved):
    sheets = {
        "Samples": [["id", "ph", "depth"], *([name, 7, 1.23456789012e-8] for name in SAMPLES)],
        "Sheet2": TURNED,
        "Taxa": [["id", "Genus"], *zip(FEATURES, "ABC", strict=True)],
    }
    study = pu.read(saved(workbook(**sheets)))
    assert_is_the_study(study)
    assert (study.samples.row(0), study.taxonomy.row(0)) == (("01", 7, 1.23456789012e-8), ("007", "A"))
    assert pu.read(saved(tsv(WIDE), "counts"), samples=saved(workbook(**sheets))).samples.equals(study.samples)
    with pytest.raises(pu.InputError, match=r"part=.*'run1', 'run2'"):
        pu.read(saved(workbook(run1=WIDE, run2=WIDE)))


def test_kraken_s_reads_are_counted_once(saved):
    study = pu.read(saved(KRAKEN, "A1.kraken2.report.txt"))
    assert by_feature(study) == {"0": [10], "1": [2], "2": [8], "561": [5], "562": [70], "83333": [5]}
    assert (study.sample_ids, by_feature(study.agglomerate("Species"))["Escherichia coli"]) == (["A1"], [75])
    minimizers = re.sub(r"\t([A-Z]\d?\t)", r"\t999\t99\t\1", KRAKEN)
    assert by_feature(pu.read(saved(minimizers))) == by_feature(study)
    assert by_feature(pu.read(saved(KRAKEN.splitlines()[5]))) == {"562": [75]}
    with pytest.raises(pu.InputError, match="cut short"):
        pu.read(saved("\n".join(KRAKEN.splitlines()[:5])))


def test_merged_kraken_and_bracken_tables(saved):
    header = "#Number of Samples: 2\n#perc\ttot_all\ttot_lvl\ta_all\ta_lvl\tb_all\tb_lvl\tlvl_type\ttaxid\tname\n"
    merged = header + "100\t9\t1\t4\t1\t5\t0\tR\t1\troot\n88.9\t8\t8\t3\t3\t5\t5\tD\t2\t  Bacteria\n"
    assert pu.read(saved(merged)).counts.rows() == [("1", 1, 0), ("2", 3, 5)]
    header = ["name", "taxonomy_id", "taxonomy_lvl", "a_num", "a_frac", "b_num", "b_frac"]
    study = pu.read(saved(tsv([header, ["Blautia", 572511, "G", 7, 1.0, 9, 1.0]])))
    assert (study.sample_ids, by_feature(study.agglomerate("Genus"))) == (["a", "b"], {"Blautia": [7, 9]})


def test_one_file_for_each_sample(saved, tmp_path):
    paths = [saved(KRAKEN, "reports/a.report"), saved(KRAKEN.replace("83333", "9"), "reports/b.report")]
    saved("id,group\nb,y\na,x\n", "reports/samples.csv")
    for counts in (paths, tmp_path / "reports/*.report", tmp_path / "reports"):
        study = pu.read(counts)
        assert (study.sample_ids, study.depths.tolist(), by_feature(study)["9"]) == (["a", "b"], [100, 100], [0, 5])
    assert study.samples["group"].to_list() == ["x", "y"]
    assert pu.read([saved(KRAKEN, "c/report.txt"), saved(KRAKEN, "d/report.txt")]).sample_ids == ["c", "d"]
    with pytest.raises(pu.InputError, match="different kinds"):
        pu.read([paths[0], saved(METAPHLAN)])
    main(["convert", *map(str, paths), "--out", str(tmp_path / "both.biom")])
    assert pu.read(tmp_path / "both.biom").sample_ids == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (METAPHLAN, {"UNKNOWN": [10], "k__Bacteria|g__A|s__A_x": [60.00001], "k__Bacteria|g__A|s__A_y": [30]}),
        ("#SampleID\tMetaphlan2_Analysis\nk__B\t100.0\nk__B|p__F\t100.0\n", {"k__B|p__F": [100]}),
        (
            "ID\ta\tb\n#SampleID\tMetaphlan2_Analysis\tMetaphlan2_Analysis\nk__B\t9\t8\nk__B|p__F\t9\t8\n",
            {"k__B|p__F": [9, 8]},
        ),
        ("d__B\t10\nd__B|g__G\t7\nd__B|g__G|s__S\t7\n", {"d__B|unclassified": [3], "d__B|g__G|s__S": [7]}),
        ("id\tk__B\tk__B|p__F\na\t5\t5\nb\t6\t6\n", {"k__B|p__F": [5, 6]}),
        ("# Gene Family\ta_Abundance-RPKs\nU1\t5.5\nU1|g__A.s__A_x\t4\nU1|unclassified\t1.5\n", {"U1": [5.5]}),
        ("# Pathway\ta\nP1|g__A.s__A_x\t4\nP1|unclassified\t1\n", {"P1|g__A.s__A_x": [4], "P1|unclassified": [1]}),
        ("id\ta\tb\nk__B\t9\t1\nk__B;p__F\t4\t20\n", {"k__B": [9, 1], "k__B;p__F": [4, 20]}),
        ("gene1\t4\ngene2\t5\n__no_feature\t1\n", {"gene1": [4], "gene2": [5], "__no_feature": [1]}),
        (
            "taxlevel\trankID\ttaxon\tdaughterlevels\ttotal\ta\tb\n0\t0\tRoot\t1\t5\t2\t3\n1\t0.1\tB\t1\t5\t2\t3\n"
            "2\t0.1.1\tF\t0\t5\t2\t3\n",
            {"Root;B;F": [2, 3]},
        ),
    ],
)
def test_totals_beside_their_parts_are_counted_once(saved, tmp_path, text, expected):
    study = pu.read(saved(text))
    assert by_feature(study) == expected
    study.write(tmp_path / "again")
    assert by_feature(pu.read(tmp_path / "again")) == by_feature(pu.Study(study.counts)) == expected


def test_a_clade_filed_under_two_parents_is_counted_once(saved):
    text = "clade_name\ta\nk__B\t100\nk__B|p__F\t60.5\nk__B|p__P\t39.5\nk__B|p__P|t__1\t99.5\nk__B|p__P|t__2\t0.5\n"
    assert pu.read(saved(text)).depths.tolist() == [100]
    with pytest.raises(pu.InputError, match="less than the clades within it"):
        pu.read(saved(text.replace("99.5", "150")))


def test_samples_take_the_sheet_s_names_only_where_that_is_certain(saved):
    sheet = saved("id,group\nS1,x\nS10,y\n", "sheet")
    study = pu.read(saved("id,/data/S10Aligned.sortedByCoord.out.bam,S1_kneaddata_Abundance\nf,1,2\n"), samples=sheet)
    assert study.samples.rows() == [("S10", "y"), ("S1", "x")]
    for header in ("S1_profile,S1.bam", "S10,S1_2_profile"):
        with pytest.raises(pu.InputError, match="The sample table lacks"):
            pu.read(saved(f"id,{header}\nf,1,2\n"), samples=sheet)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("((a,b),c);", "holds a tree"),
        (">seq1\nACGT\n", "holds sequences"),
        ("<!DOCTYPE html><html>", "web page"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ('{"name": 1}', "not a BIOM table"),
        ("OTU\tSize\tTaxonomy\nOtu1\t5\tB(100);F(100);\n", "mothur taxonomy"),
        ("id\tgroup\na\tx\n", "no columns of counts"),
        (artifact("dna-sequences.fasta", ""), "not of a table"),
        (artifact("index.html", ""), "visualization"),
        (zipped({"a": "", "b": ""}), "Unpack it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "archive",
)
def test_a_file_of_another_kind_is_named(saved, content, message):
    with pytest.raises(pu.InputError, match=message):
        pu.read(saved(content))


@pytest.mark.parametrize("form", ["BIOM 1", "BIOM 2", "QIIME 2", "phyloseq", "Parquet", "Excel", "zip"])
def test_a_file_that_is_cut_short_gives_one_line(saved, form):
    content = FILES[form]
    for end in np.linspace(0, len(content) - 1, 12).astype(int):
        with pytest.raises(pu.InputError, match=r"\A.*file.*\Z"):
            pu.read(saved(content[:end]))


def test_cells_outside_a_biom_table_are_refused(saved):
    path = saved(FILES["BIOM 2"])
    with h5py.File(path, "r+") as file:
        file["observation/matrix/indices"][0] = 10**6
    for damaged in (path, saved(FILES["BIOM 1"].replace(b"[0,0,", b"[0,9,"), "json")):
        with pytest.raises(pu.InputError, match="damaged"):
            pu.read(damaged)


def test_a_biom_table_of_many_chunks(tmp_path):
    counts = np.random.default_rng(0).poisson(1, (301, 203))
    pu.Study(counts).write(tmp_path / "large.biom")
    assert (pu.read(tmp_path / "large.biom").to_numpy() == counts).all()
    with h5py.File(tmp_path / "large.biom") as file:
        chunk = file["observation/matrix/data"].id.get_chunk_info(1)
    content = bytearray((tmp_path / "large.biom").read_bytes())
    content[chunk.byte_offset + chunk.size // 2] ^= 1
    (tmp_path / "large.biom").write_bytes(content)
    with pytest.raises(pu.InputError, match="damaged"):
        pu.read(tmp_path / "large.biom")


def test_a_broken_heap_of_strings_does_not_hang_the_hdf5_library(saved):
    start = FILES["BIOM 2"].index(b"GCOL") + 16
    with pytest.raises(pu.InputError, match="heap of strings"):
        pu.read(saved(FILES["BIOM 2"][:start] + bytes(16) + FILES["BIOM 2"][start + 16 :]))


def test_what_unpacks_past_the_limit_is_refused(saved, monkeypatch):
    path = saved(FILES["BIOM 2"], "hollow")
    with h5py.File(path, "r+") as file:
        file.create_dataset("sample/metadata/huge", (2**40,), "f8", chunks=True)
    with pytest.raises(pu.InputError, match="the limit"):
        pu.read(path)
    with pytest.raises(pu.InputError, match=r"reaches XFD100001.*the limit"):
        pu.read(saved(workbook(counts=[*WIDE, *[[]] * 99_996, [None] * 16_383 + [1]])))
    monkeypatch.setattr("polyurn.io.packing.MOST_BYTES", 100_000)
    large = bytes(200_000)
    for content in (artifact("feature-table.biom", large), gzip.compress(large), workbook(a=[range(50)] * 200)):
        with pytest.raises(pu.InputError, match="the limit"):
            pu.read(saved(content))


TEXTS = [
    KRAKEN,
    METAPHLAN,
    *(FILES[form].decode() for form in ("BIOM 1", "BIOM as text", "mothur", "featureCounts", "long")),
]
NOISE = st.lists(st.sampled_from([*'019a\t\t\n\n,;|"#. -[]{}²', "k__", "null", "1e999", "label"]), max_size=4).map(
    "".join
)


@settings(max_examples=500)
@given(st.sampled_from(TEXTS), st.lists(st.tuples(st.integers(0, 999), st.integers(0, 30), NOISE), max_size=3))
def test_a_damaged_text_is_read_or_refused_but_never_crashes(tmp_path_factory, text, changes):
    for start, length, noise in changes:
        start = start * len(text) // 1000
        text = text[:start] + noise + text[start + length :]
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(text.encode())
    try:
        study = pu.read(path)
    except pu.InputError:
        return
    assert (len(set(study.feature_ids)), len(set(study.sample_ids))) == study.shape
    assert np.isfinite(study.depths).all()
