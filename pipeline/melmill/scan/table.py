"""The table that the scan gives: one row for each cut, in partitions that follow the manifest's order."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from melmill.common.cuts import Cut
from melmill.common.tables import column
from melmill.common.transcripts import transcript
from melmill.common.words import printable
from melmill.dataset.schema import hash_id
from melmill.engine.partitions import Handle, Route
from melmill.engine.pools import PoolExecutor
from melmill.scan.impressions import Impression
from melmill.scan.settings import ScanSettings

# A position holds the number of a partition above these bits, and the index of a row in it below.
PARTITION_SHIFT = 40


class Boundary(IntEnum):
    """Says what it costs a worker to start in the middle of a recording."""

    SEEK = 0
    DECODE_FROM_THE_START = 1
    DECODE_THE_WHOLE_CUT = 2
    FETCH_THE_ROW_GROUP = 3  # This holds even between the recordings in a remote Parquet file.


class CutColumns(NamedTuple):
    id: str
    id_hash: int
    line: int
    json: bytes | None = None  # This is the cut as it is published, before any features are attached.
    json_hash: int = 0
    # Publishing needs these five, and so need not parse the JSON again. The start is that in the source's
    # audio.
    transcript: str | None = None
    recording_id: str | None = None
    channel: int = 0
    start: float = 0.0
    duration: float = 0.0
    has_text: bool = False
    labels: bytes | None = None  # This has the values of the cut's labels, as JSON.
    audio_json: bytes | None = None  # This is the cut from which the audio loads, unless `json` will do.
    own_rate: int = 0  # This is the sampling rate of the audio, before any output resamples it.
    # These two are 0 unless the audio is one channel of one file, without transforms.
    plain_rate: int = 0
    plain_duration: float = 0.0


class AudioColumns(NamedTuple):
    """What is known of a cut's audio files. Cuts on the same channel of one file share these."""

    source: str | None = None  # This names the first file, for messages.
    reason: str | None = None  # This is set if the cut is rejected.
    filtered_by: str | None = None  # This is set if a step has dropped the cut.
    message: str | None = None
    # A cut that a label's stage has rejected keeps these two from there, for rejects.parquet.
    blamed: str | None = None
    fingerprint: str | None = None
    # The fingerprints are hashed from these texts. They are null for a cut that has no usable audio.
    paths: bytes | None = None
    stamps: bytes | None = None
    sizes: bytes | None = None
    channels: bytes | None = None
    former_paths: bytes | None = None  # These are the paths before `--moved-audio`.
    change_mark: int = 0  # This hashes the files' change times. If it differs, the samples are compared.
    # The rest only guides the division into units.
    cost_per_cut: float = 0.0
    cost_per_second: float = 0.0
    file: int = 0  # This hashes the path of the first file.
    member: int = 0  # This orders the recordings in a file that holds many, such as a tar.
    boundary: int = Boundary.SEEK
    is_piped: bool = False  # A shell command gives the audio, and may fail for reasons of its own.


TYPES = {
    **dict.fromkeys(("id", "transcript", "recording_id"), pa.large_string()),
    **dict.fromkeys(
        ("source", "reason", "filtered_by", "message", "blamed", "fingerprint"), pa.large_string()
    ),
    **dict.fromkeys(("json", "audio_json", "paths", "stamps", "sizes", "channels"), pa.large_binary()),
    **dict.fromkeys(("start", "duration", "plain_duration"), pa.float64()),
    **dict.fromkeys(("cost_per_cut", "cost_per_second"), pa.float32()),
    **dict.fromkeys(("has_text", "is_piped"), pa.bool_()),
    **dict.fromkeys(("line", "own_rate", "plain_rate"), pa.uint32()),
    **dict.fromkeys(("former_paths", "labels"), pa.large_binary()),
    "channel": pa.int64(),
    "boundary": pa.uint8(),
}
CUT_SCHEMA = pa.schema({name: TYPES.get(name, pa.uint64()) for name in CutColumns._fields})
AUDIO_SCHEMA = pa.schema({name: TYPES.get(name, pa.uint64()) for name in AudioColumns._fields})


@dataclass(frozen=True)
class Manifest:
    """The scanned cuts.

    Each partition has the `CutColumns`, the `AudioColumns`, the `id_kind` and `input_name` of each cut's
    chunk, and its `input_order`. Only `executor` can use the handles.
    """

    executor: PoolExecutor
    settings: ScanSettings
    partitions: list[Handle]
    lengths: list[Handle]  # These tables hold the lengths of audio that the scan has measured.
    impression: Impression
    watched: list[Handle] | None = (
        None  # These tables hold the stamps of all the audio files: see `watching`.
    )


def cut_columns(cut: Cut, line: int, json: bytes, *audio: Any, keeps_json: bool = True) -> CutColumns:
    """Describes a cut in its published form. `audio` are the last four columns."""
    name = printable(cut["id"])
    words = printable(transcript(cut))
    recording = cut.get("recording")
    return CutColumns(
        name,
        hash_id(name),
        line,
        json if keeps_json else None,
        xxhash.xxh3_64_intdigest(json),
        words,
        printable(recording["id"]) if recording else None,
        cut["channel"],
        float(cut["start"]),
        float(cut["duration"]),
        bool(words.strip()),
        None,
        *audio,
    )


def audio_json_of(cuts: pa.Table) -> pa.ChunkedArray:
    """Returns the JSON from which each cut's audio loads, at the audio's own sampling rate."""
    return pc.coalesce(cuts["audio_json"], cuts["json"])


def where(cuts: pa.Table) -> list[str]:
    """Returns the file and the line that each cut comes from."""
    return [f"{name} {line}" for name, line in zip(cuts["input_name"].to_pylist(), cuts["line"].to_pylist())]


def positions_in(partition: int, count: int) -> np.ndarray:
    return np.arange(count, dtype=np.uint64) + np.uint64(partition << PARTITION_SHIFT)


def partitions_of(rows: pa.Table) -> np.ndarray:
    return column(rows, "position") >> np.uint64(PARTITION_SHIFT)


def indices_of(positions: Any) -> np.ndarray:
    """Returns the index in its partition that each position stands for."""
    return (np.asarray(positions, np.uint64) & np.uint64((1 << PARTITION_SHIFT) - 1)).astype(np.int64)


def by_position(partitions: int) -> Route:
    """Returns a route that sends each row back to the partition that its `position` names."""
    return Route(partitions, partitions_of)
