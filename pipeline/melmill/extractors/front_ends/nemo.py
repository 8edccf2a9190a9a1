"""NeMo's `AudioToMelSpectrogramPreprocessor` in evaluation. The defaults are Parakeet's and Canary's."""

from dataclasses import dataclass, replace
from typing import Literal

from melmill.extractors.base import require
from melmill.extractors.front_ends.base import FrontEnd
from melmill.extractors.front_ends.stft import Window, stft, with_mel_filters
from melmill_kernels.spec import Finish, Normalization, Spec

PER_FEATURE = Finish(normalization=Normalization(lost_degrees=1, deviation_bias=1e-5))
LOG_GUARD = 2.0**-24


def nemo_framing(rate: int, fft_size: int, hop: int, length: int, window: Window = "hann") -> Spec:
    spec = stft(rate, fft_size, hop, length, window, periodic=False, pad_mode="constant")
    return replace(spec, frame_bias=spec.frame_bias - hop)  # NeMo masks the last frame.


@dataclass(frozen=True)
class Nemo(FrontEnd):
    name = "nemo"
    about = "NeMo's Parakeet, Canary and FastConformer; features=128 for the newer ones"

    sample_rate: int = 16000
    window_size: float = 0.025
    window_stride: float = 0.01
    window: Window = "hann"
    n_fft: int | None = 512
    preemph: float | None = 0.97
    features: int = 80
    lowfreq: float = 0.0
    highfreq: float | None = None
    mel_norm: Literal["slaney", "none"] = "slaney"
    mag_power: float = 2.0
    log: bool = True
    log_zero_guard_type: Literal["add", "clamp"] = "add"
    log_zero_guard_value: float = LOG_GUARD
    normalize: Literal["per_feature", "na", "none"] = "per_feature"

    def make_spec(self) -> Spec:
        require(self.mag_power in (1, 2), "mag_power", "1 or 2")
        require(self.log_zero_guard_value >= 1e-37, "log_zero_guard_value", "at least 1e-37")
        length = int(self.window_size * self.sample_rate)
        hop = int(self.window_stride * self.sample_rate)
        fft_size = self.n_fft or 1 << max(1, length - 1).bit_length()
        spec = nemo_framing(self.sample_rate, fft_size, hop, length, self.window)
        return replace(
            with_mel_filters(
                spec, self.features, self.lowfreq, self.highfreq, "slaney", self.mel_norm != "none"
            ),
            signal_preemphasis=self.preemph or 0.0,
            power=self.mag_power == 2,
            log=self.log,
            floor=self.log_zero_guard_value,
            log_bias=self.log_zero_guard_value if self.log_zero_guard_type == "add" else 0.0,
            finish=PER_FEATURE if self.normalize == "per_feature" else None,
        )
