"""What is known of each cut's audio, from the measures that its rows hold."""

import numpy as np
import pyarrow as pa

from melmill.common.storage import StoragePath
from melmill.common.tables import column, combine_hashes
from melmill.dataset import old_releases
from melmill.dataset.index import read_index
from melmill.dataset.schema import AUDIO_STATS

NAMES = ("level", "peak", "clipping", "silence", "bandwidth")
ROW_COLUMNS = ("id", "first_frame", "num_frames", "audio_hash", *AUDIO_STATS)
LEAST_POWER = 1e-12


def of_cuts(rows: pa.Table) -> pa.Table:
    """Returns the `id`, the `audio_hash` and the measures in `NAMES` of whole cuts, whose rows lie side by
    side.
    """
    first_frames = column(rows, "first_frame")
    starts = np.flatnonzero(first_frames == 0)
    frames = column(rows, "num_frames").astype(float)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values * frames, starts) / np.add.reduceat(frames, starts)

    def joined_hash(name: str) -> np.ndarray:
        """Returns one hash for each cut, which is 0 if any of its rows has none."""
        is_known = np.logical_and.reduceat(column(rows, name) != 0, starts)
        return np.add.reduceat(combine_hashes(column(rows, name), first_frames), starts) * is_known

    return pa.table(
        {
            "id": rows["id"].take(starts),
            "level": 10 * np.log10(np.maximum(LEAST_POWER, mean(column(rows, "rms").astype(float) ** 2))),
            "peak": np.maximum.reduceat(column(rows, "peak"), starts),
            "clipping": np.maximum(
                mean(old_releases.measure_of(rows, "flat_tops")), mean(column(rows, "clipped"))
            ),
            "silence": mean(old_releases.measure_of(rows, "quiet")),
            "bandwidth": np.maximum.reduceat(old_releases.measure_of(rows, "top_frequency"), starts),
            "audio_hash": joined_hash("audio_hash"),
        }
    )


def published_measures(dataset: StoragePath) -> pa.Table:
    return of_cuts(read_index(dataset, ROW_COLUMNS)[1])
