"""The bias of a cohort's estimate where its groups differ in size.

The default model's prior and Firth's penalty both add a little presence to each group, which lifts a small group more.
In one cohort that is a fraction of a standard error, and harmless. But it has the same sign in all cohorts whose
smaller group is the same, so it stays as the pooled error falls. To first order it is

    bias = se × γ × c(π),    γ = Σ w³ / (Σ w²)^(3/2),

where w are the samples' least-squares weights in the estimate, and π is the feature's prevalence. γ is 0 for groups of
equal size, and falls as 1 / √n.
"""

from collections.abc import Mapping

import numpy as np

from polyurn.abundance.method import Method
from polyurn.abundance.methods.poisson_lognormal import PoissonLognormal
from polyurn.abundance.methods.presence import Presence
from polyurn.base.arrays import Floats
from polyurn.design import Design

# The default model's c over 1 − π. It was fitted to random splits of real samples from 8 + 3 to 100 + 8, over which it
# hardly changed.
_SAMPLED_SLOPE = 1.9


def bias_in_errors(method: Method, design: Design, weights: Mapping[str, float], prevalences: Floats) -> Floats:
    """Each feature's bias over its standard error, for the sum of the design's coefficients with these weights."""
    influences = design.weighted_contrast(weights)[1] @ np.linalg.pinv(design.matrix, rtol=1e-10)
    skewness = np.round((influences**3).sum() / (influences**2).sum() ** 1.5, 10)
    return np.asarray(skewness * _bias_per_skewness(method, prevalences))


def _bias_per_skewness(method: Method, prevalences: Floats) -> Floats:
    match method:
        case PoissonLognormal(effect_sd=None):
            return _SAMPLED_SLOPE * (1 - prevalences)
        case Presence():
            # Half the skewness of presence, which is what Firth's penalty adds to the score.
            return np.asarray((0.5 - prevalences) / np.sqrt(prevalences * (1 - prevalences)))
        case _:
            # Without such a prior, the pooled tests held their level as they are.
            return np.zeros(len(prevalences))
