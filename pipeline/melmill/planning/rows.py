"""The manifest as tables of rows. A row is a cut, or a part of a long one, whose rows lie side by side."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.dataset.schema import ORIGIN, TRAITS
from melmill.tables import column

TRAIT_COLUMNS = tuple(f"{trait}_trait" for trait in TRAITS)
FINGERPRINT = ("fingerprint_high", "fingerprint_low")
IDENTITY = (*FINGERPRINT, "content", *TRAIT_COLUMNS, "change_mark")
# What can be known of a cut without looking at its audio.
BLIND_TRAITS = ("source_trait", "span_trait", "channel_trait", "transforms_trait")
# A row's position holds the number of its section above these bits, and its place in the section below.
SECTION_SHIFT = 40


class Boundary(IntEnum):
    """What it costs to start a unit at a row, in the middle of a recording."""

    SEEK = 0
    DECODE_FROM_THE_START = 1
    DECODE_THE_WHOLE_CUT = 2
    FETCH_THE_ROW_GROUP = 3  # This holds even between the recordings in a remote Parquet file.


class Row(NamedTuple):
    id: str
    id_hash: int
    line: int
    source: str | None = None  # its first, for messages
    reason: str | None = None  # if it is rejected
    filtered_by: str | None = None  # the step that dropped it
    message: str | None = None  # about either
    warning: str | None = None
    unreachable: str | None = None  # Why its audio cannot be reached, if it stays published all the same.
    shown: bytes | None = None  # the cut as it is to be published, on its first row
    shown_hash: int = 0
    text: bytes | None = None  # the cut as a worker is to load it, unless `shown` will do
    fingerprint_high: int = 0
    fingerprint_low: int = 0
    content: int = 0  # as the fingerprint, but without the files' times
    source_trait: int = 0
    audio_trait: int = 0
    span_trait: int = 0
    channel_trait: int = 0
    transforms_trait: int = 0
    change_mark: int = 0  # A hash of the files' change times. If it differs, the samples are compared.
    former_content: int = 0  # under the paths that the audio was moved from
    first_frame: int = 0
    seconds: float = 0.0
    cost: float = 0.0  # expected seconds of one core
    file: int = 0  # a hash of its first source's path
    member: int = 0  # the place of its audio in that file, if that holds many
    start: float = 0.0  # seconds into that audio
    boundary: int = Boundary.SEEK
    is_piped: bool = False  # through a command, which may fail for reasons of its own
    has_text: bool = False
    is_numbered: bool = False  # Its id holds its position in the manifest.


TYPES = {
    **dict.fromkeys(
        ("id", "source", "reason", "filtered_by", "message", "warning", "unreachable"), pa.large_string()
    ),
    **dict.fromkeys(("shown", "text"), pa.large_binary()),
    **dict.fromkeys(("line", "first_frame", *TRAIT_COLUMNS), pa.uint32()),
    **dict.fromkeys(("seconds", "cost", "start"), pa.float32()),
    "boundary": pa.uint8(),
    **dict.fromkeys(("is_piped", "has_text", "is_numbered"), pa.bool_()),
}
ROWS = pa.schema({name: TYPES.get(name, pa.uint64()) for name in Row._fields})


def positions_in(section: int, count: int) -> np.ndarray:
    return np.arange(count, dtype=np.uint64) + np.uint64(section << SECTION_SHIFT)


def section_of(positions: np.ndarray) -> np.ndarray:
    return positions >> np.uint64(SECTION_SHIFT)


def place_in_section(positions: np.ndarray) -> np.ndarray:
    return (positions & np.uint64((1 << SECTION_SHIFT) - 1)).astype(np.int64)


def is_first(rows: pa.Table) -> np.ndarray:
    return column(rows, "first_frame") == 0


def cut_numbers(rows: pa.Table) -> np.ndarray:
    return np.cumsum(is_first(rows)) - 1


def per_cut(rows: pa.Table, values: np.ndarray) -> np.ndarray:
    """Each cut's sum."""
    return np.bincount(cut_numbers(rows), values) if len(rows) else np.zeros(0)


def fingerprints_of(rows: pa.Table) -> np.ndarray:
    return np.column_stack([column(rows, name) for name in FINGERPRINT])


def origins_of(rows: pa.Table) -> np.ndarray:
    origins = np.empty(len(rows), ORIGIN)
    origins["content"] = column(rows, "content")
    origins["traits"] = np.column_stack([column(rows, name) for name in TRAIT_COLUMNS])
    return origins


def blind_fingerprints(rows: pa.Table) -> np.ndarray:
    """`[rows, 2]`. They stand in rejects.parquet for the fingerprints of cuts whose audio is away."""
    return np.column_stack([column(rows, name) for name in BLIND_TRAITS]).view(np.uint64)


def where(rows: pa.Table) -> list[str]:
    return [f"{label} {line}" for label, line in zip(rows["label"].to_pylist(), rows["line"].to_pylist())]


def reject_fingerprints(rows: pa.Table) -> np.ndarray:
    """`[rows, 2]`. They stand in rejects.parquet, and change with a file's change time too."""
    return fingerprints_of(rows) ^ column(rows, "change_mark")[:, None]
