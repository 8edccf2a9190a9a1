"""The options of a run, from flags, keyword arguments and `--config`."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from msgspec import Meta

from melmill.config import features, shipped, steps
from melmill.config.kaldi_configs import is_kaldi_config
from melmill.dataset.schema import Header
from melmill.documents import parse_mapping, parse_yaml, read_text
from melmill.errors import Refused
from melmill.executors.pools import Bounds
from melmill.extractors.base import DERIVED, Extractor, Placement
from melmill.extractors.kaldi import Fbank
from melmill.steps.base import Step
from melmill.storage import StoragePath, choose_endpoint
from melmill.validation import convert, flatten, option_types, plain, unknown, updated


def up_to(largest: float) -> Meta:
    return Meta(gt=0, le=largest, description=f"above 0 and at most {largest}")


def like(pattern: str, description: str) -> Meta:
    return Meta(pattern=f"(?a)^({pattern})\\Z", description=description)


PoolBounds = Annotated[str, like(r"[1-9]\d{0,5}(:[1-9]\d{0,5})?", "a count, or MIN:MAX")]
ShardHours = Annotated[float, up_to(100)]
WORDS = ("workers", "gpu_workers", "channels", "max_rejects")  # in which case and spaces do not count
FieldName = Annotated[str, like(r"[A-Za-z]\w{0,99}", "a name such as codes")]
JOB_FOLDER = "/runtime_resources/working_dir_files/"  # A Ray job starts in a temporary folder below this.
VECTOR_FIELD = "embedding"
# `cut.NAME` and `cut.load_NAME()` must be free.
TAKEN_FIELDS = """
    id type start end duration channel supervisions recording recording_id features custom audio video tracks
    frame_shift sampling_rate num_frames num_features num_samples num_channels features_type text
"""


@dataclass(frozen=True)
class Options:
    inputs: tuple[str, ...] = ()
    output: str = ""
    split: str | None = None
    subset: str | None = None
    take: Literal["audio", "shards", "tables"] | None = None
    audio_column: str | None = None
    text_column: str | None = None
    id_column: str | None = None
    encoding: Literal["compact", "float16", "float32"] | None = None
    field: FieldName | None = None
    backend: Literal["auto", "native", "torch", "kaldifeat"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    executor: Literal["auto", "ray", "local"] = "auto"
    address: str | None = None
    workers: PoolBounds | None = None
    gpu_workers: PoolBounds | None = None
    gpu_fraction: Annotated[float, up_to(1)] = 0.5
    batch_seconds: Annotated[float, up_to(3600)] | None = None
    shard_hours: ShardHours = 2.0
    decode_timeout: Annotated[float, up_to(86400)] = 120.0
    channels: Annotated[str, like(r"mix|split|\d{1,4}", "mix, split or a channel's number")] | None = None
    audio_root: str | None = None
    moved_audio: tuple[Annotated[str, like(r"[^=]+=.+", "OLD_PREFIX=NEW_PREFIX")], ...] = ()
    trust_stored: bool = False
    allow_commands: bool = False
    allow_code: bool = False
    max_rejects: Annotated[str, like(r"\d{1,12}|\d{1,3}(\.\d+)?%", "a count, or a share such as 0.1%")] = "0"
    replace: bool = False
    leave_shards: bool = False
    dry_run: bool = False
    quiet: bool = False
    chunk_size: Annotated[int, Meta(ge=1, description="1 or more")] | None = None
    extractor: Extractor = dataclasses.field(default=Fbank(), metadata=DERIVED)
    steps: tuple[Step, ...] = dataclasses.field(default=(), metadata=DERIVED)
    cuts: Iterable[Any] | None = dataclasses.field(
        default=None, metadata=DERIVED, repr=False
    )  # in place of inputs

    def allowed_rejects(self, cuts: int) -> float:
        if self.max_rejects.endswith("%"):
            return float(self.max_rejects[:-1]) * cuts / 100
        return int(self.max_rejects)

    def unused(self) -> Iterator[str]:
        """Yields a note for each option that the other options leave without effect."""
        stays_on_cpus = self.device == "cpu" or (
            self.device == "auto" and self.extractor.why_a_gpu_does_not_pay(self.backend)
        )
        if stays_on_cpus and (self.gpu_workers or self.gpu_fraction != Options.gpu_fraction):
            yield "--gpu-workers and --gpu-fraction have no effect without --device cuda"
        if self.chunk_size and self.backend != "kaldifeat":
            yield "--chunk-size has no effect without --backend kaldifeat"

    def placement(self, device: str) -> Placement:
        return Placement(device, self.backend, self.chunk_size, self.gpu_fraction)

    def header(self) -> Header:
        output = self.extractor.output
        encoding = self.encoding or output.encoding
        return Header(
            features=self.extractor.options(),
            encoding=encoding,
            step=output.step if encoding == "compact" else 1.0,
            num_features=output.width,
            sampling_rate=output.sampling_rate,
            frame_shift=output.frame_shift,
            lhotse_type=output.lhotse_type,
            padding=output.padding,
            field=self.field or (None if output.frame_shift else VECTOR_FIELD),
        )


KEYS = [*option_types(Options), "features", "set", *steps.KEYS]


def resolve(given: Mapping[str, Any]) -> Options:
    """What is given overrides the file that it names as `config`. None means not given."""
    given = {
        plain(key): value for key, value in given.items() if value is not None and not is_empty_list(value)
    }
    cuts = given.pop("inputs") if is_cuts(given.get("inputs")) else None
    for key in "inputs", "output", "audio_root", "config", "features", "drop_overlap":
        for path in given[key] if isinstance(given.get(key), list | tuple) else [given.get(key)]:
            if isinstance(path, str):
                choose_endpoint(path)
    layers = [given]
    flags = [convert(given.get(key, False), bool, key) for key in ("allow_code", "allow_commands")]
    allows_code = any(flags) or features.names_code(given.get("features"))
    if "config" in given:
        place = find_config(convert(given.pop("config"), str, "config"))
        layers.insert(0, read_config(place))
        try:
            layers[0] = {
                key: value for key, value in layers[0].items() if key != "features" or key not in given
            }
            checked = {
                key: value for key, value in layers[0].items() if key != "set" or "features" not in given
            }
            build([checked], allows_code, is_complete=False)
        except Refused as error:
            raise Refused(f"{place}: {error}") from None
    options = build(layers, allows_code)
    if cuts is not None:
        options = replace(options, inputs=(), cuts=cuts)
    elif not options.inputs or not all(options.inputs):
        raise Refused("no input: name a manifest or a folder")
    if not options.output:
        raise Refused("no output: name the dataset with -o")
    return options


def is_empty_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and not value


def is_cuts(value: Any) -> bool:
    """A CutSet, or any other collection or stream of Lhotse's cuts."""
    if isinstance(value, list | tuple):
        return hasattr(value[0], "to_dict")
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | os.PathLike | Mapping)


def find_config(name: str) -> StoragePath:
    known = shipped.definitions() | shipped.recipes()
    if place := shipped.find(name, known):
        return place
    if re.fullmatch(r"[\w-]+", name) and not StoragePath.of(name).exists():
        raise unknown("config", name, known, f"give a file, or one of {', '.join(shipped.recipes())}")
    if JOB_FOLDER in StoragePath.of(name).url and not StoragePath.of(name).exists():
        raise Refused(
            f"there is no {name} in the job's working directory, which is a copy of the folder that was sent "
            "with the job. Give a path from that folder, an absolute path on shared storage, or a URL."
        )
    return StoragePath.of(name)


def read_config(place: StoragePath) -> dict[str, Any]:
    text = read_text(place)
    mapping = {"type": "Kaldi's"} if is_kaldi_config(place, text) else parse_mapping(text, place)
    saved = {plain(key): value for key, value in mapping.items() if value is not None}
    if "type" in saved or "feature_type" in saved:  # a definition alone
        return {"features": place.url}
    # A config may come from a stranger. It cannot allow itself to run code, or send the keys to a cluster.
    saved = {key: value for key, value in saved.items() if key not in ("allow_code", "allow_commands")}
    if plain(saved.get("address", "auto")) not in ("auto", "local"):
        raise Refused(f"{place}: a config cannot name a cluster. Pass --address, or set RAY_ADDRESS.")
    # A definition file lies beside its config. Corpus paths start from where the command is run.
    name = saved.get("features")
    if isinstance(name, str) and "." in name and "\0" not in name and (place.parent / name).exists():
        saved["features"] = (place.parent / name).url
    return saved


def settings(given: Any) -> dict[str, Any]:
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


def build(layers: list[dict[str, Any]], allows_code: bool, is_complete: bool = True) -> Options:
    """Later layers override earlier ones."""
    given = {key: value for layer in layers for key, value in layer.items()}
    for key in given.keys() - KEYS:
        raise unknown("option", key, KEYS, "see `melmill run --help`")
    changes = {key: value for layer in layers for key, value in settings(layer.get("set", {})).items()}
    chosen = features.choose(given.get("features", "fbank"), changes, allows_code)
    own = {key: value for key, value in given.items() if key in option_types(Options)}
    own |= {key: plain(own[key]).replace(" ", "") for key in WORDS if key in own}
    if isinstance(own.get("moved_audio"), Mapping):
        own["moved_audio"] = [f"{old}={new}" for old, new in own["moved_audio"].items()]
    options = Options(chunk_size=chosen.chunk_size, extractor=chosen.extractor, steps=steps.steps_of(layers))
    options = updated(options, own)
    if is_complete:
        check(options)
    return options


def check(options: Options) -> None:
    for key in "workers", "gpu_workers":
        if (bounds := pool_bounds(getattr(options, key))) and bounds.least > bounds.most:
            raise Refused(f"{key} must be MIN:MAX, with the smaller first")
    root = StoragePath.of(options.audio_root or ".")
    if not root.remote and not root.is_folder() and not options.trust_stored:
        raise Refused(f"audio_root {root} is not a folder")
    if options.field in TAKEN_FIELDS.split():
        raise Refused(f"a cut has its own {options.field}: give --field another name")
    if options.encoding and options.extractor.output.encoding.startswith("int"):
        raise Refused("integers are stored exactly: leave --encoding out")
    if options.device == "cuda" and options.extractor.gpu_cost is None:
        raise Refused("--device cuda: this extractor's config has no `device`")
    if options.encoding == "compact" and not options.extractor.output.step:
        raise Refused("no fixed step suits these values: leave --encoding out, or pass --encoding float32")
    options.extractor.check(options.placement(options.device))


def pool_bounds(size: str | None) -> Bounds | None:
    """From `N` or `MIN:MAX`."""
    return Bounds(int(size.split(":")[0]), int(size.split(":")[-1])) if size else None
