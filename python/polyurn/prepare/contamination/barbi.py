"""BARBI's intervals in closed form (Jeganathan and Holmes 2021, section 4.2).

A count k is Poisson with mean λ + m, where m is the contaminant's mean. Under the reference prior, λ + m is then
Gamma(k + ½) cut off below m.
"""

from dataclasses import dataclass

import numpy as np

from polyurn.base.arrays import Floats

LEVEL = 0.95


@dataclass(frozen=True, eq=False)
class Contaminant:
    """For each cell, the mean and the shape of the gamma distribution of its contaminant's intensity."""

    mean: Floats
    shape: Floats

    def interval(self) -> tuple[Floats, Floats]:
        lower, upper = highest_density(self.shape, np.zeros(len(self.shape)))
        return lower * self.mean / self.shape, upper * self.mean / self.shape

    def true_interval(self, counts: Floats) -> tuple[Floats, Floats]:
        return highest_density(counts + 0.5, self.mean)

    def wide_true_interval(self, counts: Floats, genuine: Floats) -> tuple[Floats, Floats]:
        """BARBI takes the contaminant at its mean. This allows for either end of its interval, and includes zero
        unless the count is almost surely genuine."""
        least, most = self.interval()
        lower = np.where(genuine > (1 + LEVEL) / 2, highest_density(counts + 0.5, most)[0], 0)
        return lower, highest_density(counts + 0.5, least)[1]

    def explains(self, counts: Floats) -> np.ndarray:
        """BARBI's rule: the two intervals overlap. What no control holds is never explained, however rare."""
        explained, seen = np.zeros(len(counts), dtype=bool), self.mean > 0
        part = Contaminant(self.mean[seen], self.shape[seen])
        explained[seen] = part.true_interval(counts[seen])[0] <= part.interval()[1]
        return explained


def highest_density(shapes: Floats, floors: Floats) -> tuple[Floats, Floats]:
    """The shortest intervals of unit-rate gamma distributions cut off below `floors`, measured from the floors."""
    from scipy.special import gammaincc, gammainccinv

    # Complex numbers let np.unique find the distinct pairs quickly.
    distinct, places = np.unique(shapes + 1j * floors, return_inverse=True)
    shape, floor = distinct.real, distinct.imag
    above = gammaincc(shape, floor)
    lower, upper = np.zeros(len(shape)), np.empty(len(shape))
    # So far out, the tail is exponential.
    far = above < 1e-250
    upper[far] = -np.log1p(-LEVEL) / (1 - (shape[far] - 1) / floor[far])
    upper[~far] = gammainccinv(shape[~far], (1 - LEVEL) * above[~far]) - floor[~far]

    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        peaked = (shape > 1) & ((shape - 1) * np.log1p(upper / floor) > upper)
    low, high = _equally_dense_ends(shape[peaked], LEVEL * above[peaked])
    lower[peaked], upper[peaked] = np.maximum(low - floor[peaked], 0), high - floor[peaked]
    return lower[places], upper[places]


def _equally_dense_ends(shape: Floats, mass: Floats) -> tuple[Floats, Floats]:
    """The log of the ends' ratio gives both ends, and Newton's method finds the one that encloses `mass`."""
    from scipy.special import gammainc, gammaln, ndtri

    mode = shape - 1
    z = ndtri((1 + mass) / 2)
    # The start is the normal approximation, widened where the distribution is very skewed.
    span = 2 * z / np.sqrt(mode) + np.where(mode < 1, z**2 / (6 * mode), 0)
    active = np.arange(len(shape))
    for _ in range(50):
        now, peak = span[active], mode[active]
        high = peak * now / -np.expm1(-now)
        excess = gammainc(peak + 1, high) - gammainc(peak + 1, high * np.exp(-now)) - mass[active]
        # The interval's width is mode × span, and both ends have the same density.
        step = excess / (peak * np.exp(peak * np.log(high) - high - gammaln(peak + 1)))
        span[active] = np.maximum(now - step, now / 2)
        if not len(active := active[np.abs(step) > 1e-4 * now]):
            break
    high = mode * span / -np.expm1(-span)
    return high * np.exp(-span), high
