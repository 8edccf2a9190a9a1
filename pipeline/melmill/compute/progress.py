"""Progress on stderr: a bar on a terminal, plain lines elsewhere. The lines also go to the run's log."""

import logging
import sys
import threading
import time
from collections.abc import Iterable, Iterator

from tqdm import tqdm

from melmill.common.words import clock, for_terminal, in_hours, show, times_real_time
from melmill.compute.worker.receipts import Receipt

LINE_SECONDS = 10
BAR = "[{bar:24}] {percentage:3.0f}%  {desc}"
LINE = "{percentage:3.0f}%  {desc}"
log = logging.getLogger("melmill")


class Bar(tqdm):
    monitor_interval = 0
    _lock = threading.RLock()  # tqdm's own lock is a semaphore in /dev/shm, which may be full.


class Progress:
    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet
        self.bar: Bar | None = None
        self.total = self.done = 0.0
        self.began = self.last_line = time.monotonic()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def say(self, text: str) -> None:
        log.info(text)
        if not self.quiet:
            show(for_terminal(text), sys.stderr)

    def following(self, receipts: Iterable[Receipt], audio_seconds: float) -> Iterator[Receipt]:
        """Yields the receipts, and shows how much of the audio they have covered."""
        self.total = audio_seconds
        self.began = time.monotonic()
        if sys.stderr.isatty() and not self.quiet:
            self.bar = Bar(total=1.0, bar_format=BAR, ascii=" #", desc=self.status(), ncols=200, nrows=2)
        for receipt in receipts:
            self.advance(receipt.audio_seconds)
            yield receipt

    def advance(self, seconds: float) -> None:
        is_first = not self.done
        self.done += seconds
        share = min(1, round(self.done / self.total, 5))
        if self.bar is not None:
            self.bar.n = share
            self.bar.set_description_str(self.status())
        elif is_first or share == 1 or time.monotonic() - self.last_line >= LINE_SECONDS:
            self.say(Bar.format_meter(share, 1, 0, prefix=self.status(), bar_format=LINE))
            self.last_line = time.monotonic()

    def status(self) -> str:
        text = f"{in_hours(self.done / 3600).removesuffix(' h')} of {in_hours(self.total / 3600)}"
        if not self.done:
            return text
        speed = self.done / (time.monotonic() - self.began)
        return f"{text}  {times_real_time(speed)}  {clock(max(0, self.total - self.done) / speed)} left"
