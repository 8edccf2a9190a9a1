"""NeMo's models, as transformers has them."""

from dataclasses import dataclass, replace
from typing import Literal

from melmill.dataset.padding import Padding
from melmill.extractors.front_ends.nemo import LOG_GUARD, PER_FEATURE, nemo_framing
from melmill.extractors.front_ends.processors.base import Processor
from melmill.extractors.front_ends.stft import with_mel_filters
from melmill_kernels.spec import Spec


@dataclass(frozen=True)
class Parakeet(Processor):
    name = "ParakeetFeatureExtractor"

    feature_size: int = 80
    hop_length: int = 160
    n_fft: int = 512
    win_length: int = 400
    preemphasis: float | None = 0.97

    def make_spec(self) -> Spec:
        spec = nemo_framing(self.sampling_rate, self.n_fft, self.hop_length, self.win_length)
        spec = with_mel_filters(spec, self.feature_size, exact_frequencies=False)
        return replace(
            spec, signal_preemphasis=self.preemphasis or 0.0, log_bias=LOG_GUARD, finish=PER_FEATURE
        )

    @property
    def batching(self) -> Padding:
        return Padding()  # The option `padding_value` is for the samples.


@dataclass(frozen=True)
class NemotronAsrStreaming(Parakeet):
    name = "NemotronAsrStreamingFeatureExtractor"

    mel_filters_dtype: Literal["float32"] = "float32"

    def make_spec(self) -> Spec:
        return replace(super().make_spec(), finish=None)
