"""The saved format changes only on purpose, and the files of every format go on opening."""

import json
import tarfile
from pathlib import Path

import polars as pl
import polyurn as pu
import pytest
from every_result import answers_of, tables_of
from polars.testing import assert_frame_equal
from polyurn.io import bundle, kinds

GOLDEN = Path(__file__).parent / f"references/format_{bundle.FORMAT}"


def test_the_fields_of_each_kind_are_those_of_the_format():
    stored = json.loads((GOLDEN / "kinds.json").read_text(encoding="utf-8"))
    today = {kind: sorted(kinds.stored_names(cls)) for kind, cls in kinds.all_kinds().items()}
    assert {kind: today.get(kind) for kind in stored} == stored, (
        "Saved files hold these fields. Raise FORMAT in io/bundle.py, add a migration to MIGRATIONS, and make the new "
        "format's references as tests/references/format_2/make.py does."
    )


@pytest.mark.parametrize(
    "stored", sorted(GOLDEN.parent.glob("format_*/saved.tar.xz")), ids=lambda path: path.parent.name
)
def test_the_files_of_every_format_still_open(stored, tmp_path):
    with tarfile.open(stored) as archive:
        archive.extractall(tmp_path, filter="data")
    files = sorted(tmp_path.glob("*.polyurn"))
    assert len(files) > 50
    for file in files:
        one = pu.load(file)
        assert repr(one)
        tables = tables_of(one)
        assert all(answer.height for answer in answers_of(one).values())
        for path in tmp_path.glob(f"{file.stem}.*.parquet"):
            then = pl.read_parquet(path)
            assert_frame_equal(tables[path.suffixes[0][1:]][then.columns], then, check_exact=True)
