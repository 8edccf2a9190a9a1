"""Finds the published cuts that a plan would take out of the dataset, and what it brings in their place."""

import os
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from melmill.audio.loader import sources_of
from melmill.audio.stamps import stamp_all
from melmill.common.errors import MelmillError, Reject
from melmill.common.origins import corpus_cut
from melmill.common.sources import IN_A_FILE
from melmill.common.storage import StoragePath
from melmill.common.tables import Tables, column, concatenated, is_set, key_of, with_columns
from melmill.dataset.catalog import CatalogPartition
from melmill.dataset.folder import Folder
from melmill.dataset.schema import hash_id
from melmill.dataset.versions import Version, find_version
from melmill.engine.partitions import Handle, collect, unchanged
from melmill.inputs import published
from melmill.inputs.chunks import Chunk
from melmill.plan.index_rows import published_addresses
from melmill.plan.matcher import claimed_rows
from melmill.plan.plan import Plan
from melmill.plan.rows import is_first, is_wanted
from melmill.plan.stored import is_among, marking_published, stored_rows
from melmill.scan.moves import Moves
from melmill.scan.settings import ScanSettings

FILES = pa.schema({"id_hash": pa.uint64(), "path": pa.large_binary()})


class Unpublished(NamedTuple):
    count: int  # type: ignore[assignment]
    cuts: list[Handle]  # These tables have their `id_hash` and `paths_hash`.


def unpublished_by(plan: Plan, is_certain: bool) -> Unpublished:
    """Finds the published cuts whose rows are not reused, and whose ids go or stand for other files.

    The plan `is_certain` once it has the final cuts, and moved audio has been recognized. Until then, a cut
    is expected to stay if the manifest has its id or its file.
    """
    executor = plan.executor
    addresses = published_addresses(executor, plan.output.place, plan.stored.listings)
    claimed = executor.exchange(claimed_rows, plan.stored.route, plan.rows)
    cuts = executor.map(unclaimed_cuts, plan.stored.partitions, addresses, claimed)
    route = plan.join_route("key")
    for names in [("id_hash", "paths_hash")] if is_certain else [("id_hash",), ("paths_hash",)]:
        wanted = executor.exchange(partial(planned_keys, names), route, plan.rows)
        cuts = executor.map(without_keys, executor.exchange(partial(keyed, names), route, cuts), wanted)
    # The rejected cuts are left to the guards that name their causes.
    rejected = executor.exchange(rejected_ids, route, plan.rows)
    cuts = executor.map(without_keys, executor.exchange(partial(keyed, ("id_hash",)), route, cuts), rejected)
    return Unpublished(sum(collect(executor, count_ids, cuts)), cuts)


def count_ids(cuts: pa.Table) -> int:
    return len(cuts["id_hash"].unique())


def unclaimed_cuts(partition: CatalogPartition, addresses: Tables, claimed: Tables) -> pa.Table:
    rows = marking_published(partition, addresses)
    is_unclaimed = column(rows, "is_published") & is_first(rows) & ~is_among(rows, claimed)
    return rows.select(["id_hash", "paths_hash"]).filter(is_unclaimed)


def keyed(names: tuple[str, ...], rows: pa.Table) -> pa.Table:
    return with_columns(rows.select(["id_hash", "paths_hash"]), key=key_of(rows, *names))


def planned_keys(names: tuple[str, ...], rows: pa.Table) -> pa.Table:
    return keyed(names, rows).filter(is_first(rows) & ~is_set(rows, "filtered_by"))


def rejected_ids(rows: pa.Table) -> pa.Table:
    return keyed(("id_hash",), rows).filter(is_set(rows, "reason"))


def without_keys(tables: Tables, others: Tables) -> pa.Table:
    rows = concatenated(tables)
    return rows.filter(~np.isin(column(rows, "key"), column(concatenated(others), "key")))


def brings_new_audio(plan: Plan) -> bool:
    """Returns whether the plan wants a file of which no finished run has stored a row."""
    executor = plan.executor
    route = plan.join_route("key")
    info = Folder(plan.manifest.settings.reading.dataset).info() or {}
    wanted = executor.exchange(wanted_files, route, plan.rows)
    stored = executor.exchange(partial(stored_files, info), route, plan.stored.partitions)
    return any(collect(executor, len, executor.map(without_keys, wanted, stored)))


def wanted_files(rows: pa.Table) -> pa.Table:
    return keyed(("paths_hash",), rows).filter(is_wanted(rows))


def stored_files(info: dict[str, Any], partition: CatalogPartition) -> pa.Table:
    finished = [pair for pair in partition.shards if not Folder.is_unpublished(pair[0].name, info)]
    return keyed(("paths_hash",), stored_rows(CatalogPartition(partition.number, finished)))


def missing_file(plan: Plan, unpublished: Unpublished) -> str | None:
    """Returns a file of the unpublished cuts that is gone, if there is one."""
    executor = plan.executor
    settings = plan.manifest.settings
    version = find_version(settings.reading.dataset, None)
    files = executor.read([partial(published.chunks_of, version)], partial(files_in_chunk, settings, version))
    route = plan.join_route("id_hash")
    by_id = (
        executor.exchange(readable_files, route, files),
        executor.exchange(unchanged, route, unpublished.cuts),
    )
    return next(
        filter(None, collect(executor, partial(first_missing, settings.reading.scan_id), *by_id)), None
    )


def files_in_chunk(settings: ScanSettings, version: Version, chunk: Chunk) -> pa.Table:
    root = StoragePath.of(version.info.get("audio_root") or ".")
    moves = Moves(settings.moved_audio)
    files = [
        {"id_hash": hash_id(str(one.cut["id"])), "path": os.fsencode(moves.forward(source.target))}
        for one in published.cuts_in(version, chunk)
        for source in sources_of(corpus_cut(one.cut), root)
        if source.kind in IN_A_FILE
    ]
    return pa.Table.from_pylist(files, FILES)


def readable_files(files: pa.Table | MelmillError) -> pa.Table:
    """A run must be able to rebuild a damaged cuts.jsonl.gz."""
    return FILES.empty_table() if isinstance(files, MelmillError) else files


def first_missing(scan_id: str, file_tables: Tables, cut_tables: Tables) -> str | None:
    files = concatenated(file_tables, FILES)
    files = files.filter(np.isin(column(files, "id_hash"), column(concatenated(cut_tables), "id_hash")))
    stamps = stamp_all(map(os.fsdecode, files["path"].unique().to_pylist()), scan_id)
    return next(
        (path for path, one in stamps.items() if isinstance(one, Reject) and one.reason == "missing"), None
    )
