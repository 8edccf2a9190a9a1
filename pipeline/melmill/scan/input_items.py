"""What the first pass does to an input's cuts before any step: their split, their saved copy,
their source.
"""

from melmill.common import cuts
from melmill.common.secret_urls import may_hold_secrets, public_copy
from melmill.common.sources import Source
from melmill.dataset.schema import SPLIT
from melmill.inputs.chunks import Chunk, Item
from melmill.inputs.groups import InputGroup
from melmill.inputs.saved_cuts import SavedChunk
from melmill.inputs.splits import UNNAMED, published_name, split_of
from melmill.scan.cut_checks import check_fields
from melmill.scan.plain_cuts import BYTES_MARK
from melmill.scan.published_form import is_in_memory


def with_split(chunk: Chunk, item: Item) -> Item:
    """Gives a cut the split of its file, or else of its audio's folder, or else the one that it names."""
    check_fields(cut := item.exact())
    split = chunk.split or UNNAMED
    if split == UNNAMED and chunk.folder and cut.get("recording"):
        path = Source.parse(cut["recording"]["sources"][0]).target
        split = split_of(path.removeprefix(chunk.folder)) if path.startswith(chunk.folder) else UNNAMED
    if split == UNNAMED:
        split = str(cuts.custom_field(cut, SPLIT) or UNNAMED)
    return Item(item.number, cuts.with_custom_field(cut, SPLIT, published_name(split)))


def with_source(group: InputGroup, item: Item) -> Item:
    check_fields(cut := item.exact())
    return Item(item.number, group.with_source(cut))


def saved_copy(chunk: Chunk, lines: list[bytes], are_plain: list[bool]) -> SavedChunk | None:
    """Returns None if any cut holds its audio in memory, as the copy would then hold that audio."""
    lines = list(lines)
    for number in (number for number, is_plain in enumerate(are_plain) if not is_plain):
        line = lines[number]
        if BYTES_MARK in line and is_in_memory(cuts.loads(line)):
            return None
        if may_hold_secrets(line):
            lines[number] = cuts.dumps(public_copy(Item(0, None, line).exact()))
    return SavedChunk.of(lines, chunk.id_kind, chunk.is_kept)
