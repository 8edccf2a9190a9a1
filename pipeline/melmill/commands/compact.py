"""`melmill compact`: copy live rows to new shards, publish, and only then delete. A kill costs nothing."""

import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from melmill.commands.maintenance import executor_for, parts_for
from melmill.config.options import ShardHours
from melmill.dataset import catalog
from melmill.dataset.catalog import CatalogPart, Listed
from melmill.dataset.folder import KEPT, SHARDS, Folder
from melmill.dataset.lock import claim
from melmill.dataset.schema import Header
from melmill.dataset.shard import read_notes
from melmill.executors.choice import Executors
from melmill.partitions import Routed
from melmill.planning import stored as stored_rows
from melmill.planning.manifest import assemble
from melmill.planning.outcomes import VERDICT
from melmill.planning.rows import is_first, section_of
from melmill.publishing import published
from melmill.publishing.merging import Compacted, MergeSettings, compact_part
from melmill.publishing.publish import publish
from melmill.tables import column, joined, with_columns
from melmill.validation import convert
from melmill.words import amount, counted

NOTES = ("run", "audio_root", "channels")
TOTALS = ("cuts", "rejected", "audio_hours")


class Remains(NamedTuple):
    shards: list[Listed]
    kept_rows: int
    unfinished: list[str]
    unread: list[str]


def compact(
    dataset: str,
    shard_hours: float = 2.0,
    address: str | None = None,
    executor: str = "auto",
    drop_missing: bool = False,
) -> dict[str, Any]:
    shard_hours = convert(shard_hours, ShardHours, "shard_hours")
    folder = Folder.published(dataset)
    with claim(folder.place) as held, Executors(executor, address) as executors:
        held.sweep()
        info = folder.info() or {}
        before = folder.shards()
        runner = executor_for(executors, folder)
        stored = stored_rows.load(
            runner, folder.place, listing := catalog.list_shards(folder), parts_for(listing)
        )
        blocks = runner.read(
            [partial(published.chunks_of, folder.place)], partial(published.to_block, folder.place)
        )
        sections = assemble(runner, blocks, published.PUBLISHED_ROWS).sections
        route = partial(route_cuts, stored_rows.part_numbers(stored.listings))
        cuts = runner.exchange(route, len(stored.parts), sections)

        header = Header.from_mapping(info)
        run = folder.next_run()
        frames = shard_hours * 3600 / (header.frame_shift or 1)
        settings = MergeSettings(folder.place, run, info["run"], frames, drop_missing, uuid.uuid4().hex)
        compacted = runner.map(partial(compact_part, settings), stored.numbers, stored.parts, cuts)
        remains = runner.values(runner.map(remains_of, compacted))
        staying = [listed for part in remains for listed in part.shards]
        # A run may have been killed between publishing its cuts and its dataset.json.
        if first := next((listed for listed in staying if listed.folder == SHARDS), None):
            header = Header.from_mapping(
                read_notes(folder.place / SHARDS / first.name) | {"field": header.field}
            )

        outcomes = runner.map(in_order, runner.exchange(route_placements, len(sections), compacted))
        totals = {key: info["totals"][key] for key in TOTALS} | {
            "cuts": sum(runner.values(runner.map(count_cuts, sections)))
        }
        notes = {key: info.get(key) for key in NOTES} | {"digest": settings.token, "totals": totals}
        publish(
            runner, held, header, sections, outcomes, runner.map(part_of, compacted), notes, keeps_lists=True
        )

        unfinished = {name for part in remains for name in part.unfinished}
        unread = {name for part in remains for name in part.unread} - folder.damaged()
        delete_others(folder, listing, staying, unfinished | unread)
        started = datetime.now(UTC).isoformat(timespec="seconds")
        folder.save(f"runs/{run:06d}.json", {"run": run, "started": started, "outcome": "compacted"})
        after = folder.shards()
    return {
        "shards_before": len(before),
        "shards": len(after),
        "bytes_before": sum(before.values()),
        "bytes": sum(after.values()),
        "unpublished_shards": len(unfinished),
        "unread_shards": sorted(unread),
        "kept_rows": sum(part.kept_rows for part in remains),
        "kept_bytes": sum(listed.size for listed in staying if listed.folder == KEPT),
    }


def route_cuts(parts: dict[str, int], section: pa.Table) -> Routed:
    return stored_rows.to_parts(parts, section.drop_columns(["shown", "label"]))


def route_placements(compacted: Compacted) -> Routed:
    return compacted.placements, section_of(column(compacted.placements, "position"))


def in_order(placement_tables: Iterable[pa.Table]) -> pa.Table:
    """As the outcome of a section in which every row is published."""
    placements = joined(placement_tables).sort_by("position")
    return with_columns(placements, **dict.fromkeys(VERDICT, pa.nulls(len(placements), pa.string())))


def count_cuts(section: pa.Table) -> int:
    return int(is_first(section).sum())


def part_of(compacted: Compacted) -> CatalogPart:
    return compacted.part


def remains_of(compacted: Compacted) -> Remains:
    return Remains(
        [listed for listed, _ in compacted.part.shards],
        compacted.kept_rows,
        compacted.unfinished,
        compacted.unread,
    )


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
