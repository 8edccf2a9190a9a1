"""Numbers the passes over a stream, so that each is a new epoch although nobody calls `set_epoch`.

A loader's workers each have a copy of the stream, and may be new processes in every pass. So the count lies
in shared memory. Each worker writes only its own cell, which holds its latest epoch and a mark of its loader.
A worker joins an epoch that another worker of its loader has begun, and otherwise begins the next one.
"""

import torch
from torch.utils.data import get_worker_info

# Ranks that were forked or spawned with the stream share its memory, so each has its own row of cells.
RANKS_PER_MACHINE = 32
WORKERS_PER_RANK = 256
MARKS = 1 << 24  # A cell holds `epoch * MARKS + mark`, so that one write changes both.


class EpochCounter:
    def __init__(self) -> None:
        self.cells = torch.empty(RANKS_PER_MACHINE, WORKERS_PER_RANK, dtype=torch.int64).share_memory_()
        self.set_next(0)

    def __setstate__(self, state: dict[str, torch.Tensor]) -> None:
        """Shares the cells again, as an ordinary pickle makes a private copy of them."""
        self.cells = state["cells"].share_memory_()

    def set_next(self, epoch: int) -> None:
        self.cells.fill_((epoch - 1) * MARKS)

    def begin(self, rank: int) -> int:
        """Returns the epoch of the pass that this worker is beginning."""
        cells = [divmod(cell, MARKS) for cell in self.cells[rank % RANKS_PER_MACHINE].tolist()]
        latest = max(epoch for epoch, _ in cells)
        worker, mark = worker_and_mark()
        has_begun = mark and (latest, mark) in cells and cells[worker][0] < latest
        epoch = latest if has_begun else latest + 1
        self.cells[rank % RANKS_PER_MACHINE, worker] = epoch * MARKS + mark
        return epoch

    def resume(self, rank: int, epoch: int) -> None:
        """Makes this worker's pass the given epoch, whatever passes came before."""
        worker, mark = worker_and_mark()
        row = self.cells[rank % RANKS_PER_MACHINE]
        row[row >= (epoch + 1) * MARKS] = epoch * MARKS
        row[worker] = epoch * MARKS + mark


def worker_and_mark() -> tuple[int, int]:
    """Returns this worker's cell, and a number that its loader's workers share. Without workers, it is 0."""
    if not (worker := get_worker_info()):
        return 0, 0
    loader_seed = worker.seed - worker.id
    return worker.id % WORKERS_PER_RANK, 1 + loader_seed % (MARKS - 1)
