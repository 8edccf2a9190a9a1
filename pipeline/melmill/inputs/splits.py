"""Which of a dataset's splits a file is in, judging by its path."""

import re
from collections.abc import Collection

from melmill.errors import Refused
from melmill.validation import unknown

# The second group are Common Voice's, and count only where none of the first is named.
KEYWORDS = [
    "train|training|validation|valid|dev|val|test|testing|eval|evaluation",
    "validated|invalidated|other",
]
SHARD_ENDING = re.compile(r"([-_.]?\d{4,}(-of-\d+)?(-[0-9a-f]{16})?|_\d+)?\.(parquet|tar|tsv|csv|jsonl?)$")
UNNAMED = "unnamed"


def split_of(path: str) -> str:
    *folders, name = path.lower().split("/")
    parts = [*folders, SHARD_ENDING.sub("", name)] if SHARD_ENDING.search(name) else folders
    for words in KEYWORDS:
        for part in parts:
            if re.search(rf"(?<![a-z])({words})(?![a-z])", part):
                return part.removesuffix("_manifest")
    return UNNAMED


def choose_split(splits: Collection[str], wanted: str | None, folder: object) -> str | None:
    """None if there is nothing to choose."""
    names = sorted(splits)
    if wanted is None:
        if len(names) > 1:
            raise Refused(f"{folder} has the splits {', '.join(names)}: choose one with --split")
        return None
    if wanted.lower() not in names:
        raise unknown("split", wanted, names, f"{folder} has {', '.join(names)}")
    return wanted.lower()
