"""Makes a checked `Job` of the flags, keyword arguments and config that a run is given."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

from melmill.common.errors import Refused
from melmill.common.lhotse_internals import resampler_in_use
from melmill.common.storage import StoragePath, choose_endpoint
from melmill.common.validation import convert, option_types, plain, unknown, updated
from melmill.compute.sizing import ComputeSettings
from melmill.config.declaring import flags_of, settings_from
from melmill.config.files import find_config, read_config
from melmill.config.options import RunOptions
from melmill.config.outputs import Request, parse_set, requests_of
from melmill.config.steps import steps_of
from melmill.dataset.keys import AUDIO
from melmill.engine.pools import Bounds
from melmill.extractors.base import Extractor
from melmill.inputs.settings import Columns, ReadSettings
from melmill.scan.settings import ScanSettings
from melmill.steps.base import LabelStep, Step

KEYS = list(flags_of(RunOptions))
# In the values of these options, letter case and spaces do not count.
WORDS = ("workers", "gpu_workers", "channels", "max_rejects")


@dataclass(frozen=True)
class Job:
    options: RunOptions
    requests: tuple[Request, ...]
    steps: tuple[Step, ...]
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
        return [*self.extractors, *(step.extractor for step in self.steps if isinstance(step, LabelStep))]

    def with_extractors(self, change: Callable[[Request], Extractor]) -> "Job":
        return replace(self, requests=tuple(one._replace(extractor=change(one)) for one in self.requests))

    @property
    def compute_settings(self) -> ComputeSettings:
        return settings_from(self.options, ComputeSettings)

    def scan_settings(self, watches: bool = False) -> ScanSettings:
        options = self.options
        first = self.requests[0]
        reading = settings_from(
            options,
            ReadSettings,
            root=StoragePath.of(options.audio_root or "."),
            dataset=self.dataset,
            scan_id=uuid.uuid4().hex,
            columns=Columns(options.audio_column, cast(str, options.text_column), options.id_column),
        )
        return settings_from(
            options,
            ScanSettings,
            reading=reading,
            steps=self.steps,
            resampler=resampler_in_use(),
            sampling_rate=first.extractor.frame_format.sampling_rate,
            keeps_features=bool(first.field),
            stores_audio=any(request.field == AUDIO for request in self.requests),
            makes_paths_absolute=bool(options.audio_root),
            watches=watches,
            keeps_json=options.trust_stored
            or not options.dry_run
            or len(self.all_extractors) > len(self.requests),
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


def resolve(given: Mapping[str, Any]) -> Job:
    """Checks the given options, which override those in the file that `config` names. None means
    not given.
    """
    given = {
        plain(key): value for key, value in given.items() if value is not None and not is_empty_list(value)
    }
    cuts = given.pop("inputs") if is_cuts(given.get("inputs")) else None
    for key in "inputs", "output", "audio_root", "config", "features", "drop_overlap":
        for path in given[key] if isinstance(given.get(key), list | tuple) else [given.get(key)]:
            if isinstance(path, str):
                choose_endpoint(path)
    permissions = [convert(given.get(key, False), bool, key) for key in ("allow_code", "allow_commands")]
    allows_code = any(permissions)
    place = find_config(convert(given["config"], str, "config")) if "config" in given else None
    saved = read_config(place) if place else {}
    try:
        job = build(saved, given, allows_code)
    except Refused as error:
        raise Refused(
            f"{place}: {error}" if saved and lies_in(saved, allows_code, error) else str(error)
        ) from None
    check(job)
    if cuts is not None:
        job = replace(job, options=replace(job.options, inputs=()), cuts=cuts)
    elif not job.options.inputs or "" in cast(tuple, job.options.inputs):
        raise Refused("no input: name a manifest or a folder")
    if not job.options.output:
        raise Refused("no output: name the dataset with -o")
    return job


def lies_in(saved: dict[str, Any], allows_code: bool, fault: Refused) -> bool:
    """Returns whether a config has the same fault without the flags, so that the message should
    name the file.
    """
    try:
        build(saved, {}, allows_code)
    except Refused as error:
        return str(error) == str(fault)
    return False


def is_empty_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and not value


def is_cuts(value: Any) -> bool:
    """Returns whether the inputs are a CutSet, or any other collection or stream of Lhotse's cuts."""
    if isinstance(value, list | tuple):
        return hasattr(value[0], "to_dict")
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | os.PathLike | Mapping)


def build(saved: dict[str, Any], flags: dict[str, Any], allows_code: bool) -> Job:
    given = saved | flags
    for key in given.keys() - KEYS:
        raise unknown("option", key, KEYS, "see `melmill run --help`")
    changes = parse_set(saved.get("set", {})) | parse_set(flags.get("set", {}))
    steps = steps_of(saved, flags, changes, allows_code)
    requests = requests_of(saved, flags, changes, allows_code)
    own = {key: value for key, value in given.items() if key in option_types(RunOptions)}
    own |= {key: plain(own[key]).replace(" ", "") for key in WORDS if key in own}
    if isinstance(own.get("moved_audio"), Mapping):
        own["moved_audio"] = [f"{old}={new}" for old, new in own["moved_audio"].items()]
    chunk_size = next((request.chunk_size for request in requests if request.chunk_size), None)
    return Job(updated(RunOptions(chunk_size=chunk_size), own), tuple(requests), steps)


def check(job: Job) -> None:
    options = job.options
    for key in "workers", "gpu_workers":
        if (bounds := Bounds.parse(getattr(options, key))) and bounds.least > bounds.most:
            raise Refused(f"{key} must be MIN:MAX, with the smaller first")
    root = StoragePath.of(options.audio_root or ".")
    if not root.remote and not root.is_folder() and not options.trust_stored:
        raise Refused(f"audio_root {root} is not a folder")
    if options.device == "cuda" and all(extractor.gpu_cost is None for extractor in job.all_extractors):
        raise Refused(f"--device cuda: {job.extractors[0].why_no_gpu}")
    if options.backend != "auto" and not any(extractor.has_backends for extractor in job.extractors):
        raise Refused(f"--backend is for melmill's own front ends, and not for {job.extractors[0].name}")
    labels = [step for step in job.steps if isinstance(step, LabelStep)]
    for name in {one.name for one in job.requests} & {
        name for step in labels for name in (step.label, *step.claims)
    }:
        raise Refused(f"a label and a field are both named {name}: give the field another name")
    for extractor in job.extractors:
        extractor.check(job.compute_settings.placement(options.device, extractor))
