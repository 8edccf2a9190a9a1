"""Progress on stderr: a bar on a terminal, plain lines elsewhere."""

import shutil
import sys
import time

LINE_SECONDS = 10
BAR_WIDTH = 24


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"


def amount(size: float) -> str:
    for unit in "bytes", "kB", "MB", "GB":
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def in_hours(hours: float) -> str:
    return f"{hours:,.2f} h" if hours >= 0.1 or not hours else f"{hours:.2g} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class Progress:
    def __init__(self, quiet: bool) -> None:
        self.quiet, self.terminal, self.drawn = quiet, sys.stderr.isatty(), False
        self.began = self.shown = time.monotonic()
        self.total = self.done = 0.0

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self.write("\n" * self.drawn)

    def write(self, text: str) -> None:
        if not self.quiet:
            print(text, end="", file=sys.stderr, flush=True)

    def say(self, text: str) -> None:
        self.write("\n" * self.drawn + text + "\n")
        self.drawn = False

    def show(self, text: str, always: bool = False) -> None:
        """A line that the next one replaces."""
        if self.terminal:
            self.write(f"\r{text[: shutil.get_terminal_size().columns - 1]}\x1b[K")
            self.drawn = True
        elif always or time.monotonic() - self.shown >= LINE_SECONDS:
            self.say(text)
            self.shown = time.monotonic()

    def start(self, seconds: float) -> None:
        self.total, self.done, self.began = seconds, 0.0, time.monotonic()
        if self.terminal:
            self.advance(0)

    def advance(self, seconds: float) -> None:
        first, self.done = not self.done, self.done + seconds
        share, speed = min(1, self.done / self.total), self.done / max(1e-9, time.monotonic() - self.began)
        text = f"{share:4.0%}  {in_hours(self.done / 3600)[:-2]} of {in_hours(self.total / 3600)}"
        if speed:
            text += f"  {speed:,.0f}x real time  {clock(max(0, self.total - self.done) / speed)} left"
        if self.terminal:
            text = f"[{'#' * round(BAR_WIDTH * share):{BAR_WIDTH}}] {text}"
        self.show(text, always=first or share > 1 - 1e-6)
