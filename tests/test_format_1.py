"""What users stored with commit 2b225c2. `references/format_1/make.py` made the files."""

import datetime
import gzip
import os
import pickle
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from every_result import answers_of, made, study, tables_of
from polars.testing import assert_frame_equal
from polyurn.cli import main
from polyurn.saved.unpickling import unpickled

STORED = Path(__file__).parent / "references/format_1/stored.tar.xz"
with tarfile.open(STORED) as archive:
    NAMES = sorted(path.name for path in map(Path, archive.getnames()) if path.parent.name == "tables")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format_1")
    with tarfile.open(STORED) as archive:
        archive.extractall(folder, filter="data")
    return folder


def table_then(stored, name, title):
    return pl.read_parquet(stored / "tables" / name / f"{title}.parquet")


def assert_tables_as_stored(one, stored, name):
    for title, table in tables_of(one).items():
        then = table_then(stored, name, title)
        assert set(table.columns) - set(then.columns) <= {"coefficient", "variance_ratio", "p_value_fisher"}
        assert_frame_equal(table[then.columns] if then.width else table, then, check_exact=True)


def assert_answers_as_stored(one, stored, name):
    answers = answers_of(one)
    assert {*tables_of(one), *answers} == {path.stem for path in (stored / "tables" / name).iterdir()}
    for title, table in answers.items():
        then = table_then(stored, name, title)
        if title == "contrast":
            now, then = table.sort("feature"), then.sort("feature")
            assert now["p_value"].is_null().equals(then["p_value"].is_null())
            gaps = ((now["coefficient"] - then["log2_fold_change"]) / then["std_error"]).abs()
            # Zeros among proportions are now values below a detection limit.
            # Chains take another path on another processor, and agree only within their Monte Carlo error.
            if name == "proportions" or now["ess"].is_not_null().any():
                assert gaps.median() < 0.1
            else:
                assert gaps.max() < 0.01
        elif title == "draws":
            assert table.to_series().median() == pytest.approx(then.to_series().median(), rel=0.25)
        elif title == "permanova":
            assert_frame_equal(table[: then.height][then.columns], then)
        elif title == "predict":
            assert_frame_equal(table[["sample", "mean"]], then[["sample", "mean"]], abs_tol=0.01)
        else:
            assert_frame_equal(table, then)


@pytest.mark.parametrize("name", NAMES)
def test_a_pickle_opens_whole(name, stored, tmp_path):
    old = pu.load(stored / f"{name}.pickle")
    assert_tables_as_stored(old, stored, name)
    again = pu.load(old.save(tmp_path / "new.polyurn")) if hasattr(old, "save") else old
    assert repr(again) == repr(old)
    assert_answers_as_stored(again, stored, name)
    if isinstance(old, pu.Result):
        assert again.summary() == old.summary()
        assert tmp_path / "table.tsv" in again.write(tmp_path)
        assert all(figure.axes for figure in (again.plot(), *again.figures().values()))


@pytest.mark.parametrize("protocol", range(6))
def test_every_protocol_opens(protocol, stored, tmp_path):
    file = stored / f"protocol_{protocol}.pickle"
    (tmp_path / "packed").write_bytes(gzip.compress(file.read_bytes()))
    for several in (pu.load(file), pu.load(tmp_path / "packed")):
        assert len(several) == 6
        assert several["abundance"].study is several["study"]
        for name, one in several.items():
            assert_tables_as_stored(one, stored, name)


@pytest.mark.parametrize("name", ["folder", "study.tsv", "study.tsv.gz", "study.parquet", "study.biom"])
def test_a_written_study_is_read_whole(name, stored):
    found = pu.read(stored / name)
    for title in ("counts", "samples", "taxonomy"):
        assert_frame_equal(getattr(found, title), table_then(stored, "study", title))
    assert found.tree.to_newick() == study().tree.to_newick()


@pytest.mark.parametrize(
    ("line", "result", "columns"),
    [
        ("enrichment abundance/table.tsv --annotation annotation.tsv", "enrichment", ["term", "count", "size"]),
        ("overdispersion-agreement overdispersion/table.tsv overdispersion_alone/table.tsv", "agreement", None),
        ("topic-proportions folder --model topics --ess 50", "topic_proportions", ["sample", "topic", "mean"]),
    ],
)
def test_a_folder_of_results_is_still_an_input(line, result, columns, stored, tmp_path, monkeypatch):
    monkeypatch.chdir(stored)
    main([*line.split(), "--out", str(tmp_path), "--no-plots"])
    now, then = (pl.read_csv(folder / "table.tsv", separator="\t") for folder in (tmp_path, stored / result))
    columns = columns or then.columns
    assert_frame_equal(now[columns], then[columns], check_row_order=False, abs_tol=0.01)


def test_a_folder_of_format_1_says_that_it_holds_no_result(stored):
    with pytest.raises(pu.InputError, match=r"has no result\.polyurn"):
        pu.load(stored / "abundance")


@pytest.mark.parametrize("protocol", range(6))
def test_plain_values_are_built_as_pickle_builds_them(protocol):
    grid = np.arange(6.0).reshape(2, 3)
    values = [grid, grid.T, grid[:, ::2], grid.astype(">f4"), grid[:0], np.array(["é", ""]), np.array([["a", None]])]
    values += [np.float32(1.5), np.str_("a"), np.True_, {np.int64(1): {2}}, frozenset("a"), range(3), b""]
    values += [datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3), pl.Series("a", ["b"], dtype=pl.Categorical)]
    content = pickle.dumps([Calls(pu.read), *values], protocol)
    _, *built = unpickled(content, "values", [f"{pu.read.__module__}.read"], lambda *_: None)
    assert repr(built) == repr(values)


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_a_pickle_can_call_nothing(stored, tmp_path):
    made = tmp_path / "made"
    call = Calls(os.mkdir, str(made))
    file = tmp_path / "other.pickle"
    for other in (call, np.array([call]), Calls(pickle.loads, pickle.dumps(call)), pl.col("a"), pl.LazyFrame()):
        file.write_bytes(pickle.dumps(other))
        with pytest.raises(pu.InputError, match="which is no part of a result in format 1"):
            pu.load(file)
    assert not made.exists()


def test_a_report_claims_only_what_was_done_then(stored):
    methods = pu.load(stored / "report.pickle").methods
    assert "normalized by median ratios, against the typical feature" in methods
    assert "unequal variances" not in methods
    assert "unequal variances" in made("report").methods


def test_a_stored_formula_is_never_evaluated(stored, tmp_path):
    file = tmp_path / "changed.pickle"
    file.write_bytes((stored / "report.pickle").read_bytes().replace(b"~ batch + group", b"~ absent(group)"))
    report = pu.load(file)
    assert "absent(group)" in report.html()
    assert answers_of(report)["contrast"].height == 24


def test_a_cut_or_foreign_pickle_is_refused(stored, tmp_path):
    content, file = (stored / "study.pickle").read_bytes(), tmp_path / "other.pickle"
    for message, other in [
        *(("damaged or cut short", content[:end]) for end in range(1, len(content), 211)),
        ("more objects than it has", b"\x80\x02Nr\xff\xff\xff\x00."),
        ("no study or result in it", pickle.dumps(study().samples)),
        ("open it with pickle.load", pickle.dumps(study())),
    ]:
        file.write_bytes(other)
        with pytest.raises(pu.InputError, match=message):
            pu.load(file)
