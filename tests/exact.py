"""Features in float64, written from their published definitions. They share no code with melmill."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def kaldi_fbank(samples):
    """Lhotse's defaults at 16 kHz: 80 bins from 20 to 7,600 Hz, on centred frames of 25 ms every 10 ms."""
    count = (len(samples) + 80) // 160
    padded = np.pad(np.asarray(samples, np.float64), (120, 400), "symmetric")
    frames = sliding_window_view(padded, 400)[::160][:count]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames = frames - 0.97 * np.column_stack([frames[:, 0], frames[:, :-1]])
    power = np.abs(np.fft.rfft(frames * np.hanning(400) ** 0.85, 512))[:, :256] ** 2

    def mel(hertz):
        return 1127 * np.log(1 + hertz / 700)

    corners = np.linspace(mel(20), mel(7600), 82)
    filters = [np.interp(mel(np.arange(256) * 16000 / 512), corners[n : n + 3], [0, 1, 0]) for n in range(80)]
    return np.log(np.maximum(power @ np.transpose(filters), np.finfo(np.float32).eps))
