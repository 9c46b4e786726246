"""`pu.enrichment`: which annotation terms are commoner in a set of features than in the rest."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

import numpy as np
import polars as pl

from polyurn.abundance.result import DISCOVERY, DifferentialAbundance
from polyurn.arrays import ranks
from polyurn.errors import InputError, check_choice, check_number, counted, listing, not_among
from polyurn.ids import ids_where, take_rows
from polyurn.io.annotation import AnnotationSource, annotation_from, rows_of
from polyurn.result import Result, aligned, q_values, settings_of, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Selection: TypeAlias = Literal["discoveries", "up", "down", "least_variable", "most_variable"]


@dataclass(frozen=True, eq=False, repr=False)
class Enrichment(Result):
    """`table` has one row for each term, the strongest evidence first.

    `count` of the term's `size` features in the universe are in the set, where chance would put `expected`.
    `p_value` is that of Fisher's one-sided test, and `features` lists the ones in the set.
    """

    def labels(self, count: int, longest: int = 56) -> list[str]:
        """The first few terms with their names."""
        pairs = zip(self.table["term"][:count], self.table["name"][:count], strict=True)
        return [shortened(f"{term} {name or ''}", longest) for term, name in pairs]

    def headline(self) -> str:
        found = int((self.table["q_value"].to_numpy() <= DISCOVERY).sum())
        how = [(self.settings["select"] or "").replace("_", " "), self.settings["term"]]
        chosen = f" ({' of '.join(filter(None, how))})" if how[0] else ""
        return (
            f"Enrichment in {self.settings['features']:,} of {counted(self.settings['universe'], 'feature')}{chosen}: "
            f"{found:,} of {counted(self.table.height, 'term')} at q ≤ {DISCOVERY}"
        )

    def summary(self) -> str:
        numbers = zip(*(self.table[name] for name in ("count", "size", "expected", "q_value")), strict=True)
        rows = [
            [label, f"{count:,} of {size:,}", f"{expected:,.1f}", f"{q:.2g}"]
            for label, (count, size, expected, q) in zip(self.labels(12), numbers, strict=False)
        ]
        return "\n".join([self.headline(), "", *aligned([["", "in the set", "expected", "q"], *rows])])

    def plot(self, *, ax: Axes | None = None) -> Figure:
        from polyurn.plot.variation import enriched_terms

        return enriched_terms(self, ax)


def enrichment(
    features: Iterable[str] | Result | pl.DataFrame,
    annotation: AnnotationSource,
    *,
    universe: Iterable[str] | None = None,
    select: Selection | None = None,
    term: str | None = None,
    names: AnnotationSource | None = None,
    min_size: int = 3,
) -> Enrichment:
    """Test which annotation terms are commoner in a set of features than in the others, by Fisher's exact test.

    Args:
        features: The ids of the set; or the result, or table, of differential abundance or of overdispersion.
        annotation: A table with a feature and a term in each row, or a GO mapping file such as pfam2go.
        universe: All the features that could have been in the set. A result knows its own.
        select: Which features of a result form the set: by default the discoveries, or the most variable quarter.
        term: The term of differential abundance whose discoveries are meant, if the fit has several.
        names: A table with a term first in each row, and its name last.
        min_size: The fewest features of the universe that a tested term has.

    >>> ids = [f"gene{number}" for number in range(20)]
    >>> terms = {gene: "flagellum" if gene in ids[:5] else "other" for gene in ids}
    >>> enrichment(ids[:4], terms, universe=ids)
    Enrichment in 4 of 20 features: 1 of 2 terms at q ≤ 0.1
    """
    check_number("min_size", min_size, 1, whole=True)
    if isinstance(features, DifferentialAbundance):
        term = term or features.terms[-1]
        features = features.of_term(term)
    if isinstance(features, Result | pl.DataFrame):
        chosen, own, select = _selected(features.table if isinstance(features, Result) else features, select, term)
        everything = own if universe is None else _id_set(universe, "universe")
    elif universe is None:
        raise InputError(
            "Give universe= (--universe): all the features that could have been in the set, such as those tested. "
            "Against all known features, any set from one habitat looks enriched."
        )
    elif select or term:
        raise InputError("select= and term= choose from a result, but the features were given as ids.")
    else:
        chosen, everything = _id_set(features, "features"), _id_set(universe, "universe")
    if strays := sorted(chosen - everything):
        raise InputError(f"The universe lacks {counted(len(strays), 'feature')} of the set: {listing(strays)}.")

    known = annotation_from(annotation)
    members = {one: inside for one, ids in sorted(known.members.items()) if len(inside := ids & everything) >= min_size}
    if not members:
        annotated = sorted(set().union(*known.members.values()))
        raise InputError(
            f"No term has {min_size} or more features of the universe. The annotation has ids such as "
            f"{listing(annotated, 3)}; the universe has {listing(sorted(everything), 3)}."
        )
    titles = known.names | ({} if names is None else {row[0]: row[-1] for row in rows_of(names)})
    settings = settings_of(
        "enrichment", features=len(chosen), universe=len(everything), select=select, term=term, min_size=min_size
    )
    return Enrichment(_fisher_table(members, titles, chosen, len(everything)), settings)


def _id_set(ids: Iterable[str], what: str) -> set[str]:
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        raise InputError(f"{what} must be a list of feature ids, not {ids!r}.")
    return set(map(str, ids))


def _selected(table: pl.DataFrame, select: Selection | None, term: str | None) -> tuple[set[str], set[str], Selection]:
    """The set and the universe that a result's table gives."""
    select = select or ("most_variable" if "sigma" in table.columns else "discoveries")
    check_choice("select", select, get_args(Selection))
    key = "overdispersion" if select.endswith("variable") else "q_value"
    if missing := {"feature", key, *["log2_fold_change"] * (select in ("up", "down"))} - set(table.columns):
        raise InputError(f"To choose {select!r}, the table needs the columns {listing(sorted(missing))}.")
    if "term" in table.columns and len(terms := sorted(set(table["term"].to_list()))) > 1:
        if term not in terms:
            raise InputError(not_among(term, terms, "a term of the table, so give term= (--term)"))
        table = take_rows(table, table["term"].to_numpy() == term)
    table = take_rows(table, table[key].cast(pl.Float64, strict=False).to_numpy() >= 0)
    values = table[key].cast(pl.Float64).to_numpy()
    if key == "overdispersion":
        chosen = ranks(values if select == "least_variable" else -values) < len(values) // 4
    else:
        chosen = values <= DISCOVERY
        if select != "discoveries":
            chosen &= (table["log2_fold_change"].cast(pl.Float64).to_numpy() > 0) == (select == "up")
    ids = pl.DataFrame([table["feature"].cast(pl.String)])
    return set(ids_where(ids, chosen)), set(ids["feature"]), select


def _fisher_table(members: dict[str, set[str]], names: dict[str, str], chosen: set[str], total: int) -> pl.DataFrame:
    from scipy.stats import hypergeom

    inside = [sorted(ids & chosen) for ids in members.values()]
    counts, sizes = np.array([len(ids) for ids in inside]), np.array([len(ids) for ids in members.values()])
    p_values = np.clip(hypergeom.sf(counts - 1, total, sizes, len(chosen)), np.finfo(np.float64).tiny, 1)
    expected = sizes * len(chosen) / total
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
        }
    )
    return take_rows(table, np.argsort(p_values, kind="stable"))
