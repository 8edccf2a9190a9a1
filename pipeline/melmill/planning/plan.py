"""Joins the manifest's rows with the stored ones. All of it is sorting and searching in arrays."""

import numpy as np
import pyarrow.parquet as pq

from melmill.dataset import schema
from melmill.dataset.catalog import UNREADABLE, Catalog
from melmill.dataset.folder import Folder
from melmill.dataset.index import read_index
from melmill.errors import REASONS, MelmillError, Reject
from melmill.planning.manifest import Manifest
from melmill.version import VERSION

ODD = np.uint64(0x9E3779B97F4A7C15)
CHANGES = ("source changed", "audio changed", "span changed", "channel changed", "transforms changed")


def mixed(*columns: np.ndarray) -> np.ndarray:
    key = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        key ^= column.astype(np.uint64, copy=False)
        key *= ODD
        key ^= key >> np.uint64(29)
    return key


def look_up(wanted: np.ndarray, held: np.ndarray) -> np.ndarray:
    """For each wanted key, the last position at which it is held, or -1."""
    found = np.full(len(wanted), -1)
    if len(held) and len(wanted):
        order, asked = np.argsort(held, kind="stable"), np.argsort(wanted)  # searching in order is far faster
        candidates = order[held[order].searchsorted(wanted[asked], "right") - 1]
        found[asked] = np.where(held[candidates] == wanted[asked], candidates, -1)
    return found


def numbered(keys: np.ndarray) -> np.ndarray:
    """Makes equal keys differ by their count so far, so that a join pairs them off one to one."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty(len(keys), np.uint64)
    ranks[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return mixed(keys, ranks)


def place(rows: np.ndarray, catalog: Catalog, folder: Folder) -> np.ndarray:
    """Each row's position in the catalog, or -1. No two rows get the same one."""
    entries, placed = catalog.entries, np.full(len(rows), -1)
    if not len(entries):
        return placed
    unclaimed = np.ones(len(entries), bool)

    def claim(waiting: np.ndarray, free: np.ndarray, wanted: np.ndarray, held: np.ndarray) -> np.ndarray:
        hit = look_up(wanted, held)
        placed[waiting[hit >= 0]] = free[hit[hit >= 0]]
        unclaimed[free[hit[hit >= 0]]] = False
        return waiting[hit >= 0]

    def key(table: np.ndarray, among: np.ndarray) -> np.ndarray:
        return mixed(
            table["fingerprint"][among, 0], table["fingerprint"][among, 1], table["first_frame"][among]
        )

    def with_id(keys: np.ndarray, table: np.ndarray, among: np.ndarray) -> np.ndarray:
        return mixed(keys, table["id"][among])

    # A cut's own row first; then, for a cut that was renamed, any row with its fingerprint.
    for by_id in True, False:
        waiting, free = np.flatnonzero((placed < 0) & (rows["reason"] == 0)), np.flatnonzero(unclaimed)
        wanted, held = key(rows, waiting), key(entries, free)
        if by_id:
            wanted, held = with_id(wanted, rows, waiting), with_id(held, entries, free)
        else:
            wanted, held = numbered(wanted), numbered(held)
        found = claim(waiting, free, wanted, held)
        for half in 0, 1:  # the keys have 64 bits, and a fingerprint 128
            placed[
                found[entries["fingerprint"][placed[found], half] != rows["fingerprint"][found, half]]
            ] = -1
            found = found[placed[found] >= 0]

    moved = (placed < 0) & (rows["reason"] == 0) & (rows["former"] != rows["origin"]["content"])
    if len(waiting := np.flatnonzero(moved)):
        # Once a cut is stored under its new path, a change there is a change of the audio.
        own = mixed(rows["origin"]["content"][waiting], rows["id"][waiting], rows["first_frame"][waiting])
        settled = mixed(entries["origin"]["content"], entries["id"], entries["first_frame"])
        waiting = waiting[look_up(own, settled) < 0]
        # Of a file's versions, the published one was the last to be seen under the old path.
        published = np.isin(entries["checksum"], published_checksums(folder))
        free = np.concatenate([np.flatnonzero(unclaimed & side) for side in (published, ~published)])
        wanted = numbered(mixed(rows["former"][waiting], rows["first_frame"][waiting]))
        held = numbered(mixed(entries["origin"]["content"][free], entries["first_frame"][free]))
        found = claim(waiting, free, wanted, held)
        for field in "fingerprint", "origin":
            entries[field][placed[found]] = rows[field][found]
    return placed


def published_checksums(folder: Folder) -> np.ndarray:
    try:
        return read_index(folder.place, ["checksum"])[1]["checksum"].to_numpy()
    except MelmillError:
        return np.empty(0, np.uint64)


def recall_rejects(manifest: Manifest, folder: Folder) -> None:
    """Rejects again, unopened, the unchanged audio that this version found unusable before."""
    lasting = [name for name, reason in REASONS.items() if reason.lasting]
    try:
        with (folder.place / "rejects.parquet").random_access() as source:
            if pq.read_schema(source).metadata[schema.METADATA] != VERSION.encode():
                return
            table = pq.ParquetFile(source).read(["reason", "message", "source", "fingerprint"])
    except UNREADABLE:
        return
    earlier = table.filter(np.isin(table["reason"].to_numpy(), lasting))
    if len(earlier):
        rows, known = manifest.rows, schema.from_hex(earlier["fingerprint"].to_pylist())
        found = look_up(mixed(*rows["fingerprint"].T), mixed(*known.T))
        for number in np.flatnonzero((found >= 0) & (rows["reason"] == 0)).tolist():
            manifest.reject(
                number, Reject(*(column[int(found[number])].as_py() for column in earlier.columns[:3]))
            )


def cut_numbers(rows: np.ndarray) -> np.ndarray:
    return np.cumsum(rows["first_frame"] == 0) - 1


def causes(rows: np.ndarray, missing: np.ndarray, entries: np.ndarray) -> dict[str, dict[str, float]]:
    """Why the rows `missing` are not stored, in cuts and hours, judging by the latest row of each id."""
    earlier = look_up(rows["id"][missing], entries["id"])
    cause, known = np.zeros(len(missing), np.uint8), earlier >= 0
    differs = rows["origin"]["traits"][missing[known]] != entries["origin"]["traits"][earlier[known]]
    same = rows["fingerprint"][missing[known], 0] == entries["fingerprint"][earlier[known], 0]
    cause[known] = np.where(differs.any(axis=1), 3 + differs.argmax(axis=1), np.where(same, 1, 2))
    begins = np.diff(cut_numbers(rows)[missing], prepend=-1) > 0
    names = ("new", "partly stored", "definition changed", *CHANGES)
    counts = np.bincount(cause[begins], minlength=len(names))
    hours = np.bincount(cause, rows["seconds"][missing], len(names)) / 3600
    return {name: {"cuts": int(n), "hours": float(h)} for name, n, h in zip(names, counts, hours) if n}
