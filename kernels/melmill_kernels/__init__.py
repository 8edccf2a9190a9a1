"""melmill's mel kernels, for CPUs and CUDA. They know neither Ray nor Lhotse."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from melmill_kernels.plain import mel_spectrogram

__all__ = ["mel_spectrogram"]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, and CPU workers and readers do without it.
    if name == "mel_spectrogram":
        from melmill_kernels.plain import mel_spectrogram

        return mel_spectrogram
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
