"""A dataset as a torch `IterableDataset`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from melmill.common.storage import StoragePath
from melmill.dataset.frames import read_frames
from melmill.dataset.index import Index
from melmill.training.fields import load_fields
from melmill.training.ranks import Ranks


class Stream(IterableDataset):
    """Over all ranks and their workers, every cut comes in each epoch."""

    def __init__(
        self, place: StoragePath, index: Index, shuffle: bool, seed: int, ranks: Ranks, even_ranks: bool
    ) -> None:
        self._place = place
        self._index = index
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
        count = len(self._index)
        return range(rank, count + (-count % world_size if self._even_ranks else 0), world_size)

    def __len__(self) -> int:
        return len(self._places())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        order = np.arange(len(self._index))
        if self._shuffle:
            np.random.default_rng([self._seed, int(self._epoch)]).shuffle(order)
        places = self._places()
        if worker := get_worker_info():
            places = places[worker.id :: worker.num_workers]
        return (self._item(int(order[place % len(order)])) for place in places)

    def _item(self, cut: int) -> dict[str, Any]:
        index = self._index
        features = torch.from_numpy(read_frames(self._place, index.header.layout, index.addresses(cut)))
        fields = load_fields(index.value("fields", cut))
        return {"id": index.value("id", cut), "features": features, "text": index.value("text", cut)} | fields
