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
    scan_id: str  # Each command has a new id, so that no process reuses a listing from an earlier one.
    allow_commands: bool
    trust_stored: bool
    decode_timeout: float
    # Each input group has its own values for these five.
    columns: Columns = Columns()
    split: str | None = None
    subset: str | None = None
    take: str | None = None
    may_be_empty: bool = False  # The input has been read before, and its audio may since have been deleted.
    chunk_bytes: int = 4 << 20
