"""The mel spectrograms of librosa and torchaudio. The defaults are librosa's."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from melmill.extractors.base import require
from melmill.extractors.front_ends.base import FrontEnd
from melmill.extractors.front_ends.stft import PadMode, Window, stft, with_mel_filters
from melmill_kernels.spec import LOG10, Finish, Spec


@dataclass(frozen=True)
class Melspectrogram(FrontEnd):
    name = "melspectrogram"
    about = "librosa's, linear or in decibels; torchaudio-melspectrogram has torchaudio's defaults"
    aliases = {"sr": "sampling_rate", "sample_rate": "sampling_rate", "f_min": "fmin", "f_max": "fmax"}

    sampling_rate: int = 22050
    n_fft: int = 2048
    hop_length: int = 512
    win_length: int | None = None
    window: Window = "hann"
    center: bool = True
    pad_mode: PadMode = "constant"
    normalized: bool = False
    power: float = 2.0
    n_mels: int = 128
    fmin: float = 0.0
    fmax: float | None = None
    mel_scale: Literal["slaney", "htk"] = "slaney"
    norm: Literal["slaney", "none"] = "slaney"
    exact_frequencies: bool = True
    log: Literal["none", "db", "ln", "log10"] = "none"
    amin: float | None = None
    top_db: float | None = 80.0
    ref: Literal["one", "max"] = "one"
    lhotse_frames: bool = False

    def make_spec(self) -> Spec:
        require(self.power in (1, 2), "power", "1 or 2")
        require(self.amin is None or self.amin >= 1e-37, "amin", "at least 1e-37")
        require(self.top_db is None or self.top_db >= 0, "top_db", "0 or more")
        require(self.ref == "one" or self.log == "db", "ref", "one, unless log is db")
        framing = self.sampling_rate, self.n_fft, self.hop_length, self.win_length, self.window
        spec = stft(*framing, pad=None if self.center else 0, pad_mode=self.pad_mode)
        filters = self.n_mels, self.fmin, self.fmax, self.mel_scale, self.norm == "slaney"
        spec = replace(with_mel_filters(spec, *filters, self.exact_frequencies), power=self.power == 2)
        if self.normalized:
            spec = replace(spec, window=spec.window / np.linalg.norm(spec.window))
        if self.lhotse_frames:
            spec = replace(spec, frame_bias=min(spec.frame_bias, spec.shift // 2))
        if self.log != "db":
            factor = LOG10 if self.log == "log10" else 1.0
            return replace(spec, log=self.log != "none", log_factor=factor, floor=self.amin or 1e-10)
        finish = Finish(math.inf if self.top_db is None else self.top_db, subtracts_maximum=self.ref == "max")
        return replace(
            spec,
            floor=self.amin or 1e-5**self.power,
            log_factor=20 / self.power * LOG10,
            finish=finish if finish.needs_maximum else None,
        )
