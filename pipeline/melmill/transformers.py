"""transformers' Whisper extractor, on melmill's kernel."""

from functools import lru_cache

import numpy as np
import torch
import transformers

from melmill.batch_kernel import BatchKernel
from melmill.extractors.whisper import whisper_spec

__all__ = ["MelmillWhisperFeatureExtractor"]


@lru_cache(8)
def _kernel(filters: bytes, fft_size: int, hop: int, device: torch.device) -> BatchKernel:
    return BatchKernel(
        whisper_spec(np.frombuffer(filters).reshape(-1, fft_size // 2 + 1), fft_size, hop), device
    )


class MelmillWhisperFeatureExtractor(transformers.WhisperFeatureExtractor):
    """Padding, truncation and the attention mask are the parent's. Only the spectrogram is ours."""

    def _torch_extract_fbank_features(self, waveform: np.ndarray, device: str = "cpu") -> np.ndarray:
        if self.dither:
            waveform = waveform + self.dither * torch.randn(waveform.shape).numpy()
        filters = np.asarray(self.mel_filters, np.float64).T.tobytes()
        kernel = _kernel(filters, self.n_fft, self.hop_length, torch.device(device))
        features = torch.stack(kernel(list(np.atleast_2d(waveform)))).mT.contiguous().cpu().numpy()
        return features if waveform.ndim > 1 else features[0]

    def to_dict(self) -> dict[str, object]:
        """A saved copy names the parent, so that it loads wherever transformers does."""
        return super().to_dict() | {"feature_extractor_type": "WhisperFeatureExtractor"}
