"""What a task needs in order to turn a manifest's cuts into rows."""

from dataclasses import dataclass
from enum import Enum, auto

from melmill.dataset.schema import Header
from melmill.extractors.base import Extractor
from melmill.inputs.base import ReadSettings
from melmill.steps.base import Step, StoredStep


class Marks(Enum):
    """Whether a stored row needs its cut's `change_mark`, beside its fingerprint, to be reused."""

    MUST_MATCH = auto()
    MAY_BE_ABSENT = auto()  # A dry run reads no audio, so it expects the rows of older releases to be right.
    IGNORED = auto()  # `verify` compares the rows with their audio in any case.


@dataclass(frozen=True)
class ScanSettings:
    reading: ReadSettings
    extractor: Extractor
    header: Header
    resampler: str
    steps: tuple[Step, ...] = ()
    stored_steps: tuple[StoredStep, ...] = ()
    channels: str | None = None
    moved_audio: tuple[str, ...] = ()
    publishes_absolute_paths: bool = False
    keeps_text: bool = True  # a dry run does without, unless it trusts what is stored
    marks: Marks = Marks.MUST_MATCH
