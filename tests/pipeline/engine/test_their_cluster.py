"""Clusters as people have them: busy, and with nodes that share nothing but a store."""

import os
import subprocess

import pytest
import ray
import soundfile

import melmill
from melmill.common.storage import StoragePath
from tests import s3
from tests.conversations import clips_of, speakers
from tests.pipeline.clusters import STORE, background, head_alone, private_node
from tests.pipeline.support import MELMILL, RATE, call

pytestmark = pytest.mark.slow
MINE = """
from helpers import units

def peak(samples, cut):
    from helpers.lazy import largest
    return {"peak_percent": units.PERCENT * largest(samples)}
"""
HELPERS = {
    "units.py": "PERCENT = 100",
    "lazy.py": "from .maths import largest",
    "maths.py": "def largest(samples): return float(abs(samples).max())",
}


def test_a_run_says_what_it_waits_for(corpus, monkeypatch, capsys):
    monkeypatch.setattr("melmill.engine.ray.room.NOTICE_SECONDS", 3)
    with head_alone() as cluster:

        def show_and_add_a_node(text, stream):
            print(text, file=stream)
            cluster.add_node(num_cpus=1, **STORE)

        monkeypatch.setattr("melmill.runner.log.show", show_and_add_a_node)
        assert corpus.fill(2).run(address=cluster.address, quiet=False).computed == 2
    assert not ray.is_initialized()
    assert "Waiting for 1 CPU on one node; the cluster has 0, of which 0 are free" in capsys.readouterr().err


@pytest.mark.timeout(1200)
def test_nodes_that_share_only_s3_and_one_that_freezes(remote, tmp_path):
    if os.geteuid() or subprocess.call(["unshare", "--mount", "true"]):
        pytest.skip("needs the right to make mount namespaces")
    for week, names in ("old", speakers()[:3]), ("new", speakers()[3:4]):
        (tmp_path / week).mkdir()
        for name in names:
            soundfile.write(tmp_path / week / f"{name}.flac", max(clips_of(name), key=len)[: 7 * RATE], RATE)
        s3.upload(remote.server, tmp_path / week, f"{remote.prefix}/{week}")
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "helpers").mkdir()
    for name, source in HELPERS.items():
        (tmp_path / "helpers" / name).write_text(source)

    with head_alone() as cluster, private_node(cluster, tmp_path), private_node(cluster, tmp_path) as doomed:
        command = [*MELMILL, "run", "-o", remote.out, "--address", cluster.address]
        steps = ["--config", "raw-speech", "--set", "transcribe.model=openai/whisper-tiny"]
        steps += ["--score", "python:mine:peak", "--holdout", "dev=1s"]
        with background(*command, f"{remote.url}/old", *steps, cwd=tmp_path) as driver:
            lines = []
            for line in driver.stdout:
                lines.append(line)
                for process in [doomed, *doomed.children(True)] if line.startswith("Computing asr") else ():
                    process.suspend()
            assert driver.wait() == 0 and doomed.status() == "stopped", "".join(lines)
        first = melmill.open(remote.out, split="dev")
        result = call(
            *command, f"{remote.url}/new", "--append", "--source", "new", "--allow-code", cwd=tmp_path
        )
        assert result.returncode == 0, result.stderr

    cuts = list(melmill.open(remote.out, split="all").cuts())
    assert list(melmill.open(remote.out, split="dev")) == list(first) != []
    assert (
        any(cut.id.startswith("new/") for cut in cuts) and not (StoragePath(remote.out) / "locks").children()
    )
    for cut in cuts:
        (supervision,) = cut.supervisions
        assert supervision.speaker and len(supervision.alignment["word"]) > 3
        samples, _ = soundfile.read(next(tmp_path.glob(f"*/{cut.recording_id.rpartition('/')[2]}.flac")))
        own = samples[round(cut.start * RATE) : round(cut.end * RATE)]
        assert cut.peak_percent == pytest.approx(100 * abs(own).max(), rel=1e-4)
