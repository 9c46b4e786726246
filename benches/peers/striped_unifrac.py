"""Prints the seconds that the unifrac package takes for unweighted UniFrac. Run it with Debian's Python.

Argument: a folder with counts.npz, ids.txt and tree.nwk.
"""

import sys
import time
from pathlib import Path

import biom
import h5py
import unifrac
from scipy import sparse

folder = Path(sys.argv[1])
counts = sparse.csr_matrix(sparse.load_npz(folder / "counts.npz"))
table = biom.Table(counts, (folder / "ids.txt").read_text().split(), [f"s{k}" for k in range(counts.shape[1])])
with h5py.File(folder / "counts.biom", "w") as file:
    table.to_hdf5(file, "benchmark")
start = time.perf_counter()
unifrac.unweighted(str(folder / "counts.biom"), str(folder / "tree.nwk"))
print(time.perf_counter() - start)
