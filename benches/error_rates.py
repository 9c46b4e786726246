"""False discoveries and null p-values of differential abundance on resampled real studies.

Usage: python benches/error_rates.py [REPEATS] [METHOD]
"""

import itertools
import sys

import polars as pl
import polyurn as pu
from reporting import print_table
from studies import POOLS, SCENARIOS, pool, resample

SIZES = ((3, 3), (10, 10), (5, 15))


def score(pool_name: str, sizes: tuple[int, int], scenario: str, seed: int, method: str) -> dict[str, float | None]:
    """One repeat's false discovery proportion and power at q ≤ 0.1, and its shares of small p-values.

    A bloom or a fall changes every feature's relative abundance, so those are judged by the centred columns.
    """
    suffix = "_centered" if scenario in ("bloom", "30% fall") else ""
    drawn = resample(pool(pool_name), sizes, scenario, seed)
    table = pu.differential_abundance(drawn.study, "group", method=method, seed=seed, progress=False).of_term()
    changed, found = pl.col("feature").is_in(drawn.changed), pl.col(f"q_value{suffix}") <= 0.1
    kinds = {"rare": pl.col("prevalence") <= 0.5, "common": pl.col("prevalence") > 0.5}
    small = {
        f"{kind} p<{level}": (pl.col("p_value") < level).filter(chosen).mean()
        for (kind, chosen), level in itertools.product(kinds.items(), (0.05, 0.01))
    }
    scores = table.select(
        FDP=(~changed).filter(found).mean().fill_null(0),
        power=found.filter(changed).mean(),
        **(small if scenario == "no effect" else {}),
    )
    return scores.row(0, named=True)


def mean_scores(
    pool_name: str, sizes: tuple[int, int], scenario: str, repeats: int, method: str = "poisson_lognormal"
) -> dict[str, float]:
    scores = pl.DataFrame([score(pool_name, sizes, scenario, seed, method) for seed in range(repeats)])
    means = scores.mean().with_columns(scores.select((pl.col("FDP").std() / repeats**0.5).alias("its s.e.")))
    return means.row(0, named=True)


def main(repeats: int = 100, method: str = "poisson_lognormal") -> None:
    rows = []
    for name, sizes, scenario in itertools.product(POOLS, SIZES, SCENARIOS):
        design = {"pool": name, "samples": "{} + {}".format(*sizes), "scenario": scenario}
        rows.append(design | mean_scores(name, sizes, scenario, repeats, method))
        print(rows[-1], file=sys.stderr, flush=True)
    table = pl.DataFrame(rows)
    print_table(table.select("pool", "samples", "scenario", "FDP", "its s.e.", "power"))
    print_table(table.filter(scenario="no effect").select("pool", "samples", "^.* p<.*$"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *sys.argv[2:])
