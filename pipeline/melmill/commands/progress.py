"""Progress on stderr: a bar on a terminal, plain lines elsewhere. The lines also go to the run's log."""

import logging
import sys
import threading
import time

from tqdm import tqdm

from melmill.words import clock, for_terminal, in_hours

LINE_SECONDS = 10
BAR = "[{bar:24}] {percentage:3.0f}%  {desc}"
LINE = "{percentage:3.0f}%  {desc}"
log = logging.getLogger("melmill")


class Bar(tqdm):
    monitor_interval = 0
    _lock = threading.RLock()  # its own is a semaphore in /dev/shm, which may be full


class Progress:
    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet
        self.bar: Bar | None = None
        self.total = self.done = 0.0
        self.began = self.shown = time.monotonic()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def say(self, text: str) -> None:
        log.info(text)
        if not self.quiet:
            print(for_terminal(text), file=sys.stderr, flush=True)

    def start(self, seconds: float) -> None:
        """Of audio."""
        self.total = seconds
        self.began = time.monotonic()
        if sys.stderr.isatty() and not self.quiet:
            self.bar = Bar(total=1.0, bar_format=BAR, ascii=" #", desc=self.status(), ncols=200, nrows=2)

    def advance(self, seconds: float) -> None:
        is_first = not self.done
        self.done += seconds
        share = min(1, round(self.done / self.total, 5))
        if self.bar is not None:
            self.bar.n = share
            self.bar.set_description_str(self.status())
        elif is_first or share == 1 or time.monotonic() - self.shown >= LINE_SECONDS:
            self.say(Bar.format_meter(share, 1, 0, prefix=self.status(), bar_format=LINE))
            self.shown = time.monotonic()

    def status(self) -> str:
        text = f"{in_hours(self.done / 3600).removesuffix(' h')} of {in_hours(self.total / 3600)}"
        if not self.done:
            return text
        speed = self.done / (time.monotonic() - self.began)
        return f"{text}  {speed:,.0f}x real time  {clock(max(0, self.total - self.done) / speed)} left"
