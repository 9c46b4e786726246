"""The rows of the test that compares topics between groups. Each run fits three topics to a small table."""

from dataclasses import replace
from functools import partial

import numpy as np
import polyurn as pu
from polyurn.stats.multiplicity import DISCOVERY

from calibration.designs import DESIGNS, Design, Random, Trial
from calibration.rows import LEVEL, Figures, Outcomes
from calibration.sources import Source

_FEATURES, _TOPICS, _DRAWS = 30, 3, 3
_SHORT_FIT = {"starts": 2, "chains": 2, "ess": 50, "max_sweeps": 2000, "replicates": 0}
_INDEPENDENT = ["two groups of 10", "one group at a fifth of the depth"]
_OTHERS = ["6 against 24", "a null term beside a real one", "12 pairs", "12 cages of 3", "two visits: group × time"]


def _p_and_q_values(trial: Trial, method: str, seed: int) -> np.ndarray:
    options = {"seed": seed, "threads": 1, "progress": False}
    model = pu.topics(trial.study, _TOPICS, **_SHORT_FIT, **options)
    found = pu.differential_topics(model, trial.formula, unit=trial.unit, method=method, draws=_DRAWS, **options)
    # The tested term is the formula's last.
    return found.table.filter(term=found.settings["terms"][-1]).select("p_value", "q_value").to_numpy().T


def _outcome(design: Design, method: str, source: Source, random: Random) -> Figures:
    """A fifth of the runs also get an effect, and power is the fraction of the topics that it moves clearly."""
    trial, seed = design(source, random), int(random.integers(2**32))
    trial = replace(trial, counts=trial.counts[np.argsort(-trial.counts.sum(axis=1))[:_FEATURES]])
    p_values, q_values = _p_and_q_values(trial, method, seed)
    changed = _p_and_q_values(trial.with_effect(random), method, seed)[0] if seed % 5 == 0 else None
    power = None if changed is None else np.mean(changed <= LEVEL)
    return Figures(np.mean(p_values <= LEVEL), (q_values <= DISCOVERY).any(), power)


ROWS = [
    Outcomes("differential_topics", method, name, partial(_outcome, DESIGNS[name], method))
    for method, names in (("poisson_lognormal", _INDEPENDENT), ("linear", _INDEPENDENT + _OTHERS))
    for name in names
]
