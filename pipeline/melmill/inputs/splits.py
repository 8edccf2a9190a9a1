"""Which of a dataset's splits a file is in, judging by its path."""

import re
from collections.abc import Collection

from melmill.common.errors import Refused
from melmill.common.validation import unknown
from melmill.dataset.schema import TRAIN

# The second group are Common Voice's, and count only where none of the first is named.
KEYWORDS = [
    "train|training|validation|valid|dev|val|test|testing|eval|evaluation",
    "validated|invalidated|other",
]
SHARD_ENDING = re.compile(
    r"([-_.]?\d{4,}(-of-\d+)?(-[0-9a-f]{16})?|_\d+)?\.(parquet|tar|tsv|csv|txt|list|psv|jsonl?)$"
)
# A folder of audio counts as a split only under such a name, as `Val Kilmer` or `other` need not be one.
CLEAR_NAME = re.compile(rf"(\S*[-_.])?(?P<word>{KEYWORDS[0]})([-_.\d]\S*)?")
UNNAMED = "unnamed"
ALL_SPLITS = "all"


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


def published_name(split: str) -> str:
    return TRAIN if split == UNNAMED or split.startswith(TRAIN) else split


def subset_of(path: str) -> str:
    return "/".join(find_split(path)[1])


def choose_splits(splits: Collection[str], wanted: str | None, folder: object) -> list[str]:
    """Returns the wanted splits. Unless one is named `train`, that means `train-clean-100` and its like."""
    names = sorted(splits)
    if wanted is None and len(names) > 1:
        raise Refused(
            f"{folder} has the splits {', '.join(names[:50])}: choose one with --split, or pass --split all"
        )
    if wanted is None or (name := wanted.lower()) == ALL_SPLITS:
        return names
    alike = [one for one in names if re.search(rf"(?<![a-z]){re.escape(name)}(?![a-z\d])", one)]
    if not alike:
        raise unknown("split", wanted, names, f"{folder} has {', '.join(names)}")
    return [name] if name in names else alike


def has_several_purposes(splits: Collection[str]) -> bool:
    """Returns whether folders of audio are clearly named for different uses, as `train` and `test` are."""
    purposes = {found["word"] if (found := CLEAR_NAME.fullmatch(name)) else UNNAMED for name in splits}
    return len(purposes) > 1
