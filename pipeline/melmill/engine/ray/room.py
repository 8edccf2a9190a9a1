"""Waits until a shared cluster has room for a worker, and says what it waits for."""

import logging

import ray

from melmill.common.errors import Failed
from melmill.engine.ray.blocks import STALL_SECONDS

NOTICE_SECONDS = 30
log = logging.getLogger("melmill")


@ray.remote(max_retries=20)
def take_a_place() -> None:
    """A task that has run shows that there was room for it."""


def wait_for_room(resource: str, amount: float) -> None:
    """`resource` is CPU or GPU. The caller must hold none, or it might wait for itself."""
    task = take_a_place.options(**{"num_cpus": 0, f"num_{resource.lower()}s": amount}).remote()
    if ray.wait([task], timeout=NOTICE_SECONDS)[0]:
        return
    free, total = (some.get(resource, 0) for some in (ray.available_resources(), ray.cluster_resources()))
    need = f"{amount:g} {resource} on one node; the cluster has {total:g}, of which {free:g} are free"
    log.warning("Waiting for %s. `ray status` shows what holds them, or which nodes are starting.", need)
    if not ray.wait([task], timeout=STALL_SECONDS)[0]:
        ray.cancel(task)
        raise Failed(f"the run has waited {STALL_SECONDS / 3600:g} hours for {need}")
