"""The result of `pu.meta_analysis`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from polyurn.abundance.result import abbreviated
from polyurn.base.errors import InputError, counted, not_among
from polyurn.base.text import aligned
from polyurn.data.ids import positions, take_rows
from polyurn.data.labels import feature_labels
from polyurn.results.result import Result
from polyurn.stats.multiplicity import DISCOVERY

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FEATURES_DRAWN, _FEATURES_LISTED = 15, 8


@dataclass(frozen=True, eq=False, repr=False)
class MetaAnalysis(Result):
    """Each feature's mean effect over the cohorts, and how far they agree.

    Attributes:
        table: One row for each feature and term, the strongest evidence first. `log2_fold_change` is the mean of the
            cohorts' coefficients, with its `std_error`, 95% interval, `p_value` and `q_value`. `tau` is the standard
            deviation of the true effects between cohorts, shrunk across features; `i_squared` and
            `p_value_heterogeneity` are the feature's own, from Cochran's Q. `q_value_leave_one_out` is the greatest
            q-value with any one cohort left out. `cohorts` counts those with an estimate, and `cohorts_up` those with
            a positive one. A feature that fewer than two tested has nulls, and the reason in `note`.
        by_cohort: Each cohort's own estimate of each feature and term, or why it has none. `bias` is what groups of
            unequal size add to it, which the pooling takes off.
        leave_one_out: The pooling again without each cohort in turn.
        cohorts: Each cohort's size, and what it lacks.
        terms: The terms that were pooled, in the formula's order.
        effect: What `log2_fold_change` holds: "log2 fold change", or for presence "log2 odds ratio".
        measure: The effects in words.
        notes: What was assumed or left out.
    """

    _writes_summary = True

    by_cohort: pl.DataFrame
    leave_one_out: pl.DataFrame
    cohorts: pl.DataFrame
    terms: list[str]
    effect: str
    measure: str
    notes: list[str]
    _taxonomy: pl.DataFrame

    def of_term(self, term: str | None = None) -> pl.DataFrame:
        """The pooled features' rows for one term; by default the last, which is usually the one of interest."""
        rows = self._rows(self.table, term)
        return take_rows(rows, rows["p_value"].to_numpy() > 0)

    def labels(self, features: Iterable[str], longest: int = 48) -> list[str]:
        """The features' ids with their names or lowest ranks."""
        places = positions(features, self._taxonomy.to_series().to_list(), "feature")
        return feature_labels(take_rows(self._taxonomy, places), longest)

    def plot(self, *, term: str | None = None, ax: Axes | None = None) -> Figure:
        """A forest plot of the features with the strongest evidence: each pooled effect, beside the cohorts' own."""
        from polyurn.plot.forest import forest_of_features

        top = self.of_term(term).head(_FEATURES_DRAWN)
        own = self._rows(self.by_cohort, term)
        return forest_of_features(top, own, self.labels(top["feature"], 40), self._term(term), self.effect, ax)

    def plot_feature(self, feature: str, *, term: str | None = None, ax: Axes | None = None) -> Figure:
        """The forest plot of one feature: each cohort's estimate with its interval, and the pooled one."""
        from polyurn.plot.forest import forest_of_cohorts

        title = f"{self.labels([feature])[0]}\n{self._term(term)}"
        tables = (self._rows(table, term) for table in (self.table, self.by_cohort))
        pooled, own = (take_rows(rows, rows["feature"].to_numpy() == feature) for rows in tables)
        return forest_of_cohorts(pooled, own, title, self.effect, ax)

    def tables(self) -> dict[str, pl.DataFrame]:
        return {name: getattr(self, name) for name in ("table", "by_cohort", "leave_one_out", "cohorts")}

    def figures(self) -> dict[str, Figure]:
        return {"forest": self.plot()}

    def headline(self) -> str:
        samples = int(self.cohorts["samples"].to_numpy().sum())
        lines = [f"Meta-analysis of {self.cohorts.height} cohorts, {samples:,} samples", f"effects are {self.measure}"]
        return "\n".join([*lines, *map(self._findings, self.terms), *self.notes])

    def summary(self) -> str:
        sizes = [["", "samples", "median depth", "features", "tested"]]
        for name, samples, depth, features, tested, _ in self.cohorts.iter_rows():
            sizes.append([name, f"{samples:,}", f"{depth:,.0f}", f"{features:,}", f"{tested:,}"])
        rows, top = [["", abbreviated(self.effect), "95% interval", "q", "I²", "up in"]], self.of_term()
        top = top.head(_FEATURES_LISTED)
        for label, row in zip(self.labels(top["feature"]), top.iter_rows(named=True), strict=True):
            effect = [f"{row['log2_fold_change']:+.3g}", f"{row['lower']:.3g} to {row['upper']:.3g}"]
            agreement = [f"{row['i_squared']:.0%}", f"{row['cohorts_up']} of {row['cohorts']}"]
            rows.append([label, *effect, f"{row['q_value']:.2g}", *agreement])
        lines = [self.headline()]
        for title, table in (("Cohorts", sizes), (f"Strongest evidence for {self.terms[-1]}", rows)):
            lines += ["", title, *(f"  {line}" for line in aligned(table))]
        return "\n".join(lines)

    def _findings(self, term: str) -> str:
        rows = self.of_term(term)
        found = rows["q_value"].to_numpy() <= DISCOVERY
        up = np.count_nonzero(found & (rows["log2_fold_change"].to_numpy() > 0))
        line = (
            f"{term}: {found.sum():,} at q ≤ {DISCOVERY} ({up:,} up, {found.sum() - up:,} down), among the "
            f"{rows.height:,} of {counted(self._taxonomy.height, 'feature')} that two or more cohorts tested"
        )
        without_one = rows["q_value_leave_one_out"].to_numpy()[found]
        if np.isnan(without_one).all():
            return line
        kept = np.count_nonzero(without_one <= DISCOVERY)
        survivors = f"{kept:,} of the findings" if kept else "none of the findings"
        return f"{line}; {survivors} {'survive' if kept > 1 else 'survives'} every omission of one cohort"

    def _term(self, term: str | None) -> str:
        if term is not None and term not in self.terms:
            raise InputError(not_among(term, self.terms, "a term that was pooled"))
        return self.terms[-1] if term is None else term

    def _rows(self, table: pl.DataFrame, term: str | None) -> pl.DataFrame:
        return take_rows(table, table["term"].to_numpy() == self._term(term))
