"""An unchanged Lhotse script reads a dataset, and trains from it."""

import sys

import lhotse
import numpy as np
import pytest
import torch
from lhotse import CutSet, Fbank
from lhotse.dataset import CutMix, DynamicBucketingSampler, GlobalMVN, K2SpeechRecognitionDataset
from lhotse.dataset.collation import collate_features
from lhotse.features.io import NumpyFilesWriter
from torch.utils.data import DataLoader

import melmill
import melmill.lhotse
from tests.material import assert_close
from tests.pipeline.support import Corpus, as_lhotse, call

pytestmark = pytest.mark.usefixtures("inline")
DEFINITIONS = [
    {"features": "fbank"},
    {"features": "mfcc", "encoding": "float16"},
    {"features": "whisper", "encoding": "float32"},
    {"features": "whisper", "set": {"pad_to_30s": True}},
    {"features": "mel"},
    {"features": "vocos"},
    {"features": "spectrogram"},
    {"set": {"frame_opts.snip_edges": True, "use_energy": True}},
    {"set": {"frame_opts.sampling_rate": 22050}},
    {"set": {"use_log_fbank": False}, "encoding": "float32"},
]
TRAINING_SCRIPT = """
import sys
import melmill.lhotse
from lhotse import load_manifest_lazy
from lhotse.dataset import DynamicBucketingSampler, K2SpeechRecognitionDataset
from torch.utils.data import DataLoader

if __name__ == "__main__":
    cuts = load_manifest_lazy(sys.argv[1])
    next(iter(cuts)).load_features()
    for start in "fork", "spawn":
        sampler = DynamicBucketingSampler(cuts, max_duration=4, num_buckets=2, shuffle=True)
        options = dict(batch_size=None, num_workers=2, multiprocessing_context=start)
        batches = list(DataLoader(K2SpeechRecognitionDataset(), sampler=sampler, **options))
        counts = [batch["supervisions"]["num_frames"] for batch in batches]
        rows = [x[:n] for batch, frames in zip(batches, counts) for x, n in zip(batch["inputs"], frames)]
        print(len(rows), sum(row.double().sum().item() for row in rows))
"""


def cuts_of(corpus):
    return lhotse.load_manifest_lazy(corpus.out / "cuts.jsonl.gz")


@pytest.mark.parametrize("options", DEFINITIONS, ids=str)
def test_every_definition_validates_truncates_pads_and_mixes(corpus, options):
    for samples in 16000, 16079, 16080, 16159, 20001:
        corpus.add(f"n{samples}", samples / 16000)
    corpus.run(**options)
    lhotse.validate(cuts_of(corpus), read_data=True)
    dataset = melmill.open(corpus.out)
    for cut in cuts_of(corpus):
        whole, stored = cut.load_features(), dataset[cut.id]
        assert whole.dtype == np.float32
        assert (whole == stored[np.minimum(np.arange(len(whole)), len(stored) - 1)]).all()
        part = cut.truncate(offset=20 * cut.frame_shift, duration=30 * cut.frame_shift)
        assert (part.load_features() == whole[20:50]).all()
        if options.get("features") != "mfcc":  # Lhotse cannot mix cepstra
            np.testing.assert_allclose(
                cut.pad(2.0).load_features()[: len(whole)], whole, atol=1e-3, rtol=1e-5
            )
            assert (cut.mix(cut, snr=0).load_features() >= whole - 1e-5).all()


def test_truncating_padding_and_mixing_give_what_lhotse_s_own_storage_gives(corpus):
    corpus.add("speech", 3), corpus.add("noise", 2)
    corpus.run(encoding="float32")
    with NumpyFilesWriter(corpus.folder / "theirs") as writer:
        theirs = [as_lhotse(cut).compute_and_store_features(Fbank(), writer) for cut in corpus.cuts]

    def augmented(speech, noise):
        mixer = CutMix(CutSet([noise.drop_supervisions()]), snr=10, p=1, seed=0)
        yield speech.truncate(offset=0.513, duration=1.2)
        yield speech.pad(4.0, direction="both")
        yield speech.mix(noise, offset_other_by=0.5, snr=5).truncate(offset=0.2, duration=2)
        yield from mixer(CutSet([speech]))

    for ours, expected in zip(augmented(*cuts_of(corpus)), augmented(*theirs), strict=True):
        assert_close(ours.load_features(), expected.load_features(), "fbank")


def test_a_training_script_with_fork_and_spawn_workers_from_another_folder(corpus, monkeypatch):
    monkeypatch.chdir(corpus.folder)
    corpus.fill(12).run(output="out")
    (script := corpus.folder / "train.py").write_text(TRAINING_SCRIPT)
    result = call(sys.executable, script, corpus.out / "cuts.jsonl.gz", cwd="/")
    total = sum(features.sum(dtype=float) for features in melmill.open(corpus.out).values())
    assert result.stdout.splitlines() == [f"12 {total}"] * 2, result.stderr


def test_a_tiny_ctc_model_learns(tmp_path):
    corpus, rng, time = Corpus(tmp_path), np.random.default_rng(0), np.arange(3200) / 16000
    for number in range(32):
        tones = rng.integers(1, 5, rng.integers(3, 7))
        samples = np.concatenate([np.hanning(3200) * np.sin(2 * np.pi * 500 * tone * time) for tone in tones])
        cut = corpus.add(f"cut{number}", samples=0.3 * samples + rng.normal(0, 0.01, len(samples)))
        cut["supervisions"][0]["text"] = "".join(map(str, tones))
    corpus.run()
    torch.manual_seed(0)
    normalize = GlobalMVN.from_file(corpus.out / "cmvn.pt")
    model = torch.nn.Sequential(torch.nn.Conv1d(80, 32, 9, 4, 4), torch.nn.ReLU(), torch.nn.Conv1d(32, 5, 1))
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.01), []
    for _ in range(8):
        sampler = DynamicBucketingSampler(cuts_of(corpus), max_duration=6, num_buckets=2, shuffle=True)
        for batch in DataLoader(K2SpeechRecognitionDataset(), sampler=sampler, batch_size=None):
            texts, frames = batch["supervisions"]["text"], batch["supervisions"]["num_frames"]
            scores = model(normalize(batch["inputs"]).mT).permute(2, 0, 1).log_softmax(-1)
            targets = torch.tensor([int(letter) for letter in "".join(texts)])
            loss = torch.nn.functional.ctc_loss(
                scores, targets, (frames // 4).tolist(), list(map(len, texts))
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    assert np.mean(losses[-5:]) < np.mean(losses[:5]) / 3


@pytest.mark.parametrize("direction", ["right", "left"])
def test_lhotse_s_own_collation_pads_whisper_as_transformers_does(corpus, direction):
    from transformers import WhisperFeatureExtractor

    corpus.add("long", 2), corpus.add("short", 1)
    corpus.run(features="whisper", encoding="float32")
    cuts = melmill.open(corpus.out).cuts().to_eager()
    theirs = WhisperFeatureExtractor()(cuts[1].load_audio()[0], sampling_rate=16000).input_features[0]
    batch, _ = collate_features(cuts, pad_direction=direction)
    padding, own = batch[1].split(100)[:: -1 if direction == "right" else 1]
    assert_close(padding, theirs.T[-100:], "whisper")
    assert (own.numpy() == cuts[1].load_features()).all()
    joined = cuts[1].pad(1.5).append(cuts[1]).mix(cuts[1], snr=20).pad(3).load_features()
    assert joined.min() > -1.5
    assert (cuts[1].pad(2, pad_feat_value=7).load_features()[100:] == 7).all()


@pytest.mark.parametrize("name", ["hifigan", "vocos"])
def test_a_vocoder_s_cuts_have_its_own_frames(corpus, name):
    rate, extra = {"hifigan": (22050, 0), "vocos": (24000, 1)}[name]
    lengths = [131 * 256 + more for more in (0, 10, 127, 128, 255, -300)]
    for samples in lengths:
        corpus.add(f"n{samples}", samples / rate, rate=rate)
    corpus.run(features=name)
    dataset = melmill.open(corpus.out)
    batch, counts = collate_features(cuts := dataset.cuts().to_eager())
    assert counts.tolist() == [samples // 256 + extra for samples in lengths]
    for cut, padded, count in zip(cuts, batch.numpy(), counts):
        assert np.array_equal(cut.load_features(), dataset[cut.id])
        assert np.array_equal(padded[:count], dataset[cut.id])
        assert len((mix := cut.mix(cuts[0], offset_other_by=0.31, snr=5)).load_features()) == mix.num_frames
