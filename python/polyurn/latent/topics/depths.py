"""Keeping the depth of sequencing from passing for a difference in topics.

Topics follow the deep samples, which then look pure while shallow ones look mixed. And the prior leaves an absent
topic about α reads at any depth. Both make topics seem commoner in a shallow group.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.base.arrays import Floats, sparse, sparse_parts
from polyurn.base.running import Run
from polyurn.latent.topics.model import TopicModel
from polyurn.latent.topics.modes import Problem, Singles
from polyurn.latent.topics.posterior import Plan, entries, warn_if_poor

_LEVEL = 0.1
_NEGLIGIBLE_LOG_RATIO = 0.1
_FEWEST_READS = 100
_DETECTED_READS = 5
_ESS = 100
_DRAWS = 50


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
        if (kept := _kept_shares(study.depths, design)) is None:
            return cls(model.theta_draws, study.depths, alpha)
        counts = study.to_sparse()
        thinned = np.random.default_rng(run.seed).binomial(counts.data.astype(np.int64), kept[counts.indices])
        counts = sparse((thinned, counts.indices.copy(), counts.indptr.copy()), counts.shape)
        problem = Problem(sparse_parts(counts), topics, alpha, gamma)
        depths: Floats = counts.sum(axis=0)

        reads = model.theta * depths[:, None]
        start = np.vstack([reads + alpha, model.beta.T * reads.sum(axis=0) + gamma]).astype(np.float32)
        mode = _core.topic_modes(problem, [0], start.ravel(), 0, run)[0][0]
        plan = Plan(settings["chains"], min(_ESS, settings["ess"]), settings["max_sweeps"])
        posterior = _core.topic_posterior(problem, mode, plan, _DRAWS, run)
        warn_if_poor(entries(posterior, pl.DataFrame({"sample": study.sample_ids}), topics), None, plan)
        return cls(posterior["draws"][:, : reads.size].reshape(-1, *reads.shape), depths, alpha)

    @property
    def detection_limit(self) -> float:
        """The share below which shallow samples cannot tell a topic from none."""
        reads = _DETECTED_READS * max(self.alpha, 0.5)
        return float(min(reads / np.quantile(self.depths, 0.1), 0.1 / self.thetas.shape[2]))


def _kept_shares(depths: Floats, design: Floats) -> Floats | None:
    """The share of each sample's reads that undoes the design's effect on depth, if an F-test sees one."""
    from scipy.special import fdtri

    logs, (samples, columns) = np.log(depths), design.shape
    fitted = design @ np.linalg.lstsq(design, logs)[0]
    explained, residual = fitted.var() / (columns - 1), (logs - fitted).var() / (samples - columns)
    if np.ptp(fitted) < _NEGLIGIBLE_LOG_RATIO or explained <= residual * fdtri(
        columns - 1, samples - columns, 1 - _LEVEL
    ):
        return None
    return np.asarray(np.clip(np.maximum(np.exp(fitted.min() - fitted), _FEWEST_READS / depths), 0, 1))
