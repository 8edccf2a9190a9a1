"""Corpora and models on the Hub, through the Hub's own client."""

import json
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import tiny_models
from tests.hub import hub_server
from tests.pipeline.clusters import STORE, head_alone
from tests.pipeline.inputs.test_containers import write_tar
from tests.pipeline.support import MELMILL, call, contents, run

pytestmark = pytest.mark.slow


@pytest.fixture
def hub(corpus, monkeypatch):
    (folder := corpus.folder / "repository").mkdir()
    with hub_server(folder) as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(corpus.folder / "home"))
        for name in "HF_HUB_OFFLINE", "HF_TOKEN":
            monkeypatch.delenv(name, raising=False)
        yield server


def upload(corpus, hub, kind="tar", count=100):
    clips = {f"{number}.wav": corpus.write("a.wav", 4).read_bytes() for number in range(count)}
    path = hub.folder / f"train.{kind}"
    if kind == "tar":
        write_tar(path, clips)
    else:
        audio = [{"bytes": content, "path": name} for name, content in clips.items()]
        pq.write_table(pa.table({"audio": audio}), path, row_group_size=50)
    return path


def run_on_the_hub(corpus, *flags):
    return call(*MELMILL, "run", "hf://datasets/me/set", "-o", corpus.out, "--json", "--workers", 2, *flags)


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_a_shard_is_read_once_for_its_lengths_and_once_for_its_features(corpus, hub, inline, kind):
    size = (path := upload(corpus, hub, kind)).stat().st_size
    result = run_on_the_hub(corpus)
    assert result.returncode == 0, result.stderr
    assert hub.sent <= 2.1 * size and len(hub.requests) <= 45, (
        hub.sent / size,
        hub.requests,
    )
    run(path, corpus.folder / "local")
    assert contents(corpus.out) == contents(corpus.folder / "local")
    hub.sent = 0
    assert (json.loads(run_on_the_hub(corpus).stdout)["reused"], hub.sent < size / 50) == (100, True)


def test_a_rate_limit_is_waited_out_and_is_no_timeout(corpus, hub):
    upload(corpus, hub, count=2)
    asked = {"tree": [], "resolve": []}

    def fault(path):
        kind = next((kind for kind in asked if kind in path), None)
        asked.get(kind, []).append(time.monotonic())
        return "limit" if (kind, len(asked.get(kind, []))) in [("tree", 1), ("resolve", 2)] else None

    hub.fault = fault
    result = run_on_the_hub(corpus, "--decode-timeout", 1)
    assert (result.returncode, json.loads(result.stdout)["computed"]) == (0, 2), result.stderr
    assert asked["tree"][1] - asked["tree"][0] >= 3 <= asked["resolve"][2] - asked["resolve"][1]


def test_a_network_fault_is_no_bug_of_ours(corpus, hub):
    upload(corpus, hub, count=1)
    hub.fault = lambda _: "drop"
    result = run_on_the_hub(corpus)
    assert (result.returncode, "cannot read hf://" in result.stderr, "bug" in result.stderr) == (
        2,
        True,
        False,
    )


def test_another_node_reads_a_gated_corpus_and_model_with_the_driver_s_login(corpus, hub):
    upload(corpus, hub, count=2)
    tiny_models.save("wav2vec2", hub.folder)
    hub.token = "hf_saved"
    (home := corpus.folder / "home").mkdir()
    (home / "token").write_text(f"{hub.token}\n")
    node_home = corpus.folder / "node"
    with head_alone() as cluster:
        cluster.add_node(num_cpus=1, env_vars={"HF_HOME": str(node_home)}, **STORE)
        flags = "--features", "model:me/set", "--address", cluster.address, "--json"
        result = call(*MELMILL, "run", "hf://datasets/me/set/train.tar", "-o", corpus.out, *flags)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["computed"] == 2
    assert list(node_home.rglob("model.safetensors"))
    stored = (path.read_bytes() for path in corpus.out.rglob("*") if path.is_file())
    assert not any(hub.token.encode() in content for content in stored)
