"""Models on this machine's cores, start-up aside: the time for many cuts, less the time for one a core."""

import time
from functools import partial

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import melmill
from tests.benchmarks.bench import cuts_of, warm
from tests.benchmarks.peers import JOBS, MODELS, load_model, model_cuts, run_model

CUTS = 30


def best_matrix_speed():
    """In GFLOP/s of one core, by torch's own product or oneDNN's, whichever is faster."""
    torch.set_num_threads(1)
    left, right = torch.randn(2, 1536, 1536)
    products = [
        lambda: left @ right,
        lambda: torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], ""),
    ]
    seconds = []
    for product in products * 10:
        began = time.perf_counter()
        product()
        seconds.append(time.perf_counter() - began)
    return 2 * 1536**3 / min(seconds) / 1e9


def gflop_of(name, manifest):
    """Counts the products and convolutions of the model's own code on one cut, and scales that to all."""
    cuts = list(model_cuts(name, manifest))[JOBS:]
    load_model(name)[1].requires_grad_(False).set_attn_implementation("eager")
    with FlopCounterMode(display=False) as counter:
        run_model(name, (middle := cuts[len(cuts) // 2]).load_audio()[0])
    times = len(cuts) if "whisper" in name else sum(cut.duration for cut in cuts) / middle.duration
    return counter.get_total_flops() * times / 1e9


def difference(bench, model, precision, cuts):
    """Returns the share of tokens that differ, or the largest error as a share of the largest value."""
    ours = melmill.open(bench.out(precision))
    pairs = [(ours[cut["id"]], np.load(bench.out(f"loop-{model}") / f"{cut['id']}.npy")) for cut in cuts]
    pairs = [(own, expected[: len(own)]) for own, expected in pairs]
    if pairs[0][0].dtype.kind == "i":
        return float(np.concatenate([own != expected for own, expected in pairs]).mean())
    return max(float(np.abs(own - expected).max() / np.abs(expected).max()) for own, expected in pairs)


def models(bench):
    cuts = sorted(cuts_of(bench.corpus(10))[: JOBS + CUTS], key=lambda cut: cut["duration"])
    sizes = {"few": bench.manifest("few", cuts[:JOBS]), "many": bench.manifest("many", cuts)}
    warm(sizes["many"])
    audio = sum(cut["duration"] for cut in cuts[JOBS:])
    bench.note("the best matrix speed of a core, in GFLOP/s", best := best_matrix_speed())

    def run(name, precision, manifest):
        flags = "--features", f"model:{name}", "--field", "result", "--set", f"precision={precision}"
        return bench.melmill(manifest, *flags, "--executor", "local", "--workers", JOBS, name=precision)

    for model, name in MODELS.items():
        contenders = {precision: partial(run, name, precision) for precision in ("float32", "bfloat16")}
        contenders["loop"] = partial(bench.peer, f"loop-{model}")
        timings = bench.interleaved(
            **{f"{who} {size}": partial(contenders[who], sizes[size]) for who in contenders for size in sizes}
        )
        seconds = {who: timings[f"{who} many"].seconds - timings[f"{who} few"].seconds for who in contenders}
        speeds = {who: round(audio / took, 1) for who, took in seconds.items()}
        bench.note(f"{model}: times real time", speeds)
        for precision in "float32", "bfloat16":
            bench.note(f"{model}, {precision}: against the plain loop", seconds["loop"] / seconds[precision])
            bench.note(
                f"{model}, {precision}: difference", f"{difference(bench, model, precision, cuts):.3g}"
            )
        assert difference(bench, model, "float32", cuts) <= 1e-3
        speed = gflop_of(name, sizes["many"]) / seconds["float32"] / JOBS
        bench.note(f"{model}, float32: share of the best matrix speed", speed / best)
