"""What the drivers of the Dirichlet test are judged by: each class against its sample's typical class."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from polyurn.base.arrays import Floats, Indices, means_by
from polyurn.composition.classes import Classes
from polyurn.data.study import Study
from polyurn.design import Variable
from polyurn.design.hypotheses import outside, unit_basis
from polyurn.design.responses import centered
from polyurn.design.schemes import Scheme
from polyurn.prepare.detection import detection_limits

# The reference is made of the classes in this fraction of the samples, and of at least so many.
_REFERENCE_PREVALENCE, _FEWEST_IN_REFERENCE = 0.5, 5
# Beside a simulated eightfold rise of a dominant class, one pass named common classes wrongly in 15 of 20 tables,
# and eight did no better than this many.
_REFERENCE_PASSES = 4


@dataclass(frozen=True, eq=False)
class LogRatios:
    """Shares over a reference, so that one class's rise is not every other's fall.

    A class without zeros has log share − log reference, where counts first get half a read of the median sample. A
    filled zero would then mirror the reference, and differ between groups whenever that does. So a class with zeros has
    log(share / reference + c), in which all its zeros are alike. c is one read over the reference, in the group where
    that is largest.

    Attributes:
        shares: Samples × classes, with their zeros.
        logs: Their logs, with the zeros filled in.
        one_read: A column of each sample's share of one read, or its limit of detection.
        reference: A column of each sample's log reference.
        groups: Each sample's group.
    """

    shares: Floats
    logs: Floats
    one_read: Floats
    reference: Floats
    groups: Indices

    @classmethod
    def of(cls, study: Study, classes: Classes, shares: Floats, groups: Variable, scheme: Scheme) -> Self:
        limits, prevalence = detection_limits(study), (shares > 0).mean(axis=0)
        reads = (study.depths if limits is None else study.depths / limits)[:, None]
        logs = np.log(shares + 0.5 / np.median(reads))
        if classes.zeros:
            logs = np.where(prevalence < 1, logs, classes.values)
        ratios = cls(shares, logs, 1 / reads, _log_reference(logs, prevalence, scheme), groups.codes)
        # What is added to zeros damps the reference's movement, so it is found again from the ratios that it gave.
        for _ in range(_REFERENCE_PASSES - 1):
            ratios = replace(ratios, reference=ratios.reference + _log_reference(ratios.values, prevalence, scheme))
        return ratios

    @property
    def values(self) -> Floats:
        return self._values_of(self.shares)

    def evenly_detected(self, seed: int) -> Floats:
        """The values once the classes with zeros are thinned, until a read is the same ratio in every group.

        A rare class would otherwise be seen more steadily in a group that is deeper, or that no bloom has crowded.
        """
        kept = (self._limits / self._limits.max())[self.groups]
        reads = np.maximum(np.rint(self.shares / self.one_read), 1).astype(np.int64)
        return self._values_of(self.shares * np.random.default_rng(seed).binomial(reads, kept) / (reads * kept))

    @property
    def _limits(self) -> Floats:
        """A column of each group's geometric mean of one read over the reference."""
        return np.exp(means_by(self.groups, np.log(self.one_read) - self.reference))

    def _values_of(self, shares: Floats) -> Floats:
        floored = np.log(shares / np.exp(self.reference) + self._limits.max())
        return centered(np.where(self.shares.all(axis=0), self.logs - self.reference, floored))


def _log_reference(logs: Floats, prevalence: Floats, scheme: Scheme) -> Floats:
    """A column of each sample's mean of the prevalent classes' centred logs.

    The weights are 1 / max(v, median v)², where v is a class's variance about the samples' medians.
    """
    logs = logs[:, prevalence >= min(_REFERENCE_PREVALENCE, np.sort(prevalence)[-_FEWEST_IN_REFERENCE:][0])]
    deviations = changes = centered(logs)
    if scheme.inside:
        # How units differ would hide which classes are steady inside them.
        changes = outside(unit_basis(scheme.innermost.codes, np.ones(len(logs))), logs)
    # Even a median moves when one class rises. That class varies widely too, so a mean of the steadiest moves less.
    variances = np.var(changes - np.median(changes, axis=1, keepdims=True), axis=0)
    weights = (np.maximum(variances, np.median(variances)) + 1e-12) ** -2
    return np.asarray(deviations @ weights / weights.sum())[:, None]
