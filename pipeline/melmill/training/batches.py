"""Divides an epoch's cuts into batches. All ranks and workers get the same result from the same seed."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import numpy as np

# Durations are sorted as if they were up to this share longer, so that cuts meet other cuts in each epoch.
JITTER = 0.04
ROUNDING = 1e-9


class Batches(NamedTuple):
    cuts: np.ndarray  # Each batch is a run of these numbers of cuts.
    starts: np.ndarray
    stops: np.ndarray

    @property
    def total(self) -> int:
        return len(self.starts)

    def batch(self, number: int) -> list[int]:
        return self.cuts[self.starts[number] : self.stops[number]].tolist()


def of_one_size(count: int, size: int, chance: np.random.Generator | None) -> Batches:
    cuts = np.arange(count)
    if chance:
        chance.shuffle(cuts)
    starts = np.arange(0, count, size)
    return Batches(cuts, starts, starts + size)


def how_many_fit(seconds: float, limit: float) -> int:
    return max(1, int(limit / max(seconds, ROUNDING) + ROUNDING))


def by_length(durations: np.ndarray, limit: float, chance: np.random.Generator | None) -> Batches:
    """Returns batches of cuts of similar length. Each has at most `limit` seconds, padding included.

    The sizes of the batches do not depend on chance, so every epoch has the same number of batches.
    """
    rising = np.sort(durations)
    jitter = JITTER if chance else 0
    # The jitter can bring to each place in the order a cut that is at most this long.
    longest = rising[rising.searchsorted(rising * (1 + jitter), "right") - 1][::-1]
    bounds = [0]
    while bounds[-1] < len(durations):
        bounds.append(bounds[-1] + how_many_fit(longest[bounds[-1]], limit))

    stretch = 1 + jitter * chance.random(len(durations)) if chance else 1
    cuts = np.argsort(-durations * stretch, kind="stable")
    order = chance.permutation(len(bounds) - 1) if chance else slice(None)
    return Batches(cuts, np.array(bounds[:-1], np.int64)[order], np.array(bounds[1:], np.int64)[order])


def within_groups(
    groups: np.ndarray, divide: Callable[[np.ndarray], Batches], chance: np.random.Generator | None
) -> Batches:
    """Keeps the cuts of different groups out of one batch. `divide` takes the numbers of one group's cuts."""
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    if len(members) <= 1:
        return divide(np.arange(len(groups)))
    parts = []
    for own, first in zip(members, accumulate(map(len, members), initial=0)):
        part = divide(own)
        parts.append(Batches(own[part.cuts], first + part.starts, first + np.minimum(part.stops, len(own))))
    cuts, starts, stops = map(np.concatenate, zip(*parts))
    order = chance.permutation(len(starts)) if chance else slice(None)
    return Batches(cuts, starts[order], stops[order])
