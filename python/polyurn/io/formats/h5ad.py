"""AnnData's .h5ad files."""

from polyurn.base.libraries import optional
from polyurn.data.adapters import from_anndata
from polyurn.data.table import Table
from polyurn.io import hdf5
from polyurn.io.format import File, Format
from polyurn.io.packing import reading


def _sniff(file: File) -> bool:
    names = hdf5.top_names(file.content, file.source)
    return "obs" in names and "observation" not in names


def _read(file: File) -> Table:
    with reading(file.source, FORMAT.name), hdf5.open_file(file.content) as root:
        hdf5.check_datasets(hdf5.contents(root), file.source)
        read = optional("anndata", "anndata").io.read_elem
        matrix, tree = (read(root[name]) if name in root else None for name in ("X", "uns/tree"))
        return from_anndata(matrix, read(root["obs"]), read(root["var"]), tree, file.source)


FORMAT: Format = Format("AnnData", (".h5ad",), _sniff, _read)
