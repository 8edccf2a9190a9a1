"""Lets a step judge a cut's original audio, whatever the steps before it have done to that audio."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common import cuts
from melmill.common.cut_rates import as_recorded
from melmill.common.tables import Tables, column, combine_hashes, concatenated, is_set, look_up, with_changes
from melmill.dataset.schema import hash_ids
from melmill.engine.partitions import Handles, by_hash, collect
from melmill.scan.table import Manifest, audio_json_of, by_position, goes_on

COPYING = ("Speed", "Volume")
SAME_SPAN_SECONDS = 0.01


class Piece(NamedTuple):
    """One of the cuts that the steps have made of one cut of the input."""

    position: int
    transforms: tuple[str, ...]  # These tell a copy from its original.
    start: float  # The times are those in the corpus's audio, before any change of speed.
    end: float
    message: str | None  # The step has dropped the piece for this reason.


def with_recorded_audio(manifest: Manifest) -> Manifest:
    """Returns the cuts with their audio `as_recorded`. If that changes none, it returns the same object."""
    is_changed = any(collect(manifest.executor, has_transformed_audio, manifest.partitions))
    return manifest.mapped(restored) if is_changed else manifest


def is_transformed(table: pa.Table) -> np.ndarray:
    found = pc.match_substring_regex(audio_json_of(table), '"(Resample|LoudnessNormalization)"')
    return goes_on(table) & found.fill_null(False).to_numpy()


def has_transformed_audio(table: pa.Table) -> bool:
    return bool(is_transformed(table).any())


def restored(table: pa.Table) -> pa.Table:
    indices = np.flatnonzero(is_transformed(table))
    texts = audio_json_of(table).take(indices).to_pylist()
    originals = [as_recorded(cuts.audio_only(cuts.loads(text))) for text in texts]
    changes = {"audio_json": list(map(cuts.dumps, originals)), "own_rate": list(map(cuts.rate_of, originals))}
    return with_changes(table, indices, pa.table(changes))


def shared_with_copies(manifest: Manifest, drops: list[Handles]) -> list[Handles]:
    """Takes each partition's drops, and returns the drops once each copy has its original's verdict."""
    count = len(manifest.partitions)
    families = manifest.executor.exchange(relatives, by_hash("family", count), manifest.partitions, drops)
    return manifest.executor.exchange(drops_in_families, by_position(count), families)


def relatives(table: pa.Table, drop_tables: Tables) -> pa.Table:
    """Returns the cuts with a key that is equal for all that come from one channel of one input cut."""
    table = table.filter(goes_on(table))
    drops = concatenated(drop_tables)
    found = look_up(column(table, "input_order"), column(drops, "position"))
    names = (hash_ids(table[name].cast(pa.large_string())) for name in ("input_name", "channels"))
    return pa.table(
        {
            "family": combine_hashes(*names, column(table, "line")),
            "position": table["input_order"],
            "json": audio_json_of(table),
            "message": drops["message"].take(pa.array(found, mask=found < 0)),
        }
    )


def drops_in_families(tables: Tables) -> pa.Table:
    table = concatenated(tables).sort_by("position")
    table = table.filter(np.isin(column(table, "family"), column(table, "family")[is_set(table, "message")]))
    families = defaultdict(list)
    for row in table.to_pylist():
        families[row["family"]].append(piece_of(row["position"], cuts.loads(row["json"]), row["message"]))
    pieces = [piece for family in families.values() for piece in with_shared_verdicts(family)]
    dropped = [piece._asdict() for piece in pieces if piece.message]
    return pa.Table.from_pylist(dropped, table.select(["position", "message"]).schema)


def piece_of(position: int, cut: cuts.Cut, message: str | None) -> Piece:
    transforms = next(cuts.recordings_in(cut), {}).get("transforms") or ()
    copying = [one for one in transforms if one["name"] in COPYING]
    speed = math.prod(one["kwargs"]["factor"] for one in copying if one["name"] == "Speed")
    start = speed * (cut["tracks"][0]["cut"] if "tracks" in cut else cut).get("start", 0)
    return Piece(position, tuple(map(str, copying)), start, start + speed * cuts.duration_of(cut), message)


def with_shared_verdicts(family: list[Piece]) -> list[Piece]:
    """Gives each copy the verdict of the original that has its span.

    A window of a copy at another speed has no such original, and is dropped if it overlaps a dropped one.
    """
    plainest = min((piece.transforms for piece in family), key=len)
    originals = [piece for piece in family if piece.transforms == plainest]
    starts, ends = np.array([(piece.start, piece.end) for piece in originals]).T
    is_dropped = np.array([bool(piece.message) for piece in originals])
    is_taken: dict[tuple[str, ...], np.ndarray] = defaultdict(lambda: np.zeros(len(originals), bool))

    def verdict_of(copy: Piece) -> str | None:
        is_twin = np.maximum(abs(starts - copy.start), abs(ends - copy.end)) < SAME_SPAN_SECONDS
        for number in np.flatnonzero(is_twin & ~is_taken[copy.transforms]):
            is_taken[copy.transforms][number] = True
            return originals[number].message
        overlaps = np.minimum(ends, copy.end) - np.maximum(starts, copy.start) > SAME_SPAN_SECONDS
        return next((originals[one].message for one in np.flatnonzero(overlaps & is_dropped)), copy.message)

    copies = [piece for piece in family if piece.transforms != plainest]
    return [*originals, *(copy._replace(message=verdict_of(copy)) for copy in copies)]
