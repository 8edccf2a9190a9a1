"""Tells whether a manifest has anything in common with the publication that it would replace."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa

from melmill.dataset.catalog import CatalogPart
from melmill.partitions import Executor, Routed
from melmill.planning import stored as stored_rows
from melmill.planning.join import by_column, join_partitions
from melmill.planning.plan import Plan
from melmill.tables import column, joined, key_of, look_up

Tables = Iterable[pa.Table]


def shares_ids_or_audio(executor: Executor, plan: Plan) -> bool:
    """The index answers for most runs. The rows in shards/ answer for the rest, and if the index is lost."""
    if plan.audit.shared_ids:
        return True
    count = join_partitions(executor, plan.manifest, plan.stored)
    wanted = executor.exchange(partial(route_keys, count), count, plan.manifest.sections)
    held = executor.exchange(partial(route_held, count), count, plan.stored.numbers, plan.stored.parts)
    return any(executor.values(executor.map(have_a_key_in_common, wanted, held)))


def route_keys(count: int, rows: pa.Table) -> Routed:
    # The path's hash alone has 32 bits, so two large corpora would share some by chance.
    files = key_of(rows, "source_trait", "audio_trait")
    return by_column("key", count, pa.table({"key": np.concatenate([files, column(rows, "id_hash")])}))


def route_held(count: int, number: int, part: CatalogPart) -> Routed:
    rows = stored_rows.rows_of(number, part)
    return route_keys(count, rows.filter(~column(rows, "in_kept")))


def have_a_key_in_common(wanted: Tables, held: Tables) -> bool:
    return bool((look_up(column(joined(wanted), "key"), column(joined(held), "key")) >= 0).any())
