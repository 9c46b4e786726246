"""Every analysis with its defaults, through Python and the command line, on a small and a large real study.

Usage: python benches/every_call.py [COMMAND ...]
"""

import math
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import polyurn as pu
from reporting import best_time, print_table, run_r
from studies import load, random_newick

# Whatever takes longer is stopped.
PATIENCE = 20
GROUP, FORMULA = {"group": "group"}, {"formula": "group"}
# The subcommand, its options, and the R function that does the same job.
CALLS = [
    ("summary", {}, None),
    ("abundance", FORMULA, "edgeR"),
    ("abundance", {**FORMULA, "method": "negative_binomial"}, "edgeR"),
    ("abundance", {**FORMULA, "method": "linear"}, "voom"),
    ("abundance", {**FORMULA, "method": "presence"}, None),
    ("abundance", {**FORMULA, "unit": "unit"}, None),
    ("block-bootstrap", {**FORMULA, "unit": "unit", "time": "order"}, None),
    ("tree-test", FORMULA, None),
    ("overdispersion", FORMULA, "estimateDisp"),
    ("benchmark", {"repeats": 5}, None),
    ("abundance-power", {"repeats": 2}, None),
    ("decontaminate", {"controls": "kind=control"}, None),
    ("goodness-of-fit", {}, None),
    ("size-factors", {}, "calcNormFactors"),
    ("transform", {}, "decostand"),
    ("diversity", {}, "diversity"),
    ("diversity-test", FORMULA, None),
    ("rarefaction-curves", {}, "rarefy"),
    ("distance", {}, "vegdist"),
    ("ordinate", {}, "cmdscale"),
    ("ordinate", {"method": "ca"}, "cca"),
    ("consensus-ordination", {}, None),
    ("bayesian-ordination", {}, None),
    ("cluster", {}, "hclust"),
    ("blocks", {}, None),
    ("network", {}, "spantree"),
    ("permanova", FORMULA, "adonis2"),
    ("dispersion-test", GROUP, "betadisper"),
    ("graph-test", GROUP, None),
    ("strain-switches", {}, None),
    ("community-power", GROUP, None),
    ("dirichlet-fit", {}, None),
    ("dirichlet-test", GROUP, None),
    ("dirichlet-power", GROUP, None),
    ("dirichlet-mixture", {"components": "1-3"}, "dmn"),
    ("topics", {"topics": 4}, None),
    ("choose-topics", {"candidates": "2-6"}, None),
    ("differential-topics", {**FORMULA, "topics": 4}, None),
    ("report", FORMULA, None),
]
FUNCTIONS = {"summary": "summarize", "abundance": "differential_abundance", "dirichlet-fit": "fit_dirichlet"}
IN_PYTHON = {"kind=control": pl.col("kind") == "control", "1-3": range(1, 4), "2-6": range(2, 7)}


def studies() -> dict[str, pu.Study]:
    """The small study's two controls, and the large study's tree, are made up."""
    small, large = load("global_patterns").filter_features(min_mean=300), load("muclite").filter_samples(min_depth=100)
    large = large.filter_features(min_prevalence=0.03).filter_samples(min_depth=100)
    host = pl.col("SampleType").is_in(["Feces", "Skin", "Tongue", "Mock"])
    columns = {
        "small": {"group": host, "unit": pl.col("SampleType"), "kind": pl.col("SampleType") == "Tongue"},
        "large": {
            "group": pl.col("Habitat") == "Tongue",
            "unit": pl.col("Subject").cast(pl.String).fill_null("none"),
            "kind": pl.col("Sample_or_Control") != "True Sample",
        },
    }
    chosen = {}
    for (name, own), study in zip(columns.items(), (small, large), strict=True):
        samples = study.samples.select(pl.nth(0), order=pl.int_range(pl.len()), **own).with_columns(
            pl.when("group").then(pl.lit("b")).otherwise(pl.lit("a")).alias("group"),
            pl.when("kind").then(pl.lit("control")).otherwise(pl.lit("specimen")).alias("kind"),
        )
        chosen[name] = pu.Study(
            study.counts, samples, study.taxonomy, tree=study.tree or random_newick(study.feature_ids)
        )
    return chosen


def in_shell(command: str, options: dict[str, object], folder: Path) -> float:
    """With its files written, but no plots."""
    flags = [text for name, value in options.items() for text in (f"--{name}", str(value))]
    out = (
        ["--out", folder.parent / "report.html"]
        if command == "report"
        else ["--out", folder.parent / "out", "--no-plots"]
    )
    start = time.perf_counter()
    try:
        subprocess.run(
            [sys.executable, "-m", "polyurn", command, folder, *flags, *out],
            check=True,
            capture_output=True,
            timeout=PATIENCE,
        )
    except subprocess.TimeoutExpired:
        return math.inf
    return time.perf_counter() - start


def in_python(command: str, options: dict[str, object], study: pu.Study, folder: Path) -> float:
    function = getattr(pu, FUNCTIONS.get(command, command.replace("-", "_")))
    options = {name: IN_PYTHON.get(value, value) for name, value in options.items()}
    extra = (options.pop("formula"), folder.parent / "report.html") if command == "report" else ()
    with warnings.catch_warnings(action="ignore"):
        return best_time(lambda: function(study, *extra, **options), patience=0.7)


def shown(seconds: float) -> str:
    return (
        f"over {PATIENCE}"
        if math.isinf(seconds)
        else np.format_float_positional(seconds, 2, fractional=False, trim="-")
    )


def main(commands: list[str]) -> None:
    calls = [call for call in CALLS if call[0] in commands or not commands]
    names = [
        " ".join([command, *(f"--{name} {value}" for name, value in options.items() if value != "group")])
        for command, options, _ in calls
    ]
    columns = {"command": [f"`{name}`" for name in names], "peer": [peer for *_, peer in calls]}
    for study in studies().values():
        with tempfile.TemporaryDirectory() as scratch:
            study.write(folder := Path(scratch, "study"))
            jobs = sorted({peer for *_, peer in calls if peer})
            peers, cells = (
                dict(zip(jobs, run_r("every_call.R", folder, PATIENCE, *jobs) if jobs else [], strict=True)),
                [],
            )
            for name, (command, options, peer) in zip(names, calls, strict=True):
                shell = in_shell(command, options, folder)
                # A slow call's time is nearly all its own.
                python = in_python(command, options, study, folder) if shell < 5 else None
                cell = f"{shown(python)} / {shown(shell)}" if python else shown(shell)
                if peer:
                    cell += (
                        f", {'over ' * math.isinf(peers[peer])}{shown(min(peers[peer], PATIENCE) / (python or shell))}×"
                    )
                cells.append(cell)
                print(name, cell, file=sys.stderr, flush=True)
        columns["{:,} × {:,}".format(*study.shape)] = cells
    print_table(pl.DataFrame(columns))


if __name__ == "__main__":
    main(sys.argv[1:])
