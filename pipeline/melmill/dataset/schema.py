"""What a dataset's rows hold, and how feature values are stored."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

METADATA = b"melmill"
# Each row has these measures of the samples that it was computed from. See measures.py.
ROW_MEASURES = ("rms", "peak", "clipping", "silence", "bandwidth")
# The parts of a fingerprint are also hashed one by one, so that a plan can say which has changed.
PART_HASHES = ("paths_hash", "stamps_hash", "span_hash", "channels_hash", "transforms_hash")
ORIGIN = np.dtype([("content", "<u8"), ("hashes", "<u4", len(PART_HASHES))])
PAGE = np.dtype([("offset", "<u8"), ("size", "<u4")])
# These serve to check a row against its audio. They lie in a shard's footer, and are not among its columns.
# The seed of a row's dither is the hash of the id that the row was computed under.
EVIDENCE = np.dtype([("change_mark", "<u8"), ("samples_hash", "<u8"), ("seed", "<u8")])
# These hash a row's paths, and its span, channels and transforms. They identify the row while its audio is
# gone, for which the 32 bits of the `PART_HASHES` are too few. They lie in the footer too.
SOURCE_KEYS = np.dtype([("paths_key", "<u8"), ("processing_key", "<u8")])
# The catalog has one entry for each stored row.
ENTRY = np.dtype(
    [
        ("fingerprint", "<u8", 2),
        ("id", "<u8"),
        ("origin", ORIGIN),
        ("first_frame", "<u4"),
        ("frames", "<u4"),
        ("row_group", "<u4"),
        ("row", "<u4"),
        ("page", PAGE),
        ("checksum", "<u8"),
        ("measures", "<f4", len(ROW_MEASURES)),
        ("audio_hash", "<u8"),
        ("has_present_columns", "?"),
        *EVIDENCE.descr,
        *SOURCE_KEYS.descr,
        ("recording_hash", "<u8"),
    ]
)
COLUMNS = {
    "id": pa.string(),
    "fingerprint": pa.string(),
    "recording_id": pa.string(),
    "channel": pa.int32(),
    "start": pa.float64(),
    "duration": pa.float64(),
    "sampling_rate": pa.int32(),
    "first_frame": pa.int32(),
    "num_frames": pa.int32(),
    "num_features": pa.int32(),
    "step": pa.float32(),
    "checksum": pa.uint64(),
    **dict.fromkeys(ROW_MEASURES, pa.float32()),
    "origin": pa.binary(),
    "audio_hash": pa.uint64(),
}
ADDRESS_NUMBERS = ("offset", "size", "num_frames", "checksum")
CUT_STARTS = ("first_frame", "channel_index")  # These columns tell which row begins a cut.
INDEX = pa.schema(
    {
        "id": pa.string(),
        "shard": pa.string(),
        "row_group": pa.int32(),
        "row": pa.int32(),
        "first_frame": pa.int32(),
        "num_frames": pa.int32(),
        "offset": pa.int64(),
        "size": pa.int32(),
        "checksum": pa.uint64(),
        "id_hash": pa.uint64(),
        "duration": pa.float64(),
        "text": pa.string(),
        "split": pa.string(),
        "channel": pa.int32(),
        "channel_index": pa.int32(),
        **dict.fromkeys(ROW_MEASURES, pa.float32()),
        "audio_hash": pa.uint64(),
    }
)
REJECTS = pa.schema(
    dict.fromkeys(("id", "reason", "message", "source", "manifest", "fingerprint", "output"), pa.string())
)
FILTERED = pa.schema(
    dict.fromkeys(("id", "step", "message", "manifest", "text"), pa.string()) | {"duration": pa.float64()}
)
# Each cut has a hash of its JSON and of its rows' values here, by which two versions are compared.
CONTENTS = pa.schema({"id_hash": pa.uint64(), "content": pa.uint64()})
TRAIN = "train"  # Only this split gets augmented copies, and counts for the mean and the variance.
SPLIT = "split"  # A cut has its split in the custom field of this name.
# In a label's shards, this column has the values. In filtered.parquet, it has all of a cut's labels.
LABEL = "label"
SPAN = {"start": pa.float64(), "end": pa.float64()}
LABEL_TYPES = {
    "number": pa.float64(),
    "text": pa.string(),
    "spans": pa.list_(pa.struct(SPAN)),
    "scored spans": pa.list_(pa.struct(SPAN | {"score": pa.float64()})),
    # A phrase is what one voice of a window says between two pauses. Its vector is float16, and stands for
    # so many seconds of speech.
    "phrases": pa.list_(
        pa.struct(
            SPAN | {"window": pa.int32(), "voice": pa.int8(), "seconds": pa.float64(), "vector": pa.binary()}
        )
    ),
    # `word` is the number of a word in the text, or -1 for speech that the text lacks. `loss` sums the
    # negative log probabilities of the frames.
    "found words": pa.list_(
        pa.struct(
            SPAN | {"word": pa.int32(), "letters": pa.int32(), "score": pa.float64(), "loss": pa.float64()}
        )
    ),
}
IDS = pa.schema([INDEX.field(name) for name in ("id_hash", "id", *CUT_STARTS, "shard", *ADDRESS_NUMBERS)])
PCM = "pcm"  # The encodings of a waveform are `pcm`, `pcm-float16` and `pcm-float32`.
STEP_TYPES = {"compact": "int16", PCM: "int32"}
LONG_ROW_VALUES = 1 << 18  # Up to this size, reading a whole row costs about as much as finding a crop in it.


class Layout(NamedTuple):
    """All that it takes to turn a row's bytes into features."""

    encoding: str
    step: float
    dim: int

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(STEP_TYPES.get(self.encoding) or self.encoding.removeprefix(f"{PCM}-"))

    @property
    def holds_integers(self) -> bool:
        return self.encoding.startswith("int")

    @property
    def holds_steps(self) -> bool:
        """Whether the values are real numbers, stored as multiples of `step`."""
        return self.encoding in STEP_TYPES

    @property
    def is_delta_packed(self) -> bool:
        return self.holds_steps or self.encoding == "int16"

    def has_seek_table(self, count: int) -> bool:
        """Returns whether a row of `count` values is written with one. Earlier releases wrote none."""
        return self.encoding.startswith(PCM) or (self.is_delta_packed and count > LONG_ROW_VALUES)


def label_type(labels: Mapping[str, str]) -> pa.DataType:
    return pa.struct({name: LABEL_TYPES[kind] for name, kind in labels.items()})


def shard_schema(layout: Layout, labels: Mapping[str, str] | None) -> pa.Schema:
    """Returns the columns of a shard. A label has its typed values in place of the features."""
    if labels is not None:
        return pa.schema([*COLUMNS.items(), *([(LABEL, label_type(labels))] if labels else [])])
    values = pa.list_(pa.field("element", pa.from_numpy_dtype(layout.dtype), nullable=False))
    return pa.schema([pa.field("features", values, nullable=False), *COLUMNS.items()])


def hash_id(cut_id: str) -> int:
    return xxhash.xxh3_64_intdigest(cut_id.encode(errors="surrogatepass"))


def hash_ids(ids: pa.ChunkedArray) -> np.ndarray:
    """Hashes a column of ids, in which many may be equal. A null counts as the empty id."""
    encoded = ids.fill_null("").combine_chunks().dictionary_encode()
    return np.array(list(map(hash_id, encoded.dictionary.to_pylist())), np.uint64)[encoded.indices.to_numpy()]


def recording_hashes(recording_ids: pa.ChunkedArray, channels: pa.ChunkedArray) -> np.ndarray:
    """Hashes where some rows say that their audio comes from. Only channels that stay together count."""
    return hash_ids(recording_ids) + (channels.fill_null(-1).to_numpy() + 1).astype(np.uint64)


def leads(rows: pa.Table) -> np.ndarray:
    """Returns whether each row is of its cut's first or only channel."""
    return rows["channel_index"].fill_null(0).to_numpy() == 0


def begins_cut(rows: pa.Table) -> np.ndarray:
    return (rows["first_frame"].to_numpy() == 0) & leads(rows)


def count_channels(rows: pa.Table) -> np.ndarray:
    """Returns the number of channels of each cut that has its rows here."""
    return rows["channel_index"].fill_null(0).to_numpy()[np.roll(begins_cut(rows), -1)] + 1


def checksum(values: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(values.data)


def to_hex(fingerprints: np.ndarray) -> list[str]:
    digits = fingerprints.astype(">u8").tobytes().hex()
    return [digits[at : at + 32] for at in range(0, len(digits), 32)]


def from_hex(fingerprints: list[str]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(fingerprints)), ">u8").astype("u8").reshape(-1, 2)
