"""The whole command, start-up included."""

from functools import partial

import numpy as np
import soundfile
import soxr

from tests.benchmarks.bench import cuts_of, warm
from tests.pipeline.support import make_cut, source_of

PEERS = ("lilcom", "numpy", "kaldifeat", "plain-ray")


def note_stages(bench, title, timing):
    audio = timing.summary["computed_hours"] * 3600
    stages = {
        stage: round(seconds / audio * 1e6) for stage, seconds in timing.summary["stage_seconds"].items()
    }
    bench.note(f"{title}: microseconds per second of audio", stages)


def whole(bench, peers=(*PEERS, "floor"), flags=("--executor", "ray")):
    manifest, title = bench.corpus(bench.hours), f"{bench.hours:g} h"

    def run(name):
        warm(manifest)  # each time, as a large output pushes the audio out of the cache
        return bench.melmill(manifest, *flags) if name == "melmill" else bench.peer(name, manifest)

    timings = bench.interleaved(**{name: partial(run, name) for name in ("melmill", *peers)})
    for name, timing in timings.items():
        bench.note(f"{title}, seconds: {name}", timing.seconds)
    bench.note(f"{title}: executor", timings["melmill"].summary["executor"])
    ours, stored = timings["melmill"], [name for name in peers if name != "floor"]
    for name in stored:
        bench.check_same(name)
        bench.fresh(name)
    bench.note(f"{title}: against Lhotse with lilcom", timings["lilcom"].seconds / ours.seconds)
    if "floor" in peers:
        fastest = min(timings[name].seconds for name in stored)
        bench.note(f"{title}: against the fastest peer", fastest / ours.seconds)
        bench.note(f"{title}: share of the floor's speed", timings["floor"].seconds / ours.seconds)
    bench.note(f"{title}: MB for one worker", ours.worker_mb)
    note_stages(bench, title, ours)
    rerun = bench.interleaved(
        ours=partial(bench.melmill, manifest, fresh=False), ray=partial(bench.peer, "empty-ray", manifest)
    )
    assert rerun["ours"].summary["computed"] == 0
    bench.note(f"{title}, seconds: a rerun with nothing to do", rerun["ours"].seconds)
    bench.note(f"{title}, seconds: an empty Ray Data job", rerun["ray"].seconds)


def lilcom(bench):
    whole(bench, ["lilcom"], flags=())


def floor(bench):
    whole(bench, ["lilcom", "floor"])


def mp3(bench):
    lossy(bench, "mp3", "resample")


def opus(bench):
    lossy(bench, "opus", "lilcom")


def lossy(bench, shape, peer):
    warm(manifest := bench.corpus(bench.hours, shape))
    timings = bench.interleaved(
        ours=partial(bench.melmill, manifest), theirs=partial(bench.peer, peer, manifest)
    )
    bench.check_same(peer)
    ours = timings["ours"]
    bench.note(f"{shape}, seconds", {who: round(timing.seconds, 1) for who, timing in timings.items()})
    ratio = timings["theirs"].seconds / ours.seconds
    bench.note(f"{shape}, {ours.summary['executor']} executor: against Lhotse with lilcom", ratio)
    note_stages(bench, shape, ours)


def overheads(bench):
    warm(manifest := bench.corpus(bench.hours))
    cuts = cuts_of(manifest)
    seconds = [
        cut | {"id": f"{cut['id']}-{n}", "start": n, "duration": 1}
        for cut in cuts
        for n in range(int(cut["duration"]))
    ]
    one, short = bench.manifest("one", cuts[:1]), bench.manifest("short", seconds)
    on_ray = ("--executor", "ray")
    timings = bench.interleaved(
        empty=partial(bench.peer, "empty-ray", one),
        local=partial(bench.melmill, one),
        one=partial(bench.melmill, one, *on_ray),
        two=partial(bench.melmill, manifest, *on_ray),
        single=partial(bench.melmill, manifest, "--workers", 1, *on_ray),
        short=partial(bench.melmill, short, *on_ray),
    )
    time = {name: timing.seconds for name, timing in timings.items()}
    bench.note("seconds", {name: round(value, 1) for name, value in time.items()})
    bench.note("one cut, seconds more than an empty Ray Data job", time["one"] - time["empty"])
    bench.note(
        "2 workers against 1, less the time of one cut",
        (time["single"] - time["one"]) / (time["two"] - time["one"]),
    )
    share = timings["short"].summary["audio_hours"] / timings["two"].summary["audio_hours"]
    bench.note("1 s cuts, share of the speed on 12 s cuts", share * time["two"] / time["short"])
    bench.note(
        "the same, less the time of one cut",
        share * (time["two"] - time["one"]) / (time["short"] - time["one"]),
    )


def augmented(bench):
    warm(manifest := bench.corpus(bench.hours))
    (folder := bench.work / "22k").mkdir(exist_ok=True)
    cuts, other = cuts_of(manifest), []
    for cut in cuts[:200]:
        samples = soxr.resample(soundfile.read(source_of(cut)["source"])[0], 16000, 22050)
        soundfile.write(path := folder / f"{cut['id']}.flac", samples, 22050)
        other.append(make_cut(cut["id"], path, len(samples) / 22050, rate=22050))
    copies = []
    for number in range(len(cuts)):  # links, so that each is decoded as a file of its own
        cut, link = other[number % 200], folder / f"link{number}.flac"
        link.unlink(missing_ok=True), link.hardlink_to(source_of(cut)["source"])
        copies.append(make_cut(f"c{number}", link, cut["duration"], rate=22050))
    jobs = {"speeds": (manifest, "--perturb-speed", "0.9,1.1"), "resample": (bench.manifest("22k", copies),)}
    for name, arguments in jobs.items():
        timings = bench.interleaved(
            ours=partial(bench.melmill, *arguments), theirs=partial(bench.peer, name, arguments[0])
        )
        bench.check_same(name)
        bench.note(f"{name}, seconds", {who: round(timing.seconds, 1) for who, timing in timings.items()})
        bench.note(f"{name}: against Lhotse with lilcom", timings["theirs"].seconds / timings["ours"].seconds)
        bench.note(f"{name}: MB for one worker", timings["ours"].worker_mb)
        note_stages(bench, name, timings["ours"])


def podcasts(bench):
    warm(manifest := bench.corpus(bench.hours, "podcasts"))
    cuts = cuts_of(manifest)
    timings = bench.interleaved(
        ours=partial(bench.melmill, manifest),
        floor=partial(bench.peer, "ffmpeg-floor", manifest),
        start=partial(
            bench.peer, "lilcom", bench.manifest("two", sorted(cuts, key=lambda cut: cut["start"])[:2])
        ),
        sample=partial(bench.peer, "lilcom", bench.manifest("sample", cuts[:40])),
    )
    bench.check_same("lilcom")
    time = {name: timing.seconds for name, timing in timings.items()}
    lhotse = time["start"] + (time["sample"] - time["start"]) * len(cuts) / 40
    bench.note("podcasts, seconds", {name: round(value, 1) for name, value in time.items()})
    bench.note("podcasts, seconds: Lhotse (audioread on ffmpeg), from 40 cuts", lhotse)
    bench.note("podcasts: against Lhotse", lhotse / time["ours"])
    bench.note("podcasts: share of the speed of only decoding", time["floor"] / time["ours"])
    note_stages(bench, "podcasts", timings["ours"])


def long(bench):
    """One recording of 20 hours."""
    if not (path := bench.work / "twenty-hours.flac").exists():
        paths = [source_of(cut)["source"] for cut in cuts_of(bench.corpus(10))[:400]]
        hour = np.concatenate([soundfile.read(one, dtype="int16")[0] for one in paths])[: 3600 * 16000]
        with soundfile.SoundFile(path, "w", 16000, 1) as file:
            for _ in range(20):
                file.write(hour)
    many = [make_cut(f"c{n}", path, 72000, 7.2 * n, 7) for n in np.random.default_rng(0).permutation(10_000)]
    for name, cuts in ("one cut", [make_cut("all", path, 72000)]), ("10,000 cuts", many):
        timing = bench.melmill(bench.manifest("long", cuts))
        bench.note(f"20 hours as {name}: seconds", timing.seconds)
        bench.note(
            f"20 hours as {name}: seconds of work, all workers", sum(timing.summary["stage_seconds"].values())
        )
        bench.note(f"20 hours as {name}: MB for one worker", timing.worker_mb)
