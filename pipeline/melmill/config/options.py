"""The options of a run, from flags, keyword arguments and `--config`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from melmill.config import features
from melmill.config.documents import parse_yaml, read_mapping
from melmill.config.steps import STEPS, Step, take_steps
from melmill.config.values import convert, flatten, plain, unknown, updated
from melmill.errors import Refused
from melmill.storage import Place
from melmill_kernels.definitions import Definition, Fbank, Kaldi


@dataclass(frozen=True)
class Options:
    inputs: tuple[str, ...] = ()
    output: str = ""
    encoding: Literal["compact", "float16", "float32"] = "compact"
    backend: Literal["auto", "native", "torch", "kaldifeat"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    address: str | None = None
    workers: str | None = None
    gpu_workers: str | None = None
    gpu_fraction: float = 0.5
    batch_seconds: float | None = None
    shard_hours: float = 2.0
    decode_timeout: float = 120.0
    channels: str | None = None
    audio_root: str | None = None
    moved_audio: tuple[str, ...] = ()
    allow_commands: bool = False
    max_rejects: str = "0"
    replace: bool = False
    dry_run: bool = False
    quiet: bool = False
    chunk_size: int | None = None
    definition: Definition = Fbank()
    steps: tuple[Step, ...] = ()

    def allowed_rejects(self, cuts: int) -> float:
        share = self.max_rejects.endswith("%")
        return float(self.max_rejects[:-1]) * cuts / 100 if share else int(self.max_rejects)


KEYS = [f.name for f in fields(Options) if f.name != "definition"]
KEYS += ["features", "set", "min_duration", "max_duration", *STEPS]
PATTERNS = {
    "workers": (r"[1-9]\d{0,5}(:[1-9]\d{0,5})?", "a count, or MIN:MAX"),
    "gpu_workers": (r"[1-9]\d{0,5}(:[1-9]\d{0,5})?", "a count, or MIN:MAX"),
    "channels": (r"mix|split|\d{1,4}", "mix, split or a channel's number"),
    "max_rejects": (r"\d{1,12}|\d{1,3}(\.\d+)?%", "a count, or a share such as 0.1%"),
}
LARGEST = {"gpu_fraction": 1, "batch_seconds": 3600, "shard_hours": 100, "decode_timeout": 86400}


def resolve(given: Mapping[str, Any]) -> Options:
    """What is given overrides the file that it names as `config`. None means not given."""
    given = {plain(key): value for key, value in given.items() if value is not None and value not in ((), [])}
    if "config" in given:
        place = Place.of(convert(given.pop("config"), str, "config"))
        saved = read_config(place)
        try:
            build(dict(saved))
        except Refused as error:
            raise Refused(f"{place}: {error}") from None
        given = saved | given | {"set": settings(saved.get("set", {})) | settings(given.get("set", {}))}
    options = build(given)
    if not options.inputs or not all(options.inputs):
        raise Refused("no input: name a manifest or a folder")
    if not options.output:
        raise Refused("no output: name the dataset with -o")
    return options


def read_config(place: Place) -> dict[str, Any]:
    saved = {plain(key): value for key, value in read_mapping(place).items() if value is not None}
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
    return {plain(key): parse_yaml(value, f"--set {key}") for key, _, value in pairs}


def build(given: dict[str, Any]) -> Options:
    for key in given.keys() - KEYS:
        raise unknown("option", key, KEYS)
    named = given.pop("features", "fbank")
    named = named if isinstance(named, Mapping) else convert(named, str, "features")
    definition, chunk_size = features.choose(named, settings(given.pop("set", {})))
    steps = take_steps(given)
    if isinstance(moved := given.get("moved_audio"), Mapping):
        given["moved_audio"] = [f"{old}={new}" for old, new in moved.items()]
    options = updated(Options(chunk_size=chunk_size), given)
    for key, (pattern, rule) in PATTERNS.items():
        if (value := getattr(options, key)) is not None:
            if not re.fullmatch(pattern, word := plain(value).replace(" ", ""), re.ASCII):
                raise Refused(f"{key} must be {rule}, not {value!r}")
            options = updated(options, {key: word})
    options = replace(options, definition=definition, steps=steps)
    check(options)
    return options


def check(options: Options) -> None:
    for key, largest in LARGEST.items():
        if (value := getattr(options, key)) is not None and not 0 < value <= largest:
            raise Refused(f"{key} must be above 0 and at most {largest}")
    for key in ("workers", "gpu_workers"):
        low, high = pool_size(getattr(options, key), 1, 1)
        if low > high:
            raise Refused(f"{key} must be MIN:MAX, with the smaller first")
    if options.chunk_size is not None and options.chunk_size < 1:
        raise Refused("chunk_size must be 1 or more")
    if not all(re.fullmatch(r"[^=]+=.+", move) for move in options.moved_audio):
        raise Refused("moved_audio must be OLD_PREFIX=NEW_PREFIX")
    if (
        options.audio_root
        and not (root := Place.of(options.audio_root)).remote
        and not os.path.isdir(root.url)
    ):
        raise Refused(f"audio_root {root} is not a folder")
    spec = options.definition.spec()
    if not spec.log and options.encoding != "float32":
        raise Refused("use_log_fbank=false needs --encoding float32: no fixed step suits linear energies")
    if options.backend == "kaldifeat":
        if not isinstance(options.definition, Kaldi):
            raise Refused(f"kaldifeat computes fbank and mfcc, not {options.definition.name}")
        if spec.fft_size % 2 or not spec.filters.any(axis=1).all():
            raise Refused("kaldifeat needs an even FFT size and no empty mel filter: use --backend native")


def pool_size(size: str | None, low: int, high: int) -> tuple[int, int]:
    """The smallest and largest pool that `N` or `MIN:MAX` allows; `low` and `high` if there is no size."""
    return (int(size.split(":")[0]), int(size.split(":")[-1])) if size else (low, high)
