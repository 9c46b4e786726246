import datetime
import decimal
import functools
import io
import json
import pickle
import subprocess
import sys
import zipfile
import zoneinfo
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import polyurn as pu
import pytest
import scipy.sparse
from every_result import CALLS, answers_of, made, picture, study, tables_of
from polars.testing import assert_frame_equal
from polyurn.io import bundle, kinds, packing


def reopened(one, folder):
    return pu.load(bundle.save(one, folder / "one.polyurn"))


def assert_alike(first, second, twins):
    """Equal in type and value at every depth. What the first holds twice, the second holds twice."""
    assert type(first) is type(second)
    if isinstance(first, pl.DataFrame):
        assert_frame_equal(first, second, check_exact=True)
    elif isinstance(first, np.ndarray):
        np.testing.assert_array_equal(first, second, strict=True)
        assert first.flags.writeable == second.flags.writeable
    elif scipy.sparse.issparse(first):
        assert first.shape == second.shape
        assert (first != second).nnz == 0
    elif isinstance(first, dict):
        assert_alike(list(first.items()), list(second.items()), twins)
    elif isinstance(first, list | tuple):
        for pair in zip(first, second, strict=True):
            assert_alike(*pair, twins)
    elif hasattr(first, "__dict__"):
        assert twins.setdefault(id(first), second) is second
        for name, value in vars(first).items():
            if not isinstance(getattr(type(first), name, None), functools.cached_property):
                assert_alike(value, getattr(second, name), twins)
    else:
        assert repr(first) == repr(second) or (isinstance(first, set | frozenset) and first == second)


@pytest.mark.parametrize("name", CALLS)
def test_what_is_loaded_is_what_was_saved(name, tmp_path):
    original = made(name)
    loaded = reopened(original, tmp_path)
    assert_alike(original, loaded, {})
    assert_alike(tables_of(original) | answers_of(original), tables_of(loaded) | answers_of(loaded), {})
    assert repr(loaded) == repr(original) == repr(pickle.loads(pickle.dumps(loaded)))
    if isinstance(original, pu.Result):
        assert loaded.summary() == original.summary()
        assert picture(loaded.plot()) == picture(original.plot())


def test_every_public_class_has_a_round_trip():
    tried = {type(made(name)) for name in CALLS}
    tried |= {type(made(name).method) for name in CALLS if isinstance(made(name), pu.DifferentialAbundance)}
    untried = set(kinds.public_classes()) - tried - {pu.Result}
    assert not untried, "add a call to tests/every_result.py"


def test_a_fresh_process_finds_parts_that_only_another_analysis_imports(tmp_path):
    file = made("block_bootstrap").save(tmp_path / "fit.polyurn")
    code = "import sys, polyurn; print(polyurn.load(sys.argv[1]).method.name)"
    assert subprocess.check_output([sys.executable, "-c", code, file], text=True).strip() == "block_bootstrap"


def test_an_earlier_format_goes_through_its_migration(tmp_path, monkeypatch):
    def with_notes(index):
        whole(index)["fields"]["notes"] = {"tuple": ["migrated"]}
        return index

    file = rewritten(tmp_path, lambda index, _: whole(index)["fields"].pop("notes"))
    monkeypatch.setitem(bundle.MIGRATIONS, bundle.FORMAT, with_notes)
    monkeypatch.setattr(bundle, "FORMAT", bundle.FORMAT + 1)
    assert pu.load(file).notes == ("migrated",)


def test_values_that_json_lacks_are_kept(tmp_path):
    when = datetime.datetime(2020, 1, 2, 3, tzinfo=zoneinfo.ZoneInfo("Europe/Paris"))
    settings = {
        "numbers": [float("nan"), float("inf"), -float("inf"), -0.0, 1.0, 1, True, 2**70, np.float32(0.1), np.int8(3)],
        "keys": {1: "a", 1.5: (), None: [()], ("a", 1): frozenset({"x", "y"}), "part": 0},
        "levels": [when, when.date(), datetime.timedelta(1), decimal.Decimal("1.50"), np.str_("é\ud800"), np.True_],
        "arrays": [np.array([["a", None]], dtype=object), np.zeros((0, 3), np.float32), np.array(["", "é"])],
        "range": range(2, 9, 3),
    }
    table = pl.DataFrame(
        {
            "enum": pl.Series(["b", None], dtype=pl.Enum(["z", "b", "unused"])),
            "category": pl.Series(["b", "a"], dtype=pl.Categorical),
            "float": pl.Series([float("nan"), None], dtype=pl.Float32),
            "time": [when, None],
            "null": [None, None],
            "^list$": [[1], []],
        }
    )
    for frame in (table, table.clear(), pl.DataFrame()):
        original = replace(made("size_factors"), table=frame, settings=settings)
        assert_alike(original, reopened(original, tmp_path), {})


def test_what_is_not_data_is_kept_as_its_text(tmp_path):
    table = pl.DataFrame({"objects": pl.Series([range(2), None], dtype=pl.Object)})
    loaded = reopened(replace(made("size_factors"), table=table, settings={"given": {"function": print}}), tmp_path)
    assert loaded.settings == {"given": {"function": "<built-in function print>"}}
    assert loaded.table["objects"].to_list() == ["range(0, 2)", None]


def test_a_shared_study_is_stored_once_and_the_bytes_never_vary(tmp_path):
    report = made("report")
    first, second = (report.save(tmp_path / name) for name in ("first.polyurn", "second.polyurn"))
    assert first.read_bytes() == second.read_bytes()
    loaded = pu.load(first)
    assert loaded.study is loaded.results["differential_abundance"].study
    assert loaded.html() == report.html() == loaded.save(tmp_path / "page.html").read_text(encoding="utf-8")
    with zipfile.ZipFile(first) as archive:
        assert "polyurn." not in archive.read(bundle.INDEX).decode()


def test_a_folder_of_results_holds_the_result(tmp_path):
    written = made("differential_topics").write(tmp_path)
    assert [path.name for path in written if path.suffix == ".polyurn"] == ["result.polyurn"]
    assert pu.load(tmp_path).table.equals(made("differential_topics").table)
    (tmp_path / "result.polyurn").unlink()
    with pytest.raises(pu.InputError, match=r"has no result\.polyurn"):
        pu.load(tmp_path)


def test_read_takes_a_saved_study_and_points_to_load_for_a_result(tmp_path):
    for file in (study().save(tmp_path / "saved.polyurn"), *study().write(tmp_path / "written.polyurn")):
        assert_alike(tables_of(study()), tables_of(pu.read(file)), {})
    with pytest.raises(pu.InputError, match=r"holds a saved SizeFactors, not a study\. Open it with pu\.load"):
        pu.read(made("size_factors").save(tmp_path / "result.polyurn"))


def test_a_failed_save_leaves_the_older_file(tmp_path):
    file = study().save(tmp_path / "kept.polyurn")
    before = file.read_bytes()
    with pytest.raises(pu.OutputError, match="holds a builtin_function_or_method, which is not plain data"):
        replace(made("size_factors"), table=print).save(file)
    assert file.read_bytes() == before
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("name", "message"),
    [("counts.tsv", "not .tsv. Name the file counts.polyurn"), ("", "Expected"), (None, "Expected")],
)
def test_save_refuses_a_name_that_misleads(name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(pu.OutputError, match=message):
        study().save(name)
    assert not list(tmp_path.iterdir())


def test_a_user_s_own_result_is_written_without_a_saved_file(tmp_path):
    @dataclass(frozen=True)
    class Mine(pu.SizeFactors):
        pass

    mine = Mine(made("size_factors").table, {})
    assert [path.name for path in mine.write(tmp_path)] == ["table.tsv", "settings.json"]
    with pytest.raises(pu.OutputError, match="not one of polyurn's own classes"):
        mine.save(tmp_path / "mine.polyurn")


def rewritten(folder, change):
    """A saved study, after `change(index, files)`."""
    file = study().save(folder / "study.polyurn")
    with zipfile.ZipFile(file) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    index = json.loads(files.pop(bundle.INDEX))
    change(index, files)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in ({bundle.INDEX: json.dumps(index)} | files).items():
            archive.writestr(name, content)
    return file


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def whole(index):
    return index["parts"][-1]["object"]


CHANGES = {
    "in format 99, and polyurn .* Upgrade": lambda index, _: index.update(format=99),
    "holds a 'read', which polyurn .* does not know": lambda index, _: index.update(kind="read"),
    "holds a 'Run', which polyurn .* does not know": lambda index, _: whole(index).update(kind="Run"),
    "Study differs in notes": lambda index, _: whole(index)["fields"].pop("notes"),
    "Study differs in write": lambda index, _: whole(index)["fields"].update(write=1),
    "holds no Study": lambda index, _: index["parts"].pop(),
    "damaged.*0.npy": lambda _, files: files.pop("0.npy"),
    "Object arrays cannot be loaded": lambda _, files: files.update({"0.npy": npy(np.array([None]))}),
    "indices must be <": lambda _, files: files.update({"1.npy": npy(np.load(io.BytesIO(files["1.npy"])) + 99)}),
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_changed_file_is_refused(message, tmp_path):
    with pytest.raises(pu.InputError, match=message):
        pu.load(rewritten(tmp_path, CHANGES[message]))


def test_a_file_that_unpacks_large_is_refused_and_one_that_is_large_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "MOST_BYTES", 2**20)
    monkeypatch.setattr(bundle, "MOST_BYTES", 2**20)
    with pytest.raises(pu.InputError, match="once unpacked"):
        pu.load(rewritten(tmp_path, lambda _, files: files.update({"0.npy": npy(np.zeros(2**18))})))
    assert reopened(pu.Study(np.ones((1000, 300))), tmp_path).shape == (1000, 300)


def test_a_cut_or_damaged_file_is_refused_or_unharmed(tmp_path):
    file = study().save(tmp_path / "study.polyurn")
    content, refused = file.read_bytes(), 0
    places = range(0, len(content), 23)
    for place in places:
        file.write_bytes(content[:place])
        with pytest.raises(pu.InputError, match=r"study\.polyurn"):
            pu.load(file)
        file.write_bytes(content[:place] + bytes([content[place] ^ 16]) + content[place + 1 :])
        try:
            assert_alike(study(), pu.load(file), {})
        except pu.InputError:
            refused += 1
    assert refused > 0.8 * len(places)


def test_other_files_are_refused(tmp_path):
    study().write(tmp_path)
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.write(tmp_path / "counts.tsv")
    for name in ("counts.tsv", "other.zip", "."):
        with pytest.raises(pu.InputError, match=r"use pu\.read"):
            pu.load(tmp_path / name)
    with pytest.raises(pu.InputError, match="No such file"):
        pu.load(tmp_path / "absent.polyurn")
    with pytest.raises(pu.InputError, match="takes the path of a saved file, not Study"):
        pu.load(study())
