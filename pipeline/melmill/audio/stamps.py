"""The size and times of audio files, which stand for their content until one of them changes."""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import NamedTuple

from pyarrow import fs

from melmill.audio.remote import describe
from melmill.audio.retries import with_retries
from melmill.common.errors import Reject, explain
from melmill.common.sources import Source, split_archive
from melmill.common.storage import StoragePath


class Stamp(NamedTuple):
    size: int
    modified: object  # A time or an ETag. The fingerprint covers this and the size.
    # The change time and the inode, which `rsync -t` and `tar` cannot preserve. Git watches the same two.
    changed: tuple[int, ...] = ()
    # A store that counts time in whole seconds last changed the file in this second.
    second: int = 0


# A folder is listed if this many of its files are wanted. One listing request covers a thousand objects.
LIST_FROM = 16
REQUESTS = 32
CLOCK_SKEW_SECONDS = 2


def stamp_all(paths: Iterable[str], scan: str) -> dict[str, Stamp | Reject]:
    """Returns the stamp of each file, or why it has none.

    Listings are cached for later calls with the same `scan`.
    """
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
    outwait_second(stamps.values())
    return stamps


def outwait_second(stamps: Iterable[Stamp | Reject]) -> None:
    """Waits until the second in which these files changed has ended.

    A file that is replaced within that second keeps its stamp. So it may be read only after that second.
    """
    newest = max((found.second for found in stamps if isinstance(found, Stamp)), default=0)
    if time.time() < newest + 1 + CLOCK_SKEW_SECONDS:
        time.sleep(1)


@lru_cache(256)
def listing(folder: StoragePath, scan: str) -> dict[str, Stamp]:
    try:
        return {name: object_stamp(info) for name, info in folder.children().items() if info.is_file}
    except OSError:  # A bucket's policy may allow reading and forbid listing.
        return {}


def object_stamp(info: fs.FileInfo) -> Stamp:
    """Returns a stamp in whole seconds, as a listing can be more exact than a request for one object."""
    second = info.mtime_ns // 10**9
    return Stamp(info.size, second, second=second)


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
    second, fraction = divmod(status.st_ctime_ns, 10**9)
    changed = status.st_ctime_ns, status.st_ino
    return Stamp(status.st_size, status.st_mtime_ns, changed, 0 if fraction else second)


def remote_stamp(place: StoragePath) -> Stamp:
    if place.is_object_store:
        if not (info := place.info()).is_file:
            raise FileNotFoundError
        return object_stamp(info)
    details = describe(place)
    marks = [details.get(key) for key in ("ETag", "Last-Modified", "mtime", "created", "blob_id")]
    second = 0
    if details.get("Last-Modified") and not details.get("ETag"):
        with suppress(ValueError):
            second = int(parsedate_to_datetime(details["Last-Modified"]).timestamp())
    return Stamp(details["size"], str(next(filter(None, marks), "")), second=second)
