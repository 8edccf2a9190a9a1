"""Each front end as its own project computes it, or in float64 where that project is no package.

Where torchaudio can be imported, Lhotse and transformers act differently. So what needs it runs in a process
of its own, which alone sees the packages that scripts/install-peers has fetched.
"""

import importlib
import sys
import warnings
from functools import cache
from pathlib import Path
from types import ModuleType
from unittest.mock import MagicMock

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

FOLDER = Path(sys.prefix, "peers")
# Packages whose `__init__` would import a whole toolkit, and modules that the mel functions never call.
HOLLOW = "vocos f5_tts f5_tts.model nemo nemo.collections nemo.collections.asr nemo.collections.asr.parts"
HOLLOW += " nemo.collections.asr.parts.preprocessing"
UNUSED = "encodec x_transformers x_transformers.x_transformers f5_tts.model.utils nemo.utils"
UNUSED += " nemo.collections.asr.parts.preprocessing.perturb nemo.collections.asr.parts.preprocessing.segment"


def enter():
    """Makes the projects importable in this process."""
    warnings.simplefilter("ignore")
    sys.path.append(str(FOLDER))
    for name in HOLLOW.split():
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(FOLDER.joinpath(*name.split(".")))]
    sys.modules.update({name: MagicMock() for name in UNUSED.split()})
    sys.modules["f5_tts.model.utils"].is_package_available = lambda _: False


@cache
def built(module, name, **options):
    return getattr(importlib.import_module(module), name)(**options)


def vocos(signal, **options):
    return built("vocos.feature_extractors", "MelSpectrogramFeatures", **options)(torch.tensor(signal)[None])[
        0
    ].T


def f5_tts(signal, **options):
    return built("f5_tts.model.modules", "MelSpec", **options)(torch.tensor(signal)[None])[0].T


def nemo(signal, features=80, window_size=0.025, n_fft=512, **options):
    """`AudioToMelSpectrogramPreprocessor` only hands its options on to this class."""
    options |= {"nfilt": features, "n_window_size": int(window_size * 16000), "n_fft": n_fft}
    module = built(
        "nemo.collections.asr.parts.preprocessing.features", "FilterbankFeatures", **options
    ).eval()
    values, lengths = module(torch.tensor(signal)[None], torch.tensor([len(signal)]))
    return values[0, :, : lengths[0]].T


def torchaudio_mel(signal, log=None, top_db=None, **options):
    mel = built("torchaudio.transforms", "MelSpectrogram", **options)(torch.tensor(signal))
    kind = "power" if options.get("power", 2) == 2 else "magnitude"
    return (built("torchaudio.transforms", "AmplitudeToDB", stype=kind, top_db=top_db)(mel) if log else mel).T


def librosa_mel(signal, log=None, top_db=80, ref=1, mel_scale=None, **options):
    import librosa

    mel = librosa.feature.melspectrogram(y=signal, htk=mel_scale == "htk", **options)
    to_decibels = librosa.power_to_db if options.get("power", 2) == 2 else librosa.amplitude_to_db
    return (to_decibels(mel, ref=np.max if ref == "max" else 1, top_db=top_db) if log else mel).T


def gan_mel(signal, rate, bins, highest, bias, peak=None):
    """HiFi-GAN's, which VITS and BigVGAN repeat with other constants. No bins means the magnitudes."""
    import librosa

    signal = signal.astype(np.float64) * (peak / np.abs(signal).max() if peak else 1)
    frames = sliding_window_view(np.pad(signal, 384, "reflect"), 1024)[::256]
    magnitudes = np.sqrt(
        np.abs(np.fft.rfft(frames * np.sin(np.arange(1024) * np.pi / 1024) ** 2)) ** 2 + bias
    )
    if not bins:
        return magnitudes
    filters = librosa.filters.mel(sr=rate, n_fft=1024, n_mels=bins, fmax=highest)
    return np.log(np.maximum(magnitudes @ filters.T, 1e-5))


def in_lhotse(signal, kind, rate=16000, **options):
    import lhotse

    extractor = getattr(lhotse, kind)
    return extractor(extractor.config_type(**options)).extract(signal, rate)


def save_processor(folder, kind, **options):
    built("transformers", kind, **options).save_pretrained(folder)


@cache
def load_processor(folder):
    import transformers

    return transformers.AutoFeatureExtractor.from_pretrained(folder)


def processor(signal, folder):
    """The frames under the mask, from a call with the class's own defaults."""
    extractor = load_processor(folder)
    name = type(extractor).__name__
    rate = {"sampling_rate": extractor.sampling_rate}
    if name.startswith("Granite"):
        return extractor([signal])["input_features"][0]
    if name.startswith("SpeechT5"):
        return extractor(audio_target=signal, **rate)["input_values"][0]
    if name.startswith("AST"):  # it has no mask
        return extractor(signal, **rate)["input_values"][0][: (len(signal) - 240) // 160]
    batch = extractor([signal], return_attention_mask=True, **rate)
    values = np.asarray(batch[extractor.model_input_names[0]][0])
    values = values.T if name.startswith(("Whisper", "Qwen", "Voxtral", "Clvp")) else values
    mask = next(
        (np.asarray(batch[key][0]) for key in ("attention_mask", "input_features_mask") if key in batch), None
    )
    if name.startswith("Clvp"):  # its mask is of the samples
        mask = mask[:: extractor.hop_length]
    return values if mask is None else values[: mask.sum()]


def as_array(function, *arguments, **options):
    return np.asarray(function(*arguments, **options))
