"""Posterior predictive checks of a topic model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.base.arrays import require_memory
from polyurn.base.errors import check_choice
from polyurn.base.running import Run
from polyurn.data.ids import rows_for
from polyurn.data.labels import feature_columns
from polyurn.data.study import Study
from polyurn.latent.topics.modes import Singles
from polyurn.latent.topics.posterior import evenly
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

STATISTICS = {
    "maximum": "a feature's largest count",
    "prevalence": "the samples that have a feature",
    "richness": "the features that a sample has",
}
# A model that fits leaves about 5% outside, or fewer. Twice that, a judgement, is called a misfit.
_MISFIT = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class TopicCheck(Result):
    """Statistics of the table, beside those of tables simulated from the posterior.

    Attributes:
        table: A row for each feature's `maximum` and `prevalence` and each sample's `richness`, as `statistic`
            says: the `observed` value, the simulations' median (`expected`) and central 95% (`lower`, `upper`),
            and the two-sided posterior predictive `p_value`.
    """

    def outside(self) -> dict[str, tuple[float, float]]:
        """For each statistic, the fractions of the observed values that are below and above the simulated 95%."""
        names, seen, low, high = (self.table[name].to_numpy() for name in ("statistic", "observed", "lower", "upper"))
        return {
            name: (float((seen < low)[names == name].mean()), float((seen > high)[names == name].mean()))
            for name in STATISTICS
        }

    def headline(self) -> str:
        outside = self.outside()
        lines = [
            "The table is unlike those that the model simulates, so the intervals understate the uncertainty."
            if any(sum(fractions) > _MISFIT for fractions in outside.values())
            else "The table is like those that the model simulates.",
            *(
                f"{name} ({STATISTICS[name]}): {below:.0%} below the simulated 95%, {above:.0%} above"
                for name, (below, above) in outside.items()
            ),
        ]
        return "\n  ".join(lines)

    def plot(
        self, statistic: Literal["maximum", "prevalence", "richness"] | None = None, *, ax: Axes | None = None
    ) -> Figure:
        """The observed values against the simulated ones. On your own axes the default is the maximum."""
        from polyurn.plot.topics import predictive

        if statistic is None:
            return predictive(self.table, STATISTICS, ax)
        check_choice("statistic", statistic, STATISTICS)
        return predictive(self.table, {statistic: STATISTICS[statistic]}, ax)


def predictive_check(study: Study, theta_draws: Singles, beta_draws: Singles, replicates: int, run: Run) -> TopicCheck:
    """A replicate is Multinomial(depth, θβ) at one draw, and p = 2 (1 + the lesser tail) / (1 + replicates)."""
    (features, samples), counts = study.shape, study.to_sparse()
    require_memory(32 * replicates * (2 * features + samples), "This predictive check")
    thetas, betas = (evenly(draws, replicates) for draws in (theta_draws, beta_draws))
    depths = study.depths.astype(np.int64).tolist()
    simulated = _core.topic_replicates(
        thetas.reshape(len(thetas), -1), betas.reshape(len(betas), -1), depths, replicates, run
    )

    richness = np.bincount(counts.indices, minlength=samples)
    observed = np.concatenate([counts.max(axis=1).toarray().ravel(), np.diff(counts.indptr), richness])
    tail = np.minimum((simulated >= observed).sum(axis=0), (simulated <= observed).sum(axis=0))
    columns = {
        "sample": pl.Series([None] * (2 * features) + study.sample_ids, dtype=pl.String),
        "statistic": np.repeat(list(STATISTICS), [features, features, samples]),
        "observed": observed,
        "expected": np.median(simulated, axis=0),
        "lower": np.quantile(simulated, 0.025, axis=0, method="lower"),
        "upper": np.quantile(simulated, 0.975, axis=0, method="higher"),
        "p_value": np.minimum(2 * (tail + 1) / (replicates + 1), 1),
    }
    described = rows_for(study.feature_ids * 2, feature_columns(study.taxonomy, columns))
    table = described.vstack(described.clear(samples)).hstack(pl.DataFrame(columns))
    return TopicCheck(table, settings_of("topic_check", topics=thetas.shape[2], replicates=replicates, seed=run.seed))
