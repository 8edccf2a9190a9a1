"""What `melmill.open` returns."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from melmill.dataset.index import Index, read_frames
from melmill.storage import Place


class Dataset(Mapping[str, np.ndarray]):
    """The cuts that were published when it was opened, in the manifest's order. Safe to fork and pickle."""

    def __init__(self, dataset: str | os.PathLike[str]) -> None:
        self._place = Place.of(dataset)
        self._index = Index.load(self._place, "id", "id_hash")

    @property
    def num_features(self) -> int:
        return self._index.header.num_features

    @property
    def frame_shift(self) -> float:
        """In seconds."""
        return self._index.header.frame_shift

    def __len__(self) -> int:
        return len(self._index)

    def __iter__(self) -> Iterator[str]:
        return (self._index.value("id", cut) for cut in range(len(self)))

    def __contains__(self, cut_id: object) -> bool:
        return isinstance(cut_id, str) and self._index.find(cut_id) is not None

    def __getitem__(self, cut_id: str) -> np.ndarray:
        return self.read(cut_id)

    def __repr__(self) -> str:
        return f"<melmill dataset of {len(self)} cuts at {self._place}>"

    def read(self, cut_id: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Frames `start:stop` of a cut. Little else of a long cut is decoded."""
        cut = self._index.find(cut_id) if isinstance(cut_id, str) else None
        if cut is None:
            raise KeyError(cut_id)
        return read_frames(self._place, self._index.header.layout, self._index.addresses(cut), start, stop)

    def to_torch(
        self, *, shuffle: bool = True, seed: int = 0, rank: int | None = None, world_size: int | None = None
    ) -> Any:
        """An `IterableDataset` of `id`, `features` and `text`. Ranks default to torch.distributed's."""
        from melmill.dataset.streaming import Stream

        return Stream(self._place, shuffle, seed, rank, world_size)

    def to_ray(self) -> Any:
        """A Ray Dataset of `id`, `features` and `text`."""
        from melmill.dataflow.training import ray_dataset

        return ray_dataset(self._place)
