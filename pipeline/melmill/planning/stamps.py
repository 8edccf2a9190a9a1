"""The size and time of audio files, which stand for their content in a fingerprint."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from pyarrow import fs

from melmill.errors import Reject, explain
from melmill.storage import ARROW_SCHEMES, Place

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
            folders[Place(path).parent].append(path)
    if folders:
        crowded = [f for f, members in folders.items() if len(members) >= LIST_FROM and is_object_store(f)]
        with ThreadPoolExecutor(REQUESTS) as pool:
            for folder, listed in zip(crowded, pool.map(lambda folder: listing(folder, scan), crowded)):
                stamps |= {
                    path: listed[name] for path in folders[folder] if (name := Place(path).name) in listed
                }
            rest = [path for members in folders.values() for path in members if path not in stamps]
            stamps |= zip(rest, pool.map(stamp, rest))
    return stamps


def is_object_store(place: Place) -> bool:
    return place.url.partition("://")[0] in ARROW_SCHEMES


@lru_cache(256)
def listing(folder: Place, scan: str) -> dict[str, Stamp]:
    try:
        return {name: object_stamp(info) for name, info in folder.children().items() if info.is_file}
    except OSError:  # a policy may allow reading and forbid listing
        return {}


def object_stamp(info: fs.FileInfo) -> Stamp:
    """In whole seconds, as a listing can be more exact than a request for one object."""
    return info.size, info.mtime_ns // 10**9


def stamp(path: str) -> Stamp | Reject:
    try:
        return local_stamp(path) if path.startswith("/") else remote_stamp(Place(path))
    except (FileNotFoundError, NotADirectoryError):
        return Reject("missing", "there is no such file", path)
    except (OSError, ValueError) as error:
        return Reject("unreadable", explain(error), path)


def local_stamp(path: str) -> Stamp:
    status = os.stat(archive_of(path)[0])
    if not stat.S_ISREG(status.st_mode):
        raise OSError("not a regular file")
    return status.st_size, status.st_mtime_ns


def archive_of(path: str) -> tuple[str, str]:
    """Lhotse reads `a.tar/b.flac` from inside `a.tar`. Gives the file on disk, and the member if any."""
    archive, found, member = path.partition(".tar/")
    return (f"{archive}.tar", member) if found and os.path.isfile(f"{archive}.tar") else (path, "")


def remote_stamp(place: Place) -> Stamp:
    if is_object_store(place):
        if not (info := place.info()).is_file:
            raise FileNotFoundError
        return object_stamp(info)
    system, path = place.locate()
    details = system.handler.fs.info(path)
    marks = [details.get(key) for key in ("ETag", "Last-Modified", "mtime", "created")]
    return details["size"], str(next(filter(None, marks), ""))
