import sys

import kaldiio
import numpy as np
import pytest

import melmill
from tests.pipeline.support import call

STOCK_LHOTSE = """
import sys
sys.modules["melmill"] = sys.modules["melmill_kernels"] = None
import numpy
from lhotse import CutSet
folder, out = sys.argv[1:]
lilcom, shar = CutSet.from_file(f"{folder}/lilcom/cuts.jsonl.gz"), CutSet.from_shar(in_dir=f"{folder}/shar")
for kind, cuts in ("lilcom", lilcom), ("shar", shar):
    numpy.savez(f"{out}/{kind}.npz", **{cut.supervisions[0].text: cut.load_features() for cut in cuts})
"""


def test_exports_in_parallel_are_read_without_melmill(corpus, cluster, cli, monkeypatch):
    monkeypatch.setattr("melmill.commands.export.PART_CUTS", 2)
    monkeypatch.setattr("melmill.executors.choice.DRIVER_SECONDS", 0)
    corpus.fill(5).cuts.reverse()
    corpus.run()
    dataset, folder = melmill.open(corpus.out), corpus.folder / "ex ports"
    for kind in "lilcom", "shar", "kaldi":
        assert cli("export", corpus.out, "--to", kind, "-o", folder / kind)[:2] == (
            0,
            f"Exported 5 cuts as {kind} to {folder / kind}.\n",
        )
    expected = dict(dataset)
    corpus.out.rename(corpus.folder / "away")
    result = call(sys.executable, "-c", STOCK_LHOTSE, folder, corpus.folder)
    assert result.returncode == 0, result.stderr
    for kind, error in ("lilcom", 1 / 256 + 1e-5), ("shar", 0):
        loaded = np.load(corpus.folder / f"{kind}.npz")
        assert list(loaded) == [f"WORDS OF {cut_id}" for cut_id in expected]
        for cut_id, features in expected.items():
            np.testing.assert_allclose(loaded[f"WORDS OF {cut_id}"], features, rtol=0, atol=error)
    by_scp = kaldiio.load_scp(str(folder / "kaldi" / "feats.scp"))
    by_ark = dict(pair for ark in (folder / "kaldi").glob("*.ark") for pair in kaldiio.load_ark(str(ark)))
    assert list(by_scp) == sorted(expected) == sorted(by_ark)
    assert all(
        np.array_equal(by[key], features) for key, features in expected.items() for by in (by_scp, by_ark)
    )
    assert (folder / "kaldi" / "text").read_text().startswith("cut0 WORDS OF cut0\n")


@pytest.mark.parametrize(("target", "words"), [("audio", "is in use"), ("new", "cannot hold spaces")])
def test_refusals(corpus, inline, cli, target, words):
    corpus.add("two words")
    corpus.run()
    status, _, err = cli("export", corpus.out, "--to", "kaldi", "-o", corpus.folder / target)
    assert (status, words in err, (corpus.folder / "new").exists()) == (2, True, False)
