"""A dataset as a torch `IterableDataset`."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
import xxhash
from torch.utils.data import IterableDataset, get_worker_info

from melmill.common.tables import column
from melmill.dataset.header import FEATURES
from melmill.training import batches, crops
from melmill.training.arrays import Frames
from melmill.training.batches import Batches
from melmill.training.collation import collate, padded_item
from melmill.training.crops import Crop
from melmill.training.ranks import Ranks
from melmill.training.read_ahead import read_ahead
from melmill.training.selection import Selection
from melmill.training.sharing import Shared

IDS_AT_A_TIME = 50_000


@dataclass(frozen=True)
class StreamOptions:
    """These are the arguments of `Dataset.to_torch`."""

    shuffle: bool
    seed: int
    even_ranks: bool
    batch_seconds: float | None
    crop_seconds: float | None

    def __post_init__(self) -> None:
        for name in "batch_seconds", "crop_seconds":
            if (seconds := getattr(self, name)) is not None and not 0 < seconds < math.inf:
                raise ValueError(f"{name} must be above 0, not {seconds}")


class Stream(IterableDataset):
    """Over all ranks and their workers, every cut comes in each epoch."""

    def __init__(self, selection: Selection, options: StreamOptions, ranks: Ranks) -> None:
        self._selection = Shared(selection)
        self._options = options
        self._ranks = ranks
        # This is in shared memory, so that persistent workers see a new epoch.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()

    def set_epoch(self, epoch: int) -> None:
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        epoch = self._new_epoch()
        is_batched = self._options.batch_seconds is not None
        return len(epoch.places(epoch.batches.total if is_batched else len(epoch.selection)))

    def __iter__(self) -> "Epoch":
        return self._new_epoch()

    def _new_epoch(self) -> "Epoch":
        return Epoch(self._selection.value, self._options, self._ranks, int(self._epoch))


class Epoch(Iterator[dict[str, Any]]):
    """One loader worker's part of an epoch. torchdata's `StatefulDataLoader` saves and loads its state."""

    def __init__(self, selection: Selection, options: StreamOptions, ranks: Ranks, number: int) -> None:
        self.selection = selection
        self.options = options
        self.share = ranks.share()
        self.number = number
        self.done = 0  # This counts the items or the batches that have been given.
        self.rest: Iterator[dict[str, Any]] | None = None

    def __next__(self) -> dict[str, Any]:
        self.rest = self.rest or self.read_rest()
        item = next(self.rest)
        self.done += 1
        return item

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self.number, "done": self.done, "plan": self.plan}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if changed := [name for name, value in self.plan.items() if state["plan"].get(name) != value]:
            raise ValueError(
                f"melmill cannot resume this epoch, as these have changed since its state was saved: "
                f"{', '.join(changed)}. Start a new epoch instead."
            )
        self.number = state["epoch"]
        self.done = state["done"]
        self.rest = None

    @cached_property
    def plan(self) -> dict[str, Any]:
        """All that decides which cuts come in which order, apart from the epoch."""
        digest = xxhash.xxh3_64(column(self.selection.cuts, "duration").tobytes())
        for chunk in self.selection.cuts["id"].chunks:
            for first in range(0, len(chunk), IDS_AT_A_TIME):
                digest.update("".join(chunk.slice(first, IDS_AT_A_TIME).to_pylist()).encode())
        return asdict(self.options) | self.share._asdict() | {"cuts": digest.hexdigest()}

    @property
    def batches(self) -> Batches:
        options = self.options
        count = len(self.selection)
        chance = np.random.default_rng([options.seed, self.number]) if options.shuffle else None
        if options.batch_seconds is None:
            return batches.of_one_size(count, 1, chance)
        if options.crop_seconds is None:
            return batches.by_length(column(self.selection.cuts, "duration"), options.batch_seconds, chance)
        seconds = crops.length_of(self.selection.frame_shifts(), options.crop_seconds)
        return batches.of_one_size(count, batches.how_many_fit(seconds, options.batch_seconds), chance)

    def places(self, total: int) -> range:
        """Returns this rank's places in the epoch's order. Those past its end wrap around."""
        rank, world_size = self.share
        return range(rank, total + (-total % world_size if self.options.even_ranks else 0), world_size)

    def read_rest(self) -> Iterator[dict[str, Any]]:
        planned = self.batches
        places = self.places(planned.total)
        if worker := get_worker_info():
            places = places[worker.id :: worker.num_workers]
        places = places[self.done :]
        cuts = (cut for place in places for cut in planned.batch(place % planned.total))
        read = (read_ahead if self.selection.is_remote else map)(self.read, cuts)
        for place in places:
            own = list(islice(read, len(planned.batch(place % planned.total))))
            if self.options.batch_seconds is not None:
                yield collate([one.example for one in own], own[0].frames)
            else:
                item = padded_item(*own[0])
                yield item | {FEATURES: torch.from_numpy(item[FEATURES])} if FEATURES in item else item

    def read(self, cut: int) -> Crop:
        """Reads a crop, or a whole cut, which needs no padding of its own."""
        if self.options.crop_seconds is not None:
            draw = xxhash.xxh3_64_intdigest(f"{self.options.seed} {self.number} {cut}".encode())
            return crops.crop(self.selection.example(cut), self.options.crop_seconds, (draw >> 11) / 2**53)
        example = self.selection.example(cut, as_frames=self.options.batch_seconds is not None)
        loaded = {name: value.whole() for name, value in example.items() if isinstance(value, Frames)}
        return Crop(example | loaded, {})
