"""What our FLAC decoder and our binding of mpg123 gain in a whole run, against leaving both to libsndfile."""

from functools import partial

import melmill
from tests.benchmarks.bench import warm

# Python runs this as each process starts. Both sides import the module, and only one changes it.
SWITCHES = {
    "utterances": ("from melmill.audio.decoders import flac", "flac.WHOLE_BYTES = 0"),
    "mp3": ("from melmill.audio.decoders import mpg123", "mpg123.load = lambda: None"),
}


def decoders(bench):
    for shape, lines in SWITCHES.items():
        warm(manifest := bench.corpus(bench.hours, shape))
        runs = {}
        for name, program in ("ours", lines[:1]), ("libsndfile", lines):
            (folder := bench.fresh(f"site-{name}")).mkdir(parents=True)
            (folder / "sitecustomize.py").write_text("\n".join(program))
            runs[name] = partial(bench.melmill, manifest, name=name, environment={"PYTHONPATH": str(folder)})
        seconds = {name: timing.seconds for name, timing in bench.interleaved(**runs).items()}
        ours, theirs = (melmill.open(bench.out(name)) for name in runs)
        assert all((ours[cut_id] == theirs[cut_id]).all() for cut_id in list(ours)[::50])
        bench.note(f"{shape}, seconds", {name: round(value, 1) for name, value in seconds.items()})
        bench.note(f"{shape}: share of the run that ours saves", 1 - seconds["ours"] / seconds["libsndfile"])
