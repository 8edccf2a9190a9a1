"""What the driver tells every worker."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from melmill.common.errors import Reject
from melmill.common.sources import Source
from melmill.common.storage import StoragePath
from melmill.extractors.base import Extractor
from melmill.extractors.computer import Placement
from melmill.extractors.probe_signal import ProbeResult
from melmill.plan.outputs import Output


@dataclass(frozen=True)
class DecodeSettings:
    extractors: Sequence[Extractor]  # There is one for each output that the pool computes.
    root: StoragePath  # Relative audio paths start here.
    resampler: str
    shard_seconds: float
    timeout: float  # Decoding or extracting may stand still for this many seconds.
    threads: int = 1


@dataclass(frozen=True)
class StoreSettings:
    output: Output
    placement: Placement
    resampler: str
    run: int = 0
    batch_seconds: float | None = None
    probe_result: ProbeResult | None = None  # The worker must get the same result before it stores anything.


@dataclass
class Precautions:
    """What a supervisor has learned from the failures on one task, for the next try."""

    failed_sources: dict[Source, Reject] = field(default_factory=dict)
    failed_cuts: dict[int, Reject] = field(default_factory=dict)  # The keys are positions.
    one_at_a_time: bool = False  # Without batches, a failure shows which cut caused it.
