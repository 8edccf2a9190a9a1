"""`melmill compact`: copy live rows to new shards, publish, and only then delete. A kill costs nothing."""

import json
import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from melmill.commands.published import published_cuts
from melmill.dataflow.lazy import LazyRay
from melmill.dataset import rows, schema
from melmill.dataset.catalog import Catalog, Listed
from melmill.dataset.cmvn import sums_of
from melmill.dataset.folder import Folder
from melmill.dataset.lock import claim
from melmill.dataset.publish import Publication, detach
from melmill.dataset.schema import COLUMNS, METADATA, Header
from melmill.dataset.shard import Shard, ShardWriter, is_intact
from melmill.errors import Damaged, Refused
from melmill.planning.cuts import loads
from melmill.planning.manifest import ROW, Manifest, Packed, Scanned
from melmill.planning.plan import look_up, mixed
from melmill.planning.units import MAX_SHARD_ROWS
from melmill.progress import amount, counted
from melmill.storage import Place, store_settings
from melmill.workers.visibility import Landmarks

FEW_SHARDS = 8
BATCH = 10_000
HEAL = "Run `melmill verify`, then `melmill run`, and then compact."


@dataclass
class Merge:
    """What goes into one new shard: for each old one, its live entries and their cuts' present columns."""

    numbers: list[int] = field(default_factory=list)  # of the rows, in the manifest
    parts: list[tuple[str, np.ndarray, list[dict[str, Any]]]] = field(default_factory=list)


def compact(dataset: str, shard_hours: float = 2.0, address: str | None = None) -> dict[str, Any]:
    if not 0 < shard_hours <= 100:
        raise Refused("shard_hours must be above 0 and at most 100")
    folder = Folder.published(dataset)
    with claim(folder.place) as check, Manifest() as manifest, LazyRay(address) as ray:
        folder.sweep()
        info, before, catalog = folder.info() or {}, folder.shards(), Catalog.load(folder)
        placed = load_published(folder, catalog, manifest)
        # A run may have been killed between publishing its cuts and its dataset.json.
        used = [catalog.shards[number] for number in np.unique(catalog.shard_numbers()[placed])]
        header = header_of(folder.place / "shards" / used[0].name) if used else Header.from_mapping(info)
        run = folder.next_run()
        groups = group(catalog, manifest, placed, shard_hours * 3600 / header.frame_shift)
        merges = (describe_merge(shards, catalog, manifest, placed) for shards in groups)
        work = partial(rewrite, folder.place, header, run, store_settings())
        moved = placed.copy()
        for numbers, shard in ray.map(
            work, merges, FEW_SHARDS, Landmarks([folder.place / "dataset.json"]).check
        ):
            moved[numbers] = catalog.add(shard) + np.arange(len(numbers))

        final, placed = only_used(catalog, moved)
        publication = Publication(folder, header, manifest, final, placed)
        publication.commit({key: info[key] for key in ("run", "audio_root")}, check, with_rejects=False)
        kept = {shard.name for shard in final.shards}
        spare = folder.shards().keys() - kept - {shard.name for shard in used}
        waiting = {name for name in spare - catalog.unusable.keys() if folder.is_unpublished(name, info)}
        for name in folder.shards().keys() - kept - waiting:
            (folder.place / "shards" / name).delete()
        folder.mark_damaged(set())
        after, started = folder.shards(), datetime.now(UTC).isoformat(timespec="seconds")
        folder.save(f"runs/{run:06d}.json", {"run": run, "started": started, "outcome": "compacted"})
    sizes = {"bytes_before": sum(before.values()), "bytes": sum(after.values())}
    return {"shards_before": len(before), "shards": len(after), **sizes, "unpublished_shards": len(waiting)}


def require_intact(shard: Place) -> None:
    if not is_intact(shard):
        raise Damaged(f"{shard} is damaged. {HEAL}")


def header_of(shard: Place) -> Header:
    require_intact(shard)
    with shard.random_access() as file:
        return Header.from_mapping(json.loads(pq.read_metadata(file).metadata[METADATA]))


def load_published(folder: Folder, catalog: Catalog, manifest: Manifest) -> np.ndarray:
    """Fills the manifest from cuts.jsonl.gz, and gives each row's position in the catalog."""
    numbers = {shard.name: number for number, shard in enumerate(catalog.shards)}
    cuts, wanted = published_cuts(folder), [np.empty(0, np.uint64)]
    while batch := list(islice(cuts, BATCH)):
        texts, records, at = [detach(one.text) for one in batch], [], 0
        for one, text in zip(batch, texts):
            for address in one.addresses:
                if address.shard not in numbers:
                    raise Damaged(f"{folder.place / 'shards' / address.shard} is missing or damaged. {HEAL}")
                share = address.frames / sum(other.frames for other in one.addresses)
                id_hash, seconds = schema.hash_id(str(one.cut["id"])), share * one.cut["features"]["duration"]
                records.append((id_hash, seconds, at, len(text), numbers[address.shard], address.offset))
            at += len(text)
        block = np.zeros(len(records), ROW)
        block["id"], block["seconds"], block["at"], block["size"], shards, offsets = zip(*records)
        wanted.append(mixed(np.array(shards), np.array(offsets)))
        manifest.add(Scanned("", block, Packed.of(b"".join(texts)), 0))
    entries = catalog.entries
    placed = look_up(np.concatenate(wanted), mixed(catalog.shard_numbers(), entries["page"]["offset"]))
    if (placed < 0).any():
        raise Damaged(f"{folder.place / 'cuts.jsonl.gz'} names rows that its shards lack. {HEAL}")
    manifest.rows["first_frame"] = entries["first_frame"][placed]
    return placed


def group(
    catalog: Catalog, manifest: Manifest, placed: np.ndarray, limit: float
) -> list[list[tuple[Listed, np.ndarray]]]:
    """The shards to merge, each with the manifest rows that it holds. `limit` is in frames."""
    entries, owner = catalog.entries, np.full(len(catalog.entries), -1)
    owner[placed] = np.arange(len(placed))
    groups: list[list[tuple[Listed, np.ndarray]]] = []
    exact, frames, count = set(), 0, 0
    for shard in sorted(catalog.shards):
        owners = owner[shard.rows][owner[shard.rows] >= 0]
        own = entries[placed[owners]]
        size = int(own["frames"].sum())
        if len(own) == len(owner[shard.rows]) and (own["id"] == manifest.rows["id"][owners]).all():
            exact.add(shard.name)
        if not len(own) or (shard.name in exact and (size >= limit / 2 or len(own) >= MAX_SHARD_ROWS / 2)):
            continue
        if not groups or frames + size > limit or count + len(own) > MAX_SHARD_ROWS:
            groups.append([])
            frames = count = 0
        groups[-1].append((shard, owners))
        frames, count = frames + size, count + len(own)
    return [shards for shards in groups if len(shards) > 1 or shards[0][0].name not in exact]


def describe_merge(
    shards: list[tuple[Listed, np.ndarray]], catalog: Catalog, manifest: Manifest, placed: np.ndarray
) -> Merge:
    merge = Merge()
    for shard, owners in shards:
        cuts = map(loads, manifest.shown(manifest.rows[owners]))
        names = [{"id": str(cut["id"]), "recording_id": recording_id(cut)} for cut in cuts]
        merge.numbers += owners.tolist()
        merge.parts.append((shard.name, catalog.entries[placed[owners]], names))
    return merge


def recording_id(cut: dict[str, Any]) -> str | None:
    return schema.printable(cut["recording"]["id"]) if "recording" in cut else None


def rewrite(
    dataset: Place, header: Header, run: int, settings: dict[str, str], merge: Merge
) -> tuple[list[int], Shard]:
    os.environ.update(settings)
    sources, notes = [], {}
    for name, _, _ in merge.parts:
        require_intact(place := dataset / "shards" / name)  # a copy gets a new hash, which would hide damage
        with place.random_access() as source:
            file = pq.ParquetFile(source)
            notes = json.loads(file.metadata.metadata[METADATA])
            groups = [file.read_row_group(n, list(COLUMNS)).to_pylist() for n in range(file.num_row_groups)]
            sources.append((groups, notes["backend"]))
    notes["backend"] = "; ".join(sorted({one for _, backend in sources for one in backend.split("; ")}))
    with ShardWriter(dataset / "shards", f"{run:06d}c", header, notes) as writer:
        for (name, entries, names), (groups, _) in zip(merge.parts, sources):
            for entry, named, digits in zip(entries, names, schema.to_hex(entries["fingerprint"])):
                values = rows.read_stored(dataset, header.layout, rows.address_of(name, entry))
                row = groups[entry["row_group"]][entry["row"]] | named
                writer.add(
                    row | {"fingerprint": digits, "origin": entry["origin"].tobytes()},
                    values,
                    sums_of(values),
                )
        shard = writer.finish()
    assert shard
    return merge.numbers, shard


def only_used(catalog: Catalog, placed: np.ndarray) -> tuple[Catalog, np.ndarray]:
    """A catalog of the shards that hold `placed`, and their positions in it."""
    final, live = Catalog(), catalog.live(placed)
    positions = np.full(len(live), -1)
    for shard in catalog.shards:
        if live[shard.rows].any():
            entries = catalog.entries[shard.rows]
            positions[shard.rows] = final.add(Shard(shard.name, shard.size, entries, shard.sums)) + np.arange(
                len(entries)
            )
    return final, positions[placed]


def describe(result: dict[str, Any]) -> str:
    before = f"{counted(result['shards_before'], 'shard')}, {amount(result['bytes_before'])}"
    text = f"From {before} to {counted(result['shards'], 'shard')}, {amount(result['bytes'])}."
    if waiting := result["unpublished_shards"]:
        text += f" Kept {counted(waiting, 'shard')} of an unfinished run: finish it, then compact again."
    return text
