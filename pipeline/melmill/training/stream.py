"""A dataset as a torch `IterableDataset`."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property, partial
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
from melmill.training.epochs import EpochCounter
from melmill.training.examples import Examples
from melmill.training.ranks import Ranks, Share
from melmill.training.read_ahead import read_ahead
from melmill.training.shared_memory import Shared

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
    """Each pass is a new epoch, in which every cut comes once over all ranks and their workers."""

    def __init__(self, examples: Examples, options: StreamOptions, ranks: Ranks) -> None:
        self._examples = Shared(examples)
        self._options = options
        self._ranks = ranks
        self._epochs = EpochCounter()
        self._latest_pass: Epoch | None = None
        self._state_to_resume: dict[str, Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest_pass": None}

    def set_epoch(self, epoch: int) -> None:
        """Gives the next pass this number. The passes after it count on from there."""
        self._epochs.set_next(epoch)

    def __len__(self) -> int:
        """Returns the number of items in a pass, which is the same in every epoch."""
        epoch = self._epoch(0)
        is_batched = self._options.batch_seconds is not None
        return len(epoch.places(epoch.batches.total if is_batched else len(epoch.examples)))

    def __iter__(self) -> "Epoch":
        self._latest_pass = self._epoch(self._epochs.begin(self._ranks.share().rank))
        state, self._state_to_resume = self._state_to_resume, None
        if state:
            self._latest_pass.load_state_dict(state)
        return self._latest_pass

    def state_dict(self) -> dict[str, Any]:
        """Returns the state of the latest pass. torchdata's nodes ask the stream, and not its iterator."""
        return self._state_to_resume or (self._latest_pass.state_dict() if self._latest_pass else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state_to_resume = state

    def _epoch(self, number: int) -> "Epoch":
        return Epoch(self._examples.value, self._options, self._ranks.share(), self._epochs, number)


class Epoch(Iterator[dict[str, Any]]):
    """One loader worker's part of an epoch. torchdata's `StatefulDataLoader` saves and loads its state."""

    def __init__(
        self, examples: Examples, options: StreamOptions, share: Share, epochs: EpochCounter, number: int
    ) -> None:
        self.examples = examples
        self.options = options
        self.share = share
        self.epochs = epochs
        self.number = number
        self.done = 0  # So many items or batches have been given.
        self.rest: Iterator[dict[str, Any]] | None = None

    def __next__(self) -> dict[str, Any]:
        self.rest = self.rest or self.read_rest()
        item = next(self.rest)
        self.done += 1
        return item

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self.number, "done": self.done, "plan": self.plan}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if (saved := state["plan"].get("version")) not in (None, self.examples.version):
            raise ValueError(
                f"this state is of version {saved} of the dataset, and the loader reads version "
                f"{self.examples.version}. Open it with version={saved}, or start a new epoch."
            )
        if changed := [name for name, value in self.plan.items() if state["plan"].get(name) != value]:
            raise ValueError(
                f"melmill cannot resume this epoch, as these have changed since its state was saved: "
                f"{', '.join(changed)}. Start a new epoch instead."
            )
        self.number = state["epoch"]
        self.epochs.resume(self.share.rank, self.number)
        self.done = state["done"]
        self.rest = None

    @cached_property
    def plan(self) -> dict[str, Any]:
        """All that decides which cuts come in which order, apart from the epoch."""
        digest = xxhash.xxh3_64(column(self.examples.cuts, "duration").tobytes())
        for chunk in self.examples.cuts["id"].chunks:
            for first in range(0, len(chunk), IDS_AT_A_TIME):
                digest.update("".join(chunk.slice(first, IDS_AT_A_TIME).to_pylist()).encode())
        worker = get_worker_info()
        workers = {"num_workers": worker.num_workers if worker else 0}
        cuts = {"version": self.examples.version, "cuts": digest.hexdigest()}
        return asdict(self.options) | self.share._asdict() | workers | cuts

    @property
    def batches(self) -> Batches:
        options = self.options
        count = len(self.examples)
        chance = np.random.default_rng([options.seed, self.number]) if options.shuffle else None
        if options.batch_seconds is None:
            return batches.of_one_size(count, 1, chance)
        divide = partial(self.divided, options.batch_seconds, chance)
        return batches.within_groups(column(self.examples.cuts, "channels"), divide, chance)

    def divided(self, limit: float, chance: np.random.Generator | None, cuts: np.ndarray) -> Batches:
        if self.options.crop_seconds is None:
            return batches.by_length(column(self.examples.cuts, "duration")[cuts], limit, chance)
        seconds = crops.length_of(self.examples.frame_shifts(), self.options.crop_seconds)
        return batches.of_one_size(len(cuts), batches.how_many_fit(seconds, limit), chance)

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
        read = (read_ahead if self.examples.is_remote else map)(self.read, cuts)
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
            return crops.crop(self.examples.example(cut), self.options.crop_seconds, (draw >> 11) / 2**53)
        example = self.examples.example(cut, as_frames=self.options.batch_seconds is not None)
        loaded = {name: value.whole() for name, value in example.items() if isinstance(value, Frames)}
        return Crop(example | loaded, {})
