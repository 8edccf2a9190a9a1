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

    def compares_audio(self, header: Header, own_rows_allow: bool) -> bool:
        others = {url: Header.from_mapping(Folder.published(url).info() or {}) for url in self.datasets}
        by_audio = own_rows_allow and all(
            column(published_measures(StoragePath(url)), "audio_hash").all() for url in others
        )
        for url, other in others.items():
            if other.sampling_rate != header.sampling_rate:
                raise Refused(f"drop_overlap: {url} has audio at another rate, so none of it would match")
            if not by_audio and (other.features["type"], other.layout) != (
                header.features["type"],
                header.layout,
            ):
                raise Refused(
                    f"drop_overlap: rows from melmill 0.1 match only equal features, and {url} has others"
                )
        return by_audio

    def drop(self, cuts: pa.Table, by_audio: bool) -> Iterator[tuple[int, str]]:
        key = "audio_hash" if by_audio else "checksum"
        for url in self.datasets:
            others = published_measures(StoragePath(url))
            found = look_up(column(cuts, key), column(others, key))
            for row in np.flatnonzero(found >= 0).tolist():
                yield row, f"{url} has the same audio, as {others['id'][found[row]]}"
