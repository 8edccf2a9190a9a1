"""Lets a reader take the indexes of all outputs from one publication, although they appear one by one.

dataset.json appears last, and so decides which publication stands. Before a run replaces an index, it saves a
copy under a name that follows from that dataset.json. It deletes the copy once the new dataset.json has
appeared.
"""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from melmill.common.errors import MelmillError
from melmill.common.storage import StoragePath
from melmill.dataset.folder import Folder
from melmill.dataset.schema import hash_id

T = TypeVar("T")
INDEX_FILE = "index.parquet"
SAVED_INDEX = re.compile(r"index-[0-9a-f]{16}\.parquet")


def saved_name(info: dict[str, Any]) -> str:
    return f"index-{hash_id(str(info.get('digest'))):016x}.parquet"


def save_indexes(dataset: Folder) -> None:
    """Saves the indexes that stand now. If a killed run has saved one, the present file may be that run's."""
    info = dataset.info() or {}
    for output in dataset.outputs(info).values() if "digest" in info else ():
        saved = output.place / saved_name(info)
        if not saved.exists() and (output.place / INDEX_FILE).exists():
            (output.place / INDEX_FILE).copy_to(saved)


def delete_saved_indexes(folder: Folder) -> None:
    for name in filter(SAVED_INDEX.fullmatch, folder.place.children()):
        (folder.place / name).delete()


def read_indexes(dataset: StoragePath, read: Callable[[StoragePath, str], T]) -> dict[str | None, T]:
    """Calls `read` with each output's folder and the name of its index. The keys are as in
    `Folder.outputs`.
    """
    folder = Folder(dataset)
    while True:
        info = folder.info() or {}

        def read_one(place: StoragePath, info: dict[str, Any] = info) -> T:
            result = read(place, INDEX_FILE)
            return read(place, saved_name(info)) if (place / saved_name(info)).exists() else result

        try:
            results = {field: read_one(output.place) for field, output in folder.outputs(info).items()}
        except MelmillError:
            if (folder.info() or {}) == info:
                raise
        else:
            if (folder.info() or {}) == info:
                return results
