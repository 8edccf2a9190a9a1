"""Tables of the audio files that a scan has stamped, so that a later run can tell if any has changed."""

import os
from collections.abc import Mapping

import pyarrow as pa
import xxhash

from melmill.audio.stamps import Stamp, stamp_all
from melmill.common.errors import Reject
from melmill.common.storage import StoragePath

SCHEMA = pa.schema({"path": pa.large_binary(), "stamp": pa.uint64()})  # The stamp is hashed with the path.


def can_watch(path: str) -> bool:
    """A web server need not say when a file has changed, and the query of a URL may hold a secret."""
    return path.startswith("/") or (StoragePath(path).is_object_store and "?" not in path)


def table_of(stamps: Mapping[str, Stamp | Reject]) -> pa.Table | None:
    """Returns None unless every file was found, and can be watched."""
    if not all(isinstance(stamp, Stamp) and can_watch(path) for path, stamp in stamps.items()):
        return None
    hashes = [xxhash.xxh3_64_intdigest(ascii(item).encode()) for item in stamps.items()]
    return pa.table([list(map(os.fsencode, stamps)), hashes], schema=SCHEMA)


def is_unchanged(files: pa.Table, scan_id: str) -> bool:
    paths = list(map(os.fsdecode, files["path"].to_pylist()))
    if not all(map(can_watch, paths)):
        return False
    stamps = stamp_all(paths, scan_id)
    now = table_of({path: stamps[path] for path in paths})
    return now is not None and now["stamp"].equals(files["stamp"])
