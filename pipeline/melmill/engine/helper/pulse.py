"""Shared memory in which a helper process shows what it is doing. It can still be read after a crash."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NamedTuple

NO_ITEM = -1


class Activity(IntEnum):
    IDLE = 0  # The helper does nothing that is watched for hangs. Writing a shard is not watched.
    LOADING = 1
    DECODING = 2
    EXTRACTING = 3


class Reading(NamedTuple):
    activity: int
    item: int  # The activity is applied to this item, or to NO_ITEM.
    extra_seconds: int  # The activity may stand still this much longer than usual.
    beats: int  # The count rises while the helper makes progress.
    finished: int  # The number of items that the helper has finished since it started.


SIZE = 8 * len(Reading._fields)
ACTIVITY, ITEM, EXTRA_SECONDS, BEATS, FINISHED = range(len(Reading._fields))


class Pulse:
    def __init__(self, memory: Any = None) -> None:
        self.numbers = memoryview(memory or bytearray(SIZE)).cast("q")

    def read(self) -> Reading:
        return Reading(*self.numbers.tolist())

    def begin(self, activity: Activity, item: int = NO_ITEM, extra_seconds: float = 0) -> None:
        self.numbers[ITEM] = item
        self.numbers[EXTRA_SECONDS] = int(extra_seconds)
        self.numbers[ACTIVITY] = activity
        self.beat()

    def rest(self) -> None:
        self.numbers[ACTIVITY] = Activity.IDLE

    @contextmanager
    def doing(self, activity: Activity, item: int = NO_ITEM, extra_seconds: float = 0) -> Iterator[None]:
        """Shows an activity. After an exception it stays visible, so that the parent can tell what failed."""
        self.begin(activity, item, extra_seconds)
        yield
        self.rest()

    def beat(self) -> None:
        self.numbers[BEATS] += 1

    def count_finished(self, items: int) -> None:
        self.numbers[FINISHED] += items
