"""The four feature definitions. Each checks its options and reduces to a `Spec`."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from melmill_kernels import filterbanks
from melmill_kernels.spec import Edge, Energy, Spec

MAX_FFT_SIZE = 16384
MAX_BINS = 1024
KALDI_FLOOR = float(np.finfo(np.float32).eps)


def require(holds: bool, option: str, rule: str) -> None:
    if not holds:
        raise ValueError(f"{option} must be {rule}")


def band(prefix: str, low: float, high: float, rate: int) -> tuple[float, float]:
    nyquist = rate / 2
    high = high if high > 0 else nyquist + high
    require(0 <= low < nyquist, f"{prefix}low_freq", f"from 0 to below {nyquist:g} Hz")
    require(low < high <= nyquist, f"{prefix}high_freq", f"above low_freq and at most {nyquist:g} Hz")
    return low, high


@dataclass(frozen=True)
class FrameOptions:
    sampling_rate: int = 16000
    frame_shift: float = 0.01
    frame_length: float = 0.025
    dither: float = 0.0
    preemph_coeff: float = 0.97
    remove_dc_offset: bool = True
    window_type: str = "povey"
    round_to_power_of_two: bool = True
    blackman_coeff: float = 0.42
    snip_edges: bool = False

    def samples(self, seconds: float) -> int:
        """Rounds down as Kaldi does, but not because 0.009 * 48000 is a hair under 432."""
        return int(seconds * self.sampling_rate + 1e-6)


@dataclass(frozen=True)
class MelOptions:
    num_bins: int = 80
    low_freq: float = 20.0
    high_freq: float = -400.0
    vtln_low: float = 100.0
    vtln_high: float = -500.0
    htk_mode: bool = False
    debug_mel: bool = False


@dataclass(frozen=True)
class Kaldi:
    frame_opts: FrameOptions = FrameOptions()
    mel_opts: MelOptions = MelOptions()
    use_energy: bool = False
    energy_floor: float = 1e-10
    raw_energy: bool = True
    htk_compat: bool = False

    def spec(self) -> Spec:
        frame, mel = self.frame_opts, self.mel_opts
        rate = frame.sampling_rate
        require(1 <= rate <= 10**6, "frame_opts.sampling_rate", "from 1 to 1,000,000")
        length, shift = frame.samples(frame.frame_length), frame.samples(frame.frame_shift)
        seconds = f"to {MAX_FFT_SIZE} samples long, and is given in seconds"
        require(2 <= length <= MAX_FFT_SIZE, "frame_opts.frame_length", f"2 {seconds}")
        require(1 <= shift <= MAX_FFT_SIZE, "frame_opts.frame_shift", f"1 {seconds}")
        require(frame.dither >= 0, "frame_opts.dither", "0 or more")
        require(0 <= frame.preemph_coeff <= 1, "frame_opts.preemph_coeff", "from 0 to 1")
        windows = filterbanks.WINDOWS
        require(frame.window_type in windows, "frame_opts.window_type", f"one of {', '.join(windows)}")
        require(3 <= mel.num_bins <= MAX_BINS, "mel_opts.num_bins", f"from 3 to {MAX_BINS}")
        low, high = band("mel_opts.", mel.low_freq, mel.high_freq, rate)
        fft_size = 1 << (length - 1).bit_length() if frame.round_to_power_of_two else length
        # With an even length and an odd shift, Lhotse and kaldifeat start a sample later than Kaldi.
        left = (length - shift) // 2 if length >= shift else length // 2 - shift // 2
        return Spec(
            sampling_rate=rate,
            shift=shift,
            window=filterbanks.kaldi_window(frame.window_type, length, frame.blackman_coeff),
            fft_size=fft_size,
            filters=filterbanks.kaldi_filters(mel.num_bins, fft_size, rate, low, high, mel.htk_mode),
            floor=KALDI_FLOOR,
            left=0 if frame.snip_edges else left,
            edge=Edge.MIRROR,
            frame_bias=shift - length if frame.snip_edges else shift // 2,
            dither=frame.dither,
            remove_dc=frame.remove_dc_offset,
            preemphasis=frame.preemph_coeff,
            energy=(Energy.RAW if self.raw_energy else Energy.WINDOWED) if self.use_energy else Energy.NONE,
            energy_floor=max(self.energy_floor, KALDI_FLOOR),
            energy_first=not self.htk_compat,
        )


@dataclass(frozen=True)
class Fbank(Kaldi):
    name: ClassVar[str] = "fbank"
    use_log_fbank: bool = True
    use_power: bool = True

    def spec(self) -> Spec:
        return replace(super().spec(), log=self.use_log_fbank, power=self.use_power)


@dataclass(frozen=True)
class Mfcc(Kaldi):
    name: ClassVar[str] = "mfcc"
    mel_opts: MelOptions = MelOptions(num_bins=23)
    num_ceps: int = 13
    cepstral_lifter: float = 22.0

    def spec(self) -> Spec:
        spec, bins = super().spec(), self.mel_opts.num_bins
        require(1 <= self.num_ceps <= bins, "num_ceps", f"from 1 to mel_opts.num_bins ({bins})")
        cepstra = filterbanks.liftered_dct(self.num_ceps, bins, self.cepstral_lifter)
        if self.use_energy:
            cepstra = cepstra[1:]
        elif self.htk_compat:
            cepstra = np.vstack([cepstra[1:], np.sqrt(2) * cepstra[0]])
        return replace(spec, cepstra=cepstra)


@dataclass(frozen=True)
class Whisper:
    name: ClassVar[str] = "whisper"
    num_bins: int = 80
    pad_to_30s: bool = False

    def spec(self) -> Spec:
        require(1 <= self.num_bins <= MAX_BINS, "num_bins", f"from 1 to {MAX_BINS}")
        filters = filterbanks.slaney_filters(self.num_bins, 400, 16000, 0, 8000)
        return replace(whisper_spec(filters, 400, 160), min_samples=30 * 16000 * self.pad_to_30s)


@dataclass(frozen=True)
class Mel:
    name: ClassVar[str] = "mel"
    sampling_rate: int = 16000
    fft_size: int = 1024
    fft_step: int = 256
    num_bins: int = 80
    low_freq: float = 0.0
    high_freq: float = 0.0
    filters: tuple[tuple[float, ...], ...] = ()  # if given, used in place of Slaney's

    def spec(self) -> Spec:
        rate, columns = self.sampling_rate, self.fft_size // 2 + 1
        require(1 <= rate <= 10**6, "sampling_rate", "from 1 to 1,000,000")
        check_framing(self.fft_size, self.fft_step)
        if self.filters:
            shaped = len(self.filters) <= MAX_BINS and {len(row) for row in self.filters} == {columns}
            require(shaped, "filters", f"at most {MAX_BINS} rows of 1 + fft_size // 2 = {columns} numbers")
            filters = np.array(self.filters, np.float64)
            require(bool(np.all(np.isfinite(filters) & (filters >= 0))), "filters", "finite, and 0 or more")
        else:
            require(1 <= self.num_bins <= MAX_BINS, "num_bins", f"from 1 to {MAX_BINS}")
            low, high = band("", self.low_freq, self.high_freq, rate)
            filters = filterbanks.slaney_filters(self.num_bins, self.fft_size, rate, low, high)
        return mel_spec(filters, self.fft_size, self.fft_step, rate)


def check_framing(fft_size: int, fft_step: int) -> None:
    require(2 <= fft_size <= MAX_FFT_SIZE, "fft_size", f"from 2 to {MAX_FFT_SIZE}")
    require(1 <= fft_step <= MAX_FFT_SIZE, "fft_step", f"from 1 to {MAX_FFT_SIZE}")


def mel_spec(filters: np.ndarray, fft_size: int, fft_step: int, rate: int = 16000) -> Spec:
    window = filterbanks.periodic_hann(fft_size)
    return Spec(rate, fft_step, window, fft_size, filters, floor=1e-10, power=False, whisper_scale=True)


def whisper_spec(filters: np.ndarray, fft_size: int, hop: int) -> Spec:
    spec = mel_spec(filters, fft_size, hop)
    return replace(spec, power=True, left=fft_size // 2, edge=Edge.REFLECT, frame_bias=-(fft_size % 2))


Definition = Fbank | Mfcc | Whisper | Mel
DEFINITIONS: dict[str, type[Definition]] = {"fbank": Fbank, "mfcc": Mfcc, "whisper": Whisper, "mel": Mel}
