"""A field that is tied to a cut's time or storage loads the same from the published cut as from the input."""

import lhotse
import numpy as np
import pytest
from lhotse import CutSet, Recording, SupervisionSegment
from lhotse.features.io import NumpyFilesWriter

import melmill
import melmill.lhotse
from tests.pipeline.support import run

FIELDS = ("target", "vector", "labels")


def rich_cut(corpus, name, channels=1, rate=16000):
    """The last 2.5 s of 3, with a recording, an array and a temporal array."""
    cut = Recording.from_file(corpus.write(f"{name}.wav", 3, rate, channels)).to_cut()
    cut.supervisions = [SupervisionSegment(f"{name}-words", name, 1, 1.5, cut.channel, text="WORDS")]
    cut.target = Recording.from_file(corpus.write(f"{name}-target.wav", 3, channels=channels))
    with NumpyFilesWriter(corpus.folder / "arrays") as writer:
        cut.vector = writer.store_array(f"{name}-vector", np.arange(8.0))
        cut.labels = writer.store_array(f"{name}-labels", np.arange(300), frame_shift=0.01, temporal_dim=0)
    return cut.truncate(offset=0.5, preserve_id=True)


def assert_same_fields(out, expected, fields=FIELDS):
    for cuts in melmill.open(out).cuts(), lhotse.load_manifest(out / "cuts.jsonl.gz"):
        for ours, theirs in zip(cuts, expected, strict=True):
            assert len(ours.load_features()) == round(100 * theirs.duration)
            for field in fields:
                np.testing.assert_array_equal(ours.load_custom(field), theirs.load_custom(field))


CASES = {
    "plain": ({}, {}, lambda cut: cut),
    "mixed channels": ({"channels": 2}, {"channels": "mix"}, lambda cut: cut),
    "one channel": ({"channels": 2}, {"channels": 1}, lambda cut: cut),
    "resampled": ({"rate": 8000}, {}, lambda cut: cut),
    "trimmed": ({}, {"trim_to_supervisions": True}, lambda cut: cut.truncate(offset=0.5, duration=1.5)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_cut_with_a_start(corpus, inline, case):
    audio, options, expected = CASES[case]
    CutSet([cut := rich_cut(corpus, "a", **audio)]).to_file(corpus.manifest)
    run(corpus.manifest, corpus.out, **options)
    assert_same_fields(corpus.out, [expected(cut)])


def test_a_padded_cut(corpus, inline):
    padded = rich_cut(corpus, "a").pad(4, pad_value_dict={"labels": -1})
    CutSet([padded]).to_file(corpus.manifest)
    run(corpus.manifest, corpus.out)
    assert_same_fields(corpus.out, [padded])


def test_shar(corpus, inline):
    cuts = CutSet([rich_cut(corpus, name) for name in "abc"])
    (shar := corpus.folder / "shar").mkdir()
    forms = {"recording": "flac", "target": "flac", "vector": "numpy", "labels": "numpy"}
    cuts.to_shar(shar, fields=forms, shard_size=2)
    run(shar, corpus.out)
    assert_same_fields(corpus.out, list(CutSet.from_shar(in_dir=shar)))
