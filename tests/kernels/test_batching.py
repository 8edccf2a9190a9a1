"""A cut's result does not depend on its batch."""

import numpy as np
import pytest
import torch

from melmill.extractors.computer import Placement
from melmill.extractors.models import Model
from melmill.extractors.models.definition import TOLERANCES, Excerpt
from tests.material import babble

pytestmark = pytest.mark.slow

PADDED = [
    "wav2vec2",
    "wav2vec2-large",
    "hubert",
    "wavlm",
    "unispeech-sat",
    "w2v-bert",
    "mimi",
    "encodec",
    "dac",
]
EQUAL_LENGTHS_ONLY = ["data2vec", "conformer", "speaker", "xcodec", "wavtokenizer"]


@pytest.fixture
def tiny_models():
    pytest.importorskip("transformers")
    from tests import tiny_models

    return tiny_models


@pytest.fixture(params=["cpu", "gpu"])
def device(request, monkeypatch):
    if request.param == "gpu" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    monkeypatch.setattr("melmill.extractors.models.computer.BATCH_SECONDS", {"cpu": 240, "cuda": 240})
    return "cuda" if request.param == "gpu" else "cpu"


@pytest.mark.parametrize("kind", [*PADDED, *EQUAL_LENGTHS_ONLY, "whisper"])
def test_a_batch_gives_what_the_model_gives_for_each_cut_alone(tiny_models, device, tmp_path, kind):
    tiny_models.save(kind, tmp_path)
    computer = Model(source=str(tmp_path)).resolved().load(Placement(device))
    assert computer.batcher.pads == (kind not in EQUAL_LENGTHS_ONLY)
    signals = [babble(length, length) for length in (11_521, 9_600, 13_000, 9_600, 8_321)]
    values, frames, *_ = computer(list(map(Excerpt, signals)))()
    alone = tiny_models.Alone(tmp_path)
    for actual, signal in zip(np.split(values, np.cumsum(frames)[:-1]), signals):
        tiny_models.assert_same(actual, alone(signal))
    assert len(np.unique(values)) > 8


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_half_precision(tiny_models, device, tmp_path, precision):
    tiny_models.save("wav2vec2", tmp_path)
    computer = Model(source=str(tmp_path), precision=precision).resolved().load(Placement(device))
    signals = [babble(9000), babble(7000)]
    actual = computer(list(map(Excerpt, signals)))().values
    expected = np.concatenate(list(map(tiny_models.Alone(tmp_path), signals)))
    tiny_models.assert_same(actual, expected, TOLERANCES[precision])
    assert np.abs(actual - expected).max() > 1e-4
