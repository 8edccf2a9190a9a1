"""Finds the files that a lazy `CutSet` will read, so that a run does not overwrite them."""

import gc
from collections import deque
from types import FunctionType, ModuleType
from typing import Any

from melmill.common.storage import StoragePath

READERS = ("LazyJsonlIterator", "LazyCuts")  # Lhotse's, and ours.
MOST_OBJECTS = 10_000  # A lazy set is a short chain of iterators. An eager one is not searched to its end.


def files_behind(cuts: Any) -> list[StoragePath]:
    """Follows the references of an iterable to the readers in it, which have a `path`."""
    found = []
    waiting = deque([cuts])
    seen = {id(cuts)}
    while waiting:
        current = waiting.popleft()
        kind = type(current)
        if kind.__name__ in READERS and (path := vars(current).get("path")):
            found.append(path if isinstance(path, StoragePath) else StoragePath.of(path))
        for member in gc.get_referents(current)[:MOST_OBJECTS]:
            is_code = isinstance(member, type | ModuleType | FunctionType)
            if not is_code and id(member) not in seen and len(seen) < MOST_OBJECTS:
                seen.add(id(member))
                waiting.append(member)
    return found
