"""`segment_text` against its model alone, and on a very long recording and text."""

import json
import shutil
import time

import numpy as np
import soundfile
import torch

from melmill.extractors.computer import Placement
from melmill.labels.segment_text import SegmentText
from melmill.labels.texts.anchors import SpelledText
from melmill.labels.texts.computer import search
from melmill.labels.texts.passages import WINDOW_SECONDS, Passage
from melmill.labels.texts.sentences import words_of
from tests import conversations, tiny_recognizers
from tests.benchmarks.labels import CTC, seconds_for
from tests.long_recording import RATE
from tests.pipeline.labels.test_segment_text import read_aloud
from tests.pipeline.labels.test_text_search import ALPHABET, emissions_of, random_sentences
from tests.pipeline.support import make_cut


def texts(bench):
    import transformers

    torch.set_num_threads(1)
    samples, truth = read_aloud(conversations.speakers()[:3], 8)
    cut = make_cut("read", "read.wav", len(samples) / RATE)
    cut["supervisions"][0]["text"] = " ".join(text for text, *_ in truth)
    step = SegmentText(CTC).resolved()
    computer = step.extractor.load(Placement())
    processor = transformers.AutoProcessor.from_pretrained(CTC)
    network = transformers.AutoModelForCTC.from_pretrained(CTC)

    def ours():
        passage = Passage(samples, 0, 0, json.loads(step.extractor.context(cut)))
        return [one for one in step.attach(cut, computer([passage])().labels[0]) if isinstance(one, dict)]

    @torch.inference_mode()
    def alone():
        for start in range(0, len(samples) - RATE // 10, WINDOW_SECONDS * RATE):
            window = samples[start:][: WINDOW_SECONDS * RATE]
            network(**processor(window, sampling_rate=RATE, return_tensors="pt"))

    times, found = seconds_for(bench, ours=ours, alone=alone)
    assert found["ours"]
    bench.note("segment_text: time against transformers' model alone", times["ours"] / times["alone"])


def long_texts(bench):
    """The search takes drawn emissions.

    The whole command hears noise, with a tiny model of random weights.
    """
    rng = np.random.default_rng(0)
    book = random_sentences(rng, 118_000)
    for sentences in 11_800, 118_000:
        began = time.perf_counter()
        text = SpelledText(words_of(" ".join(book[:sentences])), ALPHABET)
        bench.note(f"Indexing {len(text):,} words: seconds", time.perf_counter() - began)
        emissions = emissions_of(rng, book[5000:5260])
        began = time.perf_counter()
        found = sum(one["word"] >= 0 for one in search(text, emissions, ALPHABET))
        hours = len(emissions) / 50 / 3600
        bench.note(f"  finding {found:,} of them: seconds an hour", (time.perf_counter() - began) / hours)
    tiny_recognizers.save_ctc(model := bench.fresh("tiny-ctc"))
    for hours in 1, 10:
        (folder := bench.fresh("book")).mkdir(parents=True)
        with soundfile.SoundFile(folder / "book.wav", "w", RATE, 1) as file:
            for _ in range(60 * hours):
                file.write(rng.integers(-999, 999, 60 * RATE, np.int16))
        (folder / "book.txt").write_text(" ".join(book[: 11_800 * hours]))
        soundfile.write(folder / "other.wav", np.zeros(RATE), RATE)
        began = time.perf_counter()
        try:
            bench.melmill(folder, "--segment-text", model, "--executor", "local")
        except SystemExit as refusal:
            assert "filter out every cut" in str(refusal), refusal
        bench.note(f"{hours} h and {100_000 * hours:,} words: seconds", time.perf_counter() - began)
        shutil.rmtree(folder)
