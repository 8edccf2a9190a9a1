"""What the driver tells every worker."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec

from melmill.config.features import to_mapping
from melmill.config.options import Options
from melmill.dataset.schema import STEPS, Header
from melmill.storage import Place, is_url, store_settings
from melmill_kernels.spec import Spec

# A longer cut takes several rows, which bounds a worker's memory and the cost of reading a part of it.
ROW_SECONDS = 300
ROW_FRAMES = 30_000
# Set on the embedded cluster, whose processes start with a home of their own.
USER_HOME = "MELMILL_USER_HOME"


def local_resampler() -> str:
    """The one that Lhotse would pick here, found without importing Lhotse."""
    if os.environ.get("LHOTSE_RESAMPLING_BACKEND") == "sox":
        return "sox"
    return "sinc" if find_spec("torchaudio") else "scipy"


@dataclass(frozen=True)
class Job:
    options: Options
    output: Place
    root: Place  # where relative audio paths start
    resampler: str
    environment: dict[str, str] = field(repr=False)  # holds keys
    run: int = 0
    shard_seconds: float = 7200.0

    @staticmethod
    def of(options: Options) -> "Job":
        environment = store_settings() | {
            k: os.environ[k] for k in ["LHOTSE_RESAMPLING_BACKEND"] if k in os.environ
        }
        root = Place.of(options.audio_root or ".")
        return Job(options, Place.of(options.output), root, local_resampler(), environment)

    def __getstate__(self) -> dict[str, object]:
        """Without the cached tables, which are large and quick to make."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def adopt(self) -> None:
        """Makes this process see the stores as the driver does."""
        os.environ.update(self.environment)
        if USER_HOME in os.environ:
            os.environ["HOME"] = os.environ[USER_HOME]

    @cached_property
    def spec(self) -> Spec:
        return self.options.definition.spec()

    @cached_property
    def header(self) -> Header:
        definition, encoding, spec = self.options.definition, self.options.encoding, self.spec
        step = STEPS[definition.name] if encoding == "compact" else 1.0
        rate = spec.sampling_rate
        return Header(to_mapping(definition), encoding, step, spec.dim, rate, spec.shift / rate)

    @cached_property
    def row_frames(self) -> int:
        return max(1, min(ROW_FRAMES, ROW_SECONDS * self.spec.sampling_rate // self.spec.shift))

    def resolve(self, path: str) -> str:
        if path.startswith("/"):
            return path
        return path.removeprefix("file://") if is_url(path) else (self.root / path).url
