"""The speed of the community analyses beside scikit-bio, the unifrac package, vegan and phyloseq.

Usage: python benches/community.py [SAMPLES ...]

Where a peer would take many minutes, it is timed on fewer samples or permutations and scaled up, which the table marks.
"""

import io
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
import polyurn as pu
import skbio
from reporting import best_time, print_table, run_r
from scipy import sparse
from skbio.diversity import beta_diversity
from skbio.stats import subsample_counts
from skbio.stats.distance import permanova
from skbio.stats.ordination import pcoa
from studies import load, random_newick, roots

PERMUTATIONS = 999
Row = tuple[str, float, str, float]


def table_of(samples: int) -> tuple[pu.Study, str]:
    """roots-1418 or part of hmp_large, with a random tree and random labels."""
    source = roots() if samples == 86 else load("hmp_large").filter_samples(min_depth=1)
    part, random = source.filter_samples(ids=source.sample_ids[:samples]), np.random.default_rng(0)
    size, newick = part.shape[1], random_newick(part.feature_ids)
    labels = {
        "a": random.choice(["u", "v"], size),
        "b": random.choice(["p", "q", "r"], size),
        "x": random.normal(size=size),
    }
    return pu.Study(part.counts, pl.DataFrame({"sample": part.sample_ids, **labels}), tree=newick), newick


def against_python(study: pu.Study, newick: str, bray: pu.Distances) -> Iterator[Row]:
    counts, size = np.ascontiguousarray(study.to_numpy().T), study.shape[1]
    depth = int(np.quantile(study.depths, 0.1))
    theirs = best_time(lambda: [subsample_counts(row, depth) for row in counts if row.sum() >= depth])
    yield "rarefy", best_time(lambda: study.rarefy(depth), 10), "scikit-bio", theirs

    tree = {"taxa": study.feature_ids, "tree": skbio.TreeNode.read(io.StringIO(newick), convert_underscores=False)}
    for ours, name, options, most in [
        ("bray_curtis", "braycurtis", {}, 600),
        ("unifrac", "unweighted_unifrac", tree, 300),
    ]:
        few = min(size, most)
        seconds = best_time(lambda: beta_diversity(name, counts[:few], **options), patience=2)  # noqa: B023
        peer = "scikit-bio" + f", from {few} samples" * (few < size)
        yield ours, best_time(lambda: pu.distance(study, ours), 10, 2), peer, seconds * (size / few) ** 2  # noqa: B023

    matrix, labels = skbio.DistanceMatrix(bray.to_numpy().copy()), study.samples["a"].to_list()
    theirs = best_time(lambda: permanova(matrix, labels, permutations=PERMUTATIONS, engine="numba"), 6, 30)
    yield (
        "PERMANOVA, one factor",
        best_time(lambda: pu.permanova(bray, "a", permutations=PERMUTATIONS), 10, 2),
        "scikit-bio, numba",
        theirs,
    )
    methods: list[Callable[[], object]] = [lambda: pcoa(matrix, "fsvd", 5), lambda: pcoa(matrix, "eigh", 5)]
    theirs = min(best_time(method, patience=1) for method in methods[: 1 + (size < 3000)])
    yield "PCoA", best_time(lambda: pu.ordinate(bray), 5, 2), "scikit-bio, faster method", theirs


def against_striped(study: pu.Study, newick: str, folder: Path) -> Iterator[Row]:
    sparse.save_npz(folder / "counts.npz", sparse.csr_matrix(study.to_sparse()))
    (folder / "ids.txt").write_text("\n".join(study.feature_ids))
    (folder / "tree.nwk").write_text(newick)
    command = ["/usr/bin/python3", Path(__file__).parent / "peers" / "striped_unifrac.py", folder]
    theirs = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-1])
    yield "unifrac", best_time(lambda: pu.distance(study, "unifrac"), 5, 2), "unifrac package", theirs


def against_r(study: pu.Study, newick: str, bray: pu.Distances, folder: Path) -> Iterator[Row]:
    size = study.shape[1]
    study.samples.write_csv(folder / "samples.tsv", separator="\t")
    bray.to_numpy().tofile(folder / "distances.bin")
    counts = [PERMUTATIONS] if size < 500 else [4, 24]
    times = [run_r("community.R", "permanova", folder, count)[0] for count in counts]
    theirs = times[0] + (times[-1] - times[0]) * (PERMUTATIONS - 4) / 20
    ours = best_time(lambda: pu.permanova(bray, "~ a + b + x", permutations=PERMUTATIONS))
    yield "PERMANOVA, three terms", ours, "vegan" + ", from 24 permutations" * (size >= 500), theirs

    starts = 20 if size < 500 else 2
    theirs, stress = run_r("community.R", "nmds", folder, starts - 1)
    found = []
    ours = best_time(lambda: found.append(pu.ordinate(bray, "nmds")), patience=1)
    yield (
        f"NMDS, {found[0].details['starts']} starts, stress {found[0].stress:.4f}",
        ours,
        f"vegan, {starts} starts, stress {stress:.4f}",
        theirs,
    )
    if size < 500:
        study.counts.write_csv(folder / "counts.tsv", separator="\t")
        (folder / "tree.nwk").write_text(newick)
        yield (
            "DPCoA",
            best_time(lambda: pu.ordinate(study, "dpcoa"), 10),
            "phyloseq",
            run_r("community.R", "dpcoa", folder)[0],
        )


def main(sizes: list[int]) -> None:
    rows = []
    for size in sizes:
        study, newick = table_of(size)
        bray = pu.distance(study)
        with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
            parts = [
                against_python(study, newick, bray),
                against_striped(study, newick, Path(scratch)),
                against_r(study, newick, bray, Path(scratch)),
            ]
            for part in parts[: 2 + (size <= 2000)]:
                for job, ours, peer, theirs in part:
                    rows.append((f"{study.shape[1]:,}", job, 1000 * ours, peer, 1000 * theirs, theirs / ours))
                    print(rows[-1], file=sys.stderr, flush=True)
    print_table(pl.DataFrame(rows, schema=["samples", "job", "polyurn, ms", "peer", "peer, ms", "ratio"], orient="row"))


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [86, 2000, 6205])
