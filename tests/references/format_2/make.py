"""Makes `kinds.json`, the fields of each kind in format 2, and `saved.tar.xz`, a file of every kind with its tables.

Run it with `tests/` on the path to add a new kind. What is there stays: a change in that needs a new format.
"""

import json
import tarfile
import tempfile
from pathlib import Path

from every_result import CALLS, made, tables_of
from polyurn.io import bundle, kinds

FIELDS, SAVED = (Path(__file__).with_name(name) for name in ("kinds.json", "saved.tar.xz"))


def list_kinds():
    fields = {kind: sorted(kinds.stored_names(cls)) for kind, cls in kinds.all_kinds().items()}
    fields |= json.loads(FIELDS.read_text()) if FIELDS.exists() else {}
    lines = [f"  {json.dumps(kind)}: {json.dumps(names)}" for kind, names in sorted(fields.items())]
    FIELDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def save_results(folder):
    if SAVED.exists():
        with tarfile.open(SAVED) as archive:
            archive.extractall(folder, filter="data")
    for name in CALLS:
        if not (folder / f"{name}.polyurn").exists():
            bundle.save(made(name), folder / f"{name}.polyurn")
            for title, table in tables_of(made(name)).items():
                table.write_parquet(folder / f"{name}.{title}.parquet")
    with tarfile.open(SAVED, "w:xz") as archive:
        archive.add(folder, ".", filter=lambda member: member.replace(uname="", gname="", mtime=0, deep=False))


if __name__ == "__main__":
    assert bundle.FORMAT == 2
    list_kinds()
    with tempfile.TemporaryDirectory() as scratch:
        save_results(Path(scratch))
