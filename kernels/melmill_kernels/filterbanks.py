"""Windows, mel filters and the cepstral transform, in float64."""

import numpy as np

WINDOWS = ("povey", "hamming", "hanning", "sine", "rectangular", "blackman")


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


def periodic_hann(length: int) -> np.ndarray:
    return 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(length) / length)


def triangles(corners: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Filter `i` rises from corner `i` to 1 at the next corner, and falls to the one after."""
    left, centre, right = corners[:-2, None], corners[1:-1, None], corners[2:, None]
    return np.maximum(0, np.minimum((points - left) / (centre - left), (right - points) / (right - centre)))


def kaldi_filters(bins: int, fft_size: int, rate: int, low: float, high: float, htk_mode: bool) -> np.ndarray:
    def mel(hertz: float | np.ndarray) -> np.ndarray:
        return 1127 * np.log1p(hertz / 700)

    hertz = np.arange(fft_size // 2 + 1) * rate / fft_size
    filters = triangles(np.linspace(mel(low), mel(high), bins + 2), mel(hertz))
    filters[:, -1] = 0  # Kaldi leaves out the Nyquist bin.
    if htk_mode and low != 0:
        filters[0, np.argmax(filters[0] > 0)] = 0  # Kaldi imitates a fault of HTK's.
    return filters


def slaney_filters(bins: int, fft_size: int, rate: int, low: float, high: float) -> np.ndarray:
    """Filters of equal area, spaced evenly up to 1 kHz (15 mels) and geometrically above."""
    growth = np.log(6.4) / 27

    def mel(hertz: float) -> float:
        return hertz * 0.015 if hertz < 1000 else 15 + np.log(hertz / 1000) / growth

    mels = np.linspace(mel(low), mel(high), bins + 2)
    corners = np.where(mels < 15, mels / 0.015, 1000 * np.exp((mels - 15) * growth))
    filters = triangles(corners, np.arange(fft_size // 2 + 1) * rate / fft_size)
    return filters * (2 / (corners[2:] - corners[:-2]))[:, None]


def liftered_dct(coefficients: int, bins: int, lifter: float) -> np.ndarray:
    order = np.arange(coefficients)[:, None]
    dct = np.sqrt(np.where(order, 2, 1) / bins) * np.cos(np.pi * order * (np.arange(bins) + 0.5) / bins)
    return dct * (1 + lifter / 2 * np.sin(np.pi * order / lifter)) if lifter else dct
