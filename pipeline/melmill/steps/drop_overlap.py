from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from melmill.dataset.folder import Folder
from melmill.dataset.measures import published_measures
from melmill.dataset.schema import Header
from melmill.errors import Refused
from melmill.steps.base import Flag, StoredStep
from melmill.storage import StoragePath
from melmill.tables import column, look_up


@dataclass(frozen=True)
class DropOverlap(StoredStep):
    name = "drop_overlap"
    flags = (
        Flag(
            "drop_overlap", "DATASET", "drop the cuts whose audio that dataset also holds", "datasets", True
        ),
    )

    datasets: tuple[str, ...] = ()

    def check(self) -> None:
        if not self.datasets:
            raise Refused("name a dataset")

    def resolved(self) -> "DropOverlap":
        return DropOverlap(tuple(Folder.published(dataset).place.url for dataset in self.datasets))

    def check_dataset(self, header: Header) -> None:
        for url in self.datasets:
            if Header.from_mapping(Folder.published(url).info() or {}).sampling_rate != header.sampling_rate:
                raise Refused(f"drop_overlap: {url} has audio at another rate, so none of it would match")
            if not column(published_measures(StoragePath(url)), "audio_hash").all():
                raise Refused(
                    f"drop_overlap: melmill 0.1 made {url}, and kept no hashes of its audio. "
                    "Run `melmill run` on that dataset once more, which adds them."
                )

    def drop(self, cuts: pa.Table) -> Iterator[tuple[int, str]]:
        for url in self.datasets:
            others = published_measures(StoragePath(url))
            found = look_up(column(cuts, "audio_hash"), column(others, "audio_hash"))
            for row in np.flatnonzero(found >= 0).tolist():
                yield row, f"{url} has the same audio, as {others['id'][found[row]]}"
