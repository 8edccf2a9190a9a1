import numpy as np
import pytest
import torch

from melmill_kernels import mel_spectrogram
from melmill_kernels.plain import on_card
from tests.kernels.conftest import open_card
from tests.material import assert_close

REQUIRED = [(16000, 80, 1024, 512), (32000, 40, 1024, 256), (8000, 60, 512, 256)]


def in_float64(samples, filters, size, step):
    padded = np.pad(samples.astype(np.float64), (0, size))
    frames = np.lib.stride_tricks.sliding_window_view(padded, size)[::step][: len(samples) // step]
    logs = np.log10(np.maximum(filters @ np.abs(np.fft.rfft(frames * np.hanning(size + 1)[:-1])).T, 1e-10))
    return np.maximum(logs, logs.max(initial=-np.inf) - 8) / 4 + 1


@pytest.mark.parametrize("where", ["cpu", "emulated", "gpu"])
@pytest.mark.parametrize(
    ("count", "mels", "size", "step"), [*REQUIRED, (300, 60, 512, 256), (5, 60, 512, 256)]
)
def test_mel_spectrogram(where, count, mels, size, step):
    card = None if where == "cpu" else open_card(where)
    rng = np.random.default_rng(count)
    samples, filters = rng.normal(size=count).astype("f4"), rng.random((mels, size // 2 + 1), "f4")
    filters /= filters.sum(1, keepdims=True)
    output = np.full((mels, count // step), np.nan, "f4")
    tensors = [torch.from_numpy(a).to(card.device if card else "cpu") for a in (output, samples, filters)]
    if where == "emulated":
        on_card(card, *tensors, size, step)
    else:
        mel_spectrogram(*tensors, size, step)
    assert_close(tensors[0].cpu(), in_float64(samples, filters, size, step), "mel")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output": torch.empty(4, 9)}, r"output must have shape \[4, 10\]"),
        ({"output": torch.empty(10, 4).T}, "output must be contiguous"),
        ({"samples": torch.empty(1, 320)}, "samples must have 1 dimension"),
        ({"samples": torch.empty(640)[::2]}, "samples must be contiguous"),
        ({"samples": torch.empty(320, dtype=torch.float64)}, "samples must have dtype float32"),
        ({"samples": np.empty(320, "f4")}, "samples must be a torch tensor"),
        ({"filters": torch.empty(4, 32)}, "filters must have shape"),
        ({"filters": torch.empty(4, 33, device="meta")}, "filters is on device meta"),
        ({"fft_step": 0}, "fft_step must be"),
        ({"fft_size": 64.0}, "must be integers"),
    ],
)
def test_wrong_arguments(change, message):
    tensors = {"output": torch.empty(4, 10), "samples": torch.empty(320), "filters": torch.empty(4, 33)}
    with pytest.raises((TypeError, ValueError), match=message):
        mel_spectrogram(**{**tensors, "fft_size": 64, "fft_step": 32, **change})
