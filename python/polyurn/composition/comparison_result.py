"""The result of `pu.dirichlet_test`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import polars as pl

from polyurn.base.arrays import Floats
from polyurn.base.errors import check_choice, listing
from polyurn.base.text import aligned, shortened
from polyurn.composition.classes import Classes
from polyurn.data.ids import ids_where
from polyurn.data.labels import feature_labels
from polyurn.data.study import Study
from polyurn.design import Variable
from polyurn.design.permutations import how_tested
from polyurn.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LEVEL = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class DirichletTest(Result):
    """Whether the composition differs between groups.

    Attributes:
        table: One row, whose main columns are attributes too.
        drivers: One row for each class, the clearest difference first. `p_adjusted` holds the chance of naming any
            class wrongly.
        pairwise: For three or more groups, the test of each pair, with Holm's adjustment.
        pooled: The classes that were pooled or dropped, or whose zeros were replaced.
        null: The statistic of each permutation. Those of sign flips are scaled so that the observed one is D.
        thinned: For each group that was sequenced more deeply than the others, the fraction of its reads that was kept.
    """

    drivers: pl.DataFrame
    pairwise: pl.DataFrame
    pooled: pl.DataFrame
    null: Floats
    thinned: dict[str, float]
    _study: Study
    _classes: Classes
    _groups: Variable

    @property
    def statistic(self) -> float:
        """Twice the log of the likelihood ratio."""
        return float(self.table["statistic"][0])

    @property
    def df(self) -> int:
        return int(self.table["df"][0])

    @property
    def p_value(self) -> float:
        """The permutation p-value: the one to report."""
        return float(self.table["p_value"][0])

    @property
    def p_chi2(self) -> float:
        """The χ² p-value, which is far too small unless the groups are large."""
        return float(self.table["p_chi2"][0])

    @property
    def p_fit(self) -> float | None:
        """Small if the samples do not follow one distribution in each group. `p_value` is valid even so."""
        return self.table["p_fit"].to_list()[0]  # type: ignore[no-any-return]

    @property
    def p_fit_paper(self) -> float | None:
        """The paper's test of fit, which stays near one half whatever the data."""
        return self.table["p_fit_paper"].to_list()[0]  # type: ignore[no-any-return]

    @property
    def categories(self) -> list[str]:
        """The classes that were tested, after pooling."""
        return list(self._classes.names)

    def headline(self) -> str:
        row = self.table.row(0, named=True)
        finding = "differs" if self.p_value <= LEVEL else "does not clearly differ"
        permutations = f"all {how_tested(row)}" if row["exact"] else how_tested(row)
        lines = [
            f"The composition {finding} by {row['term']}: p = {self.p_value:.3g} ({permutations})",
            f"D = {self.statistic:.4g} on {self.df:,} degrees of freedom",
            self._classes.describe(),
        ]
        if self.thinned:
            kept = ", ".join(f"{level} to {ratio:.0%}" for level, ratio in self.thinned.items())
            lines.append(f"The groups differ in depth, so reads were thinned: {kept}")
        if row["exact"] and 1 / row["permutations"] > LEVEL:
            lines.append(f"So few samples can give no p-value below {1 / row['permutations']:.3g}.")
        if named := ids_where(self.drivers, self.drivers["p_adjusted"].to_numpy() <= LEVEL):
            lines.append(f"Classes that differ (adjusted p ≤ {LEVEL}): {listing(named)}")
        return "\n  ".join(lines)

    def summary(self) -> str:
        lines = [self.headline(), f"  χ² p = {self.p_chi2:.3g}, which is not valid for small groups"]
        if self.p_fit is not None:
            verdict = "poor, though the permutation p-value holds" if self.p_fit <= LEVEL else "no evidence against it"
            lines.append(f"  Fit of the model: p = {self.p_fit:.3g}, {verdict}")
        top = self.drivers.head(10)
        names = feature_labels(top[:, : self._study.taxonomy.width], 40)
        rows = [["Classes", "highest in", "lowest in", "log2 FC", "adjusted p"]]
        for name, (high, low, change, p) in zip(
            names, top.select("highest", "lowest", "log2_fold_change", "p_adjusted").rows(), strict=True
        ):
            rows.append([name, shortened(high, 20), shortened(low, 20), f"{change:.2f}", f"{p:.3g}"])
        lines += ["", *aligned(rows)]
        if self.pairwise.height:
            pairs = self.pairwise.sort("p_value", "statistic", descending=[False, True]).head(10)
            rows = [[term, f"{d:.4g}", f"{p:.3g}", f"{adjusted:.3g}"] for term, d, p, adjusted, _ in pairs.rows()]
            lines += [
                "",
                *aligned([[f"Pairs ({pairs.height} of {self.pairwise.height})", "D", "p", "adjusted p"], *rows]),
            ]
        return "\n".join([*lines, "", *self.settings.get("described", [])]).rstrip()

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, "drivers": self.drivers, "pairwise": self.pairwise, "pooled": self.pooled}

    def figures(self) -> dict[str, Figure]:
        return {"composition": self.plot("composition"), "null": self.plot("null")}

    def plot(self, kind: Literal["composition", "null"] = "composition", *, ax: Axes | None = None) -> Figure:
        """Each sample's stacked composition by group, or the permutations' statistics with the observed one."""
        from polyurn.plot.composition import stacked
        from polyurn.plot.permutations import null_distribution

        check_choice("kind", kind, ["composition", "null"])
        if kind == "null":
            return null_distribution(self.null, self.statistic, self.p_value, "likelihood ratio D", ax, self.df)
        classes, groups = self._classes, self._groups
        return stacked(
            classes.proportions, classes.names, self._study.taxonomy, groups.codes, groups.levels, groups.name, ax
        )
