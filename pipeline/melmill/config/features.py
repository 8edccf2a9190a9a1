"""Turns `--features` and `--set` into a feature definition. Lhotse's saved configs are read too."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from melmill.config.documents import read_mapping
from melmill.config.values import convert, flatten, plain, unknown, updated
from melmill.errors import Refused
from melmill.storage import Place
from melmill_kernels.definitions import DEFINITIONS, Definition, FrameOptions, Kaldi, Whisper

LHOTSE_TYPES = {
    "kaldifeat_fbank": "fbank",
    "kaldifeat_mfcc": "mfcc",
    "kaldi_fbank": "fbank",
    "kaldi_mfcc": "mfcc",
    "whisper_fbank": "whisper",
    "melmill_fbank": "fbank",
    "melmill_mfcc": "mfcc",
    "melmill_whisper": "whisper",
}
SPELLINGS = {
    "frame_opts.samp_freq": ("frame_opts.sampling_rate", 1),
    "frame_opts.frame_shift_ms": ("frame_opts.frame_shift", 1000),
    "frame_opts.frame_length_ms": ("frame_opts.frame_length", 1000),
}


class Features(NamedTuple):
    definition: Definition
    chunk_size: int | None = None  # bounds memory, and changes no number


def choose(features: str | Mapping[str, Any], changes: Mapping[str, Any]) -> Features:
    if isinstance(features, Mapping):
        return from_mapping(features, changes)
    if plain(features) in {*DEFINITIONS, *LHOTSE_TYPES}:
        return from_mapping({"type": features}, changes)
    place = Place.of(features)
    if not any(mark in features for mark in "./") and not place.exists():
        raise unknown("features", features, DEFINITIONS)
    mapping = read_mapping(place)
    try:
        return from_mapping(mapping, changes)
    except Refused as error:
        raise Refused(f"{place}{' with --set' if changes else ''}: {error}") from None


def from_mapping(mapping: Mapping[str, Any], changes: Mapping[str, Any] | None = None) -> Features:
    options = dict(flatten(mapping))
    kind = plain(options.pop("type", "") or options.get("feature_type", ""))
    # torchaudio's extractors are saved as feature_type fbank and mfcc too, with other options and numbers.
    if "feature_type" in options and kind in DEFINITIONS and "min_duration" in options:
        raise Refused(
            f"feature_type {kind!r} is Lhotse's torchaudio extractor: save a config of Fbank or Mfcc"
        )
    options.pop("feature_type", None)
    if not kind:
        raise Refused(f"`type` is missing: give one of {', '.join(DEFINITIONS)}")
    if kind not in {*DEFINITIONS, *LHOTSE_TYPES}:
        raise unknown("feature type", kind, DEFINITIONS)
    if kind in ("kaldi_fbank", "kaldi_mfcc"):
        options = from_lhotse_kaldi(options, LHOTSE_TYPES[kind])
    elif "num_filters" in options and LHOTSE_TYPES.get(kind) == "whisper":
        options["num_bins"] = options.pop("num_filters")
    options = respell(options) | respell(dict(flatten(changes or {})))
    options.pop("device", None)
    chunk_size = convert(options.pop("chunk_size", None), int | None, "chunk_size")
    if chunk_size is not None and chunk_size < 1:
        raise Refused("chunk_size must be 1 or more")
    return Features(checked(updated(DEFINITIONS[LHOTSE_TYPES.get(kind, kind)](), options)), chunk_size)


def checked(definition: Definition) -> Definition:
    if isinstance(definition, Kaldi):
        frame = replace(definition.frame_opts, window_type=plain(definition.frame_opts.window_type))
        definition = replace(definition, frame_opts=frame)
    try:
        definition.spec()
    except ValueError as error:
        raise Refused(str(error)) from None
    return definition


def respell(options: dict[str, Any]) -> dict[str, Any]:
    for saved, (key, scale) in SPELLINGS.items():
        if saved in options:
            if key in options:
                raise Refused(f"{saved} and {key} are one option: give only one")
            options[key] = round(convert(options.pop(saved), float, saved) / scale, 12)
    return options


def from_lhotse_kaldi(options: dict[str, Any], name: str) -> dict[str, Any]:
    """The flat options of Lhotse's `Fbank` and `Mfcc`, under kaldifeat's names."""

    def refuse(option: str, instead: str) -> Refused:
        return Refused(f"{option} is not supported in this kind of config, as Lhotse then {instead}")

    def flag(key: str, default: bool) -> bool:
        return convert(options.pop(key, default), bool, key)

    if plain(options.get("window_type")) == "blackman":
        raise refuse("window_type: blackman", "uses another window than Kaldi")
    if not flag("torchaudio_compatible_mel_scale", True):
        raise refuse("torchaudio_compatible_mel_scale: false", "uses other filters than Kaldi")
    if flag("use_energy", False):
        raise refuse("use_energy: true", "computes another energy than Kaldi")
    if flag("use_fft_mag", False):
        if name == "mfcc":
            raise refuse("use_fft_mag: true", "takes cepstra of magnitudes, which Kaldi does not")
        options["use_power"] = False
    options.pop("norm_filters", None)  # Lhotse ignores it on Kaldi's mel scale
    if (bins := options.pop("num_mel_bins", None)) is not None:
        options["num_filters"] = bins
    names = {key: f"frame_opts.{key}" for key in asdict(FrameOptions())}
    names |= {"num_filters": "mel_opts.num_bins"} | {
        key: f"mel_opts.{key}" for key in ("low_freq", "high_freq")
    }
    return {names.get(key, key): value for key, value in options.items()}


def to_mapping(definition: Definition) -> dict[str, Any]:
    """As saved in a dataset."""
    mapping = {"type": definition.name, **asdict(definition)}
    if "mel_opts" in mapping:
        mapping["mel_opts"]["debug_mel"] = False
    if "filters" in mapping:
        mapping["filters"] = [list(row) for row in mapping["filters"]]
    return mapping


def lhotse_type(definition: Definition) -> str:
    """The extractor whose `mix` and `compute_energy` suit these features."""
    if isinstance(definition, Whisper):
        return "whisper-fbank"
    if isinstance(definition, Kaldi):
        return f"kaldi-{definition.name}" if definition.spec().log else "melmill-linear"
    return "melmill-mel"
