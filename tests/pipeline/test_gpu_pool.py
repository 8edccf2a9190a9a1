"""The two-stage pipeline on real Ray, with logical GPUs and the emulated kernel."""

import functools
from types import SimpleNamespace

import pytest
import ray
import torch

import melmill
from melmill.executors.pools import Bounds, PoolRequest, PoolSize
from melmill.executors.ray.embedded import embedded
from melmill.executors.ray.pools import size_pools
from tests.pipeline import gpu_hook
from tests.pipeline.support import rejects, shard_ids


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    (path := tmp_path_factory.mktemp("card") / "card").write_text("sound")
    environment = gpu_hook.runtime_env(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            ray, "init", functools.partial(ray.init, num_cpus=2, num_gpus=1, runtime_env=environment)
        )
        with embedded():
            yield path


@pytest.mark.parametrize(
    "options",
    [{}, {"device": "cuda", "workers": 2, "gpu_workers": "1:3", "gpu_fraction": 0.3}],
    ids=["auto", "full"],
)
def test_decoders_feed_gpu_workers_on_two_cpus(corpus, card, options):
    corpus.add("float", suffix="ogg")
    corpus.fill(9).add("over", duration=5)
    summary = corpus.run(shard_hours=3 / 3600, batch_seconds=1.5, **options)
    assert (summary.backends, rejects(corpus.out)) == (["native (CUDA)"], {"over": "past_end"})
    corpus.cuts.pop()
    corpus.check()
    assert shard_ids(corpus.out) == sorted(cut["id"] for cut in corpus.cuts)


def test_a_card_that_computes_wrongly_stops_the_job(corpus, card):
    card.write_text("faulty")
    with pytest.raises(melmill.Failed, match="differs from the reference"):
        corpus.fill(2).run()
    card.write_text("sound")
    assert shard_ids(corpus.out) == []


def test_a_gpu_that_torch_cannot_use_is_an_error_and_cpu_does_without(corpus, card):
    if torch.cuda.is_available():
        assert corpus.fill(2).run(backend="torch").backends == ["torch (cuda)"]
        return
    with pytest.raises(melmill.Failed, match="pass --device cpu"):
        corpus.fill(2).run(backend="torch")
    assert "CUDA" not in corpus.run(device="cpu").backends[0]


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
