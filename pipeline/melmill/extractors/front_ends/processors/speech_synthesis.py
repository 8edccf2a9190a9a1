"""The mels of transformers' speech synthesis models."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from melmill.extractors.base import require
from melmill.extractors.front_ends.processors.base import Processor
from melmill.extractors.front_ends.stft import stft, with_mel_filters
from melmill.extractors.front_ends.vocoders import gan_magnitudes
from melmill_kernels.spec import LOG10, Finish, Spec


@dataclass(frozen=True)
class SpeechT5(Processor):
    """SpeechT5's targets. As its input, that model takes the samples themselves."""

    name = "SpeechT5FeatureExtractor"
    ignored = (*Processor.ignored, "frame_signal_scale", "reduction_factor")
    input_name = "input_values"

    feature_size: int = 1
    do_normalize: bool = False  # This applies only to the input.
    num_mel_bins: int = 80
    hop_length: int = 16  # The unit is milliseconds.
    win_length: int = 64
    win_function: Literal["hann_window", "hann", "hamming_window", "hamming", "boxcar"] = "hann_window"
    fmin: float = 80.0
    fmax: float = 7600.0
    mel_floor: float = 1e-10

    def make_spec(self) -> Spec:
        require(self.mel_floor >= 1e-37, "mel_floor", "at least 1e-37")
        length, hop = (ms * self.sampling_rate // 1000 for ms in (self.win_length, self.hop_length))
        window: Any = self.win_function.removesuffix("_window")
        spec = stft(self.sampling_rate, length, hop, window=window)
        spec = replace(spec, fft_size=1 << (length - 1).bit_length())
        spec = with_mel_filters(spec, self.num_mel_bins, self.fmin, self.fmax, exact_frequencies=False)
        return replace(spec, power=False, floor=self.mel_floor, log_factor=LOG10)

    def call(self, original: Any, signal: np.ndarray) -> Any:
        return original(audio_target=[signal], sampling_rate=self.sampling_rate)


@dataclass(frozen=True)
class UnivNet(Processor):
    name = "UnivNetFeatureExtractor"
    ignored = (*Processor.ignored, "model_in_channels", "pad_end_length")

    sampling_rate: int = 24000
    feature_size: int = 1
    do_normalize: bool = False
    num_mel_bins: int = 100
    hop_length: int = 256
    win_length: int = 1024
    win_function: Literal["hann_window", "hann"] = "hann_window"
    filter_length: int | None = 1024
    max_length_s: int = 10
    fmin: float = 0.0
    fmax: float | None = None
    mel_floor: float = 1e-9
    center: bool = False
    compression_factor: float = 1.0
    compression_clip_val: float = 1e-5
    normalize_min: float = -11.512925148010254
    normalize_max: float = 2.3143386840820312

    def make_spec(self) -> Spec:
        require(not self.center, "center", "false")
        require(min(self.compression_factor, self.compression_clip_val) > 0, "the compression", "above 0")
        require(self.normalize_min < self.normalize_max, "normalize_min", "below normalize_max")
        fft_size = self.filter_length or self.win_length
        spec = gan_magnitudes(self.sampling_rate, fft_size, self.hop_length, self.win_length, self.mel_floor)
        spec = with_mel_filters(spec, self.num_mel_bins, self.fmin, self.fmax, exact_frequencies=False)
        finish = Finish(offset=math.log(self.compression_factor))
        if self.do_normalize:
            gain = 2 / (self.normalize_max - self.normalize_min)
            finish = Finish(gain=gain, offset=(finish.offset - self.normalize_min) * gain - 1)
        return replace(spec, floor=self.compression_clip_val, finish=None if finish == Finish() else finish)


@dataclass(frozen=True)
class Clvp(Processor):
    name = "ClvpFeatureExtractor"
    ignored = (*Processor.ignored, "n_samples", "nb_max_frames", "chunk_length")
    time_last = True

    sampling_rate: int = 22050
    feature_size: int = 80
    default_audio_length: int = 6
    hop_length: int = 256
    n_fft: int = 1024
    mel_norms: tuple[float, ...] | None = None

    def make_spec(self) -> Spec:
        require(self.padding_value == 0, "padding_value", "0")
        norms = np.array(self.mel_norms or [1.0] * self.feature_size)
        require(len(norms) == self.feature_size and bool(norms.all()), "mel_norms", "one number for each bin")
        spec = stft(self.sampling_rate, self.n_fft, self.hop_length)
        return replace(
            with_mel_filters(spec, self.feature_size, 0, 8000, "htk", exact_frequencies=False),
            silence_until=self.default_audio_length * self.sampling_rate,
            floor=1e-5,
            finish=Finish(gain=1 / norms) if self.mel_norms else None,
        )
