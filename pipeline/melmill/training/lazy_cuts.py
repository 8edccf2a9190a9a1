"""A dataset as a lazy Lhotse `CutSet`, which reads features from wherever the dataset is now."""

from collections.abc import Iterator
from typing import Any

from lhotse import CutSet

import melmill.lhotse  # noqa: F401
from melmill.dataset.keys import storage_of
from melmill.inputs.base import Item
from melmill.lhotse.reader import DatasetPath
from melmill.lhotse_internals import cut_from_dict
from melmill.publishing.published import published_cuts
from melmill.storage import StoragePath


class LazyCuts:
    def __init__(self, dataset: StoragePath, count: int) -> None:
        self.dataset = dataset
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        path = DatasetPath(self.dataset.url)
        for one in published_cuts(self.dataset):
            cut = Item(one.line, one.cut, one.text).exact()
            storage_of(cut, one.field)["storage_path"] = path
            yield cut_from_dict(cut)


def lazy_cuts(dataset: StoragePath, count: int) -> CutSet:
    return CutSet(LazyCuts(dataset, count))
