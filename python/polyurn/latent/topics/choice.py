"""`pu.choose_topics`: how many topics the data support."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
import polars as pl

from polyurn.base.arrays import Floats, sparse, sparse_parts
from polyurn.base.errors import InputError, check_choice, counted
from polyurn.base.executors import Workers, spread
from polyurn.base.options import Bounds, Option, ShellForm, as_whole_numbers
from polyurn.base.running import Progress, Run, Seed, Threads, running
from polyurn.base.text import aligned
from polyurn.data.study import Study
from polyurn.latent.topics.model import fitted_abundances
from polyurn.latent.topics.modes import Mode, Search, TopicProblem, has_reads, require_reads, search
from polyurn.latent.topics.options import Alpha, Gamma, Starts
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from polyurn.base.arrays import Sparse

_USUAL_MOST = 12
# Above this Pearson dispersion, the headline blames a rising curve on overdispersion. A judgement.
_OVERDISPERSED = 1.5


@dataclass(frozen=True, eq=False, repr=False)
class TopicChoice(Result):
    """How well each number of topics predicts held-out reads, and how the topics split.

    Attributes:
        table: For each number of `topics`: the `held_out` log likelihood for each read, how far it is
            `below_best` and the `std_error` of that, the Pearson `dispersion` (1 if the topics explain all but
            the sampling of reads), the `refinement` (the fraction of each topic that comes from its main parent,
            on average), how many starts `found` the best mode, and whether the number was `chosen`.
        splits: The `share` of the average sample that passes from each `topic` of a model with `topics` to
            each `next_topic` of the one with `next_topics`.
    """

    splits: pl.DataFrame

    @property
    def topics(self) -> int | None:
        """The fewest topics that predict as well as the best; None if the curve is still rising at the end."""
        return next(itertools.compress(self.table["topics"], self.table["chosen"]), None)

    def headline(self) -> str:
        tried, held_out, dispersion = (self.table[name].to_numpy() for name in ("topics", "held_out", "dispersion"))
        if self.topics is not None:
            lines = [
                f"{counted(self.topics, 'topic')}: the fewest that predict held-out reads as well as any number tried"
            ]
            if self.topics == tried[0] > 1:
                lines.append("That is the fewest that was tried, and fewer may do.")
            return "\n  ".join(lines)
        lines = [f"No number is chosen: the held-out likelihood is still rising at {tried[-1]} topics."]
        if dispersion[-1] < _OVERDISPERSED:
            return f"{lines[0]}\n  Try more."
        gains = (held_out - held_out[0]) / (held_out[-1] - held_out[0])
        half, most = (tried[np.argmax(gains >= part)] for part in (0.5, 0.8))
        lines += [
            f"The counts are overdispersed: they vary {dispersion[-1]:,.1f} times as much as that model allows. "
            "Held-out reads have their sample's extra variation too, so more topics will keep winning.",
            f"Choose by what you can interpret. Half of the gain over {tried[0]} is reached at {half} topics, and "
            f"80% at {most}; the splits show which topics last.",
        ]
        return "\n  ".join(lines)

    def summary(self) -> str:
        rows = [
            [
                f"{row['topics']} *" if row["chosen"] else str(row["topics"]),
                f"{row['held_out']:.4f}",
                f"{row['below_best']:.4f} ± {row['std_error']:.4f}",
                f"{row['dispersion']:,.1f}",
                "" if row["refinement"] is None else f"{row['refinement']:.2f}",
            ]
            for row in self.table.rows(named=True)
        ]
        titles = ["topics", "held out", "below best", "dispersion", "refinement"]
        return "\n".join([self.headline(), "", *aligned([titles, *rows])])

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table, "splits": self.splits}

    def figures(self) -> dict[str, Figure]:
        return {"held_out": self.plot("held_out"), "splits": self.plot("splits")}

    def plot(self, kind: Literal["held_out", "splits"] = "held_out", *, ax: Axes | None = None) -> Figure:
        """The held-out likelihood against the number of topics, or how the topics split as it grows."""
        from polyurn.plot import topics as plots

        check_choice("kind", kind, ["held_out", "splits"])
        return plots.held_out(self.table, ax) if kind == "held_out" else plots.splits(self.splits, ax)


@analysis
def choose_topics(
    study: Study,
    candidates: Annotated[
        Iterable[int] | None, Option(shell=ShellForm(str | None, "--candidates 2-12", as_whole_numbers))
    ] = None,
    *,
    alpha: Alpha = 0.8,
    gamma: Gamma = 0.5,
    held_out: Annotated[float, Option(bounds=Bounds(0.01, 0.9))] = 0.2,
    starts: Starts = 4,
    seed: Seed = 0,
    threads: Threads = None,
    executor: Workers = None,
    progress: Progress = True,
) -> TopicChoice:
    """Compare numbers of topics by how well they predict held-out reads.

    Each read is held out by chance. For each number of topics, the best mode of the other reads predicts
    them, and scores Σ y log(θβ) / Σ y. The fewest topics within two standard errors of the best score are chosen.
    Real counts often vary more than any topic model allows; the curve then never turns, and the result says so
    instead of choosing.

    Args:
        study: The counts.
        candidates: The numbers of topics to try; by default 1 to 12, or as many as the table allows.
        held_out: The fraction of the reads to hold out.

    >>> import polyurn as pu
    >>> pu.choose_topics(pu.example(), range(1, 4)).topics is None
    True
    """
    require_reads(study)
    problems = _problems(study, candidates, alpha, gamma)
    tried = list(problems)
    with running(seed, threads, progress) as run:
        fitted = study.thin(1 - held_out, seed=seed, threads=threads).to_sparse()
        unseen = sparse(study.to_sparse() - fitted)
        if not (fitted.nnz and unseen.nnz):
            raise InputError(f"{counted(int(study.depths.sum()), 'read')} are too few to hold some out.")
        shared = (replace(problems[tried[0]], counts=sparse_parts(fitted)), starts, run.seed)
        searches = spread(_search, shared, tried, "trying numbers of topics", executor, run)

    modes = [found.best for found in searches]
    scores, below_best, std_errors = _held_out_scores(unseen, modes)
    fewest = int(np.argmax(below_best <= 2 * std_errors))
    flows = [before.theta.T @ after.theta / study.shape[1] for before, after in itertools.pairwise(modes)]
    table = {
        "topics": tried,
        "held_out": scores,
        "below_best": below_best,
        "std_error": std_errors,
        "dispersion": [_dispersion(fitted, mode.theta, mode.beta) for mode in modes],
        "refinement": [None, *(float(flow.max(axis=0).sum()) for flow in flows)],
        "found": [found.found for found in searches],
        "chosen": [place == fewest < len(tried) - 1 for place in range(len(tried))],
    }
    splits = [(*flow.shape, k + 1, m + 1, float(flow[k, m])) for flow in flows for k, m in np.ndindex(flow.shape)]
    return TopicChoice(
        pl.DataFrame(table),
        settings_of("choose_topics", candidates=tried),
        pl.DataFrame(splits, schema=["topics", "next_topics", "topic", "next_topic", "share"], orient="row"),
    )


def _problems(study: Study, candidates: Iterable[int] | None, alpha: float, gamma: float) -> dict[int, TopicProblem]:
    if candidates is None:
        most = min(_USUAL_MOST, study.shape[1], int(has_reads(study).sum()))
        candidates = range(1, max(most, 2) + 1)
    listed = candidates if isinstance(candidates, Iterable) and not isinstance(candidates, str) else []
    problems = {
        problem.topics: problem for problem in (TopicProblem.of(study, count, alpha, gamma) for count in listed)
    }
    if len(problems) < 2:
        raise InputError(f"Give two or more numbers of topics to compare, such as range(2, 13), not {candidates!r}.")
    return dict(sorted(problems.items()))


def _search(shared: tuple[TopicProblem, int, int], topics: int, threads: int) -> Search:
    problem, starts, seed = shared
    return search(replace(problem, topics=topics), starts, None, Run(seed, threads))


def _held_out_scores(unseen: Sparse, modes: list[Mode]) -> tuple[Floats, Floats, Floats]:
    """Each mode's log likelihood per read, how far it is below the best, and the standard error of that difference.

    The difference is a mean over the reads, which are taken as independent.
    """
    reads = unseen.sum()
    log_likelihoods = np.array([np.log(fitted_abundances(unseen, mode.theta, mode.beta)) for mode in modes])
    scores = log_likelihoods @ unseen.data / reads
    differences, below_best = log_likelihoods[scores.argmax()] - log_likelihoods, scores.max() - scores
    return scores, below_best, np.sqrt((differences - below_best[:, None]) ** 2 @ unseen.data) / reads


def _dispersion(counts: Sparse, theta: Floats, beta: Floats) -> float:
    """Pearson's χ² over the number of cells. Σ (y − μ)² / μ = Σ y² / μ − Σ y, which needs only the non-zero cells."""
    depths: Floats = counts.sum(axis=0)
    chi_square = (
        counts.data**2 / (depths[counts.indices] * fitted_abundances(counts, theta, beta))
    ).sum() - depths.sum()
    return float(chi_square / (np.count_nonzero(np.diff(counts.indptr)) * np.count_nonzero(depths)))
