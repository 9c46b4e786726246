"""Shaw et al., DirtyGenes: does the composition of resistance genes or phyla change with soil or season?"""

from collections.abc import Iterator
from pathlib import Path

import polars as pl
import polyurn as pu
from comparing import Comparison, run

# The paper's p-values by χ², by permutation and of its test of fit.
PUBLISHED = {
    "soil_arg": ("1.03e-125", "< 0.0002", "0.55"),
    "soil_bac": ("1.32e-19", "0.0266", "0.479"),
    "sheep_arg": ("0.057", "0.586", "0.484"),
    "sheep_bac": ("0.597", "0.898", "0.511"),
}


def compare(data: Path, quick: bool) -> Iterator[Comparison]:
    tables = {name: pl.read_csv(data / "compositions" / f"{name}.csv", null_values="NA") for name in PUBLISHED}
    effort = {"permutations": 5000, "simulations": 500 if quick else 10_000, "pairwise": False}
    # "floor" is the rule for zeros in the authors' program.
    tests = {name: pu.dirichlet_test(table, zeros="floor", **effort) for name, table in tables.items()}
    defaults = {name: pu.dirichlet_test(table, pairwise=False, simulations=0) for name, table in tables.items()}

    yield Comparison(
        "The likelihood-ratio test, by χ²",
        [(f"{name}: χ² p", PUBLISHED[name][0], f"{test.p_chi2:.3g}") for name, test in tests.items()],
        ["Nothing here is random, so only rounding can differ. Groups this small make these p-values far too low."],
    )
    yield Comparison(
        "The same test, by 5,000 permutations",
        [(f"{name}: permutation p", PUBLISHED[name][1], f"{test.p_value:.3g}") for name, test in tests.items()]
        + [(f"{name}: with our defaults", PUBLISHED[name][1], f"{one.p_value:.3g}") for name, one in defaults.items()],
        [
            "Both sides draw permutations at random, with a standard error of up to 0.007. We count the observed "
            "labelling among them, so our p is never below 1 in 5,001.",
            "The authors pool every class that has a zero. Our default keeps such classes and replaces the zeros, so "
            "it tests more of the composition and its p-value is another one.",
        ],
    )
    yield Comparison(
        "Does the Dirichlet fit?",
        [(f"{name}: the paper's test", PUBLISHED[name][2], f"{test.p_fit_paper:.3g}") for name, test in tests.items()]
        + [(f"{name}: our test", "-", f"{test.p_fit:.3g}") for name, test in tests.items()],
        [
            "The paper's statistic is the likelihood, which a fit matches by construction: its p-value is near 0.5 "
            "for any data, and differs from ours by simulation.",
            "Our test looks at each class's margin and at the correlations between classes, and so can reject. The "
            "tiny value that stands for zero in soil_arg and sheep_bac may itself spoil their fit. The permutation "
            "p-values above are valid either way.",
        ],
    )
    yield power(tables, 100 if quick else 500)


def power(tables: dict[str, pl.DataFrame], simulations: int) -> Comparison:
    def as_fitted(name: str, zeros: str, sizes: list[int] | None = None) -> pu.DirichletPower:
        """The paper takes the pilot's fits as the truth."""
        alphas = pu.dirichlet_power(tables[name], zeros=zeros).alphas
        return pu.dirichlet_power(alphas=alphas, sizes=sizes, simulations=simulations)

    genes, phyla = as_fitted("sheep_arg", "floor", [3, 4, 8]), as_fitted("sheep_bac", "floor", [8])
    needed = {rule: as_fitted("sheep_bac", rule).size for rule in ("floor", "drop", "replace")}
    return Comparison(
        "How many sheep would a follow-up need?",
        [
            *(
                (f"sheep_arg: power with {size} a season", "very high", f"{chance:.2f}")
                for size, chance in genes.table.select("size", "power").rows()
            ),
            ("sheep_bac: power with 8 a season", "> 0.8", f"{phyla.table['power'][0]:.2f}"),
            *((f"sheep_bac: sheep for 0.8, zeros={rule}", "8", str(size)) for rule, size in needed.items()),
        ],
        [
            "The paper's text points to the power of the χ² test, which at these sizes rejects true nulls far more "
            "often than 5%. Ours is that of the permutation test, which the follow-up would have to report.",
            "These figures take the pilot's fits as the truth, as the paper does. Given the pilot itself, "
            "dirichlet_power allows for its noise, and gives no size where the pilot cannot exclude no effect.",
            "The rule for zeros decides which phyla are compared: floor is the authors' program, drop is their text, "
            "and replace is our default.",
        ],
    )


if __name__ == "__main__":
    run(compare, __doc__, [f"compositions/{name}.csv" for name in PUBLISHED])
