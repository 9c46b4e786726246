"""Log abundances whose means do not depend on sequencing depth."""

from typing import NamedTuple, Self

import numpy as np

from polyurn.abundance.problem import Problem
from polyurn.base.arrays import Floats, cell_rows, require_memory

# Counts are brought to the size that this share of the samples fall below.
_SHALLOW_SHARE = 0.1
_TABULATED = 64


class LogAbundances(NamedTuple):
    """Tested features × samples, on the natural-log scale, with 0 for absent.

    Attributes:
        chances: Each feature's mean chance to be seen in a shallow sample, as a column. Zeros damp a rare feature's
            answer to a change by that chance, so its `values` are divided by it: a small shift of all features is then
            the same in all. Times the chance, a coefficient is again the change that the reads show.
        kept: The share of each sample's reads that a shallow sample would have.
    """

    values: Floats
    chances: Floats
    kept: Floats

    @classmethod
    def of(cls, problem: Problem) -> Self:
        table = problem.counts
        require_memory(32 * table.shape[0] * table.shape[1], "A linear model of these features")
        sizes = np.exp(problem.offsets - np.quantile(problem.offsets, _SHALLOW_SHARE, method="lower"))
        rows = cell_rows(table)
        values, slopes = _thinned_logs(table.data, table.indices, sizes)
        logs, chances = np.zeros(table.shape), np.bincount(rows, slopes) / table.shape[1]
        logs[rows, table.indices] = values / chances[rows]
        return cls(logs, chances[:, None], np.minimum(1 / sizes, 1))

    @property
    def counting_variances(self) -> Floats:
        """About the variance that counting alone gives each feature's value, in a sample that keeps all its reads."""
        chances = self.chances[:, 0]
        return np.asarray(self.values @ (1 / self.kept) / (1 / self.kept).sum() * (1 - chances) ** 2 / chances)


def _thinned_logs(counts: Floats, samples: np.ndarray, sizes: Floats) -> tuple[Floats, Floats]:
    """The mean of 1 + 1/2 + … + 1/k, which is nearly ln(1 + 1.8 k), over all thinnings k of a count to size 1;
    and the chance that k is not 0, whose mean is that function's slope in the log abundance.

    A pseudocount would make a rare feature seem to differ between deep and shallow samples.
    """
    from scipy.special import exp1

    kept, steps = np.minimum(1 / sizes, 1 - 1e-12), np.arange(1, _TABULATED + 1)
    exact = np.cumsum((1 - (1 - kept[:, None]) ** steps) / steps, axis=1)
    logs = np.log((counts + 0.5) * kept[samples]) + np.euler_gamma
    small, reach = counts <= _TABULATED, (counts + 0.5) * -np.log1p(-kept)[samples]
    logs[small] = exact[samples[small], counts[small].astype(np.intp) - 1]
    near = ~small & (reach < 12)
    logs[near] += exp1(reach[near])
    shallow = sizes[samples] < 1
    logs[shallow] = np.log1p(np.expm1(logs[shallow]) / sizes[samples[shallow]])
    return logs, -np.expm1(counts * np.log1p(-kept)[samples])
