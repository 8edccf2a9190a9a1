"""`melmill compact`: copies the rows that stay into new shards, publishes them, and only then deletes.

So a kill at any moment loses nothing.
"""

import math
import uuid
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.errors import Damaged, MelmillError
from melmill.common.storage import StoragePath
from melmill.common.tables import Tables, balanced_ranges, beside, concatenated, from_records, with_columns
from melmill.common.words import amount, counted
from melmill.config.options import CompactOptions
from melmill.dataset import keys
from melmill.dataset.attaching import detach
from melmill.dataset.catalog import Listed, list_shards
from melmill.dataset.folder import KEPT, SHARDS, Folder
from melmill.dataset.header import Header
from melmill.dataset.index import reading_published
from melmill.dataset.lock import claim
from melmill.dataset.schema import INDEX
from melmill.dataset.shard import read_notes
from melmill.engine.choice import Executors
from melmill.engine.partitions import Executor, Handle, Handles, call, collect, count_partitions
from melmill.inputs import published
from melmill.inputs.chunks import Chunk
from melmill.maintain.executors import executor_for, partitions_for
from melmill.maintain.keeping import Keeper
from melmill.maintain.merging import HEAL, Compacted, MergeSettings, Remains, compact_partition
from melmill.plan.index_rows import by_shard, index_ranges
from melmill.plan.rows import VERDICT
from melmill.plan.stored import load_stored
from melmill.publish.files import write_label_files
from melmill.publish.publishing import Tabulated, write_publication
from melmill.publish.retiring import unlisted_outputs
from melmill.scan.table import CUT_SCHEMA, by_position, cut_columns, positions_in

NOTES = ("run", "audio_root", "channels", "input_hours", "steps", "label_types", "label_folders")
TOTALS = ("rejected", "audio_hours")
KEYS = pa.field("storage_keys", pa.list_(pa.string()))


class CompactedOutput(NamedTuple):
    tables: Tabulated
    before: list[Listed]
    remains: list[Remains]


def compact(options: CompactOptions) -> dict[str, Any]:
    folder = Folder.published(options.dataset)
    with claim(folder.place) as own_claim, Executors(options.executor, options.address) as executors:
        own_claim.sweep()
        info = folder.info() or {}
        outputs = folder.outputs(info)
        before = [size for output in outputs.values() for size in output.shards().values()]
        executor = executor_for(executors, folder)
        cuts = read_published_cuts(executor, folder)
        run = folder.next_run()
        scan_id = uuid.uuid4().hex
        results: list[CompactedOutput] = []
        for field, output in outputs.items():
            keeper = Keeper(
                folder.place, output.place, not results, info["run"], options.drop_missing, scan_id
            )
            frames = options.shard_hours * 3600 / (header_of(output).frame_shift or 1)
            settings = MergeSettings(output.place, run, frames, keeper)
            results.append(compact_output(executor, settings, field, len(results), cuts))

        totals = {key: info["totals"][key] for key in TOTALS} | {"cuts": sum(collect(executor, len, cuts))}
        notes = {key: info.get(key) for key in NOTES} | {"digest": scan_id, "totals": totals}
        write_publication(executor, own_claim, cuts, [one.tables for one in results], notes, keeps_lists=True)
        for result in results:
            delete_others(Folder(result.tables.place), result.before, result.remains)
        for output in unlisted_outputs(folder):
            delete_kept(output)
        for output in folder.label_folders():
            keeper = Keeper(
                folder.place, output.place, False, info["run"], options.drop_missing, scan_id, is_label=True
            )
            is_used = output.place.name in (info.get("label_folders") or ())
            compact_label(executor, MergeSettings(output.place, run, math.inf, keeper), is_used)
        started = datetime.now(UTC).isoformat(timespec="seconds")
        folder.save(f"runs/{run:06d}.json", {"run": run, "started": started, "outcome": "compacted"})
        after = [size for output in outputs.values() for size in output.shards().values()]
    remains = [one for result in results for one in result.remains]
    return {
        "shards_before": len(before),
        "shards": len(after),
        "bytes_before": sum(before),
        "bytes": sum(after),
        "unpublished_shards": sum(len(one.unfinished) for one in remains),
        "unread_shards": sorted(name for one in remains for name in one.unreadable),
        "kept_rows": sum(one.kept_rows for one in remains),
        "kept_bytes": sum(listed.size for one in remains for listed in one.shards if listed.folder == KEPT),
    }


def header_of(output: Folder) -> Header:
    if not (header := output.header()):
        raise Damaged(f"{output.place} is missing or damaged. {HEAL}")
    return header


def compact_output(
    executor: Executor, settings: MergeSettings, field: str | None, number: int, cuts: list[Handle]
) -> CompactedOutput:
    """Writes the new shards of the output that has this number among the cuts' `storage_keys`."""
    folder = Folder(settings.dataset)
    listing = list_shards(folder)
    stored = load_stored(executor, folder.place, listing, partitions_for(listing))
    by_catalog = executor.exchange(
        partial(rows_of_cuts, number), by_shard(stored.listings), range(len(cuts)), cuts
    )
    compacted = executor.map(partial(compact_partition, settings), stored.partitions, by_catalog)
    catalog, moved, summaries = (executor.map(partial(member, name), compacted) for name in Compacted._fields)
    remains: list[Remains] = executor.values(summaries)

    # A run may have been killed between publishing its cuts and its dataset.json.
    first = next((listed for one in remains for listed in one.shards if listed.folder == SHARDS), None)
    header = (
        Header.from_mapping(read_notes(folder.place / SHARDS / first.name)) if first else header_of(folder)
    )
    rows = executor.map(in_manifest_order, executor.exchange(pa.table, by_position(len(cuts)), moved))
    published = [Handles([one]) for one in moved]
    tables = Tabulated(replace(header, field=field), folder.place, rows, catalog, published)
    return CompactedOutput(tables, listing, remains)


def compact_label(executor: Executor, settings: MergeSettings, is_used: bool) -> None:
    """Compacts an output that only steps read. Its own index tells which rows they have read."""
    folder = Folder(settings.dataset)
    listing = list_shards(folder)
    if not is_used:
        for listed in listing:
            if listed.folder == KEPT or not Folder.is_unpublished(
                listed.name, {"run": settings.keeper.published_run}
            ):
                (folder.place / listed.folder / listed.name).delete()
        for name in "dataset.json", "index.parquet", "catalog.parquet":
            (folder.place / name).delete()
    elif ranges := index_ranges(folder.place, executor.cpus):
        stored = load_stored(executor, folder.place, listing, partitions_for(listing))
        by_catalog = executor.exchange(partial(indexed_rows, folder.place), by_shard(stored.listings), ranges)
        compacted = executor.map(partial(compact_partition, settings), stored.partitions, by_catalog)
        catalog, moved, summaries = (
            executor.map(partial(member, name), compacted) for name in Compacted._fields
        )
        index = executor.map(as_index, moved)
        call(
            executor,
            write_label_files,
            folder.place,
            header_of(folder).to_mapping(),
            Handles(catalog),
            Handles(index),
        )
        delete_others(folder, listing, executor.values(summaries))


def indexed_rows(place: StoragePath, groups: range) -> pa.Table:
    with reading_published(place / "index.parquet") as file:
        rows = file.read_row_groups(groups, use_threads=False)
    return with_columns(rows, recording_id=pa.nulls(len(rows), pa.string()))


def as_index(rows: pa.Table) -> pa.Table:
    return rows.select(INDEX.names).cast(INDEX)


def member(name: str, compacted: Compacted) -> Any:
    return getattr(compacted, name)


def read_published_cuts(executor: Executor, folder: Folder) -> list[Handle]:
    """Returns partitions with the `CutColumns` of each cut, and the `storage_keys` of its outputs."""
    chunks = executor.read([partial(published.chunks_of, folder.place)], partial(cuts_in_chunk, folder.place))
    count = count_partitions(folder.totals()["cuts"], executor.cpus)
    groups = balanced_ranges([1] * len(chunks), count)
    return executor.map(join_cuts, [Handles(chunks[group.start : group.stop]) for group in groups])


def cuts_in_chunk(dataset: StoragePath, chunk: Chunk) -> pa.Table:
    found = published.cuts_in(dataset, chunk)
    if {len(one.keys) for one in found} - {len(Folder(dataset).outputs())}:
        raise Damaged(
            f"a run on {dataset} was stopped while it was publishing: run it again, and then compact"
        )
    rows = [cut_columns(one.cut, one.line, detach(one.text, one.keys)) for one in found]
    storage_keys = [[keys.format_key(*key) for key in one.keys.values()] for one in found]
    return with_columns(from_records(rows, CUT_SCHEMA), storage_keys=pa.array(storage_keys, KEYS.type))


def join_cuts(tables: Iterable[pa.Table | MelmillError]) -> pa.Table:
    listed = list(tables)
    for error in (one for one in listed if isinstance(one, MelmillError)):
        raise error
    return concatenated(listed, CUT_SCHEMA.append(KEYS))


def rows_of_cuts(output: int, partition: int, cuts: pa.Table) -> pa.Table:
    rows = []
    for number, key in enumerate(pc.list_element(cuts["storage_keys"], output).to_pylist()):
        addresses = keys.parse_key(key).addresses
        firsts = accumulate((address.frames for address in addresses), initial=0)
        rows += [(number, first, address.shard, address.offset) for first, address in zip(firsts, addresses)]
    types = {"cut": pa.int64(), "first_frame": pa.uint32(), "shard": pa.string(), "offset": pa.uint64()}
    table = with_columns(from_records(rows, pa.schema(types)), position=positions_in(partition, len(rows)))
    return beside(table, cuts.select(["id", "id_hash", "recording_id"]).take(table["cut"]))


def in_manifest_order(tables: Tables) -> pa.Table:
    rows = concatenated(tables).sort_by("position")
    return with_columns(rows, **dict.fromkeys((*VERDICT, "blamed"), pa.nulls(len(rows), pa.string())))


def delete_others(folder: Folder, before: list[Listed], remains: list[Remains]) -> None:
    """Deletes only shards that were there when the compaction began."""
    staying = [listed for one in remains for listed in one.shards]
    spared = {name for one in remains for name in (*one.unfinished, *one.unreadable)}
    for subfolder in SHARDS, KEPT:
        wanted = {listed.name for listed in staying if listed.folder == subfolder} | spared
        for name in folder.shards(subfolder).keys() & {listed.name for listed in before} - wanted:
            (folder.place / subfolder / name).delete()
    folder.mark_damaged(set())
    folder.mark_wrong_rows({})


def delete_kept(output: Folder) -> None:
    """Deletes the rows of an output that a run has removed. Any in its shards/ are an unfinished run's."""
    for name in output.shards(KEPT):
        (output.place / KEPT / name).delete()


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
            f" Kept {counted(kept, 'row')}, {amount(result['kept_bytes'])}, in kept/, as a step or "
            "another output drops their cuts, or their audio is missing or unreadable. "
            "`melmill run --trust-stored` publishes the latter again, and --drop-missing deletes them."
        )
    return text
