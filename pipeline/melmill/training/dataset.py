"""What `melmill.open` returns."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from melmill.common.errors import Refused
from melmill.common.storage import StoragePath
from melmill.common.validation import unknown
from melmill.dataset.folder import without_features
from melmill.dataset.frames import read_frames
from melmill.dataset.ids import IdIndex
from melmill.dataset.index import Index
from melmill.dataset.schema import TRAIN
from melmill.dataset.versions import Version, find_version

# From this many cuts on, each is looked up on disk, and the index is not held in memory.
MANY_CUTS = 2_000_000


class OpenOutput(NamedTuple):
    place: StoragePath
    index: Index | IdIndex  # type: ignore[assignment]


def open_outputs(version: Version, chosen: np.ndarray | None) -> dict[str | None, OpenOutput]:
    def index_of(output: StoragePath, files: StoragePath) -> Index | IdIndex:
        if chosen is None and (on_disk := IdIndex.open(version, output, MANY_CUTS)):
            return on_disk
        index = Index.load(version.files_of(output, files), "id", "id_hash")
        return index if chosen is None else index.take(chosen)

    outputs = version.outputs.items()
    return version.read(
        lambda files: {field: OpenOutput(one, index_of(one, files)) for field, one in outputs}
    )


class Dataset(Mapping[str, np.ndarray]):
    """A published dataset: a read-only mapping from each cut's id to its features, in the manifest's order.

    A `Dataset` is one version, whatever is published later. It can be forked and pickled.

    Args:
        dataset: Its folder or URL.
        version: A version's number or tag. By default, that is the latest version.
        split: The name of a split, or "all". A dataset that has splits gives no cuts to train on without one.
        allow_commands: Whether its cuts may load audio or arrays through the shell commands that they name.

    Example:
        >>> dataset = melmill.Dataset("fbank")
        >>> "cut-7" in dataset, dataset["cut-7"].dtype.name
        (True, 'float32')
    """

    def __init__(
        self,
        dataset: str | os.PathLike[str],
        *,
        version: int | str | None = None,
        split: str | None = None,
        allow_commands: bool = False,
    ) -> None:
        self._allows_commands = allow_commands
        self._place = StoragePath.typed(dataset)
        self._version = find_version(self._place, version)
        self._split = split
        self._chosen = None  # The numbers of the selected cuts, unless that is all of them.
        if split is not None:
            from melmill.scan.selection import in_split

            self._chosen = in_split(self._version, split)
        self._outputs = open_outputs(self._version, self._chosen)
        # `dataset[id]` gives the output with this key in `_outputs`. There is none in a dataset of fields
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
    def version(self) -> int:
        """The number of the version."""
        return self._version.number

    @property
    def splits(self) -> tuple[str, ...]:
        """The names of the version's splits. There are none unless the run has made or kept any."""
        return tuple(self._version.splits)

    def select(
        self,
        condition: str | Sequence[str] | None = None,
        *,
        hours: float | None = None,
        ids: Iterable[str] | None = None,
        seed: int = 0,
    ) -> "Dataset":
        """Returns a `Dataset` of some of the cuts, in their order. It copies no rows.

        Args:
            condition: A condition as `--filter` takes it, or several.
            hours: Takes random cuts among those that the other arguments leave, up to this much audio.
            ids: Takes only these cuts. An id that is not among this dataset's is refused.
            seed: The seed for `hours`. With one seed, a smaller selection lies within a larger one.

        Example:
            >>> list(melmill.open("fbank").select("duration > 0.5", ids=["cut-7"], hours=1))
            ['cut-7']
        """
        from melmill.scan import selection

        version, chosen = self._version, self._chosen
        if ids is not None:
            chosen = selection.by_ids(version, chosen, ids)
        if condition is not None:
            chosen = selection.by_condition(version, chosen, selection.filter_of(condition))
        if hours is not None:
            chosen = selection.by_hours(version, chosen, hours, seed)
        view = copy.copy(self)
        view._chosen = chosen
        view._outputs = open_outputs(version, chosen)
        return view

    def _require_split(self) -> None:
        if self.splits and self._split is None:
            usual = TRAIN if TRAIN in self.splits else self.splits[0]
            raise Refused(
                f"{self._place} has the splits {', '.join(self.splits)}. Choose one, as with "
                f'melmill.open(..., split="{usual}"), or pass split="all".'
            )

    def _examples(self, fields: Sequence[str]) -> Any:
        from melmill.training.examples import examples_of

        self._require_split()
        return examples_of(self._version, self._chosen, self._main, fields, self._allows_commands)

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
        return f"<melmill dataset of {len(self)} cuts at {self._place}, version {self.version}>"

    def read(
        self, cut_id: str, start: int = 0, stop: int | None = None, *, pad_to: int | None = None
    ) -> np.ndarray:
        """Returns some frames of a cut, as an array of `[frames, num_features]`.

        If the channels stay together, the array is `[channels, frames, num_features]`.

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

        self._require_split()
        return lazy_cuts(self._version, self._chosen, len(self), self._allows_commands)

    def to_torch(
        self,
        *,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        fields: Sequence[str] = (),
        even_ranks: bool | None = None,
        batch_seconds: float | None = None,
        crop_seconds: float | None = None,
    ) -> Any:
        """Returns a torch `IterableDataset`, whose items have `id`, `features`, `text` and the `fields`.

        Each pass over it is a new epoch, with another order and other crops. `set_epoch(n)` gives the next
        pass its number. torchdata's `StatefulDataLoader` can resume it in mid-epoch.

        Args:
            shuffle: Whether the cuts come in a random order.
            seed: The seed of that order, which must be the same on all ranks.
            rank: This process's rank. By default, `torch.distributed` tells it.
            world_size: The number of processes among which the cuts are divided.
            fields: The names of stored fields, labels or other fields of the cuts or their supervisions, or
                `audio`.
            even_ranks: Whether to repeat a few cuts, so that all ranks get the same number of items. By
                default, that is done only with `shuffle`.
            batch_seconds: Makes each item a padded batch of cuts of similar length, with at most this much
                audio, padding included. `NAME_lengths` has the frames of each array before padding.
            crop_seconds: Gives a random crop of each cut, which is the same stretch of time in every array.

        Example:
            >>> item = next(iter(melmill.open("fbank").to_torch(fields=["speaker"])))
            >>> sorted(item)
            ['features', 'id', 'speaker', 'text']
        """
        from melmill.training.ranks import Ranks
        from melmill.training.stream import Stream, StreamOptions

        even_ranks = shuffle if even_ranks is None else even_ranks
        options = StreamOptions(shuffle, seed, even_ranks, batch_seconds, crop_seconds)
        return Stream(self._examples(fields), options, Ranks(rank, world_size))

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

        return ray_dataset(self._examples(fields))


def open(
    dataset: str | os.PathLike[str],
    *,
    version: int | str | None = None,
    split: str | None = None,
    allow_commands: bool = False,
) -> Dataset:
    """Opens one version of a published dataset for reading.

    Args:
        dataset: Its folder or URL.
        version: A version's number or tag. By default, that is the latest version.
        split: The name of a split, or "all". A dataset that has splits gives no cuts to train on without one.
        allow_commands: Whether its cuts may load audio or arrays through the shell commands that they name.

    Example:
        >>> melmill.open("fbank")["cut-7"].shape[1]
        80
    """
    return Dataset(dataset, version=version, split=split, allow_commands=allow_commands)
