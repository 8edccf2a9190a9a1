"""Kills drivers, actors and their helpers at random, 100 times. No cut may be lost, doubled or changed."""

import random
import subprocess
import time
from collections import Counter
from contextlib import suppress

import psutil

import melmill
from tests.benchmarks.bench import cuts_of
from tests.pipeline.support import MELMILL, shard_ids

KILLS = 100
MARKS = {"actor": "ray::MapWorker", "helper": "engine.helper"}
FLAGS = ["--shard-hours", "0.02", "--quiet", "--executor", "ray"]


def members(driver, mark):
    found = []
    with suppress(psutil.Error):
        found += [child for child in driver.children(recursive=True) if mark in " ".join(child.cmdline())]
    return found


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def disturb(command, out, rng, kills):
    """One attempt. Returns whether it finished."""
    driver = psutil.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
    while driver.poll() is None and kills.total() < KILLS:
        # Wait for progress, or one file would be blamed for a run of kills.
        stored = len(list(out.glob("shards/*.parquet")))
        while (
            driver.poll() is None
            and len(list(out.glob("shards/*.parquet"))) < stored + 3
            and not list(out.glob(".melmill-*"))
        ):
            time.sleep(0.005)
        publishing = bool(list(out.glob(".melmill-*"))) and stored > 0
        time.sleep(0 if publishing else rng.uniform(0, 0.1))
        victim = rng.choices(["driver", "actor", "helper"], [1 + 20 * publishing, 2, 4])[0]
        if victim == "driver" and driver.poll() is None:
            family = members(driver, "")
            driver.kill(), driver.wait()
            kills["driver, publishing" if publishing else victim] += 1
            kill(psutil.wait_procs(family, 1)[1])
            return False
        if victim != "driver" and (found := members(driver, MARKS[victim])):
            kill([rng.choice(found)])
            kills[victim] += 1
    errors = driver.communicate()[1]
    assert driver.returncode == 0, errors
    return True


def soak(bench):
    manifest, rng, kills = bench.corpus(10), random.Random(0), Counter()
    bench.melmill(manifest, name="undisturbed")
    expected, ids = melmill.open(bench.out("undisturbed")), [cut["id"] for cut in cuts_of(manifest)]
    while kills.total() < KILLS:
        out = bench.fresh("soak")
        while not disturb([*MELMILL, "run", str(manifest), "-o", str(out), *FLAGS], out, rng, kills):
            pass
        dataset = melmill.open(out)
        assert list(dataset) == ids
        assert shard_ids(out) == sorted(ids)
        assert all(dataset[cut_id].tobytes() == expected[cut_id].tobytes() for cut_id in ids)
        bench.note("kills so far, with no cut lost, doubled or changed", dict(kills))
