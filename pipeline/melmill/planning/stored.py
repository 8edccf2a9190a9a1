"""The rows that a dataset already holds, as tables to join with the manifest's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from melmill.dataset import catalog
from melmill.dataset.catalog import UNREADABLE, CatalogPart, Listed
from melmill.dataset.folder import KEPT, Folder, run_number
from melmill.dataset.schema import AUDIO_STATS, ENTRY, INDEX, hash_id
from melmill.dataset.shard import seeds_of
from melmill.partitions import Executor, Handle, Many, Routed, count_partitions, runs_of
from melmill.planning.rows import TRAIT_COLUMNS, fingerprints_of, origins_of
from melmill.storage import StoragePath
from melmill.tables import column, joined, look_up, mixed, split

BYTES_PER_ROW = 10_000  # in a shard, if its cuts are short
# What a manifest's row learns from the stored one that it is paired with.
ADDRESS = (
    "part",
    "shard",
    "row_group",
    "row",
    "offset",
    "size",
    "num_frames",
    "checksum",
    *AUDIO_STATS,
    "audio_hash",
    "samples_hash",
    "seed",
    "in_kept",
    "stored_id_hash",
)


class Stored(NamedTuple):
    listings: list[list[Listed]]
    parts: list[Handle]  # of a `CatalogPart` for each listing

    @property
    def numbers(self) -> range:
        return range(len(self.parts))

    @property
    def bytes(self) -> int:
        return sum(listed.size for listing in self.listings for listed in listing)


def load(executor: Executor, dataset: StoragePath, listing: list[Listed], count: int | None = None) -> Stored:
    rows = sum(listed.size for listed in listing) // BYTES_PER_ROW
    listings = catalog.divide(listing, count or count_partitions(rows, executor.cpus))
    return Stored(listings, executor.map(partial(catalog.load_part, dataset), listings))


def with_new_shards(executor: Executor, folder: Folder, stored: Stored) -> Stored:
    known = {listed.name for listing in stored.listings for listed in listing}
    new = load(executor, folder.place, [one for one in catalog.list_shards(folder) if one.name not in known])
    return Stored(stored.listings + new.listings, stored.parts + new.parts)


def rows_of(number: int, part: CatalogPart) -> pa.Table:
    """Those that may be published. `age` orders them by when they were written, with those in kept/ first."""
    shards = [shard for _, shard in part.shards]
    entries = np.concatenate([np.empty(0, ENTRY), *(shard.entries for shard in shards)])
    owners = np.repeat(np.arange(len(shards)), [len(shard.entries) for shard in shards])
    names = [shard.name for shard in shards]
    in_kept = np.array([listed.folder == KEPT for listed, _ in part.shards], bool)
    ages = np.array([run_number(name) << 32 | int(name[-24:-16], 16) for name in names], np.uint64)
    ages[~in_kept] |= np.uint64(1 << 63)
    table = pa.table(
        {
            "fingerprint_high": entries["fingerprint"][:, 0],
            "fingerprint_low": entries["fingerprint"][:, 1],
            "content": entries["origin"]["content"],
            **dict(zip(TRAIT_COLUMNS, entries["origin"]["traits"].T)),
            # A row from melmill 0.1 has no mark until it has been compared with its audio, and measured.
            "change_mark": entries["change_mark"] * (entries["audio_hash"] != 0),
            "id_hash": entries["id"],
            "stored_id_hash": entries["id"],
            "first_frame": entries["first_frame"],
            "age": ages[owners],
            "part": np.full(len(entries), number, np.int32),
            "shard": pa.array(names, pa.string()).take(owners),
            "row_group": entries["row_group"],
            "row": entries["row"],
            "offset": entries["page"]["offset"],
            "size": entries["page"]["size"],
            "num_frames": entries["frames"],
            "checksum": entries["checksum"],
            "audio_hash": entries["audio_hash"],
            "samples_hash": entries["samples_hash"],
            "seed": seeds_of(entries),
            "in_kept": in_kept[owners],
            **dict(zip(AUDIO_STATS, entries["audio_stats"].T)),
        }
    )
    wrong = [~np.isin(shard.entries["page"]["offset"], listed.wrong_rows) for listed, shard in part.shards]
    return table if all(map(np.all, wrong)) else table.filter(np.concatenate(wrong))


def relabel(part: CatalogPart, change_tables: Iterable[pa.Table]) -> CatalogPart:
    """Gives the rows at some addresses a new `IDENTITY`, and new measures where `audio_hash` is not 0."""
    by_shard = group_by_shard(joined(change_tables))
    shards = []
    for listed, shard in part.shards:
        if (changes := by_shard.get(shard.name)) is not None:
            shard = replace(shard, entries=relabelled(shard.entries.copy(), changes))
        shards.append((listed, shard))
    return replace(part, shards=shards)


def relabelled(entries: np.ndarray, changes: pa.Table) -> np.ndarray:
    rows = entries["page"]["offset"].searchsorted(column(changes, "offset"))
    entries["fingerprint"][rows] = fingerprints_of(changes)
    entries["origin"][rows] = origins_of(changes)
    entries["change_mark"][rows] = column(changes, "change_mark")
    if "audio_hash" in changes.column_names:
        is_measured = column(changes, "audio_hash") != 0
        measured = changes.filter(is_measured)
        rows = rows[is_measured]
        entries["audio_stats"][rows] = np.column_stack([column(measured, name) for name in AUDIO_STATS])
        entries["audio_hash"][rows] = column(measured, "audio_hash")
        entries["samples_hash"][rows] = column(measured, "samples_hash")
        entries["has_all_columns"][rows] = False  # The shard's own columns lack these, so it is rewritten.
    return entries


def address_keys(table: pa.Table) -> np.ndarray:
    """One for each stored row."""
    shards = table["shard"].combine_chunks().dictionary_encode()
    hashes = np.array(list(map(hash_id, shards.dictionary.to_pylist())), np.uint64)
    return mixed(hashes[shards.indices.to_numpy()], column(table, "offset"))


def is_among(rows: pa.Table, others: Iterable[pa.Table]) -> np.ndarray:
    """Whether each stored row is also in one of the other tables."""
    return look_up(address_keys(rows), address_keys(joined(others, INDEX))) >= 0


def group_by_shard(rows: pa.Table) -> dict[str, pa.Table]:
    shards = rows["shard"].combine_chunks().dictionary_encode()
    names = shards.dictionary.to_pylist()
    return dict(zip(names, split(rows, shards.indices.to_numpy(), len(names)))) if names else {}


def index_ranges(dataset: StoragePath, cpus: int) -> list[range]:
    """Runs of the published index's row groups, for tasks to read. None if there is no such index."""
    try:
        with (dataset / "index.parquet").random_access() as source:
            metadata = pq.read_metadata(source)
    except UNREADABLE:
        return []
    rows = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    return runs_of(rows, count_partitions(sum(rows), cpus))


def read_index_range(dataset: StoragePath, groups: range, columns: Sequence[str]) -> pa.Table:
    """No rows if they cannot be read: the run rebuilds the index."""
    try:
        with (dataset / "index.parquet").random_access() as source:
            file = pq.ParquetFile(source, page_checksum_verification=True)
            return file.read_row_groups(groups, list(columns), use_threads=False)
    except UNREADABLE:
        return INDEX.empty_table().select(columns)


def part_numbers(listings: list[list[Listed]]) -> dict[str, int]:
    return {listed.name: number for number, listing in enumerate(listings) for listed in listing}


def to_parts(parts: dict[str, int], rows: pa.Table) -> Routed:
    """By their shards. A row whose shard is in no part goes to the first."""
    shards = rows["shard"].combine_chunks().dictionary_encode()
    numbers = np.array([parts.get(name, 0) for name in shards.dictionary.to_pylist()], np.int64)
    return rows, numbers[shards.indices.to_numpy()]


def route_published(dataset: StoragePath, parts: dict[str, int], groups: range) -> Routed:
    return to_parts(
        parts, read_index_range(dataset, groups, ["shard", "offset", "size", "num_frames", "checksum"])
    )


def published_by_part(executor: Executor, dataset: StoragePath, listings: list[list[Listed]]) -> list[Many]:
    """The addresses of the rows that are published now."""
    route = partial(route_published, dataset, part_numbers(listings))
    return executor.exchange(route, len(listings), index_ranges(dataset, executor.cpus))
