"""The benchmarks. Each gives a ratio to a peer in the same run, beside the aim. A miss fails no step."""

import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np

from melmill.extractors.computer import Placement
from melmill.extractors.models import Model
from melmill.extractors.models.definition import Excerpt
from melmill_kernels.cuda.card import Card
from tests.gpu_check import kernel_speed
from tests.gpu_check.jobs import FLIPPED_TOKENS, run
from tests.pipeline.support import RATE, shards
from tests.tiny_models import Alone, assert_same

UTILIZATION = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "-lms", "100"]
NO_CARD = [sys.executable, "-uc", "import time\nwhile not time.sleep(0.002): print(0)"]


def kernel(material):
    card = Card()
    size = material.sized({}, {"cuts": 2, "length": 3000, "repeats": 1})
    ratios = {}
    for name in kernel_speed.NAMES:
        speeds = kernel_speed.compare(card, card.synchronize, name, **size)
        ratios[name] = {title: round(ours / theirs, 1) for title, (ours, theirs) in speeds.items()}
    return {"aim for the kernel alone": 10, "times as fast as torch": ratios}


def model(material, name):
    """Times both sides from samples on the host to results on the host, in float32."""
    card = Card()
    definition = Model(source=material.model(name)).resolved()
    computer = definition.load(Placement("cuda"))
    alone = Alone(material.model(name), card.device)
    seconds = np.random.default_rng(0).uniform(1, material.sized(15, 2), material.sized(150, 4))
    signals = [material.signal(length * alone.rate / RATE) for length in seconds]
    sides = {
        "melmill": lambda: computer(list(map(Excerpt, signals)))().values,
        "loop": lambda: np.concatenate(list(map(alone, signals))),
    }
    ours, theirs = (side() for side in sides.values())
    if name == "mimi":
        assert np.mean(ours != theirs) <= FLIPPED_TOKENS
    else:
        assert_same(ours, theirs)
    repeats = material.sized(3, 1)
    speeds = {
        key: seconds.sum() / kernel_speed.seconds(side, card.synchronize, repeats)
        for key, side in sides.items()
    }
    ratio = round(speeds["melmill"] / speeds["loop"], 2)
    return {"aim": 3, "times as fast as the loop": ratio, "times real time": speeds} | material.weights(name)


@contextmanager
def utilization(command):
    """Yields a list that fills with the time and the percentage of each reading."""
    readings = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        reader = threading.Thread(
            target=lambda: readings.extend((time.time(), int(line)) for line in process.stdout)
        )
        reader.start()
        try:
            yield readings
        finally:
            process.terminate()
            reader.join()


def busy_share(material):
    """Counts from the first shard to the last, which leaves start-up out."""
    hours = material.sized(8, 0.02)
    flags = ["--features", material.features("mimi"), "--shard-hours", hours / material.sized(24, 3)]
    with utilization(material.sized(UTILIZATION, NO_CARD)) as readings:
        result = run(material, material.utterances(hours), "cuda", *flags)
    times = [shard.stat().st_mtime for shard in shards(result.folder)]
    percentages = [percentage for at, percentage in readings if min(times) <= at <= max(times)]
    assert percentages, "no reading fell between the first shard and the last"
    return {"aim": 0.9, "busy": round(np.mean(percentages) / 100, 2), "seconds": max(times) - min(times)}


def whole_job(material):
    manifest = material.utterances(material.sized(40, 0.005))
    seconds = {}
    for device in "cpu", "cuda":
        result = run(material, manifest, device)
        seconds[device] = result.summary["seconds"]
        shutil.rmtree(result.folder)
    return {
        "the GPU pool's speed against the CPU pool's": seconds["cpu"] / seconds["cuda"],
        "seconds": seconds,
    }
