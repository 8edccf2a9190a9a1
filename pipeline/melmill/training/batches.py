"""Divides an epoch's cuts into batches. All ranks and workers get the same result from the same seed."""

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
    """Returns batches of cuts of similar length. Each has at most `limit` seconds, padding included."""
    stretch = 1 + JITTER * chance.random(len(durations)) if chance else 1
    cuts = np.argsort(-durations * stretch, kind="stable")
    durations = durations[cuts]
    bounds = [0]
    while (first := bounds[-1]) < len(cuts):
        size = how_many_fit(durations[first], limit)
        size = min(size, how_many_fit(durations[first : first + size].max(), limit))
        if chance and not first and size < len(cuts):  # A first batch of any size moves all later bounds.
            size = int(chance.integers((size + 1) // 2, size + 1))
        bounds.append(first + size)
    order = chance.permutation(len(bounds) - 1) if chance else slice(None)
    return Batches(cuts, np.array(bounds[:-1], np.int64)[order], np.array(bounds[1:], np.int64)[order])
