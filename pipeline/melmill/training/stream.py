"""A dataset as a torch `IterableDataset`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from melmill.dataset.header import FEATURES
from melmill.training.ranks import Ranks
from melmill.training.selection import Selection


class Stream(IterableDataset):
    """Over all ranks and their workers, every cut comes in each epoch."""

    def __init__(
        self, selection: Selection, shuffle: bool, seed: int, ranks: Ranks, even_ranks: bool
    ) -> None:
        self._selection = selection
        self._shuffle = shuffle
        self._seed = seed
        self._ranks = ranks
        self._even_ranks = even_ranks
        # This is in shared memory, so that persistent workers see a new epoch.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()

    def set_epoch(self, epoch: int) -> None:
        self._epoch.fill_(epoch)

    def _places(self) -> range:
        """Returns this rank's places in the epoch's order. Those past its end wrap around."""
        rank, world_size = self._ranks.share()
        count = len(self._selection)
        return range(rank, count + (-count % world_size if self._even_ranks else 0), world_size)

    def __len__(self) -> int:
        return len(self._places())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        order = np.arange(len(self._selection))
        if self._shuffle:
            np.random.default_rng([self._seed, int(self._epoch)]).shuffle(order)
        places = self._places()
        if worker := get_worker_info():
            places = places[worker.id :: worker.num_workers]
        return (self._item(int(order[place % len(order)])) for place in places)

    def _item(self, cut: int) -> dict[str, Any]:
        item = self._selection.item(cut)
        return item | {FEATURES: torch.from_numpy(item[FEATURES])} if FEATURES in item else item
