"""What `melmill.open` returns."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from melmill.common.storage import StoragePath
from melmill.common.validation import unknown
from melmill.dataset.folder import without_features
from melmill.dataset.frames import read_frames
from melmill.dataset.ids import IdIndex
from melmill.dataset.index import Index
from melmill.dataset.snapshots import INDEX_FILE, read_indexes

# From this many cuts on, each is looked up on disk, and the index is not held in memory.
MANY_CUTS = 2_000_000


class OpenOutput(NamedTuple):
    place: StoragePath
    index: Index | IdIndex  # type: ignore[assignment]


def open_output(place: StoragePath, index_name: str) -> OpenOutput:
    on_disk = IdIndex.open(place, MANY_CUTS) if index_name == INDEX_FILE else None
    return OpenOutput(place, on_disk or Index.load(place, "id", "id_hash", name=index_name))


class Dataset(Mapping[str, np.ndarray]):
    """A published dataset: a read-only mapping from each cut's id to its features, in the manifest's order.

    A `Dataset` shows the cuts that were published when it was opened. It can be forked and pickled.

    Args:
        dataset: Its folder or URL.
        allow_commands: Whether its cuts may load audio or arrays through the shell commands that they name.

    Example:
        >>> dataset = melmill.Dataset("fbank")
        >>> "cut-7" in dataset, dataset["cut-7"].dtype.name
        (True, 'float32')
    """

    def __init__(self, dataset: str | os.PathLike[str], *, allow_commands: bool = False) -> None:
        self._allows_commands = allow_commands
        self._place = StoragePath.typed(dataset)
        self._outputs = read_indexes(self._place, open_output)
        # These are the keys in `_outputs` of what `dataset[id]` gives. There is none in a dataset of fields
        # alone.
        self._main = [field for field, output in self._outputs.items() if output.place == self._place]

    @property
    def _output(self) -> OpenOutput:
        if not self._main:
            raise without_features(self._place, self.fields)
        return self._outputs[self._main[0]]

    @property
    def _index(self) -> Index | IdIndex:
        """Any output's index, as they all have the same cuts."""
        return next(iter(self._outputs.values())).index

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the fields that the dataset stores."""
        return tuple(filter(None, self._outputs))

    def field(self, name: str) -> "Dataset":
        """Returns a `Dataset` that gives a field in place of the main features.

        Args:
            name: One of `fields`.

        Example:
            >>> audio = melmill.open("tts").field("audio")
            >>> audio.read("cut-7", 0, 8000).shape, audio.sampling_rate
            ((8000, 1), 24000)
        """
        if name not in self.fields:
            raise unknown(
                "field", name, self.fields, "" if self.fields else f"{self._place} stores no fields"
            )
        view = copy.copy(self)
        view._main = [name]
        return view

    @property
    def sampling_rate(self) -> int:
        """The sampling rate of the audio that the frames were computed from."""
        return self._output.index.header.sampling_rate

    @property
    def num_features(self) -> int:
        """The number of values in a frame."""
        return self._output.index.header.num_features

    @property
    def frame_shift(self) -> float:
        """The seconds from one frame to the next. It is 0 if each cut has one vector."""
        return self._output.index.header.frame_shift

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
        """Returns some frames of a cut, as an array of `[frames, num_features]`.

        Args:
            cut_id: The cut. An unknown id raises `KeyError`.
            start: The first frame.
            stop: The frame after the last one. By default, that is the cut's end.
            pad_to: Pads the result to this many frames, as the features' own model does.

        Example:
            >>> melmill.open("fbank").read("cut-7", 10, 30, pad_to=50).shape
            (50, 80)
        """
        place, index = self._output
        addresses = index.locate(cut_id) if isinstance(cut_id, str) else []
        if not addresses:
            raise KeyError(cut_id)
        header = index.header
        if pad_to is None:
            return read_frames(place, header.layout, addresses, start, stop)
        return header.padding.pad(read_frames(place, header.layout, addresses), pad_to, start, stop)

    def cuts(self) -> Any:
        """Returns a lazy Lhotse `CutSet`, whose features load from this copy of the dataset.

        Example:
            >>> cut = next(iter(melmill.open("fbank").cuts()))
            >>> cut.load_features().shape == (cut.num_frames, 80)
            True
        """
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
        batch_seconds: float | None = None,
        crop_seconds: float | None = None,
    ) -> Any:
        """Returns a torch `IterableDataset`, whose items have `id`, `features`, `text` and the `fields`.

        Call its `set_epoch(n)` before each epoch, to get another order. torchdata's `StatefulDataLoader`
        can resume it in mid-epoch.

        Args:
            shuffle: Whether the cuts come in a random order.
            seed: The seed of that order, which must be the same on all ranks.
            rank: This process's rank. By default, `torch.distributed` tells it.
            world_size: The number of processes among which the cuts are divided.
            fields: The names of stored fields, labels or other fields of the cuts or their supervisions, or
                `audio`.
            even_ranks: Whether to repeat a few cuts, so that all ranks get the same number of items.
            batch_seconds: Makes each item a padded batch of cuts of similar length, with at most this much
                audio, padding included. `NAME_lengths` has the frames of each array before padding.
            crop_seconds: Gives a random crop of each cut, which is the same stretch of time in every array.

        Example:
            >>> item = next(iter(melmill.open("fbank").to_torch(fields=["speaker"])))
            >>> sorted(item)
            ['features', 'id', 'speaker', 'text']
        """
        from melmill.training.ranks import Ranks
        from melmill.training.selection import select
        from melmill.training.stream import Stream, StreamOptions

        selection = select(self._place, self._main, fields, self._allows_commands)
        options = StreamOptions(shuffle, seed, even_ranks, batch_seconds, crop_seconds)
        return Stream(selection, options, Ranks(rank, world_size))

    def to_ray(self, *, fields: Sequence[str] = ()) -> Any:
        """Returns a Ray Dataset, with the columns `id`, `features`, `text` and the `fields`.

        Args:
            fields: The names of stored fields, labels or other fields of the cuts or their supervisions, or
                `audio`.

        Example:
            >>> sorted(melmill.open("fbank").to_ray().take(1)[0])
            ['features', 'id', 'text']
        """
        from melmill.training.ray_dataset import ray_dataset
        from melmill.training.selection import select

        return ray_dataset(select(self._place, self._main, fields, self._allows_commands))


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
