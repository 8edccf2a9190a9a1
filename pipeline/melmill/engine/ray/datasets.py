"""A Ray Dataset for the user's own cluster, as Ray Train takes it."""

from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import ray.data

from melmill.engine.ray.settings import adopt, driver_settings


def map_blocks(blocks: list[pa.Table], function: Callable[[pa.Table], dict[str, Any]]) -> ray.data.Dataset:
    settings = driver_settings()

    def read_features(block: pa.Table) -> Iterator[dict[str, Any]]:
        adopt(settings)
        yield function(block)

    return ray.data.from_blocks(blocks).map_batches(read_features, batch_size=None, batch_format="pyarrow")
