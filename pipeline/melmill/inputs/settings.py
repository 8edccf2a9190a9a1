"""The options that say how the inputs are read."""

from dataclasses import dataclass
from typing import NamedTuple

from melmill.common.storage import StoragePath


class Columns(NamedTuple):
    """The columns of a table that the user has chosen."""

    audio: str | None = None
    text: str | None = None
    id: str | None = None


@dataclass(frozen=True)
class ReadSettings:
    root: StoragePath  # Relative audio paths start here.
    dataset: StoragePath  # This dataset caches the lengths of audio files.
    scan_id: str  # This is new for each command, so that no process reuses a listing from an earlier one.
    columns: Columns
    allow_commands: bool
    trust_stored: bool
    decode_timeout: float
    split: str | None
    subset: str | None
    take: str | None
    chunk_bytes: int = 4 << 20
