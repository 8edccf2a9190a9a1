"""A job in many partitions gives what it gives in one, whatever is killed on the way."""

import json
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import ray

import melmill
from melmill.dataset import ids
from melmill.engine import choice, partitions
from melmill.engine.ray import exchange, executor
from melmill.scan import first_pass
from tests.pipeline.clusters import STORE, head_alone
from tests.pipeline.support import call, contents, published, rejects, run, save, shard_ids

pytestmark = pytest.mark.slow

SMALL_SHARDS = {"shard_hours": 3 / 3600}
# By their names in Ray's dashboard. Each lies in another part of the run.
STAGES = [
    "reading",
    "unique_ids.ids_of, relay",
    "wanted_rows.rows_for",
    "units.divide",
    "matcher.pair_rows",
    "cut_lists.render",
    "files.write_files",
]
DRIVER_THAT_DIES = """
import os, sys, melmill
from tests.pipeline.engine import test_partitions as test

stage, manifest, output, address = sys.argv[1:]
test.divide_finely(setattr)
test.during([stage], lambda: os.kill(os.getpid(), 9), setattr)
melmill.run(manifest, output, address=address, **test.SMALL_SHARDS)
"""


def divide_finely(setattr):
    setattr(partitions, "LARGEST_PARTITION_ROWS", 8)
    setattr(first_pass, "CHUNK_BYTES", 2000)
    setattr(choice, "DRIVER_SECONDS", 0)
    setattr(exchange, "MOST_DIRECT_TABLES", 8)


def during(stages, harm, setattr):
    """Does the harm once in each of the stages, while its tasks are under way. Gives those not yet met."""
    left = set(stages)
    read, submit, wait = executor.RayExecutor.read, executor.RayExecutor.submit, ray.wait

    def harm_and_wait(*arguments, **options):
        setattr(ray, "wait", wait)
        harm()
        return wait(*arguments, **options)

    def watched_submit(self, name, *arguments):
        if name in left:
            left.remove(name)
            setattr(ray, "wait", harm_and_wait)
        return submit(self, name, *arguments)

    def watched_read(*arguments, **options):
        with ThreadPoolExecutor(1) as pool:  # the harm stays in this thread, as a node dies with its starter
            blocks = pool.submit(read, *arguments, **options)
            if "reading" in left:
                left.remove("reading")
                time.sleep(1)
                harm()
            return blocks.result()

    setattr(executor.RayExecutor, "submit", watched_submit)
    setattr(executor.RayExecutor, "read", watched_read)
    return left


def publication(out):
    cuts = [cut | {"features": cut["features"]["num_frames"]} for cut in published(out)]
    return (
        cuts,
        contents(out),
        rejects(out),
        json.loads((out / "dataset.json").read_text())["totals"]["frames"],
    )


@pytest.fixture
def job(corpus):
    corpus.fill(20).add("over", duration=5)
    corpus.cuts += [cut | {"id": f"{cut['id']}-part", "duration": 0.5} for cut in corpus.cuts[:5]]
    corpus.run(output=corpus.folder / "whole", executor="local")
    corpus.expected = publication(corpus.folder / "whole")
    return corpus


@pytest.fixture(scope="module")
def nodes():
    with head_alone() as cluster:
        cluster.add_node(num_cpus=2, **STORE)
        yield cluster


def test_reruns_and_maintenance_in_a_cluster(job, nodes, monkeypatch, cli):
    divide_finely(monkeypatch.setattr)
    ray.init(nodes.address)
    try:
        halves = [save(job.folder / f"{at}.jsonl.gz", job.cuts[at : at + 13]) for at in (0, 13)]
        assert run(halves, job.out, **SMALL_SHARDS).computed == 25
        assert publication(job.out) == job.expected
        workers = [a for a in ray._private.state.actors().values() if "CpuWorker" in a["ActorClassName"]]
        assert 1 <= len(workers) <= 2  # one pool for a dozen units

        job.cuts = [cut for cut in job.cuts[:2:-1] if cut["id"] != "over"]
        summary = job.run(**SMALL_SHARDS)
        assert (summary.computed, summary.reused, summary.removed) == (0, 22, 3)
        for command in ["compact"], ["verify"], ["export", "--to", "kaldi", "-o", job.folder / "kaldi"]:
            assert cli(command[0], job.out, *command[1:])[0] == 0
        job.check()
        listed = [line.split()[0] for line in (job.folder / "kaldi/feats.scp").read_text().splitlines()]
        assert sorted(listed) == shard_ids(job.out) == sorted(cut["id"] for cut in job.cuts)

        job.cuts.append(job.cuts[0])
        with pytest.raises(melmill.Refused, match="cut4-part"):
            job.run()
    finally:
        ray.shutdown()


def test_the_driver_is_killed_in_each_stage(job, nodes):
    for stage in STAGES:
        result = call(sys.executable, "-c", DRIVER_THAT_DIES, stage, job.save(), job.out, nodes.address)
        assert result.returncode == -signal.SIGKILL, (stage, result.stderr)
    assert job.run(executor="local").computed == 0
    assert publication(job.out) == job.expected
    assert shard_ids(job.out) == sorted(melmill.open(job.out))


def test_the_only_node_is_lost_in_each_stage(job, nodes, monkeypatch):
    def replace_the_node():
        (doomed,) = nodes.worker_nodes
        nodes.remove_node(doomed, allow_graceful=False)
        nodes.add_node(num_cpus=2, **STORE)

    divide_finely(monkeypatch.setattr)
    left = during(STAGES, replace_the_node, monkeypatch.setattr)
    job.run(address=nodes.address, **SMALL_SHARDS)
    assert (left, publication(job.out)) == (set(), job.expected)
    assert shard_ids(job.out) == sorted(melmill.open(job.out))


def test_a_cut_is_found_in_the_second_index_alone(job, monkeypatch):
    divide_finely(monkeypatch.setattr)
    monkeypatch.setattr(ids, "GROUP_ROWS", 3)
    job.run(executor="local")
    expected = dict(melmill.open(job.out).items())
    monkeypatch.setattr("melmill.training.dataset.MANY_CUTS", 1)
    dataset = melmill.open(job.out)
    assert list(dataset) == list(expected)
    (job.out / "index.parquet").unlink()
    assert all(np.array_equal(dataset[cut_id], values) for cut_id, values in expected.items())
    assert ("nobody" in dataset, len(dataset)) == (False, 25)
