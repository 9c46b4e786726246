"""`pu.concat`: several studies as one."""

from collections.abc import Sequence

import polars as pl

from polyurn.base.arrays import indicator, sparse
from polyurn.base.errors import InputError, counted, listing
from polyurn.data.frames import stack
from polyurn.data.ids import positions, with_text_ids
from polyurn.data.joining import Origin
from polyurn.data.steps import Step, made_by, step_of
from polyurn.data.study import Study


def concat(studies: Sequence[Study]) -> Study:
    """Puts the samples of several studies side by side. A feature that a study lacks is zero there."""
    if isinstance(studies, Study) or not studies or not all(isinstance(study, Study) for study in studies):
        raise InputError("concat takes a list of one or more studies.")
    if len({study.is_counts for study in studies}) > 1:
        raise InputError("Some of the studies hold counts and some do not, so their values are on different scales.")
    from scipy.sparse import hstack

    samples = with_text_ids(stack([study.samples for study in studies]), "sample", "the joined studies")
    stacked = stack([study.taxonomy for study in studies])
    taxonomy = stacked.group_by(stacked.columns[0], maintain_order=True)
    versions = taxonomy.agg(pl.all().drop_nulls().n_unique())
    for rank in versions.columns[1:]:
        disputed = versions.to_series().filter(versions[rank] > 1)
        if len(disputed):
            raise InputError(
                f"The studies give features {listing(disputed)} different values of {rank!r}. "
                "The same id must mean the same feature in each."
            )
    features = taxonomy.agg(pl.all().drop_nulls().first())
    ids = features.to_series().to_list()
    parts = [indicator(positions(one.feature_ids, ids, "feature"), len(ids)).T @ one.to_sparse() for one in studies]
    notes = list(dict.fromkeys(note for study in studies for note in study.notes))
    origin = None
    if len(studies) > 1:
        numeric = frozenset[str]().union(*(study._numeric for study in studies))
        origin = Origin(counted(len(studies), "table") + " side by side", "as each was read", {}, numeric)
    tree = next((study._tree for study in studies if study._tree and set(ids) <= set(study._tree.tips)), None)
    if tree is None and any(study._tree for study in studies):
        notes.append("No study's tree holds all the features, so there is no tree.")
    matrix, steps = sparse(hstack(parts)), _steps_of(studies)
    return studies[0].derive(matrix, samples, features, steps=steps, notes=notes, tree=tree, origin=origin)


def _steps_of(studies: Sequence[Study]) -> list[Step]:
    """The longest history goes on, and holds the others. So adding studies one by one does not nest ever deeper."""
    histories = [study._steps for study in studies]
    longest = histories.index(max(histories, key=len))
    before, after = ([made_by(steps) for steps in part] for part in (histories[:longest], histories[longest + 1 :]))
    return [*histories[longest], step_of("concat", before=before, after=after)]
