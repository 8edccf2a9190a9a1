"""Makes a checked `Job` of the flags, keyword arguments and config that a run is given."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

from melmill.common.documents import parse_yaml
from melmill.common.errors import Refused
from melmill.common.lhotse_internals import resampler_in_use
from melmill.common.storage import StoragePath, choose_endpoint
from melmill.common.validation import convert, flatten, option_types, plain, unknown, updated
from melmill.compute.sizing import ComputeSettings
from melmill.config import features
from melmill.config.declaring import flags_of, settings_from
from melmill.config.files import find_config, read_config
from melmill.config.options import RunOptions
from melmill.config.steps import steps_of
from melmill.dataset.header import Header
from melmill.engine.pools import Bounds
from melmill.extractors.base import Extractor
from melmill.inputs.settings import Columns, ReadSettings
from melmill.plan.outputs import Output
from melmill.scan.settings import ScanSettings
from melmill.steps.base import Step

KEYS = list(flags_of(RunOptions))
# In the values of these options, letter case and spaces do not count.
WORDS = ("workers", "gpu_workers", "channels", "max_rejects")
VECTOR_FIELD = "embedding"
# A field cannot have these names, as `cut.NAME` or `cut.load_NAME()` is taken.
TAKEN_FIELDS = """
    id type start end duration channel supervisions recording recording_id features custom audio video tracks
    frame_shift sampling_rate num_frames num_features num_samples num_channels features_type text
"""


@dataclass(frozen=True)
class Job:
    options: RunOptions
    extractor: Extractor
    steps: tuple[Step, ...]
    cuts: Iterable[Any] | None = field(default=None, repr=False)  # These stand in place of the inputs.

    @property
    def dataset(self) -> StoragePath:
        return StoragePath.of(self.options.output or "")

    @property
    def output(self) -> Output:
        frames = self.extractor.frame_format
        encoding = self.options.encoding or frames.encoding
        header = Header(
            features=self.extractor.options(),
            encoding=encoding,
            step=frames.step if encoding == "compact" else 1.0,
            num_features=frames.width,
            sampling_rate=frames.sampling_rate,
            frame_shift=frames.frame_shift,
            lhotse_type=frames.lhotse_type,
            padding=frames.padding,
            field=self.options.field or (None if frames.frame_shift else VECTOR_FIELD),
        )
        return Output(self.extractor, header, self.dataset)

    @property
    def compute_settings(self) -> ComputeSettings:
        return settings_from(self.options, ComputeSettings)

    def scan_settings(self) -> ScanSettings:
        options = self.options
        header = self.output.header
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
            sampling_rate=header.sampling_rate,
            keeps_features=bool(header.field),
            makes_paths_absolute=bool(options.audio_root),
            keeps_json=options.trust_stored or not options.dry_run,
        )

    def allowed_rejects(self, cuts: int) -> float:
        allowance = str(self.options.max_rejects)
        return float(allowance[:-1]) * cuts / 100 if allowance.endswith("%") else int(allowance)

    def unused_options(self) -> Iterator[str]:
        """Yields a note for each option that the other options leave without effect."""
        options = self.options
        has_gpu_options = options.gpu_workers or options.gpu_fraction != RunOptions.gpu_fraction
        if has_gpu_options and self.compute_settings.pool_request(self.extractor).device == "cpu":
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
    allows_code = any(permissions) or features.names_code(given.get("features"))
    saved = {}
    if "config" in given:
        saved = read_config(place := find_config(convert(given["config"], str, "config")))
        overridden = ("features", "set") if "features" in given else ()
        try:  # This finds the faults that lie in the file, so that the message can name it.
            build({key: value for key, value in saved.items() if key not in overridden}, {}, allows_code)
        except Refused as error:
            raise Refused(f"{place}: {error}") from None
    job = build(saved, given, allows_code)
    check(job)
    if cuts is not None:
        job = replace(job, options=replace(job.options, inputs=()), cuts=cuts)
    elif not job.options.inputs or "" in cast(tuple, job.options.inputs):
        raise Refused("no input: name a manifest or a folder")
    if not job.options.output:
        raise Refused("no output: name the dataset with -o")
    return job


def is_empty_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and not value


def is_cuts(value: Any) -> bool:
    """Returns whether the inputs are a CutSet, or any other collection or stream of Lhotse's cuts."""
    if isinstance(value, list | tuple):
        return hasattr(value[0], "to_dict")
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | os.PathLike | Mapping)


def parse_set(given: Any) -> dict[str, Any]:
    """Returns the values of `--set` by their keys."""
    if isinstance(given, Mapping):
        return dict(flatten(given))
    pairs = [text.partition("=") for text in convert(given, tuple[str, ...], "set")]
    if wrong := [key for key, sign, _ in pairs if not sign]:
        raise Refused(f"--set takes KEY=VALUE, such as mel_opts.num_bins=40, not {wrong[0]!r}")
    found: dict[str, Any] = {}
    for key, _, text in pairs:
        value = parse_yaml(text, f"--set {key}")
        if repr(found.setdefault(plain(key), value)) != repr(value):
            raise Refused(f"--set gives {key} two values, {found[plain(key)]} and {value}: give only one")
    return found


def build(saved: dict[str, Any], flags: dict[str, Any], allows_code: bool) -> Job:
    given = saved | flags
    for key in given.keys() - KEYS:
        raise unknown("option", key, KEYS, "see `melmill run --help`")
    changes = parse_set(saved.get("set", {})) | parse_set(flags.get("set", {}))
    chosen = features.choose(given.get("features", RunOptions.features), changes, allows_code)
    own = {key: value for key, value in given.items() if key in option_types(RunOptions)}
    own |= {key: plain(own[key]).replace(" ", "") for key in WORDS if key in own}
    if isinstance(own.get("moved_audio"), Mapping):
        own["moved_audio"] = [f"{old}={new}" for old, new in own["moved_audio"].items()]
    return Job(updated(RunOptions(chunk_size=chosen.chunk_size), own), chosen.extractor, steps_of(given))


def check(job: Job) -> None:
    options = job.options
    frames = job.extractor.frame_format
    for key in "workers", "gpu_workers":
        if (bounds := Bounds.parse(getattr(options, key))) and bounds.least > bounds.most:
            raise Refused(f"{key} must be MIN:MAX, with the smaller first")
    root = StoragePath.of(options.audio_root or ".")
    if not root.remote and not root.is_folder() and not options.trust_stored:
        raise Refused(f"audio_root {root} is not a folder")
    if options.field in TAKEN_FIELDS.split():
        raise Refused(f"a cut has its own {options.field}: give --field another name")
    if options.encoding and frames.encoding.startswith("int"):
        raise Refused("integers are stored exactly: leave --encoding out")
    if options.device == "cuda" and job.extractor.gpu_cost is None:
        raise Refused("--device cuda: this extractor's config has no `device`")
    if options.encoding == "compact" and not frames.step:
        raise Refused("no fixed step suits these values: leave --encoding out, or pass --encoding float32")
    job.extractor.check(job.compute_settings.placement(options.device))
