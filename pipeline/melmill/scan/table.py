"""The table that the scan gives: one row for each cut, in partitions that follow the manifest's order.

A cut whose channels stay together has a row for each channel, side by side. The first one *leads*: it has the
cut's JSON, and stands for the cut wherever cuts are counted.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from melmill.common.cuts import Cut, channels_of, custom_field
from melmill.common.tables import beside, column, combine_hashes, is_set, look_up, with_changes
from melmill.common.transcripts import transcript
from melmill.common.words import printable
from melmill.dataset.schema import SPLIT, hash_id, hash_ids, leads
from melmill.engine.partitions import Handle, Route
from melmill.engine.pools import PoolExecutor
from melmill.inputs.groups import InputGroup
from melmill.scan.input_facts import InputFacts
from melmill.scan.plain_cuts import PlainCut
from melmill.scan.settings import ScanSettings

# A position holds the number of a partition above these bits, and the index of a row in it below.
PARTITION_SHIFT = 40
# A version keeps the JSON of the cuts that these steps drop, so that its report can play them.
CHOSEN_BY_EAR = ("filter", "filter_audio")


class Boundary(IntEnum):
    """Says what it costs a worker to start in the middle of a recording."""

    SEEK = 0
    DECODE_FROM_THE_START = 1
    DECODE_THE_WHOLE_CUT = 2
    FETCH_THE_ROW_GROUP = 3  # A remote Parquet file has this cost even between its recordings.


class CutColumns(NamedTuple):
    id: str
    id_hash: int
    line: int
    json: bytes | None = None  # The JSON is the cut as it is published, before any features are attached.
    json_hash: int = 0
    # Publishing needs these five, and so need not parse the JSON again. The start is that in the source's
    # audio.
    transcript: str | None = None
    recording_id: str | None = None
    channel: int = 0
    start: float = 0.0
    duration: float = 0.0
    has_text: bool = False
    labels: bytes | None = None  # The values of the cut's labels are kept as JSON.
    split: str | None = None
    source_recording: str | None = None  # The audio loads from the recording of this id. A mix has none.
    audio_json: bytes | None = None  # The audio loads from this cut, unless `json` will do.
    own_rate: int = 0  # The audio has this sampling rate before any output resamples it.
    # These two are 0 unless the audio is one channel of one file, without transforms.
    plain_rate: int = 0
    plain_duration: float = 0.0
    # These three are null unless the channels stay together.
    channel_index: int | None = None
    kept_channel: int | None = None  # The channel has this number in the corpus's recording.
    channel_json: bytes | None = None  # It is the channel alone, as a cut.
    is_judged: bool = True  # Conditions do not hold for a channel without speech.


class AudioColumns(NamedTuple):
    """What is known of a cut's audio files. Cuts on the same channel of one file share these."""

    source: str | None = None  # Messages name the first file by this.
    reason: str | None = None  # A rejected cut has a reason.
    filtered_by: str | None = None  # A dropped cut has the name of the step.
    message: str | None = None
    # A cut that an output has rejected also has that output's name and its fingerprint, for rejects.parquet.
    blamed: str | None = None
    fingerprint: str | None = None
    # The fingerprints are hashed from these texts. They are null for a cut that has no usable audio.
    paths: bytes | None = None
    stamps: bytes | None = None
    sizes: bytes | None = None
    channels: bytes | None = None
    former_paths: bytes | None = None  # The audio had these paths before `--moved-audio`.
    change_mark: int = 0  # It hashes the files' change times. If it differs, the samples are compared.
    # The rest only guides the division into units.
    cost_per_cut: float = 0.0
    cost_per_second: float = 0.0
    file: int = 0  # It hashes the path of the first file.
    member: int = 0  # It orders the recordings in a file that holds many, such as a tar.
    boundary: int = Boundary.SEEK
    is_piped: bool = False  # A shell command gives the audio, and may fail for reasons of its own.


TYPES = {
    **dict.fromkeys(("id", "transcript", "recording_id", "source_recording", "split"), pa.large_string()),
    **dict.fromkeys(
        ("source", "reason", "filtered_by", "message", "blamed", "fingerprint"), pa.large_string()
    ),
    **dict.fromkeys(("json", "audio_json", "paths", "stamps", "sizes", "channels"), pa.large_binary()),
    **dict.fromkeys(("start", "duration", "plain_duration"), pa.float64()),
    **dict.fromkeys(("cost_per_cut", "cost_per_second"), pa.float32()),
    **dict.fromkeys(("has_text", "is_piped", "is_judged"), pa.bool_()),
    **dict.fromkeys(("line", "own_rate", "plain_rate"), pa.uint32()),
    **dict.fromkeys(("former_paths", "labels", "channel_json"), pa.large_binary()),
    **dict.fromkeys(("channel_index", "kept_channel"), pa.int32()),
    "channel": pa.int64(),
    "boundary": pa.uint8(),
}
CUT_SCHEMA = pa.schema({name: TYPES.get(name, pa.uint64()) for name in CutColumns._fields})
AUDIO_SCHEMA = pa.schema({name: TYPES.get(name, pa.uint64()) for name in AudioColumns._fields})


class SavedInput(NamedTuple):
    """An input group as the dataset is to record it, with its cuts."""

    group: InputGroup
    chunks: list[Handle]  # Each is a list of `SavedChunk`s.


@dataclass(frozen=True)
class Manifest:
    """The scanned cuts.

    Each partition has the `CutColumns`, the `AudioColumns`, and each cut's `input_order`. From its chunk, a
    cut has an `id_kind`, an `input_name`, an `input_group` and `may_lack_audio`. Only `executor` can use the
    handles.
    """

    executor: PoolExecutor
    settings: ScanSettings
    partitions: list[Handle]
    lengths: list[Handle]  # These tables hold the lengths of audio that the scan has measured.
    facts: InputFacts
    watched: list[Handle] | None = None  # These tables hold the stamps of all the audio files, for the seal.
    saved_inputs: list[SavedInput] = field(default_factory=list)
    # A step on the whole corpus leaves these tables for the next run, by the name of their file.
    memories: dict[str, list[Handle]] = field(default_factory=dict)

    def mapped(self, function: Callable[..., pa.Table], *arguments: Sequence[Handle]) -> "Manifest":
        """Returns a manifest with new partitions. The function takes a partition, and the `arguments`."""
        return replace(self, partitions=self.executor.map(function, self.partitions, *arguments))


def cut_columns(
    cut: Cut, to_load: Cut, line: int, json: bytes, plain: PlainCut | None = None, own_rate: int = 0
) -> CutColumns:
    """Describes a cut in its published form. Its audio loads from `to_load`, which may be `plain`."""
    name = printable(cut["id"])
    words = transcript(cut)
    recording_id = recording_id_of(cut)
    return CutColumns(
        name,
        hash_id(name),
        line,
        json,
        xxhash.xxh3_64_intdigest(json),
        words,
        recording_id,
        channels_of(cut)[0],
        float(cut["start"]),
        float(cut["duration"]),
        bool(words.strip()),
        None,
        None,
        recording_id if to_load is cut else recording_id_of(to_load),
        None,
        own_rate,
        own_rate if plain else 0,
        plain.recording.duration if plain else 0.0,
    )


def recording_id_of(cut: Cut) -> str | None:
    return printable(cut["recording"]["id"]) if cut.get("recording") else None


def audio_json_of(cuts: pa.Table) -> pa.ChunkedArray:
    """Returns the JSON from which each cut's audio loads, at the audio's own sampling rate."""
    return pc.coalesce(cuts["audio_json"], cuts["json"])


def goes_on(cuts: pa.Table) -> np.ndarray:
    """Returns whether each cut is still in the run. One whose audio is unreachable may have stored rows."""
    return is_set(cuts, "paths")


def audio_keys(cuts: pa.Table) -> np.ndarray:
    """Returns a key that is equal for the cuts with the same span of the same audio."""
    names = (hash_ids(cuts[name].cast(pa.large_string())) for name in ("paths", "channels"))
    return combine_hashes(*names, *(np.rint(1000 * column(cuts, name)) for name in ("start", "duration")))


def leaders_of(cuts: pa.Table) -> np.ndarray:
    """Returns, for each row, the index of the row that leads its cut."""
    return np.maximum.accumulate(np.where(leads(cuts), np.arange(len(cuts)), 0))


def for_all_channels(cuts: pa.Table, indices: np.ndarray, verdicts: pa.Table) -> tuple[np.ndarray, pa.Table]:
    """Extends the verdicts on some rows to the other channels of their cuts. A cut's first verdict counts."""
    if not len(indices) or leads(cuts).all():
        return indices, verdicts
    leaders = leaders_of(cuts)
    found = look_up(leaders, leaders[indices][::-1])
    return np.flatnonzero(found >= 0), verdicts.take(len(indices) - 1 - found[found >= 0])


def left_out(cuts: pa.Table, indices: np.ndarray, verdicts: pa.Table) -> pa.Table:
    """Takes some cuts out of the run. The `verdicts` have a `reason` or a `filtered_by`, and a `message`."""
    indices, verdicts = for_all_channels(cuts, indices, verdicts)
    cleared = pa.table(dict.fromkeys(("paths", "reason"), pa.nulls(len(indices))))
    return with_changes(cuts, indices, beside(cleared, verdicts))


def filter_verdicts(step: str, messages: Sequence[str]) -> pa.Table:
    return pa.table(
        {"filtered_by": pa.repeat(step, len(messages)), "message": pa.array(messages, pa.string())}
    )


def split_of(cut: Cut) -> str | None:
    split = custom_field(cut, SPLIT)
    return None if split is None else printable(split)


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
