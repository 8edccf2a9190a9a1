"""What one part of the catalog adds to a publication: its totals, and its sums for the mean and variance."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.dataset import rows
from melmill.dataset.catalog import CatalogPart, Listed
from melmill.dataset.cmvn import sums_of
from melmill.dataset.folder import KEPT, SHARDS
from melmill.dataset.schema import Layout
from melmill.dataset.shard import Shard
from melmill.errors import Damaged
from melmill.partitions import Routed
from melmill.planning.outcomes import is_published
from melmill.planning.stored import group_by_shard
from melmill.storage import StoragePath
from melmill.tables import column, joined


class Account(NamedTuple):
    sums: np.ndarray  # [2, dim], over the published frames
    frames: int = 0
    shards: int = 0
    bytes: int = 0
    superseded_bytes: int = 0
    damaged: tuple[str, ...] = ()

    def plus(self, other: "Account") -> "Account":
        return Account(*(mine + theirs for mine, theirs in zip(self, other)))  # type: ignore[operator]


def route_live(outcome: pa.Table) -> Routed:
    live = outcome.select(["part", "shard", "offset"]).filter(is_published(outcome))
    return live, column(live, "part")


def account(
    dataset: StoragePath, layout: Layout, part: CatalogPart, live_tables: Iterable[pa.Table]
) -> Account:
    live = group_by_shard(joined(live_tables))
    nothing = Account(np.zeros((2, layout.dim)))

    def of_shard(listed: Listed, shard: Shard) -> Account:
        if shard.name not in live:
            return superseded(listed)
        if listed.folder == KEPT:  # its audio is back, or is trusted
            (dataset / SHARDS / shard.name).write((dataset / KEPT / shard.name).read())
        is_live = np.isin(shard.entries["page"]["offset"], column(live[shard.name], "offset"))
        sizes = shard.entries["page"]["size"]
        spare = round(shard.size * sizes[~is_live].sum() / sizes.sum())
        try:
            sums = live_sums(dataset, layout, shard, is_live)
        except Damaged:
            return nothing._replace(damaged=(shard.name,))
        return Account(sums, int(shard.entries["frames"][is_live].sum()), 1, shard.size, spare)

    def superseded(listed: Listed) -> Account:
        is_counted = listed.folder == SHARDS
        return (
            nothing._replace(shards=1, bytes=listed.size, superseded_bytes=listed.size)
            if is_counted
            else nothing
        )

    total = nothing
    with ThreadPoolExecutor(16 if dataset.remote else 1) as pool:
        for one in *pool.map(lambda pair: of_shard(*pair), part.shards), *map(superseded, part.unusable):
            total = total.plus(one)
    return total


def live_sums(dataset: StoragePath, layout: Layout, shard: Shard, is_live: np.ndarray) -> np.ndarray:
    """Reads a shard's superseded rows to subtract them or, if they are fewer, its live rows to add them."""
    frames = shard.entries["frames"]
    subtracts = frames[~is_live].sum() < frames[is_live].sum()
    total = np.zeros((2, layout.dim))
    for entry in shard.entries[~is_live if subtracts else is_live]:
        total += sums_of(rows.read_stored(dataset, layout, rows.address_of(shard.name, entry)))
    total *= [[layout.step], [layout.step**2]]
    return shard.sums - total if subtracts else total
