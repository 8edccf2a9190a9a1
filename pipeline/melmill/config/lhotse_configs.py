"""Translates what Lhotse's extractors save with `to_yaml` into our options."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from melmill.common.errors import Refused
from melmill.common.validation import convert, plain
from melmill.extractors.front_ends.kaldi import FrameOptions, MelOptions

Options = dict[str, Any]
LHOTSE_EPSILON = 1e-15
# Each of Lhotse's names has our name, and the number of its units that make one of ours.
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


def grouped(options: Options) -> Options:
    """Renames Lhotse's flat options to kaldifeat's nested ones."""
    names = {key: f"frame_opts.{key}" for key in asdict(FrameOptions())}
    names |= {key: f"mel_opts.{key}" for key in asdict(MelOptions())}
    names |= dict.fromkeys(("num_filters", "num_mel_bins"), "mel_opts.num_bins")
    names["preemphasis_coefficient"] = "frame_opts.preemph_coeff"
    return {names.get(key, key): value for key, value in options.items()}


def from_flat_kaldi(fixed: Options, options: Options) -> Options:
    """Translates Lhotse's `Fbank`, `Mfcc` and spectrograms, which depart from Kaldi in small ways."""

    def flag(key: str, default: bool) -> bool:
        return convert(options.pop(key, default), bool, key)

    if plain(options.get("window_type")) == "blackman":
        options["window_type"] = "periodic_blackman"
    norms_filters = flag("norm_filters", False)  # Lhotse ignores this option on Kaldi's mel scale.
    if not flag("torchaudio_compatible_mel_scale", True):
        options |= {"lhotse_scale": True, "norm_filters": norms_filters}
    options["use_energy"] = flag("use_energy", False)
    if options["use_energy"]:
        options["energy_epsilon"] = LHOTSE_EPSILON
    if fixed["type"] != "mfcc" and flag("use_fft_mag", False):
        options["use_power"] = False
    if (bins := options.pop("num_mel_bins", None)) is not None:
        options["num_filters"] = bins
    return grouped(options) | fixed


def from_torchaudio(name: str, options: Options) -> Options:
    if convert(options.pop("min_duration"), float, "min_duration"):
        raise Refused("in place of min_duration, pass --min-duration to melmill")
    return grouped(options) | {"type": name, "frame_opts.center_as_kaldi": True}


def from_librosa(options: Options) -> Options:
    names = {"fft_size": "n_fft", "hop_size": "hop_length", "num_mel_bins": "n_mels"}
    fixed = {"pad_mode": "reflect", "power": 1, "log": "log10", "lhotse_frames": True}
    defaults = {"n_fft": 1024, "hop_length": 256, "n_mels": 80, "fmin": 80, "fmax": 7600}
    options = defaults | {names.get(key, key): value for key, value in options.items()}
    return options | fixed | {"type": "melspectrogram", "fmin": options["fmin"] or 0}


TRANSLATIONS: dict[str, Callable[[Options], Options]] = {
    "kaldifeat_fbank": partial(as_it_is, "fbank"),
    "kaldifeat_mfcc": partial(as_it_is, "mfcc"),
    "melmill_fbank": partial(as_it_is, "fbank"),
    "melmill_mfcc": partial(as_it_is, "mfcc"),
    "kaldi_fbank": partial(from_flat_kaldi, {"type": "fbank"}),
    "kaldi_mfcc": partial(from_flat_kaldi, {"type": "mfcc"}),
    "kaldi_spectrogram": partial(from_flat_kaldi, {"type": "spectrogram", "use_log": False}),
    "kaldi_log_spectrogram": partial(from_flat_kaldi, {"type": "spectrogram", "log_bias": LHOTSE_EPSILON}),
    "librosa_fbank": from_librosa,
    "whisper_fbank": from_whisper,
    "melmill_whisper": from_whisper,
}


def translated(options: Options) -> Options:
    """Returns the options under our names and our `type`. Options that are not Lhotse's stay as they are."""
    saved_as = options.pop("feature_type", "")
    kind = plain(options.pop("type", "") or saved_as)
    if saved_as and kind in ("fbank", "mfcc", "spectrogram") and "min_duration" in options:
        return from_torchaudio(kind, options)
    return TRANSLATIONS[kind](options) if kind in TRANSLATIONS else as_it_is(kind, options)
