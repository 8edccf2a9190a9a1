r"""An exchange as Ray tasks. The driver owns every piece, and holds those under 100 kB in its own memory.

So pieces must be few and large. Where one from each source to each partition would be too many, rows travel
in two steps: first to a *band* of partitions, and then, with those of the neighbouring sources, to their own.

    sources     0 1 2   3 4 5      each splits its rows by band
                 \|/     \|/
    relays      A   B   A   B      one for each group of sources and each band
                 \   \ /   /
    partitions   0 1 2   3 4 5     band A, band B
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from melmill.partitions import Handle, Many, Routed
from melmill.tables import column, joined, split, with_columns

MOST_DIRECT_PIECES = 1024
PLACE = "place_in_band"
# Given a name, a function, its number of results and its arguments, gives those results of each task.
Submit = Callable[[str, Callable[..., Any], int, Sequence[Sequence[Handle]]], list[Any]]


def exchange(
    submit: Submit, name: str, route: Callable[..., Routed], count: int, arguments: Sequence[Sequence[Handle]]
) -> list[Many]:
    """Either way, a partition's rows are in the order of their sources."""
    sources = len(arguments[0])
    if sources * count <= MOST_DIRECT_PIECES:
        return transposed(submit(name, partial(route_and_split, route, count), count, arguments), count)
    band_size = math.ceil(math.sqrt(count))
    bands = math.ceil(count / band_size)
    to_bands = partial(route_and_split, partial(route_to_band, route, band_size), bands)
    by_band = transposed(submit(name, to_bands, bands, arguments), bands)

    # A relay takes about as many rows as a source has.
    starts = range(0, sources, bands)
    groups = [Many(pieces[at : at + bands]) for pieces in by_band for at in starts]
    relayed = submit(
        f"{name}, relay", partial(route_and_split, route_in_band, band_size), band_size, [groups]
    )
    partitions = []
    for at in range(0, len(relayed), len(starts)):
        partitions += transposed(relayed[at : at + len(starts)], band_size)
    return partitions[:count]


def transposed(results: list[Any], count: int) -> list[Many]:
    """Ray gives a task's only result as it is, and several as a list."""
    return [Many(own if count == 1 else own[number] for own in results) for number in range(count)]


def route_and_split(route: Callable[..., Routed], count: int, *arguments: Any) -> Any:
    pieces = split(*route(*arguments), count)
    return pieces if count > 1 else pieces[0]


def route_to_band(route: Callable[..., Routed], band_size: int, *arguments: Any) -> Routed:
    rows, partitions = route(*arguments)
    bands, places = divmod(partitions.astype("int32"), band_size)
    return with_columns(rows, **{PLACE: places}), bands


def route_in_band(pieces: Iterable[pa.Table]) -> Routed:
    rows = joined(pieces)
    return rows.drop_columns(PLACE), column(rows, PLACE)
