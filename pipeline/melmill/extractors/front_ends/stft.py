"""Frames as `torch.stft` and librosa take them, for the definitions that are built on those."""

from dataclasses import replace
from typing import Literal

import numpy as np

from melmill.common.errors import Refused
from melmill.extractors.base import require
from melmill.extractors.front_ends.base import band, require_bins, require_rate, require_size
from melmill_kernels import filterbanks
from melmill_kernels.spec import Edge, Spec

Window = Literal["hann", "hamming", "blackman", "bartlett", "boxcar"]
PadMode = Literal["constant", "reflect", "symmetric"]
EDGES = {"constant": Edge.ZEROS, "reflect": Edge.REFLECT, "symmetric": Edge.MIRROR}
MAX_LINEAR_FFT_SIZE = 4096
NO_FILTERS = np.zeros((1, 1))


def stft(
    rate: int,
    fft_size: int,
    hop: int,
    length: int | None = None,
    window: Window = "hann",
    periodic: bool = True,
    pad: int | None = None,
    pad_mode: PadMode = "reflect",
) -> Spec:
    """Returns the spec of a plain STFT. `pad` samples are added at each end, by default half of the FFT,
    which centres the frames.
    """
    length = fft_size if length is None else length
    pad = fft_size // 2 if pad is None else pad
    require_rate(rate)
    require_size(fft_size, "the FFT size", least=2)
    require_size(hop, "the hop")
    require(2 <= length <= fft_size, "the window's length", f"from 2 to the FFT size, {fft_size}")
    require(pad >= 0, "the hop", f"at most the FFT size, {fft_size}")
    shape = filterbanks.periodic_window if periodic else filterbanks.symmetric_window
    return Spec(
        sampling_rate=rate,
        shift=hop,
        window=shape(window, length),
        fft_size=fft_size,
        filters=NO_FILTERS,
        floor=float(np.finfo(np.float32).tiny),
        # A shorter window lies in the middle of the FFT. Moving it to the start changes only the phases.
        left=pad - (fft_size - length) // 2,
        edge=EDGES[pad_mode],
        frame_bias=2 * pad - fft_size + hop,
    )


def with_mel_filters(
    spec: Spec,
    bins: int,
    low: float = 0.0,
    high: float | None = None,
    scale: str = "slaney",
    equal_areas: bool = True,
    exact_frequencies: bool = True,
) -> Spec:
    """Adds mel filters, by default librosa's. torchaudio and transformers space the FFT's frequencies
    slightly differently.
    """
    require_bins(bins, "the number of mel bins")
    high = high or (0 if exact_frequencies else spec.sampling_rate // 2)
    low, high = band(low, high, spec.sampling_rate, "the lowest frequency", "the highest frequency")
    frequencies = filterbanks.fft_frequencies if exact_frequencies else filterbanks.frequencies_to_nyquist
    corners = filterbanks.corner_frequencies(bins, low, high, scale)
    filters = filterbanks.hertz_filters(corners, frequencies(spec.fft_size, spec.sampling_rate), equal_areas)
    return replace(spec, filters=filters)


def with_torchaudio_filters(spec: Spec, bins: int, low: float = 0.0, high: float | None = None) -> Spec:
    return with_mel_filters(spec, bins, low, high, "htk", equal_areas=False, exact_frequencies=False)


def every_bin(fft_size: int) -> np.ndarray:
    """Returns filters that pass each bin through unchanged."""
    if fft_size > MAX_LINEAR_FFT_SIZE:
        raise Refused(f"without mel filters, the FFT size must be at most {MAX_LINEAR_FFT_SIZE}")
    return np.eye(fft_size // 2 + 1)
