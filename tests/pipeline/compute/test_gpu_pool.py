"""The two-stage pipeline on real Ray, with logical GPUs and the emulated kernel."""

import functools
import json
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import ray
import torch

import melmill
from melmill.compute.pool_choice import unit_size
from melmill.compute.units import divide
from melmill.compute.worker.packed_audio import pack, unpack
from melmill.compute.worker.receipts import Receipt
from melmill.compute.worker.unit_decoder import DecodedRow, ShardAudio
from melmill.config.resolve import resolve
from melmill.engine.pools import Bounds, PoolRequest, Pools, PoolSize
from melmill.engine.ray.blocks import from_block, to_block
from melmill.engine.ray.embedded import embedded
from melmill.engine.ray.pools import size_pools
from melmill.extractors.models.computer import BATCH_SECONDS
from melmill.extractors.models.definition import Excerpt
from tests import emulated_gpu, tiny_models
from tests.pipeline.support import add_bad_cut, as_lhotse, rejects, shard_ids

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster_card(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in emulated_gpu.environment(tmp_path_factory.mktemp("card") / "card.json").items():
            patch.setenv(name, value)
        patch.setattr(ray, "init", functools.partial(ray.init, num_cpus=2, num_gpus=1))
        with embedded():
            yield


@pytest.fixture
def card(cluster_card):
    emulated_gpu.configure()
    return emulated_gpu.configure


def test_decoders_feed_gpu_workers_on_two_cpus(corpus, card):
    corpus.add("float", suffix="ogg")
    corpus.fill(9).add("over", duration=5)
    options = {"device": "cuda", "workers": 2, "gpu_workers": "1:3", "gpu_fraction": 0.3}
    summary = corpus.run(shard_hours=3 / 3600, batch_seconds=1.5, **options)
    assert (summary.backends, rejects(corpus.out)) == (["native (CUDA)"], {"over": "past_end"})
    corpus.cuts.pop()
    corpus.check()
    assert shard_ids(corpus.out) == sorted(cut["id"] for cut in corpus.cuts)


def test_auto_sends_a_model_to_the_gpu_pool_and_keeps_the_mel_kernel_on_cpus(corpus, card, cli):
    job = "run", corpus.fill(3).save(), "-o", corpus.out, "--replace"
    assert "Using CPUs, as melmill's mel kernel takes less time than decoding." in cli(*job)[2]
    features = tiny_models.save("w2v-bert", folder := corpus.folder / "model")
    status, output, errors = cli(*job, "--features", features, "--encoding", "float32", "--json")
    assert (status, json.loads(output)["device"], "Using GPUs, as" in errors) == (0, "cuda", True)
    for cut in corpus.cuts:
        expected = tiny_models.Alone(folder)(as_lhotse(cut).load_audio()[0])
        tiny_models.assert_same(melmill.open(corpus.out)[cut["id"]], expected)


def test_a_batch_that_kills_the_gpu_worker_costs_only_its_bad_cut(corpus, card):
    card(fault="crash")
    bad = add_bad_cut(corpus.fill(2))
    corpus.fill(2).run(device="cuda")
    assert rejects(corpus.out) == {"bad": "crashed"}
    corpus.cuts.remove(bad)
    corpus.check()


def test_a_gpu_that_torch_cannot_use_is_an_error(corpus, card):
    if torch.cuda.is_available():
        assert corpus.fill(2).run(backend="torch").backends == ["torch (cuda)"]
        return
    with pytest.raises(melmill.Failed, match="pass --device cpu"):
        corpus.fill(2).run(backend="torch")


def test_a_shard_s_samples_cross_the_object_store_without_a_copy(cluster_card):
    samples = np.arange(1 << 20, dtype=np.int16)
    decoded_rows = [
        DecodedRow(0, 0, {}, Excerpt(samples[:5])),
        DecodedRow(1, 1, {}, Excerpt(samples.astype(np.float32))),
    ]
    packed = pack(ShardAudio(None, decoded_rows, Receipt()))
    block = to_block(packed)
    assert np.shares_memory(from_block(block).samples, packed.samples)
    stored = ray.put(block)
    first, second = (from_block(ray.get(stored)) for _ in range(2))
    assert np.shares_memory(first.samples, second.samples)
    for actual, expected in zip(unpack(first).rows, decoded_rows, strict=True):
        np.testing.assert_array_equal(actual.signal.samples, expected.signal.samples, strict=True)


def test_a_model_s_units_fill_the_card_however_many_workers_decode(tmp_path):
    options = resolve({"inputs": "x", "output": "y", "features": tiny_models.save("hubert", tmp_path)})
    size = unit_size(options.extractors, 2.0, Pools(PoolSize(1, 64, 64), PoolSize(1, 2, 2)))
    cuts = 3000  # They make ten hours.
    rows = {"file": np.arange(cuts), "input_order": np.arange(cuts), "seconds": np.full(cuts, 12.0)}
    rows |= dict.fromkeys(("member", "offset_seconds", "boundary"), np.zeros(cuts, int))
    units = divide(size, 12.0 * cuts, 0, [pa.table(rows)])
    assert 12 * sorted(map(len, units))[1] >= 5 * BATCH_SECONDS["cuda"]


@pytest.mark.parametrize(
    ("request_", "cpus", "gpus", "grows", "cpu", "gpu"),
    [
        ({}, 1, 1, False, (1, 1, 10**6), (1, 2, 10**6)),
        ({"gpu_fraction": 0.25}, 32, 2, False, (1, 24, 10**6), (1, 8, 10**6)),
        ({"workers": Bounds(8, 8)}, 2, 0, False, (2, 2, 8), None),
        (
            {"device": "cuda", "gpu_workers": Bounds(2, 4), "workers": Bounds(8, 64)},
            0,
            0,
            True,
            (8, 8, 64),
            (2, 2, 4),
        ),
        ({}, 4, 0, True, (1, 4, 10**6), None),
    ],
)
def test_pool_sizes(request_, cpus, gpus, grows, cpu, gpu):
    count = {"CPU": cpus, "GPU": gpus}.get
    cluster = SimpleNamespace(
        is_embedded=False, count=count, can_grow=lambda: grows, smallest_node=lambda: (max(1, cpus), 1e12)
    )
    pools = size_pools(PoolRequest(**{"device": "auto", **request_}), cluster)
    assert (pools.cpu, pools.gpu) == (PoolSize(*cpu), gpu)
