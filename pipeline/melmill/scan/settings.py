"""What a task needs in order to turn a chunk of an input into rows of cuts."""

from dataclasses import dataclass

from melmill.inputs.settings import ReadSettings
from melmill.steps.base import Step


@dataclass(frozen=True)
class ScanSettings:
    reading: ReadSettings
    steps: tuple[Step, ...]
    channels: str | None
    moved_audio: tuple[str, ...]
    resampler: str  # This names the library with which Lhotse resamples here.
    # These four say in which form the cuts are published.
    sampling_rate: int
    keeps_features: bool  # The features that a cut has stay, as the run only adds fields.
    stores_audio: bool  # The cut's recording will read from the stored waveform.
    makes_paths_absolute: bool
    keeps_json: bool  # A dry run publishes nothing, so it saves the memory.
