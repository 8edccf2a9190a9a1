from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from melmill.common.tables import column
from melmill.steps.base import GroupStep


@dataclass(frozen=True)
class DropDuplicates(GroupStep):
    name = "drop_duplicates"
    takes_one_value = False
    needs_measures = True
    judges_originals = True

    def keys(self, cuts: pa.Table) -> np.ndarray:
        return column(cuts, "audio_hash")

    def drop(self, cuts: pa.Table, others: pa.Table) -> Iterator[tuple[int, str]]:
        _, firsts, groups = np.unique(self.keys(cuts), return_index=True, return_inverse=True)
        for row in np.flatnonzero(firsts[groups] != np.arange(len(cuts))).tolist():
            yield row, f"it has the same audio as {cuts['id'][firsts[groups[row]]]}"
