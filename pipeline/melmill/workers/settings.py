"""What the driver tells every worker."""

from dataclasses import dataclass, field

from melmill.dataset.schema import Header
from melmill.errors import Reject
from melmill.extractors.base import Extractor, Placement
from melmill.extractors.probe_signal import ProbeResult
from melmill.sources import Source
from melmill.storage import StoragePath


@dataclass(frozen=True)
class DecodeSettings:
    extractor: Extractor
    root: StoragePath  # where relative audio paths start
    resampler: str
    shard_seconds: float
    patience: float  # seconds for which decoding or extracting may stand still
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
    probe_result: ProbeResult | None = None  # The worker must get the same before it stores anything.


@dataclass
class Precautions:
    """What a supervisor has learned from the failures on one task, for the next try."""

    failed_sources: dict[Source, Reject] = field(default_factory=dict)
    failed_cuts: dict[int, Reject] = field(default_factory=dict)  # By the cut's position.
    one_at_a_time: bool = False  # Without batches, a failure shows which cut caused it.
