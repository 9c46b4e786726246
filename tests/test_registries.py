"""A new format or layout needs its own definition and one entry in a list, and nothing else."""

import gzip
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from formats import COUNTS, FEATURES, KRAKEN, SAMPLES, TURNED, parquet, tsv, workbook, zipped
from polyurn.base.arrays import sparse
from polyurn.cli import main
from polyurn.data.layouts import LAYOUTS
from polyurn.data.layouts.named import NamedLayout, headed
from polyurn.data.table import Table
from polyurn.io.format import Format, starts_with
from polyurn.io.formats import FORMATS

SHEET = pl.DataFrame({"sample": SAMPLES, "group": list("aabb")})
STUDY = pu.Study(np.array(COUNTS), SHEET, feature_ids=FEATURES)


def write_toy(study, path):
    parts = [study.to_numpy().tolist(), study.feature_ids, study.samples.to_dict(as_series=False)]
    path.write_bytes(b"TOY\0" + json.dumps(parts).encode())


def read_toy(file):
    counts, features, samples = json.loads(file.content[4:])
    table = Table(sparse(np.array(counts)), features, samples["sample"], file.source, samples=pl.DataFrame(samples))
    return table.settle("toy")


def read_tally(file):
    return replace(file.sheet.take(0, [1]), column_ids=[""]).settle("tally")


TOY = Format("toy", (".toy",), starts_with(b"TOY\0"), read_toy, write_toy)
TALLY = Format("tally", (), lambda file: file.text.startswith("# tally"), read_tally, is_text=True)
PLATE = NamedLayout(
    "plate", headed("Well", "Specimen"), lambda sheet: sheet.take(1, range(2, len(sheet.names))), samples_in_rows=True
)


@pytest.fixture
def register():
    """Puts an entry first in its list, for the length of a test."""
    before = list(FORMATS), list(LAYOUTS)
    yield lambda registry, entry: registry.insert(0, entry)
    FORMATS[:], LAYOUTS[:] = before


def assert_is_the_study(study, format):
    assert study.counts.equals(STUDY.counts)
    assert format in pu.summarize(study).summary()


def test_a_new_format_is_written_found_and_read_in_every_role(register, tmp_path):
    path = tmp_path / "counts.toy"
    write_toy(STUDY, tmp_path / "unknown")
    with pytest.raises(pu.InputError, match="not UTF-8"):
        pu.read(tmp_path / "unknown")

    register(FORMATS, TOY)
    assert STUDY.write(path) == [path]
    (tmp_path / "gzipped").write_bytes(gzip.compress(path.read_bytes()))
    (tmp_path / "zipped").write_bytes(zipped({"inner": path.read_bytes()}))
    for name, format in (("counts.toy", "toy"), ("", "toy"), ("gzipped", "toy"), ("zipped", "toy in a zip archive")):
        assert_is_the_study(pu.read(tmp_path / name), format)

    STUDY.counts.write_csv(tmp_path / "plain.csv")
    main(["convert", str(tmp_path / "plain.csv"), "--samples", str(path), "--out", str(tmp_path / "out.toy")])
    assert pu.read(tmp_path / "out.toy").samples.equals(SHEET)
    with pytest.raises(pu.InputError, match=r"counts \(toy\), and no tree"):
        pu.Tree.read(path)
    with pytest.raises(pu.InputError, match="no part"):
        pu.read(path, part="a")
    with pytest.raises(pu.OutputError, match=r"Name a \.toy, \.biom"):
        STUDY.write(tmp_path / "study.csv")


def test_a_format_that_is_only_read_is_not_taken_for_a_folder_to_write(register, tmp_path):
    register(FORMATS, replace(TOY, write=None))
    with pytest.raises(pu.OutputError, match=r"Name a \.biom, \.parquet, \.polyurn, \.tsv"):
        STUDY.write(tmp_path / "study.toy")


def test_a_new_format_of_text_is_read_from_many_files_and_from_a_workbook(register, tmp_path):
    register(FORMATS, TALLY)
    for sample, *counts in TURNED[1:]:
        rows = [["# tally"], ["id", "seen"], *zip(FEATURES, counts, strict=True)]
        (tmp_path / f"{sample}.txt").write_bytes(tsv(rows))
    assert_is_the_study(pu.read([tmp_path / f"{sample}.txt" for sample in SAMPLES]), "tally, 4 files")
    (tmp_path / "book").write_bytes(workbook(sheet=rows))
    assert "tally in an Excel workbook" in pu.summarize(pu.read(tmp_path / "book")).summary()


def test_a_new_layout_is_read_from_text_a_workbook_and_frames(register, tmp_path):
    rows = [["well", "specimen", *FEATURES], *([10 + place, *row] for place, row in enumerate(TURNED[1:]))]
    frame = pl.DataFrame(rows[1:], rows[0], orient="row")
    register(LAYOUTS, PLATE)
    assert_is_the_study(pu.Study(frame), "plate")
    for content in (tsv(rows), workbook(sheet=rows), parquet(rows)):
        (tmp_path / "file").write_bytes(content)
        assert_is_the_study(pu.read(tmp_path / "file"), "plate")


def test_reading_text_imports_no_library_of_another_format(tmp_path):
    (tmp_path / "report").write_text(KRAKEN)
    code = "import sys, polyurn as pu; pu.example(); pu.read(sys.argv[1]); print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code, tmp_path / "report"], check=True, capture_output=True, text=True)
    assert set(run.stdout.split()) & {"xopen", "h5py", "rdata", "fastexcel", "anndata", "pandas"} == {"xopen"}
