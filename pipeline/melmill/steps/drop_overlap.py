from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.common.tables import column, look_up, with_columns
from melmill.dataset import old_releases
from melmill.dataset.folder import Folder
from melmill.dataset.header import Header
from melmill.dataset.measures import published_hashes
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

    def drop(self, cuts: pa.Table, others: Iterable[pa.Table]) -> Iterator[tuple[int, str]]:
        for table in others:
            found = look_up(column(cuts, "audio_hash"), column(table, "audio_hash"))
            for row in np.flatnonzero(found >= 0).tolist():
                yield row, f"{table['dataset'][found[row]]} has the same audio, as {table['id'][found[row]]}"

    def other_cuts(self) -> list[Callable[[], Iterator[pa.Table]]]:
        return [partial(cuts_in, url) for url in self.datasets]


def cuts_in(url: str) -> Iterator[pa.Table]:
    for cuts in published_hashes(StoragePath(url)):
        if old_releases.lacks_measures(cuts).any():
            raise Refused(
                f"drop_overlap: {old_releases.UNMEASURED} in {url}. "
                "Run `melmill run` on that dataset once more, which adds them."
            )
        yield with_columns(cuts, dataset=pa.DictionaryArray.from_arrays(np.zeros(len(cuts), np.int8), [url]))


def output_at(dataset: str, rate: int) -> str:
    """Returns the folder of a dataset's first output that has hashed its audio at this rate."""
    outputs = Folder.published(dataset).outputs().values()
    place = next((one.place for one in outputs if one.published_header().sampling_rate == rate), None)
    if not place:
        raise Refused(f"drop_overlap: {dataset} has audio at another rate, so none of it would match")
    return place.url
