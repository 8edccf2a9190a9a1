"""The table that planning gives: the rows of one output, in the same partitions as the cuts.

A row is what a shard stores of one cut. A long cut has several rows, which lie side by side.
Here, a channel that has its own row among the cuts counts as a cut. The columns are:

    position, cut, id_hash, first_frame   which row it is; `cut` is an index in the partition of cuts
    channel, channel_index                which channel it is, if its cut's channels stay together
    IDENTITY, former_content, context     what decides its numbers
    VERDICT, unreachable, warning         whether its cut is rejected or filtered out, and why
    blamed                                which of several outputs has rejected its cut, if only some have
    ADDRESS                               where it is stored, or nulls
    may_be_renumbered                     whether its dither's seed is an id that ends in the cut's position
    is_new                                whether it was missing before the run computed anything
    seconds, cost, offset_seconds, boundary   what it takes to compute
"""

from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.errors import UNREACHABLE_REASONS, Reject
from melmill.common.tables import column, is_set, look_up, with_changes
from melmill.common.words import printable
from melmill.dataset.schema import ORIGIN, PART_HASHES, ROW_MEASURES, SOURCE_KEYS, to_hex
from melmill.scan.table import PARTITION_SHIFT, indices_of

T = TypeVar("T")
FINGERPRINT = ("fingerprint_high", "fingerprint_low")
# `content` is the fingerprint without the files' times. A stored row is reused if it has a row's identity.
KEYS = SOURCE_KEYS.names or ()
STAMPED = (*FINGERPRINT, "content", "stamps_hash", "change_mark")  # They need a look at the audio's files.
IDENTITY = (*FINGERPRINT, "content", *PART_HASHES, "change_mark", *KEYS)
# The manifest alone gives these hashes, without a look at the audio.
MANIFEST_HASHES = ("paths_hash", "span_hash", "channels_hash", "transforms_hash")
VERDICT = ("reason", "filtered_by", "message", "source")
ADDRESS_SCHEMA = pa.schema(
    {
        "catalog_partition": pa.int32(),
        "shard": pa.string(),
        "in_kept": pa.bool_(),
        **dict.fromkeys(("row_group", "row", "size", "num_frames"), pa.uint32()),
        **dict.fromkeys(
            ("offset", "checksum", "stored_id_hash", "stored_recording_hash", "seed"),
            pa.uint64(),
        ),
        **dict.fromkeys(("audio_hash", "samples_hash"), pa.uint64()),
        **dict.fromkeys(ROW_MEASURES, pa.float32()),
    }
)
ADDRESS = tuple(ADDRESS_SCHEMA.names)


def no_addresses(count: int) -> pa.Table:
    return pa.table([pa.nulls(count, field.type) for field in ADDRESS_SCHEMA], ADDRESS_SCHEMA)


def is_first(rows: pa.Table) -> np.ndarray:
    return column(rows, "first_frame") == 0


def is_wanted(rows: pa.Table) -> np.ndarray:
    """Returns whether each row's cut is neither rejected nor filtered out."""
    return ~is_set(rows, "reason") & ~is_set(rows, "filtered_by")


def is_missing(rows: pa.Table) -> np.ndarray:
    return is_wanted(rows) & ~is_set(rows, "shard")


def is_published(rows: pa.Table) -> np.ndarray:
    return is_wanted(rows) & is_set(rows, "shard")


def is_unreachable(rows: pa.Table) -> np.ndarray:
    """Returns whether each row is rejected only because its audio is missing or unreadable."""
    return pc.is_in(rows["reason"], pa.array(UNREACHABLE_REASONS, rows["reason"].type)).to_numpy()


def per_cut(rows: pa.Table, values: np.ndarray) -> np.ndarray:
    """Returns the sum of the values over the rows of each cut."""
    return np.bincount(column(rows, "cut"), values)


def in_whole_cut(rows: pa.Table, holds: np.ndarray) -> np.ndarray:
    """Returns, for each row, whether something holds for all the rows of its cut."""
    return (per_cut(rows, ~holds) == 0)[column(rows, "cut")]


def with_rejects(rows: pa.Table, rejects: Mapping[int, Reject]) -> pa.Table:
    """Rejects whole cuts. Each key is the position of any row of its cut."""
    return with_verdicts_at(rows, list(rejects), reject_verdicts(rejects.values()))


def reject_verdicts(rejects: Collection[Reject]) -> pa.Table:
    names = "reason", "message", "source"
    texts = {name: [printable(getattr(one, name)) or None for one in rejects] for name in names}
    return pa.table(texts, pa.schema(dict.fromkeys(names, pa.string())))


def with_verdicts_at(rows: pa.Table, positions: Any, verdicts: pa.Table) -> pa.Table:
    """Gives each verdict to the cut that has a row at its position."""
    return with_verdicts(rows, column(rows, "cut")[indices_of(positions)], verdicts)


def with_verdicts(rows: pa.Table, cuts: np.ndarray, verdicts: pa.Table) -> pa.Table:
    """Gives all the rows of some cuts their cut's row of `verdicts`."""
    found = look_up(column(rows, "cut"), cuts)
    return with_changes(rows, np.flatnonzero(found >= 0), verdicts.take(found[found >= 0]))


def by_partition(values: Mapping[int, T], count: int) -> list[dict[int, T]]:
    """Divides a mapping whose keys are positions into one for each partition."""
    divided: list[dict[int, T]] = [{} for _ in range(count)]
    for position, value in values.items():
        divided[position >> PARTITION_SHIFT][position] = value
    return divided


def fingerprints_of(rows: pa.Table) -> np.ndarray:
    return np.column_stack([column(rows, name) for name in FINGERPRINT])


def origins_of(rows: pa.Table) -> np.ndarray:
    origins = np.empty(len(rows), ORIGIN)
    origins["content"] = column(rows, "content")
    origins["hashes"] = np.column_stack([column(rows, name) for name in PART_HASHES])
    return origins


def reject_fingerprints(rows: pa.Table) -> np.ndarray:
    """Returns what rejects.parquet holds as the fingerprint. It also changes with a file's change time."""
    return fingerprints_of(rows) ^ column(rows, "change_mark")[:, None]


def unreachable_fingerprints(rows: pa.Table) -> np.ndarray:
    """Returns what rejects.parquet holds as the fingerprint if the audio has no stamp."""
    return np.column_stack([column(rows, name) for name in MANIFEST_HASHES]).view(np.uint64)


def listed_fingerprints(rows: pa.Table) -> list[str]:
    """Returns the fingerprints of rejected rows, as rejects.parquet holds them."""
    return to_hex(
        np.where(is_unreachable(rows)[:, None], unreachable_fingerprints(rows), reject_fingerprints(rows))
    )
