"""`melmill compact`: copies the rows that stay into new shards, publishes them, and only then deletes.

So a kill at any moment loses nothing.
"""

import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from itertools import accumulate
from typing import Any

import pyarrow as pa

from melmill.common.errors import MelmillError
from melmill.common.storage import StoragePath
from melmill.common.tables import Tables, balanced_ranges, beside, concatenated, from_records, with_columns
from melmill.common.words import amount, counted
from melmill.config.options import CompactOptions
from melmill.dataset import keys
from melmill.dataset.catalog import Listed, list_shards
from melmill.dataset.folder import KEPT, SHARDS, Folder
from melmill.dataset.header import Header
from melmill.dataset.lock import claim
from melmill.dataset.shard import read_notes
from melmill.engine.choice import Executors
from melmill.engine.partitions import Executor, Handle, Handles, collect, count_partitions
from melmill.inputs import published
from melmill.inputs.chunks import Chunk
from melmill.maintain.executors import executor_for, partitions_for
from melmill.maintain.keeping import Keeper
from melmill.maintain.merging import Compacted, MergeSettings, Remains, compact_partition
from melmill.plan.index_rows import by_shard
from melmill.plan.rows import VERDICT
from melmill.plan.stored import load_stored
from melmill.publish.publishing import Tabulated, write_publication
from melmill.scan.table import CUT_SCHEMA, by_position, cut_columns, positions_in

NOTES = ("run", "audio_root", "channels")
TOTALS = ("rejected", "audio_hours")


def compact(options: CompactOptions) -> dict[str, Any]:
    folder = Folder.published(options.dataset)
    with claim(folder.place) as own_claim, Executors(options.executor, options.address) as executors:
        own_claim.sweep()
        info = folder.info() or {}
        header = folder.published_header()
        before = folder.shards()
        executor = executor_for(executors, folder)
        listing = list_shards(folder)
        stored = load_stored(executor, folder.place, listing, partitions_for(listing))
        cuts = read_published_cuts(executor, folder)
        by_catalog = executor.exchange(rows_of_cuts, by_shard(stored.listings), range(len(cuts)), cuts)

        run = folder.next_run()
        keeper = Keeper(folder.place, info["run"], options.drop_missing, uuid.uuid4().hex)
        settings = MergeSettings(
            folder.place, run, options.shard_hours * 3600 / (header.frame_shift or 1), keeper
        )
        compacted = executor.map(partial(compact_partition, settings), stored.partitions, by_catalog)
        catalog, moved, summaries = (
            executor.map(partial(member, name), compacted) for name in Compacted._fields
        )
        remains: list[Remains] = executor.values(summaries)
        staying = [listed for one in remains for listed in one.shards]
        # A run may have been killed between publishing its cuts and its dataset.json.
        if first := next((listed for listed in staying if listed.folder == SHARDS), None):
            header = Header.from_mapping(
                read_notes(folder.place / SHARDS / first.name) | {"field": header.field}
            )

        rows = executor.map(in_manifest_order, executor.exchange(pa.table, by_position(len(cuts)), moved))
        totals = {key: info["totals"][key] for key in TOTALS} | {"cuts": sum(collect(executor, len, cuts))}
        notes = {key: info.get(key) for key in NOTES} | {"digest": keeper.scan_id, "totals": totals}
        tables = Tabulated(cuts, rows, catalog, [Handles([one]) for one in moved])
        write_publication(executor, own_claim, header, tables, notes, keeps_lists=True)

        unfinished = {name for one in remains for name in one.unfinished}
        unreadable = {name for one in remains for name in one.unreadable}
        delete_others(folder, listing, staying, unfinished | unreadable)
        started = datetime.now(UTC).isoformat(timespec="seconds")
        folder.save(f"runs/{run:06d}.json", {"run": run, "started": started, "outcome": "compacted"})
        after = folder.shards()
    return {
        "shards_before": len(before),
        "shards": len(after),
        "bytes_before": sum(before.values()),
        "bytes": sum(after.values()),
        "unpublished_shards": len(unfinished),
        "unread_shards": sorted(unreadable),
        "kept_rows": sum(one.kept_rows for one in remains),
        "kept_bytes": sum(listed.size for listed in staying if listed.folder == KEPT),
    }


def member(name: str, compacted: Compacted) -> Any:
    return getattr(compacted, name)


def read_published_cuts(executor: Executor, folder: Folder) -> list[Handle]:
    """Returns partitions with the `CutColumns` of each cut, and its `storage_key`."""
    chunks = executor.read([partial(published.chunks_of, folder.place)], partial(cuts_in_chunk, folder.place))
    count = count_partitions((folder.info() or {})["totals"]["cuts"], executor.cpus)
    groups = balanced_ranges([1] * len(chunks), count)
    return executor.map(join_cuts, [Handles(chunks[group.start : group.stop]) for group in groups])


def cuts_in_chunk(dataset: StoragePath, chunk: Chunk) -> pa.Table:
    found = published.cuts_in(dataset, chunk)
    rows = [cut_columns(one.cut, one.line, keys.detach(one.text, one.field)) for one in found]
    storage_keys = pa.array([keys.format_key(*one.key) for one in found], pa.string())
    return with_columns(from_records(rows, CUT_SCHEMA), storage_key=storage_keys)


def join_cuts(tables: Iterable[pa.Table | MelmillError]) -> pa.Table:
    listed = list(tables)
    for error in (one for one in listed if isinstance(one, MelmillError)):
        raise error
    return concatenated(listed, CUT_SCHEMA.append(pa.field("storage_key", pa.string())))


def rows_of_cuts(partition: int, cuts: pa.Table) -> pa.Table:
    rows = []
    for number, key in enumerate(cuts["storage_key"].to_pylist()):
        addresses = keys.parse_key(key).addresses
        firsts = accumulate((address.frames for address in addresses), initial=0)
        rows += [(number, first, address.shard, address.offset) for first, address in zip(firsts, addresses)]
    types = {"cut": pa.int64(), "first_frame": pa.uint32(), "shard": pa.string(), "offset": pa.uint64()}
    table = with_columns(from_records(rows, pa.schema(types)), position=positions_in(partition, len(rows)))
    return beside(table, cuts.select(["id", "id_hash", "recording_id"]).take(table["cut"]))


def in_manifest_order(tables: Tables) -> pa.Table:
    rows = concatenated(tables).sort_by("position")
    return with_columns(rows, **dict.fromkeys(VERDICT, pa.nulls(len(rows), pa.string())))


def delete_others(folder: Folder, before: list[Listed], staying: list[Listed], spared: set[str]) -> None:
    """Deletes only shards that were there when the compaction began."""
    for subfolder in SHARDS, KEPT:
        wanted = {listed.name for listed in staying if listed.folder == subfolder} | spared
        for name in folder.shards(subfolder).keys() & {listed.name for listed in before} - wanted:
            (folder.place / subfolder / name).delete()
    folder.mark_damaged(set())
    folder.mark_wrong_rows({})


def describe(result: dict[str, Any]) -> str:
    before = f"{counted(result['shards_before'], 'shard')}, {amount(result['bytes_before'])}"
    text = f"From {before} to {counted(result['shards'], 'shard')}, {amount(result['bytes'])}."
    if waiting := result["unpublished_shards"]:
        text += f" Kept {counted(waiting, 'shard')} of an unfinished run: finish it, then compact again."
    if unread := result["unread_shards"]:
        text += (
            f" Kept {counted(len(unread), 'shard')} that could not be read, such as {unread[0]}. "
            "If `melmill verify` finds damage there, the next compaction deletes it."
        )
    if kept := result["kept_rows"]:
        text += (
            f" Kept {counted(kept, 'row')}, {amount(result['kept_bytes'])}, in kept/, as a step filters "
            "them out or their audio is missing or unreadable. `melmill run --trust-stored` publishes the "
            "latter again, and --drop-missing deletes them."
        )
    return text
