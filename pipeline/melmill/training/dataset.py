"""What `melmill.open` returns."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from melmill.common.storage import StoragePath
from melmill.dataset.frames import read_frames
from melmill.dataset.ids import IdIndex
from melmill.dataset.index import Index

# From this many cuts on, each is looked up on disk, and the index is not held in memory.
MANY_CUTS = 2_000_000


class Dataset(Mapping[str, np.ndarray]):
    """The cuts that were published when it was opened, in the manifest's order. Safe to fork and pickle."""

    def __init__(self, dataset: str | os.PathLike[str], *, allow_commands: bool = False) -> None:
        self._allows_commands = allow_commands
        self._place = StoragePath.typed(dataset)
        self._index = IdIndex.open(self._place, MANY_CUTS) or Index.load(self._place, "id", "id_hash")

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
        return self._index.ids()

    def __contains__(self, cut_id: object) -> bool:
        return isinstance(cut_id, str) and bool(self._index.locate(cut_id))

    def __getitem__(self, cut_id: str) -> np.ndarray:
        return self.read(cut_id)

    def __repr__(self) -> str:
        return f"<melmill dataset of {len(self)} cuts at {self._place}>"

    def read(
        self, cut_id: str, start: int = 0, stop: int | None = None, *, pad_to: int | None = None
    ) -> np.ndarray:
        """Frames `start:stop` of a cut, padded to `pad_to` frames as the features' own model pads them."""
        addresses = self._index.locate(cut_id) if isinstance(cut_id, str) else []
        if not addresses:
            raise KeyError(cut_id)
        header = self._index.header
        if pad_to is None:
            return read_frames(self._place, header.layout, addresses, start, stop)
        return header.padding.pad(read_frames(self._place, header.layout, addresses), pad_to, start, stop)

    def cuts(self) -> Any:
        """A lazy Lhotse `CutSet`, whose features load from this copy of the dataset."""
        from melmill.training.lazy_cuts import lazy_cuts

        return lazy_cuts(self._place, len(self), self._allows_commands)

    def to_torch(
        self,
        *,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        fields: Sequence[str] = (),
        even_ranks: bool = True,
    ) -> Any:
        """Returns an `IterableDataset` of `id`, `features`, `text` and the `fields`.

        The cuts are divided among torch.distributed's ranks, unless `rank` and `world_size` say otherwise.
        With `even_ranks`, a few cuts are repeated so that all ranks get the same number.
        """
        from melmill.training.fields import read_table
        from melmill.training.ranks import Ranks
        from melmill.training.stream import Stream

        index = Index(*read_table(self._place, fields, self._allows_commands))
        return Stream(self._place, index, shuffle, seed, Ranks(rank, world_size), even_ranks)

    def to_ray(self, *, fields: Sequence[str] = ()) -> Any:
        """A Ray Dataset of `id`, `features`, `text` and the `fields`."""
        from melmill.training.ray_dataset import ray_dataset

        return ray_dataset(self._place, fields, self._allows_commands)


def open(dataset: str | os.PathLike[str], *, allow_commands: bool = False) -> Dataset:
    """Opens a published dataset for reading.

    Args:
        dataset: Its folder or URL.
        allow_commands: Whether its cuts may load audio or arrays through the shell commands that they name.

    Example:
        >>> melmill.open("fbank")["cut-7"].shape[1]
        80
    """
    return Dataset(dataset, allow_commands=allow_commands)
