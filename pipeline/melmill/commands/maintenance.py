"""What `verify`, `compact` and `export` share: who does the work on a published dataset."""

from melmill.commands.reading import require_shared
from melmill.dataset.catalog import Listed
from melmill.dataset.folder import Folder
from melmill.executors.choice import Executors
from melmill.executors.pools import PoolExecutor
from melmill.partitions import MOST_PARTITIONS
from melmill.publishing.published import SECONDS_PER_CUT
from melmill.workers.shared_paths import SharedPathCheck

SECONDS_PER_BYTE = 4e-9
PART_BYTES = 1 << 30


def executor_for(executors: Executors, folder: Folder, slowdown: float = 1.0) -> PoolExecutor:
    """For work on every cut and every stored byte."""
    totals = (folder.info() or {})["totals"]
    executor = executors.for_work(
        totals["cuts"] * SECONDS_PER_CUT, totals["bytes"] * SECONDS_PER_BYTE * slowdown
    )
    require_shared(executor, SharedPathCheck([folder.place / "dataset.json"]))
    return executor


def parts_for(listing: list[Listed]) -> int:
    return min(MOST_PARTITIONS, 1 + sum(listed.size for listed in listing) // PART_BYTES)
