"""Samples to build designs from: those of real studies, or simulated ones with the same traits."""

import functools
from typing import Protocol

import case_control
import numpy as np
from studies import load

# Each study's columns of subjects and of time.
_LONGITUDINAL = {
    "vaginal_preterm": ("SubjectID", "GDColl"),
    "designs/ecam": ("subject", "month"),
    "designs/hmp2_species": ("subject", "week"),
    "designs/diabimmune": ("subject", "age"),
    "designs/infants_he": ("subject", "age"),
}


class Source(Protocol):
    def independent(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Features × samples of counts, from unrelated subjects of one kind."""

    def series(self, subjects: int, length: int, random: np.random.Generator) -> np.ndarray:
        """Features × subjects × consecutive times."""


class Real:
    """Each call takes one study at random."""

    def independent(self, count: int, random: np.random.Generator) -> np.ndarray:
        tables = [table for table in _controls() if table.shape[1] >= count]
        table = tables[random.integers(len(tables))]
        return table[:, random.choice(table.shape[1], count, replace=False)]

    def series(self, subjects: int, length: int, random: np.random.Generator) -> np.ndarray:
        studies = [[one for one in _series_of(name) if one.shape[1] >= length] for name in _LONGITUDINAL]
        studies = [study for study in studies if len(study) >= subjects]
        study = studies[random.integers(len(studies))]
        chosen = [study[place] for place in random.choice(len(study), subjects, replace=False)]
        starts = [random.integers(one.shape[1] - length + 1) for one in chosen]
        table = np.stack([one[:, start : start + length] for one, start in zip(chosen, starts, strict=True)], axis=1)
        return table if table.dtype.kind == "i" else _reads(table, random)


class Simulated:
    """Sparse, overdispersed and correlated features, uneven depths, and subjects that drift each in their own way."""

    def __init__(self, features: int = 40) -> None:
        self.features = features

    def independent(self, count: int, random: np.random.Generator) -> np.ndarray:
        return self.series(count, 1, random)[:, :, 0]

    def series(self, subjects: int, length: int, random: np.random.Generator) -> np.ndarray:
        shape, loadings = (self.features, subjects, length), random.normal(0, 0.4, (self.features, 3))

        def correlated(*sides: int) -> np.ndarray:
            shared = np.tensordot(loadings, random.normal(size=(3, *sides)), 1)
            return shared + random.normal(0, 0.7, shared.shape)

        wandering = np.cumsum(0.35 * correlated(subjects, length), axis=2)
        trends = random.normal(0, 0.5, (self.features, 1, 1)) + 0.7 * correlated(subjects, 1)
        noise = random.normal(0, 0.6, shape) * random.lognormal(0, 0.3, (self.features, 1, 1))
        logs = correlated(subjects, 1) + wandering + trends * np.arange(length) / length + noise
        return _reads(np.exp(random.normal(0, 2.2, (self.features, 1, 1)) + logs), random)


def _reads(abundances: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return random.poisson(abundances / abundances.sum(axis=0) * random.lognormal(9, 0.4, abundances.shape[1:]))


@functools.cache
def _controls() -> list[np.ndarray]:
    studies = [load(name) for name in case_control.large_names()]
    return [one.to_numpy()[:, one.samples["group"].to_numpy() == "control"] for one in studies if one.is_counts]


@functools.cache
def _series_of(name: str) -> list[np.ndarray]:
    """Features × times for each subject."""
    study, (subject, time) = load(name).filter_samples(min_depth=1e-9), _LONGITUDINAL[name]
    table, subjects = study.to_numpy(), study.samples[subject].to_numpy()
    order = np.argsort(study.samples[time].to_numpy(), kind="stable")
    return [table[:, order[subjects[order] == one]] for one in np.unique(subjects)]
