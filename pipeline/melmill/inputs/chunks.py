"""A *chunk* is some items of an input, as JSON lines. One task reads an input, and many parse its chunks."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from melmill.common.cuts import dumps
from melmill.common.errors import Refused, explain
from melmill.common.tables import Compressed
from melmill.inputs.lengths import LengthReader

SECONDS_PER_BYTE = 5e-8  # Scanning the cuts in one byte of JSON takes about this long.


class Item(NamedTuple):
    number: int  # Messages name the item's line, row or sample by this number.
    value: Any
    text: bytes | None = None  # An unchanged value keeps the JSON that it was parsed from.

    def exact(self) -> Any:
        """Returns the value with integers of any size. The quick parser makes floats of those past
        64 bits.
        """
        return self.value if self.text is None else json.loads(self.text)


class IdKind(IntEnum):
    """Says where the ids of a chunk's cuts come from."""

    GIVEN = 0
    CHOSEN_COLUMN = 1  # The user can choose other ids with --id-column.
    POSITION = 2  # The id includes the cut's position, so an edit elsewhere in the manifest changes it.


ToCuts = Callable[[list[Item], LengthReader], Iterable[Item]]


class Chunk(NamedTuple):
    numbered_as: str  # An item's number follows this in messages, as in "cuts.jsonl, line 7".
    numbers: Sequence[int]
    lines: Compressed
    to_cuts: ToCuts | None = None  # Lines that are cuts already need no function.
    seconds: float = 0.0  # `to_cuts` is expected to take this long.
    # A reader that begins in mid-file does not know its line numbers. They continue the previous chunk's.
    counts_on: bool = False
    reads_audio: bool = False  # `to_cuts` reads audio in bulk, so it must not run in the driver.
    id_kind: IdKind = IdKind.GIVEN
    notes: tuple[str, ...] = ()  # These tell the user how the input was read.
    group: int = 0  # The number of the chunk's input group.
    is_kept: bool = False  # The cuts come from the dataset's own copy, and no longer from the input.
    # With `--split all`, the cuts are in this split. If it is unnamed, their paths below the folder tell.
    split: str | None = None
    folder: str = ""

    @property
    def cost(self) -> float:
        return self.seconds + self.lines.size * SECONDS_PER_BYTE


# A reader streams the chunks of one file, or of a range of a large file.
Reader = Callable[[], Iterator[Chunk]]


class BadLine(Refused):
    """A fault in one item. The driver turns its number into a line number: see `Chunk.counts_on`."""

    def __init__(self, number: int, fault: str) -> None:
        super().__init__(number, fault)
        self.number = number
        self.fault = fault


def to_chunks(
    numbered_as: str,
    items: Iterable[tuple[int, Any]],
    size: int,
    to_cuts: ToCuts | None = None,
    seconds_each: float = 0.0,
) -> Iterator[Chunk]:
    """Groups numbered items into chunks that each take as long to scan as `size` bytes of cuts do."""
    numbers: list[int] = []
    lines: list[bytes] = []
    weight = 0.0

    def chunk() -> Chunk:
        return Chunk(
            numbered_as, numbers, Compressed.of(b"\n".join(lines)), to_cuts, seconds_each * len(lines)
        )

    for number, item in items:
        try:
            lines.append(dumps(item))
        except (TypeError, RecursionError) as error:
            raise Refused(f"{numbered_as} {number}: cannot be kept as JSON: {explain(error)}") from None
        numbers.append(number)
        weight += len(lines[-1]) + seconds_each / SECONDS_PER_BYTE
        if weight >= size:
            yield chunk()
            numbers = []
            lines = []
            weight = 0
    if lines:
        yield chunk()
