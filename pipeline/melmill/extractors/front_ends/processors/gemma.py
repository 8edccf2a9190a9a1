"""Gemma's audio encoders."""

from dataclasses import dataclass, replace

import numpy as np

from melmill.extractors.base import require
from melmill.extractors.front_ends.processors.base import Processor
from melmill.extractors.front_ends.stft import stft, with_mel_filters
from melmill_kernels.spec import Finish, Spec

PerBin = tuple[tuple[tuple[float, ...], ...], ...]  # transformers saves these with the shape [1, 1, bins].


@dataclass(frozen=True)
class Gemma3n(Processor):
    name = "Gemma3nAudioFeatureExtractor"
    ignored = (*Processor.ignored, "window", "frame_length", "hop_length", "fft_length")

    feature_size: int = 128
    frame_length_ms: float = 32.0
    hop_length_ms: float = 10.0
    min_frequency: float = 125.0
    max_frequency: float = 7600.0
    preemphasis: float = 0.97
    preemphasis_htk_flavor: bool = True
    fft_overdrive: bool = True
    dither: float = 0.0
    input_scale_factor: float = 1.0
    mel_floor: float = 1e-5
    per_bin_mean: PerBin | None = None
    per_bin_stddev: PerBin | None = None

    def make_spec(self) -> Spec:
        return replace(self.magnitudes(centred=False), samples_multiple=128)

    def magnitudes(self, centred: bool) -> Spec:
        require(self.mel_floor >= 1e-37, "mel_floor", "at least 1e-37")
        require(self.padding_value == 0, "padding_value", "0")
        length, hop = (
            round(self.sampling_rate * ms / 1000) for ms in (self.frame_length_ms, self.hop_length_ms)
        )
        fft_size = (2 if self.fft_overdrive else 1) << max(1, length - 1).bit_length()
        spec = stft(self.sampling_rate, fft_size, hop, length, pad_mode="constant")
        band = self.min_frequency, self.max_frequency
        left = length // 2 if centred else 0
        # Gemma cuts frames that are one sample longer, and one kind of pre-emphasis drops their first sample.
        drops_first = self.preemphasis > 0 and not self.preemphasis_htk_flavor
        return replace(
            with_mel_filters(spec, self.feature_size, *band, scale="htk", equal_areas=False),
            left=left - drops_first,
            frame_bias=left + hop - length - 1,
            sample_scale=self.input_scale_factor,
            dither=self.dither * self.input_scale_factor,
            signal_preemphasis=self.preemphasis if drops_first else 0.0,
            preemphasis=0.0 if drops_first else max(0.0, self.preemphasis),
            power=False,
            floor=self.mel_floor,
            finish=self.standardized(),
        )

    def standardized(self) -> Finish | None:
        if self.per_bin_mean is None and self.per_bin_stddev is None:
            return None
        mean = np.ravel(self.per_bin_mean or [0.0] * self.feature_size)
        deviation = np.ravel(self.per_bin_stddev or [1.0] * self.feature_size)
        is_sound = len(mean) == len(deviation) == self.feature_size and bool(deviation.all())
        require(is_sound, "per_bin_mean and per_bin_stddev", "one number for each bin, and no deviation 0")
        return Finish(gain=1 / deviation, offset=-mean / deviation)


@dataclass(frozen=True)
class Gemma4(Gemma3n):
    name = "Gemma4AudioFeatureExtractor"

    frame_length_ms: float = 20.0
    min_frequency: float = 0.0
    max_frequency: float = 8000.0
    preemphasis: float = 0.0
    fft_overdrive: bool = False
    mel_floor: float = 1e-3

    def make_spec(self) -> Spec:
        return replace(self.magnitudes(centred=True), log_bias=self.mel_floor)
