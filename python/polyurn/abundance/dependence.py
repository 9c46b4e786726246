"""Design effects: how much noisier an estimate is than a method's own model of the units says (Rao and Scott 1981).

A method fits at most one random intercept. But cages hold mice, and subjects differ in their slopes. So a linear model
with the method's own structure is fitted to each feature's log abundances or presences, and a test's variance is
multiplied by that of the linear estimate under the real structure, over that under the method's:

    ρ = a cluster-robust variance / the model's variance,

which is shrunk across the features. The clusters are the outermost units that the hypothesis must be judged against.
Outer units that are too few to be clusters add their excess over 1, for the fraction of the variance that they speak
for. Inside the series of too few units, ρ allows for serial correlation instead.

Where the formula writes its random terms out, the numerator is the variance that their REML fit gives. So it is for
crossed units, which leave no clusters independent, and each kind then adds by how much its units differ in the effect.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from polyurn.abundance.problem import Problem
from polyurn.abundance.series import series_model
from polyurn.abundance.strata import Strata, df_between_units
from polyurn.abundance.unequal_variance import influences_on, lies_between_units
from polyurn.base.arrays import Floats, Indices, means_by, sums_by
from polyurn.design import Design, RandomTerm
from polyurn.design.hypotheses import basis, outside
from polyurn.design.time_order import time_order
from polyurn.stats.mixed_model import MOST_PRIOR_DF, MixedModel
from polyurn.stats.reml import Grouping, RemlFit
from polyurn.stats.sandwich import WorkingModel
from polyurn.stats.serial import serial_variance
from polyurn.stats.shrinkage import trend_basis, variance_prior

# Each feature's λ is rounded to one of these, so that many features share their weights.
_VARIANCE_RATIOS = np.array([0.03, 0.15, 0.6, 2.5, 10])


class DesignEffect(NamedTuple):
    """For each feature: the factor ρ, and its degrees of freedom.

    `sphericity` is the ε by which unequal ρ among several contrasts lower those of an F test (Huynh and Feldt 1976).
    """

    factor: Floats
    df: Floats
    sphericity: Floats

    def plus(self, other: "DesignEffect", excess: Floats, rest: Floats) -> "DesignEffect":
        """With an `excess`, which is the amount by which the `other` effect exceeds the `rest` of it.

        The degrees of freedom of the sum are Satterthwaite's.
        """
        total = self.factor + excess
        df = total**2 / (self.factor**2 / self.df + (excess + rest * (excess > 0)) ** 2 / other.df)
        return DesignEffect(total, np.minimum(df, self.df), np.minimum(self.sphericity, other.sphericity))


@dataclass(frozen=True, eq=False)
class Dependence:
    """A linear model with one random intercept, as the method's stand-in.

    Attributes:
        has_intercepts: Whether the method fits that intercept too. If not, it takes the samples to be independent.
        bins: Each feature's place in `_VARIANCE_RATIOS`.
        residuals: Features × samples, from the estimates that the method makes.
        order: Sorts the samples by unit and time.
        written_out: The model with every random term written out, where they are crossed or the formula has them.
    """

    model: MixedModel
    has_intercepts: bool
    bins: Indices
    residuals: Floats
    abundances: Floats
    order: Indices
    written_out: RemlFit | None

    @classmethod
    def of(cls, problem: Problem, responses: Floats, model: MixedModel, *, has_intercepts: bool = True) -> Self:
        units = problem.units
        assert units is not None
        ln_ratios = model.posterior @ np.log(model.variance_ratios)
        bins = np.abs(ln_ratios[:, None] - np.log(_VARIANCE_RATIOS)).argmin(axis=1)
        residuals = np.empty(responses.shape)
        for features, working in _working_models(problem, bins, has_intercepts):
            residuals[features] = working.residuals(responses[features])
        order = time_order(problem.study.samples, problem.design, units).order
        written_out, terms = None, _with_replicates(problem.design)
        if has_general_terms(problem.design) or any(_crossed_with(term, problem.design) for term in terms):
            written_out = RemlFit.of(responses, problem.matrix, [Grouping(term.codes, term.columns) for term in terms])
        return cls(model, has_intercepts, bins, residuals, problem.mean_counts, order, written_out)

    def design_effect(self, problem: Problem, rows: Floats) -> DesignEffect | None:
        """None if the method's own variance stands."""
        strata = Strata.of(problem.design, problem.matrix, rows)
        if self.written_out:
            return self._as_written_out(self.written_out, problem, rows, strata)
        if self.has_intercepts and not any(strata):
            return None
        own, base, base_df = self._by_the_model(problem, rows)
        if strata.is_serial:
            serial, serial_df = self._serial(problem, rows)
            base, base_df = base * serial, np.minimum(base_df, serial_df)
        clusters, innermost = strata.clusters, problem.design.innermost
        assert innermost is not None
        if not (self.has_intercepts or clusters) and lies_between_units(problem.matrix, rows, innermost.codes):
            clusters = [innermost]

        effect = DesignEffect(base, base_df, np.ones(len(base)))
        if clusters:
            effect = self._by_clusters(problem, rows, own, clusters[0], whole=True)[0]
            if clusters[0] is not innermost and lies_between_units(problem.matrix, rows, clusters[0].codes):
                # A few cages may agree by chance, but they cannot vary less than their mice would make them.
                effect = effect._replace(factor=np.maximum(effect.factor, base))
        for term in strata.few:
            part, fraction = self._by_clusters(problem, rows, own, term, whole=False)
            effect = effect.plus(part, fraction * np.maximum(part.factor - base, 0), fraction * base)
        return effect

    def _by_the_model(self, problem: Problem, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """The covariances that the method's structure gives, and the ρ and df that the random intercept gives."""
        model, contrast = self.model, self.model.contrast(rows)
        if self.has_intercepts:
            return contrast.covariances, np.ones(len(contrast.df)), contrast.df
        assert problem.units is not None
        weights = WorkingModel(problem.matrix, problem.units, 0).weights(rows)
        totals = (model.posterior * model.variances * (1 + model.variance_ratios)).sum(axis=1)
        # By how much the correlation inside a unit adds to the variance, which is negative for a term inside units.
        excess = (sums_by(problem.units, influences_on(problem.matrix, rows)) ** 2).sum() / len(rows) - 1
        return totals[:, None, None] * (weights.T @ weights), 1 + excess * model.unit_correlations, contrast.df

    def _as_written_out(self, fit: RemlFit, problem: Problem, rows: Floats, strata: Strata) -> DesignEffect:
        (own, base, _), features = self._by_the_model(problem, rows), len(self.bins)
        inside = [term for term in strata.clusters if not lies_between_units(problem.matrix, rows, term.codes)]
        # For each kind of unit: the ρ that noise of variance 1 inside those units gives.
        factors, per_noise = np.empty(features), np.empty((len(inside), features))
        for chosen, working in _working_models(problem, self.bins, self.has_intercepts):
            weights, variances = _standardized(working, rows, own[chosen])
            factors[chosen] = fit.variance_of(weights)[chosen] / variances
            for place, term in enumerate(inside):
                per_noise[place, chosen] = (term.deviations(weights) ** 2).sum() / len(rows) / variances
        assert problem.units is not None
        if lies_between_units(problem.matrix, rows, problem.units):
            # REML often finds that a few units do not differ at all, which the moderated model knows better.
            factors = np.maximum(factors, base)
        df = np.minimum(fit.contrast(rows).df, df_between_units(problem, rows))
        effect = DesignEffect(factors, df, np.ones(features))
        for term, scale in zip(inside, per_noise, strict=True):
            differing, noise = self._differences_inside(fit, problem, rows, term)
            effect = effect.plus(differing, noise * scale * np.maximum(differing.factor - 1, 0), noise * scale)
        if strata.is_serial:
            serial, serial_df = self._serial(problem, rows)
            effect = effect._replace(factor=effect.factor * serial, df=np.minimum(effect.df, serial_df))
        return effect

    def _differences_inside(
        self, fit: RemlFit, problem: Problem, rows: Floats, term: RandomTerm
    ) -> tuple[DesignEffect, Floats]:
        """How much more these units differ in the effect than their noise explains, and the variance of that noise.

        The effects of the units that cross them are fitted first, or they would pass for such differences.
        """
        crossing = [np.eye(other.unit_count)[other.codes] for other in _crossed_with(term, problem.design)]
        weights, members = term.deviations(influences_on(problem.matrix, rows)), np.eye(term.unit_count)[term.codes]
        by_unit = (members[:, :, None] * weights[:, None]).reshape(len(members), -1)
        by_unit = outside(basis(np.hstack([problem.matrix, *crossing])), by_unit)
        products, expected = by_unit.T @ by_unit, fit.variance_of(by_unit) * term.unit_count + 1e-300
        scores = (self.residuals @ by_unit).reshape(len(self.bins), term.unit_count, len(rows))
        ratios = scores.swapaxes(1, 2) @ scores / expected[:, None, None]
        df = max(np.trace(products) ** 2 / ((products**2).sum() + 1e-300) / len(rows), 1)
        return self._shrunken(ratios, df, _sphericity(ratios, df)), expected * len(rows) / (np.trace(products) + 1e-12)

    def _by_clusters(
        self, problem: Problem, rows: Floats, own: Floats, term: RandomTerm, *, whole: bool
    ) -> tuple[DesignEffect, Floats]:
        """ρ by these units, for the `whole` estimate or its part between them; and that part's fraction of it."""
        rank, features = len(rows), len(own)
        ratios, fractions, dfs = np.empty((features, rank, rank)), np.ones(features), np.empty(features)
        for chosen, working in _working_models(problem, self.bins, self.has_intercepts):
            weights, variances = _standardized(working, rows, own[chosen])
            if not whole:
                weights = means_by(term.codes, weights)[term.codes]
                fractions[chosen] = min(np.trace(working.covariance_of(weights)) / rank, 1)
            sandwich = working.sandwich(self.residuals[chosen], weights, term.codes)
            scales = variances * np.maximum(fractions[chosen], 1e-12)
            ratios[chosen], dfs[chosen] = sandwich.covariances / scales[:, None, None], sandwich.df

        sphericity = _sphericity(ratios, float(np.median(dfs))) if whole else np.ones(features)
        return self._shrunken(ratios, dfs, sphericity), fractions

    def _shrunken(self, ratios: Floats, df: float | Floats, sphericity: Floats) -> DesignEffect:
        """From each feature's ratios of variances, as contrasts × contrasts that each have `df` degrees of freedom."""
        rank = ratios.shape[1]
        factors, own_df = np.trace(ratios, axis1=1, axis2=2) / rank, df * rank * sphericity
        usual_df = float(np.median(own_df))
        # Features move together, so the others cannot stand in for more units than there are.
        prior, prior_df = variance_prior(factors, usual_df, trend_basis(self.abundances), min(MOST_PRIOR_DF, usual_df))
        return DesignEffect((prior_df * prior + own_df * factors) / (prior_df + own_df), prior_df + own_df, sphericity)

    def _serial(self, problem: Problem, rows: Floats) -> tuple[Floats, Floats]:
        """The factor on the variance inside units, and its degrees of freedom."""
        assert problem.units is not None
        model = series_model(self.residuals, problem.matrix, influences_on(problem.matrix, rows), problem.units)
        serial, plain = serial_variance(model, problem.units, self.order), (model.responses**2).sum(axis=0) / model.df
        return np.maximum(serial.variances / (plain + 1e-12), 1), serial.df


def needs_design_effects(design: Design) -> bool:
    """Whether any hypothesis could need more than one random intercept."""
    terms = _with_replicates(design)
    has_series = any(np.bincount(term.codes).max() > 2 for term in terms if not term.is_written_out)
    return has_general_terms(design) or len(terms) > 1 or has_series


def has_general_terms(design: Design) -> bool:
    """Whether the formula has random terms beyond one intercept, which every method fits itself."""
    terms = [term for term in _with_replicates(design) if term.is_written_out]
    return len(terms) > 1 or any(term.slopes for term in terms)


def _with_replicates(design: Design) -> list[RandomTerm]:
    return [term for term in design.random if term.has_replicates]


def _crossed_with(term: RandomTerm, design: Design) -> list[RandomTerm]:
    return [other for other in _with_replicates(design) if not (term.is_nested_in(other) or other.is_nested_in(term))]


def _working_models(problem: Problem, bins: Indices, has_intercepts: bool) -> Iterator[tuple[Indices, WorkingModel]]:
    """Some features, and the model by which the method estimates theirs."""
    assert problem.units is not None
    if not has_intercepts:
        yield np.arange(len(bins)), WorkingModel(problem.matrix, problem.units, 0)
        return
    for place in np.unique(bins):
        yield np.flatnonzero(bins == place), WorkingModel(problem.matrix, problem.units, _VARIANCE_RATIOS[place])


def _standardized(working: WorkingModel, rows: Floats, covariances: Floats) -> tuple[Floats, Floats]:
    """The weights of estimates that span `rows` and are uncorrelated, and their mean variance by these covariances."""
    weights = working.weights(rows)
    whitening = np.linalg.inv(np.linalg.cholesky(working.covariance_of(weights)))
    return weights @ whitening.T, np.einsum("ij,fjk,ik->f", whitening, covariances, whitening) / len(rows)


def _sphericity(covariances: Floats, df: float) -> Floats:
    """Huynh and Feldt's ε, from Greenhouse and Geisser's tr(S)² / (q tr(S²))."""
    rank = covariances.shape[1]
    effective = np.trace(covariances, axis1=1, axis2=2) ** 2 / ((covariances**2).sum(axis=(1, 2)) + 1e-300)
    return np.asarray(np.clip(((df + 1) * effective - 2) / (rank * np.maximum(df - effective, 1e-9)), 1 / rank, 1))
