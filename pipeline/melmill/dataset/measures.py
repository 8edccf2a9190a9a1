"""The measures of audio: of some samples, of a stored row, and of a whole cut."""

import numpy as np
import pyarrow as pa

from melmill.common.tables import column, combine_hashes
from melmill.dataset.schema import CUT_STARTS, ROW_MEASURES, leads
from melmill_kernels.cpu.measure import Levels

# docs/steps.md defines these. The `level` of a cut follows from the `rms` of its rows.
MEASURES = ("level", "peak", "clipping", "silence", "bandwidth")
ROW_COLUMNS = (*CUT_STARTS, "num_frames", "audio_hash", *ROW_MEASURES)
LEAST_POWER = 1e-12


def of_samples(levels: Levels) -> dict[str, float]:
    return {
        "rms": levels.rms,
        "peak": levels.peak,
        "clipping": max(levels.clipped, levels.flat_tops),
        "silence": levels.quiet,
        "bandwidth": levels.top_frequency,
    }


def of_cuts(rows: pa.Table) -> pa.Table:
    """Returns the measures and the `audio_hash` of whole cuts, whose rows lie side by side."""
    first_frames = column(rows, "first_frame")
    starts = np.flatnonzero(first_frames == 0)
    frames = column(rows, "num_frames").astype(float)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values * frames, starts) / np.add.reduceat(frames, starts)

    return pa.table(
        {
            "level": 10 * np.log10(np.maximum(LEAST_POWER, mean(column(rows, "rms").astype(float) ** 2))),
            "peak": np.maximum.reduceat(column(rows, "peak"), starts),
            "clipping": mean(column(rows, "clipping")),
            "silence": mean(column(rows, "silence")),
            "bandwidth": np.maximum.reduceat(column(rows, "bandwidth"), starts),
            "audio_hash": np.add.reduceat(row_hashes(column(rows, "audio_hash"), first_frames), starts),
        }
    )


def of_loudest_channels(rows: pa.Table) -> pa.Table:
    """Returns what `of_cuts` does for an index. Of channels that stay together, the loudest counts."""
    measured = of_cuts(rows)
    is_leading = leads(rows)[column(rows, "first_frame") == 0]
    return measured.take(np.lexsort([-column(measured, "level"), np.cumsum(is_leading)])[is_leading])


def row_hashes(audio_hashes: np.ndarray, first_frames: np.ndarray) -> np.ndarray:
    """Returns each row's part of its cut's hash, which is the sum of those parts."""
    return combine_hashes(audio_hashes, first_frames)
