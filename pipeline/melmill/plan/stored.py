"""The rows that an output's shards hold, as tables to join with the planned rows."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melmill.common.storage import StoragePath
from melmill.common.tables import Tables, column, combine_hashes, concatenated, look_up, split, with_columns
from melmill.dataset import catalog
from melmill.dataset.catalog import UNREADABLE, CatalogPartition, Listed
from melmill.dataset.folder import KEPT, SHARDS, run_number
from melmill.dataset.header import Header
from melmill.dataset.schema import ENTRY, INDEX, PART_HASHES, ROW_MEASURES, hash_ids
from melmill.dataset.shard import read_notes
from melmill.engine.partitions import Executor, Handle, Route, by_number, count_partitions
from melmill.plan.outputs import Output
from melmill.plan.rows import FINGERPRINT, KEYS, fingerprints_of, origins_of

BYTES_PER_ROW = 10_000  # A short cut takes about this much of a shard.
LOCATION = ("catalog_partition", "shard", "offset")


class Stored(NamedTuple):
    listings: list[list[Listed]]
    partitions: list[Handle]  # Each listing has a `CatalogPartition`.
    new_partitions: int = 0  # This many of the last partitions hold what the present run has stored.

    @property
    def shards(self) -> list[Listed]:
        return list(chain.from_iterable(self.listings))

    @property
    def route(self) -> Route:
        """A route that sends each row with an address to the partition that has its shard."""
        return by_number("catalog_partition", len(self.partitions))


def load_stored(
    executor: Executor, place: StoragePath, listing: list[Listed], count: int = 0, first_number: int = 0
) -> Stored:
    """Loads what the shards hold into `count` partitions, or into as many as suit their size."""
    rows = sum(listed.size for listed in listing) // BYTES_PER_ROW
    listings = catalog.divide(listing, count or count_partitions(rows, executor.cpus))
    numbers = range(first_number, first_number + len(listings))
    return Stored(listings, executor.map(partial(catalog.load_partition, place), listings, numbers))


def stored_rows(partition: CatalogPartition) -> pa.Table:
    """Returns each usable row's `IDENTITY` and `ADDRESS`. Its `age` is larger the later it was written."""
    shards = [shard for _, shard in partition.shards]
    entries = np.concatenate([np.empty(0, ENTRY), *(shard.entries for shard in shards)])
    owners = np.repeat(np.arange(len(shards)), [len(shard.entries) for shard in shards])
    names = [shard.name for shard in shards]
    in_kept = np.array([listed.folder == KEPT for listed, _ in partition.shards], bool)
    ages = np.array([run_number(name) << 32 | int(name[-24:-16], 16) for name in names], np.uint64)
    ages[~in_kept] |= np.uint64(1 << 63)  # Any row in shards/ counts as later than those in kept/.
    table = pa.table(
        {
            **dict(zip(FINGERPRINT, entries["fingerprint"].T)),
            "content": entries["origin"]["content"],
            **dict(zip(PART_HASHES, entries["origin"]["hashes"].T)),
            "id_hash": entries["id"],
            "stored_id_hash": entries["id"],
            "stored_recording_hash": entries["recording_hash"],
            **{name: entries[name] for name in ("change_mark", "seed", *KEYS)},
            "age": ages[owners],
            "catalog_partition": np.full(len(entries), partition.number, np.int32),
            "shard": pa.array(names, pa.string()).take(owners),
            "in_kept": in_kept[owners],
            **{name: entries["page"][name] for name in ("offset", "size")},
            **{name: entries[name] for name in ("first_frame", "row_group", "row", "checksum")},
            **{name: entries[name] for name in ("audio_hash", "samples_hash")},
            "num_frames": entries["frames"],
            **dict(zip(ROW_MEASURES, entries["measures"].T)),
        }
    )
    is_right = [~np.isin(shard.entries["page"]["offset"], one.wrong_rows) for one, shard in partition.shards]
    return table if all(map(np.all, is_right)) else table.filter(np.concatenate(is_right))


def marking_published(partition: CatalogPartition, published: Tables) -> pa.Table:
    """Returns the stored rows with the column `is_published`."""
    rows = stored_rows(partition)
    return with_columns(rows, is_published=is_among(rows, published))


def oldest_first(tables: Tables) -> pa.Table:
    return concatenated(tables).sort_by("age")


def of_definition(output: Output, rows: pa.Table) -> pa.Table:
    """Returns the stored rows that this output's definition gave, as the headers of their shards tell."""

    def fits(shard: dict[str, Any]) -> bool:
        try:
            notes = read_notes(output.place / (KEPT if shard["in_kept"] else SHARDS) / shard["shard"])
            header = Header.from_mapping(notes)
        except UNREADABLE:
            return False  # The rows of a shard that cannot be read are computed again.
        return not output.differences(header) and header.revision == output.header.revision

    shards = [own.select(["shard", "in_kept"])[:1].to_pylist()[0] for own in group_by_shard(rows).values()]
    with ThreadPoolExecutor(16) as pool:
        fitting = [shard["shard"] for shard, fit in zip(shards, pool.map(fits, shards)) if fit]
    return rows.filter(pc.is_in(rows["shard"], pa.array(fitting, pa.string())))


def amend(partition: CatalogPartition, change_tables: Tables) -> CatalogPartition:
    """Gives the rows at some addresses new keys or a new `IDENTITY`, and any measures that come with that."""
    by_shard = group_by_shard(concatenated(change_tables))
    shards = []
    for listed, shard in partition.shards:
        if (changes := by_shard.get(shard.name)) is not None:
            shard = replace(shard, entries=amended(shard.entries.copy(), changes))
        shards.append((listed, shard))
    return replace(partition, shards=shards)


def amended(entries: np.ndarray, changes: pa.Table) -> np.ndarray:
    rows = entries["page"]["offset"].searchsorted(column(changes, "offset"))
    for name in {"change_mark", *KEYS} & set(changes.column_names):
        entries[name][rows] = column(changes, name)
    if "content" in changes.column_names:
        entries["fingerprint"][rows] = fingerprints_of(changes)
        entries["origin"][rows] = origins_of(changes)
    if "audio_hash" in changes.column_names:
        is_measured = column(changes, "audio_hash") != 0
        measured = changes.filter(is_measured)
        rows = rows[is_measured]
        entries["measures"][rows] = np.column_stack([column(measured, name) for name in ROW_MEASURES])
        entries["audio_hash"][rows] = column(measured, "audio_hash")
        entries["samples_hash"][rows] = column(measured, "samples_hash")
        entries["has_present_columns"][rows] = False  # The shard's own columns lack these.
    entries["change_mark"] *= entries["audio_hash"] != 0  # A row without a hash must yet be compared.
    return entries


def address_keys(table: pa.Table) -> np.ndarray:
    """Returns a 64-bit key for each row, from its shard and its offset."""
    return combine_hashes(hash_ids(table["shard"]), column(table, "offset"))


def is_among(rows: pa.Table, others: Tables) -> np.ndarray:
    """Returns whether each stored row is also in one of the other tables."""
    return look_up(address_keys(rows), address_keys(concatenated(others, INDEX))) >= 0


def group_by_shard(rows: pa.Table) -> dict[str, pa.Table]:
    shards = rows["shard"].combine_chunks().dictionary_encode()
    names = shards.dictionary.to_pylist()
    return dict(zip(names, split(rows, shards.indices.to_numpy(), len(names)))) if names else {}
