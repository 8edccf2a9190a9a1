"""Which of a dataset's splits a file is in, judging by its path."""

import re
from collections.abc import Collection

from melmill.common.errors import Refused
from melmill.common.validation import unknown

# The second group are Common Voice's, and count only where none of the first is named.
KEYWORDS = [
    "train|training|validation|valid|dev|val|test|testing|eval|evaluation",
    "validated|invalidated|other",
]
SHARD_ENDING = re.compile(
    r"([-_.]?\d{4,}(-of-\d+)?(-[0-9a-f]{16})?|_\d+)?\.(parquet|tar|tsv|csv|txt|list|psv|jsonl?)$"
)
UNNAMED = "unnamed"


def find_split(path: str) -> tuple[str, list[str]]:
    """Returns the split, and the folders above the part of the path that names it."""
    *folders, name = path.split("/")
    has_ending = SHARD_ENDING.search(name.lower())
    parts = [*folders, SHARD_ENDING.sub("", name.lower())] if has_ending else folders
    for words in KEYWORDS:
        for number, part in enumerate(map(str.lower, parts)):
            if re.search(rf"(?<![a-z])({words})(?![a-z])", part):
                return part.removesuffix("_manifest"), folders[:number]
    return UNNAMED, []


def split_of(path: str) -> str:
    return find_split(path)[0]


def subset_of(path: str) -> str:
    return "/".join(find_split(path)[1])


def choose_split(splits: Collection[str], wanted: str | None, folder: object) -> str | None:
    """Returns the wanted split, or None if there is nothing to choose."""
    names = sorted(splits)
    if wanted is None:
        if len(names) > 1:
            raise Refused(f"{folder} has the splits {', '.join(names)}: choose one with --split")
        return None
    if wanted.lower() not in names:
        raise unknown("split", wanted, names, f"{folder} has {', '.join(names)}")
    return wanted.lower()
