"""The whole input in the driver: a few numbers per row in memory, and the text in a temporary file."""

import os
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from melmill.dataset.schema import ORIGIN
from melmill.errors import REASONS, Refused, Reject
from melmill.planning.cuts import dumps, loads

# One row to be stored. A long cut has several, side by side, which share their text.
ROW = np.dtype(
    [
        ("fingerprint", "<u8", 2),
        ("id", "<u8"),
        ("origin", ORIGIN),
        ("former", "<u8"),
        ("first_frame", "<u4"),
        ("seconds", "<f4"),
        ("start", "<f4"),  # in its source, which the first trait identifies
        ("joint", "u1"),
        ("reason", "u1"),  # 0, or one more than its place in REASONS
        ("at", "<u8"),  # of its text, or of its rejection
        ("size", "<u4"),
        ("shown", "<u4"),  # the size of the text to publish, which follows, if that differs
        ("file", "<u4"),
        ("line", "<u4"),
    ]
)
CODES = {reason: code for code, reason in enumerate(REASONS, 1)}
# What it costs to start a unit at a row, within one recording.
SEEKS, STREAMS, GLUED = 0, 1, 2


class Packed(NamedTuple):
    """Bytes on their way through Ray."""

    content: bytes
    size: int

    @staticmethod
    def of(content: bytes) -> "Packed":
        return Packed(pa.compress(content, "lz4", asbytes=True), len(content))

    def unpack(self) -> bytes:
        return pa.decompress(self.content, self.size, "lz4", asbytes=True)


class Scanned(NamedTuple):
    label: str  # such as "cuts.jsonl, line"
    rows: np.ndarray
    texts: Packed
    filtered: int


def rejection_text(cut_id: object, reject: Reject) -> bytes:
    return dumps({"id": cut_id, "reason": reject.reason, "message": reject.message, "source": reject.source})


class Manifest:
    def __init__(self) -> None:
        self.spool = tempfile.TemporaryFile()  # noqa: SIM115
        self.buffer = bytearray()
        self.labels: dict[str, int] = {}
        self.texts_digest = xxhash.xxh3_128()
        self.filtered = 0

    def __enter__(self) -> "Manifest":
        return self

    def __exit__(self, *_: object) -> None:
        self.spool.close()

    @property
    def rows(self) -> np.ndarray:
        """A view. None may be alive during `add`."""
        return np.frombuffer(self.buffer, ROW)

    def add(self, scanned: Scanned) -> None:
        rows, texts = scanned.rows.copy(), scanned.texts.unpack()
        rows["at"] += np.uint64(self.append(texts))
        rows["file"] = self.labels.setdefault(scanned.label, len(self.labels))
        self.buffer += rows.tobytes()
        self.texts_digest.update(texts)
        self.filtered += scanned.filtered

    def append(self, text: bytes) -> int:
        at = self.spool.tell()
        self.spool.write(text)
        self.spool.flush()
        return at

    def read(self, at: int, size: int) -> bytes:
        return os.pread(self.spool.fileno(), size, at)

    def text(self, row: np.void) -> bytes:
        return self.read(int(row["at"]), int(row["size"]))

    def shown(self, rows: np.ndarray) -> Iterator[bytes]:
        for at, size, shown in zip(*(rows[name].tolist() for name in ("at", "size", "shown"))):
            yield self.read(at + size, shown) if shown else self.read(at, size)

    def where(self, row: np.void) -> str:
        return f"{list(self.labels)[row['file']]} {row['line']}"

    def reject(self, number: int, reject: Reject) -> None:
        """Rejects the whole cut that a row belongs to."""
        rows, first, end = self.rows, number, number + 1
        if rows[number]["reason"]:
            return
        while rows[first]["first_frame"]:
            first -= 1
        while end < len(rows) and rows[end]["first_frame"]:
            end += 1
        text = rejection_text(loads(self.text(rows[first]))["id"], reject)
        cut = rows[first:end]
        cut["at"], cut["size"], cut["reason"] = self.append(text), len(text), CODES[reject.reason]

    def digest(self) -> bytes:
        digest, rows = self.texts_digest.copy(), self.rows
        rejected = rows["reason"] > 0
        for column in rows["reason"], rows["line"][rejected], rows["fingerprint"][rejected]:
            digest.update(column.tobytes())
        digest.update(ascii(list(self.labels) if rejected.any() else ()).encode())
        return digest.digest()

    def check_ids(self) -> None:
        rows = self.rows
        firsts = rows["first_frame"] == 0
        ordered = rows["id"][firsts]
        ordered.sort()
        repeated = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
        seen: dict[str, np.void] = {}
        for number in np.flatnonzero(np.isin(rows["id"], repeated[:100]) & firsts) if len(repeated) else ():
            cut_id = str(loads(self.text(row := rows[number]))["id"])
            if cut_id in seen:
                places = f"{self.where(seen[cut_id])} and {self.where(row)}"
                others = f" (as do {len(repeated) - 1:,} other ids)" * (len(repeated) > 1)
                raise Refused(f"duplicate cut id: {cut_id!r} comes twice{others}, at {places}")
            seen[cut_id] = row
