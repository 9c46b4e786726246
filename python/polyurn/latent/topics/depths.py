"""Keeping the depth of sequencing from passing for a difference in topics.

Deep samples weigh most in the likelihood, so the topics are fitted mainly to them. A deep sample can then be nearly
all one topic, while a shallow sample of the same kind is fitted as a mixture. And the prior leaves an absent topic
about α reads at any depth. Both make topics seem commoner in a shallow group. `benches/topics.py` measures the false
positive rate that remains.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.base.arrays import Floats, sparse, sparse_parts
from polyurn.base.running import Run
from polyurn.latent.topics.model import TopicModel
from polyurn.latent.topics.modes import Singles, TopicProblem
from polyurn.latent.topics.posterior import SamplingPlan, entries, warn_if_poor
from polyurn.stats.even_depths import depth_trend

# All of these are judgements, and none was tuned.
# Reads are thinned if an F-test at this level finds that log depth follows the design, by at least this much.
_DEPTH_TEST_LEVEL = 0.1
_NEGLIGIBLE_LOG_RATIO = 0.1
# Thinning leaves a sample about this many reads at least.
_FEWEST_READS = 100
# A topic is detected at this multiple of the α reads that the prior gives it, with α taken as at least ½.
_DETECTION_MULTIPLE, _LEAST_ALPHA = 5, 0.5
# The limit holds for the sample at this quantile of depth, and is at most this fraction of the average topic.
_SHALLOW_QUANTILE, _GREATEST_LIMIT = 0.1, 0.1
# The sampler's target on the thinned table, and the draws that it keeps, which are the most that a test may pool.
_ESS = 100
MOST_DRAWS = 50


@dataclass(frozen=True, eq=False)
class EvenDraws:
    """Draws × samples × topics of θ, from reads whose depths do not follow the design."""

    thetas: Singles
    depths: Floats
    alpha: float

    @classmethod
    def of(cls, model: TopicModel, design: Floats, run: Run) -> EvenDraws:
        """The model's own draws, or else those of its topics settled again on a thinned table."""
        study, settings = model.study, model.settings
        topics, alpha, gamma = settings["topics"], settings["alpha"], settings["gamma"]
        if (kept := _kept_fractions(study.depths, design)) is None:
            return cls(model.theta_draws, study.depths, alpha)
        counts = study.to_sparse()
        thinned = np.random.default_rng(run.seed).binomial(counts.data.astype(np.int64), kept[counts.indices])
        counts = sparse((thinned, counts.indices.copy(), counts.indptr.copy()), counts.shape)
        problem = TopicProblem(sparse_parts(counts), topics, alpha, gamma)
        depths: Floats = counts.sum(axis=0)

        reads = model.theta * depths[:, None]
        start = np.vstack([reads + alpha, model.beta.T * reads.sum(axis=0) + gamma]).astype(np.float32)
        mode = _core.topic_modes(problem, [0], start.ravel(), 0, run)[0][0]
        plan = SamplingPlan(settings["chains"], min(_ESS, settings["ess"]), settings["max_sweeps"])
        posterior = _core.topic_posterior(problem, mode, plan, MOST_DRAWS, run)
        warn_if_poor(entries(posterior, pl.DataFrame({"sample": study.sample_ids}), topics), None, plan)
        return cls(posterior["draws"][:, : reads.size].reshape(-1, *reads.shape), depths, alpha)

    @property
    def detection_limit(self) -> float:
        """The proportion below which shallow samples cannot tell a topic from none."""
        reads = _DETECTION_MULTIPLE * max(self.alpha, _LEAST_ALPHA)
        return float(min(reads / np.quantile(self.depths, _SHALLOW_QUANTILE), _GREATEST_LIMIT / self.thetas.shape[2]))


def _kept_fractions(depths: Floats, design: Floats) -> Floats | None:
    """The fraction of each sample's reads that undoes the design's effect on depth, if an F-test sees one.

    Log depth is regressed on the design, and a sample keeps exp(the least fitted value − its own).
    """
    fitted, p_value = depth_trend(np.log(depths), design, np.ones((len(depths), 1)))
    if np.ptp(fitted) < _NEGLIGIBLE_LOG_RATIO or p_value >= _DEPTH_TEST_LEVEL:
        return None
    return np.asarray(np.clip(np.maximum(np.exp(fitted.min() - fitted), _FEWEST_READS / depths), 0, 1))
