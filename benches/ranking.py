"""The resampling benchmark of Jonsson et al. (2017): polyurn's methods and priors beside six other tools.

Usage: python benches/ranking.py [REPEATS]
"""

import itertools
import sys
import warnings

import polars as pl
import polyurn as pu
from peer_methods import PEERS
from reporting import print_table
from studies import POOLS, load, pool

OURS = {
    "default": {},
    'factors="auto"': {"factors": "auto"},
    "negative_binomial": "negative_binomial",
    "linear": "linear",
}
# The paper compares no, common and gene-specific overdispersion at 10 + 10, and no shrinkage with shrinkage at 3 + 3.
PRIORS = {10: ("poisson", "common", "flat"), 3: ("flat", "inverse_gamma")}


def compare(name: str, size: int, repeats: int) -> pl.DataFrame:
    priors = {f'prior="{prior}"': {"prior": prior, "ess": 200} for prior in PRIORS[size]}
    with warnings.catch_warnings(action="ignore", category=pu.ConvergenceWarning):
        return pu.benchmark(pool(name), methods=OURS | priors | PEERS, group_size=size, repeats=repeats).table


def what_factors_take_away() -> None:
    """Two real contrasts: one between whole communities, and one that the host's treatment makes."""
    filters = load("marine_ko").filter_samples(pl.col("size_frac").is_in(["0.2-3", "3-200"]))
    mice = load("mouse_colitis").filter_samples(pl.col("group") != "Hh")
    cases = [("marine_ko", filters, "size_frac", "3-200", "0.2-3"), ("mouse_colitis", mice, "group", "HhaIL10R", "WT")]
    rows = []
    for name, study, factor, level, reference in cases:
        term, options = f"{factor}[{level} vs {reference}]", {"reference": {factor: reference}, "center": True}
        plain, adjusted = (pu.differential_abundance(study, factor, factors=k, **options) for k in (0, "auto"))
        found = [set(fit.of_term(term).filter(pl.col("q_value") <= 0.1)["feature"]) for fit in (plain, adjusted)]
        both = adjusted.of_term(term).drop_nulls("unadjusted")
        rows.append(
            {
                "study": name,
                "term": term,
                "factors": adjusted.factors.width - 1,
                "discoveries": len(found[0]),
                "adjusted": len(found[1]),
                "in both": len(found[0] & found[1]),
                "variance of effects left": both["coefficient"].var() / both["unadjusted"].var(),
            }
        )
    print_table(pl.DataFrame(rows))


def main(repeats: int = 50) -> None:
    columns = {}
    for name, size in itertools.product(POOLS, PRIORS):
        figures = (
            compare(name, size, repeats)
            .filter(overdispersion="all")
            .select("method", "score", "false_discovery_proportion", "power")
        )
        columns[f"{name} {size} + {size}"] = {
            method: "{:.3f} / {:.3f} / {:.3f}".format(*rest) for method, *rest in figures.rows()
        }
        print(columns, file=sys.stderr, flush=True)
    methods = dict.fromkeys(itertools.chain(*columns.values()))
    print_table(
        pl.DataFrame(
            {"method": list(methods), **{title: list(map(cells.get, methods)) for title, cells in columns.items()}}
        )
    )
    what_factors_take_away()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
