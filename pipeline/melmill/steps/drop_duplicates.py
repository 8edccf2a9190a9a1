from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from melmill.common.tables import column, look_up
from melmill.steps.base import StoredStep


@dataclass(frozen=True)
class DropDuplicates(StoredStep):
    name = "drop_duplicates"
    takes_one_value = False

    def drop(self, cuts: pa.Table, others: Iterable[pa.Table]) -> Iterator[tuple[int, str]]:
        keys = column(cuts, "audio_hash")
        last_to_first = np.argsort(column(cuts, "input_order"))[::-1]
        firsts = last_to_first[look_up(keys, keys[last_to_first])]
        for row in np.flatnonzero(firsts != np.arange(len(cuts))).tolist():
            yield row, f"it has the same audio as {cuts['id'][firsts[row]]}"
