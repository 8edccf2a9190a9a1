"""Lhotse extractors on melmill's kernel. They take Lhotse's own configs, and act like `KaldifeatFbank`."""

from typing import Any

import numpy as np
import torch
from lhotse import Fbank, KaldifeatFbankConfig, KaldifeatMfccConfig, WhisperFbankConfig
from lhotse.features.base import FeatureExtractor, register_extractor

from melmill.common.errors import Refused
from melmill.config.features import from_mapping
from melmill.extractors.front_ends.batch_kernel import BatchKernel, Signal


class WrongRate(ValueError, AssertionError):
    """The audio has another sampling rate.

    Lhotse's own extractors assert that, and code written for them may catch it.
    """


class Extractor(FeatureExtractor):
    def __init__(self, config: Any = None) -> None:
        super().__init__(config)
        try:
            self._spec = from_mapping(self.to_dict()).extractor.spec  # type: ignore[attr-defined]
        except Refused as error:
            raise ValueError(str(error)) from None
        self._kernel: BatchKernel | None = None

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return type(self), (self.config,)

    @property
    def device(self) -> torch.device | str:
        return self.config.device

    def to(self, device: torch.device | str) -> None:
        self.config.device = device

    @property
    def frame_shift(self) -> float:
        return self._spec.shift / self._spec.sampling_rate

    def feature_dim(self, sampling_rate: int) -> int:
        return self._spec.dim

    def extract_batch(self, samples: Any, sampling_rate: int, lengths: Any = None) -> Any:
        if lengths is not None:
            samples = [signal[..., :length] for signal, length in zip(samples, lengths, strict=True)]
        return self.extract(samples, sampling_rate)

    def extract(self, samples: Any, sampling_rate: int) -> Any:
        """Computes features.

        One signal gives one array. Several give a stacked array if their shapes agree, and else a list.
        """
        if sampling_rate != self._spec.sampling_rate:
            raise WrongRate(
                f"Mismatched sampling rate: expected {self._spec.sampling_rate}, got {sampling_rate}"
            )
        listed = isinstance(samples, list | tuple)
        signals = [mono(signal) for signal in (samples if listed or samples.ndim > 1 else [samples])]
        results = self._compute(signals)
        if len(results) > 1 and len({result.shape for result in results}) == 1:
            results = [torch.stack(results)]
            listed = False
        kinds: list[Any] = results
        if any(isinstance(signal, np.ndarray) for signal in signals):
            kinds = [result.cpu().numpy() for result in results]
        return kinds[0] if len(kinds) == 1 and not listed else kinds

    def _compute(self, signals: list[Signal]) -> list[torch.Tensor]:
        if self._kernel is None or self._kernel.device != torch.device(self.device):
            self._kernel = BatchKernel(self._spec, self.device)
        return self._kernel(signals)


def mono(signal: Signal) -> Signal:
    if signal.ndim != 1 and (signal.ndim != 2 or 1 not in signal.shape):
        raise ValueError(f"a signal must have one channel, not the shape {tuple(signal.shape)}")
    return signal.reshape(-1)


class LogEnergies:
    mix = staticmethod(Fbank.mix)
    compute_energy = staticmethod(Fbank.compute_energy)
    scale: Any = staticmethod(Fbank.scale) if hasattr(Fbank, "scale") else None  # Lhotse 1.31 never scales.


@register_extractor
class MelmillFbank(LogEnergies, Extractor):
    """A Lhotse extractor on melmill's kernel, which gives the numbers of `KaldifeatFbank`.

    Args:
        config: Lhotse's `KaldifeatFbankConfig`. Its `device` may name a GPU.

    Example:
        >>> MelmillFbank().extract(samples, 16000).shape
        (100, 80)
    """

    name = "melmill-fbank"
    config_type = KaldifeatFbankConfig


@register_extractor
class MelmillMfcc(Extractor):
    """A Lhotse extractor on melmill's kernel, which gives the numbers of `KaldifeatMfcc`.

    Args:
        config: Lhotse's `KaldifeatMfccConfig`. Its `device` may name a GPU.

    Example:
        >>> MelmillMfcc().extract(samples, 16000).shape
        (100, 13)
    """

    name = "melmill-mfcc"
    config_type = KaldifeatMfccConfig


@register_extractor
class MelmillWhisper(LogEnergies, Extractor):
    """A Lhotse extractor on melmill's kernel, which gives the numbers of `WhisperFbank`, and mixes as that
    does.

    Args:
        config: Lhotse's `WhisperFbankConfig`. Its `device` may name a GPU.

    Example:
        >>> MelmillWhisper().extract(samples, 16000).shape
        (100, 80)
    """

    name = "melmill-whisper"
    config_type = WhisperFbankConfig

    def _compute(self, signals: list[Signal]) -> list[torch.Tensor]:
        """Repeats the last frame where Lhotse expects one more."""
        hop = self._spec.shift
        results = super()._compute(signals)
        short = [(len(signal) + hop // 2) // hop > len(result) for signal, result in zip(signals, results)]
        return [torch.cat([result, result[-1:]]) if pad else result for result, pad in zip(results, short)]
