"""The test of a term whose labels cannot be permuted, which works on the residuals from the other terms."""

import numpy as np

from polyurn.base.running import Run
from polyurn.design.flips import Flips
from polyurn.design.permutations import Null, Permutations, checked_count
from polyurn.design.responses import Response
from polyurn.design.rotations import Rotations, can_rotate
from polyurn.design.schemes import Scheme
from polyurn.design.series import Series


def ways_to_test(scheme: Scheme, response: Response) -> list[Flips] | list[Rotations]:
    """Crossed units give several ways, and a term must stand out in each."""
    if not scheme.is_of_series:
        return Flips.of_units(scheme)
    series, plain = Series.of(response, scheme), Flips.of(scheme, np.asarray, None)
    if plain.tested.size and can_rotate(scheme):
        return [Rotations(plain.tested, plain.adjusted, series, plain.how)]
    return [Flips.of(scheme, series.whitened, None)]


def residual_test(scheme: Scheme, response: Response, permutations: Permutations, run: Run) -> Null:
    nulls = [way.null(response, checked_count(permutations), run) for way in ways_to_test(scheme, response)]
    return max(nulls, key=lambda null: null.p_value)
