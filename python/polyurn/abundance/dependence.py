"""Design effects: how much noisier an estimate is than a method's own model of the units says (Rao and Scott 1981).

A method fits at most one random intercept. But cages hold mice, and subjects differ in their slopes. So a linear model
with the method's own structure is fitted to each feature's log abundances or presences, and a test's variance is
multiplied by that of the linear estimate under the real structure, over that under the method's:

    ρ = a cluster-robust variance / the model's variance,

which is shrunk across the features. The clusters are the outermost units that the hypothesis must be judged against.
Units that are crossed with those, or too few to be clusters, add their excess over 1, for the fraction of the variance
that they speak for. Inside the series of too few units, ρ allows for serial correlation instead. Where the
formula writes its random terms out, the numerator is the variance that those give.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from polyurn.abundance.problem import Problem
from polyurn.abundance.strata import Strata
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


@dataclass(frozen=True, eq=False)
class Dependence:
    """A linear model with one random intercept, as the method's stand-in.

    Attributes:
        has_intercepts: Whether the method fits that intercept too. If not, it takes the samples to be independent.
        bins: Each feature's place in `_VARIANCE_RATIOS`.
        residuals: Features × samples, from the estimates that the method makes.
        order: Sorts the samples by unit and time.
        written_out: The model with the formula's own random terms, where those are more than the one intercept.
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
        written_out = None
        if groupings := _written_out(problem.design):
            written_out = RemlFit.of(responses, problem.matrix, groupings)
        return cls(model, has_intercepts, bins, residuals, problem.mean_counts, order, written_out)

    def design_effect(self, problem: Problem, rows: Floats) -> DesignEffect | None:
        """None if the method's own variance stands."""
        if self.written_out:
            return self._as_written_out(self.written_out, problem, rows)
        strata = Strata.of(problem.design, problem.matrix, rows)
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

        robust = [self._by_clusters(problem, rows, own, term, whole=True)[0] for term in clusters]
        effect = robust[0] if robust else DesignEffect(base, base_df, np.ones(len(base)))
        parts = [(other, np.ones(len(base))) for other in robust[1:]]
        parts += [self._by_clusters(problem, rows, own, term, whole=False) for term in strata.few]
        # The degrees of freedom of the sum are Satterthwaite's.
        for part, fraction in parts:
            excess = fraction * np.maximum(part.factor - base, 0)
            total = effect.factor + excess
            df = total**2 / (effect.factor**2 / effect.df + (excess + fraction * base * (excess > 0)) ** 2 / part.df)
            effect = DesignEffect(total, np.minimum(df, effect.df), np.minimum(effect.sphericity, part.sphericity))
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

    def _as_written_out(self, fit: RemlFit, problem: Problem, rows: Floats) -> DesignEffect:
        own, factors = self._by_the_model(problem, rows)[0], np.empty(len(self.bins))
        for chosen, working in _working_models(problem, self.bins, self.has_intercepts):
            weights, variances = _standardized(working, rows, own[chosen])
            factors[chosen] = fit.variance_of(weights)[chosen] / variances
        return DesignEffect(factors, fit.contrast(rows).df, np.ones(len(factors)))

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

        factors, df = np.trace(ratios, axis1=1, axis2=2) / rank, float(np.median(dfs))
        sphericity = _sphericity(ratios, df) if whole else np.ones(features)
        own_df = dfs * rank * sphericity
        prior, prior_df = variance_prior(factors, float(np.median(own_df)), trend_basis(self.abundances), MOST_PRIOR_DF)
        shrunken = (prior_df * prior + own_df * factors) / (prior_df + own_df)
        return DesignEffect(shrunken, prior_df + own_df, sphericity), fractions

    def _serial(self, problem: Problem, rows: Floats) -> tuple[Floats, Floats]:
        """The factor on the variance inside units, and its degrees of freedom."""
        assert problem.units is not None
        members = np.eye(problem.units.max() + 1)[problem.units]
        intercepts = basis(members)
        fitted = np.hstack([intercepts, basis(problem.matrix, intercepts)])
        weights = basis(influences_on(problem.matrix, rows), intercepts)
        differences = basis(np.hstack([members * column[:, None] for column in weights.T]), fitted)
        residuals = outside(fitted, self.residuals.T)
        serial = serial_variance(residuals, fitted, weights, differences, problem.units, self.order)
        plain = (residuals**2).sum(axis=0) / (len(fitted) - fitted.shape[1])
        return np.maximum(serial.variances / (plain + 1e-12), 1), serial.df


def needs_design_effects(design: Design) -> bool:
    """Whether any hypothesis could need more than one random intercept."""
    terms = [term for term in design.random if term.has_replicates and not term.is_written_out]
    return bool(_written_out(design)) or len(terms) > 1 or any(np.bincount(term.codes).max() > 2 for term in terms)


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


def _written_out(design: Design) -> list[Grouping]:
    """The formula's random terms, unless they are one intercept, which every method fits itself."""
    terms = [term for term in design.random if term.is_written_out and term.has_replicates]
    is_general = len(terms) > 1 or any(term.slopes for term in terms)
    return [Grouping(term.codes, term.columns) for term in terms] if is_general else []


def _sphericity(covariances: Floats, df: float) -> Floats:
    """Huynh and Feldt's ε, from Greenhouse and Geisser's tr(S)² / (q tr(S²))."""
    rank = covariances.shape[1]
    effective = np.trace(covariances, axis1=1, axis2=2) ** 2 / ((covariances**2).sum(axis=(1, 2)) + 1e-300)
    return np.asarray(np.clip(((df + 1) * effective - 2) / (rank * np.maximum(df - effective, 1e-9)), 1 / rank, 1))
