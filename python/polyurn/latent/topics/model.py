"""The result of `pu.topics`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, Indices, cell_rows
from polyurn.base.errors import InputError, check_choice, check_number, counted
from polyurn.base.running import Progress
from polyurn.base.text import aligned
from polyurn.data.ids import positions, take_rows
from polyurn.data.labels import feature_columns, feature_labels
from polyurn.data.study import Study
from polyurn.io.output import Writer
from polyurn.latent.topics.check import TopicCheck
from polyurn.latent.topics.modes import Singles, has_reads
from polyurn.latent.topics.posterior import describe_mixing, matrix
from polyurn.latent.topics.proportions import SAVED_DRAWS, Profiles, TopicProportions, topic_proportions
from polyurn.results.result import Plots, Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from polyurn.base.arrays import Sparse

Kind = Literal["proportions", "groups", "features", "tree"]
_MOST_PLOTTED_FEATURES = 48


@dataclass(frozen=True, eq=False, repr=False)
class TopicModel(Result):
    """The posterior of a topic model. Topics are numbered from 1, the largest first.

    Attributes:
        table: θ, with a row for each sample and topic: its posterior `mean`, `std_error`, central 95% interval
            (`lower`, `upper`), `ess` and `r_hat`.
        profiles: The same for β, with a row for each feature and topic.
        modes: The distinct modes that the search met, from the best down.
        found: How many independent starts reached the best mode, or one as high.
        check: The posterior predictive check, unless there were no replicates.
        agreement: For each topic, the weakest correlation between two chains' means of θ.
        theta_draws: Draws × samples × topics: up to 200 draws, evenly spread over the chains.
        beta_draws: Draws × topics × features, paired with them.
        effort: The sweeps that the search and the sampler took, the draws, and the acceptance rate.
    """

    profiles: pl.DataFrame
    modes: pl.DataFrame
    found: int
    check: TopicCheck | None
    agreement: Floats
    theta_draws: Singles
    beta_draws: Singles
    effort: dict[str, float]
    study: Study

    @property
    def theta(self) -> Floats:
        """Samples × topics: the posterior mean of each sample's topic proportions."""
        return matrix(self.table, "mean")

    @property
    def beta(self) -> Floats:
        """Topics × features: the posterior mean of each topic's feature proportions."""
        return matrix(self.profiles, "mean").T

    @property
    def log_likelihood(self) -> float:
        """Σ y log(θβ) at the posterior means."""
        counts = self.study.to_sparse()
        return float(counts.data @ np.log(fitted_abundances(counts, self.theta, self.beta)))

    @property
    def overview(self) -> pl.DataFrame:
        """Each topic's mean θ (`share`), the `samples` in which it is largest, and its distinctive `features`."""
        theta, top = self.theta, self.distinctive(3)
        names = np.array(feature_labels(top[:, : self.study.taxonomy.width], 36))
        numbers = np.arange(1, theta.shape[1] + 1)
        return pl.DataFrame(
            {
                "topic": numbers,
                "share": theta.mean(axis=0),
                "samples": np.bincount(theta.argmax(axis=1), minlength=len(numbers)),
                "agreement": pl.Series(self.agreement, nan_to_null=True),
                "features": [", ".join(names[top["topic"].to_numpy() == number]) for number in numbers],
            }
        )

    def distinctive(self, count: int = 10) -> pl.DataFrame:
        """For each topic, up to `count` features that best set it apart from every other topic.

        `share` is the feature's relative abundance β in the topic, and `next_share` its largest in another, β'.
        `score` is their Poisson divergence, β log(β / β') + β' − β (Dey, Hsiao and Stephens 2017). `log2_ratio`,
        `lower` and `upper` are the posterior of β / β'.
        """
        check_number("count", count, 1, whole=True)
        beta = self.beta
        topics, owners = len(beta), beta.argmax(axis=0)
        largest, next_largest = beta.max(axis=0), np.sort(beta, axis=0)[-min(2, topics)]
        score = largest * np.log(largest / next_largest) + next_largest - largest
        ranked = np.lexsort((-largest, -score, owners))
        ranked = ranked[has_reads(self.study)[ranked]]
        chosen = np.concatenate([ranked[owners[ranked] == topic][:count] for topic in range(topics)])
        ratios = _log2_ratios(self.beta_draws[:, :, chosen].astype(np.float64), owners[chosen])
        lower, upper = np.quantile(ratios, [0.025, 0.975], axis=0)
        columns = {
            "topic": owners[chosen] + 1,
            "share": largest[chosen],
            "next_share": next_largest[chosen],
            "score": score[chosen],
            "log2_ratio": ratios.mean(axis=0),
            "lower": lower,
            "upper": upper,
        }
        return take_rows(feature_columns(self.study.taxonomy, columns), chosen).hstack(pl.DataFrame(columns))

    def predict(self, study: Study, *, threads: int | None = None, progress: Progress = True) -> TopicProportions:
        """The topic proportions of new samples; `pu.topic_proportions` has more options."""
        return topic_proportions(study, self, seed=self.settings["seed"], threads=threads, progress=progress)

    def headline(self) -> str:
        (features, samples), settings = self.study.shape, self.settings
        lines = [
            f"{counted(settings['topics'], 'topic')} of {counted(features, 'feature')} in "
            f"{counted(samples, 'sample')}, log likelihood {self.log_likelihood:,.0f}",
            f"The best mode was reached by {self.found} of {counted(settings['starts'], 'start')}.",
        ]
        if self.modes.height > 1:
            rival = self.modes.row(1, named=True)
            lines[-1] += (
                f" The runner-up is {rival['below_best']:,.0f} lower in log posterior and moves "
                f"{rival['theta_distance']:.0%} of θ, most in topic {rival['most_changed_topic']}."
            )
        if unseen := int((~has_reads(self.study)).sum()):
            lines.append(f"No reads in {counted(unseen, 'feature')}; filter_features(min_samples=1) leaves such out.")
        verdict = self.check.headline().splitlines()[:1] if self.check else []
        return "\n  ".join([*lines, *describe_mixing(self.table), *verdict])

    def summary(self) -> str:
        overview = self.overview
        rows = [[str(topic), f"{share:.1%}", str(samples)] for topic, share, samples, *_ in overview.rows()]
        lines = aligned([["topic", "share", "largest in"], *rows])
        named = map("  ".join, zip(lines, ["distinctive features", *overview["features"]], strict=True))
        return "\n".join([self.headline(), "", *named])

    def tables(self) -> dict[str, pl.DataFrame]:
        named = {"topics": self.overview, "distinctive": self.distinctive(), "modes": self.modes}
        return {"table": self.table, "profiles": self.profiles, **named} | (
            {"check": self.check.table} if self.check else {}
        )

    def writers(self, *, plots: Plots) -> dict[str, Writer]:
        return super().writers(plots=plots) | {SAVED_DRAWS: Profiles.of(self).save}

    def figures(self) -> dict[str, Figure]:
        kinds: list[Kind] = ["proportions", "features"]
        kinds += ["groups"] if self.settings["by"] else []
        kinds += ["tree"] if self.study.tree else []
        figures: dict[str, Figure] = {kind: self.plot(kind) for kind in kinds}
        return figures | ({"check": self.check.plot()} if self.check else {})

    def plot(self, kind: Kind = "proportions", *, by: str | None = None, ax: Axes | None = None) -> Figure:
        """θ by sample, or by group; each topic's distinctive features; or the topics along the tree."""
        from polyurn.plot import topics as plots

        check_choice("kind", kind, get_args(Kind))
        if kind == "features":
            top = self.distinctive(int(np.clip(_MOST_PLOTTED_FEATURES // self.settings["topics"], 1, 10)))
            places = positions(top["feature"], self.study.feature_ids, "feature")
            return plots.features(self.beta[:, places], top[:, : self.study.taxonomy.width], ax)
        if kind == "tree":
            if self.study.tree is None:
                raise InputError("This plot needs a tree. Give one as tree= (--tree); agglomerating drops it.")
            return plots.along_tree(self.beta, self.study.taxonomy, self.study.tree, ax)
        draw = plots.proportions if kind == "proportions" else plots.by_group
        return draw(self.theta, self.study.samples, by or self.settings["by"], ax)


def _log2_ratios(draws: Floats, owners: Indices) -> Floats:
    """Draws × features: each feature's β in its own topic over its largest in any other. A lone topic has no other."""
    if draws.shape[1] == 1:
        return np.zeros_like(draws[:, 0])
    is_own = np.arange(draws.shape[1])[:, None] == owners
    return np.asarray(np.log2(np.where(is_own, draws, 0).max(axis=1) / np.where(is_own, 0, draws).max(axis=1)))


def fitted_abundances(counts: Sparse, theta: Floats, beta: Floats) -> Floats:
    """The relative abundance θβ at each stored cell of features × samples."""
    features, abundances = cell_rows(counts), np.zeros(counts.nnz)
    for in_samples, in_features in zip(theta.T, beta, strict=True):
        abundances += in_samples[counts.indices] * in_features[features]
    return abundances
