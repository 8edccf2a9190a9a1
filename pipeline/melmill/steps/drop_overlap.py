from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from melmill.common.errors import Refused
from melmill.common.tables import column, is_set, look_up
from melmill.dataset.folder import Folder
from melmill.steps.base import GroupStep


@dataclass(frozen=True)
class DropOverlap(GroupStep):
    name = "drop_overlap"
    needs_measures = True
    sees_channels = True
    judges_originals = True

    datasets: tuple[str, ...] = ()

    def check(self) -> None:
        if not self.datasets:
            raise Refused("name a dataset")

    def resolved(self) -> "DropOverlap":
        return DropOverlap(tuple(Folder.published(dataset).place.url for dataset in self.datasets))

    @property
    def other_datasets(self) -> tuple[str, ...]:
        return self.datasets

    def keys(self, cuts: pa.Table) -> np.ndarray:
        return column(cuts, "audio_hash")

    def drop(self, cuts: pa.Table, others: pa.Table) -> Iterator[tuple[int, str]]:
        found = look_up(self.keys(cuts), self.keys(others))
        # Any two silent channels of one length are equal, whatever their cuts' other channels have.
        is_silent_channel = is_set(cuts, "channel_index") & (column(cuts, "peak") == 0)
        for row in np.flatnonzero((found >= 0) & ~is_silent_channel).tolist():
            yield row, f"{others['dataset'][found[row]]} has the same audio, as {others['id'][found[row]]}"
