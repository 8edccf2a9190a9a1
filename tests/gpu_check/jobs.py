"""`melmill run --device cuda` on Ray, compared with `--device cpu`."""

import copy
import io
import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import numpy as np
import ray  # noqa: F401  (Ray brings its own psutil.)
import torch

import melmill
from melmill.cli import main
from tests import emulated_gpu
from tests.pipeline.support import RATE, piped, shard_ids, shards, source_of, wait_until
from tests.tiny_models import assert_same

FLIPPED_TOKENS = 0.01  # The share that may differ between devices.
CAP_BYTES = 1600 << 20  # This holds a context and wav2vec2, and not the first convolution of a long cut.


class Result(NamedTuple):
    folder: object
    summary: dict
    messages: str


def run(material, manifest, device, *flags, folder=None):
    """Runs the command, which joins this process's Ray cluster, and requires that it rejects nothing."""
    folder = folder or material.new_path()
    pool = ["--gpu-workers", 1] if material.is_rehearsal else []
    arguments = [
        "run",
        manifest,
        "-o",
        folder,
        "--device",
        device,
        "--executor",
        "ray",
        "--json",
        *pool,
        *flags,
    ]
    with (
        redirect_stdout(io.TextIOWrapper(io.BytesIO())) as output,
        redirect_stderr(io.TextIOWrapper(io.BytesIO())) as errors,
    ):
        status = main(list(map(str, arguments)))
    output.seek(0)
    errors.seek(0)
    result = Result(folder, json.load(output), errors.read())
    assert status == 0, result.messages
    assert (result.summary["executor"], result.summary["device"]) == ("ray", device)
    assert shard_ids(folder) == sorted(melmill.open(folder)), "a cut is stored twice or not at all"
    return result


def require_same(on_gpu, on_cpu, name):
    """Returns the largest difference, or for tokens the share that differ."""
    actual, expected = (melmill.open(result.folder) for result in (on_gpu, on_cpu))
    assert [(cut, len(values)) for cut, values in actual.items()] == [
        (c, len(v)) for c, v in expected.items()
    ]
    actual, expected = (np.concatenate(list(dataset.values())) for dataset in (actual, expected))
    assert len(np.unique(expected)) > 8, "the values hardly vary, so comparing them shows nothing"
    if name == "mimi":
        assert (flipped := float(np.mean(actual != expected))) <= FLIPPED_TOKENS, (
            f"{flipped:.1%} of tokens differ"
        )
        return {"share of tokens that differ": flipped}
    if name == "wav2vec2":
        assert_same(actual, expected)
    else:  # Both sides were rounded to the compact encoding's step, so a few values differ by one.
        step = json.loads((on_cpu.folder / "dataset.json").read_text())["step"]
        assert np.abs(actual - expected).max() <= step and np.mean(actual != expected) < 0.01
    return {"largest difference": float(np.abs(actual - expected).max())}


def flags_for(material, name):
    return ["--features", material.features(name), *(["--encoding", "float32"] if name == "wav2vec2" else [])]


def compare_devices(material, name):
    manifest = material.manifest(material.speech)
    on_gpu, on_cpu = (
        run(material, manifest, device, *flags_for(material, name)) for device in ("cuda", "cpu")
    )
    details = {"cuts": on_gpu.summary["cuts"], "backends": on_gpu.summary["backends"]}
    return details | material.weights(name) | require_same(on_gpu, on_cpu, name)


def gpu_actor():
    import psutil

    def is_gpu_actor(process):
        try:
            return "GpuWorker" in " ".join(process.cmdline()) and process.children()
        except psutil.Error:
            return False

    return wait_until(lambda: next(filter(is_gpu_actor, psutil.Process().children(recursive=True)), None))


def kill_workers(material):
    """Kills the GPU worker's helper process, and then its actor. Gates hold the audio back meanwhile."""
    gates = [material.new_path(".gate") for _ in range(2)]
    plain = [material.speech[0] | {"id": f"cut{n}", "start": n, "duration": 1.0} for n in range(6)]
    cuts = copy.deepcopy(plain[:2]) + [copy.deepcopy(cut) for cut in plain[2:]]
    for number, cut in enumerate(cuts[2:]):
        gate, path = (shlex.quote(str(one)) for one in (gates[number // 2], source_of(cut)["source"]))
        piped(cut, f"until [ -e {gate} ]; do sleep 0.1; done; cat {path} # {number}")
    folder = material.new_path()

    def kill():
        try:
            wait_until(lambda: len(shards(folder)) >= 1)
            gpu_actor().children()[0].kill()
            gates[0].touch()
            wait_until(lambda: len(shards(folder)) >= 3)
            gpu_actor().kill()
        finally:
            for gate in gates:
                gate.touch()

    flags = ["--allow-commands", "--workers", 1, "--gpu-workers", 1, "--shard-hours", 1.01 / 3600]
    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(kill)
        on_gpu = run(material, material.manifest(cuts), "cuda", *flags, folder=folder)
        killing.result()
    return require_same(on_gpu, run(material, material.manifest(plain), "cpu"), "fbank")


def cap_memory(material):
    manifest = material.manifest([*material.speech, material.long_cut(material.sized(100, 30))])
    flags = flags_for(material, "wav2vec2")
    if material.is_rehearsal:
        emulated_gpu.configure(samples=44 * RATE)
        share = 0.5
    else:
        share = round(CAP_BYTES / torch.cuda.get_device_properties(0).total_memory, 4)
    try:
        on_gpu = run(material, manifest, "cuda", *flags, "--gpu-fraction", share, "--gpu-workers", 1)
    finally:
        if material.is_rehearsal:
            emulated_gpu.configure()
    assert "whole card" in on_gpu.messages, "the cap was never reached"
    return {"share": share} | require_same(on_gpu, run(material, manifest, "cpu", *flags), "wav2vec2")
