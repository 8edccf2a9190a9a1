"""A rerun after a scattered hundredth of the cuts has changed, against the first run."""

import pyarrow.parquet as pq

from tests.benchmarks.bench import cuts_of, warm


def rerun(bench):
    manifest, title = bench.corpus(bench.hours), f"{bench.hours:g} h"
    cuts = cuts_of(manifest)
    for cut in cuts[::100]:
        cut["duration"] = round(cut["duration"] - 0.1, 8)
    changed = bench.manifest("changed", cuts)

    def first():
        warm(manifest)
        return bench.melmill(manifest)

    timings = bench.interleaved(
        first=first,
        scattered=lambda: bench.melmill(changed, fresh=False),
        back_with_the_shards_left_alone=lambda: bench.melmill(manifest, "--leave-shards", fresh=False),
        nothing=lambda: bench.melmill(manifest, "--leave-shards", fresh=False),
    )
    assert timings["scattered"].summary["computed"] == len(cuts[::100])
    bench.melmill(changed, fresh=False)
    assert sum(pq.read_metadata(path).num_rows for path in bench.out("melmill").glob("shards/*")) == len(cuts)
    for name, timing in timings.items():
        bench.note(f"{title}, seconds: {name.replace('_', ' ')}", timing.seconds)
    bench.note(
        f"{title}: the scattered rerun's share of the first run",
        timings["scattered"].seconds / timings["first"].seconds,
    )
