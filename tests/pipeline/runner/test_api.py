"""melmill as a Lhotse user calls it from Python."""

import shutil
import sys

import lhotse
import numpy as np
import pytest
from lhotse import CutSet, Fbank, FbankConfig

import melmill
from tests.material import assert_close
from tests.pipeline.support import as_lhotse, call, run

pytestmark = pytest.mark.usefixtures("inline")
TRAINING_SCRIPT = """
import sys
import melmill
from lhotse.dataset import DynamicBucketingSampler, K2SpeechRecognitionDataset
from torch.utils.data import DataLoader

if __name__ == "__main__":
    cuts = melmill.open(sys.argv[1]).cuts()
    sampler = DynamicBucketingSampler(cuts, max_duration=3, num_buckets=2)
    options = dict(batch_size=None, num_workers=1, multiprocessing_context="spawn")
    batches = DataLoader(K2SpeechRecognitionDataset(), sampler=sampler, **options)
    print(cuts.is_lazy, sum(int(batch["supervisions"]["num_frames"].sum()) for batch in batches))
"""
FORMS = {
    "eager": lambda path: lhotse.load_manifest(path),
    "lazy": lambda path: lhotse.load_manifest_lazy(path),
    "lazy, with lambdas": lambda path: lhotse.load_manifest_lazy(path).filter(lambda cut: cut.id != "cut1"),
    "a list": lambda path: list(lhotse.load_manifest(path)),
    "padded": lambda path: lhotse.load_manifest(path).pad(duration=2),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_cut_set_and_one_of_lhotse_s_extractors(corpus, form):
    cuts = FORMS[form](corpus.fill(4).save())
    extractor = Fbank(FbankConfig(num_mel_bins=40))
    summary = run(cuts, corpus.out, features=extractor, encoding="float32")
    stored = melmill.open(corpus.out).cuts()
    assert (type(summary), type(stored), stored.is_lazy) == (melmill.Summary, CutSet, True)
    for cut, expected in zip(stored, cuts, strict=True):
        assert (cut.id, cut.supervisions[0].text) == (expected.id, expected.supervisions[0].text)
        assert_close(cut.load_features(), expected.compute_features(extractor), "fbank")
    assert run(cuts, corpus.out, features=extractor, encoding="float32").computed == 0


def test_a_read_only_copy_trains_with_the_audio_and_the_original_gone(corpus):
    corpus.fill(6).run()
    frames = sum(map(len, melmill.open(corpus.out).values()))
    copy = shutil.copytree(corpus.out, corpus.folder / "node 7/fbank")
    shutil.rmtree(corpus.out)
    shutil.rmtree(corpus.audio)
    call("chmod", "-R", "a-w", copy, check=True)
    (script := corpus.folder / "train.py").write_text(TRAINING_SCRIPT)
    result = call(sys.executable, script, "fbank", cwd=copy.parent)
    assert result.stdout == f"True {frames}\n", result.stderr


def test_the_public_types_exist_at_run_time(corpus):
    assert isinstance(corpus.fill(1).run(), melmill.Summary)
    assert isinstance(melmill.open(corpus.out), melmill.Dataset)


@pytest.mark.parametrize("form", ["to_torch", "to_ray"])
@pytest.mark.slow
def test_any_field_of_the_cut(corpus, form, request):
    first, second = corpus.fill(2).cuts
    first["supervisions"][0] |= {"language": "de", "custom": {"dnsmos": 3.5}}
    with lhotse.NumpyFilesWriter(corpus.folder / "vectors") as writer:
        for number, cut in enumerate((first, second)):
            cut["custom"] = {"vector": writer.store_array(cut["id"], np.full(3, float(number))).to_dict()}
    corpus.run()
    dataset = melmill.open(corpus.out)
    fields = ["speaker", "language", "dnsmos", "duration", "vector"]
    if form == "to_ray":
        request.getfixturevalue("cluster")
        items = dataset.to_ray(fields=fields).take_all()
    else:
        items = list(dataset.to_torch(fields=fields))
    found = {item["id"]: [np.asarray(item[name]).tolist() for name in fields] for item in items}
    assert found["cut0"] == ["s1", "de", 3.5, as_lhotse(first).duration, [0, 0, 0]]
    assert found["cut1"] == ["s1", None, None, as_lhotse(second).duration, [1, 1, 1]]
    with pytest.raises(melmill.Refused, match="did you mean 'speaker'"):
        getattr(dataset, form)(fields=["speakr"])


def test_the_last_lines_say_how_to_load_the_features(corpus):
    assert "import melmill.lhotse" in str(corpus.fill(1).run()).splitlines()[-1]
