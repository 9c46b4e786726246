"""A study that `save` kept, so that the commands take it as they take any other."""

import io
import zipfile

from polyurn.base.errors import InputError
from polyurn.data.study import Study
from polyurn.data.table import Table
from polyurn.io.bundle import INDEX, SUFFIX, read_bundle, write_bundle
from polyurn.io.format import File, Format
from polyurn.io.packing import ZIP, reading


def _sniff(file: File) -> bool:
    if not file.content.startswith(ZIP):
        return False
    with reading(file.source, "a zip archive"), zipfile.ZipFile(io.BytesIO(file.content)) as archive:
        return INDEX in archive.namelist()


def _read(file: File) -> Table:
    study = read_bundle(io.BytesIO(file.content), file.source)
    if not isinstance(study, Study):
        raise InputError(
            f"{file.source} holds a saved {type(study).__name__}, not a study. Open it with pu.load (polyurn show)."
        )
    return Table(
        study._matrix,
        study.feature_ids,
        study.sample_ids,
        file.source,
        notes=study.notes,
        samples=study.samples,
        taxonomy=study.taxonomy,
        tree=study._tree,
        numeric=study._numeric,
    ).settle("saved study")


FORMAT = Format("a saved study", (SUFFIX,), _sniff, _read, write_bundle)
