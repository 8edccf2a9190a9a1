"""A GPU that runs out of memory, crashes, hangs or computes wrongly, in real worker processes without Ray."""

import os
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from lhotse import Fbank, FeatureExtractor

import melmill
from tests import tiny_models
from tests.pipeline.support import RATE, add_bad_cut, as_lhotse, rejects, shard_ids

pytestmark = pytest.mark.slow

ON_THE_CARD = {"device": "cuda", "gpu_workers": 1}


def test_a_small_job_uses_the_card_without_ray(corpus, card):
    summary = corpus.fill(6).run(device="cuda", shard_hours=2 / 3600)
    assert (summary.executor, summary.device, summary.backends) == ("local", "cuda", ["native (CUDA)"])
    corpus.check()


def test_a_cut_that_does_not_fit_in_a_share_gets_the_whole_card(corpus, card, capsys):
    card(samples=8 * RATE)
    corpus.fill(3).add("fits the whole card", 6)
    corpus.add("fits nowhere", 9)
    corpus.run(**ON_THE_CARD, quiet=False)
    assert "2 cuts did not fit in a share of a GPU" in capsys.readouterr().err
    assert rejects(corpus.out) == {"fits nowhere": "too_long"}
    corpus.cuts.pop()
    corpus.check()
    assert shard_ids(corpus.out) == sorted(cut["id"] for cut in corpus.cuts)


def test_a_model_that_does_not_load_in_a_share_gets_the_whole_card(corpus, card):
    card(samples=2 * RATE)
    features = tiny_models.save("wav2vec2", folder := corpus.folder / "model")
    corpus.fill(2).run(features=features, gpu_fraction=0.25, encoding="float32", gpu_workers=1)
    for cut in corpus.cuts:
        expected = tiny_models.Alone(folder)(as_lhotse(cut).load_audio()[0])
        tiny_models.assert_same(melmill.open(corpus.out)[cut["id"]], expected)


def test_a_card_too_small_for_the_extractor_is_no_bug_of_ours(corpus, card):
    card(samples=100)
    with pytest.raises(melmill.Failed, match="on node .* out of memory") as failure:
        corpus.fill(1).run(device="cuda", gpu_fraction=1)
    assert "bug" not in str(failure.value)


@pytest.mark.parametrize(("fault", "reason"), [("hang", "timeout"), ("poison", "crashed")])
def test_a_fault_on_one_cut_costs_only_that_cut(corpus, card, fault, reason):
    card(fault=fault)
    bad = add_bad_cut(corpus.fill(2))
    corpus.fill(2).run(**ON_THE_CARD, decode_timeout=2, batch_seconds=2.5)
    assert rejects(corpus.out) == {"bad": reason}
    corpus.cuts.remove(bad)
    corpus.check()


def test_a_card_that_keeps_failing_stops_the_run_and_names_the_node(corpus, card, monkeypatch):
    monkeypatch.setattr("melmill.compute.worker.supervisor.MOST_FAILURES", 3)
    card(fault="poison", fails_from_samples=RATE)
    with pytest.raises(
        melmill.Failed, match=f"on node {os.uname().nodename}, GPU 0: .*illegal memory access"
    ):
        corpus.fill(8).run(**ON_THE_CARD)
    assert not (corpus.out / "rejects.parquet").exists()


@pytest.mark.parametrize("output", ["int16", "float32"])
def test_a_card_that_computes_wrongly_stores_nothing(corpus, card, output):
    card(wrong_for=output)
    with pytest.raises(melmill.Failed, match="differs from the reference"):
        corpus.fill(2).run(**ON_THE_CARD)
    assert shard_ids(corpus.out) == []


@dataclass
class DeviceConfig:
    device: str = "cpu"


class OnADevice(FeatureExtractor):
    name = "on-a-device"
    config_type = DeviceConfig
    frame_shift = 0.01

    def feature_dim(self, sampling_rate):
        return 80

    def to(self, device):
        pass


class Hiding(OnADevice):
    """It reports a CUDA error as an error of its own, as libraries that wrap torch do."""

    def extract(self, samples, sampling_rate):
        if self.config.device != "cpu":
            from melmill_kernels.cuda.card import Card

            Card.is_poisoned |= samples.shape[1] == RATE + RATE // 16
            if Card.is_poisoned:
                raise ValueError("inference failed")
        return Fbank().extract(samples, sampling_rate)


def test_a_python_extractor_s_process_is_replaced_after_a_cuda_error(corpus, card):
    corpus.fill(4).run(features=Hiding(), **ON_THE_CARD)
    assert rejects(corpus.out) == {"cut1": "crashed"}
    del corpus.cuts[1]
    corpus.check(step=0)


class Flags(OnADevice):
    def extract(self, samples, sampling_rate):
        allows_tf32 = [torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32]
        return np.array([*allows_tf32, os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"], np.float32)


def test_tf32_is_off_in_a_container_that_turns_it_on(corpus, card, monkeypatch):
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")
    corpus.fill(1).run(features=Flags(), **ON_THE_CARD)
    assert melmill.open(corpus.out)["cut0"].tolist() == [[0, 0, 0]]
