"""Whisper's log-mel."""

from dataclasses import dataclass, replace

import numpy as np

from melmill.dataset.padding import WHISPER_PADDING, Padding
from melmill.extractors.front_ends.base import FrontEnd, require_bins
from melmill_kernels import filterbanks
from melmill_kernels.spec import Edge, Spec, plain_mel_spec

RATE = 16000
THIRTY_SECONDS = 30 * RATE


@dataclass(frozen=True)
class Whisper(FrontEnd):
    name = "whisper"
    about = "Whisper, and the many models that use its encoder; num_bins=128 for large-v3"
    step = 1 / 256
    lhotse_type = "whisper-fbank"
    largest_error = 1e-3

    num_bins: int = 80
    pad_to_30s: bool = False

    def make_spec(self) -> Spec:
        require_bins(self.num_bins, "num_bins")
        spec = whisper_spec(filterbanks.slaney_filters(self.num_bins, 400, RATE, 0, 8000), 400, 160)
        return replace(spec, min_samples=THIRTY_SECONDS) if self.pad_to_30s else spec

    @property
    def batching(self) -> Padding:
        return WHISPER_PADDING

    def warning(self, samples: int) -> str | None:
        if self.pad_to_30s and samples > THIRTY_SECONDS:
            return (
                "longer than 30 s, so stored with more frames than Whisper takes. "
                "Pass --max-duration 30 or --cut-into-windows 30."
            )
        return None


def whisper_spec(filters: np.ndarray, fft_size: int, hop: int) -> Spec:
    spec = plain_mel_spec(filters, fft_size, hop)
    return replace(spec, power=True, left=fft_size // 2, edge=Edge.REFLECT, frame_bias=-(fft_size % 2))
