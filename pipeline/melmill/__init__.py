"""Speech corpora in, training features out.

Public are the names below, `melmill.lhotse`, `melmill.transformers` and `melmill_kernels.mel_spectrogram`.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from melmill.errors import Damaged, Failed, MelmillError, Refused
from melmill.version import VERSION as __version__

if TYPE_CHECKING:
    from melmill.dataset.reader import Dataset
    from melmill.summary import Summary

__all__ = ["Damaged", "Failed", "MelmillError", "Refused", "__version__", "open", "run"]
_Path = str | os.PathLike[str]


def run(inputs: _Path | Sequence[_Path] = (), output: _Path | None = None, **options: Any) -> "Summary":
    """What `melmill run` does. The options are its flags, with `_` for `-`."""
    from melmill import pipeline
    from melmill.config.options import resolve

    return pipeline.run(resolve({"inputs": inputs, "output": output, **options}))


def open(dataset: _Path) -> "Dataset":
    """A mapping from cut id to float32 features, `[frames, dim]`."""
    from melmill.dataset.reader import Dataset

    return Dataset(dataset)
