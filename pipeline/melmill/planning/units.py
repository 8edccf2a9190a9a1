"""Divides the missing rows into units: each recording's rows together and in order, however they came."""

import pickle
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from melmill.planning.manifest import GLUED, SEEKS, Manifest, Packed

MAX_SHARD_ROWS = 10_000
MIN_UNIT_SECONDS = 30
SHARED_FROM_SECONDS = 600  # a recording with less work than this is left to one worker


class Unit(NamedTuple):
    """One worker's task. It becomes one shard, or several if it is a long recording that cannot seek."""

    numbers: np.ndarray  # in the manifest
    rows: np.ndarray
    texts: dict[int, bytes]  # by the rows' `at`

    def portions(self, shard_seconds: float) -> list[range]:
        elapsed = np.cumsum(self.rows["seconds"], dtype=float)
        count = max(int(np.ceil(elapsed[-1] / shard_seconds - 1e-6)), 1)
        ends = {
            *elapsed.searchsorted(np.arange(1, count) * elapsed[-1] / count, "right").tolist(),
            len(elapsed),
        }
        ends |= set(range(MAX_SHARD_ROWS, len(elapsed), MAX_SHARD_ROWS))
        bounds = sorted(ends | {0})
        return [range(first, end) for first, end in zip(bounds, bounds[1:])]


def divide(rows: np.ndarray, missing: np.ndarray, workers: int, shard_seconds: float) -> list[np.ndarray]:
    """Each unit's row numbers, largest first. They shrink towards the end, so workers finish together."""
    _, first, group = np.unique(rows["origin"]["traits"][missing, 0], return_index=True, return_inverse=True)
    order = np.lexsort((rows["start"][missing], first[group]))
    missing, group = missing[order], group[order]
    seconds, joint = rows["seconds"][missing].astype(float), rows["joint"][missing]
    shareable = (joint == SEEKS) & (
        np.bincount(group, seconds)[group] > min(SHARED_FROM_SECONDS, shard_seconds)
    )
    may_start = ((np.diff(group, prepend=-1) != 0) | shareable) & (joint != GLUED)
    may_start[0] = True
    starts = np.append(np.flatnonzero(may_start), len(missing))
    elapsed = np.append(0, np.cumsum(seconds))[starts]

    total, units, at = elapsed[-1], [], 0
    least = min(shard_seconds, max(MIN_UNIT_SECONDS, min(shard_seconds / 4, total / (8 * workers))))
    while at < len(starts) - 1:
        target = np.clip((total - elapsed[at]) / (2 * workers), least, shard_seconds)
        by_audio = elapsed.searchsorted(elapsed[at] + target, "right") - 1
        by_count = starts.searchsorted(starts[at] + MAX_SHARD_ROWS, "right") - 1
        end = max(at + 1, int(min(by_audio, by_count)))
        units.append((elapsed[end] - elapsed[at], missing[starts[at] : starts[end]]))
        at = end
    # Full units keep the manifest's order among themselves.
    return [unit for _, unit in sorted(units, key=lambda unit: -round(10 * unit[0] / shard_seconds))]


def gather(manifest: Manifest, numbers: np.ndarray) -> Unit:
    rows = manifest.rows[numbers]
    sizes = dict(zip(rows["at"].tolist(), rows["size"].tolist()))
    return Unit(numbers, rows, {at: manifest.read(at, size) for at, size in sizes.items()})


def packed(manifest: Manifest, units: list[np.ndarray]) -> Iterator[Packed]:
    for numbers in units:
        if len(open_rows := numbers[manifest.rows["reason"][numbers] == 0]):
            yield Packed.of(pickle.dumps(gather(manifest, open_rows)))
