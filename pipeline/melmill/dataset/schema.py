"""What a dataset's rows hold, and how feature values are stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from melmill.errors import Refused
from melmill.padding import LHOTSE_PADDING, WHISPER_PADDING, Padding
from melmill.tables import with_columns

FORMAT_VERSION = 2
METADATA = b"melmill"
FIRST_STATS = ("peak", "rms", "clipped", "silence", "bandwidth")
AUDIO_STATS = (*FIRST_STATS, "flat_tops", "quiet", "top_frequency")
# The columns that the first release did not write, with what stands for them.
LATER_COLUMNS = {
    **dict.fromkeys(AUDIO_STATS[len(FIRST_STATS) :], np.float32("nan")),
    "audio_hash": np.uint64(0),
}
# What a fingerprint is made of, hashed one by one so that a plan can say which of them changed.
TRAITS = ("source", "audio", "span", "channel", "transforms")
ORIGIN = np.dtype([("content", "<u8"), ("traits", "<u4", len(TRAITS))])
PAGE = np.dtype([("offset", "<u8"), ("size", "<u4")])
# A stored row, as the catalog knows it.
FIRST_ENTRY = np.dtype(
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
        ("audio_stats", "<f4", len(FIRST_STATS)),
    ]
)
SECOND_ENTRY = np.dtype(
    [
        *FIRST_ENTRY.descr[:-1],
        ("audio_stats", "<f4", len(AUDIO_STATS)),
        ("audio_hash", "<u8"),
        ("has_all_columns", "?"),
    ]
)
# These serve to check a row against its audio, and are 0 in the rows of melmill 0.1 and 0.2. The seed of a
# row's dither is the hash of the id that it was computed under.
# They lie in a shard's footer, so that old and new shards have the same columns.
EVIDENCE = np.dtype([("change_mark", "<u8"), ("samples_hash", "<u8"), ("seed", "<u8")])
ENTRY = np.dtype([*SECOND_ENTRY.descr, *EVIDENCE.descr])
COLUMNS = {
    "id": pa.string(),
    "fingerprint": pa.string(),
    "recording_id": pa.string(),
    "start": pa.float64(),
    "duration": pa.float64(),
    "sampling_rate": pa.int32(),
    "first_frame": pa.int32(),
    "num_frames": pa.int32(),
    "num_features": pa.int32(),
    "step": pa.float32(),
    "checksum": pa.uint64(),
    **dict.fromkeys(AUDIO_STATS, pa.float32()),
    "origin": pa.binary(),
    "audio_hash": pa.uint64(),
}
ADDRESS_NUMBERS = ("offset", "size", "num_frames", "checksum")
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
        **dict.fromkeys(AUDIO_STATS, pa.float32()),
        "audio_hash": pa.uint64(),
    }
)
REJECTS = pa.schema(
    dict.fromkeys(("id", "reason", "message", "source", "manifest", "fingerprint"), pa.string())
)
FILTERED = pa.schema(dict.fromkeys(("id", "step", "message", "manifest", "fingerprint"), pa.string()))
IDS = pa.schema([INDEX.field(name) for name in ("id_hash", "id", "first_frame", "shard", *ADDRESS_NUMBERS)])

FIRST_RELEASE_PADDINGS = {
    "kaldi-fbank": LHOTSE_PADDING,
    "kaldi-mfcc": LHOTSE_PADDING,
    "whisper-fbank": WHISPER_PADDING,
    "melmill-mel": WHISPER_PADDING._replace(frames=None, time_last=False),
}


class Layout(NamedTuple):
    """All that it takes to turn a row's bytes into features."""

    encoding: str
    step: float
    dim: int

    @property
    def dtype(self) -> np.dtype:
        return np.dtype("int16" if self.encoding == "compact" else self.encoding)

    @property
    def holds_integers(self) -> bool:
        return self.encoding.startswith("int")


@dataclass(frozen=True)
class Header:
    """Which numbers a dataset holds. Its dataset.json, its index and each shard carry a copy."""

    features: dict[str, Any]
    encoding: str
    step: float
    num_features: int
    sampling_rate: int
    frame_shift: float
    lhotse_type: str = ""  # the extractor with which Lhotse mixes them
    padding: Padding = Padding()
    field: str | None = None  # the custom field that the rows are attached as, in place of the features
    revision: str = ""  # It is set when the same definition has come to give other numbers.

    @property
    def layout(self) -> Layout:
        return Layout(self.encoding, self.step, self.num_features)

    @property
    def hop(self) -> int:
        return round(self.frame_shift * self.sampling_rate)

    def to_mapping(self) -> dict[str, Any]:
        version = 2 if self.field or self.layout.holds_integers else 1  # the lowest that can hold it
        return {
            "format": "melmill",
            "format_version": version,
            **vars(self),
            "padding": self.padding._asdict(),
        }

    @staticmethod
    def from_mapping(mapping: dict[str, Any]) -> "Header":
        if mapping["format_version"] > FORMAT_VERSION:
            raise Refused(f"this dataset has format version {mapping['format_version']}: upgrade melmill")
        given = {name: mapping[name] for name in Header.__dataclass_fields__ if name in mapping}
        given.setdefault("lhotse_type", first_release_type(mapping["features"]))
        if "padding" in given:
            given["padding"] = Padding(**given["padding"])
        return Header(**{"padding": FIRST_RELEASE_PADDINGS.get(given["lhotse_type"], Padding()), **given})


def first_release_type(features: dict[str, Any]) -> str:
    """The first release's headers leave it to be derived."""
    if not features.get("use_log_fbank", True):
        return "melmill-linear"
    types = {"fbank": "kaldi-fbank", "mfcc": "kaldi-mfcc", "whisper": "whisper-fbank", "mel": "melmill-mel"}
    return types.get(features.get("type", ""), "")


def shard_schema(layout: Layout) -> pa.Schema:
    values = pa.list_(pa.field("element", pa.from_numpy_dtype(layout.dtype), nullable=False))
    return pa.schema([pa.field("features", values, nullable=False), *COLUMNS.items()])


def read_columns(file: Any, names: Sequence[str]) -> pa.Table:
    """Of a shard or an index, of any release."""
    absent = {name: value for name, value in LATER_COLUMNS.items() if name not in file.schema_arrow.names}
    table = file.read([name for name in names if name not in absent], use_threads=False)
    return with_columns(
        table, **{name: np.full(len(table), absent[name]) for name in names if name in absent}
    )


def hash_id(cut_id: str) -> int:
    return xxhash.xxh3_64_intdigest(cut_id.encode(errors="surrogatepass"))


def checksum(values: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(values.data)


def to_hex(fingerprints: np.ndarray) -> list[str]:
    digits = fingerprints.astype(">u8").tobytes().hex()
    return [digits[at : at + 32] for at in range(0, len(digits), 32)]


def from_hex(fingerprints: list[str]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(fingerprints)), ">u8").astype("u8").reshape(-1, 2)
