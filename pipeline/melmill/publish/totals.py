"""Adds up the sizes of the shards, and the sums from which the mean and the variance follow."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from melmill.common.errors import Damaged
from melmill.common.storage import StoragePath
from melmill.common.tables import Tables, column, concatenated
from melmill.dataset import rows
from melmill.dataset.catalog import CatalogPartition, Listed
from melmill.dataset.folder import KEPT
from melmill.dataset.header import Header
from melmill.dataset.shard import Shard
from melmill.plan.stored import group_by_shard


class Totals(NamedTuple):
    sums: np.ndarray  # The sums are for the mean and the variance, as `[2, dim]`.
    summed_frames: int = 0
    frames: int = 0
    shards: int = 0
    bytes: int = 0
    superseded_bytes: int = 0
    stray_rows: int = 0  # These rows lie in shards/, and are unpublished or under another id.
    damaged: tuple[str, ...] = ()

    def plus(self, other: "Totals") -> "Totals":
        return Totals(*(mine + theirs for mine, theirs in zip(self, other)))  # type: ignore[operator]


def totals_of(
    place: StoragePath,
    header: Header,
    split: str | None,
    partition: CatalogPartition,
    published_tables: Tables,
) -> Totals:
    """The sums cover the published rows, or only those of one `split`."""
    layout = header.layout
    published = group_by_shard(concatenated(published_tables))
    nothing = Totals(np.zeros((2, layout.dim)))

    def read_entry(name: str, entry: np.void) -> np.ndarray:
        return rows.read_stored(place, layout, rows.address_of(name, entry))

    def of_shard(listed: Listed, shard: Shard) -> Totals:
        if (own := published.get(shard.name)) is None:
            return superseded(listed, len(shard.entries))
        numbers = shard.entries["page"]["offset"].searchsorted(column(own, "offset"))
        is_live = np.isin(np.arange(len(shard.entries)), numbers)
        strays = len(is_live) - int((shard.entries["id"][numbers] == column(own, "id_hash")).sum())
        sizes = shard.entries["page"]["size"]
        spare_bytes = round(shard.size * sizes[~is_live].sum() / sizes.sum())
        is_summed = is_live
        if split:
            is_summed = np.isin(np.arange(len(shard.entries)), numbers[column(own, "split") == split])
        try:
            read = partial(read_entry, shard.name)
            sums = nothing.sums if header.is_label else shard.sums_of(is_summed, read, layout.step)
        except Damaged:
            return nothing._replace(damaged=(shard.name,))
        summed_frames, frames = (
            int(shard.entries["frames"][chosen].sum()) for chosen in (is_summed, is_live)
        )
        return Totals(sums, summed_frames, frames, 1, shard.size, spare_bytes, strays)

    def superseded(listed: Listed, count: int = 0) -> Totals:
        if listed.folder == KEPT:
            return nothing
        return nothing._replace(shards=1, bytes=listed.size, superseded_bytes=listed.size, stray_rows=count)

    with ThreadPoolExecutor(16 if place.remote else 1) as pool:
        of_shards = pool.map(lambda pair: of_shard(*pair), partition.shards)
        return reduce(Totals.plus, [*of_shards, *map(superseded, partition.unusable)], nothing)
