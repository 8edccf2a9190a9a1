import codecs
import gzip
import json
import os

import lhotse
import numpy as np
import pytest
import yaml
from lhotse import CutSet

import melmill
import melmill.lhotse
from melmill.inputs import lines
from tests.pipeline.support import (
    as_lhotse,
    assert_like_lhotse,
    contents,
    piped,
    published,
    rejects,
    run,
    save,
    source_of,
)

pytestmark = pytest.mark.usefixtures("inline")
HABITS = {
    "bom": lambda text: codecs.BOM_UTF8 + text,
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "blank lines": lambda text: b"\n \n" + text.replace(b"\n", b"\n\n"),
    "no final newline": bytes.rstrip,
}


@pytest.mark.parametrize(
    "name", ["a.jsonl", "b.JSONL.GZ", "c [1] 音.json", "d.json.gz", "e.yaml", "f.yml.gz"]
)
def test_manifests_as_people_save_them(corpus, name):
    corpus.add("话 one")
    corpus.fill(2).run()
    expected = published(corpus.out)
    text = corpus.manifest.read_bytes()
    if "jsonl" not in name.lower():
        text = (
            json.dumps(corpus.cuts, indent=1) if "json" in name else yaml.safe_dump(corpus.cuts, width=999)
        ).encode()
    for habit in HABITS.values():
        (path := corpus.folder / name).write_bytes(
            gzip.compress(habit(text)) if name[-1] in "zZ" else habit(text)
        )
        assert run(path, corpus.out).reused == 3
        assert published(corpus.out) == expected


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda cut: json.dumps(cut)[:-9], "not valid JSON"),
        (
            lambda cut: json.dumps({key: cut[key] for key in cut if key != "duration"}),
            "'duration' is missing",
        ),
        (lambda cut: json.dumps(cut | {"start": "1.5"}), "start must be a number"),
        (lambda cut: json.dumps(cut | {"duration": float("nan")}), "duration must be a number"),
        (lambda cut: json.dumps(cut | {"channel": "0"}), "channel must be"),
        (lambda cut: json.dumps(cut | {"id": None}), "id must be text"),
        (lambda cut: json.dumps(cut | {"id": "\ud800"}), "not UTF-8"),
        (lambda cut: json.dumps(cut | {"type": "Slice"}), "found Slice"),
        (lambda cut: json.dumps(cut | {"supervisions": [1]}), "supervisions must be"),
        (lambda cut: json.dumps(cut | {"recording": {"id": "x"}}), "'sampling_rate' is missing"),
        (lambda cut: json.dumps(cut | {"recording": 5}), "wrong form"),
        (lambda cut: json.dumps(piped(cut, "true")), "--allow-commands"),
        (lambda cut: "[1, 2]", "expected a cut"),
        (lambda cut: "[" * 100_000, "nested too deeply"),
    ],
)
def test_a_broken_line_is_named(corpus, monkeypatch, change, words):
    monkeypatch.setattr("melmill.scan.first_pass.CHUNK_BYTES", 700)
    texts = [json.dumps(cut) for cut in corpus.fill(6).cuts]
    corpus.manifest.write_text("\n".join([*texts[:4], "", change(corpus.cuts[4]), texts[5]]))
    with pytest.raises(melmill.Refused, match=r"cuts.jsonl, line 6: ") as caught:
        run(corpus.manifest, corpus.out)
    assert words in str(caught.value)
    assert not corpus.out.exists()


@pytest.mark.parametrize(
    ("name", "spoil", "words"),
    [
        ("a.jsonl.gz", lambda text: gzip.compress(text)[:-20], "cut off"),
        ("a.jsonl.gz", lambda text: text, "Not a gzipped file"),
        ("a.jsonl", gzip.compress, "must end in .gz"),
        ("a.jsonl", lambda text: text.decode().encode("utf-16"), "not UTF-8"),
        ("a.json", lambda text: b"[" + text + b"]", "line 2: not valid JSON"),
        ("a.jsonl", lambda text: b"[\n" + text + b"]", "must be named .json"),
        ("a.jsonl", lambda text: text.replace(b"\n", b"\r"), "not CR alone"),
        ("a.csv", lambda text: text, "ends in .jsonl"),
        ("a.jsonl", lambda text: b" " * (6 << 20), "line 1: longer than 1 MB"),
    ],
)
def test_a_broken_file_is_named(corpus, monkeypatch, name, spoil, words):
    monkeypatch.setattr(lines, "MAX_LINE_MB", 1)
    (path := corpus.folder / name).write_bytes(spoil(corpus.fill(2).save().read_bytes()))
    with pytest.raises(melmill.Refused, match=f"{name}.*{words}"):
        run(path, corpus.out)


def test_patterns_and_several_manifests(corpus):
    corpus.fill(3)
    paths = [save(corpus.folder / f"part{n}.jsonl.gz", [cut]) for n, cut in enumerate(corpus.cuts)]
    run([paths[0], corpus.folder / "part*.jsonl.gz"], corpus.out)
    corpus.check()
    with pytest.raises(melmill.Refused, match="nothing matches"):
        run(corpus.folder / "other*.jsonl", corpus.out)


def test_odd_values_survive_an_edit_of_the_cut(corpus):
    custom = {"huge": 10**40, "nan": float("inf"), "deep": [[{"features": {"type": "x"}}]], "lone": "\ud800"}
    corpus.add("same")["custom"] = corpus.add("resampled", rate=8000)["custom"] = custom
    corpus.run()
    assert [cut["custom"] for cut in published(corpus.out)] == [custom, custom]


def test_recordings_with_and_without_supervisions(corpus):
    corpus.fill(3)
    supervisions = [s for cut in corpus.cuts[:0:-1] for s in cut["supervisions"]]
    pair = [
        save(corpus.folder / "s.jsonl", supervisions),
        save(corpus.folder / "r.jsonl", [c["recording"] for c in corpus.cuts]),
    ]
    expected = CutSet.from_manifests(*map(lhotse.load_manifest, pair[::-1]))
    run(pair, corpus.out)
    assert [cut.drop_features() for cut in CutSet.from_file(corpus.out / "cuts.jsonl.gz")] == list(expected)
    assert run(pair[1], corpus.out).reused == 3
    with pytest.raises(melmill.Refused, match="name the manifest of their recordings"):
        run(pair[0], corpus.out)
    save(pair[0], [*supervisions, supervisions[0] | {"id": "orphan", "recording_id": "gone"}])
    run(pair, corpus.out)
    assert rejects(corpus.out) == {"orphan": "no_audio"}


def test_a_folder_of_audio(corpus, monkeypatch):
    (corpus.audio / "deep er").mkdir()
    paths = {"a": corpus.write("a.WAV"), "deep er/b": corpus.write("deep er/b.flac", 2, 22050)}
    for name in "._a.wav", "notes.txt", "broken.mp3":
        (corpus.audio / name).write_text("not audio")
    (corpus.audio / "loop").symlink_to(corpus.audio)
    run(corpus.audio, corpus.out)
    assert rejects(corpus.out) == {"broken": "undecodable"}
    assert list(dataset := melmill.open(corpus.out)) == list(paths)
    for name, path in paths.items():
        assert_like_lhotse(dataset[name], lhotse.Recording.from_file(path).to_cut(), 1 / 32)
    monkeypatch.setattr("melmill.audio.length.measure_source", None)
    assert run(corpus.audio, corpus.out).reused == 2


def test_a_file_name_that_is_not_utf8(corpus):
    corpus.write("a.flac").rename(corpus.audio / os.fsdecode(b"caf\xe9.flac"))
    corpus.write("b.wav").rename(corpus.audio / os.fsdecode(b"th\xe9.wav"))
    assert run(corpus.audio, corpus.out).computed == 2


def test_a_kaldi_folder(corpus):
    first, second = corpus.write("one two.wav", 3.0004), corpus.write("b.flac", 2)
    (data := corpus.folder / "data").mkdir()
    files = {
        "wav.scp": f"r1 {first}\nr2 cat {second} |\n",
        "segments": "u1 r1 0.25 1.7\nu2 r1 1.5 -1\nu3 r2 0 2\n",
        "text": "u1 HELLO THERE\nu2 你好\nu3\n",
        "utt2spk": "u1 s1\nu2 s1\nu3 s2\n",
        "spk2gender": "s1 f\ns2 m\n",
        "reco2dur": "r1 3.0\nr2 2.0\n",
    }
    for name, text in files.items():
        (data / name).write_text(text)
    recordings, supervisions, _ = lhotse.load_kaldi_data_dir(data, 16000)
    expected = list(
        CutSet.from_manifests(recordings, supervisions).trim_to_supervisions(keep_overlapping=False)
    )
    for name, text in files.items():
        (data / name).write_bytes(HABITS["bom"](HABITS["crlf"](text.encode())))
    with pytest.raises(melmill.Refused, match="wav.scp, line 2.*--allow-commands"):
        run(data, corpus.out)
    run(data, corpus.out, allow_commands=True)
    for ours, cut in zip(CutSet.from_file(corpus.out / "cuts.jsonl.gz"), expected, strict=True):
        assert ours.supervisions == cut.supervisions
        assert_like_lhotse(ours.load_features(), cut, 1 / 32)
    (data / "segments").write_text("u1 r1 0.25 1.7\nu2 r1 1,5 2\n")
    with pytest.raises(melmill.Refused, match="segments, line 2"):
        run(data, corpus.out, allow_commands=True)


@pytest.mark.filterwarnings("ignore")
def test_shar_with_spans_rates_and_custom_fields(corpus):
    corpus.add("part", 3, start=1.0, duration=1.5)
    corpus.add("slow", rate=8000)
    cuts = CutSet([as_lhotse(cut | {"custom": {"score": n}}) for n, cut in enumerate(corpus.cuts)])
    (shar := corpus.folder / "shar").mkdir()
    cuts.to_shar(shar, {"recording": "wav", "score": "jsonl"}, shard_size=1)
    run(shar, corpus.out)
    for ours, cut in zip(
        CutSet.from_file(corpus.out / "cuts.jsonl.gz"), CutSet.from_shar(in_dir=shar), strict=True
    ):
        assert (ours.id, ours.score) == (cut.id, cut.score)
        assert_like_lhotse(ours.load_features(), cut, 1 / 32)
    run(shar / "cuts.000000.jsonl.gz", corpus.folder / "other")
    assert rejects(corpus.folder / "other") == {"part": "no_audio"}


def test_relative_paths_start_where_the_command_runs_or_at_the_root(corpus, monkeypatch):
    corpus.fill(2).run()
    before = contents(corpus.out)
    for cut in corpus.cuts:
        source_of(cut)["source"] = f"./{cut['id']}.flac"
    monkeypatch.chdir(corpus.audio)
    assert corpus.run().reused == 2
    assert source_of(published(corpus.out)[0])["source"] == "./cut0.flac"
    monkeypatch.chdir("/")
    assert corpus.run(audio_root=corpus.audio).reused == 2
    assert os.path.samefile(source_of(published(corpus.out)[0])["source"], corpus.audio / "cut0.flac")
    assert contents(corpus.out) == before


@pytest.mark.parametrize("choice", ["mix", "split", 1])
def test_channels(corpus, choice):
    whole = as_lhotse(corpus.add("two", 2, "wav", 8000, channels=2, channel=[0, 1], start=0.5))
    corpus.run(channels=choice)
    singles = whole.to_mono()
    expected = {
        "mix": [whole.resample(16000).to_mono(mono_downmix=True)],
        "split": singles,
        1: [singles[1].with_id("two")],
    }[choice]
    cuts = CutSet.from_file(corpus.out / "cuts.jsonl.gz").to_eager()
    lhotse.validate(cuts, read_data=True)
    assert [cut.id for cut in cuts] == [cut.id for cut in expected]
    if choice == "mix":  # Lhotse rounds its mix to 16 bits, so take the sum before that
        expected = lhotse.Fbank().extract(whole.resample(16000).load_audio().sum(axis=0), 16000)
        heard = expected > expected.max() - 10
        assert np.abs(cuts[0].load_features() - expected)[heard].max() < 5e-3 + 1 / 64
    else:
        for ours, cut in zip(cuts, expected):
            assert_like_lhotse(ours.load_features(), cut, 1 / 32)


def test_a_track_without_audio_and_a_mono_cut_of_two_channels(corpus):
    mixed = as_lhotse(corpus.add("a")).mix(as_lhotse(corpus.add("b"))).with_id("mixed").to_dict()
    del mixed["tracks"][1]["cut"]["recording"]
    corpus.add("two", channels=2, channel=[0, 1])["type"] = "MonoCut"
    corpus.cuts.append(mixed)
    corpus.run()
    assert rejects(corpus.out) == {"two": "multi_channel", "mixed": "no_audio"}


def test_a_channel_that_is_not_there(corpus):
    corpus.add("two", channels=2, channel=[0, 1])
    corpus.add("absent", channel=3)
    source_of(corpus.add("liar", channels=2))["channels"] = [0]
    corpus.run(channels=5)
    assert rejects(corpus.out) == dict.fromkeys(["two", "absent", "liar"], "wrong_channel")
