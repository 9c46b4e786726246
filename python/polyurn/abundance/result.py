"""The result of `pu.differential_abundance`."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import polars as pl

from polyurn.abundance.design_notes import design_lines, design_section, inestimable_lines, unit_lines
from polyurn.abundance.draws import Draws
from polyurn.abundance.estimates import Estimates
from polyurn.abundance.method import Fit, Method
from polyurn.abundance.problem import Hypotheses, Problem
from polyurn.abundance.tables import INESTIMABLE, effects_table, overall_table
from polyurn.abundance.typical import shift_sentence
from polyurn.base.arrays import Floats
from polyurn.base.errors import DesignError, InputError, check_choice, check_number, counted, listing, not_among
from polyurn.base.running import Progress, Threads, running
from polyurn.base.text import aligned
from polyurn.data.ids import positions, rows_for, take_rows, wide_frame
from polyurn.data.labels import feature_labels
from polyurn.data.study import Study
from polyurn.design.options import Contrasts, Formula
from polyurn.prepare.normalization import measure_of
from polyurn.results.result import Result
from polyurn.stats.multiplicity import DISCOVERY

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_TERMS_SHOWN = 12
_TOP_FEATURES = 6


@dataclass(frozen=True, eq=False, repr=False)
class DifferentialAbundance(Result):
    """Each feature's fold changes, with intervals and q-values.

    Attributes:
        table: One row for each feature and term, the strongest evidence first. `log2_fold_change` is the change that
            the reads can show, with its `std_error` and 95% interval, and `coefficient` the model's own value.
            `p_value` is twice the posterior probability of the less likely sign, and `q_value` its Benjamini-Hochberg
            adjustment within the term. The columns `*_centered` answer the same against the typical feature. An
            untested feature has nulls, and the reason in `note`.
        overall: For each term of several coefficients, such as a factor of three levels, the test that
            a feature differs along it at all.
        hyperparameters: The posterior of the parameters of the prior that the features share.
    """

    _writes_summary = True

    overall: pl.DataFrame
    hyperparameters: pl.DataFrame
    _problem: Problem
    _contrasts: dict[str, Floats]
    _fit: Fit

    @classmethod
    def of(
        cls, problem: Problem, hypotheses: Hypotheses, fit: Fit, estimates: Estimates, settings: dict[str, Any]
    ) -> Self:
        table = effects_table(problem, hypotheses, estimates, fit.method.effect)
        overall = overall_table(problem, hypotheses, estimates)
        return cls(table, settings, overall, fit.hyperparameters(), problem, dict(hypotheses.contrasts), fit)

    @property
    def method(self) -> Method:
        """The method with its options. Its `description` names the model in words."""
        return self._fit.method

    @property
    def effect(self) -> str:
        """What `log2_fold_change` holds: "log2 fold change", or for presence "log2 odds ratio"."""
        return self.method.effect

    @property
    def measure(self) -> str:
        """The effects in words, such as "log2 fold changes in relative abundance"."""
        subject = "of being present"
        if self.method.models_abundance:
            subject = f"in {measure_of(self.settings['normalization'])}"
        return f"{self.effect}s {subject}" + (", against the typical feature" if self._problem.center else "")

    @property
    def study(self) -> Study:
        return self._problem.study

    @property
    def terms(self) -> list[str]:
        """The terms of `table` that could be estimated, in the formula's order."""
        return list(self._contrasts)

    @property
    def factors(self) -> pl.DataFrame:
        """Each sample's scores on the latent factors that were adjusted for, as far as the design leaves them."""
        scores = self._fit.factor_scores()
        if scores is None:
            scores = np.empty((self.study.shape[1], 0))
        return wide_frame(self.study.sample_ids, [f"factor_{k + 1}" for k in range(scores.shape[1])], scores, "sample")

    @property
    def shifts(self) -> dict[str, float]:
        """For each term, the log2 change in the typical feature's relative abundance."""
        slopes = self._problem.size_slopes + self._problem.basis @ self._fit.shift.mean
        return {term: float(weights @ slopes) / math.log(2) for term, weights in self._contrasts.items()}

    @functools.cached_property
    def shift_notes(self) -> dict[str, str]:
        """For each term along which the typical feature moved, a sentence on that and on the findings beyond it."""
        notes = {}
        for term, weights in self._contrasts.items():
            rows = self.of_term(term)
            found = rows["q_value"].to_numpy() <= DISCOVERY
            notes[term] = shift_sentence(self._problem, self._fit, weights, rows, found, DISCOVERY)
        return {term: sentence for term, sentence in notes.items() if sentence}

    @functools.cached_property
    def dependence_notes(self) -> list[str]:
        """With `unit=`, what each term was judged against, where that is more than one random intercept."""
        return self._fit.notes(self._problem)

    @property
    def sample_sizes(self) -> Floats:
        """Each sample's size factor, with any centring, at geometric mean 1."""
        problem = self._problem
        offsets = np.log(problem.sizes) + (problem.matrix @ self._fit.shift.mean if problem.center else 0)
        return np.asarray(np.exp(offsets - offsets.mean()))

    def contrast(
        self,
        factor: str | Mapping[str, float],
        level: object = None,
        versus: object = None,
        *,
        threads: Threads = None,
        progress: Progress = True,
    ) -> pl.DataFrame:
        """A table like `table` for one level of a factor against another, or for a weighted sum of terms.

        The default method makes its draws again from the same seed, which takes about as long as the fit.

        >>> import polyurn as pu
        >>> fit = pu.differential_abundance(pu.example(), "group")
        >>> fit.contrast("group", "control", "treated")["term"][0]
        'group[control vs treated]'
        """
        design = self._problem.design
        name, weights = (
            design.weighted_contrast(factor)
            if isinstance(factor, Mapping)
            else design.level_contrast(factor, level, versus)
        )
        if not design.can_estimate(weights):
            raise DesignError(f"{name} {INESTIMABLE}.")
        hypotheses = Hypotheses(self._problem.basis, {name: weights})
        with running(threads=threads, progress=progress) as run:
            estimates = self._fit.test(self._problem, hypotheses, run)
        return effects_table(self._problem, hypotheses, estimates, self.effect)

    def draws(
        self,
        features: str | Iterable[str] | None = None,
        *,
        per_chain: int = 100,
        threads: Threads = None,
        progress: Progress = True,
    ) -> Draws:
        """Posterior draws from 16 chains for the given features, or for all that were tested."""
        check_number("per_chain", per_chain, 4, 1e6, whole=True)
        problem, ids = self._problem, self.study.feature_ids
        chosen = np.flatnonzero(problem.tested) if features is None else positions(features, ids, "feature")
        if untested := [feature for feature in chosen if not problem.tested[feature]]:
            names = listing(ids[feature] for feature in untested)
            raise InputError(f"There are no draws of {names}: {problem.untested[untested[0]]}.")
        rows = Hypotheses(problem.basis, self._contrasts).contrast_rows
        with running(threads=threads, progress=progress) as run:
            values = self._fit.draws(problem, rows, np.cumsum(problem.tested)[chosen] - 1, per_chain, run)
        drawn, coefficients = [ids[feature] for feature in chosen], values[..., :-1] / np.float32(math.log(2))
        return Draws(drawn, self.terms, self._as_fold_changes(coefficients, drawn), values[..., -1], coefficients)

    def _as_fold_changes(self, coefficients: np.ndarray, features: list[str]) -> np.ndarray:
        """Widens the draws for unequal variances, and takes the fraction of them that the table's fold change is."""
        rows = [rows_for(features, self.of_term(term)) for term in self.terms]
        change, coefficient, ratio = (
            np.column_stack([own[name].to_numpy() for own in rows]).astype(np.float32)
            for name in ("log2_fold_change", "coefficient", "variance_ratio")
        )
        scale = np.sqrt(np.nan_to_num(ratio, nan=1)) * change / coefficient
        return np.asarray(change + (coefficients - coefficient) * scale)

    def of_term(self, term: str | None = None) -> pl.DataFrame:
        """The tested features' rows for one term; by default the last, which is usually the one of interest."""
        term = self.terms[-1] if term is None else term
        if term not in self._contrasts:
            raise InputError(not_among(term, self.terms, "a term of the fit"))
        return take_rows(self.table, (self.table["term"].to_numpy() == term) & (self.table["p_value"].to_numpy() > 0))

    def labels(self, features: Iterable[str], longest: int = 48) -> list[str]:
        """The features' ids with their names or lowest ranks."""
        return feature_labels(
            take_rows(self.study.taxonomy, positions(features, self.study.feature_ids, "feature")), longest
        )

    def plot(
        self, kind: Literal["volcano", "ma"] = "volcano", *, term: str | None = None, ax: Axes | None = None
    ) -> Figure:
        """Evidence (volcano) or abundance (MA) against fold change: one panel a term, or only `term`."""
        from polyurn.plot.abundance import ma_plots, volcanoes

        check_choice("kind", kind, ["volcano", "ma"])
        terms = self.terms[-_MOST_TERMS_SHOWN:] if term is None and ax is None else [term or self.terms[-1]]
        rows = {one: self.of_term(one) for one in terms}
        if kind == "ma":
            return ma_plots(rows, self.effect, "mean count" if self.study.is_counts else "mean value", ax)
        return volcanoes(rows, self.effect, lambda features: self.labels(features, 32), ax)

    def plot_feature(self, feature: str, *, by: str | None = None, ax: Axes | None = None) -> Figure:
        """One feature's size-corrected counts against a variable of the formula; by default the last."""
        from polyurn.plot.abundance import single_feature

        variables = {one.name: one for one in self._problem.design.variables}
        if by is None:
            by = list(variables)[-1]
        elif by not in variables and f"I({by})" in variables:
            by = f"I({by})"
        if by not in variables:
            raise InputError(not_among(by, variables, "a variable of the formula"))
        counts = self.study.to_sparse()[positions(feature, self.study.feature_ids, "feature")].toarray()[0]
        title = "\n".join([*self.labels([feature], 40), *self._findings_of(feature, by)[:1]])
        return single_feature(counts / self.sample_sizes, self.study.is_counts, variables[by], title, ax)

    def _findings_of(self, feature: str, variable: str) -> list[str]:
        from polyurn.plot.style import typeset

        rows = take_rows(self.table, self.table["feature"].to_numpy() == feature)
        findings = []
        for term, change, q in zip(rows["term"], rows["log2_fold_change"], rows["q_value"], strict=True):
            if term.startswith(variable) and q is not None:
                contrast = term.removeprefix(variable).strip("[]") or "slope"
                findings.append(f"{contrast}: {typeset(abbreviated(self.effect))} {change:+.2g}, q\xa0=\xa0{q:.2g}")
        return findings

    def tables(self) -> dict[str, pl.DataFrame]:
        tables = {"table": self.table, "overall": self.overall, "hyperparameters": self.hyperparameters}
        return tables | ({"factors": self.factors} if self.factors.width > 1 else {})

    def figures(self) -> dict[str, Figure]:
        return {"volcano": self.plot("volcano"), "ma": self.plot("ma"), "top_features": self._plot_top_features()}

    def _plot_top_features(self) -> Figure:
        """Those with the strongest evidence for the formula's last term."""
        from polyurn.plot.style import panels

        design = self._problem.design
        names = [design.names[column] for column in design.terms[-1].columns]
        last = np.isin(self.table["term"].to_numpy(), [name for name in names if name in self.terms] or self.terms[-1:])
        ranked = self.table["feature"].to_numpy()[last & (self.table["p_value"].to_numpy() > 0)]
        features = list(dict.fromkeys(ranked))[:_TOP_FEATURES]
        figure, axes = panels(len(features), size=(3.8, 3.4))
        for feature, panel in zip(features, axes, strict=True):
            self.plot_feature(feature, ax=panel)
        return figure

    def headline(self) -> str:
        tested, (features, samples) = int(self._problem.tested.sum()), self.study.shape
        lines = [f"Differential abundance: {tested:,} of {counted(features, 'feature')} tested in {samples:,} samples"]
        if self.settings.get("factors"):
            lines.append(f"adjusted for {counted(self.factors.width - 1, 'latent factor')}")
        lines += unit_lines(self._problem.design, self.dependence_notes)
        lines.append(f"effects are {self.measure}")
        discovered, changes = _discovered(self.table), self.table["log2_fold_change"].to_numpy()
        for term in self.terms[-_MOST_TERMS_SHOWN:]:
            found = changes[discovered == term]
            lines.append(
                f"{term}: {len(found):,} at q ≤ {DISCOVERY} ({(found > 0).sum():,} up, {(found < 0).sum():,} down)"
            )
            if term in self.shift_notes:
                lines.append(f"  {self.shift_notes[term]}")
        if len(self.terms) > _MOST_TERMS_SHOWN:
            lines.append(f"and {counted(len(self.terms) - _MOST_TERMS_SHOWN, 'earlier term')}")
        lines += inestimable_lines(self._problem.design.inestimable)
        overall = Counter(_discovered(self.overall))
        for term in sorted(set(self.overall["term"].to_list())):
            lines.append(f"{term}, overall: {overall[term]:,} at q ≤ {DISCOVERY}")
        return "\n".join(lines).rstrip()

    def summary(self) -> str:
        lines = [self.headline(), *design_section(design_lines(self._problem))]
        for term in self.terms[:-4:-1]:
            top = self.of_term(term).head(8)
            rows = [["", abbreviated(self.effect), "95% interval", "q"]]
            numbers = top.select("log2_fold_change", "lower", "upper", "q_value").iter_rows()
            for label, (change, lower, upper, q) in zip(self.labels(top["feature"]), numbers, strict=True):
                rows.append([label, f"{change:+.3g}", _interval_in_words(change, lower, upper), f"{q:.2g}"])
            lines += ["", f"Strongest evidence for {term}", *(f"  {line}" for line in aligned(rows))]
        ess, r_hat = self.table["ess"].drop_nulls().to_numpy(), self.table["r_hat"].drop_nulls().to_numpy()
        lines.append("")
        if len(ess):
            lines.append(
                f"Chains: median ESS {np.median(ess):,.0f}, least {ess.min():,.0f}; largest R-hat {r_hat.max():.3f}"
            )
        reasons = Counter(self._problem.untested[~self._problem.tested])
        lines += [f"{counted(count, 'feature')} {reason}" for reason, count in reasons.items()]
        return "\n".join(lines)


def _interval_in_words(change: float, lower: float, upper: float) -> str:
    """A change that is as large as the reads can show has no known far end."""
    if change == lower:
        return f"below {upper:.3g}"
    return f"above {lower:.3g}" if change == upper else f"{lower:.3g} to {upper:.3g}"


def abbreviated(effect: str) -> str:
    return effect.replace("fold change", "FC")


def problem_settings(formula: Formula, problem: Problem, contrasts: Contrasts = ()) -> dict[str, Any]:
    """The settings that follow from the study: the reference levels, and whether the main answer is centred."""
    return {
        "formula": formula if isinstance(formula, str) else list(formula),
        "reference": {one.name: one.levels[0] for one in problem.design.variables if one.levels},
        "contrasts": [list(contrast) for contrast in contrasts],
        "center": problem.center,
    }


def _discovered(table: pl.DataFrame) -> np.ndarray:
    """Each row's term if the row is a discovery, and otherwise nothing."""
    return np.where(table["q_value"].to_numpy() <= DISCOVERY, table["term"].to_numpy(), "")
