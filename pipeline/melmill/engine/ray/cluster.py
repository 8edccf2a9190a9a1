"""A connection to Ray, and what the cluster has to offer."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import ray
import ray.data
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from melmill.common.errors import Failed, Refused, explain
from melmill.engine.ray import internals
from melmill.engine.ray.embedded import embedded, init_quietly

PROBE_SECONDS = 120


@dataclass(frozen=True)
class Cluster:
    is_embedded: bool

    def count(self, resource: str) -> int:
        return int(ray.cluster_resources().get(resource, 0))

    def can_grow(self) -> bool:
        return not self.is_embedded and internals.has_autoscaler()

    def smallest_node(self) -> tuple[int, float]:
        """Returns the CPUs and the memory of the node that has the least memory for each CPU."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        sizes = [(max(1, int(node["CPU"])), node.get("memory", 0)) for node in nodes]
        return min(sizes, key=lambda size: size[1] / size[0], default=(1, 0))

    def on_each_node(self, function: Callable[[], Any], may_be_slow: bool = False) -> dict[str, Any]:
        """Calls a function on each node that could get a worker.

        A node that is lost meanwhile is left out.
        """
        task = ray.remote(num_cpus=0, max_retries=0)(lambda: function())
        asked = {}
        answers = {}
        for node in ray.nodes():
            if node["Alive"] and node["Resources"].keys() & {"CPU", "GPU"}:
                there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                name = f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})"
                asked[task.options(scheduling_strategy=there).remote()] = name
        timeout = None if may_be_slow else PROBE_SECONDS
        for answer in ray.wait(list(asked), num_returns=len(asked), timeout=timeout)[0] if asked else ():
            try:
                answers[asked[answer]] = ray.get(answer)
            except ray.exceptions.RayTaskError as error:
                raise Failed(f"node {asked[answer]} cannot run melmill: {last_line(error)}") from error
            except RayError:
                continue
        return answers


def last_line(error: Exception) -> str:
    """Returns the last line of one of Ray's messages, which hold a whole traceback."""
    return str(error).strip().rpartition("\n")[2][:400]


@contextmanager
def connect(address: str | None) -> Iterator[Cluster]:
    """Connects to the cluster that the caller has joined, or the one named, or the job's, or else starts an
    embedded one.
    """
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    own = address == "local" and not ray.is_initialized()
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(silenced("ray", "ray.data"))
        if not ray.is_initialized():
            stack.enter_context(internals.without_worker_news())
        if own:
            stack.enter_context(embedded())
        elif not ray.is_initialized():
            if "://" in address:
                raise Refused(f"--address takes HOST:PORT or auto. To reach {address}, use `ray job submit`.")
            try:
                init_quietly(address)
            except (OSError, ValueError, RuntimeError, RayError) as error:
                raise Failed(f"cannot join the Ray cluster at {address}: {explain(error)}") from error
            stack.callback(ray.shutdown)
        try:
            yield Cluster(own)
        except RayError as error:
            raise Failed(f"Ray could not finish the work: {last_line(error)}") from error


@contextmanager
def silenced(*names: str) -> Iterator[None]:
    """Keeps some loggers from writing to the terminal. Ray's log files stay as they are."""

    def refuse(_: logging.LogRecord) -> bool:
        return False

    handlers = [
        h for name in names for h in logging.getLogger(name).handlers if "File" not in type(h).__name__
    ]
    for handler in handlers:
        handler.addFilter(refuse)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(refuse)
