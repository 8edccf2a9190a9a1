"""Says why the missing cuts are not stored, by comparing each with the latest stored row of its id."""

from enum import IntEnum

import numpy as np
import pyarrow as pa

from melmill.common.tables import Tables, column, concatenated, is_set, key_of, look_up, with_columns
from melmill.dataset.catalog import CatalogPartition
from melmill.dataset.schema import PART_HASHES
from melmill.engine.partitions import collect
from melmill.plan.plan import Plan
from melmill.plan.rows import is_first, is_missing, per_cut
from melmill.plan.stored import oldest_first, stored_rows


class Cause(IntEnum):
    """Why a cut is missing. The last five causes are in the order of `PART_HASHES`."""

    NEW = 0
    PARTLY_STORED = 1
    DEFINITION_CHANGED = 2
    SOURCE_CHANGED = 3
    AUDIO_CHANGED = 4
    SPAN_CHANGED = 5
    CHANNEL_CHANGED = 6
    TRANSFORMS_CHANGED = 7


COMPARED = ("id_hash", "fingerprint_high", "change_mark", *PART_HASHES)
SAME_CHANNEL = ("id_hash", "paths_hash", "channels_hash")


def why_missing(plan: Plan) -> dict[str, dict[str, float]]:
    """Returns the `cuts` and `hours` that are missing for each cause."""
    totals = np.zeros((len(Cause), 2))
    totals[Cause.NEW] = plan.tally.missing, plan.tally.missing_seconds
    if plan.tally.missing and plan.stored.shards:
        route = plan.join_route("id_hash")
        missing = plan.executor.exchange(missing_cuts, route, plan.rows)
        stored = plan.executor.exchange(stored_hashes, route, plan.stored.partitions)
        totals = np.sum(collect(plan.executor, count_causes, missing, stored), axis=0)
    return {
        cause.name.lower().replace("_", " "): {"cuts": int(cuts), "hours": seconds / 3600}
        for cause, (cuts, seconds) in zip(Cause, totals.tolist())
        if cuts
    }


def missing_cuts(rows: pa.Table) -> pa.Table:
    seconds = per_cut(rows, is_missing(rows) * column(rows, "seconds"))
    missing = with_columns(
        rows.select([*COMPARED, "channel_index"]).filter(is_first(rows)), seconds=seconds
    ).filter(seconds > 0)
    return missing.take(np.unique(column(missing, "id_hash"), return_index=True)[1])  # One channel will do.


def stored_hashes(partition: CatalogPartition) -> pa.Table:
    return stored_rows(partition).select(["age", *COMPARED])


def count_causes(missing_tables: Tables, stored_tables: Tables) -> np.ndarray:
    missing = concatenated(missing_tables)
    stored = oldest_first(stored_tables)
    latest = look_up(column(missing, "id_hash"), column(stored, "id_hash"))
    # Where channels stay together, the latest row may be of another one.
    own = look_up(key_of(missing, *SAME_CHANNEL), key_of(stored, *SAME_CHANNEL))
    latest = np.where((own >= 0) & is_set(missing, "channel_index"), own, latest)
    known = np.flatnonzero(latest >= 0)

    def differing(name: str) -> np.ndarray:
        return known[column(missing, name)[known] != column(stored, name)[latest[known]]]

    causes = np.full(len(missing), Cause.NEW, np.int64)
    causes[known] = Cause.PARTLY_STORED
    causes[differing("change_mark")] = Cause.AUDIO_CHANGED
    causes[differing("fingerprint_high")] = Cause.DEFINITION_CHANGED
    for cause, name in reversed(list(enumerate(PART_HASHES, Cause.SOURCE_CHANGED))):
        causes[differing(name)] = cause  # Where several parts differ, the first one is named.
    counts = np.bincount(causes, minlength=len(Cause))
    return np.column_stack([counts, np.bincount(causes, column(missing, "seconds"), len(Cause))])
