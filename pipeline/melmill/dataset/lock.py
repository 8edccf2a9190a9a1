"""One writer at a time, on any file system or store. A dead writer's claim lapses by itself.

The claim is a lease: a file in locks/ that its holder renews. `flock` alone would not do, as it fails on some
Lustre mounts, and reaches only one node on others and on some NFS. Where it works, it shows at once that a
lease from this same machine is a dead one's, which spares the wait after a kill.
"""

import fcntl
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import xxhash

from melmill.common.errors import Failed, Refused
from melmill.common.outages import StoreAway, stop_waiting, without_waiting
from melmill.common.storage import StoragePath
from melmill.dataset.folder import FIELDS, FIRST_MEASURES, INPUTS, KEPT, LABELS, SHARDS, VERSIONS, Folder
from melmill.dataset.versions import editions_in

RENEWAL_SECONDS = 3.0
LEASE_SECONDS = 20.0
LEASE = re.compile(r"([0-9a-f]{8}-)?[0-9a-f]{32}")  # Other files in locks/ are not ours.
WRITTEN_THROUGH = (SHARDS, KEPT, "runs", "locks", ".lock", FIELDS, LABELS, FIRST_MEASURES, VERSIONS, INPUTS)


@dataclass(frozen=True)
class Claim:
    dataset: StoragePath
    lease: StoragePath

    def check(self) -> None:
        """For any process, before it publishes or deletes."""
        if not self.lease.exists():
            raise Failed(f"this command stalled, and another took over {self.dataset}: nothing was published")

    def sweep(self) -> None:
        """Removes the scratch files of killed runs. Once the lease is lost, they may be another run's."""
        folder = Folder(self.dataset)
        if folder.may_have_scratch_files and self.lease.exists():
            folder.sweep()


def busy(dataset: StoragePath) -> Refused:
    return Refused(f"another melmill command is writing to {dataset}: wait for it to end")


def refuse_links(dataset: StoragePath) -> None:
    if dataset.remote:
        return
    inner = [folder.place for folder in Folder(dataset).inner_folders()]
    editions = [edition.folder_in(dataset).place for edition in editions_in(dataset)]
    for place in (
        *inner,
        *editions,
        *(folder / name for folder in (dataset, *inner) for name in WRITTEN_THROUGH),
    ):
        if os.path.islink(place.url):
            raise Refused(
                f"{place} is a link, so melmill would change files outside the dataset. Replace it with a "
                "copy. To keep a dataset on another disk, move all of it, and link to its folder."
            )


@contextmanager
def claim(dataset: StoragePath) -> Iterator[Claim]:
    """Write a lease, then look for others. Of two that start together, at least one sees the other."""
    refuse_links(dataset)
    with ExitStack() as stack:
        machine = "" if dataset.remote else stack.enter_context(local_lock(dataset))
        lease = dataset / f"locks/{machine}{uuid.uuid4().hex}"
        stack.enter_context(renewed(lease))
        outwait_others(dataset, lease, machine)
        yield Claim(dataset, lease)


@contextmanager
def local_lock(dataset: StoragePath) -> Iterator[str]:
    """Gives a mark for the processes that this lock excludes, or none if it does not work here."""
    os.makedirs((dataset / "locks").url, exist_ok=True)
    with open((dataset / ".lock").url, "ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise busy(dataset) from None
        except OSError:
            mark = ""
        else:
            mount = f"{socket.gethostname()} {os.fstat(file.fileno()).st_dev}"
            mark = xxhash.xxh32_hexdigest(mount.encode()) + "-"
        try:
            yield mark
        finally:
            if mark:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing would leave it held by any forked child


@contextmanager
def renewed(lease: StoragePath) -> Iterator[None]:
    done = threading.Event()

    def renew() -> None:
        while not done.wait(RENEWAL_SECONDS):
            with suppress(OSError, StoreAway):
                if not lease.remote:
                    os.utime(lease.url)
                elif lease.exists():
                    lease.write(b"melmill")

    if lease.remote:
        lease.write(b"melmill")
    else:
        open(lease.url, "x").close()  # empty, so that it needs no room on a full disk
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    except BaseException:
        stop_waiting()
        raise
    finally:
        done.set()
        renewer.join()
        with suppress(OSError), without_waiting():
            lease.delete()


def outwait_others(dataset: StoragePath, mine: StoragePath, machine: str) -> None:
    """Times are the store's own, so the machines' clocks need not agree."""
    first_seen: dict[str, int] = {}
    while True:
        others = {
            name: info.mtime_ns for name, info in mine.parent.children().items() if LEASE.fullmatch(name)
        }
        now = others.pop(mine.name, None)
        if now is None and mine.exists():
            raise Failed(f"the listing of {mine.parent} lags behind its files, so it cannot be locked")
        if now is None or any(first_seen.setdefault(name, at) != at for name, at in others.items()):
            raise busy(dataset)
        for name, at in list(others.items()):
            if now - at > LEASE_SECONDS * 1e9 or (machine and name.startswith(machine)):
                (mine.parent / name).delete()
                del others[name]
        if not others:
            return
        time.sleep(RENEWAL_SECONDS / 3)
