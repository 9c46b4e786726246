"""What the heading of a column says about it."""

import re

from polyurn.data.lineages import LINEAGE_NAME, RANKS

SAMPLE_ID = re.compile(r"#?(X\.)?sample[ _.-]?(id|name)?", re.IGNORECASE)
FEATURE_ID = re.compile(
    r"#?\s*(feature|otu|asv|zotu|gene|observation|clade|pathway|gene family)[ _.-]?(id|name)?", re.IGNORECASE
)
VALUE = re.compile(r"counts?|(read|raw|relative)[ _.]?(counts?|abundance)|reads|abundance|value|n|freq", re.IGNORECASE)
# Columns that describe the features even if they hold numbers, or start empty.
_ANNOTATION = re.compile(
    "|".join([*RANKS, LINEAGE_NAME.pattern, r"(ncbi[ _]?|clade_)?tax(onomy)?[ _]?id|confidence|(gene[ _]?)?length"]),
    re.IGNORECASE,
)


def is_annotation(name: str) -> bool:
    return bool(_ANNOTATION.fullmatch(name))


def is_id_heading(name: str) -> bool:
    return name.casefold() == "id" or any(pattern.fullmatch(name) for pattern in (SAMPLE_ID, FEATURE_ID))
