"""Every use of a part of Ray that it does not promise to keep. pyproject.toml caps its version for these."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import ray
from ray._private import ray_constants
from ray._private.authentication.authentication_token_setup import AuthenticationTokenLoader
from ray.autoscaler._private.util import format_readonly_node_type
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.experimental import internal_kv

# Unless this file is in the folder that HOME names, Ray asks the clouds' metadata services who hosts it.
BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"


def forget_token() -> None:
    """Makes Ray read its token again.

    It reads that once for each process, and each embedded cluster has its own.
    """
    AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def on_loopback_only() -> Iterator[None]:
    """Keeps Ray from finding its own address by way of an outside one.

    The environment cannot say so, as Ray has read it already.
    """
    with mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
        yield


@contextmanager
def without_worker_news() -> Iterator[None]:
    """Keeps Ray from printing to stdout about each worker that it replaces."""
    with mock.patch("ray._private.worker.print_to_stdstream", lambda *_, **__: None, create=True):
        yield


def start(address: str, folder: str | None = None, **options: Any) -> None:
    ray.init(address, **options, **({"_temp_dir": folder} if folder else {}))


def has_autoscaler() -> bool:
    """Returns whether an autoscaler that can add nodes is running. It does not tell which kinds of node it
    has.

    Version 2 of the autoscaler says only that it is switched on. Version 1 also reports on clusters of a
    fixed size, where it makes up a type for each node.
    """
    if is_autoscaler_v2(fetch_from_server=True):
        return True
    status = internal_kv._internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS)
    report = json.loads(status or "{}").get("autoscaler_report", {})
    made_up = {format_readonly_node_type(node["NodeID"]) for node in ray.nodes()}
    return bool(report.get("active_nodes", {}).keys() - made_up)
