import sys

import kaldiio
import numpy as np
import pytest
import soundfile
from lhotse import CutSet

import melmill
from tests.material import babble
from tests.pipeline.inputs.test_containers import write_tar
from tests.pipeline.support import as_lhotse, call, make_cut, run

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


@pytest.mark.slow
def test_exports_in_parallel_are_read_without_melmill(corpus, cluster, cli, monkeypatch):
    monkeypatch.setattr("melmill.maintain.export.CHUNK_CUTS", 2)
    monkeypatch.setattr("melmill.engine.choice.DRIVER_SECONDS", 0)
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


@pytest.mark.parametrize("cut_id", ["./clips/a", "http://host/a", "../../y", "/a"])
def test_an_id_that_cannot_name_a_member_of_shar(corpus, inline, cli, cut_id):
    corpus.add("a")["id"] = cut_id
    corpus.run()
    status, _, err = cli("export", corpus.out, "--to", "shar", "-o", corpus.folder / "shar")
    assert (status, cut_id in err, (corpus.folder / "shar").exists()) == (2, True, False)


def test_a_lone_surrogate_in_a_transcript(corpus, inline, cli):
    corpus.add("a")["supervisions"][0]["text"] = "half \ud83d"
    corpus.run()
    found = [
        cli("export", corpus.out, "--to", to, "-o", corpus.folder / to) for to in ("lilcom", "kaldi", "shar")
    ]
    assert ([status for status, _, _ in found], "cut 'a': its text holds" in found[2][2]) == ([0, 0, 2], True)


@pytest.mark.parametrize(
    ("speakers", "keys"),
    [
        ({"a1": ["a"], "b1": ["b"]}, {"a1": "a", "b1": "b"}),
        ({"19_1": ["19"], "198_1": ["198"]}, {"19-19_1": "19", "198-198_1": "198"}),
        ({"z": ["a"], "1": ["a-b"]}, {"a+z": "a", "a-b+1": "a-b"}),
        ({"0": ["s 1"], "1": ["s1", "s2"], "2": ["s 1"]}, {"1": "1", "s_1-0": "s_1", "s_1-2": "s_1"}),
    ],
)
def test_kaldi_s_lists_are_sorted_by_key_and_by_speaker(corpus, inline, cli, speakers, keys):
    for cut_id, names in speakers.items():
        (said,) = corpus.add(cut_id)["supervisions"]
        corpus.cuts[-1]["supervisions"] = [said | {"speaker": one, "text": "<s> a\ab #0"} for one in names]
    corpus.run()
    cli("export", corpus.out, "--to", "kaldi", "-o", folder := corpus.folder / "kaldi")
    listed = (folder / "utt2spk").read_text()
    assert dict(map(str.split, listed.splitlines())) == keys
    for column in "-k1", "-k2":
        assert call("env", "LC_ALL=C", "sort", column, folder / "utt2spk").stdout == listed
    by_speaker = [line.split() for line in (folder / "spk2utt").read_text().splitlines()]
    assert "".join(f"{key} {speaker}\n" for speaker, *own in by_speaker for key in own) == listed
    assert {key for key, _ in kaldiio.load_ark(str(folder / "feats-000000.ark"))} == keys.keys()
    assert set((folder / "text").read_text().split()) == {*keys, "a", "b", "#", "0"}


@pytest.mark.parametrize("fields", [{}, {"audio": {"type": "waveform", "encoding": "float32"}}])
def test_kaldi_s_wav_files_are_pcm(corpus, inline, cli, fields):
    samples = 4 * babble(16000)
    corpus.cuts.append(make_cut("a", corpus.write("a.wav", samples=samples, subtype="FLOAT"), 1.0))
    corpus.run(fields=fields)
    flags = [] if fields else ["--audio", "wav"]
    assert cli("export", corpus.out, "--to", "kaldi", "-o", corpus.folder / "kaldi", *flags)[0] == 0
    path = (corpus.folder / "kaldi/wav.scp").read_text().split()[1]
    assert soundfile.info(path).subtype == "PCM_16"
    np.testing.assert_allclose(soundfile.read(path)[0], samples / np.abs(samples).max(), atol=1e-4)


@pytest.mark.parametrize("to", ["lilcom", "shar"])
def test_links_become_files_that_plain_lhotse_loads(corpus, inline, cli, to):
    cut = as_lhotse(corpus.add("a")).attach_tensor("vector", np.arange(3.0))
    mix = cut.mix(as_lhotse(corpus.add("b")), snr=5).with_id("mix")
    write_tar(tar := corpus.folder / "x.tar", {"in-tar.flac": (corpus.audio / "a.flac").read_bytes()})
    run([*run_and_open(tar, corpus.folder / "tar"), cut, mix], corpus.out)
    assert cli("export", corpus.out, "--to", to, "-o", folder := corpus.folder / to)[0] == 0
    cuts = list(load_export(folder, to))
    assert "melmill" not in str([one.drop_features() for one in cuts]).replace(str(corpus.folder), "")
    for exported, expected in zip(cuts, (cut, cut, mix), strict=True):
        np.testing.assert_allclose(exported.load_audio(), expected.load_audio(), atol=1e-6)
    assert cuts[1].load_vector().tolist() == [0, 1, 2]
    tar.unlink()
    assert "left out for 1 cut" in cli("export", corpus.out, "--to", to, "-o", corpus.folder / "again")[1]


def run_and_open(inputs, out, **options):
    run(inputs, out, **options)
    return list(melmill.open(out).cuts())


def load_export(folder, to):
    return CutSet.from_shar(in_dir=folder) if to == "shar" else CutSet.from_file(folder / "cuts.jsonl.gz")


@pytest.mark.parametrize("to", ["lilcom", "shar"])
def test_crops_of_a_field_and_a_vocoder_s_own_frames(corpus, inline, cli, to):
    corpus.add("a", (131 * 256 + 10) / 24000, rate=24000)
    corpus.run(features="vocos")
    (ours,) = run_and_open(
        corpus.out / "cuts.jsonl.gz", second := corpus.folder / "second", features="vocos", field="mel"
    )
    assert cli("export", second, "--to", to, "-o", corpus.folder / to)[0] == 0
    (exported,) = load_export(corpus.folder / to, to)
    # Lhotse would load 131 of the 132 frames, so the frame shift is lower by half a frame over the cut.
    assert 256 / 24000 * (1 - 0.5 / 131) < exported.mel.frame_shift < 256 / 24000
    whole = ours.mel.load()
    for offset in np.arange(0, 0.8, 0.013).round(3).tolist():
        crop = exported.truncate(offset=offset, duration=0.5).load_mel()
        first = round(offset / exported.mel.frame_shift)
        assert abs(first - offset * 24000 / 256) < 1
        np.testing.assert_allclose(crop, whole[first : first + 47], atol=1 / 256)
    for values in exported.load_mel(), exported.load_own_frames():
        np.testing.assert_allclose(values, melmill.open(corpus.out)["a"], atol=1 / 256)


def test_shar_gives_no_audio_from_the_wrong_place(corpus, inline, cli):
    corpus.add("a", 3, start=1.0), corpus.add("b")
    corpus.run()
    assert "left out for 1 cut" in cli("export", corpus.out, "--to", "shar", "-o", corpus.folder / "shar")[1]
    cuts = list(load_export(corpus.folder / "shar", "shar"))
    assert [cut.has_recording for cut in cuts] == [False, True]
    assert all((cut.load_features() == melmill.open(corpus.out)[cut.id]).all() for cut in cuts)
