"""Loading speed and memory beside pandas, Polars and biom-format. Run: python benches/reading.py [PART ...]

The parts are text, biom, many and large. Every table but hmp_large is simulated.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import biom
import h5py
import numpy as np
import pandas as pd
import polars as pl
import polyurn as pu
import scipy.sparse
from reporting import best_time, print_table
from studies import DATA, load

HMP = DATA / "hmp_large" / "counts.tsv.gz"


def peak_megabytes(code: str) -> float:
    """The most memory that a new Python process holds while it runs `code`, on Linux."""
    report = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    run = subprocess.run([sys.executable, "-c", f"import polyurn as pu\n{code}\n{report}"], check=True, stdout=-1)
    return int(run.stdout) * 1024 / 1e6


def compare(task: str, ours: Callable[[], object], peers: dict[str, Callable[[], object]]) -> list[dict[str, object]]:
    seconds = best_time(ours, patience=3)
    times = {name: best_time(peer, patience=3) for name, peer in peers.items()}
    return [
        {"task": task, "polyurn s": seconds, "peer": name, "peer s": time, "ratio": time / seconds}
        for name, time in times.items()
    ]


def simulated(features: int, samples: int, share: float) -> pu.Study:
    random = np.random.default_rng(0)
    matrix = scipy.sparse.random_array((features, samples), density=share, format="csr", rng=random)
    matrix.data = np.ceil(random.lognormal(1, 1.5, matrix.nnz))
    genera = random.integers(3000, size=features)
    widths = {"Kingdom": 2000, "Phylum": 100, "Class": 40, "Order": 20, "Family": 5, "Genus": 1}
    ranks = {rank: [f"{rank}{genus // width}" for genus in genera] for rank, width in widths.items()}
    return pu.Study(matrix, taxonomy=pl.DataFrame({"feature": [f"f{row}" for row in range(features)], **ranks}))


def as_others_write_it(study: pu.Study, path: Path) -> Path:
    """BIOM 2 without polyurn's own copy of the annotations, which would be quicker to read."""
    study.write(path)
    with h5py.File(path, "r+") as file:
        del file["polyurn"]
    return path


def text(folder: Path) -> list[dict[str, object]]:
    print(f"hmp_large peaks at {peak_megabytes(f'pu.read({str(HMP)!r})'):.0f} MB\n")
    rows = []
    for path in (HMP, DATA / "marine_ko" / "counts.tsv.gz"):
        peers = {
            "pandas": lambda path=path: pd.read_csv(path, sep="\t", index_col=0),
            "Polars": lambda path=path: pl.read_csv(path, separator="\t", schema_overrides={"feature": pl.String}),
        }
        rows += compare(f"{path.parent.name}, TSV", lambda path=path: pu.read(path), peers)
    return rows


def biom_files(folder: Path) -> list[dict[str, object]]:
    rows = []
    for name, study in (
        ("hmp_large", pu.read(HMP)),
        ("global_patterns", load("global_patterns")),
        ("twins", load("twins")),
    ):
        path = folder / f"{name}.biom"
        with h5py.File(path, "w") as file:
            pu.Study(study.to_sparse(), None, study.taxonomy, sample_ids=study.sample_ids).to_biom().to_hdf5(file, "")
        peers = {"biom-format": lambda path=path: biom.load_table(path)}
        rows += compare(f"{name}, BIOM 2", lambda path=path: pu.read(path), peers)
    return rows


def many(folder: Path) -> list[dict[str, object]]:
    random, paths = np.random.default_rng(0), [folder / f"s{sample}.report" for sample in range(200)]
    for path in paths:
        lines, total = [], 0
        for genus in np.flatnonzero(random.random(1500) < 0.5):
            reads = random.integers(1, 99, 4)
            lines.append(f"0.1\t{reads.sum()}\t0\tG\t{genus + 10}0\t  G{genus}")
            lines += [f"0.1\t{n}\t{n}\tS\t{genus + 10}{k + 1}\t    G{genus} s{k}" for k, n in enumerate(reads)]
            total += reads.sum()
        path.write_text("\n".join([f"100\t{total}\t0\tR\t1\troot", *lines]) + "\n")

    def with_pandas() -> object:
        return pd.concat([pd.read_csv(path, sep="\t", header=None, index_col=4)[2] for path in paths], axis=1)

    return compare("200 Kraken reports", lambda: pu.read(paths), {"pandas, with no ranks": with_pandas})


def large(folder: Path) -> list[dict[str, object]]:
    path = as_others_write_it(simulated(500_000, 2_000, 0.01), folder / "large.biom")
    steps = ".filter_samples(min_depth=1).filter_features(min_count=2, min_samples=12).agglomerate('Genus')"
    peak = peak_megabytes(f"pu.read({str(path)!r}){steps}")
    study = pu.read(path)
    seconds = best_time(lambda: eval(f"study{steps}", {"study": study}), repeats=1)
    print(f"Filtering and agglomerating take {seconds:.2f} s; with loading, {peak:.0f} MB against 8,000 if dense\n")
    return compare("500,000 × 2,000, BIOM 2", lambda: pu.read(path), {"biom-format": lambda: biom.load_table(path)})


if __name__ == "__main__":
    parts = {"text": text, "biom": biom_files, "many": many, "large": large}
    with tempfile.TemporaryDirectory() as scratch:
        print_table(pl.DataFrame([row for name in sys.argv[1:] or parts for row in parts[name](Path(scratch))]))
