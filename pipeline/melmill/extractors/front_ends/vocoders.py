"""The mels that vocoders are trained on, each with its own project's names for the options."""

from dataclasses import dataclass, replace
from typing import Literal

from melmill.extractors.front_ends.base import FrontEnd
from melmill.extractors.front_ends.stft import every_bin, stft, with_mel_filters, with_torchaudio_filters
from melmill_kernels.spec import Spec


def gan_magnitudes(rate: int, fft_size: int, hop: int, length: int, bias: float = 1e-9) -> Spec:
    """Returns the spec of HiFi-GAN's framing, in which a frame stands for exactly one hop of samples."""
    spec = stft(rate, fft_size, hop, length, pad=(fft_size - hop) // 2)
    return replace(spec, power=False, power_bias=bias, floor=1e-5)


@dataclass(frozen=True)
class Hifigan(FrontEnd):
    name = "hifigan"
    about = "HiFi-GAN at 22,050 Hz, and the models that speak through it: Matcha-TTS, Grad-TTS"

    sampling_rate: int = 22050
    n_fft: int = 1024
    hop_size: int = 256
    win_size: int = 1024
    num_mels: int = 80
    fmin: float = 0.0
    fmax: float | None = 8000.0
    normalize_peak: bool = False

    @property
    def peak(self) -> float:
        return 0.95 if self.normalize_peak else 0.0

    def make_spec(self) -> Spec:
        spec = gan_magnitudes(self.sampling_rate, self.n_fft, self.hop_size, self.win_size)
        return with_mel_filters(spec, self.num_mels, self.fmin, self.fmax)


@dataclass(frozen=True)
class Bigvgan(Hifigan):
    name = "bigvgan"
    about = "BigVGAN at 24 kHz, with 100 bands"

    sampling_rate: int = 24000
    num_mels: int = 100
    fmax: float | None = None


@dataclass(frozen=True)
class Vits(FrontEnd):
    name = "vits"
    about = "VITS's mel; linear=true for the spectrogram that its posterior encoder takes"

    sampling_rate: int = 22050
    filter_length: int = 1024
    hop_length: int = 256
    win_length: int = 1024
    n_mel_channels: int = 80
    mel_fmin: float = 0.0
    mel_fmax: float | None = None
    linear: bool = False

    def make_spec(self) -> Spec:
        spec = gan_magnitudes(self.sampling_rate, self.filter_length, self.hop_length, self.win_length, 1e-6)
        if self.linear:
            return replace(spec, filters=every_bin(spec.fft_size), log=False)
        return with_mel_filters(spec, self.n_mel_channels, self.mel_fmin, self.mel_fmax)


@dataclass(frozen=True)
class Vocos(FrontEnd):
    name = "vocos"
    about = "Vocos at 24 kHz, with 100 bands"

    sample_rate: int = 24000
    n_fft: int = 1024
    hop_length: int = 256
    n_mels: int = 100
    padding: Literal["center", "same"] = "center"

    def make_spec(self) -> Spec:
        pad = (self.n_fft - self.hop_length) // 2 if self.padding == "same" else None
        spec = stft(self.sample_rate, self.n_fft, self.hop_length, pad=pad)
        return replace(with_torchaudio_filters(spec, self.n_mels), power=False, floor=1e-7)


@dataclass(frozen=True)
class F5Tts(FrontEnd):
    name = "f5-tts"
    about = "F5-TTS and E2 TTS: Vocos's mel with a higher floor"

    target_sample_rate: int = 24000
    n_fft: int = 1024
    hop_length: int = 256
    win_length: int = 1024
    n_mel_channels: int = 100
    mel_spec_type: Literal["vocos", "bigvgan"] = "vocos"

    def make_spec(self) -> Spec:
        framing = self.target_sample_rate, self.n_fft, self.hop_length, self.win_length
        if self.mel_spec_type == "bigvgan":
            return with_mel_filters(gan_magnitudes(*framing), self.n_mel_channels)
        return replace(with_torchaudio_filters(stft(*framing), self.n_mel_channels), power=False, floor=1e-5)
