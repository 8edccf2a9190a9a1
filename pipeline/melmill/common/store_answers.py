"""Remembers what an object store has said about one folder, as every request costs a round trip."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from pyarrow import fs


@dataclass
class Answers:
    """All paths here are URLs without a query."""

    folder: str
    unsteady: str  # Others may change this folder inside it at any time, so the store is always asked.
    listings: dict[str, dict[str, fs.FileInfo]] = field(default_factory=dict)
    contents: dict[str, bytes] = field(default_factory=dict)

    def forget(self, path: str) -> None:
        """Drops the answers that a change to one file makes wrong."""
        self.contents.pop(path, None)
        self.listings = {name: own for name, own in self.listings.items() if not is_within(path, name)}


CURRENT: ContextVar[Answers | None] = ContextVar("answers", default=None)


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def answers_about(path: str) -> Answers | None:
    answers = CURRENT.get()
    is_covered = answers and is_within(path, answers.folder) and not is_within(path, answers.unsteady)
    return answers if is_covered else None


@contextmanager
def remembering(folder: str, unsteady: str) -> Iterator[None]:
    """Applies to this thread alone, and sees only this thread's changes to the folder."""
    token = CURRENT.set(answers_about(folder) or Answers(folder, unsteady))
    try:
        yield
    finally:
        CURRENT.reset(token)
