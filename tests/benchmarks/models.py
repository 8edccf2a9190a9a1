"""Models on this machine's cores, start-up aside: the time for many cuts, less the time for one a core."""

from functools import partial

import numpy as np

import melmill
from tests.benchmarks.bench import cuts_of, warm
from tests.benchmarks.peers import JOBS, MODELS

CUTS = 30


def models(bench):
    cuts = sorted(cuts_of(bench.corpus(10))[: JOBS + CUTS], key=lambda cut: cut["duration"])
    few = bench.manifest("few", cuts[:JOBS])
    warm(many := bench.manifest("many", cuts))
    audio = sum(cut["duration"] for cut in cuts[JOBS:])
    for model, name in MODELS.items():
        contenders = {
            "melmill": lambda manifest, name=name: bench.melmill(
                manifest, "--features", f"model:{name}", "--field", "result", "--executor", "ray"
            ),
            "a bare loop": partial(bench.peer, f"loop-{model}"),
            "Lhotse": partial(bench.peer, f"lhotse-{model}"),
        }
        sizes = {"few": few, "many": many}
        timings = bench.interleaved(
            **{
                f"{who} {size}": partial(run, sizes[size])
                for who, run in contenders.items()
                for size in sizes
            }
        )
        seconds = {who: timings[f"{who} many"].seconds - timings[f"{who} few"].seconds for who in contenders}
        for cut in cuts[::10]:
            expected = np.load(bench.out(f"loop-{model}") / f"{cut['id']}.npy")
            error = np.abs(melmill.open(bench.out("melmill"))[cut["id"]] - expected)
            assert np.quantile(error, 0.99) <= 2e-3 * np.abs(expected).max() * (expected.dtype.kind == "f")
        bench.note(
            f"{model}: times real time", {who: round(audio / took, 1) for who, took in seconds.items()}
        )
        for who in "a bare loop", "Lhotse":
            bench.note(f"{model}: against {who}", seconds[who] / seconds["melmill"])
