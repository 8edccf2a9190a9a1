"""Variations on Kaldi's fbank."""

from dataclasses import dataclass, replace

from melmill.dataset.padding import Padding
from melmill.extractors.base import require
from melmill.extractors.front_ends.base import require_size
from melmill.extractors.front_ends.kaldi import Fbank, FrameOptions, MelOptions
from melmill.extractors.front_ends.processors.base import Processor
from melmill_kernels.spec import Finish, Normalization, Spec

SIXTEEN_BITS = 32768.0


def kaldi_fbank(rate: int, mel: MelOptions, **framing: object) -> Spec:
    frame = replace(FrameOptions(sampling_rate=rate, snip_edges=True), **framing)  # type: ignore[arg-type]
    return Fbank(frame_opts=frame, mel_opts=mel).spec


def with_sizes(rate: int, mel: MelOptions, length: int, hop: int, fft_size: int, **framing: object) -> Spec:
    """Returns fbank with its frame sizes given in samples, and without removal of the mean."""
    require(rate > 0, "sampling_rate", "above 0")
    require_size(fft_size, "n_fft", least=length)
    seconds = {"frame_length": length / rate, "frame_shift": hop / rate}
    spec = kaldi_fbank(rate, mel, remove_dc_offset=False, **seconds, **framing)
    return replace(spec, fft_size=fft_size, filters=mel.filters(fft_size, rate))


@dataclass(frozen=True)
class SeamlessM4t(Processor):
    name = "SeamlessM4TFeatureExtractor"
    ignored = (*Processor.ignored, "window")

    feature_size: int = 80
    num_mel_bins: int = 80
    stride: int = 2

    def make_spec(self) -> Spec:
        require(self.stride == 2, "stride", "2")
        spec = with_sizes(self.sampling_rate, MelOptions(self.num_mel_bins, high_freq=0), 400, 160, 512)
        finish = Finish(normalization=Normalization(lost_degrees=1, variance_bias=1e-7), stack=self.stride)
        return replace(spec, remove_dc=True, sample_scale=SIXTEEN_BITS, finish=finish)


@dataclass(frozen=True)
class Speech2Text(Processor):
    name = "Speech2TextFeatureExtractor"
    ignored = (*Processor.ignored, "window")

    feature_size: int = 80
    num_mel_bins: int = 80
    dither: float = 0.0
    do_ceptral_normalize: bool = True
    normalize_means: bool = True
    normalize_vars: bool = True

    def make_spec(self) -> Spec:
        spec = kaldi_fbank(self.sampling_rate, MelOptions(self.num_mel_bins, high_freq=0), dither=self.dither)
        normalizes = self.do_ceptral_normalize and (self.normalize_means or self.normalize_vars)
        finish = Finish(normalization=Normalization(self.normalize_means, self.normalize_vars))
        return replace(spec, sample_scale=SIXTEEN_BITS, finish=finish if normalizes else None)


@dataclass(frozen=True)
class Ast(Processor):
    name = "ASTFeatureExtractor"
    ignored = (*Processor.ignored, "window")
    input_name = "input_values"

    feature_size: int = 1
    num_mel_bins: int = 128
    max_length: int = 1024
    do_normalize: bool = True
    mean: float = -4.2677393
    std: float = 4.5689974

    def make_spec(self) -> Spec:
        require(self.std > 0, "std", "above 0")
        require(self.max_length > 0, "max_length", "above 0")
        spec = kaldi_fbank(
            self.sampling_rate, MelOptions(self.num_mel_bins, high_freq=0), window_type="hanning"
        )
        finish = Finish(gain=0.5 / self.std, offset=-0.5 * self.mean / self.std)
        return replace(spec, finish=finish if self.do_normalize else None)

    @property
    def batching(self) -> Padding:
        """The padding for a batch. This class pads with zeros, and then normalizes."""
        value = float(self.spec.finish.offset) if self.spec.finish else 0.0
        return Padding(value, frames=self.max_length, input_name=self.input_name)

    def warning(self, samples: int) -> str | None:
        if self.count_frames(samples) > self.max_length:
            return f"over {self.max_length} frames, where transformers would cut it off. It is stored whole."
        return None


@dataclass(frozen=True)
class Phi4Multimodal(Processor):
    name = "Phi4MultimodalFeatureExtractor"
    input_name = "audio_input_features"

    feature_size: int = 80
    hop_length: int = 160
    n_fft: int = 512
    win_length: int = 400
    preemphasis: float = 0.97
    mel_min_frequency: float = 0.0
    mel_max_frequency: float = 7690.0
    audio_compression_rate: int = 8
    audio_downsample_rate: int = 1
    audio_feat_stride: int = 1

    def make_spec(self) -> Spec:
        mel = MelOptions(self.feature_size, self.mel_min_frequency, self.mel_max_frequency)
        sizes = self.win_length, self.hop_length, self.n_fft
        spec = with_sizes(
            self.sampling_rate, mel, *sizes, window_type="hamming", preemph_coeff=self.preemphasis
        )
        return replace(spec, sample_scale=SIXTEEN_BITS, floor=1.0)


@dataclass(frozen=True)
class Lasr(Processor):
    name = "LasrFeatureExtractor"

    feature_size: int = 128
    hop_length: int = 160
    n_fft: int = 512
    win_length: int = 400

    def make_spec(self) -> Spec:
        mel = MelOptions(self.feature_size, 125, 7500)
        sizes = self.win_length, self.hop_length, self.n_fft
        spec = with_sizes(self.sampling_rate, mel, *sizes, window_type="hanning", preemph_coeff=0.0)
        return replace(spec, floor=1e-5)
