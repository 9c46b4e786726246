"""Which features occur in enough samples to be tested."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, TypeAlias

import numpy as np

from polyurn.base.errors import InputError
from polyurn.base.options import Bounds, Option
from polyurn.data.study import Study

if TYPE_CHECKING:
    pass


MinPrevalence: TypeAlias = Annotated[
    float, Option("The least fraction of samples in which a tested feature occurs.", Bounds(0, 1))
]
MinSamples: TypeAlias = Annotated[
    int, Option("The fewest samples in which a tested feature occurs.", Bounds(0, whole=True))
]


def untested_in(study: Study, min_prevalence: float, min_samples: int) -> np.ndarray:
    """For each feature that is too rare to test, a note that says so; for the others, nothing."""
    tested = study.is_prevalent(min_samples=min_samples, min_prevalence=min_prevalence)
    fewest = max(min_samples, int(np.ceil(min_prevalence * study.shape[1] - 1e-9)))
    if not tested.any():
        raise InputError(f"No feature occurs in {fewest} or more samples. Lower min_prevalence or min_samples.")
    return np.where(tested, "", f"not tested: in fewer than {fewest} of the samples").astype(object)
