r"""Moves rows between partitions with plain Ray tasks.

Each source task splits its rows into one table per partition. The driver tracks every such table, and keeps
those under 100 kB in its own memory, so they must be few and large. Where they would be too many, the rows
travel in two steps: first to a *band* of neighbouring partitions, and then to their own.

    sources     0 1 2   3 4 5      each splits its rows by band
                 \|/     \|/
    relays      A   B   A   B      one for each group of sources and each band
                 \   \ /   /
    partitions   0 1 2   3 4 5     band A, band B
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from melmill.common.tables import concatenated
from melmill.engine.partitions import Handle, Handles, Route

MOST_DIRECT_TABLES = 1024
# This runs tasks. It takes their name, their function, the number of results of each, and their arguments.
Submit = Callable[[str, Callable[..., Any], int, Sequence[Sequence[Handle]]], list[Any]]


def exchange(
    submit: Submit,
    name: str,
    select: Callable[..., pa.Table],
    route: Route,
    arguments: Sequence[Sequence[Handle]],
) -> list[Handles]:
    """Returns the tables of each new partition, in the order of their sources."""

    def send(name: str, select: Callable[..., pa.Table], route: Route, arguments: Sequence[Any]) -> list[Any]:
        """Returns the list of tables that each task made. Ray gives a task's only result as it is."""
        results = submit(name, partial(select_and_split, select, route), route.partitions, arguments)
        return results if route.partitions > 1 else [[result] for result in results]

    sources = len(arguments[0])
    if sources * route.partitions <= MOST_DIRECT_TABLES:
        return list(map(Handles, zip(*send(name, select, route, arguments))))
    band_size = math.ceil(math.sqrt(route.partitions))
    bands = math.ceil(route.partitions / band_size)
    to_band = Route(bands, lambda rows: route.destinations(rows) // band_size)
    within_band = Route(band_size, lambda rows: route.destinations(rows) % band_size)
    by_band = zip(*send(name, select, to_band, arguments))

    # A relay takes about as many rows as a source has.
    starts = range(0, sources, bands)
    groups = [Handles(tables[at : at + bands]) for tables in by_band for at in starts]
    relayed = send(f"{name}, relay", concatenated, within_band, [groups])
    partitions: list[Handles] = []
    for at in range(0, len(relayed), len(starts)):
        partitions += map(Handles, zip(*relayed[at : at + len(starts)]))
    return partitions[: route.partitions]


def select_and_split(select: Callable[..., pa.Table], route: Route, *arguments: Any) -> Any:
    tables = route.split(select(*arguments))
    return tables if len(tables) > 1 else tables[0]
