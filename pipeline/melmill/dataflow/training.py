"""A dataset as a Ray Dataset, for Ray Train."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data

from melmill.dataset.index import NUMBERS, read_frames, read_index
from melmill.dataset.rows import Address
from melmill.storage import Place, store_settings

BLOCK_VALUES = 16_000_000


def ray_dataset(place: Place) -> ray.data.Dataset:
    header, index = read_index(place, ["id", "text", "first_frame", "shard", *NUMBERS])
    starts = np.flatnonzero(index["first_frame"].to_numpy() == 0)
    values = np.cumsum(index["num_frames"].to_numpy(), dtype=np.int64)[starts] * header.num_features
    bounds = [*starts[np.diff(values // BLOCK_VALUES, prepend=-1) > 0], len(index)]
    index = index.set_column(index.column_names.index("shard"), "shard", index["shard"].cast(pa.string()))
    blocks = [index.take(np.arange(first, end)) for first, end in zip(bounds, bounds[1:])]
    settings = store_settings()

    def decode(block: pa.Table) -> Iterator[dict[str, Any]]:
        os.environ.update(settings)
        cuts: list[tuple[str, str, list[Address]]] = []
        for row in block.to_pylist():
            if row["first_frame"] == 0:
                cuts.append((row["id"], row["text"], []))
            cuts[-1][2].append(Address(row["shard"], *(row[name] for name in NUMBERS)))
        features = np.empty(len(cuts), object)
        for number, (_, _, addresses) in enumerate(cuts):
            features[number] = read_frames(place, header.layout, addresses)
        yield {"id": [cut[0] for cut in cuts], "features": features, "text": [cut[1] for cut in cuts]}

    return ray.data.from_blocks(blocks or [index]).map_batches(
        decode, batch_size=None, batch_format="pyarrow"
    )
