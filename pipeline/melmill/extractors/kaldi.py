"""Kaldi's fbank and MFCC, with the options and defaults of Lhotse's kaldifeat extractors."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from melmill.errors import Refused
from melmill.extractors.backends import require_kaldifeat
from melmill.extractors.base import Placement, require
from melmill.extractors.front_end import FrontEnd, band, require_bins, require_rate
from melmill_kernels import filterbanks
from melmill_kernels.spec import MAX_FFT_SIZE, Edge, Energy, Spec

KALDI_FLOOR = float(np.finfo(np.float32).eps)
Window = Literal["povey", "hamming", "hanning", "sine", "rectangular", "blackman"]


@dataclass(frozen=True)
class FrameOptions:
    sampling_rate: int = 16000
    frame_shift: float = 0.01
    frame_length: float = 0.025
    dither: float = 0.0
    preemph_coeff: float = 0.97
    remove_dc_offset: bool = True
    window_type: Window = "povey"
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
class Kaldi(FrontEnd):
    frame_opts: FrameOptions = FrameOptions()
    mel_opts: MelOptions = MelOptions()
    use_energy: bool = False
    energy_floor: float = 1e-10
    raw_energy: bool = True
    htk_compat: bool = False

    def make_spec(self) -> Spec:
        frame = self.frame_opts
        mel = self.mel_opts
        rate = frame.sampling_rate
        require_rate(rate, "frame_opts.sampling_rate")
        length = frame.samples(frame.frame_length)
        shift = frame.samples(frame.frame_shift)
        seconds = f"to {MAX_FFT_SIZE} samples long, and is given in seconds"
        require(2 <= length <= MAX_FFT_SIZE, "frame_opts.frame_length", f"2 {seconds}")
        require(1 <= shift <= MAX_FFT_SIZE, "frame_opts.frame_shift", f"1 {seconds}")
        require(frame.dither >= 0, "frame_opts.dither", "0 or more")
        require(0 <= frame.preemph_coeff <= 1, "frame_opts.preemph_coeff", "from 0 to 1")
        require_bins(mel.num_bins, "mel_opts.num_bins", least=3)
        low, high = band(mel.low_freq, mel.high_freq, rate, "mel_opts.low_freq", "mel_opts.high_freq")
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

    def options(self) -> dict[str, Any]:
        options = super().options()
        options["mel_opts"]["debug_mel"] = False  # it changes no number
        return options

    def check(self, placement: Placement) -> None:
        if placement.backend == "kaldifeat":
            if self.spec.fft_size % 2 or not self.spec.filters.any(axis=1).all():
                raise Refused(
                    "kaldifeat needs an even FFT size and no empty mel filter: use --backend native"
                )
            require_kaldifeat()

    def kaldifeat_options(self) -> dict[str, Any]:
        return self.options()


@dataclass(frozen=True)
class Fbank(Kaldi):
    name = "fbank"
    about = "Kaldi's log mel filterbank: icefall, k2 and Lhotse"
    lhotse_type = "kaldi-fbank"

    use_log_fbank: bool = True
    use_power: bool = True

    def make_spec(self) -> Spec:
        return replace(super().make_spec(), log=self.use_log_fbank, power=self.use_power)


@dataclass(frozen=True)
class Mfcc(Kaldi):
    name = "mfcc"
    about = "Kaldi's MFCC: hybrid systems, aligners and i-vectors"
    lhotse_type = "kaldi-mfcc"
    largest_error = 2e-2

    mel_opts: MelOptions = MelOptions(num_bins=23)
    num_ceps: int = 13
    cepstral_lifter: float = 22.0

    def make_spec(self) -> Spec:
        spec = super().make_spec()
        bins = self.mel_opts.num_bins
        require(1 <= self.num_ceps <= bins, "num_ceps", f"from 1 to mel_opts.num_bins ({bins})")
        cepstra = filterbanks.liftered_dct(self.num_ceps, bins, self.cepstral_lifter)
        if self.use_energy:
            cepstra = cepstra[1:]
        elif self.htk_compat:
            cepstra = np.vstack([cepstra[1:], np.sqrt(2) * cepstra[0]])
        return replace(spec, cepstra=cepstra)
