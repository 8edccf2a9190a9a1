"""How the driver hands out units. Ray Data schedules on one core of it, whatever the size of the pool."""

import math
from typing import NamedTuple

from melmill.engine.pools import Pools

DRIVER_SECONDS_PER_TASK = 0.013
DRIVER_SHARE = 0.5  # of its time that the tasks may take
LEAST_TASKS_PER_WORKER = 4  # with fewer, a task in one worker's queue would keep the others idle


class Pace(NamedTuple):
    units_per_task: int = 1
    queued_tasks: int = 1  # for each CPU worker. A second hides the driver's delay.


def pace_for(pools: Pools, units: int) -> Pace:
    workers = pools.cpu.initial
    most_per_task = (units - 1) // (LEAST_TASKS_PER_WORKER * workers)
    if not most_per_task:
        return Pace()
    if pools.gpu or not pools.work_seconds:  # a task's results then hold audio, or its time is unknown
        return Pace(queued_tasks=2)
    unit_seconds = pools.work_seconds / pools.cpus_each / units
    shortest_task_seconds = workers * DRIVER_SECONDS_PER_TASK / DRIVER_SHARE
    per_task = min(most_per_task, math.ceil(shortest_task_seconds / unit_seconds))
    return Pace(per_task, 2)
