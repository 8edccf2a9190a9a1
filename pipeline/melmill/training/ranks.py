"""Finds out which share of the cuts a process is to read."""

import os
import sys
from typing import Any, NamedTuple

from torch import distributed

ADVICE = (
    "Pass this process's own rank= and world_size= to to_torch, and do not have Accelerate prepare the "
    "loader. For a Trainer, pass rank=0, world_size=1: see docs/training.md."
)


class Share(NamedTuple):
    rank: int
    world_size: int


class Ranks:
    """The rank and the world size.

    Those that the caller has left open are looked up at first use, as the process group may not exist before.
    """

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self.rank = rank
        self.world_size = world_size
        # The process that pickled this object had found this share.
        self.inherited: Share | str | None = None
        if rank is not None and world_size is not None:
            self.share()

    def __getstate__(self) -> dict[str, Any]:
        """Adds the current share to a pickle, as a spawned loader worker has no process group."""
        return vars(self) | {"inherited": share_in_group() or self.inherited}

    def share(self) -> Share:
        if self.world_size == 1 or (self.rank is not None and self.world_size is not None):
            share = Share(self.rank or 0, self.world_size)
        else:
            found = share_in_group() or self.inherited or self.share_without_group()
            if isinstance(found, str):
                raise ValueError(f"melmill cannot tell who divides the data, as {found}. {ADVICE}")
            share = Share(found.rank if self.rank is None else self.rank, self.world_size or found.world_size)
        if not 0 <= share.rank < share.world_size:
            raise ValueError(f"rank {share.rank} is outside a world of size {share.world_size}")
        return share

    def share_without_group(self) -> Share | str:
        processes = self.world_size or int(os.environ.get("WORLD_SIZE") or 1)
        return Share(0, 1) if processes <= 1 else f"there are {processes} processes and no process group"


def share_in_group() -> Share | str | None:
    """Returns this process's share, or why that is not known. Without a process group, it returns None."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return None
    accelerate = sys.modules.get("accelerate.state")
    if distributed.get_world_size() > 1 and accelerate and accelerate.is_initialized():
        return "Accelerate is in use, which divides the data of the loaders that it prepares"
    return Share(distributed.get_rank(), distributed.get_world_size())
