import random

import lhotse
import numpy as np
import pytest
import torch
from lhotse.features.kaldifeat import KaldifeatFrameOptions, KaldifeatMelOptions

import melmill
from melmill.extractors.computer import Placement
from melmill.extractors.front_ends import backends
from melmill.extractors.front_ends.kaldi import Fbank
from tests.kernels import emulator
from tests.kernels.options import kaldi_definition
from tests.material import assert_close, babble
from tests.pipeline.support import as_lhotse

pytestmark = pytest.mark.slow

FRAMES = KaldifeatFrameOptions(frame_shift=0.0125, window_type="hamming", snip_edges=True)
SAVED = {
    "KaldifeatFbank": {"frame_opts": FRAMES, "mel_opts": KaldifeatMelOptions(40), "use_energy": True},
    "KaldifeatMfcc": {"num_ceps": 20, "htk_compat": True, "chunk_size": 7},
    "Fbank": {"num_mel_bins": 64, "use_fft_mag": True, "window_type": "hanning", "low_freq": 60.0},
    "Mfcc": {"num_ceps": 10, "preemph_coeff": 0.5, "snip_edges": True},
    "WhisperFbank": {"num_filters": 128},
}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("seed", range(12))
def test_kaldifeat_agrees_with_native_over_the_options(seed, device):
    pytest.importorskip("kaldifeat")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    definitions = (kaldi_definition(seed + 12 * n) for n in range(99))
    definition = next(d for d in definitions if d.spec.fft_size % 2 == 0 and d.spec.filters.any(1).all())
    placement = Placement(device, "kaldifeat", random.Random(seed).choice([None, 7]))
    segments = [definition.spec.whole(babble(n, seed), seed=n) for n in (9000, 2001)]
    actual = definition.load(placement)(segments)().values
    assert_close(actual, definition.load(Placement())(segments)().values, definition.name)


def test_kaldifeat_gets_the_chunk_size(monkeypatch):
    kaldifeat, sizes = pytest.importorskip("kaldifeat"), []
    real = kaldifeat.Fbank.compute
    monkeypatch.setattr(
        kaldifeat.Fbank, "compute", lambda s, x, chunk_size: sizes.append(chunk_size) or real(s, x)
    )
    for size in None, 33:
        Fbank().load(Placement("cpu", "kaldifeat", size))([Fbank().spec.whole(babble(8000))])()
    assert sizes == [120_000, 33]


@pytest.mark.parametrize("backend", ["torch", "kaldifeat"])
def test_a_run_with_each_backend(corpus, inline, backend):
    pytest.importorskip(backend)
    assert corpus.fill(3).run(backend=backend).backends[0].startswith(backend)
    corpus.check()


def test_without_kaldifeat_the_error_names_the_script(corpus, monkeypatch):
    monkeypatch.setattr(backends, "find_spec", lambda _: None)
    with pytest.raises(melmill.Refused, match="scripts/install-kaldifeat"):
        corpus.run(backend="kaldifeat")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("changed", [False, True])
@pytest.mark.parametrize("name", SAVED)
def test_a_config_saved_by_lhotse_gives_that_extractor_s_numbers(corpus, inline, name, changed):
    if "Kaldifeat" in name:
        pytest.importorskip("kaldifeat")
    extractor = getattr(lhotse, name)(getattr(lhotse, f"{name}Config")(**(SAVED[name] if changed else {})))
    extractor.to_yaml(path := corpus.folder / "saved.yaml")
    expected = as_lhotse(corpus.add("a")).compute_features(extractor)
    corpus.run(features=path, encoding="float32")
    kind = "whisper" if "Whisper" in name else name.lower().removeprefix("kaldifeat")
    assert_close(melmill.open(corpus.out)["a"], expected, kind)


def test_kaldifeat_refuses_the_options_that_it_lacks_and_takes_the_16_bit_scale(corpus, inline):
    pytest.importorskip("kaldifeat")
    with pytest.raises(melmill.Refused, match="no option subtract_mean"):
        corpus.fill(1).run(backend="kaldifeat", set={"subtract_mean": True})
    corpus.run(backend="kaldifeat", set={"sample_scale": 32768}, encoding="float32")
    expected = lhotse.Fbank().extract(as_lhotse(corpus.cuts[0]).load_audio() * 32768, 16000)
    assert_close(melmill.open(corpus.out)["cut0"], expected, "fbank")


def test_out_of_memory_splits_the_batch(monkeypatch):
    room = [20_000]

    class SmallCard(emulator.Card):
        def draft(self, count, dtype):
            if count > room[0]:
                raise torch.OutOfMemoryError
            return super().draft(count, dtype)

    monkeypatch.setattr("melmill_kernels.cuda.card.Card", SmallCard)
    backend = Fbank().load(Placement("cuda"))
    signals = [babble(8000, seed) for seed in range(7)]
    expected = np.concatenate([lhotse.Fbank().extract(signal, 16000) for signal in signals])
    assert_close(backend(list(map(Fbank().spec.whole, signals)))().values, expected, "fbank")
    room[0] = 100
    _, frames, rejects, _ = backend(list(map(Fbank().spec.whole, signals)))()
    assert (frames, {reject.reason for reject in rejects.values()}) == ([0] * 7, {"too_long"})
