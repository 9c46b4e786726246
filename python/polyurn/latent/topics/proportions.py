"""`pu.topic_proportions`: new samples in terms of known topics."""

from __future__ import annotations

import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
import polars as pl

from polyurn import _core
from polyurn.base.arrays import Floats, sparse, sparse_parts
from polyurn.base.errors import InputError, counted, listing
from polyurn.base.running import Progress, Seed, Threads, running
from polyurn.data.ids import ids_where
from polyurn.data.study import Study
from polyurn.design.variables import as_groups, complete_column
from polyurn.io import bundle
from polyurn.latent.topics.modes import Singles, TopicProblem, has_reads, require_reads
from polyurn.latent.topics.options import Chains, Ess, MaxSweeps, PlotGroups
from polyurn.latent.topics.posterior import SamplingPlan, describe_mixing, entries, matrix, warn_if_poor
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SAVED_DRAWS = "beta_draws.npz"


@runtime_checkable
class _Fitted(Protocol):
    """A `TopicModel`, whose module imports this one."""

    study: Study
    beta_draws: Singles
    settings: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Profiles:
    """All that new samples need of a model: its features, draws × topics × features of β, and α."""

    features: list[str]
    draws: Singles
    alpha: float

    @classmethod
    def of(cls, model: object) -> Profiles:
        if isinstance(model, str | os.PathLike):
            return cls._load(Path(model).expanduser())
        if not isinstance(model, _Fitted):
            raise InputError(
                f"model must be a result of pu.topics, its file or its folder, not {type(model).__name__}."
            )
        return cls(model.study.feature_ids, model.beta_draws, model.settings["alpha"])

    @classmethod
    def _load(cls, path: Path) -> Profiles:
        """From a saved model, or from the draws in a folder of results. Both are zip files."""
        path = path / SAVED_DRAWS if path.is_dir() else path
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
                if bundle.INDEX in saved:
                    return cls.of(bundle.read_bundle(file, str(path)))
                loaded = cls(saved["features"].tolist(), saved["draws"].astype(np.float32), float(saved["alpha"]))
        except InputError:
            raise
        except (OSError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is damaged or holds something else"
            raise InputError(
                f"Cannot read a topic model from {path}: {reason}. Give the file that the model was saved as, or the "
                "folder that it was written to."
            ) from error
        if loaded.draws.shape[2:] != (len(loaded.features),):
            raise InputError(f"Cannot read a topic model from {path}: its draws do not match its features.")
        return loaded

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, features=self.features, draws=self.draws, alpha=self.alpha)


@dataclass(frozen=True, eq=False, repr=False)
class TopicProportions(Result):
    """The topic proportions of new samples.

    Attributes:
        table: As a topic model's, with `unknown_reads`: the fraction of the sample's reads that were left out
            because the model lacks their features.
    """

    _samples: pl.DataFrame

    @property
    def theta(self) -> Floats:
        """Samples × topics: the posterior means."""
        return matrix(self.table, "mean")

    def headline(self) -> str:
        (samples, topics), unknown = self.theta.shape, matrix(self.table, "unknown_reads")[:, 0]
        lines = [f"{counted(topics, 'topic')} in {counted(samples, 'new sample')}", *describe_mixing(self.table)]
        if unknown.any():
            lines.append(
                f"Reads of features that the model lacks were left out: {unknown.mean():.1%} of the average sample, "
                f"and {unknown.max():.1%} of {self._samples.to_series()[int(unknown.argmax())]!r}."
            )
        return "\n  ".join(lines)

    def plot(self, *, by: str | None = None, ax: Axes | None = None) -> Figure:
        """Each sample's topic proportions."""
        from polyurn.plot.topics import proportions

        return proportions(self.theta, self._samples, by or self.settings["by"], ax)


@analysis
def topic_proportions(
    study: Study,
    model: Result | str | os.PathLike[str],
    *,
    chains: Chains = 4,
    ess: Ess = 400,
    max_sweeps: MaxSweeps = 100_000,
    by: PlotGroups = None,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> TopicProportions:
    """Find the topic proportions of new samples under a topic model that is already fitted.

    The new samples do not change the topics. Their θ is drawn given each posterior draw of β in turn, so the
    intervals carry the topics' uncertainty.

    Args:
        study: The new samples. Their features are matched with the model's by id.
        model: The topic model, the file that it was saved as, or the folder that it was written to.
    """
    require_reads(study)
    known, plan = Profiles.of(model), SamplingPlan(chains, ess, max_sweeps)
    if by is not None:
        as_groups(complete_column(study.samples, by))
    places = {name: place for place, name in enumerate(known.features)}
    found = np.array([places.get(name, -1) for name in study.feature_ids])
    if (found < 0).all():
        raise InputError(
            f"The samples share no feature with the model. They have {listing(study.feature_ids, 3)}; "
            f"the model has {listing(known.features, 3)}. Agglomerate both at the same rank."
        )
    rows = np.flatnonzero((found >= 0) & has_reads(study))
    rows = rows[np.argsort(found[rows])]
    counts = sparse(study.to_sparse()[rows])
    depths: Floats = counts.sum(axis=0)
    if empty := ids_where(study.samples, depths == 0):
        raise InputError(f"These samples have no reads of the model's features: {listing(empty)}. Leave them out.")

    topics = known.draws.shape[1]
    betas = known.draws[:, :, found[rows]].transpose(0, 2, 1).ravel()
    with running(seed, threads, progress) as run:
        # γ plays no part once β is given.
        posterior = _core.topic_proportions(
            TopicProblem(sparse_parts(counts), topics, known.alpha, 1), betas, plan, run
        )
    ids = pl.DataFrame({"sample": study.sample_ids, "unknown_reads": 1 - depths / study.depths})
    table = entries(posterior, ids, topics)
    warn_if_poor(table, None, plan)
    return TopicProportions(table, settings_of("topic_proportions", topics=topics), study.samples)
