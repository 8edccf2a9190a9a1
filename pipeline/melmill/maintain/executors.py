"""What `verify`, `compact` and `export` share: who does the work on a published dataset."""

from melmill.dataset.catalog import Listed
from melmill.dataset.folder import Folder
from melmill.engine.choice import Executors
from melmill.engine.partitions import MOST_PARTITIONS
from melmill.engine.pools import PoolExecutor
from melmill.engine.shared_paths import SharedPathCheck, require_shared
from melmill.inputs.published import SECONDS_PER_CUT

SECONDS_PER_BYTE = 4e-9
PARTITION_BYTES = 1 << 30


def executor_for(executors: Executors, folder: Folder, slowdown: float = 1.0) -> PoolExecutor:
    """Chooses an executor for work on every cut and every stored byte."""
    size = sum(output.totals().get("bytes", 0) for output in folder.outputs().values())
    executor = executors.for_work(
        folder.totals()["cuts"] * SECONDS_PER_CUT, size * SECONDS_PER_BYTE * slowdown
    )
    require_shared(executor, SharedPathCheck([folder.place / "dataset.json"]))
    return executor


def partitions_for(listing: list[Listed]) -> int:
    return min(MOST_PARTITIONS, 1 + sum(listed.size for listed in listing) // PARTITION_BYTES)
