"""The speed of the Dirichlet analyses beside PyPI's dirichlet and R's DirichletMultinomial.

Usage: python benches/compositions.py
"""

import subprocess
import sys
from collections.abc import Callable

import dirichlet
import numpy as np
import polars as pl
import polyurn as pu
from dirichlet_calibration import composition
from reporting import best_time, print_table, run_r
from studies import DATA, load

PERMUTATIONS = 5000
PEER_PERMUTATIONS = 10


def peer_seconds(table: pl.DataFrame, method: str) -> float:
    """For all the permutations, scaled up from a few. The peer gets the classes already pooled."""
    shares, labels = pu.fit_dirichlet(table, min_proportion=0.01)._classes.shares, table.to_series().to_numpy()
    random = np.random.default_rng(0)

    def permute() -> None:
        for _ in range(PEER_PERMUTATIONS):
            shuffled = random.permutation(labels)
            for group in (shares[shuffled == label] for label in set(labels)):
                dirichlet.loglikelihood(group, dirichlet.mle(group, method=method))

    return best_time(permute, 1) * PERMUTATIONS / PEER_PERMUTATIONS


def main() -> None:
    soil, sheep, twins = composition("soil_bac"), composition("sheep_bac"), load("twins")
    ours = best_time(lambda: pu.dirichlet_test(soil, permutations=PERMUTATIONS, simulations=0, pairwise=False))
    theirs = min(peer_seconds(soil, method) for method in ("meanprecision", "fixedpoint"))
    rows = [("5,000 permutations of soil_bac", ours, "dirichlet", theirs, theirs / ours)]

    ours = best_time(lambda: pu.dirichlet_mixture(twins, range(1, 8)))
    theirs, *evidence = run_r("dirichlet_multinomial.R", DATA / "twins" / "counts.tsv.gz")
    rows.append(("mixtures of 1 to 7 components, twins", ours, "DirichletMultinomial", theirs, theirs / ours))
    print_table(pl.DataFrame(rows, schema=["job", "polyurn, s", "peer", "peer, s", "ratio"], orient="row"))
    print_table(pu.dirichlet_mixture(twins, range(1, 8)).table.select("components", "laplace", R=pl.Series(evidence)))

    command = [sys.executable, "-m", "polyurn", "dirichlet-test", DATA / "compositions" / "soil_bac.csv"]
    jobs: dict[str, Callable[[], object]] = {
        "test with fit, pairs and drivers, soil_bac": lambda: pu.dirichlet_test(soil),
        "the same from the command line": lambda: subprocess.run(command, check=True, capture_output=True),
        "test and power search, sheep_bac": lambda: (pu.dirichlet_test(sheep), pu.dirichlet_power(sheep)),
        "test of counts, twins (130 × 278)": lambda: pu.dirichlet_test(twins),
        "test of counts, hmp_gingival (10,759 × 76)": lambda: pu.dirichlet_test(
            load("hmp_gingival"), "HMP_BODY_SUBSITE"
        ),
    }
    print_table(pl.DataFrame({"default call": list(jobs), "seconds": [best_time(job) for job in jobs.values()]}))


if __name__ == "__main__":
    main()
