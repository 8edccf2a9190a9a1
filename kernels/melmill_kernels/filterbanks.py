"""Windows, mel filters and the cepstral transform, in float64."""

import numpy as np

WINDOWS = ("povey", "hamming", "hanning", "sine", "rectangular", "blackman")
SLANEY_GROWTH = np.log(6.4) / 27


def kaldi_window(kind: str, length: int, blackman_coeff: float) -> np.ndarray:
    phase = np.linspace(0, 2 * np.pi, length)
    hann = 0.5 - 0.5 * np.cos(phase)
    return {
        "povey": hann**0.85,
        "hamming": 0.08 + 0.92 * hann,
        "hanning": hann,
        "sine": np.sin(phase / 2),
        "rectangular": np.ones(length),
        "blackman": hann + (0.5 - blackman_coeff) * (np.cos(2 * phase) - 1),
    }[kind]


def symmetric_window(kind: str, length: int) -> np.ndarray:
    shapes = {"hann": np.hanning, "hamming": np.hamming, "blackman": np.blackman, "bartlett": np.bartlett}
    return np.ones(length) if kind == "boxcar" else shapes[kind](length)


def periodic_window(kind: str, length: int) -> np.ndarray:
    return symmetric_window(kind, length + 1)[:-1]


def triangles(corners: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Filter `i` rises from corner `i` to 1 at the next corner, and falls to the one after."""
    left, centre, right = corners[:-2, None], corners[1:-1, None], corners[2:, None]
    return np.maximum(0, np.minimum((points - left) / (centre - left), (right - points) / (right - centre)))


def to_mel(hertz: float | np.ndarray, scale: str) -> np.ndarray:
    """HTK's scale is Kaldi's too. Slaney's is even up to 1 kHz (15 mels), and geometric above."""
    if scale == "htk":
        return 1127 * np.log1p(hertz / 700)
    return np.where(hertz < 1000, hertz * 0.015, 15 + np.log(np.maximum(hertz, 1) / 1000) / SLANEY_GROWTH)


def to_hertz(mels: np.ndarray, scale: str) -> np.ndarray:
    if scale == "htk":
        return 700 * np.expm1(mels / 1127)
    return np.where(mels < 15, mels / 0.015, 1000 * np.exp((mels - 15) * SLANEY_GROWTH))


def corner_frequencies(bins: int, low: float, high: float, scale: str = "htk") -> np.ndarray:
    return to_hertz(np.linspace(to_mel(low, scale), to_mel(high, scale), bins + 2), scale)


def fft_frequencies(fft_size: int, rate: int) -> np.ndarray:
    return np.arange(fft_size // 2 + 1) * rate / fft_size


def frequencies_to_nyquist(fft_size: int, rate: int) -> np.ndarray:
    """What torchaudio and transformers take for those. They differ where the size or the rate is odd."""
    return np.linspace(0, rate // 2, fft_size // 2 + 1)


def kaldi_filters(corners: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Triangles on the mel scale. Kaldi leaves out the Nyquist bin."""
    filters = triangles(to_mel(corners, "htk"), to_mel(frequencies, "htk"))
    filters[:, -1] = 0
    return filters


def hertz_filters(corners: np.ndarray, frequencies: np.ndarray, equal_areas: bool) -> np.ndarray:
    """Triangles in hertz, as librosa and torchaudio make them."""
    filters = triangles(corners, frequencies)
    return filters * (2 / (corners[2:] - corners[:-2]))[:, None] if equal_areas else filters


def slaney_filters(bins: int, fft_size: int, rate: int, low: float, high: float) -> np.ndarray:
    """librosa's by default."""
    return hertz_filters(corner_frequencies(bins, low, high, "slaney"), fft_frequencies(fft_size, rate), True)


def liftered_dct(coefficients: int, bins: int, lifter: float) -> np.ndarray:
    order = np.arange(coefficients)[:, None]
    dct = np.sqrt(np.where(order, 2, 1) / bins) * np.cos(np.pi * order * (np.arange(bins) + 0.5) / bins)
    return dct * (1 + lifter / 2 * np.sin(np.pi * order / lifter)) if lifter else dct
