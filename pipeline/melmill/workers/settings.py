"""What the driver tells every worker."""

from dataclasses import dataclass

from melmill.dataset.schema import Header
from melmill.extractors.base import Extractor, Placement
from melmill.storage import StoragePath


@dataclass(frozen=True)
class DecodeSettings:
    extractor: Extractor
    root: StoragePath  # where relative audio paths start
    resampler: str
    shard_seconds: float
    patience: float  # seconds for which decoding may stand still
    threads: int = 1


@dataclass(frozen=True)
class StoreSettings:
    extractor: Extractor
    placement: Placement
    header: Header
    dataset: StoragePath
    run: int
    resampler: str
    batch_seconds: float | None = None
