"""Whether two features occur together less often than by chance, in independent samples or in units of them."""

from collections.abc import Iterator

import numpy as np

from polyurn.base.arrays import Floats, Indices

# With this much added to the count, and at least twice that, the G test is close to Fisher's mid-p-value.
_CORRECTION = 1 / 6


def expected_together(present: np.ndarray, first: Indices, second: Indices, depths: Floats) -> Floats:
    """The number of samples that would have both rows of a pair, if only their depths tied them together."""
    sizes, samples, trend = present.sum(axis=1), len(depths), np.log(np.maximum(depths, 1))
    trend -= trend.mean()
    slopes = present @ trend / max(np.linalg.norm(trend), 1e-6)
    a, b = sizes[first], sizes[second]
    plain, least, most = a * b / samples, np.maximum(a + b - samples, 0), np.minimum(a, b)
    # A straight line can predict more than the margins allow.
    return np.asarray(np.clip(plain + slopes[first] * slopes[second], (plain + least) / 2, (plain + most) / 2))


def rao_scott_p_values(
    both: Indices, expected: Floats, first: Indices, second: Indices, samples: int, effects: Floats
) -> Floats:
    """The chance of so few samples with `both`, given the numbers with the `first` and the `second`.

    It is the one-sided G test of a 2 × 2 table that is divided by its design effect (Rao and Scott 1981).
    """
    from scipy.special import ndtr, xlogy

    def cells(together: Floats) -> Floats:
        return np.array([together, first - together, second - together, samples - first - second + together])

    least, step = np.maximum(first + second - samples, 0), _CORRECTION * effects
    corrected = np.maximum(both + step, least + 2 * step)
    observed = cells(corrected)
    # The correction empties a cell if the two are together about as often as they can be.
    possible = (observed > 0).all(axis=0)
    deviances = 2 / effects * xlogy(observed, np.abs(observed) / np.maximum(cells(expected), 1e-200)).sum(axis=0)
    return np.where(possible, ndtr(np.sign(corrected - expected) * np.sqrt(np.maximum(deviances, 0))), 1)


def design_effects(present: np.ndarray, first: Indices, second: Indices, units: Indices, guides: np.ndarray) -> Floats:
    """For pairs of rows of `present`, how many samples are worth one independent sample.

    The centred presences x and y are split into orthogonal strata, within which no direction is special. If x and y
    are independent, the variance of x·y is Σ |xₛ|² |yₛ|² / dfₛ over the strata. The design effect is its ratio to
    the variance with one stratum, and is at least 1. `guides` are the presences of other features.
    """
    rows, places = np.unique([first, second], return_inverse=True)
    first, second = places.reshape(2, -1)
    centred = present[rows] - present[rows].mean(axis=1, keepdims=True)
    variance = np.zeros(len(first))
    for squares, df in (*_between_units(centred, units), *_within_units(centred, units, guides)):
        variance += squares[first] * squares[second] / df
    totals = (centred**2).sum(axis=1)
    independent = totals[first] * totals[second] / (len(units) - 1)
    return np.asarray(np.maximum(variance / np.maximum(independent, 1e-300), 1))


def _between_units(centred: Floats, units: Indices) -> Iterator[tuple[Floats, float]]:
    """Sums of squares and degrees of freedom. Large units weigh more, so each doubling of size is a stratum."""
    sizes = np.bincount(units)
    if len(sizes) < 2:
        return
    squares = np.array([np.bincount(units, row) for row in centred]).reshape(-1, len(sizes)) ** 2 / sizes
    strata = np.log2(sizes.max() / sizes).astype(np.intp)
    for stratum in np.unique(strata):
        chosen = strata == stratum
        yield squares[:, chosen].sum(axis=1), (1 - sizes[chosen] / len(units)).sum()


def _within_units(centred: Floats, units: Indices, guides: np.ndarray) -> Iterator[tuple[Floats, float]]:
    """A unit's strata are the guides' first principal component in it, the next two, the next four and so on.

    Samples that are close in time, or from one mouse of a cage, are alike in many features. The leading components
    are therefore the slow changes that two unrelated features may share by chance, and no column of times is needed.
    """
    from scipy.linalg import helmert

    for unit in np.flatnonzero(np.bincount(units) > 1):
        members = np.flatnonzero(units == unit)
        contrasts = helmert(len(members)).T
        changes = guides[:, members] @ contrasts
        components = np.linalg.eigh(changes.T @ changes)[1][:, ::-1]
        squares = (centred[:, members] @ contrasts @ components) ** 2
        for start in 2 ** np.arange((len(members) - 1).bit_length()) - 1:
            stratum = squares[:, start : 2 * start + 1]
            yield stratum.sum(axis=1), stratum.shape[1]
