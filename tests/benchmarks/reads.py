"""Shuffled reads through Lhotse, and sizes, against lilcom_chunky."""

import random
import statistics
import time

import lhotse

import melmill.lhotse


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def reads(bench):
    manifest = bench.corpus(bench.hours)
    bench.peer("lilcom", manifest)
    bench.melmill(manifest), bench.melmill(manifest, "--shard-hours", bench.hours / 1100, name="small")
    bench.check_same("lilcom", "small")
    sets = {
        name: list(lhotse.load_manifest_lazy(bench.out(name) / "cuts.jsonl.gz"))
        for name in ("small", "lilcom")
    }
    dataset, times = melmill.open(bench.out("small")), {"small": [], "lilcom": [], "by id": []}
    for seed in range(3):
        for name in times:
            cuts = sorted(sets.get(name, sets["small"]), key=lambda cut: cut.id)
            random.Random(seed).shuffle(cuts)
            began = time.perf_counter()
            for cut in cuts:
                dataset[cut.id] if name == "by id" else cut.load_features()
            times[name].append((time.perf_counter() - began) / len(cuts) * 1000)
    ms = {name: statistics.median(found) for name, found in times.items()}
    bench.note("shards", len(list((bench.out("small") / "shards").iterdir())))
    bench.note("ms for one cut", {name: round(value, 3) for name, value in ms.items()})
    bench.note("shuffled reads against lilcom_chunky", ms["lilcom"] / ms["small"])
    for name in "melmill", "small", "lilcom":
        bench.note(f"MB per hour, all files: {name}", size(bench.out(name)) / 1e6 / bench.hours)
    for name in "melmill", "small":
        bench.note(f"size against lilcom_chunky: {name}", size(bench.out(name)) / size(bench.out("lilcom")))
