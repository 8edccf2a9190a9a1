"""What a task needs in order to turn a chunk of an input into rows of cuts."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import cast

from melmill.common.channels import keeps_channels
from melmill.common.storage import StoragePath
from melmill.inputs.groups import InputGroup
from melmill.inputs.settings import Columns, ReadSettings
from melmill.steps.base import BarrierStep, GroupStep, LabelStep, Step
from melmill.steps.trim_to_supervisions import TrimToSupervisions


@dataclass(frozen=True)
class ScanSettings:
    reading: ReadSettings
    steps: tuple[Step, ...]
    channels: str | None
    has_chosen_channels: bool  # Otherwise `channels` is the default of a step.
    moved_audio: tuple[str, ...]
    resampler: str  # The library with which Lhotse resamples here.
    # These two say in which form the cuts are published.
    features_rate: int | None  # Without main features, the cuts keep the features that they have.
    stores_audio: bool  # The cut's recording will read from the stored waveform.
    keeps_json: bool  # A dry run publishes nothing, so it saves the memory.
    groups: tuple[InputGroup, ...]  # They lack their paths here, which may be many.
    appends: bool = False
    has_several_sources: bool = False
    has_splits: bool = False
    has_corpus_splits: bool = False  # Some group is read with `--split all`.
    makes_paths_absolute: bool = False
    watches: bool = False  # The scan keeps the stamps of the audio files, for the run's seal.
    first_step: int = 0  # The present pass begins with this step, and ends before the next barrier.

    def for_group(self, number: int) -> "ScanSettings":
        """Returns the settings for the first pass over one group's cuts."""
        group = self.groups[number]
        reading = replace(
            self.reading,
            root=StoragePath.of(group.root),
            columns=Columns(group.audio_column, group.text_column, group.id_column),
            split=group.split,
            subset=group.subset,
            take=group.take,
            may_be_empty=group.is_recorded,
        )
        has_own_root = bool(group.audio_root) or reading.root != self.reading.root
        return replace(self, reading=reading, groups=(group,), makes_paths_absolute=has_own_root)

    @cached_property
    def present_pass(self) -> range:
        own = takewhile(lambda step: not isinstance(step, BarrierStep), self.steps[self.first_step :])
        return range(self.first_step, self.first_step + len(list(own)))

    @property
    def earlier_steps(self) -> tuple[Step, ...]:
        """The steps that the cuts have been through when they reach the next barrier."""
        return self.steps[: self.present_pass.stop]

    @property
    def later_steps(self) -> tuple[Step, ...]:
        """The next barrier, and the steps after it."""
        return self.steps[self.present_pass.stop :]

    @property
    def barrier(self) -> BarrierStep | None:
        return next(iter(self.before_next_pass), None)

    @cached_property
    def before_next_pass(self) -> list[BarrierStep]:
        """The barriers that follow this pass with no other step between them."""
        barriers = takewhile(lambda step: isinstance(step, BarrierStep), self.later_steps)
        return cast(list[BarrierStep], list(barriers))

    def past_the_barrier(self) -> "ScanSettings":
        return replace(self, first_step=self.present_pass.stop + 1)

    @cached_property
    def is_last_pass(self) -> bool:
        """Whether no later step changes the cuts' JSON, so that they can get their published form."""
        return all(isinstance(step, GroupStep) and not step.attaches for step in self.later_steps)

    @cached_property
    def trims_later(self) -> bool:
        return any(isinstance(step, TrimToSupervisions) for step in self.later_steps)

    @cached_property
    def keeps_channels(self) -> bool:
        return keeps_channels(self.channels)

    @cached_property
    def leaves_channels(self) -> bool:
        """Whether a later pass chooses the channels, as the next barriers can do without that choice."""
        barriers = self.before_next_pass
        if self.is_last_pass or self.keeps_channels or any(step.attaches for step in barriers):
            return False
        is_measured = any(step.extractor for step in barriers)
        return not is_measured or (self.trims_later and not self.channels)

    @cached_property
    def label_types(self) -> dict[str, str]:
        """The type of each field that any label gives."""
        steps = [step for step in self.steps if isinstance(step, LabelStep)]
        return {name: kind for step in steps for name, kind in step.label_types.items()}
