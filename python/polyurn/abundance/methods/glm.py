"""What the generalised linear models share: likelihood-ratio tests of the core's Firth-penalised fits."""

import numpy as np

from polyurn import _core
from polyurn.abundance.estimates import FTest
from polyurn.abundance.problem import Hypotheses
from polyurn.base.arrays import Floats
from polyurn.stats.tails import ln_corrected_f_tails


def quasi_likelihood_tests(
    ratios: "_core.GlmTests", hypotheses: Hypotheses, scales: Floats, df: Floats, sphericity: float | Floats = 1
) -> list[FTest]:
    """F = likelihood-ratio statistic / (rank × scale). `scales` and `df` are features × hypotheses."""
    ranks = np.array([len(rows) for rows in hypotheses.matrices])
    ln_p_values = ln_corrected_f_tails(ratios["statistic"] / scales, ranks, df, sphericity)
    std_errors = np.sqrt(ratios["variance"] * scales)
    return [FTest(*parts) for parts in zip(ratios["value"].T, std_errors.T, df.T, ln_p_values.T, strict=True)]
