"""What a task needs in order to turn a manifest's cuts into rows."""

from dataclasses import dataclass

from melmill.dataset.schema import Header
from melmill.extractors.base import Extractor
from melmill.inputs.base import ReadSettings
from melmill.steps.base import Step, StoredStep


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
