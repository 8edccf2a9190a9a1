"""Runs one node of a test's cluster: `python -m tests.pipeline.private_node ADDRESS`."""

import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

from melmill.engine.ray import internals
from tests.pipeline.clusters import STORE

if __name__ == "__main__":
    with internals.on_loopback_only():
        ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
        node = Node(RayParams(gcs_address=sys.argv[1], num_cpus=1, **ports, **STORE), head=False)
    print("joined", flush=True)
    signal.pause()
