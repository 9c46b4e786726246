"""`pu.differential_topics`: which topics differ between groups or along a covariate."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
import polars as pl

from polyurn.abundance.design_notes import inestimable_lines
from polyurn.abundance.differential import differential_abundance
from polyurn.abundance.method import Method
from polyurn.abundance.methods import OptionalMethod, as_method
from polyurn.abundance.result import DifferentialAbundance, abbreviated
from polyurn.base.arrays import Floats, sparse
from polyurn.base.errors import InputError, check_choice, check_number, counted
from polyurn.base.executors import spread
from polyurn.base.options import Bounds, Option
from polyurn.base.running import Progress, Seed, Threads, running
from polyurn.base.text import aligned
from polyurn.data.ids import take_rows
from polyurn.data.study import Study, require_study
from polyurn.data.table import Table
from polyurn.design import Design
from polyurn.design.options import Formula, Reference, Unit
from polyurn.io.bundle import IN_FOLDER
from polyurn.io.output import Writer
from polyurn.latent.topics import fit as topic_fit
from polyurn.latent.topics.depths import MOST_DRAWS, EvenDraws
from polyurn.latent.topics.model import TopicModel
from polyurn.latent.topics.posterior import evenly
from polyurn.prepare.normalization import NORMALIZATIONS, Center, Normalization, check_scale, is_load, log_offsets
from polyurn.results.analysis import analysis
from polyurn.results.result import Plots, Result, settings_of
from polyurn.stats.multiplicity import DISCOVERY, q_values
from polyurn.stats.pooling import pool_estimates, pool_one_sided, pool_two_sided

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_PLOTTED_TERMS = 6


@dataclass(frozen=True, eq=False, repr=False)
class DifferentialTopics(Result):
    """Each topic's fold changes, with intervals and q-values.

    Attributes:
        table: One row for each topic and term, the strongest evidence first, with the columns of
            `differential_abundance`. `from_theta` is the fraction of the variance that the uncertainty of θ adds.
        overall: For each term of several coefficients, the test that a topic differs along it at all.
        model: The topic model.
        method: The method of differential abundance that each draw was given to.
    """

    overall: pl.DataFrame
    model: TopicModel
    method: Method

    @property
    def effect(self) -> str:
        """What `log2_fold_change` holds: "log2 fold change", or for presence "log2 odds ratio"."""
        return self.method.effect

    def headline(self) -> str:
        terms, found = self.table["term"].to_numpy(), self.table["q_value"].to_numpy() <= DISCOVERY
        count = counted(self.model.settings["topics"], "topic")
        lines = [
            f"{term}: {found[terms == term].sum()} of {count} differ at q ≤ {DISCOVERY}"
            for term in self.settings["terms"]
        ]
        lines += inestimable_lines([term for term in dict.fromkeys(terms) if term not in self.settings["terms"]])
        is_found = self.overall["q_value"].to_numpy() <= DISCOVERY
        for term in sorted(set(self.overall["term"])):
            differing = is_found[self.overall["term"].to_numpy() == term].sum()
            lines.append(f"{term}, overall: {differing} of {count} differ at q ≤ {DISCOVERY}")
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
        shown = [term] if term else terms[-1 if ax else -_MOST_PLOTTED_TERMS :]
        return changes(self.table, shown, DISCOVERY, self.effect, ax)


@analysis
def differential_topics(
    data: Study | TopicModel,
    formula: Formula,
    *,
    topics: int | None = None,
    reference: Reference = None,
    unit: Unit = None,
    method: OptionalMethod = None,
    normalization: Normalization = "total",
    center: Center = None,
    draws: Annotated[int, Option(bounds=Bounds(2, MOST_DRAWS, whole=True))] = 20,
    seed: Seed = 0,
    threads: Threads = None,
    progress: Progress = True,
) -> DifferentialTopics:
    """Find the topics whose relative abundance differs between groups or along a covariate.

    Each of several posterior draws of θ, times the samples' depths, is a table of counts for
    differential_abundance. Rubin's rules pool the answers, so that they carry the uncertainty of θ: over m
    draws, the variance is the mean squared standard error plus (1 + 1/m) times the variance of the estimates.

    Args:
        data: A topic model, or a study to fit one to with the defaults.
        topics: The number of topics to fit to a study.
        draws: The posterior draws of θ to pool.

    >>> import polyurn as pu
    >>> model = pu.topics(pu.example(), 2, starts=2, ess=100)
    >>> pu.differential_topics(model, "group", draws=3).table.height
    2
    """
    study = data.study if isinstance(data, TopicModel) else require_study(data)
    check_scale(study, normalization, center)
    method, design = as_method(method), Design.of(formula, study, reference, unit=unit, empty_cells=True)
    method.check_design(design)
    count = _topic_count(data, topics)
    if isinstance(data, TopicModel):
        model = data
    else:
        model = topic_fit.topics(study, count, seed=seed, threads=threads, progress=progress)

    with running(seed, threads, progress) as run:
        even = EvenDraws.of(model, design.full_rank_matrix, run)
        limit, thetas = even.detection_limit, evenly(even.thetas, draws).astype(np.float64)
        thetas = np.maximum(thetas, limit) if method.models_abundance else np.where(thetas > limit, thetas, 0)
        samples = _thinned_samples(study, normalization, even.depths)
        studies = [_study_of_topics(theta.T * even.depths, samples, study._numeric) for theta in thetas]
        test = functools.partial(
            differential_abundance,
            formula=formula,
            reference=reference,
            unit=unit,
            method=method,
            normalization=normalization,
            center=center,
            min_prevalence=0,
            progress=False,
        )
        items = [(one, (run.seed + number) % 2**64) for number, one in enumerate(studies)]
        fits = spread(_test_draw, test, items, "testing draws of θ", None, run)
    settings = settings_of(
        "differential_topics",
        reference=dict(reference or {}),
        terms=fits[0].terms,
        topics=count,
        **method.settings,
        draws=len(thetas),
        detection_limit=limit,
        reads_kept=float(even.depths.sum() / study.depths.sum()),
    )
    table = _pooled_effects([fit.table for fit in fits], model)
    return DifferentialTopics(table, settings, _pooled_overall([fit.overall for fit in fits], model), model, method)


def _topic_count(data: Study | TopicModel, topics: int | None) -> int:
    if isinstance(data, TopicModel):
        if topics not in (None, data.settings["topics"]):
            raise InputError(f"The model has {counted(data.settings['topics'], 'topic')}. Leave out topics={topics}.")
        topics = data.settings["topics"]
    if topics is None:
        raise InputError("Give the number of topics as topics= (--topics), or a model from pu.topics.")
    check_number("The number of topics to compare", topics, 2, whole=True)
    return topics


def _thinned_samples(study: Study, normalization: str, depths: Floats) -> pl.DataFrame:
    """The sample table, in which a column of known size factors shrinks with the reads that were thinned away."""
    if normalization in NORMALIZATIONS or is_load(normalization):
        return study.samples
    size_factors = pl.Series(normalization, np.exp(log_offsets(study, normalization)) * depths / study.depths)
    return study.samples.replace_column(study.samples.columns.index(normalization), size_factors)


def _study_of_topics(reads: Floats, samples: pl.DataFrame, numeric: frozenset[str]) -> Study:
    """From topics × samples. Each topic is a feature, whose id is its number."""
    names, ids = [str(topic + 1) for topic in range(len(reads))], samples.to_series().to_list()
    counts = Table(sparse(np.rint(reads)), names, ids, "the topics", samples=samples, numeric=numeric)
    return Study(counts, orientation="features_in_rows")


def _test_draw(
    test: Callable[..., DifferentialAbundance], item: tuple[Study, int], threads: int
) -> DifferentialAbundance:
    study, seed = item
    return test(study, seed=seed, threads=threads or None)


def _pooled_effects(tables: Sequence[pl.DataFrame], model: TopicModel) -> pl.DataFrame:
    ordered = [_by_term_and_topic(table) for table in tables]
    changes, *uncertainty = (_stacked(ordered, name) for name in ("log2_fold_change", "std_error", "lower", "upper"))
    pooled = pool_estimates(changes, *uncertainty)
    estimates = {
        "log2_fold_change": pooled.estimate,
        "std_error": pooled.std_error,
        "lower": pooled.lower,
        "upper": pooled.upper,
        "from_theta": pooled.between_fraction,
    }
    return _ranked_table(ordered, model, estimates, pool_two_sided(_stacked(ordered, "p_value"), changes))


def _pooled_overall(tables: Sequence[pl.DataFrame], model: TopicModel) -> pl.DataFrame:
    ordered = [_by_term_and_topic(table) for table in tables]
    return _ranked_table(ordered, model, {}, pool_one_sided(_stacked(ordered, "p_value")))


def _by_term_and_topic(table: pl.DataFrame) -> pl.DataFrame:
    return take_rows(table, np.lexsort((table["feature"].to_numpy(), table["term"].to_numpy())))


def _stacked(tables: Sequence[pl.DataFrame], column: str) -> Floats:
    return np.array([table[column].to_numpy() for table in tables], dtype=np.float64)


def _ranked_table(
    tables: Sequence[pl.DataFrame], model: TopicModel, estimates: dict[str, Floats], p_values: Floats
) -> pl.DataFrame:
    """The rows of the draws' tables with the pooled numbers, q-values within each term, and any draw's note."""
    terms, adjusted = tables[0]["term"].to_numpy(), np.full(len(p_values), np.nan)
    for term in set(terms):
        tested = (terms == term) & ~np.isnan(p_values)
        adjusted[tested] = q_values(p_values[tested])
    numbers = estimates | {"p_value": p_values, "q_value": adjusted}
    topics = np.array(tables[0]["feature"].to_list(), dtype=np.int64)
    notes = [next(filter(None, row), None) for row in zip(*(table["note"] for table in tables), strict=True)]
    columns = [
        pl.Series("topic", topics),
        model.overview["features"].gather(topics - 1),
        tables[0]["term"],
        *(pl.Series(name, values, nan_to_null=True) for name, values in numbers.items()),
        pl.Series("note", notes, dtype=pl.String),
    ]
    return take_rows(pl.DataFrame(columns), np.argsort(p_values, kind="stable"))
