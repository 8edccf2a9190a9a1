"""Ray clusters that are not the embedded one."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from itertools import takewhile
from unittest import mock

import psutil
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider
from ray.cluster_utils import AutoscalingCluster, Cluster

from melmill.engine.ray import embedded, internals
from tests.material import ROOT

STORE = {"object_store_memory": 10**8}
COMMANDS = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")


@contextmanager
def private_ray():
    """The embedded cluster's settings, for clusters started by other means."""
    home = tempfile.mkdtemp(prefix="mm", dir="/tmp")
    settings = embedded.environment(home) | {"RAY_TMPDIR": home}
    with mock.patch.dict(os.environ, settings), internals.on_loopback_only():
        internals.forget_token()
        yield
    internals.forget_token()
    shutil.rmtree(home, ignore_errors=True)


@contextmanager
def background(*command, **options):
    process = psutil.Popen(
        [*map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    try:
        yield process
    finally:
        for member in [process, *process.children(recursive=True)] if process.poll() is None else ():
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


@contextmanager
def head_alone():
    """It has no CPUs, and soon notices a node that is lost."""
    health = {
        "health_check_initial_delay_ms": 1000,
        "health_check_period_ms": 500,
        "health_check_timeout_ms": 4000,
    }
    head = {"num_cpus": 0, "include_dashboard": False, "_system_config": health, **STORE}
    with private_ray():
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            yield cluster
        finally:
            cluster.shutdown()


class LocalAutoscalingCluster(AutoscalingCluster):
    def _generate_config(self, head_resources, groups, autoscaler_v2):
        """Ray's wheel lacks the defaults of its fake provider, and an external one needs none."""
        provider = {"type": "external", "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider"}
        provider |= {"use_node_id_as_ip": True, "head_node_id": FAKE_HEAD_NODE_ID}
        provider |= {"disable_node_updaters": True, "disable_launch_config_check": True}
        head = {"resources": dict(head_resources), "node_config": {}, "max_workers": 0}
        return {
            "cluster_name": "test",
            "provider": provider | {"launch_multiple": autoscaler_v2},
            "available_node_types": groups | {"ray.head.default": head},
            "head_node_type": "ray.head.default",
            "max_workers": len(groups),
            "upscaling_speed": 1.0,
            "idle_timeout_minutes": 5,
            **{name: {} for name in ("auth", "docker", "file_mounts")},
            **{f"{kind}_commands": [] for kind in COMMANDS},
            "cluster_synced_files": [],
        }


def kill_all_with(home):
    """Ray's workers overwrite their environment, so they are found through their parents."""
    own = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get("RAY_TMPDIR") == home:
                own += [process, *process.children(recursive=True)]
    for process in own:
        with suppress(psutil.Error):
            process.kill()


@contextmanager
def autoscaling(groups, version):
    """Ray's class would run `ray stop`, which ends every cluster on the machine. This ends its own alone."""
    check_call = subprocess.check_call

    def only_start(command, **options):
        if command[1] == "start":
            check_call([*command, "--include-dashboard=false"], **options)

    with private_ray(), mock.patch.dict(os.environ):
        home = os.environ["RAY_TMPDIR"]
        cluster = LocalAutoscalingCluster({"CPU": 0, **STORE}, groups, autoscaler_v2=version == 2)
        try:
            with mock.patch("subprocess.check_call", only_start):
                cluster.start()
            yield
        finally:
            kill_all_with(home)
            with mock.patch("subprocess.check_call", only_start):
                cluster.shutdown()


@contextmanager
def private_node(cluster, *hidden):
    """Adds a node of one CPU that has a mount namespace of its own, in which some folders are empty."""
    script = 'python=$1 address=$2; shift 2; for one; do mount -t tmpfs tmpfs "$one" || exit; done; '
    script += 'echo {} > "$HOME/ray_bootstrap_config.yaml"; '
    script += 'exec "$python" -m tests.pipeline.private_node "$address"'
    folders = [*hidden, os.environ["RAY_TMPDIR"]]
    command = ["unshare", "--mount", "sh", "-c", script, "sh", sys.executable, cluster.address, *folders]
    with background(*command, cwd=ROOT) as node:
        said = list(takewhile(lambda line: line != "joined\n", node.stdout))
        assert node.poll() is None, "".join(said)
        yield node
