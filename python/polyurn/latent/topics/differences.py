"""`pu.differential_topics`: which topics differ between groups or along a covariate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from polyurn.abundance.differential import differential_abundance
from polyurn.abundance.glm import Presence
from polyurn.abundance.problem import Method
from polyurn.abundance.result import abbreviated
from polyurn.base.arrays import Floats, sparse
from polyurn.base.errors import InputError, check_choice, check_number, counted
from polyurn.base.executors import spread
from polyurn.base.running import Progress, Seed, Threads, running
from polyurn.base.text import aligned
from polyurn.data.ids import sample_column, take_rows
from polyurn.data.study import Study, require_study
from polyurn.data.table import Table
from polyurn.design import Design
from polyurn.design.options import Formula, Reference, Unit
from polyurn.io.bundle import IN_FOLDER
from polyurn.io.output import Writer
from polyurn.latent.topics import fit as topic_fit
from polyurn.latent.topics.depths import EvenDraws
from polyurn.latent.topics.model import TopicModel
from polyurn.latent.topics.posterior import evenly
from polyurn.prepare.normalization import NORMALIZATIONS, Center, Normalization, check_scale, is_load, log_offsets
from polyurn.results.analysis import analysis
from polyurn.results.result import Plots, Result, settings_of
from polyurn.stats.multiplicity import DISCOVERY, q_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_ESTIMATES = ("log2_fold_change", "std_error", "lower", "upper")
_LEAST_P = 1e-300


@dataclass(frozen=True, eq=False, repr=False)
class DifferentialTopics(Result):
    """Each topic's fold changes, with intervals and q-values.

    Attributes:
        table: One row for each topic and term, the strongest evidence first, with the columns of
            `differential_abundance`. `from_theta` is the share of the variance that the uncertainty of θ adds.
        overall: For each term of several coefficients, the test that a topic differs along it at all.
        model: The topic model.
    """

    overall: pl.DataFrame
    model: TopicModel

    @property
    def effect(self) -> str:
        """What `log2_fold_change` holds: "log2 fold change", or for presence "log2 odds ratio"."""
        return Presence.effect if self.settings["method"] == "presence" else Method.effect

    def headline(self) -> str:
        terms, found = self.table["term"].to_numpy(), self.table["q_value"].to_numpy() <= DISCOVERY
        count = counted(self.model.settings["topics"], "topic")
        lines = [
            f"{term}: {found[terms == term].sum()} of {count} differ at q ≤ {DISCOVERY}"
            for term in self.settings["terms"]
        ]
        if (kept := self.settings["reads_kept"]) < 1:
            lines.append(f"Depth follows the design, so the tests use {kept:.0%} of the reads, thinned to even it out.")
        return "\n".join(lines)

    def summary(self) -> str:
        def number(value: float | None, form: str) -> str:
            return "" if value is None else format(value, form)

        rows = [
            [
                row["term"],
                str(row["topic"]),
                *(number(row[name], "+.2f") for name in ("log2_fold_change", "lower", "upper")),
                number(row["q_value"], ".2g"),
            ]
            for row in self.table.head(20).rows(named=True)
        ]
        table = aligned([["term", "topic", abbreviated(self.effect), "lower", "upper", "q"], *rows])
        return "\n".join([self.model.summary(), "", self.headline(), "", *table])

    def tables(self) -> dict[str, pl.DataFrame]:
        return {"table": self.table} | ({"overall": self.overall} if self.overall.height else {})

    def writers(self, *, plots: Plots) -> dict[str, Writer]:
        """The model's files come too, with `model_` before the names that are taken."""
        own = super().writers(plots=plots)
        # The saved result holds the model already.
        model = {name: one for name, one in self.model.writers(plots=plots).items() if name != IN_FOLDER}
        return own | {f"model_{name}" if name in own else name: one for name, one in model.items()}

    def plot(self, term: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Each topic's fold change with its interval, for one term or else for the last few."""
        from polyurn.plot.topics import changes

        terms = self.settings["terms"]
        if term is not None:
            check_choice("term", term, terms)
        return changes(self.table, [term] if term else terms[-1 if ax else -6 :], DISCOVERY, self.effect, ax)


@analysis
def differential_topics(
    data: Study | TopicModel,
    formula: Formula,
    *,
    topics: int | None = None,
    reference: Reference = None,
    unit: Unit = None,
    method: str | None = None,
    normalization: Normalization = "total",
    center: Center = None,
    draws: int = 20,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> DifferentialTopics:
    """Find the topics whose share of the reads differs between groups or along a covariate.

    Each of several posterior draws of θ, times the samples' depths, is a table of counts for
    differential_abundance. Rubin's rules pool the answers, so that they carry the uncertainty of θ.

    Args:
        data: A topic model, or a study to fit one to with the defaults.
        topics: The number of topics to fit to a study.
        method: The method of differential abundance; by default its own.
        draws: The posterior draws of θ to pool.

    >>> import polyurn as pu
    >>> model = pu.topics(pu.example(), 2, starts=2, ess=100)
    >>> pu.differential_topics(model, "group", draws=3).table.height
    2
    """
    study = data.study if isinstance(data, TopicModel) else require_study(data)
    check_scale(study, normalization, center)
    check_number("draws", draws, 2, 50, whole=True)
    design = Design.of(formula, study, reference, unit=unit)
    if unit is not None:
        sample_column(study.samples, unit)
    if isinstance(data, TopicModel) and topics not in (None, data.settings["topics"]):
        raise InputError(f"The model has {counted(data.settings['topics'], 'topic')}. Leave out topics={topics}.")
    if (count := data.settings["topics"] if isinstance(data, TopicModel) else topics) is None:
        raise InputError("Give the number of topics as topics= (--topics), or a model from pu.topics.")
    check_number("The number of topics to compare", count, 2, whole=True)
    given = {name: value for name, value in (("unit", unit), ("method", method)) if value is not None}
    model = (
        data
        if isinstance(data, TopicModel)
        else topic_fit.topics(study, count, seed=seed, threads=threads, progress=progress)
    )

    with running(seed, threads, progress) as run:
        even = EvenDraws.of(model, design.matrix, run)
        limit, thetas = even.detection_limit, evenly(even.thetas, draws).astype(np.float64)
        thetas = np.where(thetas > limit, thetas, 0) if method == "presence" else np.maximum(thetas, limit)
        items = [(theta.T * even.depths, (run.seed + number) % 2**64) for number, theta in enumerate(thetas)]
        samples, options = study.samples, {"reference": reference, "normalization": normalization, "center": center}
        if normalization not in NORMALIZATIONS and not is_load(normalization):
            # Known sizes shrink with the reads that were thinned away.
            sizes = np.exp(log_offsets(study, normalization)) * even.depths / study.depths
            samples = samples.replace_column(samples.columns.index(normalization), pl.Series(normalization, sizes))
        shared = (samples, study._numeric, formula, options | given)
        fits = spread(_fit, shared, items, "testing draws of θ", None, run)
    tables, overalls = zip(*fits, strict=True)
    settings = settings_of(
        "differential_topics",
        formula=formula if isinstance(formula, str) else list(formula),
        reference=dict(reference or {}),
        terms=list(design.names[1:]),
        topics=count,
        unit=unit,
        method=method,
        normalization=normalization,
        center=center,
        draws=len(thetas),
        detection_limit=limit,
        reads_kept=float(even.depths.sum() / study.depths.sum()),
        seed=seed,
    )
    return DifferentialTopics(
        _pooled(tables, model, effects=True), settings, _pooled(overalls, model, effects=False), model
    )


def _fit(
    shared: tuple[pl.DataFrame, frozenset[str], Formula, dict[str, Any]], item: tuple[Floats, int], threads: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    (samples, numeric, formula, options), (reads, seed) = shared, item
    names = [str(topic + 1) for topic in range(len(reads))]
    ids = samples.to_series().to_list()
    counts = Table(sparse(np.rint(reads)), names, ids, "the topics", samples=samples, numeric=numeric)
    fit = differential_abundance(
        Study(counts, orientation="features_in_rows"),
        formula,
        min_prevalence=0,
        seed=seed,
        threads=threads or None,
        progress=False,
        **options,
    )
    return fit.table, fit.overall


def _pooled(tables: Sequence[pl.DataFrame], model: TopicModel, *, effects: bool) -> pl.DataFrame:
    """Rubin's rules for the estimates, and the same for the normal scores of the p-values (Licht 2010)."""
    from scipy.special import ndtr, ndtri

    ordered = [take_rows(one, np.lexsort((one["feature"].to_numpy(), one["term"].to_numpy()))) for one in tables]

    def across(name: str) -> Floats:
        return np.array([one[name].to_numpy() for one in ordered], dtype=np.float64)

    def between(values: Floats) -> Floats:
        return np.asarray((1 + 1 / len(values)) * values.var(axis=0, ddof=1))

    columns: dict[str, Floats] = {}
    tails = np.clip(across("p_value"), _LEAST_P, 1 - 1e-9)
    if effects:
        change, std_error, lower, upper = map(across, _ESTIMATES)
        mean, within = change.mean(axis=0), (std_error**2).mean(axis=0)
        total = within + between(change)
        ends = (mean + np.sqrt(total / within) * (end - change).mean(axis=0) for end in (lower, upper))
        columns = dict(zip(_ESTIMATES, (mean, np.sqrt(total), *ends), strict=True)) | {"from_theta": 1 - within / total}
    scores = -ndtri(tails / 2) * np.where(change < 0, -1, 1) if effects else -ndtri(tails)
    score = scores.mean(axis=0) / np.sqrt(1 + between(scores))
    p_values, terms = 2 * ndtr(-np.abs(score)) if effects else ndtr(-score), ordered[0]["term"].to_numpy()
    adjusted = np.full(len(terms), np.nan)
    for term in set(terms):
        tested = (terms == term) & ~np.isnan(p_values)
        adjusted[tested] = q_values(p_values[tested])

    numbers = np.array(ordered[0]["feature"].to_list(), dtype=np.int64)
    notes = [next(filter(None, row), None) for row in zip(*(one["note"] for one in ordered), strict=True)]
    table = [
        pl.Series("topic", numbers),
        model.overview["features"].gather(numbers - 1),
        ordered[0]["term"],
        *(
            pl.Series(name, values, nan_to_null=True)
            for name, values in (columns | {"p_value": p_values, "q_value": adjusted}).items()
        ),
        pl.Series("note", notes, dtype=pl.String),
    ]
    return take_rows(pl.DataFrame(table), np.argsort(p_values, kind="stable"))
