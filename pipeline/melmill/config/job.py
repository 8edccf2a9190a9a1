"""A `Job` is all that a run is asked to do, checked."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, cast

from melmill.common.lhotse_internals import resampler_in_use
from melmill.common.storage import StoragePath
from melmill.compute.pool_choice import ComputeSettings
from melmill.config.flags import settings_from
from melmill.config.options import RunOptions
from melmill.config.outputs import Request
from melmill.config.recipes import config_of_outputs, config_of_steps
from melmill.dataset.keys import AUDIO
from melmill.dataset.versions import Version
from melmill.extractors.base import Extractor
from melmill.inputs.groups import InputGroup
from melmill.inputs.settings import ReadSettings
from melmill.inputs.splits import ALL_SPLITS
from melmill.scan.settings import ScanSettings
from melmill.steps.base import BarrierStep, Step
from melmill.steps.holdout import Holdout
from melmill.steps.trim_to_supervisions import TrimToSupervisions


@dataclass(frozen=True)
class Job:
    options: RunOptions
    requests: tuple[Request, ...]
    steps: tuple[Step, ...]
    has_holdout_flag: bool = False
    groups: tuple[InputGroup, ...] = field(default=(), repr=False)
    # The job goes on from this version, so no other may be published before it has the lock.
    based_on: Version | None = field(default=None, repr=False)
    cuts: Iterable[Any] | None = field(default=None, repr=False)  # These stand in place of the inputs.

    @property
    def dataset(self) -> StoragePath:
        return StoragePath.of(self.options.output or "")

    @property
    def extractors(self) -> list[Extractor]:
        return [request.extractor for request in self.requests]

    @property
    def all_extractors(self) -> list[Extractor]:
        """The extractors of the outputs, and those of the labels."""
        return [*self.extractors, *self.labels.values()]

    @property
    def labels(self) -> dict[str, Extractor]:
        steps = self.steps_with_labels
        return {
            name: one for step in steps for name, one in (step.helpers | {step.label: step.extractor}).items()
        }

    @property
    def steps_with_labels(self) -> list[BarrierStep]:
        return [step for step in self.steps if isinstance(step, BarrierStep) and step.extractor]

    @property
    def holdout(self) -> Holdout | None:
        return next((step for step in self.steps if isinstance(step, Holdout)), None)

    @property
    def config(self) -> dict[str, Any]:
        """The job's part of the recipe that its version records. The scan completes the inputs."""
        others = {"channels": self.options.channels, "moved_audio": list(self.options.moved_audio)}
        config = config_of_outputs(self.requests) | config_of_steps(self.steps, self.has_holdout_flag)
        return config | {key: value for key, value in others.items() if value}

    @property
    def compute_settings(self) -> ComputeSettings:
        return settings_from(self.options, ComputeSettings)

    def scan_settings(self, watches: bool = False) -> ScanSettings:
        options = self.options
        features = next((one.extractor for one in self.requests if not one.field), None)
        has_corpus_splits = any((group.split or "").lower() == ALL_SPLITS for group in self.groups)
        has_barrier = any(isinstance(step, BarrierStep) for step in self.steps)
        reading = settings_from(
            options,
            ReadSettings,
            root=StoragePath.of(self.groups[0].root),
            dataset=self.dataset,
            scan_id=uuid.uuid4().hex,
        )
        return settings_from(
            options,
            ScanSettings,
            reading=reading,
            steps=self.steps,
            channels=cast(str | None, options.channels) or default_channels(self.steps),
            has_chosen_channels=bool(options.channels),
            resampler=resampler_in_use(),
            features_rate=features.frame_format.sampling_rate if features else None,
            stores_audio=any(request.field == AUDIO for request in self.requests),
            groups=tuple(replace(group, path=()) for group in self.groups),
            appends=options.append,
            has_several_sources=len({group.source for group in self.groups}) > 1,
            has_splits=has_corpus_splits or self.holdout is not None,
            has_corpus_splits=has_corpus_splits,
            watches=watches,
            keeps_json=options.trust_stored or not options.dry_run or has_barrier,
        )

    def allowed_rejects(self, cuts: int) -> float:
        allowance = str(self.options.max_rejects)
        return float(allowance[:-1]) * cuts / 100 if allowance.endswith("%") else int(allowance)

    def unused_options(self) -> Iterator[str]:
        """Yields a note for each option that the other options leave without effect."""
        options = self.options
        has_gpu_options = options.gpu_workers or options.gpu_fraction != RunOptions.gpu_fraction
        if has_gpu_options and set(map(self.compute_settings.device_for, self.all_extractors)) == {"cpu"}:
            yield "--gpu-workers and --gpu-fraction have no effect without --device cuda"
        if options.chunk_size and options.backend != "kaldifeat":
            yield "--chunk-size has no effect without --backend kaldifeat"


def default_channels(steps: Iterable[Step]) -> str | None:
    """Returns what `--channels` is unless it is given. A trimmed cut keeps its supervision's channel."""
    before_trimming = takewhile(lambda step: not isinstance(step, TrimToSupervisions), steps)
    return "mean" if any(step.averages_channels for step in before_trimming) else None
