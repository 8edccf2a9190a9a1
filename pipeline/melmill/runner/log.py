"""A run's log, in runs/. An object store cannot append, so it is written whole, now and then."""

import logging
import sys
import time
from collections import deque
from contextlib import suppress

from melmill.common.outages import without_waiting
from melmill.common.storage import StoragePath
from melmill.common.words import for_terminal, show

FIRST_LINES = 5000
LAST_LINES = 5000
SAVE_SECONDS = 30


class RunLog(logging.Handler):
    def __init__(self, quiet: bool) -> None:
        super().__init__()
        self.quiet = quiet
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        self.first: list[str] = []
        self.last: deque[str] = deque(maxlen=LAST_LINES)
        self.count = 0
        self.place: StoragePath | None = None  # The log has a place once the run has a number.
        self.saved = time.monotonic()

    def __enter__(self) -> "RunLog":
        logger = logging.getLogger("melmill")
        logger.setLevel(logging.INFO)
        logger.propagate = False
        logger.addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger("melmill").removeHandler(self)
        self.save()

    def emit(self, record: logging.LogRecord) -> None:
        (self.first if self.count < FIRST_LINES else self.last).append(for_terminal(self.format(record)))
        self.count += 1
        if record.levelno == logging.WARNING and not self.quiet:
            show(for_terminal(record.getMessage()), sys.stderr)
        if time.monotonic() - self.saved > SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        self.saved = time.monotonic()
        skipped = self.count - len(self.first) - len(self.last)
        lines = [*self.first, *([f"({skipped:,} lines left out)"] if skipped else []), *self.last, ""]
        if self.place:
            # A full disk must not hide the error that ends the run.
            with suppress(OSError), without_waiting():
                self.place.write("\n".join(lines).encode(errors="backslashreplace"))
