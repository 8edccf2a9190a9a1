"""The main job against the last release, in turns."""

import json
import os
import sys
from functools import partial
from unittest import mock

from tests.benchmarks.bench import timed, warm
from tests.benchmarks.scale import built_commit, cluster_of_its_own, note_driver, tiny_cuts

LAST_RELEASE = "7f03213"
EPOCHS = """
import json, sys, time, melmill, torch
stream = melmill.open(sys.argv[1]).to_torch(fields=["audio"], **json.loads(sys.argv[2]))
began = time.perf_counter()
for _ in range(3):
    sum(1 for _ in torch.utils.data.DataLoader(stream, batch_size=None, num_workers=2))
print(json.dumps({"seconds": time.perf_counter() - began}))
"""


def compare(bench, title, job):
    """`job` takes a name for its dataset, and the environment that chooses the release."""
    earlier = {"PYTHONPATH": str(built_commit(bench, LAST_RELEASE))}
    timings = bench.interleaved(earlier=partial(job, "earlier", earlier), this=partial(job, "this", {}))
    versions = {json.loads((bench.out(name) / "dataset.json").read_text())["version"] for name in timings}
    assert len(versions) == 2
    for name, timing in timings.items():
        note_driver(bench, f"{title}, {name}", timing)
    bench.note(
        f"{title}: share of the last release's speed", timings["earlier"].seconds / timings["this"].seconds
    )


def run(bench, manifest, flags, name, environment):
    return bench.melmill(manifest, *flags, name=name, environment=environment)


def epochs(bench, options, name, environment):
    command = [sys.executable, "-c", EPOCHS, bench.out(name), json.dumps(options), "--json"]
    timing = timed(command, environment)
    timing.seconds = timing.summary["seconds"]
    return timing


def release_1(bench):
    warm(manifest := bench.corpus(1))
    compare(bench, "1 h of FLAC", partial(run, bench, manifest, []))


def release_loader(bench):
    warm(manifest := bench.corpus(10))
    compare(bench, "10 h, with the waveform", partial(run, bench, manifest, ["--field", "audio=waveform"]))
    compare(bench, "batches", partial(epochs, bench, {"batch_seconds": 200}))
    compare(bench, "crops", partial(epochs, bench, {"batch_seconds": 32, "crop_seconds": 1}))


def release_100(bench):
    warm(manifest := bench.corpus(100))
    compare(bench, "100 h of FLAC", partial(run, bench, manifest, ["--executor", "ray"]))


def release_million(bench):
    def on_a_cluster(name, environment):
        with mock.patch.dict(os.environ, environment), cluster_of_its_own() as address:
            return run(bench, tiny_cuts(bench, 10**6), address, name, environment)

    compare(bench, "1,000,000 cuts", on_a_cluster)
