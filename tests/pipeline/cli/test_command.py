"""The command as a process of its own, on its embedded cluster."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import ray

from melmill.engine.ray import embedded
from tests.material import ROOT
from tests.pipeline.support import MELMILL, call, gated, shard_ids, shards, wait_until

pytestmark = pytest.mark.slow

SMALL_SHARDS = ["--shard-hours", 2.5 / 3600, "--allow-commands"]
EXECUTORS = ["ray", "local"]


def start(corpus, *arguments, **options):
    command = [*MELMILL, "run", corpus.save(), "-o", corpus.out, *arguments]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True, **options}
    return psutil.Popen([*map(str, command)], text=True, **options)


def all_gone(processes):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return not any(map(alive, processes))


def test_the_embedded_cluster_is_told_to_contact_nothing(monkeypatch, tmp_path):
    """Checks what Ray would be handed. Nothing starts here."""
    hostile = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        "RAY_USAGE_STATS_ENABLED": "1",
        "HOME": str(tmp_path),
    }
    for key, value in hostile.items():
        monkeypatch.setenv(key, value)
    monkeypatch.delenv("RAY_USAGE_STATS_REPORT_URL", raising=False)
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", True)
    handed, before = {}, dict(os.environ)

    def init(address, **options):
        handed.update(
            os.environ,
            address=address,
            **options,
            finds_address=ray._private.ray_constants.ENABLE_RAY_CLUSTER,
        )
        handed["bootstrap"] = Path("~/ray_bootstrap_config.yaml").expanduser().read_text()

    monkeypatch.setattr(embedded.ray, "init", init)
    with embedded.embedded():
        assert dict(os.environ) == before
    assert (handed["address"], handed["include_dashboard"], handed["finds_address"]) == (
        "local",
        False,
        False,
    )
    assert handed["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == handed["RAY_USAGE_STATS_ENABLED"] == "0"
    assert (handed["RAY_USAGE_STATS_REPORT_URL"], handed["bootstrap"]) == ("disabled", "{}\n")
    assert (len(handed["RAY_AUTH_TOKEN"]), "RAY_AUTH_MODE" in handed) == (64, "RAY_AUTH_MODE" in before)
    assert (list(tmp_path.iterdir()), os.path.exists(handed["HOME"])) == ([], False)


@pytest.mark.parametrize(("executor", "mark"), [("ray", "CpuWorker"), ("local", "engine.helper")])
def test_killed_workers_are_replaced_with_no_noise_and_no_duplicates(corpus, executor, mark):
    gate = gated(corpus, 12, held_from=5)
    driver = start(corpus, *SMALL_SHARDS, "--json", "--executor", executor)
    wait_until(lambda: len(shards(corpus.out)) == 2)
    family = driver.children(recursive=True)
    workers = [process for process in family if mark in " ".join(process.cmdline())]
    assert workers
    for worker in workers:
        worker.kill()
    gate.touch()
    out, err = driver.communicate()
    assert (driver.returncode, json.loads(out)["computed"]) == (0, 12), err
    for line in err.splitlines():
        assert re.match(
            r"Computing 12 of|Using CPUs|  read as|  12 of 12 cuts have|"
            r" *\d+% .* h .*real time .* left|12 cuts, |Published |To train ",
            line,
        ), err
    assert shard_ids(corpus.out) == sorted(cut["id"] for cut in corpus.cuts)
    corpus.check()
    wait_until(lambda: all_gone(family), 10)


@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_stopped_run_leaves_no_process_and_resumes(corpus, inline, how, executor):
    gate = gated(corpus, 8, held_from=4)
    driver = start(corpus, *SMALL_SHARDS, "--executor", executor)
    wait_until(lambda: len(shards(corpus.out)) == 2)
    family = driver.children(recursive=True)
    agents = [process for process in family if "Agent" in " ".join(process.cmdline())]
    os.killpg(driver.pid, signal.SIGINT) if how == "ctrl-c" else driver.kill()
    if how == "kill":  # Ray's two agents would take a minute to notice
        for agent in agents:
            agent.kill()
    _, err = driver.communicate()
    if how == "ctrl-c":
        assert (driver.returncode, err.splitlines()[-1][:16], "Traceback" in err) == (
            130,
            "melmill: stopped",
            False,
        )
    wait_until(lambda: all_gone(family), 20)
    gate.touch()
    summary = corpus.run(allow_commands=True)
    assert (summary.reused, summary.computed) == (4, 4)
    corpus.check()


def test_ctrl_c_while_ray_starts(corpus):
    driver = start(corpus.fill(1), "--executor", "ray")
    family = wait_until(lambda: len(found := driver.children(recursive=True)) > 1 and found)
    os.killpg(driver.pid, signal.SIGINT)
    _, err = driver.communicate()
    assert (driver.returncode, "Traceback" in err) == (130, False), err
    wait_until(lambda: all_gone(family), 10)


def test_cuda_without_a_gpu_is_refused(corpus):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = call(*MELMILL, "run", corpus.fill(1).save(), "-o", corpus.out, "--device", "cuda", env=hidden)
    assert (result.returncode, "the cluster has no GPU" in result.stderr, corpus.out.exists()) == (
        2,
        True,
        False,
    )


def test_a_wheel_runs_the_job_outside_the_checkout_with_a_bar_on_a_terminal(corpus, wheel):
    call(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--target",
        site := corpus.folder / "site",
        wheel,
        check=True,
    )
    environment = os.environ | {"PYTHONPATH": str(site)}
    where = "import melmill, melmill_kernels; print(melmill.__file__, melmill_kernels.__file__)"
    assert str(ROOT) not in call(sys.executable, "-c", where, env=environment, cwd="/").stdout
    assert list(site.rglob("mel.cu"))
    ours, theirs = pty.openpty()
    driver = start(corpus.fill(2), stderr=theirs, env=environment, cwd="/")
    assert driver.communicate()[0].startswith("2 cuts")
    assert re.search(rb"\r\[#{24}\] 100% .* h .*x real time", os.read(ours, 10_000))
    corpus.check()
    for name in "librispeech", "whisper-128":
        named = call(
            *MELMILL,
            "run",
            corpus.manifest,
            "-o",
            corpus.folder / name,
            "--config",
            name,
            env=environment,
            cwd="/",
        )
        assert named.stdout.startswith("6 cuts" if name == "librispeech" else "2 cuts"), named.stderr
    assert call(*MELMILL, "report", corpus.out, env=environment, cwd="/").returncode == 0
    os.close(ours), os.close(theirs)
