"""Nested units and random slopes against lmerTest and glmmTMB, feature by feature, in CPU seconds on one core.

The peers fit twenty features, evenly spread over the ranks of prevalence, and their time is scaled up to all that are
tested. Estimates are compared on those that are in most samples.

Usage: python benches/mixed_designs.py
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import polyurn as pu
from polyurn.abundance.log_abundances import LogAbundances
from polyurn.data.ids import ids_where, wide_frame
from reporting import print_table, run_r
from studies import load

FEATURES = 20
JOBS = (
    ("designs/hmp2_species", "linear", "lmer", "~ diagnosis + I(week) + (1 | site) + (1 + week | subject)"),
    ("designs/infants_he", "poisson_lognormal", "glmmTMB", "~ diet + I(age) + (1 + age | subject)"),
)


def compare(name: str, method: str, peer: str, formula: str, folder: Path) -> dict[str, object]:
    study, seconds = load(name), []
    for _ in range(3):
        start = time.process_time()
        fit = pu.differential_abundance(study, formula, method=method, threads=1, progress=False)
        seconds.append(time.process_time() - start)
    problem = fit._problem
    values = LogAbundances.of(problem).values if peer == "lmer" else problem.counts.toarray()
    prevalences = (values > 0).mean(axis=1)
    rows = np.argsort(-prevalences, kind="stable")[np.linspace(0, len(values) - 1, FEATURES).astype(int)]
    ids = np.array(ids_where(study.taxonomy, problem.tested))[rows].tolist()
    wide_frame(ids, study.sample_ids, values[rows]).write_csv(folder / "values.tsv", separator="\t")
    study.samples.with_columns(depth=study.depths).write_csv(folder / "samples.tsv", separator="\t")
    (theirs,) = run_r("mixed_designs.R", peer, folder / "values.tsv", folder / "samples.tsv", formula, folder / "out")

    estimates, errors = pl.read_csv(folder / "out", separator="\t", null_values=["NA", "NaN"]).to_numpy().T / np.log(2)
    own = pl.DataFrame({"feature": ids}).join(fit.of_term(), on="feature", maintain_order="left")
    coefficients = own["coefficient"].to_numpy()
    errors = np.where(prevalences[rows] > 0.5, errors, np.nan)
    ratios = coefficients / own["statistic"].to_numpy() / errors
    return {
        "study": Path(name).name,
        "method": method,
        "peer": peer,
        "seconds": min(seconds),
        "speed over the peer": f"{theirs / FEATURES * len(values) / min(seconds):.0f}×",
        "largest gap, in standard errors": float(np.nanmax(np.abs(coefficients - estimates) / errors)),
        "standard errors over the peer's": f"{np.nanmin(ratios):.2f} to {np.nanmax(ratios):.2f}",
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table(pl.DataFrame([compare(*job, Path(scratch)) for job in JOBS]))
