"""Many cuts, and a slow object store."""

import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import soundfile
from ray.cluster_utils import Cluster

from tests import s3
from tests.benchmarks.bench import timed
from tests.benchmarks.peers import JOBS
from tests.material import ROOT, babble
from tests.pipeline.clusters import private_ray
from tests.pipeline.support import make_cut

FILES = 16
FIRST_RELEASE = "101c1cb"
CHANGED_DRIVER = """
from melmill import cli
from melmill.engine import partitions
from melmill.engine.ray import units_per_task
from melmill.scan import first_pass
{}
raise SystemExit(cli.main())
"""


def tiny_cuts(bench, count):
    """Spans of a quarter of a second, all different, in a few short files. Gives a pattern of manifests."""
    folder = bench.work / f"tiny-{count}"
    if not (folder / "done").exists():
        folder.mkdir(exist_ok=True)
        templates = []
        for number in range(FILES):
            if not (path := bench.work / f"tiny{number}.wav").exists():
                soundfile.write(path, babble(60 * 16000, number), 16000)
            template = json.dumps(make_cut("@", path, 60, 12345.0, 0.25))
            templates.append(template.replace("WORDS OF", "A LINE OF TEXT " * 8) + "\n")
        for part in range(FILES):
            with gzip.open(folder / f"{part:02}.jsonl.gz", "wt", 1) as file:
                for n in range(part * count // FILES, (part + 1) * count // FILES):
                    start = str(n // FILES / 16000)
                    file.write(templates[n % FILES].replace("@", f"cut-{n}").replace("12345.0", start))
        (folder / "done").touch()
    return folder / "*.jsonl.gz"


@contextmanager
def cluster_of_its_own():
    """So that the command's process is the driver and nothing else."""
    head = {"include_dashboard": False, "num_cpus": JOBS, "object_store_memory": 6 * 10**9}
    with private_ray():
        cluster = Cluster(initialize_head=True, head_node_args=head)
        try:
            yield "--address", cluster.address
        finally:
            cluster.shutdown()


def note_driver(bench, title, timing):
    figures = {
        "seconds": timing.seconds,
        "driver's processor": timing.driver_cpu_seconds,
        "MB": timing.driver_mb,
    }
    bench.note(title, {name: round(value, 1) for name, value in figures.items()})


def built_commit(bench, commit):
    """A folder to put on PYTHONPATH."""
    target = bench.work / f"melmill-{commit}"
    if not target.exists():
        with tempfile.TemporaryDirectory() as source:
            archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True)
            subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
            install = ["pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--target", target]
            subprocess.run([sys.executable, "-m", *install, source], check=True)
    return target


def run_and_rerun(bench, manifests, **environment):
    with mock.patch.dict(os.environ, environment), cluster_of_its_own() as address:
        first = bench.melmill(manifests, *address)
        again = bench.melmill(manifests, *address, fresh=False)
        next(manifests.parent.glob(manifests.name)).touch()
        planned = bench.melmill(manifests, *address, fresh=False)
    assert {first.summary["computed"], again.summary["reused"], planned.summary["reused"]} == {10**6}
    return {"the whole run": first, "a rerun": again, "a rerun after a manifest is touched": planned}


def scale(bench):
    """The peer is the first release, whose driver reads, plans and publishes alone."""
    manifests = tiny_cuts(bench, 10**6)
    earlier = built_commit(bench, FIRST_RELEASE)
    theirs = []
    ours = []
    for _ in range(bench.repeats):
        theirs.append(run_and_rerun(bench, manifests, PYTHONPATH=str(earlier)))
        assert not (bench.out("melmill") / "ids.parquet").exists()  # so the first release wrote it
        ours.append(run_and_rerun(bench, manifests))
        for name, timings in ("0.1", theirs[-1]), ("this", ours[-1]):
            for job, timing in timings.items():
                note_driver(bench, f"1,000,000 cuts, {name}, {job}", timing)
    for job in ours[0]:
        ratios = [other[job].seconds / own[job].seconds for own, other in zip(ours, theirs)]
        bench.note(f"{job}: against 0.1", statistics.median(ratios))
    print((bench.out("melmill") / "runs/000001.log").read_text())


def versions(bench):
    """Appends 10,000 cuts to a million. The peer is the first run."""
    manifests = tiny_cuts(bench, 10**6)
    out = bench.out("melmill")
    with cluster_of_its_own() as address:
        first = bench.melmill(manifests, *address)
        flags = "--append", "--source", "new", "--source-speakers", "same", *address
        append = bench.melmill(tiny_cuts(bench, 10**4), *flags, fresh=False)
    assert append.summary["cuts"] == 1_010_000
    note_driver(bench, "1,000,000 cuts, the first run", first)
    note_driver(bench, "1,000,000 cuts, appending 1%", append)
    bench.note("appending 1%: share of the first run's time", append.seconds / first.seconds)
    for pattern in "versions/000001-*/*", "inputs/*":
        bench.note(f"{pattern}: bytes a cut", sum(path.stat().st_size for path in out.glob(pattern)) / 10**6)
    opening = {
        name: partial(
            timed,
            [sys.executable, "-c", f"import melmill; melmill.open({str(out)!r}, version={number})['cut-7']"],
        )
        for name, number in (("old", 1), ("latest", 2))
    }
    timings = bench.interleaved(**opening)
    bench.note(
        "opening the old version: share of the latest's time",
        timings["old"].seconds / timings["latest"].seconds,
    )


def driver(bench):
    """What the driver pays for the numbers of tasks and partitions that a far larger job has."""
    manifests = tiny_cuts(bench, 10**5)
    many_units = ["--shard-hours", 0.0035]
    jobs = {
        "as it is": ("", []),
        "small units, one to a task": ("units_per_task.DRIVER_SHARE = 1e9", many_units),
        "small units": ("", many_units),
        "512 partitions": ("partitions.LARGEST_PARTITION_ROWS = 190; first_pass.CHUNK_BYTES = 100_000", []),
    }
    with cluster_of_its_own() as address:
        for name, (change, flags) in jobs.items():
            out = bench.fresh("melmill")
            program = CHANGED_DRIVER.format(change)
            timing = timed([sys.executable, "-c", program, "run", manifests, "-o", out, *flags, *address])
            shards = len(list(out.glob("shards/*.parquet")))
            note_driver(bench, f"100,000 cuts, {name}, {shards:,} shards", timing)
    print((out / "runs/000001.log").read_text())


def dry(bench):
    with cluster_of_its_own() as address:
        for count in 10**6, 10**7:
            timing = bench.melmill(tiny_cuts(bench, count), "--dry-run", *address)
            assert timing.summary["cuts"] == count
            note_driver(bench, f"{count:,} cuts, dry run", timing)


def store(bench):
    """The manifest, the audio and the dataset are all on S3. Both runs go through the proxy."""
    local, url = bench.corpus(bench.hours), f"s3://{s3.BUCKET}"
    with tempfile.TemporaryDirectory(dir=bench.work) as folder, s3.s3_server(Path(folder)) as environment:
        s3.upload(environment, local.parent / "audio", "audio")
        text = gzip.decompress(local.read_bytes()).replace(bytes(local.parent.resolve()), url.encode())
        with s3.client(environment).open_output_stream(f"{s3.BUCKET}/cuts.jsonl") as file:
            file.write(text)

        def run(delay):
            with s3.proxy(environment["AWS_ENDPOINT_URL"], delay) as (endpoint, _):
                settings = environment | {"AWS_ENDPOINT_URL": endpoint}
                return bench.melmill(
                    f"{url}/cuts.jsonl", name=f"{url}/{uuid.uuid4().hex}", environment=settings
                )

        timings = bench.interleaved(near=partial(run, 0), far=partial(run, 0.03))
    bench.note("S3, seconds", {name: round(timing.seconds, 1) for name, timing in timings.items()})
    bench.note("S3 with 30 ms more: share of the speed", timings["near"].seconds / timings["far"].seconds)
