"""How often PERMANOVA rejects when labels are dealt at random to the whole subjects of a longitudinal study.

Usage: python benches/community_calibration.py [RUNS]
"""

import sys

import numpy as np
import polars as pl
import polyurn as pu
from reporting import print_table
from studies import load


def subject_rejections(runs: int, permutations: int) -> tuple[float, float]:
    """At 5%, with `unit=` and without."""
    distances = pu.distance(load("vaginal_preterm").filter_samples(min_depth=1))
    subjects = np.unique(distances.samples["SubjectID"].to_numpy(), return_inverse=True)[1]
    random, rejections = np.random.default_rng(0), []
    for seed in range(runs):
        label = random.permutation(subjects.max() + 1)[subjects] < 7
        dealt = pu.Distances(distances.to_numpy(), samples=distances.samples.with_columns(label=label))
        tests = (
            pu.permanova(dealt, "label", unit=unit, permutations=permutations, seed=seed)
            for unit in ("SubjectID", None)
        )
        rejections.append([test.table["p_value"][0] <= 0.05 for test in tests])
    aware, naive = np.mean(rejections, axis=0)
    return float(aware), float(naive)


if __name__ == "__main__":
    rates = subject_rejections(int(sys.argv[1]) if sys.argv[1:] else 500, 199)
    print_table(pl.DataFrame({"shuffle": ["whole subjects (unit=)", "samples"], "p ≤ 0.05": rates}))
