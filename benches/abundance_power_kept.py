"""The power of differential abundance with `unit=`, beside that of the plain test that each design comes down to.

Usage: python benches/abundance_power_kept.py [RUNS]
"""

import sys
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl
import polyurn as pu
from calibration.abundance import DESIGNS, abundance
from calibration.designs import Trial
from calibration.rows import LEVEL, QUIET, power_of
from calibration.sources import Real, Source
from polyurn.abundance.log_abundances import LogAbundances
from reporting import print_table
from scipy.stats import ttest_ind
from studies import DATA, load

METHODS = ("poisson_lognormal", "linear")
PlainTest = Callable[[Trial, int, str], pl.DataFrame]


def of_differences(trial: Trial, seed: int, method: str) -> pl.DataFrame:
    """Student's test of each subject's change in log abundance."""
    problem = pu.differential_abundance(trial.study, "group", method="linear", **QUIET)._problem
    logs, treated = LogAbundances.of(problem).values, trial.exposure[1::2] > 0
    changes = logs[:, 1::2] - logs[:, ::2]
    p_values = np.nan_to_num(ttest_ind(changes[:, treated], changes[:, ~treated], axis=1).pvalue, nan=1)
    return pl.DataFrame({"feature": np.array(trial.study.feature_ids)[problem.tested], "p_value": p_values})


def of_unit_means(trial: Trial, seed: int, method: str) -> pl.DataFrame:
    """The same method, on each unit's mean proportions at the unit's total depth."""
    _, firsts, units = np.unique(trial.columns[str(trial.unit)], return_index=True, return_inverse=True)
    members, depths = np.eye(len(firsts))[units], trial.counts.sum(axis=0)
    counts = np.rint(trial.counts / np.maximum(depths, 1) @ members * (depths @ members) / members.sum(axis=0))
    columns = {"group": trial.columns["group"][firsts]}
    merged = replace(trial, counts=counts.astype(np.int64), columns=columns, formula="~ group", unit=None)
    return abundance(merged, seed, method=method)


PLAIN_TESTS: dict[str, tuple[str, PlainTest]] = {
    "two visits: group × time": ("each subject's difference", of_differences),
    "12 cages of 3": ("unit means", of_unit_means),
    "16 series of 8: group": ("unit means", of_unit_means),
}


def powers(source: Source, design: str, method: str, runs: int) -> np.ndarray:
    """With `unit=`, and by the plain test."""
    found = []
    for run in range(runs):
        random = np.random.default_rng([14, run])
        trial = DESIGNS[design](source, random).with_effect(random)
        tables = abundance(trial, run, method=method), PLAIN_TESTS[design][1](trial, run, method)
        found.append([power_of(table, trial) for table in tables])
    return np.mean(found, axis=0)


def few_units() -> pl.DataFrame:
    qiime = DATA / "formats/qiime2"
    moving, people = pu.read(qiime / "table.qza", samples=qiime / "sample-metadata.tsv"), load("antibiotics")
    contrasts = {
        "gut against tongue": (moving, "body-site", ["gut", "tongue"], "subject"),
        "antibiotics: the first course": (people, "condition", ["Pre Cp", "1st Cp"], "ind"),
        "antibiotics: the week after it": (people, "condition", ["Pre Cp", "1st WPC"], "ind"),
    }
    rows = []
    for name, (study, column, levels, unit) in contrasts.items():
        chosen = study.filter_samples(pl.col(column).is_in(levels))
        calls = {
            "no unit": (column, None),
            "an intercept": (f"~ `{column}` + (1 | {unit})", None),
            "unit=": (column, unit),
        }
        fits = {title: pu.differential_abundance(chosen, one, unit=by, **QUIET) for title, (one, by) in calls.items()}
        rows.append({"findings": name} | {title: (fit.table["q_value"] <= 0.1).sum() for title, fit in fits.items()})
    return pl.DataFrame(rows)


def main(runs: int = 200) -> None:
    rows = [
        (design, method, *(f"{power:.1%}" for power in powers(Real(), design, method, runs)), plain)
        for design, (plain, _) in PLAIN_TESTS.items()
        for method in METHODS
    ]
    schema = [f"power at p ≤ {LEVEL}", "method", "unit=", "plain test", "of"]
    print_table(pl.DataFrame(rows, schema=schema, orient="row"))
    print_table(few_units())


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main(*map(int, sys.argv[1:]))
