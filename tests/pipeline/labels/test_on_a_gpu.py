"""Labels in real worker processes with the emulated GPU, whose batches are padded."""

import numpy as np
import pytest

import melmill
from melmill.labels.base import require_same_on_card
from tests import tiny_recognizers
from tests.pipeline.labels.speech import WHISPER, add_three_lengths, labels_in
from tests.pipeline.support import shard_ids
from tests.tiny_recognizers import greedy_text

pytestmark = pytest.mark.slow


def test_padded_batches_give_the_texts_of_each_cut_alone(corpus, card):
    model = tiny_recognizers.save("ctc", corpus.folder / "model")
    signals = add_three_lengths(corpus)
    assert corpus.run(transcribe=model, gpu_workers=1).labels["asr"]["device"] == "cuda"
    assert labels_in(corpus.out) == [greedy_text(model, samples) for samples in signals]


def test_whisper_stores_nothing_if_the_card_computes_its_mels_wrongly(corpus, card):
    card(skips_kernels=True)
    add_three_lengths(corpus)
    with pytest.raises(melmill.Failed, match="differs from the reference"):
        corpus.run(transcribe=WHISPER, gpu_workers=1, features="none", fields={"audio": "waveform"})
    assert shard_ids(corpus.out / "labels/asr") == []


@pytest.mark.parametrize("wrong", [0.1, np.nan])
def test_a_model_that_differs_from_the_cpu_s_is_a_failure(wrong):
    require_same_on_card("model", np.ones(3), np.ones(3) + 1e-4)
    with pytest.raises(melmill.Failed, match="other numbers on the GPU"):
        require_same_on_card("model", np.ones(3), np.array([1, 1, 1 + wrong]))
