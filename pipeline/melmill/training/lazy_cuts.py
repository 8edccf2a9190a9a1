"""A dataset as a lazy Lhotse `CutSet`, which reads features from wherever the dataset is now."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from lhotse import CutSet

import melmill.lhotse  # noqa: F401
from melmill.common import untrusted
from melmill.common.lhotse_internals import cut_from_dict
from melmill.dataset.keys import relocate
from melmill.dataset.versions import Version
from melmill.inputs.chunks import Item
from melmill.inputs.published import published_cuts
from melmill.lhotse.reader import DatasetPath


class LazyCuts:
    def __init__(
        self, version: Version, chosen: np.ndarray | None, count: int, allows_commands: bool
    ) -> None:
        self.version = version
        self.chosen = chosen
        self.count = count
        self.allows_commands = allows_commands
        # A run looks for this path, so as not to write to its own input.
        self.path = version.dataset / "cuts.jsonl.gz"

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        folders = {field: output.url for field, output in self.version.outputs.items()}
        for one in published_cuts(self.version, self.chosen):
            cut = Item(one.line, one.cut, one.text).exact()
            if not self.allows_commands and untrusted.may_run_code(one.text):
                cut = untrusted.without_commands(cut)
            relocate(cut, folders, DatasetPath)
            yield cut_from_dict(cut)


def lazy_cuts(version: Version, chosen: np.ndarray | None, count: int, allows_commands: bool) -> CutSet:
    return CutSet(LazyCuts(version, chosen, count, allows_commands))
