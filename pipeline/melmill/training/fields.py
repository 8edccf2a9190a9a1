"""Loads the fields that a cut has of its own, as opposed to those that its dataset stores."""

from typing import Any

import numpy as np

from melmill.common import cuts
from melmill.common.arrays import is_array
from melmill.dataset.padding import Padding
from melmill.training.arrays import Frames


def load_fields(encoded: bytes | None, as_frames: bool) -> dict[str, Any]:
    """Parses one value of the column `fields`.

    A custom array is loaded, as `cut.load_NAME()` would load it. With `as_frames`, one over time is given as
    `Frames`.
    """
    if encoded is None:
        return {}
    start, duration, fields = cuts.loads(encoded)
    for name, manifest in fields.items():
        if is_array(manifest):
            from melmill.lhotse.custom_arrays import load_array

            values = load_array(manifest, start, duration)
            fields[name] = frames_of(values, manifest) if as_frames and "array" in manifest else values
    return fields


def frames_of(values: np.ndarray, manifest: dict[str, Any]) -> Frames:
    values = np.moveaxis(values, manifest["temporal_dim"], 0)
    return Frames(len(values), manifest["frame_shift"], Padding(), lambda start, stop: values[start:stop])
