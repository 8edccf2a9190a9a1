"""`melmill compact`: copies the rows that stay into new shards, publishes them, and only then deletes.

So a kill at any moment loses nothing.
"""

import uuid
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.channels import has_channels
from melmill.common.errors import Damaged, MelmillError, unless_error
from melmill.common.origins import before_storing, corpus_cut
from melmill.common.storage import StoragePath
from melmill.common.tables import Tables, balanced_ranges, beside, concatenated, from_records, with_columns
from melmill.common.words import amount, counted
from melmill.config.options import CompactOptions
from melmill.dataset import keys, old_formats
from melmill.dataset.attach_rows import detach
from melmill.dataset.catalog import Listed, list_shards, load_partition
from melmill.dataset.folder import KEPT, SHARDS, Folder
from melmill.dataset.header import Header
from melmill.dataset.index import reading_published
from melmill.dataset.lock import claim
from melmill.dataset.rows import with_starts
from melmill.dataset.schema import CUT_STARTS
from melmill.dataset.versions import RECORD, Version, find_version, read_tags, standing_versions
from melmill.engine.choice import Executors
from melmill.engine.partitions import Executor, Handle, Handles, call, collect, count_partitions, unchanged
from melmill.inputs import published
from melmill.inputs.chunks import Chunk
from melmill.maintain.executors import executor_for, partitions_for
from melmill.maintain.merge_shards import HEAL, Compacted, MergeSettings, Remains, compact_partition
from melmill.maintain.rows_to_keep import Keeper
from melmill.plan.index_rows import by_shard, index_ranges
from melmill.plan.rows import VERDICT
from melmill.plan.stored import load_stored, stored_rows
from melmill.publish.editions import end_versions, next_edition
from melmill.publish.publication import Tabulated, write_publication
from melmill.publish.removed_outputs import unlisted_outputs
from melmill.scan.table import CUT_SCHEMA, by_position, cut_columns, positions_in, split_of

NOTES = (
    "run",
    "audio_root",
    "channels",
    "input_hours",
    "steps",
    "left_out",
    "label_types",
    "label_folders",
    "splits",
    "has_appended_inputs",
)
TOTALS = ("rejected", "audio_hours")
KEYS = pa.field("storage_keys", pa.list_(pa.string()))
KEPT_CHANNELS = pa.field("kept_channels", pa.list_(pa.int32()))


class PublishedRows(NamedTuple):
    """What one output or label publishes now."""

    header: Header
    place: StoragePath
    cuts: list[Handle]
    rows: list[Handle]


class CompactedOutput(NamedTuple):
    tables: Tabulated
    before: list[Listed]
    remains: list[Remains]


def compact(options: CompactOptions) -> dict[str, Any]:
    folder = Folder.published(options.dataset)
    if options.dry_run:
        tagged, ending = earlier_versions(find_version(folder.place, None))
        return {"dry_run": True, "ended_versions": ending, "tagged_versions": [one.number for one in tagged]}
    with claim(folder.place) as own_claim, Executors(options.executor, options.address) as executors:
        own_claim.sweep()
        version = find_version(folder.place, None)
        info = version.info
        tagged, ending = earlier_versions(version)
        before = shard_sizes(folder)
        executor = executor_for(executors, folder)
        cuts = read_published_cuts(executor, version)
        run = folder.next_run()
        scan_id = uuid.uuid4().hex
        keeper = Keeper(version, folder.place, tagged, options.drop_missing, scan_id)
        outputs = published_rows(executor, version, cuts)
        compacted = {}
        # The waveforms come first, as the rows that they keep decide what the other outputs keep.
        for one in sorted(outputs, key=lambda one: not one.header.is_waveform):
            frames = options.shard_hours * 3600 / (one.header.frame_shift or 1)
            settings = MergeSettings(one.place, run, frames, replace(keeper, output=one.place))
            compacted[one.place] = compact_output(executor, settings, one)
            lost_paths = (remains.lost_paths for remains in compacted[one.place].remains)
            keeper = replace(keeper, lost_paths=keeper.lost_paths.union(*lost_paths))
        results = [compacted[one.place] for one in outputs]
        totals = {key: info["totals"][key] for key in TOTALS} | {"cuts": sum(collect(executor, len, cuts))}
        notes = {key: info.get(key) for key in NOTES} | {"digest": scan_id, "totals": totals}
        edition = next_edition(version, version.edition.content)
        notes[RECORD] = info.get(RECORD, {}) | edition._asdict()
        write_publication(executor, own_claim, version, cuts, [one.tables for one in results], notes)
        end_versions(folder.place, ending)
        for result in results:
            delete_others(Folder(result.tables.place), result.before, result.remains)
        remains = [one for result in results for one in result.remains]
        for output in unlisted_outputs(folder):
            remains.append(call(executor, compact_removed_output, replace(keeper, output=output.place)))
        started = datetime.now(UTC).isoformat(timespec="seconds")
        folder.save(f"runs/{run:06d}.json", {"run": run, "started": started, "outcome": "compacted"})
        after = shard_sizes(folder)
    return {
        "dry_run": False,
        "ended_versions": ending,
        "tagged_versions": [one.number for one in tagged],
        "shards_before": len(before),
        "shards": len(after),
        "bytes_before": sum(before),
        "bytes": sum(after),
        "unpublished_shards": sum(len(one.unfinished) for one in remains),
        "unread_shards": sorted(name for one in remains for name in one.unreadable),
        "kept_rows": sum(one.kept_rows for one in remains),
        "kept_bytes": sum(listed.size for one in remains for listed in one.shards if listed.folder == KEPT),
    }


def earlier_versions(latest: Version) -> tuple[list[Version], list[int]]:
    """Returns the earlier versions that have a tag, and the numbers of the others."""
    tagged = set(read_tags(latest.dataset).values())
    earlier = [one for one in standing_versions(latest.dataset).values() if one.number != latest.number]
    for number in tagged - {one.number for one in (*earlier, latest)}:
        raise Damaged(
            f"the files of version {number}, which has a tag, are missing: restore them, or delete the tag"
        )
    ending = [one.number for one in earlier if one.number not in tagged]
    return [one for one in earlier if one.number in tagged], ending


def shard_sizes(dataset: Folder) -> list[int]:
    folders = dataset, *dataset.inner_folders()
    return [size for folder in folders for name in (SHARDS, KEPT) for size in folder.shards(name).values()]


def published_rows(executor: Executor, version: Version, cuts: list[Handle]) -> list[PublishedRows]:
    """The cuts name the rows of the outputs. A label's own index names those that the steps have read."""
    found = []
    for number, output in enumerate(version.outputs.values()):
        rows = executor.map(partial(rows_of_cuts, number), range(len(cuts)), cuts)
        found.append(PublishedRows(version.header_of(output), output, cuts, rows))
    for label in version.labels:
        if ranges := index_ranges(files := version.files_of(label), executor.cpus):
            index = executor.map(partial(indexed_cuts, files), ranges)
            rows = executor.map(rows_of_index, range(len(index)), index)
            found.append(PublishedRows(version.header_of(label), label, index, rows))
        elif Folder(label).has_shards():
            raise Damaged(f"the index of {label} is missing or damaged. {HEAL}")
    return found


def compact_output(executor: Executor, settings: MergeSettings, output: PublishedRows) -> CompactedOutput:
    """Writes an output's new shards."""
    folder = Folder(output.place)
    listing = list_shards(folder)
    stored = load_stored(executor, folder.place, listing, partitions_for(listing))
    by_catalog = executor.exchange(unchanged, by_shard(stored.listings), output.rows)
    compacted = executor.map(partial(compact_partition, settings), stored.partitions, by_catalog)
    catalog, moved, summaries = (executor.map(partial(member, name), compacted) for name in Compacted._fields)
    remains: list[Remains] = executor.values(summaries)

    rows = executor.map(in_manifest_order, executor.exchange(unchanged, by_position(len(output.cuts)), moved))
    tables = Tabulated(
        output.header, folder.place, output.cuts, rows, catalog, [Handles([one]) for one in moved]
    )
    return CompactedOutput(tables, listing, remains)


def indexed_cuts(place: StoragePath, groups: range) -> pa.Table:
    """Returns some rows of an index, each of which stands for a cut."""
    with reading_published(place / "index.parquet") as file:
        names = ["id", "id_hash", "duration", "text", "channel", *CUT_STARTS, "shard", "offset"]
        rows = old_formats.read_columns(file, names, groups)
    nothing = pa.nulls(len(rows), pa.string())
    return with_columns(rows, transcript=rows["text"], recording_id=nothing, split=nothing)


def rows_of_index(partition: int, rows: pa.Table) -> pa.Table:
    return with_columns(rows, cut=np.arange(len(rows)), position=positions_in(partition, len(rows)))


def member(name: str, compacted: Compacted) -> Any:
    return getattr(compacted, name)


def read_published_cuts(executor: Executor, version: Version) -> list[Handle]:
    """Returns partitions with the `CutColumns` of each cut, and the `storage_keys` of its outputs."""
    chunks = executor.read([partial(published.chunks_of, version)], partial(cuts_in_chunk, version))
    count = count_partitions(version.info["totals"]["cuts"], executor.cpus)
    groups = balanced_ranges([1] * len(chunks), count)
    return executor.map(join_cuts, [Handles(chunks[group.start : group.stop]) for group in groups])


def cuts_in_chunk(version: Version, chunk: Chunk) -> pa.Table:
    found = published.cuts_in(version, chunk)
    rows = [cut_columns(one.cut, corpus_cut(one.cut), one.line, detach(one.text, one.keys)) for one in found]
    if version.splits:
        rows = [row._replace(split=split_of(one.cut)) for row, one in zip(rows, found)]
    storage_keys = [[keys.format_key(*key) for key in one.keys.values()] for one in found]
    channels = [before_storing(one.cut)["channel"] if has_channels(one.cut) else None for one in found]
    return with_columns(
        from_records(rows, CUT_SCHEMA),
        storage_keys=pa.array(storage_keys, KEYS.type),
        kept_channels=pa.array(channels, KEPT_CHANNELS.type),
    )


def join_cuts(tables: Iterable[pa.Table | MelmillError]) -> pa.Table:
    return concatenated(map(unless_error, tables), CUT_SCHEMA.append(KEYS).append(KEPT_CHANNELS))


def rows_of_cuts(output: int, partition: int, cuts: pa.Table) -> pa.Table:
    rows = []
    own_keys = pc.list_element(cuts["storage_keys"], output).to_pylist()
    for number, (key, channels) in enumerate(zip(own_keys, cuts["kept_channels"].to_pylist())):
        for first, index, address in with_starts(keys.parse_key(key).addresses):
            rows.append((number, first, index, channels and channels[index], address.shard, address.offset))
    types = {
        "cut": pa.int64(),
        "first_frame": pa.uint32(),
        "channel_index": pa.int32(),
        "channel": pa.int32(),
    }
    types |= {"shard": pa.string(), "offset": pa.uint64()}
    table = with_columns(from_records(rows, pa.schema(types)), position=positions_in(partition, len(rows)))
    names = with_columns(cuts.select(["id", "id_hash", "split"]), recording_id=cuts["source_recording"])
    return beside(table, names.take(table["cut"]))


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


def compact_removed_output(keeper: Keeper) -> Remains:
    """Deletes the rows of an output that a run has removed. Any in its shards/ are an unfinished run's."""
    listing = list_shards(Folder(keeper.output), [KEPT])
    partition = load_partition(keeper.output, listing)
    rows = stored_rows(partition)
    rows = rows.filter(keeper.is_only_copy(rows) | keeper.is_in_a_tagged_version(rows))
    names = {*rows["shard"].to_pylist(), *(unreadable := keeper.unreadable_shards(partition))}
    for listed in (listed for listed in listing if listed.name not in names):
        (keeper.output / KEPT / listed.name).delete()
    return Remains([listed for listed in listing if listed.name in names], len(rows), [], unreadable)


def describe(result: dict[str, Any]) -> str:
    ended, tagged = (", ".join(map(str, result[key])) for key in ("ended_versions", "tagged_versions"))
    versions = (
        f"{'Would end' if result['dry_run'] else 'Ended'} {f'version {ended}' if ended else 'no version'}."
    )
    versions += f" Version {tagged} stays, as it has a tag." if tagged else ""
    if result["dry_run"]:
        return f"{versions} Nothing was changed."
    before = f"{counted(result['shards_before'], 'shard')}, {amount(result['bytes_before'])}"
    text = f"{versions} From {before} to {counted(result['shards'], 'shard')}, {amount(result['bytes'])}."
    if waiting := result["unpublished_shards"]:
        text += f" Kept {counted(waiting, 'shard')} of an unfinished run: finish it, then compact again."
    if unread := result["unread_shards"]:
        text += (
            f" Kept {counted(len(unread), 'shard')} that could not be read, such as {unread[0]}. "
            "If `melmill verify` finds damage there, the next compaction deletes it."
        )
    if kept := result["kept_rows"]:
        text += (
            f" Kept {counted(kept, 'row')}, {amount(result['kept_bytes'])}, in kept/, as "
            "a tagged version has them, a step or another output drops their cuts, or their audio is gone, "
            "unreadable or changed. `melmill run --trust-stored` publishes the latter again, and "
            "--drop-missing deletes them."
        )
    return text
