"""Many cuts, and a slow object store."""

import gzip
import json
import sys
import tempfile
import uuid
from functools import partial
from pathlib import Path

import soundfile

from tests import s3
from tests.benchmarks.bench import timed
from tests.material import babble
from tests.pipeline.support import make_cut

FILES = 16


def tiny_cuts(bench, count):
    """Spans of a quarter of a second, all different, in a few short files."""
    if not (manifest := bench.work / f"tiny-{count}.jsonl.gz").exists():
        templates = []
        for number in range(FILES):
            if not (path := bench.work / f"tiny{number}.wav").exists():
                soundfile.write(path, babble(60 * 16000, number), 16000)
            templates.append(
                json.dumps(make_cut("@", path, 60, 12345.0, 0.25)).replace("WORDS OF", "A LINE OF TEXT " * 8)
            )
        with gzip.open(draft := manifest.with_suffix(".draft"), "wt", 1) as file:
            for n in range(count):
                file.write(
                    templates[n % FILES].replace("@", f"cut-{n}").replace("12345.0", str(n // FILES / 16000))
                    + "\n"
                )
        draft.rename(manifest)
    return manifest


def scale(bench):
    small, large = (bench.melmill(tiny_cuts(bench, count)) for count in (10**5, 10**6))
    again = bench.melmill(tiny_cuts(bench, 10**6), fresh=False)
    assert (large.summary["computed"], again.summary["reused"]) == (10**6, 10**6)
    bench.note("100,000 cuts: seconds", small.seconds)
    bench.note("1,000,000 cuts: seconds", large.seconds)
    bench.note(
        "1,000,000 cuts: seconds by stage, all workers",
        {k: round(v) for k, v in large.summary["stage_seconds"].items()},
    )
    bench.note("growth in time", large.seconds / small.seconds, "target 12 at most")
    bench.note(
        "1,000,000 cuts: MB for the driver", max(large.driver_mb, again.driver_mb), "target below 2,000"
    )
    bench.note("1,000,000 cuts: seconds for a rerun with nothing to do", again.seconds, "target 60 at most")
    (bench.out("melmill") / "index.parquet").unlink()
    bench.note(
        "1,000,000 cuts: seconds for a rerun that only publishes",
        bench.melmill(tiny_cuts(bench, 10**6), fresh=False).seconds,
    )
    bench.note(
        "1,000,000 cuts: seconds for the report",
        timed([sys.executable, "-m", "melmill", "report", bench.out("melmill")]).seconds,
    )
    bench.note("1,000,000 cuts: kB of report", (bench.out("melmill") / "report.html").stat().st_size / 1000)


def dry(bench):
    timing = bench.melmill(tiny_cuts(bench, 10**7), "--dry-run")
    assert timing.summary["cuts"] == 10**7
    bench.note("10,000,000 cuts, dry run: seconds", timing.seconds)
    bench.note("10,000,000 cuts, dry run: MB for the driver", timing.driver_mb, "target below 4,000")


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
    bench.note(
        "S3 with 30 ms more: share of the speed",
        timings["near"].seconds / timings["far"].seconds,
        "target 0.7",
    )
