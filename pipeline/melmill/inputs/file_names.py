"""Finds a file whose name differs from the written one only in letter case or Unicode form.

Windows and macOS take such names for the same, so the lists that were made there need not tell them apart.
"""

import os
from collections import defaultdict
from functools import lru_cache

from melmill.common.words import folded

LONGEST_PATH = 4096
DEEPEST_PATH = 100


def respelled(path: str) -> str | None:
    """Returns an absolute path as the disk spells it, or None unless exactly one file fits."""
    if os.path.exists(path):
        return path
    written_folder, name = os.path.split(path)
    if (
        not name
        or len(path) > LONGEST_PATH
        or path.count("/") > DEEPEST_PATH
        or not (folder := respelled(written_folder))
    ):
        return None
    try:
        if os.path.exists(exact := os.path.join(folder, name)):
            return exact
        fitting = spellings_in(folder, os.stat(folder).st_mtime_ns).get(folded(name), ())
    except (OSError, ValueError):
        return None
    return os.path.join(folder, fitting[0]) if len(fitting) == 1 else None


@lru_cache(64)
def spellings_in(folder: str, modified: int) -> dict[str, list[str]]:
    """Returns a folder's names by their folded form. `modified` keeps an old listing from being used."""
    names = defaultdict(list)
    for name in os.listdir(folder):
        names[folded(name)].append(name)
    return names
