"""`diarize` against a plain loop over its two models, and the linking of many recordings."""

import sys
import time
from unittest import mock

import numpy as np
import pyarrow as pa
import torch
from scipy.cluster.hierarchy import fcluster, linkage

from melmill.labels.diarize import Diarize
from melmill.labels.onnx_models import open_model
from melmill.labels.speakers import linking
from melmill.labels.speakers.clustering import unit
from melmill.labels.speakers.segmentation import FRAME_SHIFT, SPEAKERS_OF_CLASS
from melmill.labels.speakers.windows import HOP, WINDOW, count_windows
from tests import conversations
from tests.benchmarks.labels import our_labels, seconds_for
from tests.long_recording import RATE


def plain_diarizer():
    """Takes one window at a time, and gives each of its voices to Resemblyzer's own code."""
    with mock.patch.dict(sys.modules, webrtcvad=mock.Mock()):  # It only trims silence, which is not needed.
        from resemblyzer import VoiceEncoder, normalize_volume

    encoder = VoiceEncoder("cpu", verbose=False)
    session = open_model(Diarize().resolved().extractor.model_file)

    def count_speakers(samples):
        vectors = []
        for start in range(0, count_windows(len(samples)) * HOP, HOP):
            window = np.pad(own := samples[start : start + WINDOW], (0, WINDOW - len(own)))
            classes = session.run(None, {session.get_inputs()[0].name: window[None, None]})[0][0].argmax(-1)
            heard = np.array(SPEAKERS_OF_CLASS, bool)[classes]
            frames = window[: len(heard) * FRAME_SHIFT].reshape(len(heard), -1)
            for voice in (heard & (heard.sum(1, keepdims=True) == 1)).T:
                if voice.sum() >= 30:
                    vectors.append(encoder.embed_utterance(normalize_volume(frames[voice].ravel(), -26)))
        return fcluster(linkage(vectors, "average", "cosine"), 0.25, "distance").max() if vectors[1:] else 1

    return count_speakers


def speakers(bench):
    torch.set_num_threads(1)
    talk, _ = conversations.conversation(conversations.speakers()[:4], range(10), 0)
    label, loop = our_labels(Diarize()), plain_diarizer()
    step = Diarize().resolved()

    def ours(samples):
        return len(
            step.condensed({"phrases": [one for row in label(samples) for one in row["phrases"]]})["speakers"]
        )

    ours(talk[: 20 * RATE]), loop(talk[: 20 * RATE])
    times, found = seconds_for(bench, ours=lambda: ours(talk), loop=lambda: loop(talk))
    bench.note("diarize: speakers found, of 4", {name: int(count) for name, count in found.items()})
    bench.note("diarize: times real time", len(talk) / RATE / times["ours"])
    bench.note("diarize: against the plain loop", times["loop"] / times["ours"])


def links(bench):
    """Each recording has one of many people, and a person has five recordings."""
    rng = np.random.default_rng(0)
    for count in 20_000, 200_000:
        people = unit(rng.normal(size=(count // 5, 32)) @ rng.normal(size=(32, 256)))
        owners = np.arange(count) % len(people)
        vectors = unit(people[owners] + 0.2 * unit(rng.normal(size=(count, 256)))).astype("<f2")
        lists = [[(number + 1, 60.0, vector.tobytes())] for number, vector in enumerate(vectors)]
        began = time.perf_counter()
        decision = linking.link(pa.table([lists], linking.DESCRIBED), None, 0.12, 0)
        bench.note(f"linking {count:,} recordings: seconds", time.perf_counter() - began)
        ids = decision.values["founders"].combine_chunks().flatten().unique()
        bench.note(f"linking {count:,} recordings: ids for each person", len(ids) / len(people))
