"""A Ray Dataset for the user's own cluster, as Ray Train takes it."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import ray.data

from melmill.engine.ray.blocks import from_block, to_block
from melmill.engine.ray.settings import adopt, driver_settings


def map_values(values: list[Any], function: Callable[[Any], dict[str, Any]]) -> ray.data.Dataset:
    """Returns a dataset with one block for each value, whose columns the function makes of it."""
    settings = driver_settings()

    def read_features(block: pa.Table) -> Iterator[dict[str, Any]]:
        adopt(settings)
        yield function(from_block(block))

    blocks = ray.data.from_blocks(list(map(to_block, values)))
    return blocks.map_batches(read_features, batch_size=None, batch_format="pyarrow")
