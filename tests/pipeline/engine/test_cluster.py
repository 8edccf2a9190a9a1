"""Several nodes, and a real Jobs server."""

import json
import lzma
import os
import site
import socket
import sys
import venv
from contextlib import contextmanager, suppress
from pathlib import Path

import jsonschema
import psutil
import pytest
import ray
import yaml

from melmill.cli.command import COMMANDS
from melmill.cli.parser import parse
from melmill.config.resolve import build
from melmill.engine.ray import internals
from tests import emulated_gpu
from tests.material import ROOT
from tests.pipeline.clusters import STORE, autoscaling, background, head_alone, private_ray
from tests.pipeline.support import (
    FIXTURES,
    MELMILL,
    call,
    free_port,
    gated,
    piped,
    shard_ids,
    shards,
    source_of,
    wait_until,
)

pytestmark = pytest.mark.slow

SMALL_SHARDS = ["--shard-hours", 2.5 / 3600, "--allow-commands"]


def test_a_node_is_lost_and_another_joins(corpus):
    gate, log = gated(corpus, 30, held_from=6), corpus.folder / "nodes.log"
    for cut in corpus.cuts[6:]:
        note = f"echo $NODE_NAME >> {log}; " + f"until grep -q new {log}; do sleep 0.1; done; " * (
            cut["id"] == "gated12"
        )
        piped(cut, note + source_of(cut)["source"].replace("; cat", "; sleep 0.5; cat"))

    def add(name):
        return cluster.add_node(num_cpus=1, env_vars={"NODE_NAME": name}, **STORE)

    with head_alone() as cluster:
        doomed, _ = add("doomed"), add("steady")
        arguments = [corpus.save(), "-o", corpus.out, "--address", cluster.address, *SMALL_SHARDS]
        with background(*MELMILL, "run", *arguments) as driver:
            wait_until(lambda: log.exists() and {"doomed", "steady"} <= set(log.read_text().split()))
            cluster.remove_node(doomed, allow_graceful=False)
            add("new")
            gate.touch()
            output = driver.communicate(timeout=240)[0]
        assert (driver.returncode, "30 computed" in output) == (0, True), output
    assert "new" in log.read_text()
    assert shard_ids(corpus.out) == sorted(cut["id"] for cut in corpus.cuts)
    corpus.check()


@pytest.mark.parametrize("version", [1, 2])
def test_cuda_on_an_autoscaling_cluster_whose_gpu_group_starts_at_zero(corpus, version):
    groups = {
        name: {"resources": resources | STORE, "node_config": {}, "min_workers": 0, "max_workers": 1}
        for name, resources in (("cpu", {"CPU": 2}), ("gpu", {"CPU": 0, "GPU": 1}))
    }
    with autoscaling(groups, version):
        ray.init("auto", runtime_env={"env_vars": emulated_gpu.environment(corpus.folder / "card.json")})
        try:
            wait_until(internals.has_autoscaler)
            assert "GPU" not in ray.cluster_resources()
            assert corpus.fill(3).run(device="cuda").backends == ["native (CUDA)"]
        finally:
            ray.shutdown()
    corpus.check()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def title_of(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


class Jobs:
    def __init__(self, python, port, dashboard):
        self.ray = [python, "-m", "ray.scripts.scripts"]
        self.address, self.url = f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}"

    def job(self, verb, *arguments, **options):
        return call(*self.ray, "job", verb, "--address", self.url, *arguments, **options)

    def helpers(self):
        """Of this cluster, even if their parents are gone."""
        found = []
        for process in psutil.process_iter(["cmdline", "environ"]):
            is_helper = "engine.helper" in str(process.info["cmdline"])
            if is_helper and (process.info["environ"] or {}).get("RAY_TMPDIR") == os.environ["RAY_TMPDIR"]:
                found.append(process)
        return found + [one for one in self.server.children(recursive=True) if "CpuWorker" in title_of(one)]

    def submit(self, *arguments, flags=(), runtime="installed", cwd=ROOT):
        entry = ["--", "python", "-m", "melmill", "run", *arguments]
        return self.job("submit", "--runtime-env", ROOT / "jobs" / f"{runtime}.yaml", *flags, *entry, cwd=cwd)


@contextmanager
def jobs_server(python):
    jobs = Jobs(python, port := free_port(), dashboard := free_port())
    flags = ["--head", "--block", "--num-cpus=2", f"--port={port}", f"--dashboard-port={dashboard}"]
    flags += [f"--dashboard-agent-listen-port={(agent := free_port())}"]
    path = {"PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"}
    with private_ray(), background(*jobs.ray, "start", *flags, env=os.environ | path, cwd="/") as server:
        jobs.server = server
        wait_until(lambda: is_listening(agent) and jobs.job("list").returncode == 0)
        yield jobs


class TestInstalled:
    @pytest.fixture(scope="class")
    @classmethod
    def jobs(cls):
        with jobs_server(sys.executable) as jobs:
            yield jobs

    def test_stop_and_resubmit_then_rejects_and_their_allowance(self, jobs, corpus):
        gate = gated(corpus, 8, held_from=4)
        corpus.add("short", 0.001)
        arguments = [corpus.save(), "-o", corpus.out, "--features", "fbank.yaml", *SMALL_SHARDS]
        assert jobs.submit(*arguments, flags=["--no-wait", "--submission-id", "first"]).returncode == 0
        wait_until(lambda: len(shards(corpus.out)) == 2)
        assert jobs.helpers()
        assert jobs.job("stop", "first").returncode == 0
        wait_until(lambda: not jobs.helpers(), 60)
        gate.touch()
        failed = jobs.submit(*arguments)
        assert failed.returncode != 0
        for words in "100% ", "x real time", "4 computed, 4 reused, 1 rejected", "exit code 3":
            assert words in failed.stdout + failed.stderr
        assert "Traceback" not in failed.stdout
        allowed = jobs.submit(*arguments, "--max-rejects", 1)
        assert (allowed.returncode, "8 reused" in allowed.stdout, "succeeded" in allowed.stdout) == (
            0,
            True,
            True,
        )
        wait_until(lambda: not jobs.helpers(), 60)

    def test_an_output_that_would_vanish_is_refused(self, jobs, corpus):
        result = jobs.submit(corpus.fill(1).save(), "-o", "features")
        assert (result.returncode != 0, "temporary working directory" in result.stdout) == (True, True)

    def test_a_path_that_a_node_cannot_see_is_caught_before_any_work(self, jobs, corpus):
        """/proc/self/cwd is one folder for the driver, and another for every worker."""
        corpus.fill(2)
        for cut in corpus.cuts:
            source_of(cut)["source"] = f"/proc/self/cwd/audio/{cut['id']}.flac"
        hidden_audio, hidden_output = (
            [corpus.save(), "-o", corpus.out],
            [corpus.audio, "-o", "/proc/self/cwd/other"],
        )
        for arguments, words in (hidden_audio, "/audio/cut0.flac"), (hidden_output, "/other/"):
            result = call(*MELMILL, "run", *arguments, "--address", jobs.address, cwd=corpus.folder)
            assert (result.returncode, f"cannot see /proc/self/cwd{words}" in result.stderr) == (2, True), (
                result.stderr
            )
        assert not list(corpus.folder.rglob("shards/*"))


def test_the_runtime_environment_brings_the_code(corpus, wheel):
    # A path in a .pth file gives the packages there, but not the editable melmill that they point to.
    venv.create(bare := corpus.folder / "bare", symlinks=True)
    (next(bare.glob("lib/*/site-packages")) / "dependencies.pth").write_text(
        "\n".join(site.getsitepackages())
    )
    assert (
        "No module named 'melmill'"
        in call(python := bare / "bin/python", "-c", "import melmill", cwd="/").stderr
    )
    call(
        ROOT / "jobs/bundle",
        wheel,
        cwd=corpus.folder,
        env=os.environ | {"PYTHON": sys.executable},
        check=True,
    )
    with jobs_server(python) as jobs:
        arguments = [corpus.fill(2).save(), "-o", corpus.out, "--features", "fbank.yaml"]
        result = jobs.submit(*arguments, runtime="bundled", cwd=corpus.folder)
        assert (result.returncode, "2 computed" in result.stdout) == (0, True), result.stdout
    corpus.check()


RESOURCES = "import ray, sys; ray.init(sys.argv[1]); "
RESOURCES += "print('resources', *map(ray.cluster_resources().get, ['memory', 'GPU']))"


def test_the_slurm_script_with_stand_ins_for_slurm(corpus):
    """On one node: `ray start` joins no cluster under the settings that keep Ray on loopback."""
    (programs := corpus.folder / "bin").mkdir()
    scripts = {
        "scontrol": "echo 127.0.0.1",
        "srun": 'while [ "$1" != bash ]; do shift; done; exec "$@"',
        "melmill": f'{sys.executable} -c "{RESOURCES}" "$6" && exec {sys.executable} -m melmill "$@"',
    }
    for name, text in scripts.items():
        (programs / name).write_text(f"#!/bin/sh\n{text}\n")
        (programs / name).chmod(0o755)
    path = os.pathsep.join([str(programs), str(Path(sys.executable).parent), os.environ["PATH"]])
    slurm = {"SLURM_JOB_NODELIST": "n1", "SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "1", "PATH": path}
    slurm |= {"SLURM_MEM_PER_CPU": "2000", "SLURM_GPUS_ON_NODE": "0"}
    with private_ray():
        result = call(
            "bash",
            ROOT / "jobs/slurm.sbatch",
            corpus.fill(2).save(),
            "-o",
            corpus.out,
            env=os.environ | slurm,
        )
    assert (result.returncode, "2 computed" in result.stdout) == (0, True), result.stderr
    assert "resources 1400000000.0 None" in result.stdout
    corpus.check()


def test_the_kuberay_job_and_the_dockerfile_fit_the_code():
    job = yaml.safe_load((ROOT / "jobs/rayjob.yaml").read_text())["spec"]
    _, given = parse(COMMANDS, job["entrypoint"].split()[3:])
    options = build({}, {key: value for key, value in given.items() if value is not None}, False).options
    groups = {group["groupName"]: group for group in job["rayClusterSpec"]["workerGroupSpecs"]}
    limits = {
        name: g["template"]["spec"]["containers"][0]["resources"]["limits"] for name, g in groups.items()
    }
    assert int(options.workers.split(":")[1]) == groups["cpu"]["maxReplicas"] * int(limits["cpu"]["cpu"])
    gpus = groups["gpu"]["maxReplicas"] * int(limits["gpu"]["nvidia.com/gpu"])
    assert int(options.gpu_workers.split(":")[1]) * options.gpu_fraction == gpus
    dockerfile = (ROOT / "jobs/Dockerfile").read_text()
    assert f"ray[default]=={job['rayClusterSpec']['rayVersion'].rpartition('.')[0]}.*" in dockerfile
    copied = [
        line.split()[1:-1] for line in dockerfile.splitlines() if line.startswith("COPY") and "--" not in line
    ]
    assert all((ROOT / name).exists() for names in copied for name in names)


def refuse_unknown_fields(schema):
    """As `kubectl apply` does."""
    return schema | {"additionalProperties": False} if isinstance(schema.get("properties"), dict) else schema


def test_the_kuberay_job_fits_kuberay_s_schema():
    """The file is the v1 `openAPIV3Schema` of ray.io_rayjobs.yaml in KubeRay 1.7.0 (Apache 2.0), as JSON."""
    text = lzma.decompress((FIXTURES / "kuberay-rayjob-schema.json.xz").read_bytes())
    validator = jsonschema.Draft4Validator(json.loads(text, object_hook=refuse_unknown_fields))
    job = yaml.safe_load((ROOT / "jobs/rayjob.yaml").read_text())
    validator.validate(job)
    cluster = job["spec"]["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    job["spec"]["authOptions"] = cluster.pop("authOptions")
    assert not validator.is_valid(job)
