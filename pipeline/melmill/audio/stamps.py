"""The size and time of audio files, which stand for their content in a fingerprint."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from pyarrow import fs

from melmill.audio.remote import describe
from melmill.audio.retries import with_retries
from melmill.errors import Reject, explain
from melmill.sources import Source, split_archive
from melmill.storage import StoragePath

Stamp = tuple[int, object]
# One listing request answers for a thousand objects, and a folder's size is not known beforehand.
LIST_FROM = 16
REQUESTS = 32


def stamp_all(paths: Iterable[str], scan: str) -> dict[str, Stamp | Reject]:
    """Listings are kept for later calls with the same `scan`."""
    stamps: dict[str, Stamp | Reject] = {}
    folders = defaultdict(list)
    for path in paths:
        if path.startswith("/"):
            stamps[path] = stamp(path)
        else:
            folders[StoragePath(path).parent].append(path)
    if folders:
        crowded = [f for f, members in folders.items() if len(members) >= LIST_FROM and f.is_object_store]
        with ThreadPoolExecutor(REQUESTS) as pool:
            for folder, listed in zip(crowded, pool.map(lambda folder: listing(folder, scan), crowded)):
                stamps |= {
                    path: listed[name]
                    for path in folders[folder]
                    if (name := StoragePath(path).name) in listed
                }
            rest = [path for members in folders.values() for path in members if path not in stamps]
            stamps |= zip(rest, pool.map(stamp, rest))
    return stamps


@lru_cache(256)
def listing(folder: StoragePath, scan: str) -> dict[str, Stamp]:
    try:
        return {name: object_stamp(info) for name, info in folder.children().items() if info.is_file}
    except OSError:  # a policy may allow reading and forbid listing
        return {}


def object_stamp(info: fs.FileInfo) -> Stamp:
    """In whole seconds, as a listing can be more exact than a request for one object."""
    return info.size, info.mtime_ns // 10**9


def stamp(path: str) -> Stamp | Reject:
    try:
        if path.startswith("/"):
            return local_stamp(path)
        return with_retries(lambda: remote_stamp(StoragePath(path)), Source("file", path), lambda: None)
    except Reject as reject:
        return reject
    except OSError as error:
        return Reject.from_io(error, path)
    except ValueError as error:
        return Reject("unreadable", explain(error), path)


def local_stamp(path: str) -> Stamp:
    status = os.stat(split_archive(path)[0])
    if not stat.S_ISREG(status.st_mode):
        raise OSError("not a regular file")
    return status.st_size, status.st_mtime_ns


def remote_stamp(place: StoragePath) -> Stamp:
    if place.is_object_store:
        if not (info := place.info()).is_file:
            raise FileNotFoundError
        return object_stamp(info)
    details = describe(place)
    marks = [details.get(key) for key in ("ETag", "Last-Modified", "mtime", "created", "blob_id")]
    return details["size"], str(next(filter(None, marks), ""))
