"""What one part of the catalog adds to a publication: its totals, and its sums for the mean and variance."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from melmill.dataset import rows
from melmill.dataset.catalog import CatalogPart, Listed
from melmill.dataset.folder import KEPT
from melmill.dataset.schema import Layout
from melmill.dataset.shard import Shard
from melmill.errors import Damaged
from melmill.partitions import Routed
from melmill.planning.outcomes import is_published
from melmill.planning.stored import group_by_shard
from melmill.storage import StoragePath
from melmill.tables import column, joined, with_columns


class Account(NamedTuple):
    sums: np.ndarray  # [2, dim], over the published frames
    frames: int = 0
    shards: int = 0
    bytes: int = 0
    superseded_bytes: int = 0
    stray_rows: int = 0  # In shards/, they are not published, or are under another id.
    damaged: tuple[str, ...] = ()

    def plus(self, other: "Account") -> "Account":
        return Account(*(mine + theirs for mine, theirs in zip(self, other)))  # type: ignore[operator]


def route_live(section: pa.Table, outcome: pa.Table) -> Routed:
    live = with_columns(outcome.select(["part", "shard", "offset"]), id_hash=section["id_hash"])
    live = live.filter(is_published(outcome))
    return live, column(live, "part")


def account(
    dataset: StoragePath, layout: Layout, part: CatalogPart, live_tables: Iterable[pa.Table]
) -> Account:
    live = group_by_shard(joined(live_tables))
    nothing = Account(np.zeros((2, layout.dim)))

    def read_entry(name: str, entry: np.void) -> np.ndarray:
        return rows.read_stored(dataset, layout, rows.address_of(name, entry))

    def of_shard(listed: Listed, shard: Shard) -> Account:
        if shard.name not in live:
            return superseded(listed, len(shard.entries))
        numbers = shard.entries["page"]["offset"].searchsorted(column(live[shard.name], "offset"))
        is_live = np.isin(np.arange(len(shard.entries)), numbers)
        exact_rows = int((shard.entries["id"][numbers] == column(live[shard.name], "id_hash")).sum())
        sizes = shard.entries["page"]["size"]
        spare = round(shard.size * sizes[~is_live].sum() / sizes.sum())
        try:
            sums = shard.sums_of(is_live, partial(read_entry, shard.name), layout.step)
        except Damaged:
            return nothing._replace(damaged=(shard.name,))
        return Account(
            sums, int(shard.entries["frames"][is_live].sum()), 1, shard.size, spare, len(is_live) - exact_rows
        )

    def superseded(listed: Listed, count: int = 0) -> Account:
        if listed.folder == KEPT:
            return nothing
        return nothing._replace(shards=1, bytes=listed.size, superseded_bytes=listed.size, stray_rows=count)

    total = nothing
    with ThreadPoolExecutor(16 if dataset.remote else 1) as pool:
        for one in *pool.map(lambda pair: of_shard(*pair), part.shards), *map(superseded, part.unusable):
            total = total.plus(one)
    return total
