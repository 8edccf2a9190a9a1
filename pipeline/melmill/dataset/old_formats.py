"""Reads the files of earlier format versions as if they were of today's.

    version  lacks or differs in
    1        `lhotse_type` and `padding`; any hash of the samples; cruder measures; the texts of windows
    2        change marks, seeds, and the hash of the exact samples
    3        keys; the names of the measures; word times in a sum of channels; kept channels

What a row lacks is read as 0. plan/migration.py fills it in, before a run plans.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from melmill.common.cut_rates import linked_cut
from melmill.common.cut_times import with_moved_alignments
from melmill.common.cuts import Cut
from melmill.common.origins import before_storing
from melmill.common.storage import StoragePath
from melmill.common.tables import column, with_columns
from melmill.common.transcripts import ROUNDING_SECONDS, Supervision, as_item
from melmill.dataset.padding import LHOTSE_PADDING, WHISPER_PADDING, Padding
from melmill.dataset.schema import ENTRY, ROW_MEASURES, hash_ids

# The measures follow from these columns, of which version 1 has only the first five.
STATS = ("peak", "rms", "clipped", "silence", "bandwidth", "flat_tops", "quiet", "top_frequency")
CHANNELS = ("channel", "channel_index")
# In catalog.parquet, each version has its own name for the column of entries, and its own type for them.
ENTRY_TYPES = {
    "entries": np.dtype([*ENTRY.descr[:9], ("stats", "<f4", 5)]),
    "rows": np.dtype([*ENTRY.descr[:9], ("stats", "<f4", 8), *ENTRY.descr[10:12]]),
    "stored": np.dtype([*ENTRY.descr[:9], ("stats", "<f4", 8), *ENTRY.descr[10:15]]),
}
# In version 1, the `lhotse_type` and the `padding` follow from the type of the features.
FIRST_HEADERS = {
    "fbank": ("kaldi-fbank", LHOTSE_PADDING),
    "mfcc": ("kaldi-mfcc", LHOTSE_PADDING),
    "whisper": ("whisper-fbank", WHISPER_PADDING),
    "mel": ("melmill-mel", WHISPER_PADDING._replace(frames=None, time_last=False)),
}


def present_header(saved: dict[str, Any]) -> dict[str, Any]:
    features = saved["features"]
    lhotse_type, padding = FIRST_HEADERS.get(features.get("type", ""), ("", Padding()))
    if not features.get("use_log_fbank", True):
        lhotse_type, padding = "melmill-linear", Padding()
    labels: dict[str, Any] = {"labels": {}} if features.get("type") == "measures" else {}
    return {"lhotse_type": lhotse_type, "padding": padding._asdict()} | saved | labels


def read_columns(file: Any, names: Sequence[str], groups: Sequence[int] | None = None) -> pa.Table:
    """Reads some columns of a shard or an index, of any version. By default, it reads all row groups."""
    saved = file.schema_arrow.names
    lacks_measures = "clipping" not in saved and {*ROW_MEASURES, "audio_hash"} & set(names)
    wanted = [name for name in saved if name in names or (lacks_measures and name in STATS)]
    table = file.read_row_groups(range(file.num_row_groups) if groups is None else groups, wanted, False)
    added: dict[str, Any] = {name: pa.nulls(len(table), pa.int32()) for name in CHANNELS if name not in saved}
    if lacks_measures:
        added |= measures_from({name: column(table, name) for name in STATS if name in saved})
        added |= {} if "audio_hash" in saved else {"audio_hash": np.zeros(len(table), np.uint64)}
    return with_columns(table, **added).select(names)


def measures_from(stats: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    def finer(name: str, cruder: str) -> np.ndarray:
        values = stats.get(name, stats[cruder])
        return np.where(np.isnan(values), stats[cruder], values)

    return {
        "rms": stats["rms"],
        "peak": stats["peak"],
        "clipping": np.maximum(stats["clipped"], finer("flat_tops", "clipped")),
        "silence": finer("quiet", "silence"),
        "bandwidth": finer("top_frequency", "bandwidth"),
    }


def catalog_entries(row: dict[str, bytes]) -> np.ndarray:
    """Returns the entries in an old row of catalog.parquet, as `ENTRY`."""
    (name,) = row.keys() & ENTRY_TYPES.keys()
    saved = np.frombuffer(row[name], ENTRY_TYPES[name])
    entries = np.zeros(len(saved), ENTRY)
    for field in set(saved.dtype.names or ()) - {"stats", "has_present_columns"}:
        entries[field] = saved[field]
    entries["measures"] = np.column_stack(list(measures_from(dict(zip(STATS, saved["stats"].T))).values()))
    return entries


def completed(shard: StoragePath, entries: np.ndarray) -> np.ndarray:
    """Returns a shard's entries with what can be filled in without their cuts."""
    if entries["recording_hash"].all() and entries["seed"].all() and entries["audio_hash"].all():
        return entries
    entries = entries.copy()
    entries["seed"] = np.where(entries["seed"], entries["seed"], entries["id"])
    # A row without a hash matches no file as it is, so that a run compares it with its audio.
    entries["change_mark"] *= entries["audio_hash"] != 0
    if not entries["recording_hash"].all():
        with shard.parquet(pre_buffer=shard.remote) as file:
            recordings = file.read(["recording_id"], use_threads=False)["recording_id"]
        entries["recording_hash"] = hash_ids(recordings)
    return entries


def is_same_code(earlier: Mapping[str, Any], target: str, code: str) -> bool:
    """Compares a python: extractor with a header. Version 2 hashed comments too, so only its name counts."""
    return earlier["code"] == code if "code" in earlier else earlier.get("target") == target


def has_wrong_texts(info: dict[str, Any]) -> bool:
    """Returns whether the index that this dataset.json describes gives a window its recording's text."""
    return "version" not in info


def has_wrong_word_times(info: dict[str, Any]) -> bool:
    """Returns whether the cuts that this dataset.json describes need `with_right_word_times`."""
    return info.get("format_version", 0) < 4 and info.get("channels") in ("mean", "mix")


def with_right_word_times(cut: Cut) -> Cut:
    """Corrects a sum of channels. It starts at 0, and its words' times counted from the start of the file."""
    published = before_storing(cut)
    inner = linked_cut(published["recording"]) if "recording" in published else None
    if not inner or not inner.get("start"):
        return cut

    def corrected(supervision: Supervision) -> Supervision:
        moved = with_moved_alignments(supervision, -inner["start"])
        starts = [as_item(item)[1] for items in (moved.get("alignment") or {}).values() for item in items]
        # Words that a later dataset in a chain has aligned are right already, and would now come too early.
        is_too_early = min(starts, default=math.inf) < cut["start"] + supervision["start"] - ROUNDING_SECONDS
        return supervision if is_too_early else moved

    return cut | {"supervisions": list(map(corrected, cut["supervisions"]))}
