"""Three outputs in one run, against a run for each."""

from functools import partial

import melmill
from tests.benchmarks.bench import warm

ALONE = {"fbank": "fbank", "mels": "whisper", "audio": "waveform"}


def outputs(bench):
    warm(manifest := bench.corpus(bench.hours, "opus"))
    fields = ["--field", "mels=whisper", "--field", "audio=waveform"]
    runs = {
        name: partial(bench.melmill, manifest, "--features", kind, name=name) for name, kind in ALONE.items()
    }
    timings = bench.interleaved(together=partial(bench.melmill, manifest, *fields), **runs)
    dataset = melmill.open(bench.out("melmill"))
    for name in ALONE:
        together = dataset if name == "fbank" else dataset.field(name)
        alone = melmill.open(bench.out(name))
        assert all((together[cut_id] == alone[cut_id]).all() for cut_id in list(dataset)[::50])
    seconds = {name: round(timing.seconds, 1) for name, timing in timings.items()}
    bench.note(f"{bench.hours:g} h of Opus, seconds", seconds)
    bench.note("One run's share of the time of three", seconds["together"] / sum(map(seconds.get, ALONE)))
