from dataclasses import dataclass

import numpy as np

from melmill.common.tables import combine_hashes
from melmill.steps.base import OrderingStep


@dataclass(frozen=True)
class Shuffle(OrderingStep):
    """Orders the cuts by a hash of the seed and the id, so that they keep their order when other cuts come or
    go.
    """

    name = "shuffle"

    seed: int = 0

    def keys(self, id_hashes: np.ndarray) -> np.ndarray:
        return combine_hashes(np.full(len(id_hashes), self.seed % 2**64, np.uint64), id_hashes, id_hashes)
