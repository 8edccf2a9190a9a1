"""What `melmill_kernels.mel_spectrogram` computes."""

from dataclasses import dataclass

import numpy as np

from melmill.extractors.base import require
from melmill.extractors.front_ends.base import FrontEnd, band, require_bins, require_rate, require_size
from melmill_kernels import filterbanks
from melmill_kernels.spec import MAX_BINS, Spec, plain_mel_spec


@dataclass(frozen=True)
class Mel(FrontEnd):
    name = "mel"
    about = "melmill's own mel_spectrogram, on Whisper's scale; no published model or vocoder takes it"
    step = 1 / 256
    lhotse_type = "melmill-mel"
    largest_error = 1e-3

    sampling_rate: int = 16000
    fft_size: int = 1024
    fft_step: int = 256
    num_bins: int = 80
    low_freq: float = 0.0
    high_freq: float = 0.0
    filters: tuple[tuple[float, ...], ...] = ()  # If these are given, they replace Slaney's filters.

    def make_spec(self) -> Spec:
        rate = self.sampling_rate
        require_rate(rate)
        require_size(self.fft_size, "fft_size", least=2)
        require_size(self.fft_step, "fft_step")
        if self.filters:
            columns = self.fft_size // 2 + 1
            shaped = len(self.filters) <= MAX_BINS and {len(row) for row in self.filters} == {columns}
            require(shaped, "filters", f"at most {MAX_BINS} rows of 1 + fft_size // 2 = {columns} numbers")
            filters = np.array(self.filters, np.float64)
            require(bool(np.all(filters >= 0)), "filters", "0 or more")
        else:
            require_bins(self.num_bins, "num_bins")
            low, high = band(self.low_freq, self.high_freq, rate, "low_freq", "high_freq")
            filters = filterbanks.slaney_filters(self.num_bins, self.fft_size, rate, low, high)
        return plain_mel_spec(filters, self.fft_size, self.fft_step, rate)
