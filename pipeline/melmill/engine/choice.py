"""Chooses an executor for each stage, and starts Ray only if one turns out to need it."""

import os
import sys
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from melmill.common.errors import Refused
from melmill.engine.helper.process import SPARES
from melmill.engine.local import LocalExecutor
from melmill.engine.machine import count_cpus, visible_cards
from melmill.engine.pools import PoolExecutor, PoolRequest
from melmill.engine.process_state import restored_afterwards

# The driver does work of up to this many seconds itself, which is faster than handing it out.
DRIVER_SECONDS = 1.5
# Planning without Ray keeps the manifest in the driver's memory, so longer planning goes to Ray.
LOCAL_PLANNING_SECONDS = 20
LOCAL_CLOCK_SECONDS = 60
EARLY_HELPERS = 8


def is_cluster_in_sight(address: str | None) -> bool:
    is_joined = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return bool(address or os.environ.get("RAY_ADDRESS") or is_joined)


class Executors(ExitStack):
    def __init__(self, choice: str = "auto", address: str | None = None, device: str = "cpu") -> None:
        super().__init__()
        if choice == "local" and address:
            raise Refused("--executor local uses this machine alone: it takes no --address")
        self.address = address
        self.choice = choice
        # Ray knows of GPUs that have no device file, as under WSL.
        needs_ray_for_gpus = device == "cuda" and not visible_cards()
        if choice == "auto" and (needs_ray_for_gpus or is_cluster_in_sight(address)):
            self.choice = "ray"

    def keep_helpers(self, worker_type: Any, starts_now: bool) -> None:
        """Keeps the helper processes alive after planning, so that computing need not start new ones."""
        is_early = self.choice != "ray" and starts_now
        self.enter_context(SPARES.kept(min(EARLY_HELPERS, count_cpus()) if is_early else 0, worker_type))

    def require_gpus(self, request: PoolRequest) -> None:
        """Refuses a request for GPUs that cannot be had. That is better known before a long scan."""
        (self.ray if self.choice == "ray" else LocalExecutor()).size_pools(request)

    @cached_property
    def ray(self) -> PoolExecutor:
        self.enter_context(restored_afterwards())
        from melmill.engine.ray.executor import open_executor

        SPARES.close()
        return self.enter_context(open_executor(self.address))

    @property
    def planning_limit(self) -> float:
        """The seconds above which the choice is the same, so that longer work needs no closer estimate."""
        return LOCAL_PLANNING_SECONDS if self.choice == "auto" else DRIVER_SECONDS

    def for_planning(self, seconds: float, reads_audio: bool = False) -> PoolExecutor:
        if seconds <= DRIVER_SECONDS and not reads_audio:
            return LocalExecutor()
        if self.choice == "local" or (self.choice == "auto" and seconds <= LOCAL_PLANNING_SECONDS):
            return LocalExecutor(parses_in_helpers=True)
        return self.ray

    def for_units(
        self, seconds: float, planner: PoolExecutor, workers: int | None = None, gpu_seconds: float = 0.0
    ) -> PoolExecutor:
        """Chooses by the work's expected seconds of one core, and of one GPU.

        `planner` made the units. If that was Ray, only Ray can reach them.
        """
        if planner.name == "local" and self.choice != "ray":
            on_cpus = seconds / min(count_cpus(), workers or count_cpus())
            on_gpus = gpu_seconds / max(1, len(visible_cards()))
            if self.choice == "local" or max(on_cpus, on_gpus) <= LOCAL_CLOCK_SECONDS:
                return LocalExecutor()
        return self.ray

    def for_work(self, planning_seconds: float, other_seconds: float) -> PoolExecutor:
        """Chooses an executor for a command that has no pool, and does all its work on partitions."""
        seconds = planning_seconds + other_seconds
        if seconds <= DRIVER_SECONDS:
            return LocalExecutor()
        executor = self.for_units(seconds, self.for_planning(planning_seconds))
        return LocalExecutor(parses_in_helpers=True) if executor.name == "local" else executor
