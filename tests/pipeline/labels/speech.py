"""Real speech for the tests of labels, and the models that they run."""

import pyarrow.parquet as pq
import soundfile

from tests.long_recording import RATE, UTTERANCES, utterance
from tests.pipeline.support import published

WHISPER, CTC = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"
PARAKEET = "nvidia/parakeet-tdt-0.6b-v3"


def add_speech(corpus, cut_id, samples, text=None, **others):
    cut = corpus.add(cut_id, samples=samples)
    cut["supervisions"] = [cut["supervisions"][0] | {"text": text} | others] if text else []
    return soundfile.read(corpus.audio / f"{cut_id}.flac", dtype="float32")[0]


def add_three_lengths(corpus):
    seconds = {UTTERANCES[0]: 3, UTTERANCES[1]: 2, UTTERANCES[4]: 4}
    return [add_speech(corpus, name[:-5], utterance(name)[: own * RATE]) for name, own in seconds.items()]


def labels_in(out, name="asr_text"):
    return [cut.get("custom", {}).get(name) for cut in published(out)]


def filtered_in(out):
    return {row["id"]: row["message"] for row in pq.read_table(out / "filtered.parquet").to_pylist()}
