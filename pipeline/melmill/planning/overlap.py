"""Tells whether a manifest has anything in common with the publication that it would replace."""

from collections.abc import Iterable
from functools import partial

import pyarrow as pa

from melmill.dataset.catalog import CatalogPart
from melmill.partitions import Executor, Routed
from melmill.planning import stored as stored_rows
from melmill.planning.join import by_column, join_partitions
from melmill.planning.plan import Plan
from melmill.storage import StoragePath
from melmill.tables import column, joined, key_of, look_up

Tables = Iterable[pa.Table]


def shares_ids_or_audio(executor: Executor, dataset: StoragePath, plan: Plan) -> bool:
    if plan.audit.shared_ids:
        return True
    count = join_partitions(executor, plan.manifest, plan.stored)
    published = stored_rows.published_by_part(executor, dataset, plan.stored.listings)
    wanted = executor.exchange(partial(route_files, count), count, plan.manifest.sections)
    held = executor.exchange(
        partial(route_held, count), count, plan.stored.numbers, plan.stored.parts, published
    )
    return any(executor.values(executor.map(have_a_file_in_common, wanted, held)))


def route_files(count: int, rows: pa.Table) -> Routed:
    # The path's hash alone has 32 bits, so two large corpora would share some by chance.
    return by_column("file", count, pa.table({"file": key_of(rows, "source_trait", "audio_trait")}))


def route_held(count: int, number: int, part: CatalogPart, published: Tables) -> Routed:
    rows = stored_rows.rows_of(number, part)
    return route_files(count, rows.filter(stored_rows.is_among(rows, published)))


def have_a_file_in_common(wanted: Tables, held: Tables) -> bool:
    return bool((look_up(column(joined(wanted), "file"), column(joined(held), "file")) >= 0).any())
