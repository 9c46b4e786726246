import gzip

import polars as pl
import polyurn as pu
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polyurn.io.sample_rows import read_sample_rows

COUNTS = "feature\t01\t1\t1e3\tNA\n007\t5\t0\t1\t9\nNA\t0\t2\t53\t4\n1.10\t3\t3\t0\t1\n"
SAMPLES = "sample\tgroup\tbatch\tph\n1\ta\t001\t6.5\n01\ta\t002\t7\nNA\tb\t001\tNA\n1e3\tb\t002\t5.25\n"


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


SAVED_AS = {
    "clean": lambda text: text,
    "commas": lambda text: text.replace("\t", ","),
    "commas and spaces": lambda text: text.replace("\t", ", "),
    "semicolons and decimal commas": lambda text: text.replace("\t", ";").replace("6.5", "6,5").replace("5.25", "5,25"),
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "quoted": each_line(lambda line: ",".join(f'"{field}"' for field in line.split("\t"))),
    "padded": each_line(lambda line: "\t".join(f" {field}\xa0" for field in line.split("\t"))),
    "empty rows": each_line(lambda line: f"\t\t\n{line}\n"),
    "empty columns": each_line(lambda line: f"\t{line}\t\t"),
    "a title": lambda text: "Table 1, the study; run 2\n\n" + text,
    "a title in a spreadsheet": lambda text: "Table 1,,,,\n,,,,\n" + text.replace("\t", ","),
    "comments": lambda text: f"# made by a, b, c, d and e\n#{text}# the end\n",
    "an empty corner": lambda text: text[text.index("\t") :],
    "a header one field short": lambda text: text[text.index("\t") + 1 :],
    "a row of units": lambda text: text.replace("\n", "\n\t(n)\t(n)\t(n)\n", 1),
    "groups above the header": lambda text: "\tfirst\t\tsecond\t\n" + text if "group" in text else text,
    "a quote left open in a comment": lambda text: '# made with "tool\n' + text,
    "whole numbers as decimals": lambda text: text.replace("\t53\t", "\t53.0\t").replace("\t9\n", "\t9e0\n"),
}


def read(folder, counts=COUNTS, samples=SAMPLES, **options):
    for name, text in (("counts.tsv", counts), ("samples.tsv", samples)):
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return pu.read(folder, **options)


def assert_is_the_clean_study(study):
    assert (study.feature_ids, study.sample_ids) == (["007", "NA", "1.10"], ["01", "1", "1e3", "NA"])
    assert study.to_numpy().tolist() == [[5, 0, 1, 9], [0, 2, 53, 4], [3, 3, 0, 1]]
    assert study.samples.columns[1:] == ["group", "batch", "ph"]
    assert study.samples["batch"].to_list() == ["002", "001", "002", "001"]
    assert study.samples["ph"].to_list() == [7, 6.5, 5.25, None]


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them_give_the_clean_study(tmp_path, form):
    assert_is_the_clean_study(read(tmp_path, SAVED_AS[form](COUNTS), SAVED_AS[form](SAMPLES)))


def test_gzip_totals_and_samples_in_rows(tmp_path):
    assert_is_the_clean_study(read(tmp_path, gzip.compress(COUNTS.encode())))
    turned = "id,007,NA,1.10,Total\n01,5,0,3,8\n1,0,2,3,5\n1e3,1,53,0,54\nNA,9,4,1,14\nSum,15,59,7,81\n"
    study = read(tmp_path, turned)
    assert_is_the_clean_study(study)
    assert len(study.notes) == 3
    assert "total" in read(tmp_path, COUNTS + "total\t1\t1\t1\t1\n").feature_ids


def test_labels_that_numbers_would_confuse_stay_text(tmp_path):
    study = read(tmp_path, samples="id,plot,n\n01,1.1,2\n1,1.10,2.0\n1e3,1.2,3\nNA,1.2,\n")
    assert study.samples.dtypes == [pl.String, pl.String, pl.Float64]


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (COUNTS.replace("53", ""), "line 3: row 'NA' has no value in column '1e3'"),
        (COUNTS.replace("53", "NaN"), "line 3: row 'NA' has no value"),
        (COUNTS.replace("53", "1,053"), "line 3.*'1,053'.*thousands separator"),
        (COUNTS.replace("53", "1.053"), "'1.053' seem to have a thousands separator"),
        (COUNTS.replace("53", "1,053").replace("\t", ";"), "'1,053' seem to have a thousands separator"),
        ("01\t1\t1e3\tNA\n5\t0\t1\t9\n0\t2\t53\t4\n", "headed '01', which is a sample"),
        ("01\t1\tfeature\n5\t0\ta\n0\t2\tb\n", "'feature' seems to hold the ids"),
        ("id\t01\tkind\t1\na\t5\tx\t0\n", "'kind' holds text but stands between"),
        ("id\t01\t1\na\t5\tfailed\nb\t2\tfailed\n", "the sample '1' holds text"),
        (COUNTS.replace("53", "-53"), "'NA' in sample '1e3'.*negative"),
        (COUNTS.replace("53", "5\t3"), "line 3.*under no heading"),
        (COUNTS.replace("1.10", "007"), "feature ids are repeated: '007'"),
        (COUNTS.replace("1e3", "1"), "sample ids are repeated: '1'"),
        (COUNTS.replace("1.10", ""), "line 4: the row has no id"),
        (COUNTS[:-5], "line 4: row '1.10' ends before column '1e3'"),
        (COUNTS.replace("\t", " "), "only one column"),
        (COUNTS.splitlines()[0], "no rows"),
        ("", "is empty"),
        (COUNTS.encode("utf-16"), "not UTF-8"),
        (gzip.compress(COUNTS.encode(), mtime=0)[:-12], "Cannot read"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, counts, message):
    with pytest.raises(pu.InputError, match=message):
        read(tmp_path, counts)


def test_an_open_quote_in_a_sample_sheet_is_an_error(tmp_path):
    with pytest.raises(pu.InputError, match="quote"):
        read(tmp_path, samples=SAMPLES.replace("\t5.25", '\t"5.25'))


def test_missing_and_ambiguous_files(tmp_path, monkeypatch):
    with pytest.raises(pu.InputError, match=r"nothing\.tsv: No such file"):
        pu.read(tmp_path / "nothing.tsv")
    with pytest.raises(pu.InputError, match=r"has no counts\.tsv"):
        pu.read(tmp_path)
    monkeypatch.setattr("polyurn.io.packing.MOST_BYTES", 1000)
    with pytest.raises(pu.InputError, match="the limit"):
        read(tmp_path, gzip.compress(b"0" * 5000))
    (tmp_path / "counts.csv").touch()
    with pytest.raises(pu.InputError, match="has both"):
        pu.read(tmp_path)


@settings(max_examples=400)
@given(st.integers(0, 60), st.integers(0, 6), st.text('01a\t\t,;"\n\r#. -é', max_size=6), st.booleans())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, start, length, noise, in_counts):
    texts = [COUNTS, SAMPLES]
    texts[in_counts] = texts[in_counts][:start] + noise + texts[in_counts][start + length :]
    try:
        study = read(tmp_path_factory.getbasetemp(), *texts)
    except pu.InputError:
        return
    assert study.samples.height == study.shape[1] == len(set(study.sample_ids))


@pytest.mark.parametrize("name", ["marine_ko", "mouse_colitis", "hmp_gingival", "vaginal_preterm", "roots"])
def test_real_studies_match_an_independent_reader(data, name):
    import pandas as pd

    expected = pd.read_csv(data / name / "counts.tsv.gz", sep="\t", index_col=0, dtype={"feature": str})
    study = pu.read(data / name)
    assert (study.feature_ids, study.sample_ids) == (list(expected.index), list(expected.columns))
    assert (study.to_numpy() == expected.to_numpy()).all()


def test_columns_of_text_describe_whatever_the_rows_are(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(",id,name,a,b,Species,Confidence\n1,f1,first,1,2,,0.9\n2,f2,second,3,4,,0.7\n")
    study = pu.read(path)
    assert (study.sample_ids, study.to_numpy().tolist()) == (["a", "b"], [[1, 2], [3, 4]])
    assert study.taxonomy.row(1) == ("f2", "second", None, "0.7")
    path.write_text("id,group,f1,f2\na,x,1,2\nb,y,3,4\n")
    study = pu.read(path, orientation="samples_in_rows")
    assert (study.samples.rows(), study.to_numpy().tolist()) == ([("a", "x"), ("b", "y")], [[1, 3], [2, 4]])


def test_numbers_that_may_have_a_thousands_mark_are_not_guessed(tmp_path):
    study = read(tmp_path, samples="id,mass,od\n01,1.200,1.234\n1,980,2.345\n1e3,2.215,3\nNA,12,1.111\n")
    assert study.samples.dtypes == [pl.String, pl.String, pl.Float64]


def test_ranks_in_any_order_agglomerate_alike(tmp_path):
    (tmp_path / "taxonomy.csv").write_text("Genus,Phylum,Kingdom,id\nA,P,K,007\n,P,K,NA\nB,,K,1.10\n")
    assert read(tmp_path).agglomerate("Phylum").feature_ids == ["P", "unclassified K"]


ROWS = "season,A,B\nwinter,0.2,0.8\nwinter,0.3,0.7\nsummer,0.6,0.4\nsummer,0.5,0.5\n"


@pytest.mark.parametrize(
    "text",
    [
        ROWS.replace("\n", "\n,(share),(share)\n", 1),
        ROWS.replace("\n", "\nunits,%,%\n", 1),
        each_line(lambda line: f",{line},")(ROWS),
        ROWS + "Total,1.6,2.4\n",
        "Details,Values,\n" + ROWS,
        each_line(lambda line: ",".join([*line.split(",")[1:], line.split(",")[0]]))(ROWS),
    ],
)
def test_a_file_of_compositions_as_people_save_it(tmp_path, text):
    (tmp_path / "rows.csv").write_text(text)
    study = read_sample_rows(tmp_path / "rows.csv", ["season"])
    assert study.to_numpy().tolist() == [[0.2, 0.3, 0.6, 0.5], [0.8, 0.7, 0.4, 0.5]]
    assert study.samples["season"].to_list() == ["winter", "winter", "summer", "summer"]


def test_an_empty_column_of_groups_is_named(tmp_path):
    (tmp_path / "rows.csv").write_text(ROWS.replace("winter", "").replace("summer", ""))
    with pytest.raises(pu.InputError, match="'season', is empty"):
        read_sample_rows(tmp_path / "rows.csv", ["season"])
