"""The formats that polyurn reads and writes, one module each.

A tool's table that its header gives away needs no format: see `polyurn.data.layouts`.
"""

from polyurn.io.format import Format
from polyurn.io.formats import biom, excel, h5ad, htseq, kraken, metaphlan, mothur, mpa, parquet, r, saved, table

# The first that knows a file reads it, so a special case stands before the general one.
FORMATS: list[Format] = [
    h5ad.FORMAT,
    biom.HDF5,
    biom.JSON,
    parquet.FORMAT,
    saved.FORMAT,
    excel.FORMAT,
    r.FORMAT,
    kraken.FORMAT,
    mothur.FORMAT,
    metaphlan.FORMAT,
    htseq.FORMAT,
    mpa.FORMAT,
    table.FORMAT,
]
