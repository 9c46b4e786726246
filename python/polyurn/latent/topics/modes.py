"""The search for a topic model's best mode, and how its rivals differ."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polyurn import _core
from polyurn.base.arrays import Floats, Indices, SparseParts, sparse_parts
from polyurn.base.errors import InputError, check_number, counted
from polyurn.base.executors import spread
from polyurn.base.running import Run
from polyurn.data.study import Study, require_study

Singles: TypeAlias = NDArray[np.float32]

# Two fits are one mode if their θ differ by less than this total variation distance in the average sample. A judgement.
SAME_MODE = 0.02
# Log posteriors that are closer than this, a density ratio of 20, are taken as tied. A judgement.
TIE = 3.0
# The effort of the search, a judgement: the merge-split and blurring moves of one climb, the further climbs from the
# best mode in one round, and the rounds. `benches/topics.py` measures how well five seeds then agree on a real table.
_MOVES = 24
_CONTINUATIONS = 4
_MOST_ROUNDS = 4
# No sample has this many reads, so such a table holds something else.
_MOST_READS = 1e10


@dataclass(frozen=True, eq=False)
class TopicProblem:
    """Features × samples, the number of topics and the priors."""

    counts: SparseParts
    topics: int
    alpha: float
    gamma: float

    @classmethod
    def of(cls, study: Study, topics: int, alpha: float, gamma: float) -> TopicProblem:
        require_reads(study)
        check_number("The number of topics", topics, 1, whole=True)
        seen = int(has_reads(study).sum())
        for most, what in (
            (study.shape[1], counted(study.shape[1], "sample")),
            (seen, f"{counted(seen, 'feature')} with reads"),
        ):
            if topics > most:
                raise InputError(
                    f"{topics} topics are more than the {what}, so they cannot be told apart. Ask for fewer."
                )
        check_number("The number of topics", topics, 1, _core.MAX_TOPICS, whole=True)
        return cls(sparse_parts(study.to_sparse()), int(topics), float(alpha), float(gamma))


def has_reads(study: Study) -> NDArray[np.bool_]:
    """Which features have any."""
    return np.diff(study.to_sparse().indptr) > 0


def require_reads(study: Study) -> None:
    require_study(study).require_counts("A topic model")
    study.require_reads("A topic model")
    if (depths := study.depths).max() > _MOST_READS:
        raise InputError(
            f"Sample {study.sample_ids[depths.argmax()]!r} has {depths.max():.3g} reads, and a topic model takes up "
            f"to {_MOST_READS:.0e}. Give counts of reads, not of bases or cells."
        )


@dataclass(frozen=True, eq=False)
class Mode:
    """Where a climb ended.

    `amounts` has a row for each sample and then each feature: its reads from each topic, plus the prior's α or γ.
    `log_likelihood` is Σ y log(θβ), and `log_posterior` adds α Σ log θ + γ Σ log β: the density of the log proportions.
    """

    amounts: Singles
    samples: int
    log_likelihood: float
    log_posterior: float
    sweeps: int

    @property
    def theta(self) -> Floats:
        rows = self.amounts[: self.samples].astype(np.float64)
        return np.asarray(rows / rows.sum(axis=1, keepdims=True))

    @property
    def beta(self) -> Floats:
        rows = self.amounts[self.samples :].T.astype(np.float64)
        return np.asarray(rows / rows.sum(axis=1, keepdims=True))

    def relabelled(self, order: Indices) -> Mode:
        return dataclasses.replace(self, amounts=np.ascontiguousarray(self.amounts[:, order]))

    def differences(self, other: Mode) -> Floats:
        """Samples × topics: how far the other's θ is from this one's, under the best match of their topics."""
        order = np.array(_core.match_topics(self.amounts.ravel(), other.amounts.ravel(), self.amounts.shape[1]))
        return other.theta[:, order] - self.theta

    def distance(self, other: Mode) -> float:
        """The total variation distance ½ Σ |θ − θ'|, in the average sample."""
        return float(np.abs(self.differences(other)).sum(axis=1).mean() / 2)


@dataclass(frozen=True, eq=False)
class Search:
    """The best mode, with its largest topic first, and where each independent start ended."""

    best: Mode
    ends: list[Mode]
    sweeps: int

    @property
    def found(self) -> int:
        """How many starts ended at the best mode, or as high."""
        tied = self.best.log_posterior - TIE
        return sum(end.log_posterior > tied or self.best.distance(end) < SAME_MODE for end in self.ends)

    def distinct(self) -> list[tuple[Mode, int]]:
        """The modes from the best down, each with the number of starts that ended there."""
        modes, starts = [self.best], [0]
        for end in sorted(self.ends, key=lambda end: -end.log_posterior):
            place = next((k for k, mode in enumerate(modes) if mode.distance(end) < SAME_MODE), len(modes))
            if place == len(modes):
                modes, starts = [*modes, end], [*starts, 0]
            starts[place] += 1
        return list(zip(modes, starts, strict=True))

    def table(self, sample_ids: Sequence[str], intervals: tuple[Floats, Floats]) -> pl.DataFrame:
        rows = []
        for number, (mode, starts) in enumerate(self.distinct(), 1):
            differences = self.best.differences(mode)
            theta, moved = self.best.theta + differences, np.abs(differences)
            most = (int(moved.sum(axis=0).argmax()) + 1, sample_ids[moved.sum(axis=1).argmax()])
            rows.append(
                {
                    "mode": number,
                    "starts": starts,
                    "log_likelihood": mode.log_likelihood,
                    "log_posterior": mode.log_posterior,
                    "below_best": self.best.log_posterior - mode.log_posterior,
                    "theta_distance": self.best.distance(mode),
                    "outside_intervals": float(((theta < intervals[0]) | (theta > intervals[1])).mean()),
                    "most_changed_topic": most[0] if number > 1 else None,
                    "most_changed_sample": most[1] if number > 1 else None,
                }
            )
        return pl.DataFrame(rows, schema_overrides={"most_changed_topic": pl.Int64, "most_changed_sample": pl.String})


def search(problem: TopicProblem, starts: int, executor: Executor | None, run: Run) -> Search:
    """Independent starts, and then rounds of further moves from the best for as long as they gain."""
    ends = _climbs(problem, None, range(starts), executor, run)
    best, sweeps = _highest(ends), sum(end.sweeps for end in ends)
    for first in range(starts, starts + _MOST_ROUNDS * _CONTINUATIONS, _CONTINUATIONS):
        further = _climbs(problem, best.amounts.ravel(), range(first, first + _CONTINUATIONS), executor, run)
        before, best, sweeps = best, _highest([best, *further]), sweeps + sum(end.sweeps for end in further)
        if best.log_posterior < before.log_posterior + TIE:
            break
    return Search(best.relabelled(np.argsort(-best.theta.sum(axis=0), kind="stable")), ends, sweeps)


def _highest(modes: Sequence[Mode]) -> Mode:
    return max(modes, key=lambda mode: mode.log_posterior)


def _climbs(
    problem: TopicProblem, origin: Singles | None, numbers: range, executor: Executor | None, run: Run
) -> list[Mode]:
    if executor is None:
        return _climb_here(problem, origin, list(numbers), run)
    return spread(_climb, (problem, origin, run.seed), numbers, "searching for the best mode", executor, run)


def _climb(shared: tuple[TopicProblem, Singles | None, int], number: int, threads: int) -> Mode:
    problem, origin, seed = shared
    return _climb_here(problem, origin, [number], Run(seed, threads))[0]


def _climb_here(problem: TopicProblem, origin: Singles | None, numbers: list[int], run: Run) -> list[Mode]:
    ends = _core.topic_modes(problem, numbers, origin, _MOVES, run)
    return [Mode(end[0].reshape(-1, problem.topics), problem.counts[3], *end[1:]) for end in ends]
