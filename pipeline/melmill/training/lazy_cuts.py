"""A dataset as a lazy Lhotse `CutSet`, which reads features from wherever the dataset is now."""

from collections.abc import Iterator
from typing import Any

from lhotse import CutSet

import melmill.lhotse  # noqa: F401
from melmill.common import untrusted
from melmill.common.lhotse_internals import cut_from_dict
from melmill.common.storage import StoragePath
from melmill.dataset.folder import Folder
from melmill.dataset.keys import relocate
from melmill.inputs.chunks import Item
from melmill.inputs.published import published_cuts
from melmill.lhotse.reader import DatasetPath


class LazyCuts:
    def __init__(self, dataset: StoragePath, count: int, allows_commands: bool) -> None:
        self.allows_commands = allows_commands
        self.dataset = dataset
        self.path = dataset / "cuts.jsonl.gz"  # A run looks for this, so as not to overwrite its input.
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        folders = {field: output.place.url for field, output in Folder(self.dataset).outputs().items()}
        for one in published_cuts(self.dataset):
            cut = Item(one.line, one.cut, one.text).exact()
            if not self.allows_commands and untrusted.may_run_code(one.text):
                cut = untrusted.without_commands(cut)
            relocate(cut, folders, DatasetPath)
            yield cut_from_dict(cut)


def lazy_cuts(dataset: StoragePath, count: int, allows_commands: bool) -> CutSet:
    return CutSet(LazyCuts(dataset, count, allows_commands))
