"""Intervals for the parameters of a model. The truth is taken from real samples, and reads are drawn from it."""

import numpy as np
import polars as pl
import polyurn as pu
from bayesian_ordination import covered
from topics import coverage, study_of

from calibration.designs import Random
from calibration.rows import LEVEL, QUIET, Figures, Outcomes
from calibration.sources import Source


def _compositions(source: Source, random: Random, samples: int, features: int) -> np.ndarray:
    """Samples × the commonest features, none of which is quite absent."""
    counts = source.independent(samples, random)
    counts = counts[np.argsort(-(counts > 0).sum(axis=1), kind="stable")[:features]] + 0.5
    return np.asarray((counts / counts.sum(axis=0)).T)


def _covered(table: pl.DataFrame, truth: np.ndarray) -> Figures:
    return Figures(coverage=np.mean((table["lower"].to_numpy() <= truth) & (truth <= table["upper"].to_numpy())))


def overdispersion(source: Source, random: Random) -> Figures:
    logs = np.log(_compositions(source, random, 20, 20))
    sigmas = logs.std(axis=0, ddof=1)
    counts = random.poisson(10_000 * np.exp(random.normal(logs.mean(axis=0), sigmas, logs.shape)))
    study = study_of(counts, size=np.ones(len(counts)))
    table = pu.overdispersion(study, normalization="size", seed=int(random.integers(2**32)), **QUIET).measured
    return _covered(table, np.expm1(sigmas**2)[[int(feature[1:]) for feature in table["feature"]]])


def dirichlet(source: Source, random: Random) -> Figures:
    alpha = pu.fit_dirichlet(_compositions(source, random, 30, 8)).alpha
    counts = random.multinomial(5000, random.dirichlet(alpha, 30))
    table = pu.fit_dirichlet(study_of(counts)).table
    return _covered(table, alpha[[int(feature[1:]) for feature in table["feature"]]])


def regions(source: Source, random: Random) -> Figures:
    truth = _compositions(source, random, 10, 30)
    return Figures(coverage=covered(truth, 2000, random, sweeps=200, chains=1, draws=150, threads=1)[1])


def rarefactions(source: Source, random: Random) -> Figures:
    """The truth is where one more rarefaction puts each sample."""
    study = study_of(random.multinomial(5000, _compositions(source, random, 10, 30)))
    fit = pu.consensus_ordination(study, rarefy=1000, repeats=100, axes=2, **QUIET)
    return Figures(coverage=fit.covers(pu.distance(study.rarefy(1000, seed=int(random.integers(2**32))))).mean())


def _mixed(source: Source, random: Random) -> tuple[pu.TopicModel, np.ndarray, np.ndarray]:
    """A model of 20 mixtures of two real samples, with the true θ and β."""
    theta, beta = random.dirichlet([0.8, 0.8], 20), _compositions(source, random, 2, 20)
    study, seed = study_of(random.multinomial(500, theta @ beta)), int(random.integers(2**32))
    return pu.topics(study, 2, starts=2, ess=100, replicates=100, seed=seed, **QUIET), theta, beta


def topics(source: Source, random: Random) -> Figures:
    """The p-values are those of the model's check."""
    model, theta, beta = _mixed(source, random)
    rejections = np.mean(model.check.table["p_value"].to_numpy() <= LEVEL)
    return Figures(rejections, coverage=np.mean(coverage(model, theta, beta)))


def topic_proportions(source: Source, random: Random) -> Figures:
    """New samples are drawn from the model's own topics."""
    model, theta, _ = _mixed(source, random)
    study = study_of(random.multinomial(500, theta @ model.beta))
    return _covered(pu.topic_proportions(study, model, ess=100, **QUIET).table, theta.ravel())


ROWS = [
    Outcomes("overdispersion", "", "20 samples, lognormal features", overdispersion),
    Outcomes("fit_dirichlet", "", "30 samples of 8 classes", dirichlet),
    Outcomes("bayesian_ordination", "", "10 samples of 2,000 reads", regions),
    Outcomes("consensus_ordination", "", "10 samples rarefied to a fifth", rarefactions),
    Outcomes("topics", "", "20 mixtures of two samples", topics),
    Outcomes("topic_proportions", "", "20 new mixtures", topic_proportions),
]
