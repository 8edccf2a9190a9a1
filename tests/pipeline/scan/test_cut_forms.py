"""Ids, channels and fields stay right when the steps divide cuts."""

import json

import lhotse
import numpy as np
import pytest

import melmill
from melmill.lhotse import PaddedFeatures
from tests.pipeline.support import as_lhotse, assert_like_lhotse, contents, run, save, shards

pytestmark = pytest.mark.usefixtures("inline")


@pytest.mark.parametrize(
    "options", [{}, {"set": {"frame_opts.dither": 0.01}}, {"id_column": "recording_id"}], ids=str
)
def test_dropping_a_recording_costs_the_later_ones_nothing(corpus, cli, options):
    recordings = [cut["recording"] for cut in corpus.fill(4).cuts]
    run(save(corpus.manifest, recordings), corpus.out, shard_hours=1 / 3600, **options)
    before, files = contents(corpus.out), set(shards(corpus.out))
    summary = run(save(corpus.manifest, recordings[1:]), corpus.out, **options)
    is_numbered = "id_column" not in options
    assert (summary.computed, summary.removed, summary.renamed) == (0, 1, 3 * is_numbered)
    assert [values for _, values in contents(corpus.out)] == [values for _, values in before[1:]]
    assert list(melmill.open(corpus.out))[0] == ("cut1-0" if is_numbered else "cut1")
    assert is_numbered or set(shards(corpus.out)) < files
    result = json.loads(cli("verify", corpus.out, "--sources", "--json")[1])
    assert (result["ok"], result["recomputed"]) == (True, 3)


@pytest.mark.parametrize("choice", ["mix", 0, "split"])
def test_channels_after_trimming(corpus, choice):
    cut = corpus.add("call", 3, channels=2, channel=[0, 1])
    (first,) = cut["supervisions"]
    cut["supervisions"] = [first | {"id": f"s{n}", "start": n, "duration": 1, "channel": n} for n in (0, 1)]
    summary = corpus.run(trim_to_supervisions=True, channels=choice, encoding="float32")
    assert summary.filters == ({"channels": 1} if choice == 0 else {})
    for number, ours in enumerate(melmill.open(corpus.out).cuts()):
        both = as_lhotse(cut).load_audio()[:, 16000 * number : 16000 * (number + 1)]
        expected = both.sum(axis=0) if choice == "mix" else both[number]
        np.testing.assert_allclose(ours.load_audio()[0], expected, atol=1e-6)
        assert_like_lhotse(ours.load_features(), ours)
        assert [supervision.id for supervision in ours.supervisions] == [f"s{number}"]


def test_a_field_of_a_cut_that_starts_between_two_samples(corpus):
    corpus.add("a", 8, start=5.003, duration=2.5)
    corpus.run(features="hifigan")
    run(corpus.out / "cuts.jsonl.gz", second := corpus.folder / "second", features="whisper", field="mel")
    (cut,) = melmill.open(second).cuts()
    assert (cut.truncate(duration=2).load_mel() == cut.load_mel()[:200]).all()
    batch, _ = PaddedFeatures(second, pad_to=300)(lhotse.CutSet([cut]))
    assert batch[0, -1].tolist() == pytest.approx([np.log(1e-5)] * 80)
