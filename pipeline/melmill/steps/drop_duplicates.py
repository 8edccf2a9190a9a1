from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from melmill.steps.base import Flag, StoredStep
from melmill.tables import column, look_up


@dataclass(frozen=True)
class DropDuplicates(StoredStep):
    name = "drop_duplicates"
    flags = (Flag("drop_duplicates", None, "of the cuts that have the same audio, keep the first"),)
    takes_one_value = False

    def drop(self, cuts: pa.Table) -> Iterator[tuple[int, str]]:
        keys = column(cuts, "audio_hash")
        last_to_first = np.argsort(column(cuts, "input_order"))[::-1]
        firsts = last_to_first[look_up(keys, keys[last_to_first])]
        for row in np.flatnonzero(firsts != np.arange(len(cuts))).tolist():
            yield row, f"it has the same audio as {cuts['id'][firsts[row]]}"
