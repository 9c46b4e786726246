"""The subjects, pairs or cages that make samples depend on one another."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, Indices
from polyurn.base.errors import DesignWarning, warn
from polyurn.data.ids import coded
from polyurn.design.variables import complete_column


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """lme4's `(columns | name)`: each unit has its own coefficient for each of the `columns`.

    `codes` numbers each sample's unit, in the order of first appearance. A random intercept is one column of ones.
    """

    name: str
    codes: Indices
    columns: Floats

    @classmethod
    def intercept(cls, samples: pl.DataFrame, name: str) -> Self:
        term = cls(name, coded(complete_column(samples, name).to_list())[1], np.ones((samples.height, 1)))
        if not term.has_replicates:
            warn(
                f"No two samples share a value of {name!r}, so they are taken as independent. Are its ids spelt alike?",
                DesignWarning,
            )
        return term

    @property
    def unit_count(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def has_replicates(self) -> bool:
        return self.unit_count < len(self.codes)

    def of_samples(self, chosen: np.ndarray) -> "RandomTerm":
        return RandomTerm(self.name, coded(self.codes[chosen].tolist())[1], self.columns[chosen])


def random_terms(samples: pl.DataFrame, unit: str | None) -> tuple[RandomTerm, ...]:
    """What `unit=` means."""
    return () if unit is None else (RandomTerm.intercept(samples, unit),)
