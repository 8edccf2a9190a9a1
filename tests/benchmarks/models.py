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


def times_real_time(bench, cuts, **contenders):
    """Each contender takes a manifest."""
    sizes = {"few": bench.manifest("few", cuts[:JOBS]), "many": bench.manifest("many", cuts)}
    warm(sizes["many"])
    timings = bench.interleaved(
        **{f"{who} {size}": partial(contenders[who], sizes[size]) for who in contenders for size in sizes}
    )
    audio = sum(cut["duration"] for cut in cuts[JOBS:])
    return {
        who: audio / (timings[f"{who} many"].seconds - timings[f"{who} few"].seconds) for who in contenders
    }


def run(bench, name, precision, manifest):
    flags = "--features", f"model:{name}", "--field", "result", "--set", f"precision={precision}"
    return bench.melmill(manifest, *flags, "--executor", "local", "--workers", JOBS, name=precision)


def cuts_for_models(bench):
    return sorted(cuts_of(bench.corpus(10))[: JOBS + CUTS], key=lambda cut: cut["duration"])


def models(bench):
    cuts = cuts_for_models(bench)
    bench.note("the best matrix speed of a core, in GFLOP/s", best := best_matrix_speed())
    for model, name in MODELS.items():
        loop = partial(bench.peer, f"loop-{model}")
        speeds = times_real_time(bench, cuts, ours=partial(run, bench, name, "float32"), loop=loop)
        bench.note(f"{model}: times real time", {who: round(speed, 1) for who, speed in speeds.items()})
        bench.note(f"{model}: against the plain loop", speeds["ours"] / speeds["loop"])
        bench.note(f"{model}: difference", f"{(found := difference(bench, model, 'float32', cuts)):.3g}")
        assert found <= 1e-3
        seconds = sum(cut["duration"] for cut in cuts[JOBS:]) / speeds["ours"]
        speed = gflop_of(name, bench.manifest("many", cuts)) / seconds / JOBS
        bench.note(f"{model}: share of the best matrix speed", speed / best)


def mimi(bench):
    """Our workers keep their large buffers. A plain loop can do that too, by two variables of glibc."""
    cuts = sorted(cuts_of(bench.corpus(10))[: JOBS + 80], key=lambda cut: cut["duration"])
    loop = partial(bench.peer, "loop-mimi")
    keeping = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
    ours = partial(run, bench, MODELS["mimi"], "float32")
    speeds = times_real_time(bench, cuts, ours=ours, loop=loop, keeping=partial(loop, environment=keeping))
    bench.note("Mimi on 80 cuts: times real time", {who: round(speed, 1) for who, speed in speeds.items()})
    bench.note("Mimi: against the plain loop", speeds["ours"] / speeds["loop"])
    bench.note("Mimi: against a loop that keeps its buffers", speeds["ours"] / speeds["keeping"])


def bfloat16(bench):
    """Times the model alone in both precisions, on one short cut a core.

    A processor without instructions for bfloat16 is too slow for all the cuts of `models`.
    """
    cuts = cuts_for_models(bench)[:JOBS]
    for model, name in MODELS.items():
        bench.peer(f"loop-{model}", manifest := bench.manifest("few", cuts))
        timings = bench.interleaved(
            **{one: partial(run, bench, name, one, manifest) for one in ("float32", "bfloat16")}
        )
        seconds = {one: timing.summary["stage_seconds"]["kernel"] for one, timing in timings.items()}
        bench.note(f"{model}: bfloat16 against float32", seconds["float32"] / seconds["bfloat16"])
        bench.note(f"{model}: difference in bfloat16", f"{difference(bench, model, 'bfloat16', cuts):.3g}")
