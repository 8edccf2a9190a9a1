"""Speech corpora in, training features out.

Public are the names below, `melmill.lhotse`, `melmill.transformers` and `melmill_kernels.mel_spectrogram`.
"""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Unpack

from melmill.errors import Damaged, Failed, MelmillError, Refused, explained
from melmill.run_options import RunOptions
from melmill.version import VERSION as __version__

if TYPE_CHECKING:
    from melmill.commands.summary import Summary
    from melmill.training.dataset import Dataset

__all__ = ["Damaged", "Dataset", "Failed", "MelmillError", "Refused", "Summary", "__version__", "open", "run"]
_Path = str | os.PathLike[str]


def run(
    inputs: _Path | Iterable[Any] = (), output: _Path | None = None, **options: Unpack[RunOptions]
) -> "Summary":
    """`melmill run`. The inputs are paths, or a `CutSet`. The options are its flags, with `_` for `-`."""
    from melmill.commands.run import run
    from melmill.config.options import resolve

    with explained("finish the run"):
        return run(resolve({"inputs": inputs, "output": output, **options}))


def open(dataset: _Path, *, allow_commands: bool = False) -> "Dataset":
    """Returns a mapping from cut id to features, `[frames, dim]`.

    Its cuts load audio or arrays through shell commands only with `allow_commands`.
    """
    from melmill.training.dataset import Dataset

    return Dataset(dataset, allow_commands=allow_commands)


def __getattr__(name: str) -> Any:
    # Importing NumPy and Arrow takes a while, which `melmill --help` should not.
    if name == "Summary":
        from melmill.commands.summary import Summary

        return Summary
    if name == "Dataset":
        from melmill.training.dataset import Dataset

        return Dataset
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
