"""`pu.enrichment`: which annotation terms are commoner in a set of features than in the rest."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias, get_args

import numpy as np
import polars as pl

from polyurn.abundance.correlated_terms import (
    beta_binomial_p_values,
    correlation_in_terms,
    fisher_p_values,
    probit_p_values,
    shared_by_counts,
    shared_by_scores,
    simes_p_values,
)
from polyurn.abundance.result import DifferentialAbundance
from polyurn.abundance.selection_bias import precision_adjusted_test
from polyurn.base.arrays import Floats, ranks, sparse
from polyurn.base.errors import InputError, check_choice, counted, listing, not_among
from polyurn.base.options import Bounds, Option
from polyurn.base.text import aligned, shortened
from polyurn.data.ids import ids_where, take_rows
from polyurn.io.annotation import AnnotationSource, annotation_from, rows_of
from polyurn.io.result_table import read_table
from polyurn.results.analysis import analysis
from polyurn.results.result import Result, settings_of
from polyurn.stats.multiplicity import DISCOVERY, q_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from polyurn.base.arrays import Sparse

Selection: TypeAlias = Literal["discoveries", "up", "down", "least_variable", "most_variable"]
Features: TypeAlias = Iterable[str] | Result | pl.DataFrame | str | os.PathLike[str]

_TERMS_PLOTTED = 20


@dataclass(frozen=True, eq=False, repr=False)
class Enrichment(Result):
    """`table` has one row for each term, the strongest evidence first.

    `count` of the term's `size` features in the universe are in the set, where chance would put `expected`.
    `p_value` and `q_value` allow for correlation between features and, with a result, for their unequal precision, as
    `expected` then does. `p_value_fisher` is that of Fisher's one-sided test alone, and `features` lists the ones in
    the set.

    In `settings`, `features` and `universe` count the annotated features, and `selected` and `tested` count all.
    """

    def labels(self, count: int, longest: int = 56) -> list[str]:
        """The first few terms with their names."""
        pairs = zip(self.table["term"][:count], self.table["name"][:count], strict=True)
        return [shortened(f"{term} {name or ''}", longest) for term, name in pairs]

    def headline(self) -> str:
        found = int((self.table["q_value"].to_numpy() <= DISCOVERY).sum())
        how = [(self.settings["select"] or "").replace("_", " "), self.settings["term"]]
        chosen = f" ({' of '.join(filter(None, how))})" if how[0] else ""
        universe = self.settings["universe"]
        kind = "annotated feature" if universe < self.settings["tested"] else "feature"
        return (
            f"Enrichment in {self.settings['features']:,} of {counted(universe, kind)}{chosen}: "
            f"{found:,} of {counted(self.table.height, 'term')} at q ≤ {DISCOVERY}"
        )

    def summary(self) -> str:
        numbers = zip(*(self.table[name] for name in ("count", "size", "expected", "q_value")), strict=True)
        rows = [
            [label, f"{count:,} of {size:,}", f"{expected:,.1f}", f"{q:.2g}"]
            for label, (count, size, expected, q) in zip(self.labels(12), numbers, strict=False)
        ]
        table = aligned([["", "in the set", "expected", "q"], *rows])
        return "\n".join([self.headline(), *self._notes(), "", *table])

    def _notes(self) -> list[str]:
        settings, lines = self.settings, []
        if settings["universe"] < settings["tested"]:
            lines.append(
                f"Only annotated features count: {settings['universe']:,} of the {settings['tested']:,} tested, "
                f"and {settings['features']:,} of the {settings['selected']:,} in the set."
            )
        if settings["test"] == "simes":
            lines.append("The test allows for correlation, and for how precisely each feature was measured.")
        elif settings["test"] == "beta_binomial":
            lines.append("The test allows for as much correlation as the other terms leave possible.")
        found = int((self.table["q_value"].to_numpy() <= DISCOVERY).sum())
        by_fisher = int((q_values(self.table["p_value_fisher"].to_numpy()) <= DISCOVERY).sum())
        if by_fisher > found:
            lines.append(f"Fisher's test alone, which takes features as independent and alike, finds {by_fisher:,}.")
        if settings["test"] == "beta_binomial" and by_fisher > found:
            lines.append(
                "If the set was picked from a result, give that result or its table as universe= (--universe)."
            )
        return lines

    def plot(self, *, ax: Axes | None = None) -> Figure:
        from polyurn.plot.variation import enriched_terms

        return enriched_terms(self.table, self.labels(_TERMS_PLOTTED), ax)


@analysis
def enrichment(
    features: Features,
    annotation: AnnotationSource,
    *,
    universe: Features | None = None,
    select: Selection | None = None,
    term: str | None = None,
    names: AnnotationSource | None = None,
    min_size: Annotated[int, Option(bounds=Bounds(1, whole=True))] = 3,
) -> Enrichment:
    """Test which annotation terms are commoner in a set of features than in the others.

    Only annotated, tested features count. Fisher's one-sided test takes them to be independent and equally likely to
    be in the set, which genes are not, so a term must pass more than that test. With a result or its table, its count
    must exceed what its features' standard errors and correlation explain, and its features' own p-values must pass
    Simes's test. With ids alone, its count must exceed what as much correlation as the other terms allow explains.

    Args:
        features: The ids of the set; or the result, or table, of differential abundance or of overdispersion.
            Ids or a table may be in a file.
        annotation: A table with a feature and a term in each row, or a GO mapping file such as pfam2go.
        universe: All the features that could have been in the set. A result knows its own. For ids that were
            picked from a result for their evidence or effect, give that result or its table.
        select: Which features of a result form the set: by default the discoveries, or the most variable quarter.
        term: The term of differential abundance whose discoveries are meant, if the fit has several.
        names: A table with a term first in each row, and its name last.
        min_size: The fewest features of the universe that a tested term has.

    >>> ids = [f"gene{number}" for number in range(20)]
    >>> terms = {gene: "flagellum" if gene in ids[:5] else "other" for gene in ids}
    >>> enrichment(ids[:4], terms, universe=ids)
    Enrichment in 4 of 20 features: 1 of 2 terms at q ≤ 0.1
    """
    features, universe = _read(features, "features"), None if universe is None else _read(universe, "universe")
    if isinstance(features, Result | pl.DataFrame):
        table, term = _rows_of_term(features, term)
        chosen, everything, select = _selected(table, select)
        if isinstance(universe, Result | pl.DataFrame):
            everything = _tested(_rows_of_term(universe, term)[0])
        elif universe is not None:
            everything = _id_set(universe, "universe")
    elif universe is None:
        raise InputError(
            "Give universe= (--universe): all the features that could have been in the set, such as those tested. "
            "Against all known features, any set from one habitat looks enriched."
        )
    elif select or (term and not isinstance(universe, Result | pl.DataFrame)):
        raise InputError("select= and term= choose from a result, but the features were given as ids.")
    elif isinstance(universe, Result | pl.DataFrame):
        table, term = _rows_of_term(universe, term)
        chosen, everything = _id_set(features, "features"), _tested(table)
    else:
        table, chosen, everything = pl.DataFrame(), _id_set(features, "features"), _id_set(universe, "universe")
    if strays := sorted(chosen - everything):
        raise InputError(f"The universe lacks {counted(len(strays), 'feature')} of the set: {listing(strays)}.")
    if not everything:
        raise InputError("The universe is empty: it has no ids, or no feature of its table was tested.")

    known = annotation_from(annotation)
    members = {one: inside for one, ids in sorted(known.members.items()) if len(inside := ids & everything) >= min_size}
    if not members:
        annotated = sorted(set().union(*known.members.values()))
        raise InputError(
            f"No term has {min_size} or more features of the universe. The annotation has ids such as "
            f"{listing(annotated, 3)}; the universe has {listing(sorted(everything), 3)}."
        )
    titles = known.names | ({} if names is None else {row[0]: row[-1] for row in rows_of(names)})
    ids = sorted(everything & set().union(*known.members.values()))
    matrix, in_set = _membership(members, ids), np.array([one in chosen for one in ids])
    fisher, evidence = fisher_p_values(matrix, in_set), _evidence(table, select, ids)
    leading = int(fisher.argmin())
    if evidence is None:
        test, correlation = "beta_binomial", correlation_in_terms(matrix, in_set, leading)
        expected = np.diff(matrix.indptr) * in_set.mean()
        # Few terms leave almost any correlation possible, so it is enough to withstand a strong one.
        by_probits = probit_p_values(matrix, in_set, shared_by_counts(matrix, in_set, leading))
        second = np.minimum(beta_binomial_p_values(matrix, in_set, correlation), by_probits)
    else:
        estimates, errors, own = evidence
        test, correlation = "simes", shared_by_scores(matrix, estimates / errors, leading)
        expected, tails = precision_adjusted_test(matrix, in_set, estimates, errors, correlation)
        # Any term has some features that truly vary most, and they would vouch for the rest. The steadiest features'
        # p-values are too weak to do that.
        set_aside = float(in_set.mean()) if select == "most_variable" else 0
        second = np.maximum(tails, simes_p_values(matrix, np.where(in_set, own, 1), set_aside))
    settings = settings_of(
        "enrichment",
        features=int(in_set.sum()),
        universe=len(ids),
        selected=len(chosen),
        tested=len(everything),
        select=select,
        term=term,
        test=test,
        correlation=correlation,
    )
    return Enrichment(_term_table(members, titles, chosen, expected, fisher, second), settings)


def _read(source: Features, what: str) -> Iterable[str] | Result | pl.DataFrame:
    """What a path holds, or else the source itself."""
    if not isinstance(source, str | os.PathLike):
        return source
    if not os.path.lexists(path := Path(source).expanduser()):
        raise InputError(
            f"{what} must be a list of feature ids, a table, or a file of either. There is no file {path}."
        )
    return read_table(path, or_ids=True)


def _id_set(ids: Iterable[str], what: str) -> set[str]:
    if not isinstance(ids, Iterable):
        raise InputError(f"{what} must be a list of feature ids, not {ids!r}.")
    return set(map(str, ids))


def _numbers(table: pl.DataFrame, column: str) -> Floats:
    """NaN where a cell holds no number. The command line's tables are text."""
    return table[column].cast(pl.Float64, strict=False).to_numpy()


def _ids(table: pl.DataFrame, rows: np.ndarray) -> list[str]:
    return ids_where(pl.DataFrame([table["feature"].cast(pl.String)]), rows)


def _rows_of_term(source: Result | pl.DataFrame, term: str | None) -> tuple[pl.DataFrame, str | None]:
    if isinstance(source, DifferentialAbundance):
        term = term or source.terms[-1]
        return source.of_term(term), term
    table = source.table if isinstance(source, Result) else source
    if "feature" not in table.columns:
        raise InputError(f"The table needs the column 'feature', but has {listing(table.columns)}.")
    if "term" in table.columns and len(terms := sorted(set(table["term"].to_list()))) > 1:
        if term not in terms:
            raise InputError(not_among(term, terms, "a term of the table, so give term= (--term)"))
        table = take_rows(table, table["term"].to_numpy() == term)
    return table, term


def _tested(table: pl.DataFrame) -> set[str]:
    for key in ("q_value", "p_value", "overdispersion"):
        if key in table.columns:
            return set(_ids(table, _numbers(table, key) >= 0))
    return set(table["feature"].cast(pl.String))


def _selected(table: pl.DataFrame, select: Selection | None) -> tuple[set[str], set[str], Selection]:
    """The set and the universe that a result's table gives."""
    select = select or ("most_variable" if "sigma" in table.columns else "discoveries")
    check_choice("select", select, get_args(Selection))
    key = "overdispersion" if select.endswith("variable") else "q_value"
    needed = {key, "log2_fold_change"} if select in ("up", "down") else {key}
    source = "overdispersion" if key == "overdispersion" else "differential abundance"
    if missing := needed - set(table.columns):
        raise InputError(
            f"Choosing {select!r} needs a result of {source}: the table needs the columns {listing(sorted(missing))}."
        )
    # Such a table has the column too, but it is empty, or drawn towards the trend of all features.
    if key == "overdispersion" and "log2_fold_change" in table.columns:
        raise InputError(
            f"Choosing {select!r} needs a result of overdispersion, and this is one of differential abundance. "
            "Run overdispersion first, or choose 'discoveries', 'up' or 'down'."
        )
    values = _numbers(table, key)
    tested = values >= 0
    if key == "overdispersion":
        order = np.where(tested, values if select == "least_variable" else -values, np.nan)
        chosen = ranks(order) < tested.sum() // 4
    else:
        chosen = tested & (values <= DISCOVERY)
        if select != "discoveries":
            chosen &= (_numbers(table, "log2_fold_change") > 0) == (select == "up")
    return set(_ids(table, chosen)), set(_ids(table, tested)), select


def _evidence(table: pl.DataFrame, select: Selection | None, ids: list[str]) -> tuple[Floats, Floats, Floats] | None:
    """Each feature's estimate, its standard error and its p-value, if the table has them."""
    by_variation = select.endswith("variable") if select else "sigma" in table.columns
    names = ["sigma", "lower", "upper"] if by_variation else ["log2_fold_change", "std_error", "p_value"]
    if not set(names) <= set(table.columns):
        return None
    columns = [_numbers(table, name) for name in names]
    values = np.column_stack(_against_the_median(*columns) if by_variation else columns)
    known = np.isfinite(values).all(axis=1) & (values[:, 1] > 0)
    if not known.any():
        return None
    rows, no_evidence = dict(zip(_ids(table, known), values[known], strict=True)), (0, values[known, 1].max(), 1)
    estimates, errors, p_values = np.array([rows.get(one, no_evidence) for one in ids]).T
    return estimates, errors, p_values


def _against_the_median(sigmas: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats, Floats]:
    """ln σ less its median, its standard error, and the two-sided p-value, from the 95% interval of φ = exp(σ²) − 1."""
    from scipy.special import ndtr, ndtri

    # 1/σ² is roughly χ², whose cube root is nearly normal (Wilson and Hilferty 1931).
    own, low, high = (np.maximum(one, 1e-12) ** (-1 / 3) for one in (sigmas**2, np.log1p(upper), np.log1p(lower)))
    gaps = own - np.nanmedian(own)
    errors = np.where(gaps > 0, own - low, high - own) / ndtri(0.975)
    p_values = 2 * ndtr(-np.abs(gaps) / np.maximum(errors, 1e-12))
    return -1.5 * np.log(own / np.nanmedian(own)), 1.5 * np.log(high / low) / (2 * ndtri(0.975)), p_values


def _membership(members: dict[str, set[str]], ids: list[str]) -> Sparse:
    """Terms × features."""
    places = {one: place for place, one in enumerate(ids)}
    columns = [places[one] for inside in members.values() for one in inside]
    starts = np.cumsum([0, *map(len, members.values())])
    return sparse((np.ones(len(columns)), columns, starts), (len(members), len(ids)))


def _term_table(
    members: dict[str, set[str]],
    names: dict[str, str],
    chosen: set[str],
    expected: Floats,
    fisher: Floats,
    second: Floats,
) -> pl.DataFrame:
    inside = [sorted(ids & chosen) for ids in members.values()]
    counts, sizes = np.array([len(ids) for ids in inside]), np.array([len(ids) for ids in members.values()])
    fisher = np.clip(fisher, np.finfo(np.float64).tiny, 1)
    p_values = np.clip(second, fisher, 1)
    table = pl.DataFrame(
        {
            "term": list(members),
            "name": pl.Series([names.get(term) for term in members], dtype=pl.String),
            "count": counts,
            "size": sizes,
            "expected": expected,
            "fold_enrichment": counts / np.maximum(expected, 1e-300),
            "p_value": p_values,
            "q_value": q_values(p_values),
            "features": [" ".join(ids) for ids in inside],
            "p_value_fisher": fisher,
        }
    )
    return take_rows(table, np.lexsort((fisher, p_values)))
