"""Everything in which the datasets of earlier releases differ from today's.

melmill 0.1 stored no hash of a row's samples, and only the first five measures. melmill 0.2 hashed the
samples only as 16 bits. Neither stored change marks or seeds. The first rerun on such a dataset compares each
row with its audio, and fills in what is absent.
"""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.secret_urls import without_secrets
from melmill.common.tables import column, with_columns
from melmill.dataset.padding import LHOTSE_PADDING, WHISPER_PADDING, Padding
from melmill.dataset.schema import AUDIO_STATS, ENTRY

FIRST_LENGTHS_FILE = "probes.json"  # 0.1 cached the lengths of audio here, and some of them are wrong.
FIRST_STATS = AUDIO_STATS[:5]
# 0.1 did not write these columns. They are read as these values.
ABSENT_COLUMNS = {**dict.fromkeys(AUDIO_STATS[5:], np.float32("nan")), "audio_hash": np.uint64(0)}
# Where a measure is absent, this cruder one stands in for it.
CRUDER_MEASURES = {"flat_tops": "clipped", "quiet": "silence", "top_frequency": "bandwidth"}
# In catalog.parquet, each release has its own name for the column of entries, and its own type for them.
ENTRY_TYPES = {
    "entries": np.dtype([*ENTRY.descr[:9], ("audio_stats", "<f4", len(FIRST_STATS))]),
    "rows": np.dtype(ENTRY.descr[:12]),
}
# The headers of 0.1 have no `lhotse_type` or `padding`. Those follow from the type of the features.
FIRST_HEADERS = {
    "fbank": ("kaldi-fbank", LHOTSE_PADDING),
    "mfcc": ("kaldi-mfcc", LHOTSE_PADDING),
    "whisper": ("whisper-fbank", WHISPER_PADDING),
    "mel": ("melmill-mel", WHISPER_PADDING._replace(frames=None, time_last=False)),
}
RMS_ROUNDING = 1e-5  # This is relative.
UNMEASURED = "melmill 0.1 stored no measures or hashes of the audio"


def header_defaults(features: dict[str, Any]) -> dict[str, Any]:
    lhotse_type, padding = FIRST_HEADERS.get(features.get("type", ""), ("", Padding()))
    if not features.get("use_log_fbank", True):
        lhotse_type, padding = "melmill-linear", Padding()
    return {"lhotse_type": lhotse_type, "padding": padding._asdict()}


def read_columns(file: Any, names: Sequence[str]) -> pa.Table:
    """Reads some columns of a shard or an index, of any release."""
    return with_absent_columns(file.read(present_in(file, names), use_threads=False), names)


def read_batches(file: Any, names: Sequence[str], size: int) -> Iterator[pa.Table]:
    for batch in file.iter_batches(size, columns=present_in(file, names), use_threads=False):
        yield with_absent_columns(pa.table(batch), names)


def present_in(file: Any, names: Sequence[str]) -> list[str]:
    return [name for name in names if name in file.schema_arrow.names or name not in ABSENT_COLUMNS]


def with_absent_columns(table: pa.Table, names: Sequence[str]) -> pa.Table:
    absent = [name for name in names if name in ABSENT_COLUMNS and name not in table.schema.names]
    return with_columns(table, **{name: np.full(len(table), ABSENT_COLUMNS[name]) for name in absent})


def catalog_entries(row: dict[str, bytes]) -> np.ndarray:
    """Returns the entries in an old row of catalog.parquet, as `ENTRY`."""
    (name,) = row.keys() & ENTRY_TYPES.keys()
    saved = np.frombuffer(row[name], ENTRY_TYPES[name])
    entries = np.zeros(len(saved), ENTRY)
    for field in set(saved.dtype.names or ()) - {"audio_stats"}:
        entries[field] = saved[field]
    entries["audio_stats"] = np.nan
    entries["audio_stats"][:, : saved["audio_stats"].shape[1]] = saved["audio_stats"]
    return entries


def seeds_of(entries: np.ndarray) -> np.ndarray:
    """Returns the seed of each row's dither. An old row has the seed of the id that it is stored under."""
    return np.where(entries["seed"], entries["seed"], entries["id"])


def change_marks_of(entries: np.ndarray) -> np.ndarray:
    """Returns 0 for each row that has not been measured, so that a rerun compares it with its audio."""
    return entries["change_mark"] * (entries["audio_hash"] != 0)


def lacks_measures(rows: pa.Table) -> np.ndarray:
    return column(rows, "audio_hash") == 0


def lacks_samples_hash(rows: pa.Table) -> np.ndarray:
    return column(rows, "samples_hash") == 0


def measure_of(rows: pa.Table, name: str) -> np.ndarray:
    return np.where(np.isnan(column(rows, name)), column(rows, CRUDER_MEASURES[name]), column(rows, name))


def has_same_samples(fresh: dict[str, Any], stored: dict[str, Any]) -> bool:
    """Compares a row that has only the hash of 16 bits. Its level shows the changes that this hash misses."""
    has_same_level = math.isclose(fresh["rms"], stored["rms"], rel_tol=RMS_ROUNDING)
    return has_same_level and fresh["audio_hash"] == stored["audio_hash"]


def has_wrong_texts(info: dict[str, Any]) -> bool:
    """Returns whether a window has the whole recording's text in the index that this dataset.json
    describes.
    """
    return "version" not in info


def has_signed_url(keys: pa.Array) -> np.ndarray:
    """Finds the keys of probes.parquet in which 0.2 kept a secret."""
    found = pc.match_substring_regex(keys, "://.*[?@]").to_numpy(zero_copy_only=False, writable=True)
    for row in np.flatnonzero(found):
        path = os.fsdecode(keys[row].as_py().partition(b"\0")[0])
        found[row] = without_secrets(path) != path
    return found


def is_same_code(earlier: Mapping[str, Any], target: str, code: str) -> bool:
    """Compares a python: extractor with a header. 0.2 hashed the comments too, so only the class's
    name counts.
    """
    return earlier["code"] == code if "code" in earlier else earlier.get("target") == target
