"""Every use of a part of Ray that it does not promise to keep.

Each is imported where it is used, so that a version without it loses only that work.
"""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest import mock

import ray

from melmill.common.errors import using_private_parts

# Unless this file is in the folder that HOME names, Ray asks the clouds' metadata services who hosts it.
BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
EMBEDDING = "start a cluster of its own (--executor local and --address need none)"


def forget_token() -> None:
    """Makes Ray read its token again.

    It reads that once for each process, and each embedded cluster has its own.
    """
    with using_private_parts("ray", EMBEDDING):
        from ray._private.authentication.authentication_token_setup import AuthenticationTokenLoader

        AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def on_loopback_only() -> Iterator[None]:
    """Keeps Ray from finding its own address by way of an outside one.

    The environment cannot say so, as Ray has read it already.
    """
    with ExitStack() as stack:
        with using_private_parts("ray", EMBEDDING):
            stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        yield


@contextmanager
def without_worker_news() -> Iterator[None]:
    """Keeps Ray from printing to stdout about each worker that it replaces, where that can be done."""
    with ExitStack() as stack:
        with suppress(ImportError, AttributeError):
            stack.enter_context(mock.patch("ray._private.worker.print_to_stdstream", lambda *_, **__: None))
        yield


def start(address: str, folder: str | None = None, **options: Any) -> None:
    ray.init(address, **options, **({"_temp_dir": folder} if folder else {}))


def has_autoscaler() -> bool:
    """Returns whether an autoscaler that can add nodes may be running. It does not tell which kinds of node.

    Version 2 of the autoscaler says only that it is switched on. Version 1 also reports on clusters of a
    fixed size, where it makes up a type for each node. If Ray does not tell, the run waits for what it needs.
    """
    try:
        from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
        from ray.autoscaler._private.util import format_readonly_node_type
        from ray.autoscaler.v2.utils import is_autoscaler_v2
        from ray.experimental.internal_kv import _internal_kv_get
    except ImportError:
        return True
    if is_autoscaler_v2(fetch_from_server=True):
        return True
    report = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report", {})
    made_up = {format_readonly_node_type(node["NodeID"]) for node in ray.nodes()}
    return bool(report.get("active_nodes", {}).keys() - made_up)
