"""The same audio as loose files, in Parquet and in tar shards."""

import io
from functools import partial
from pathlib import Path

import soundfile

import melmill
from tests.benchmarks.bench import cuts_of, warm
from tests.material import babble
from tests.pipeline.containers import write_parquet, write_shard
from tests.pipeline.support import source_of

CUTS_PER_SHARD = 750


def packed(bench, hours):
    """The manifest of the loose files, and a folder of each kind of container."""
    manifest = bench.corpus(hours)
    folders = {kind: manifest.parent.with_name(f"{kind}-{hours:g}") for kind in ("parquet", "tar")}
    cuts = cuts_of(manifest)
    for first in range(0, len(cuts), CUTS_PER_SHARD):
        if (folders["tar"] / f"{first:06}.tar").exists():
            continue
        some = cuts[first : first + CUTS_PER_SHARD]
        audio = {cut["id"]: Path(source_of(cut)["source"]).read_bytes() for cut in some}
        rows = [
            {"id": name, "audio": {"bytes": data, "path": None}, "text": name} for name, data in audio.items()
        ]
        write_parquet(folders["parquet"] / f"{first:06}.parquet", rows, row_group_size=100)
        samples = [{"__key__": name, "flac": data, "txt": name} for name, data in audio.items()]
        write_shard(folders["tar"] / f"{first:06}.tar", samples)
    return manifest, folders


def containers(bench):
    manifest, folders = packed(bench, bench.hours)
    small_folders = packed(bench, bench.hours / 10)[1]
    inputs = {"manifest": manifest, "folder": manifest.parent / "audio", **folders}
    inputs |= {f"{kind}, a tenth": folder for kind, folder in small_folders.items()}
    warm(manifest)
    runs = {
        name: partial(bench.melmill, given, "--features", "whisper", name=name)
        for name, given in inputs.items()
    }
    timings = bench.interleaved(**runs, map=partial(bench.peer, "datasets-map", folders["parquet"]))
    seconds = {name: timing.seconds for name, timing in timings.items()}
    bench.note("seconds", {name: round(value, 1) for name, value in seconds.items()})
    loose = melmill.open(bench.out("manifest"))
    for kind in folders:
        stored = melmill.open(bench.out(kind))
        assert list(stored) == list(loose)
        assert all((stored[cut_id] == loose[cut_id]).all() for cut_id in list(loose)[::20])
        for other in "manifest", "folder", "map":
            bench.note(f"{kind}: against {other}", seconds[other] / seconds[kind])
        small = timings[f"{kind}, a tenth"]
        bench.note(f"{kind}: growth in time, for ten times the input", seconds[kind] / small.seconds)
        bench.note(f"{kind}: MB for one worker", [round(one.worker_mb) for one in (small, timings[kind])])


def small_files(bench):
    """5,000 Parquet files of two short clips each."""
    if not (folder := bench.work / "small-files").exists():
        for number in range(5000):
            rows = []
            for name in f"{number}a", f"{number}b":
                soundfile.write(clip := io.BytesIO(), babble(8000, number), 16000, format="FLAC")
                rows.append({"id": name, "audio": {"bytes": clip.getvalue(), "path": None}, "text": name})
            write_parquet(folder / f"{number:05}.parquet", rows)
    bench.note("5,000 files, seconds: the first run", bench.melmill(folder).seconds)
    rerun = bench.interleaved(ours=partial(bench.melmill, folder, fresh=False))["ours"]
    assert rerun.summary["reused"] == 10_000
    bench.note("5,000 files, seconds: a rerun with nothing to do", rerun.seconds)
    (folder / "00000.parquet").touch()
    bench.note(
        "5,000 files, seconds: a rerun after one is touched", bench.melmill(folder, fresh=False).seconds
    )
