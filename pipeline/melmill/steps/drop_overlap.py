from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.common.tables import column, look_up
from melmill.dataset import old_releases
from melmill.dataset.folder import Folder
from melmill.dataset.header import Header
from melmill.dataset.measures import published_measures
from melmill.steps.base import StoredStep


@dataclass(frozen=True)
class DropOverlap(StoredStep):
    name = "drop_overlap"

    datasets: tuple[str, ...] = ()

    def check(self) -> None:
        if not self.datasets:
            raise Refused("name a dataset")

    def resolved(self) -> "DropOverlap":
        return DropOverlap(tuple(Folder.published(dataset).place.url for dataset in self.datasets))

    def for_output(self, header: Header) -> "DropOverlap":
        return DropOverlap(tuple(output_at(url, header.sampling_rate) for url in self.datasets))

    def drop(self, cuts: pa.Table) -> Iterator[tuple[int, str]]:
        for url in self.datasets:
            others = published_measures(StoragePath(url))
            found = look_up(column(cuts, "audio_hash"), column(others, "audio_hash"))
            for row in np.flatnonzero(found >= 0).tolist():
                yield row, f"{url} has the same audio, as {others['id'][found[row]]}"


def output_at(dataset: str, rate: int) -> str:
    """Returns the folder of a dataset's first output that has hashed its audio at this rate."""
    outputs = Folder.published(dataset).outputs().values()
    place = next((one.place for one in outputs if one.published_header().sampling_rate == rate), None)
    if not place:
        raise Refused(f"drop_overlap: {dataset} has audio at another rate, so none of it would match")
    if old_releases.lacks_measures(published_measures(place)).any():
        raise Refused(
            f"drop_overlap: {old_releases.UNMEASURED} in {dataset}. "
            "Run `melmill run` on that dataset once more, which adds them."
        )
    return place.url
