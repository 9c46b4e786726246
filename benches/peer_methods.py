"""Other tools' tests of two groups, as methods for `pu.benchmark`."""

import functools
import os
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
import polyurn as pu


@functools.cache
def _server(rscript: str) -> subprocess.Popen[str]:
    """One R for all calls, as loading its packages takes longer than most tests."""
    command = [rscript, Path(__file__).parent / "peers" / "p_values.R"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def tests_in_r(method: str, study: pu.Study, column: str, totals: np.ndarray) -> np.ndarray:
    """The features' p-values, and their effects. LINDA_RSCRIPT names the R that has LinDA, if that is another."""
    server = _server(os.environ.get("LINDA_RSCRIPT", "Rscript") if method == "LinDA" else "Rscript")
    with tempfile.TemporaryDirectory() as folder:
        counts, samples, answer = (Path(folder, name) for name in ("counts.tsv", "samples.tsv", "answer.txt"))
        study.counts.with_columns(pl.nth(0).rank("ordinal")).write_csv(counts, separator="\t")
        pl.DataFrame({"x": study.samples[column], "total": totals}).write_csv(samples, separator="\t")
        print(method, counts, samples, answer, sep="\t", file=server.stdin, flush=True)
        server.stdout.readline()
        return np.loadtxt(answer, ndmin=2).T


def in_r(method: str, study: pu.Study) -> np.ndarray:
    return tests_in_r(method, study, "group", study.depths)[0]


def rank_tests(study: pu.Study, column: str, totals: np.ndarray) -> np.ndarray:
    """Wilcoxon's test of `b` against `a`, or for a covariate Spearman's: the p-values, and the effects' signs."""
    from scipy.stats import mannwhitneyu, spearmanr

    proportions, values = study.to_numpy() / totals, study.samples[column].to_numpy()
    if study.samples[column].dtype.is_numeric():
        with warnings.catch_warnings(action="ignore"):
            return np.array([spearmanr(row, values)[::-1] for row in proportions]).T
    first, second = proportions[:, values == "b"], proportions[:, values == "a"]
    test = mannwhitneyu(first, second, axis=1)
    return np.array([test.pvalue, test.statistic - first.shape[1] * second.shape[1] / 2])


def wilcoxon(study: pu.Study) -> np.ndarray:
    return rank_tests(study, "group", study.depths)[0]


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
