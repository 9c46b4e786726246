"""Other tools' tests of two groups, as methods for `pu.benchmark`."""

import functools
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polyurn as pu


@functools.cache
def _server() -> subprocess.Popen[str]:
    """One R for all calls, as loading its packages takes longer than most tests."""
    command = ["Rscript", Path(__file__).parent / "peers" / "p_values.R"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def in_r(method: str, study: pu.Study) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        counts, answer = Path(folder, "counts.tsv"), Path(folder, "p.txt")
        study.counts.write_csv(counts, separator="\t")
        print(method, counts, answer, sep="\t", file=_server().stdin, flush=True)
        _server().stdout.readline()
        return np.loadtxt(answer)


def wilcoxon(study: pu.Study) -> np.ndarray:
    from scipy.stats import mannwhitneyu

    return mannwhitneyu(*np.hsplit(study.to_numpy() / study.depths, 2), axis=1).pvalue


def ancom_bc(study: pu.Study) -> np.ndarray:
    import pandas as pd
    from skbio.stats.composition import ancombc

    counts = pd.DataFrame(study.to_numpy().T + 1, index=study.sample_ids, columns=study.feature_ids)
    groups = pd.DataFrame({"group": study.samples["group"].to_list()}, index=study.sample_ids)
    with warnings.catch_warnings(action="ignore"):
        table = ancombc(counts, groups, "group")
    return getattr(table, "result", table)["pvalue"].xs("group[T.b]", level=1)[study.feature_ids].to_numpy()


PEERS: dict[str, Callable[[pu.Study], np.ndarray]] = {
    **{name: functools.partial(in_r, name) for name in ("DESeq2", "edgeR", "limma-voom", "metagenomeSeq")},
    "Wilcoxon": wilcoxon,
    "ANCOM-BC": ancom_bc,
}
