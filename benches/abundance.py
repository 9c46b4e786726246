"""The speed of differential abundance beside JAGS, DESeq2, edgeR, limma, PyDESeq2 and lme4.

Usage: python benches/abundance.py [jags] [peers] [units] [overheads]
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import polyurn as pu
from reporting import best_time, print_table, run_r
from studies import DATA, load, pool, resample, roots


def marine() -> pu.Study:
    return resample(pool("marine"), (10, 10), "10% thinned", seed=1000).study


def write(study: pu.Study, folder: Path) -> tuple[Path, Path]:
    study.counts.write_csv(folder / "counts.tsv", separator="\t")
    study.samples.write_csv(folder / "samples.tsv", separator="\t")
    return folder / "counts.tsv", folder / "samples.tsv"


def against_jags(folder: Path) -> None:
    """Effective draws of an effect a second on one core, under the paper's model and filter."""
    study = marine().filter_features(min_mean=3, min_prevalence=0.25)
    (seconds,) = run_r("jags.R", *write(study, folder), 1000, folder / "draws.tsv")
    draws = pl.read_csv(folder / "draws.tsv", separator="\t")
    effects = draws.select(pl.selectors.starts_with("beta")).to_numpy() / np.log(2)
    jags_ess = np.median([pu.mixing(column[None])[0] for column in effects.T])

    def fit() -> pu.DifferentialAbundance:
        paper = {"prior": "inverse_gamma", "effect_sd": 10, "normalization": "total", "center": False}
        return pu.differential_abundance(study, "group", threads=1, progress=False, **paper)

    ours, result = best_time(fit), fit()
    table = pl.DataFrame({"feature": study.feature_ids}).join(result.table, on="feature", maintain_order="left")
    rates = [jags_ess / seconds, table["ess"].median() / ours]
    shapes = [draws["shape"].mean(), result.hyperparameters["mean"][0]]
    columns = {
        "seconds": [seconds, ours],
        "median ESS": [jags_ess, table["ess"].median()],
        "ESS a second": rates,
    }
    print_table(
        pl.DataFrame({"sampler": ["JAGS", "polyurn"], **columns, "ratio": np.divide(rates, rates[0]), "shape": shapes})
    )
    gaps = (table["log2_fold_change"].to_numpy() - effects.mean(axis=0)) / effects.std(axis=0)
    ratio = np.median(table["std_error"].to_numpy() / effects.std(axis=0))
    print(
        f"{study.shape[0]:,} features; means differ by {gaps.std():.3f} sd, and the sds' median ratio is {ratio:.3f}\n"
    )


def pydeseq2_seconds(study: pu.Study, formula: str, repeats: int) -> float:
    import pandas as pd
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    counts = pd.DataFrame(study.to_numpy().T, index=study.sample_ids, columns=study.feature_ids)
    samples = pd.DataFrame(study.samples.to_dict(as_series=False), index=study.sample_ids)

    def fit() -> None:
        data = DeseqDataSet(
            counts=counts, metadata=samples, design=formula, size_factors_fit_type="poscounts", quiet=True
        )
        data.deseq2()
        DeseqStats(data, contrast=np.eye(data.obsm["design_matrix"].shape[1])[-1], quiet=True).summary()

    with warnings.catch_warnings(action="ignore"):
        return best_time(fit, repeats)


def against_peers(folder: Path) -> None:
    """The whole call of each method. The peers get only the features that it tests, and report one term."""
    logged = load("marine_ko").samples.with_columns(
        log_reads=pl.col("lib_reads_seqd").log(), batch="b" + pl.col("batch")
    )
    cases = [
        ("marine 10 + 10", marine(), "~ group"),
        ("mouse_colitis", load("mouse_colitis"), "~ group"),
        ("marine_ko", pu.Study(load("marine_ko").counts, logged), "~ sample_type + batch + log_reads"),
        ("hmp_large", load("hmp_large").filter_samples(pl.col("area").is_not_null()), "~ area"),
    ]
    rows = []
    for name, study, formula in cases:
        tested = study.filter_features(min_samples=2, min_prevalence=0.1).filter_samples(min_depth=1)
        repeats = 3 if tested.shape[0] * tested.shape[1] < 100_000 else 1
        deseq2, edger, voom = run_r("count_models.R", *write(tested, folder), formula, repeats)
        peers = {
            "DESeq2": deseq2,
            "edgeR": edger,
            "limma-voom": voom,
            "PyDESeq2": pydeseq2_seconds(tested, formula, repeats),
        }
        for method in ("poisson_lognormal", "negative_binomial", "linear", "presence"):
            ours = seconds_of(study, formula, method=method)
            ratios = {peer: f"{time / ours:.3g}×" for peer, time in peers.items()}
            rows.append(
                {
                    "study": name,
                    "tested": "{:,} × {:,}".format(*tested.shape),
                    "method": method,
                    "seconds": ours,
                    **ratios,
                }
            )
            print(rows[-1], file=sys.stderr, flush=True)
    print_table(pl.DataFrame(rows))


def seconds_of(study: pu.Study, formula: str, **options: object) -> float:
    return best_time(lambda: pu.differential_abundance(study, formula, progress=False, **options), patience=3)


def with_units(folder: Path) -> None:
    """Random intercepts against the plain fit, and against lme4 on 12 of the features."""
    replicated = load("marine_ko").filter_samples(pl.col("size_frac").is_in(["0.2-3", "3-200"]))
    cases = [
        ("roots, pairs", roots().filter_samples(pl.col("pair").is_not_null()), "pna", "pair"),
        ("marine_ko, sampling events", replicated, "size_frac", "sampling_event"),
        ("vaginal_preterm, subjects", load("vaginal_preterm"), "Preterm", "SubjectID"),
    ]
    rows = []
    for name, study, term, unit in cases:
        plain, nested = seconds_of(study, term), seconds_of(study, term, unit=unit)
        tested = study.filter_features(min_samples=2, min_prevalence=0.1)
        (glmer,) = run_r("mixed_models.R", *write(tested, folder), term, unit, 12)
        times = {"seconds": nested, "over the plain fit": nested / plain, "glmer": f"{glmer / nested:.0f}×"}
        rows.append({"study": name, "tested": "{:,} × {:,}".format(*tested.shape), **times})
    print_table(pl.DataFrame(rows))
    bootstrap = best_time(
        lambda: pu.block_bootstrap(load("vaginal_preterm"), "~ Preterm + GDColl", unit="SubjectID", time="GDColl")
    )
    print(f"The block bootstrap of vaginal_preterm, with a term between and one within subjects: {bootstrap:.2f} s\n")


def overheads(folder: Path) -> None:
    def python(*arguments: object) -> str:
        return subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True).stdout

    study = marine()
    one, two = (best_time(lambda n=n: pu.differential_abundance(study, "group", threads=n), 5) for n in (1, 2))
    ours, theirs = (best_time(lambda n=n: python("-c", f"import {n}"), 10) for n in ("polyurn", "polars, numpy"))
    command = [
        "-m",
        "polyurn",
        "abundance",
        write(study, folder)[0].parent,
        "--formula",
        "group",
        "--out",
        folder / "out",
    ]
    large = [
        "abundance",
        str(DATA / "hmp_large"),
        "--formula",
        "area",
        "--where",
        "area!=",
        "--out",
        str(folder / "out"),
    ]
    peak = python("-c", f"import polyurn.cli; polyurn.cli.main({large}); print(open('/proc/self/status').read())")
    figures = {
        "two threads against one, marine 10 + 10": f"{one / two:.2f}×",
        "import polyurn against Polars and NumPy": f"{ours:.3f} s against {theirs:.3f} s",
        "the command on marine 10 + 10, without plots": f"{best_time(lambda: python(*command, '--no-plots')):.2f} s",
        "the same with plots": f"{best_time(lambda: python(*command)):.2f} s",
        "the command's peak memory on hmp_large": f"{int(peak.split('VmHWM:')[1].split()[0]) / 1024:.0f} MB",
    }
    print_table(pl.DataFrame({"what": list(figures), "measured": list(figures.values())}))


if __name__ == "__main__":
    parts = {"jags": against_jags, "peers": against_peers, "units": with_units, "overheads": overheads}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
