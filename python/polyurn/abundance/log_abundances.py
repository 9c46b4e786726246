"""Log abundances whose means do not depend on sequencing depth.

A pseudocount would make a rare feature seem to differ between deep and shallow samples. Instead a count y is thinned,
in expectation, to the size of a shallow sample, and the harmonic number H(k) = 1 + 1/2 + … + 1/k stands for ln k:

    E H(K),    K ~ Binomial(y, p),    which is Σ (1 − (1 − p)ᵏ) / k over k = 1, …, y.

H(k) is nearly ln(1 + 1.8 k). The slope of E H(K) in the log abundance is P(K > 0), the probability of detection.
"""

from typing import NamedTuple, Self

import numpy as np

from polyurn.abundance.problem import Problem
from polyurn.base.arrays import Floats, cell_rows, require_memory
from polyurn.stats.even_depths import SHALLOW_QUANTILE

# Up to this count the sum is tabulated. Beyond, it is ln(y p) + Euler's constant + E₁(−y ln(1 − p)).
_TABULATED = 64
# From here on the exponential integral E₁ is below 10⁻⁶.
_NEGLIGIBLE_E1 = 12


class LogAbundances(NamedTuple):
    """Tested features × samples, on the natural-log scale, with 0 for absent.

    Attributes:
        detection_probabilities: Each feature's mean probability to be seen in a shallow sample, as a column. Zeros
            damp a rare feature's answer to a change by it, so the `values` are divided by it: a small shift of all
            features is then the same in all. Times it, a coefficient is again the change that the reads show.
        kept: The fraction of each sample's reads that a shallow sample would have.
    """

    values: Floats
    detection_probabilities: Floats
    kept: Floats

    @classmethod
    def of(cls, problem: Problem) -> Self:
        table = problem.counts
        require_memory(32 * table.shape[0] * table.shape[1], "A linear model of these features")
        sizes = np.exp(problem.offsets - np.quantile(problem.offsets, SHALLOW_QUANTILE, method="lower"))
        rows = cell_rows(table)
        values, detected = _thinned_logs(table.data, table.indices, sizes)
        logs, probabilities = np.zeros(table.shape), np.bincount(rows, detected) / table.shape[1]
        logs[rows, table.indices] = values / probabilities[rows]
        return cls(logs, probabilities[:, None], np.minimum(1 / sizes, 1))

    @property
    def counting_variances(self) -> Floats:
        """About the variance that counting alone gives each feature's value, in a sample that keeps all its reads."""
        detected = self.detection_probabilities[:, 0]
        means = self.values @ (1 / self.kept) / (1 / self.kept).sum()
        return np.asarray(means * (1 - detected) ** 2 / detected)


def _thinned_logs(counts: Floats, samples: np.ndarray, sizes: Floats) -> tuple[Floats, Floats]:
    """E H(K) and P(K > 0) for each count, where p is 1 over its sample's size."""
    from scipy.special import exp1

    kept, steps = np.minimum(1 / sizes, 1 - 1e-12), np.arange(1, _TABULATED + 1)
    exact = np.cumsum((1 - (1 - kept[:, None]) ** steps) / steps, axis=1)
    logs = np.log((counts + 0.5) * kept[samples]) + np.euler_gamma
    small, rates = counts <= _TABULATED, (counts + 0.5) * -np.log1p(-kept)[samples]
    logs[small] = exact[samples[small], counts[small].astype(np.intp) - 1]
    corrected = ~small & (rates < _NEGLIGIBLE_E1)
    logs[corrected] += exp1(rates[corrected])
    # The few samples that are shallower still cannot be thinned, so they are scaled up.
    shallow = sizes[samples] < 1
    logs[shallow] = np.log1p(np.expm1(logs[shallow]) / sizes[samples[shallow]])
    return logs, -np.expm1(counts * np.log1p(-kept)[samples])
