"""A dataset as a Ray Dataset, for Ray Train."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from melmill.common.storage import StoragePath
from melmill.common.tables import column, with_columns
from melmill.dataset.frames import read_frames
from melmill.dataset.rows import Address
from melmill.dataset.schema import Layout
from melmill.engine.ray.datasets import map_blocks
from melmill.training.fields import load_fields, read_table

BLOCK_VALUES = 16_000_000


def ray_dataset(dataset: StoragePath, fields: Sequence[str], allows_commands: bool) -> Any:
    header, table = read_table(dataset, fields, allows_commands)
    starts = np.flatnonzero(column(table, "first_frame") == 0)
    values = np.cumsum(column(table, "num_frames"), dtype=np.int64)[starts] * header.num_features
    bounds = [*starts[np.diff(values // BLOCK_VALUES, prepend=-1) > 0], len(table)]
    table = with_columns(table, shard=table["shard"].cast(pa.string()))
    blocks = [table.take(np.arange(first, end)) for first, end in zip(bounds, bounds[1:])]
    return map_blocks(blocks or [table], partial(read_block, dataset, header.layout))


def read_block(dataset: StoragePath, layout: Layout, block: pa.Table) -> dict[str, Any]:
    items: list[dict[str, Any]] = []
    addresses: list[list[Address]] = []
    for row in block.to_pylist():
        if row["first_frame"] == 0:
            items.append({"id": row["id"], "text": row["text"], **load_fields(row["fields"])})
            addresses.append([])
        addresses[-1].append(Address.of(row))
    columns = {name: [item[name] for item in items] for name in (items[0] if items else ("id", "text"))}
    columns["features"] = [read_frames(dataset, layout, own) for own in addresses]
    return {
        name: ragged(values) if any(isinstance(v, np.ndarray) for v in values) else values
        for name, values in columns.items()
    }


def ragged(arrays: list[Any]) -> np.ndarray:
    result = np.empty(len(arrays), object)
    for number, array in enumerate(arrays):
        result[number] = array
    return result
