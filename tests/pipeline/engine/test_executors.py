"""Which executor runs a job, and that the choice changes nothing that is written."""

import json
import sys

import pytest

import melmill
from melmill.engine import choice
from melmill.engine.local import LocalExecutor
from tests.pipeline.support import MELMILL, call, contents, rejects, shards


@pytest.mark.slow
def test_both_write_the_same_bytes(corpus):
    corpus.add("resampled", rate=22050)
    corpus.fill(12).add("over", duration=5)
    folders = {name: corpus.folder / name for name in ("local", "ray")}
    for name, folder in folders.items():
        flags = "--executor", name, "--shard-hours", 0.001, "--max-rejects", 1, "--json"
        assert (
            json.loads(call(*MELMILL, "run", corpus.save(), "-o", folder, *flags).stdout)["executor"] == name
        )
    local, ray = folders.values()
    assert [path.read_bytes() for path in shards(local)] == [path.read_bytes() for path in shards(ray)]
    assert (contents(local), rejects(local)) == (contents(ray), {"over": "past_end"})
    for name in "cmvn.txt", "rejects.parquet":
        assert (local / name).read_bytes() == (ray / name).read_bytes()


SCRIPT = """
import sys
import melmill

print("the top of the script")
print(melmill.run(sys.argv[1], sys.argv[2], quiet=True).executor, "ray" in sys.modules)
"""
# A notebook's cell has no file, and runs inside an event loop, which need not be on the main thread.
NOTEBOOK = f"""
import asyncio, threading

async def cell():
    exec({SCRIPT!r})

thread = threading.Thread(target=asyncio.run, args=[cell()])
thread.start()
thread.join()
"""


@pytest.mark.parametrize("caller", ["a script with no guard", "a notebook"])
def test_a_small_job_runs_without_ray_from(corpus, caller):
    (script := corpus.folder / "script.py").write_text(SCRIPT)
    program = ["-c", NOTEBOOK] if caller == "a notebook" else [script]
    result = call(sys.executable, *program, corpus.fill(3).save(), corpus.out)
    assert (result.stdout, result.stderr) == ("the top of the script\nlocal False\n", "")
    corpus.check()


@pytest.mark.parametrize(
    ("seconds", "options", "machine", "expected"),
    [
        (100, {}, "", "local"),
        (130, {}, "", "ray"),
        (100, {"workers": 1}, "", "ray"),
        (10**6, {"choice": "local"}, "", "local"),
        (1, {"choice": "ray"}, "", "ray"),
        (1, {"address": "auto"}, "", "ray"),
        (1, {}, "in a job", "ray"),
        (1, {"device": "cuda"}, "", "ray"),
        (1, {"device": "auto"}, "with a GPU", "local"),
        (1, {"device": "cuda"}, "with a GPU", "local"),
        (1, {"device": "cuda", "gpu_seconds": 100}, "with a GPU", "ray"),
        (1, {"device": "cpu"}, "with a GPU", "local"),
    ],
)
def test_the_choice_on_two_cores(monkeypatch, seconds, options, machine, expected):
    monkeypatch.setattr(choice, "count_cpus", lambda: 2)
    monkeypatch.setattr(choice, "visible_cards", lambda: ["0"] * (machine == "with a GPU"))
    monkeypatch.setattr(choice.Executors, "ray", type("Unstarted", (), {"name": "ray"}))
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:6379" if machine == "in a job" else "")
    work = {key: options[key] for key in ("workers", "gpu_seconds") if key in options}
    executors = choice.Executors(**{key: value for key, value in options.items() if key not in work})
    assert executors.for_units(seconds, LocalExecutor(), **work).name == expected


@pytest.mark.parametrize(
    ("options", "words"), [({"address": "auto"}, "--executor local"), ({"device": "cuda"}, "has no GPU")]
)
def test_local_refuses_what_this_machine_lacks(corpus, monkeypatch, options, words):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(melmill.Refused, match=words):
        corpus.fill(1).run(executor="local", **options)
