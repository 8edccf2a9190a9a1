"""What a task needs in order to turn a chunk of an input into rows of cuts."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

from melmill.inputs.settings import ReadSettings
from melmill.steps.base import LabelStep, Step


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
    watches: bool = False  # The scan keeps the stamps of the audio files, for the run's seal.
    first_step: int = 0  # The present stage begins with this step, and ends before the next label.

    @cached_property
    def stage(self) -> range:
        later = range(self.first_step, len(self.steps))
        return range(
            self.first_step, next((at for at in later if isinstance(self.steps[at], LabelStep)), later.stop)
        )

    @property
    def next_label(self) -> LabelStep | None:
        """The step whose label the cuts need before they can go on. After the last stage there is none."""
        return cast(LabelStep, self.steps[self.stage.stop]) if self.stage.stop < len(self.steps) else None

    @cached_property
    def label_types(self) -> dict[str, str]:
        """The type of each field that any label gives."""
        steps = [step for step in self.steps if isinstance(step, LabelStep)]
        return {name: kind for step in steps for name, kind in step.label_types.items()}
