"""How the driver hands out units. Ray Data schedules on one core of it, whatever the size of the pool."""

import math
from typing import NamedTuple

from melmill.engine.pools import Pools

DRIVER_SECONDS_PER_TASK = 0.013
DRIVER_SHARE = 0.5  # Handing out tasks may take this share of the driver's time.
# With fewer tasks, one that waits in a worker's queue would leave the other workers idle.
LEAST_TASKS_PER_WORKER = 4


class Pace(NamedTuple):
    units_per_task: int = 1
    # Each CPU worker has this many tasks at a time. A second one hides the driver's delay.
    queued_tasks: int = 1


def pace_for(pools: Pools, units: int) -> Pace:
    workers = pools.cpu.initial
    most_per_task = (units - 1) // (LEAST_TASKS_PER_WORKER * workers)
    if not most_per_task:
        return Pace()
    if pools.gpu or not pools.work_seconds:  # A task's results then hold audio, or its duration is unknown.
        return Pace(queued_tasks=2)
    unit_seconds = pools.work_seconds / pools.cpus_each / units
    shortest_task_seconds = workers * DRIVER_SECONDS_PER_TASK / DRIVER_SHARE
    per_task = min(most_per_task, math.ceil(shortest_task_seconds / unit_seconds))
    return Pace(per_task, 2)
