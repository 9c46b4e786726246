"""How often the Dirichlet test rejects a true null, on the four designs of the DirtyGenes paper.

Usage: python benches/dirichlet_calibration.py [RUNS]
"""

import sys

import numpy as np
import polars as pl
import polyurn as pu
from reporting import print_table
from studies import DATA

DESIGNS = ("soil_arg", "soil_bac", "sheep_arg", "sheep_bac")


def composition(name: str) -> pl.DataFrame:
    return pl.read_csv(DATA / "compositions" / f"{name}.csv", null_values="NA", infer_schema_length=None)


def null_rejections(name: str, runs: int, permutations: int) -> tuple[float, float]:
    """At 5%, by the permutation and the χ² p-value, on data drawn from one fit to all of the design's samples."""
    table, random = composition(name), np.random.default_rng(0)
    alpha = pu.fit_dirichlet(table, min_proportion=0.01).alpha
    rejections = []
    for seed in range(runs):
        drawn = pl.DataFrame(random.dirichlet(alpha, table.height), orient="row").insert_column(0, table.to_series())
        test = pu.dirichlet_test(drawn, permutations=permutations, simulations=0, pairwise=False, seed=seed, threads=1)
        rejections.append((test.p_value <= 0.05, test.p_chi2 <= 0.05))
    permutation, chi2 = np.mean(rejections, axis=0)
    return float(permutation), float(chi2)


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 10_000
    rows = [(name, *null_rejections(name, runs, permutations=199)) for name in DESIGNS]
    print_table(pl.DataFrame(rows, schema=["design", "permutation p ≤ 0.05", "χ² p ≤ 0.05"], orient="row"))
