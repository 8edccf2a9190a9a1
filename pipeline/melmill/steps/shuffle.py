from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from melmill.common.tables import column, combine_hashes
from melmill.steps.base import GroupStep


@dataclass(frozen=True)
class Shuffle(GroupStep):
    """Orders the cuts by a hash of the seed and the id, so they keep their order when others come or go."""

    name = "shuffle"
    sorts = True

    seed: int = 0

    def keys(self, cuts: pa.Table) -> np.ndarray:
        id_hashes = column(cuts, "id_hash")
        return combine_hashes(np.full(len(id_hashes), self.seed % 2**64, np.uint64), id_hashes, id_hashes)
