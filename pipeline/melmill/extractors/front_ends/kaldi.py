"""Kaldi's fbank, MFCC and spectrogram, with the options and defaults of Lhotse's kaldifeat extractors."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from melmill.common.errors import Refused
from melmill.dataset.padding import LHOTSE_PADDING, Padding
from melmill.extractors.base import as_json, require
from melmill.extractors.computer import Placement
from melmill.extractors.front_ends.backends import require_kaldifeat
from melmill.extractors.front_ends.base import FrontEnd, band, require_bins, require_rate
from melmill.extractors.front_ends.stft import NO_FILTERS, every_bin
from melmill_kernels import filterbanks
from melmill_kernels.spec import MAX_FFT_SIZE, Edge, Energy, Finish, Normalization, Spec

KALDI_FLOOR = float(np.finfo(np.float32).eps)
Window = Literal["povey", "hamming", "hanning", "sine", "rectangular", "blackman", "periodic_blackman"]
# The options that kaldifeat does not have, by group.
BEYOND_KALDIFEAT = {
    "": ("sample_scale", "energy_epsilon", "subtract_mean", "use_fft_mag"),
    "frame_opts": ("center_as_kaldi",),
    "mel_opts": ("vtln_warp", "lhotse_scale", "norm_filters"),
}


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
    # With an even length and an odd shift, Kaldi and torchaudio start a sample before Lhotse and kaldifeat.
    center_as_kaldi: bool = False

    def samples(self, seconds: float) -> int:
        """Converts seconds to samples.

        It rounds down as Kaldi does, except where 0.009 * 48000 falls a hair under 432.
        """
        return int(seconds * self.sampling_rate + 1e-6)

    def make_spec(self) -> Spec:
        require_rate(self.sampling_rate, "frame_opts.sampling_rate")
        length = self.samples(self.frame_length)
        shift = self.samples(self.frame_shift)
        seconds = f"to {MAX_FFT_SIZE} samples long, and is given in seconds"
        require(2 <= length <= MAX_FFT_SIZE, "frame_opts.frame_length", f"2 {seconds}")
        require(1 <= shift <= MAX_FFT_SIZE, "frame_opts.frame_shift", f"1 {seconds}")
        require(self.dither >= 0, "frame_opts.dither", "0 or more")
        require(0 <= self.preemph_coeff <= 1, "frame_opts.preemph_coeff", "from 0 to 1")
        left = length // 2 - shift // 2 if self.center_as_kaldi or length < shift else (length - shift) // 2
        if self.window_type == "periodic_blackman":
            window = filterbanks.kaldi_window("blackman", length + 1, self.blackman_coeff)[:-1]
        else:
            window = filterbanks.kaldi_window(self.window_type, length, self.blackman_coeff)
        return Spec(
            sampling_rate=self.sampling_rate,
            shift=shift,
            window=window,
            fft_size=1 << (length - 1).bit_length() if self.round_to_power_of_two else length,
            filters=NO_FILTERS,
            floor=KALDI_FLOOR,
            left=0 if self.snip_edges else left,
            edge=Edge.MIRROR,
            frame_bias=shift - length if self.snip_edges else shift // 2,
            dither=self.dither,
            remove_dc=self.remove_dc_offset,
            preemphasis=self.preemph_coeff,
        )


@dataclass(frozen=True)
class MelOptions:
    num_bins: int = 80
    low_freq: float = 20.0
    high_freq: float = -400.0
    vtln_low: float = 100.0
    vtln_high: float = -500.0
    htk_mode: bool = False
    debug_mel: bool = False
    vtln_warp: float = 1.0
    # This chooses Lhotse's older filters, whose FFT bins are a little too far apart.
    lhotse_scale: bool = False
    norm_filters: bool = False

    def filters(self, fft_size: int, rate: int) -> np.ndarray:
        require_bins(self.num_bins, "mel_opts.num_bins", least=3)
        low, high = band(self.low_freq, self.high_freq, rate, "mel_opts.low_freq", "mel_opts.high_freq")
        corners = filterbanks.corner_frequencies(self.num_bins, low, high)
        if self.vtln_warp != 1:
            corners = self.warped(corners, low, high, rate)
        frequencies = filterbanks.fft_frequencies(fft_size, rate)
        if self.lhotse_scale:
            frequencies = frequencies * fft_size / (fft_size - 1)
        filters = filterbanks.kaldi_filters(corners, frequencies)
        if self.htk_mode and low != 0:
            filters[0, np.argmax(filters[0] > 0)] = 0  # Kaldi imitates a fault of HTK's.
        if self.norm_filters:
            require(bool(filters.any(axis=1).all()), "mel_opts.num_bins", "so few that no filter is empty")
            filters /= filters.sum(axis=1, keepdims=True)
        return filters

    def warped(self, corners: np.ndarray, low: float, high: float, rate: int) -> np.ndarray:
        """Applies VTLN. Between two knees, frequencies are divided by the warp, and the ends of the band stay
        in place.
        """
        require(0.5 <= self.vtln_warp <= 2, "mel_opts.vtln_warp", "from 0.5 to 2")
        first = self.vtln_low * max(1, self.vtln_warp)
        second = (self.vtln_high + rate / 2 if self.vtln_high < 0 else self.vtln_high) * min(
            1, self.vtln_warp
        )
        moved = [low, first / self.vtln_warp, second / self.vtln_warp, high]
        is_ordered = low < first < second < high and moved == sorted(moved)
        require(is_ordered, "mel_opts.vtln_low and vtln_high", "inside the band, also when warped")
        return np.interp(corners, [low, first, second, high], moved)


@dataclass(frozen=True)
class Kaldi(FrontEnd):
    step = 1 / 32
    largest_error = 5e-3

    frame_opts: FrameOptions = FrameOptions()
    use_energy: bool = False
    energy_floor: float = 1e-10
    raw_energy: bool = True
    energy_epsilon: float = KALDI_FLOOR  # The energy has this floor even where `energy_floor` is 0.
    sample_scale: float = 1.0
    subtract_mean: bool = False

    def make_spec(self) -> Spec:
        require(1e-6 <= self.sample_scale <= 2**31, "sample_scale", "from 1e-6 to 2^31")
        require(self.energy_epsilon >= 1e-37, "energy_epsilon", "at least 1e-37")
        return replace(
            self.frame_opts.make_spec(),
            sample_scale=self.sample_scale,
            energy=(Energy.RAW if self.raw_energy else Energy.WINDOWED) if self.use_energy else Energy.NONE,
            energy_floor=max(self.energy_floor, self.energy_epsilon),
            finish=Finish(normalization=Normalization(divides=False)) if self.subtract_mean else None,
        )

    @property
    def batching(self) -> Padding:
        return LHOTSE_PADDING if self.spec.log and not self.subtract_mean else Padding()


@dataclass(frozen=True)
class Spectrogram(Kaldi):
    name = "spectrogram"
    about = "Kaldi's log power spectrogram; Lhotse's Spectrogram and LogSpectrogram are options"
    lhotse_type = "kaldi-fbank"

    use_energy: bool = True  # The energy takes the place of the lowest bin.
    use_log: bool = True
    use_power: bool = True
    log_bias: float = 0.0  # If this is set, it is added before the logarithm, in place of Kaldi's floor.

    def make_spec(self) -> Spec:
        require(not self.log_bias or self.log_bias >= 1e-37, "log_bias", "0, or at least 1e-37")
        spec = super().make_spec()
        return replace(
            spec,
            filters=every_bin(spec.fft_size)[1 if self.use_energy else 0 :],
            power=self.use_power,
            log=self.use_log,
            log_bias=self.log_bias,
            floor=self.log_bias or KALDI_FLOOR,
        )


@dataclass(frozen=True)
class KaldiMel(Kaldi):
    mel_opts: MelOptions = MelOptions()
    htk_compat: bool = False

    def make_spec(self) -> Spec:
        spec = super().make_spec()
        filters = self.mel_opts.filters(spec.fft_size, spec.sampling_rate)
        return replace(spec, filters=filters, energy_first=not self.htk_compat)

    def options(self) -> dict[str, Any]:
        options = super().options()
        options["mel_opts"]["debug_mel"] = False  # This option changes no number.
        return options

    def check(self, placement: Placement) -> None:
        if placement.backend == "kaldifeat":
            if self.spec.fft_size % 2 or not self.spec.filters.any(axis=1).all():
                raise Refused(
                    "kaldifeat needs an even FFT size and no empty mel filter: use --backend native"
                )
            self.kaldifeat_options()
            require_kaldifeat()

    def kaldifeat_options(self) -> dict[str, Any]:
        options = self.options()
        defaults = as_json(type(self)())
        for group, names in BEYOND_KALDIFEAT.items():
            own, usual = (values[group] if group else values for values in (options, defaults))
            for name in filter(own.__contains__, names):
                is_done_by_us = name in ("sample_scale", "center_as_kaldi")
                if own.pop(name) != usual[name] and not is_done_by_us:
                    raise Refused(f"kaldifeat has no option {name}: use --backend native")
        if self.frame_opts.window_type == "periodic_blackman":
            raise Refused("kaldifeat has no periodic_blackman window: use --backend native")
        return options


@dataclass(frozen=True)
class Fbank(KaldiMel):
    name = "fbank"
    about = "Kaldi's log mel filterbank: icefall and Lhotse; sample_scale=32768 for WeNet and FunASR"
    lhotse_type = "kaldi-fbank"

    use_log_fbank: bool = True
    use_power: bool = True

    def make_spec(self) -> Spec:
        return replace(super().make_spec(), log=self.use_log_fbank, power=self.use_power)


@dataclass(frozen=True)
class Mfcc(KaldiMel):
    name = "mfcc"
    about = "Kaldi's MFCC: hybrid systems, aligners and i-vectors"
    lhotse_type = "kaldi-mfcc"
    largest_error = 2e-2

    mel_opts: MelOptions = MelOptions(num_bins=23)
    num_ceps: int = 13
    cepstral_lifter: float = 22.0
    use_fft_mag: bool = False

    def make_spec(self) -> Spec:
        spec = super().make_spec()
        bins = self.mel_opts.num_bins
        require(1 <= self.num_ceps <= bins, "num_ceps", f"from 1 to mel_opts.num_bins ({bins})")
        cepstra = filterbanks.liftered_dct(self.num_ceps, bins, self.cepstral_lifter)
        if self.use_energy:
            cepstra = cepstra[1:]
        elif self.htk_compat:
            cepstra = np.vstack([cepstra[1:], np.sqrt(2) * cepstra[0]])
        return replace(spec, cepstra=cepstra, power=not self.use_fft_mag)
