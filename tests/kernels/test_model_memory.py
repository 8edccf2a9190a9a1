"""A model on a card whose memory runs short, in each of the forms and places in which that is reported."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from melmill.common.errors import Failed
from melmill.extractors import probe_signal
from melmill.extractors.computer import Placement
from melmill.extractors.models import Model
from melmill.extractors.models.definition import Excerpt
from melmill_kernels.cuda import card as real_card
from tests import tiny_models
from tests.kernels import emulator
from tests.material import babble

pytestmark = pytest.mark.slow


def raising(error):
    def fail():
        raise error

    return fail


# The first is raised by torch itself. The others have the types and words of torch's CUDA source.
SHORTAGES = {
    "the CPU's allocator": lambda: torch.empty(1 << 60, dtype=torch.uint8),
    "the caching allocator": raising(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")),
    "the runtime": raising(torch.AcceleratorError("CUDA error: out of memory")),
    "cuBLAS": raising(
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
    ),
    "cuDNN": raising(RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED")),
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(real_card, "Card", emulator.Card)

    def load(kind, **options):
        tiny_models.save(kind, tmp_path)
        return Model(source=str(tmp_path), **options).resolved().load(Placement("cuda"))

    return load


def limit(computer, method, fits, fail):
    """Makes a method of the computer fail unless its first argument fits. Returns the sizes that did."""
    inner = getattr(computer, method)
    sizes = []

    def limited(values, *others):
        if not fits(values):
            fail()
        sizes.append(len(values))
        return inner(values, *others)

    setattr(computer, method, limited)
    return sizes


@pytest.mark.parametrize("method", ["inputs", "network"])
@pytest.mark.parametrize("shortage", SHORTAGES)
def test_out_of_memory_halves_the_batch_and_goes_on(load, tmp_path, shortage, method):
    computer = load("wav2vec2")
    sizes = limit(computer, method, lambda batch: sum(map(len, batch)) <= 20_000, SHORTAGES[shortage])
    signals = [babble(length, seed) for seed, length in enumerate([8000] * 8 + [24_000])]
    values, frames, rejects, _ = computer(list(map(Excerpt, signals)))()
    assert (sizes, frames[8], rejects[8].reason, len(rejects)) == ([2] * 4, 0, "too_long", 1)
    tiny_models.assert_same(values, np.concatenate(list(map(tiny_models.Alone(tmp_path), signals[:8]))))


def test_out_of_memory_among_the_centroids_costs_only_that_cut(load, tmp_path):
    np.save(centroids := tmp_path / "centroids.npy", np.eye(16))
    computer = load("hubert", centroids=str(centroids))
    limit(computer, "row", lambda states: len(states) < 30, SHORTAGES["cuBLAS"])
    _, frames, rejects, _ = computer([Excerpt(babble(length)) for length in (8000, 11_000, 8000)])()
    assert (frames, list(rejects)) == ([24, 0, 24], [1])


def test_another_error_is_not_taken_for_a_lack_of_memory(load):
    computer = load("wav2vec2")
    limit(computer, "network", lambda _: False, lambda: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        computer([Excerpt(babble(8000))])


def test_the_batch_grows_back_once_there_is_memory_again(load):
    computer = load("wav2vec2")
    room = [1]
    sizes = limit(computer, "network", lambda batch: len(batch) <= room[0], SHORTAGES["the runtime"])
    signals = [Excerpt(babble(4000))] * 16
    computer(signals)
    room[0] = 16
    for _ in range(10):
        computer(signals)
    assert (sizes[0], sizes[-1]) == (1, 16)


def test_whisper_s_padded_states_leave_the_card_with_their_batch(load):
    computer = load("whisper")
    computer.batcher.budget = computer.batcher.full_budget = 60 * 16000
    network = computer.network
    states = []

    def watched(inputs):
        assert len(inputs) == 2 and all(earlier.expired() for earlier in states)
        outputs = network(inputs)
        states.append(StorageWeakRef(outputs[0].untyped_storage()))
        return outputs

    computer.network = watched
    assert computer([Excerpt(babble(3200 * n)) for n in (1, 2, 3, 4)])().frames == [10, 20, 30, 40]
    assert len(states) == 2


@pytest.mark.parametrize("kind", ["whisper", "w2v-bert"])
def test_the_kernel_that_feeds_a_model_is_checked_at_start_up(load, monkeypatch, kind):
    monkeypatch.setattr(emulator.Card, "edit", lambda _, source: source.replace("#line 1", SHIFTED_BY_ONE))
    with pytest.raises(Failed, match="feeds the model differs from the reference"):
        load(kind)


SHIFTED_BY_ONE = "#undef SHIFT\n#define SHIFT 161\n#line 1"


def test_a_network_that_computes_wrongly_on_the_card_is_caught(load):
    computer = load("wav2vec2", precision="bfloat16")
    expected = probe_signal.probe_here(computer.model)
    probe_signal.require_same_result(computer.model, computer, expected)
    network = computer.network
    computer.network = lambda inputs: [1.01 * states for states in network(inputs)]
    with pytest.raises(Failed, match="other numbers than the driver"):
        probe_signal.require_same_result(computer.model, computer, expected)


@pytest.mark.parametrize(("share", "gigabytes"), [(1.0, 16), (0.5, 7.41), (0.02, 0.16)])
def test_a_worker_s_share_leaves_room_for_its_context(monkeypatch, share, gigabytes):
    fractions = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=16 << 30))
    monkeypatch.setattr(
        torch.cuda, "set_per_process_memory_fraction", lambda value, _: fractions.append(value)
    )
    real_card.Card("cuda:0").limit_memory(share)
    assert [16 * fraction for fraction in fractions] == [pytest.approx(gigabytes, abs=0.01)]
