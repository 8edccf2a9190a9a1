"""Logarithms on Whisper's scale."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from melmill.dataset.padding import WHISPER_PADDING, Padding
from melmill.extractors.base import require
from melmill.extractors.front_ends.processors.base import Processor
from melmill.extractors.front_ends.stft import stft, with_mel_filters, with_torchaudio_filters
from melmill_kernels.spec import LOG10, WHISPER_SCALE, Finish, Spec


def whisper_mel(rate: int, fft_size: int, hop: int, bins: int) -> Spec:
    spec = with_mel_filters(stft(rate, fft_size, hop), bins, 0, 8000, exact_frequencies=False)
    return replace(
        spec, frame_bias=spec.frame_bias - hop, floor=1e-10, log_factor=LOG10, finish=WHISPER_SCALE
    )


@dataclass(frozen=True)
class Whisper(Processor):
    name = "WhisperFeatureExtractor"
    ignored = (*Processor.ignored, "n_samples", "nb_max_frames")
    time_last = True
    largest_error = 1e-3

    feature_size: int = 80
    hop_length: int = 160
    chunk_length: int = 30
    n_fft: int = 400
    dither: float = 0.0

    def make_spec(self) -> Spec:
        require(self.padding_value == 0, "padding_value", "0")
        require(1 <= self.chunk_length <= 3600, "chunk_length", "from 1 to 3600")
        spec = whisper_mel(self.sampling_rate, self.n_fft, self.hop_length, self.feature_size)
        return replace(spec, silence_until=self.chunk_length * self.sampling_rate, dither=self.dither)

    @property
    def batching(self) -> Padding:
        return WHISPER_PADDING._replace(frames=self.spec.silence_until // self.hop_length)

    def warning(self, samples: int) -> str | None:
        if samples > self.spec.silence_until:
            return (
                f"longer than {self.chunk_length} s, where transformers would cut it off. It is stored whole."
            )
        return None


@dataclass(frozen=True)
class Qwen3Asr(Whisper):
    name = "Qwen3ASRFeatureExtractor"

    feature_size: int = 128
    n_window: int = 50
    min_length: int = 8000

    def make_spec(self) -> Spec:
        require(0 <= self.min_length <= 10**7, "min_length", "from 0 to 10,000,000")
        return replace(super().make_spec(), min_samples=self.min_length)

    @property
    def batching(self) -> Padding:
        return super().batching._replace(frames=None)


@dataclass(frozen=True)
class VoxtralRealtime(Processor):
    name = "VoxtralRealtimeFeatureExtractor"
    time_last = True
    largest_error = 1e-3

    feature_size: int = 128
    hop_length: int = 160
    n_fft: int = 400
    win_length: int = 400
    global_log_mel_max: float = 1.5

    def make_spec(self) -> Spec:
        require(abs(self.global_log_mel_max) <= 20, "global_log_mel_max", "from -20 to 20")
        spec = whisper_mel(self.sampling_rate, self.n_fft, self.hop_length, self.feature_size)
        return replace(
            spec,
            frame_bias=min(spec.frame_bias, self.hop_length - self.win_length),
            floor=max(spec.floor, 10 ** (self.global_log_mel_max - WHISPER_SCALE.dynamic_range)),
            finish=Finish(gain=WHISPER_SCALE.gain, offset=WHISPER_SCALE.offset),
        )


@dataclass(frozen=True)
class GraniteSpeech(Processor):
    name = "GraniteSpeechFeatureExtractor"
    ignored = (*Processor.ignored, "melspec_kwargs", "feature_size")
    largest_error = 1e-3

    n_fft: int = 512
    win_length: int = 400
    hop_length: int = 160
    n_mels: int = 80
    projector_window_size: int = 15
    projector_downsample_rate: int = 5

    def make_spec(self) -> Spec:
        spec = stft(self.sampling_rate, self.n_fft, self.hop_length, self.win_length)
        spec = with_torchaudio_filters(spec, self.n_mels)
        return replace(spec, floor=1e-10, log_factor=LOG10, finish=WHISPER_SCALE._replace(stack=2))

    def call(self, original: Any, signal: np.ndarray) -> Any:
        return original([signal])
