"""A dataset as a torch `IterableDataset`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from melmill.dataset.index import Index, read_frames
from melmill.storage import StoragePath
from melmill.training.fields import load_fields, read_table


class Stream(IterableDataset):
    """Over all ranks and their workers, each cut comes once per epoch."""

    def __init__(
        self,
        place: StoragePath,
        shuffle: bool,
        seed: int,
        rank: int | None,
        world_size: int | None,
        fields: Sequence[str],
    ) -> None:
        grouped = distributed.is_available() and distributed.is_initialized()
        self._rank = (distributed.get_rank() if grouped else 0) if rank is None else rank
        self._ranks = (distributed.get_world_size() if grouped else 1) if world_size is None else world_size
        if not 0 <= self._rank < self._ranks:
            raise ValueError(f"rank {self._rank} is outside a world of size {self._ranks}")
        self._place = place
        self._shuffle = shuffle
        self._seed = seed
        self._index = Index(*read_table(place, fields))
        # Shared, so that persistent workers see a new epoch.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()

    def set_epoch(self, epoch: int) -> None:
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        return len(range(self._rank, len(self._index), self._ranks))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        index = self._index
        order = np.arange(len(index))
        if self._shuffle:
            np.random.default_rng([self._seed, int(self._epoch)]).shuffle(order)
        order = order[self._rank :: self._ranks]
        if worker := get_worker_info():
            order = order[worker.id :: worker.num_workers]
        for cut in map(int, order):
            features = torch.from_numpy(read_frames(self._place, index.header.layout, index.addresses(cut)))
            fields = load_fields(index.value("fields", cut))
            yield {
                "id": index.value("id", cut),
                "features": features,
                "text": index.value("text", cut),
                **fields,
            }
