"""Translates what Lhotse's extractors save with `to_yaml` into our options."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from melmill.errors import Refused
from melmill.extractors.kaldi import FrameOptions
from melmill.validation import convert, plain

Options = dict[str, Any]
# Lhotse's name for an option, our name, and how many of its units make one of ours.
SPELLINGS = {
    "frame_opts.samp_freq": ("frame_opts.sampling_rate", 1),
    "frame_opts.frame_shift_ms": ("frame_opts.frame_shift", 1000),
    "frame_opts.frame_length_ms": ("frame_opts.frame_length", 1000),
}


def respelled(options: Options) -> Options:
    for saved, (key, scale) in SPELLINGS.items():
        if saved in options:
            if key in options:
                raise Refused(f"{saved} and {key} are one option: give only one")
            options[key] = round(convert(options.pop(saved), float, saved) / scale, 12)
    return options


def as_it_is(name: str, options: Options) -> Options:
    return options | {"type": name}


def from_whisper(options: Options) -> Options:
    return {"num_bins" if key == "num_filters" else key: value for key, value in options.items()} | {
        "type": "whisper"
    }


def from_flat_kaldi(name: str, options: Options) -> Options:
    """The options of Lhotse's `Fbank` and `Mfcc`, under kaldifeat's names."""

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
    names |= {
        "num_filters": "mel_opts.num_bins",
        "low_freq": "mel_opts.low_freq",
        "high_freq": "mel_opts.high_freq",
    }
    return {names.get(key, key): value for key, value in options.items()} | {"type": name}


TRANSLATIONS: dict[str, Callable[[Options], Options]] = {
    "kaldifeat_fbank": partial(as_it_is, "fbank"),
    "kaldifeat_mfcc": partial(as_it_is, "mfcc"),
    "melmill_fbank": partial(as_it_is, "fbank"),
    "melmill_mfcc": partial(as_it_is, "mfcc"),
    "kaldi_fbank": partial(from_flat_kaldi, "fbank"),
    "kaldi_mfcc": partial(from_flat_kaldi, "mfcc"),
    "whisper_fbank": from_whisper,
    "melmill_whisper": from_whisper,
}


def translated(options: Options) -> Options:
    """With our `type`. What is not Lhotse's stays as it is."""
    saved_as = options.pop("feature_type", "")
    kind = plain(options.pop("type", "") or saved_as)
    if saved_as and kind in ("fbank", "mfcc") and "min_duration" in options:
        raise Refused(
            f"feature_type {kind!r} is Lhotse's torchaudio extractor: save a config of Fbank or Mfcc"
        )
    return TRANSLATIONS[kind](options) if kind in TRANSLATIONS else as_it_is(kind, options)
