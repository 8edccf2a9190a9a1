"""Speech corpora in, training features out.

The public names are those in `__all__` of this module, `melmill.lhotse`, `melmill.transformers` and
`melmill_kernels`. docs/api.md describes them.
"""

import importlib
from typing import TYPE_CHECKING, Any

from melmill.common.errors import Damaged, Failed, MelmillError, Refused
from melmill.version import VERSION as __version__

if TYPE_CHECKING:
    from melmill.runner.api import run
    from melmill.runner.summary import Summary
    from melmill.training.dataset import Dataset, open

__all__ = ["Damaged", "Dataset", "Failed", "MelmillError", "Refused", "Summary", "__version__", "open", "run"]
# The public names are imported at first use, so a process that only reads a dataset skips the pipeline.
_MODULES = {
    "run": "runner.api",
    "Summary": "runner.summary",
    "Dataset": "training.dataset",
    "open": "training.dataset",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"melmill.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
