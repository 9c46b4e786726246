"""`pu.permanova`: whether communities differ along the terms of a design."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats
from polyurn.base.errors import DesignError, DesignWarning, not_among, warn
from polyurn.base.running import Progress, Seed, Threads, running
from polyurn.base.text import aligned
from polyurn.community.anova import Anova, Dissimilarity, anova, design_of_formula, on_untested_terms, tested_rows
from polyurn.community.depths import distances_and_design
from polyurn.community.distances import Distances, StudyOrDistances
from polyurn.community.options import MetricOrMatrix
from polyurn.community.rarefying import Rarefy
from polyurn.data.ids import take_rows
from polyurn.design import Variable
from polyurn.design.factors import design_among, pairs_of_levels
from polyurn.design.hypotheses import By
from polyurn.design.options import Formula, Unit
from polyurn.design.permutations import Permutations, count_for_pairs, how_tested
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of
from polyurn.stats.multiplicity import holm

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LEVEL = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Permanova(Result):
    """Permutation F tests.

    Attributes:
        table: For each `term`: `df`, `sum_of_squares`, `r2`, `statistic`, `p_value`, what was `permuted`, and
            whether the `test` was by permutations, sign flips or rotations. The last two rows are the residual and the
            total.
        pairwise: On request, the test of each pair of a factor's levels, with Holm's adjustment within the factor.
        null: Each term's permuted statistics, scaled so that the observed one is its F.
    """

    pairwise: pl.DataFrame
    null: dict[str, Floats]
    residual_df: int
    residual_sum_of_squares: float
    _title: str
    _described: tuple[str, ...] = field(default=(), kw_only=True)

    def headline(self) -> str:
        rows = [
            [
                row["term"],
                str(row["df"]),
                f"{row['r2']:.3f}",
                f"{row['statistic']:.4g}",
                f"{row['p_value']:.3g}",
                how_tested(row),
            ]
            for row in tested_rows(self.table)
        ]
        stuck = [
            f"{term}: so few permutations can never give p below {_LEVEL}"
            for term, null in self.null.items()
            if (null >= null.max() * (1 - 1e-9)).mean() > _LEVEL
        ]
        tests = aligned([["", "df", "R²", "F", "p", "tested by"], *rows])
        return "\n  ".join([self._title, *tests, *on_untested_terms(self.table), *stuck])

    def summary(self) -> str:
        rows = [
            [row["term"], *(f"{row[name]:.3g}" for name in ("statistic", "p_value", "p_adjusted"))]
            for row in self.pairwise.rows(named=True)
        ]
        pairs = ["", *aligned([["Pairs", "F", "p", "adjusted p"], *rows])] if rows else []
        return "\n".join([self.headline(), *pairs, *(["", *self._described] if self._described else [])])

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, "pairwise": self.pairwise}

    def plot(self, *, term: str | None = None, ax: Axes | None = None) -> Figure:
        """A term's permuted statistics with the observed one; by default the last term's."""
        from polyurn.plot.permutations import null_distribution

        terms = list(self.null)
        if (term := term or terms[-1]) not in terms:
            raise DesignError(not_among(term, terms, "a term of the test"))
        row = tested_rows(self.table)[terms.index(term)]
        return null_distribution(self.null[term], row["statistic"], row["p_value"], f"F of {term}", ax)


@analysis
def permanova(
    data: StudyOrDistances,
    formula: Formula,
    *,
    by: By = "margin",
    unit: Unit = None,
    pairwise: bool = False,
    permutations: Permutations = 9999,
    metric: MetricOrMatrix = None,
    rarefy: Rarefy = None,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> Permanova:
    """Test whether communities differ along each term of a formula (PERMANOVA, Anderson 2001).

    F is a term's mean square over the residual one, where the sums of squares are those of a multivariate regression
    on the principal coordinates. A difference in dispersion can also give a small p-value, which the dispersion test
    tells apart.

    Args:
        formula: The design, such as "~ batch + group".
        by: "margin" adjusts each term for all that do not contain it; "terms" only for those before it.
        unit: The column of subjects, pairs or cages, or several. Each term is judged against the outermost units that
            it allows.
        pairwise: Whether to compare each pair of levels of the factors too.

    >>> import polyurn as pu
    >>> pu.permanova(pu.example(), "~ batch + group").table["term"].to_list()
    ['batch', 'group', 'Residual', 'Total']
    """
    with running(seed, threads, progress) as run:
        design_of = design_of_formula(formula, unit)
        distances, design = distances_and_design(data, design_of, metric, rarefy, permutations, run)
        found = anova(Dissimilarity.of(distances.to_numpy(), run), design, distances.samples, by, permutations, run)

        def among(chosen: np.ndarray) -> Anova:
            response = Dissimilarity.of(distances.to_numpy()[np.ix_(chosen, chosen)], run)
            samples = take_rows(distances.samples, chosen)
            return anova(response, design_among(design, chosen), samples, by, count_for_pairs(permutations), run)

        factors = [term.variables[0] for term in design.terms if len(term.variables) == 1]
        pairs = pairwise_tests(factors if pairwise else [], among)
    title = f"PERMANOVA of {distances.describe()}"
    fields = result_fields("permanova", found, distances)
    return Permanova(**fields, pairwise=pairs, _title=title, _described=tuple(design.describe(overall=True)))


def result_fields(name: str, found: Anova, distances: Distances) -> dict[str, Any]:
    """What a `Permanova` takes from its test."""
    return {
        "table": found.table,
        "settings": settings_of(name, permutations=max(map(len, found.null.values())), **distances._as_settings()),
        "null": found.null,
        "residual_df": found.residual_df,
        "residual_sum_of_squares": found.residual_sum_of_squares,
    }


def pairwise_tests(factors: list[Variable], among: Callable[[np.ndarray], Anova]) -> pl.DataFrame:
    """Each pair of levels is tested on its own samples, under the same formula."""
    rows = []
    for factor in factors:
        tests = {}
        for name, chosen in pairs_of_levels(factor):
            if factor.name in (tested := {row["term"]: row for row in tested_rows(among(chosen).table)}):
                tests[name] = tested[factor.name]
            else:
                warn(f"{name} is left out: other terms already tell its samples apart.", DesignWarning)
        for (name, row), adjusted in zip(tests.items(), holm([row["p_value"] for row in tests.values()]), strict=True):
            rows.append((name, row["r2"], row["statistic"], row["p_value"], adjusted, row["permuted"], row["test"]))
    numbers = dict.fromkeys(["r2", "statistic", "p_value", "p_adjusted"], pl.Float64)
    return pl.DataFrame(
        rows, schema={"term": pl.String, **numbers, "permuted": pl.String, "test": pl.String}, orient="row"
    )
