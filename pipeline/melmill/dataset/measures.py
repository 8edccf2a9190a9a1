"""What is known of each cut's audio, from the measures that its rows hold."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from melmill.common.storage import StoragePath
from melmill.common.tables import column, combine_hashes
from melmill.dataset import old_releases
from melmill.dataset.index import read_index, reading_published
from melmill.dataset.schema import AUDIO_STATS

NAMES = ("level", "peak", "clipping", "silence", "bandwidth")
ROW_COLUMNS = ("id", "first_frame", "num_frames", "audio_hash", *AUDIO_STATS)
LEAST_POWER = 1e-12
ROWS_AT_A_TIME = 250_000


def of_cuts(rows: pa.Table) -> pa.Table:
    """Returns the `id`, the `audio_hash` and the measures in `NAMES` of whole cuts, whose rows lie side by
    side.
    """
    first_frames = column(rows, "first_frame")
    starts = np.flatnonzero(first_frames == 0)
    frames = column(rows, "num_frames").astype(float)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values * frames, starts) / np.add.reduceat(frames, starts)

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
            "audio_hash": audio_hashes(rows),
        }
    )


def audio_hashes(rows: pa.Table) -> np.ndarray:
    """Returns one hash for each whole cut, which is 0 if any of its rows has none."""
    first_frames = column(rows, "first_frame")
    starts = np.flatnonzero(first_frames == 0)
    is_known = np.logical_and.reduceat(column(rows, "audio_hash") != 0, starts)
    return np.add.reduceat(combine_hashes(column(rows, "audio_hash"), first_frames), starts) * is_known


def published_hashes(dataset: StoragePath) -> Iterator[pa.Table]:
    """Yields the `id` and the `audio_hash` of a dataset's cuts, some at a time."""

    def of_whole_cuts(rows: pa.Table) -> pa.Table:
        ids = rows["id"].filter(column(rows, "first_frame") == 0)
        return pa.table({"id": ids, "audio_hash": audio_hashes(rows)})

    names = ["id", "first_frame", "audio_hash"]
    unfinished: list[pa.Table] = []  # The last cut that has been read may have more rows.
    with reading_published(dataset / "index.parquet") as file:
        for batch in old_releases.read_batches(file, names, ROWS_AT_A_TIME):
            rows = pa.concat_tables([*unfinished, batch])
            last = np.flatnonzero(column(rows, "first_frame") == 0)[-1]
            unfinished = [rows.slice(last)]
            yield from [of_whole_cuts(rows.slice(0, last))] if last else ()
    yield from map(of_whole_cuts, unfinished)


def published_measures(dataset: StoragePath) -> pa.Table:
    return of_cuts(read_index(dataset, ROW_COLUMNS)[1])
