"""A dataset as a Ray Dataset, for Ray Train."""

from itertools import pairwise
from typing import Any

import numpy as np

from melmill.common.tables import column
from melmill.engine.ray.datasets import map_values
from melmill.training.examples import Examples
from melmill.training.original_audio import OriginalAudio

BLOCK_VALUES = 16_000_000


def ray_dataset(examples: Examples) -> Any:
    values = np.zeros(len(examples), np.int64)  # So many values come before each cut.
    for output in examples.outputs.values():
        if isinstance(output, OriginalAudio):
            seconds = np.cumsum(np.append(0, column(examples.cuts, "duration")))[:-1]
            values += (seconds * output.rate).astype(np.int64)
        else:
            frames = np.cumsum(np.append(0, output.rows.numbers["num_frames"]), dtype=np.int64)
            values += frames[output.rows.bounds[:-1]] * output.rows.header.num_features
    bounds = [0, *np.flatnonzero(np.diff(values // BLOCK_VALUES)) + 1, len(examples)]
    return map_values([examples.take(np.arange(first, end)) for first, end in pairwise(bounds)], read_block)


def read_block(examples: Examples) -> dict[str, Any]:
    items = [examples.example(cut, as_frames=False) for cut in range(len(examples))]
    names = items[0] if items else ("id", "text", *examples.outputs)
    columns = {name: [item[name] for item in items] for name in names}
    return {
        name: ragged(values) if any(isinstance(v, np.ndarray) for v in values) else values
        for name, values in columns.items()
    }


def ragged(arrays: list[Any]) -> np.ndarray:
    result = np.empty(len(arrays), object)
    for number, array in enumerate(arrays):
        result[number] = array
    return result
