"""The steps that make a training set of a corpus."""

import csv
import os
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
import soxr

import melmill
from melmill.engine import partitions
from tests.material import shared
from tests.pipeline.containers import emilia_samples, encoded, hub_rows, write_parquet, write_shard
from tests.pipeline.support import FIXED_FOLDER, FIXTURES, Corpus, published, rejects, run, shard_ids

pytestmark = pytest.mark.usefixtures("inline")


def filtered(out):
    return {
        row["id"]: (row["step"], row["message"])
        for row in pq.read_table(out / "filtered.parquet").to_pylist()
    }


@pytest.fixture
def partitioned(monkeypatch):
    monkeypatch.setattr(partitions, "LARGEST_PARTITION_ROWS", 4)
    monkeypatch.setattr("melmill.scan.first_pass.CHUNK_BYTES", 1500)


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        ("language == en", "a"),
        ("language!=en", "b"),
        ("language in [en, 'de']", "ab"),
        ("speaker = 7", "b"),
        ("speaker not in 7, 8", "ac"),
        ("dnsmos >= 3 and dnsmos<3.5", "a"),
        ("scores.snr > 1e1", "b"),
        ('text contains "and, of"', "b"),
        ("text not matches '^[a-z ]+$'", "bc"),
        ("chars_per_second > 10", "b"),
        (["duration >= 1", "words = 1"], "c"),
    ],
)
def test_a_filter(corpus, condition, kept):
    a, b, c = (corpus.add(name) for name in "abc")
    a["supervisions"][0] |= {"language": "en", "speaker": "007", "text": "a few", "custom": {"dnsmos": 3}}
    b["supervisions"][0] |= {"language": "de", "speaker": "7", "text": "This and, of course, that"}
    b["custom"] = {"dnsmos": "3.5", "scores": {"snr": 20}}
    c["supervisions"][0]["text"] = "Yes"
    summary = corpus.run(filter=condition)
    assert "".join(melmill.open(corpus.out)) == kept
    assert (summary.filters, set(filtered(corpus.out))) == ({"filter": 3 - len(kept)}, set("abc") - set(kept))


@pytest.mark.parametrize(
    "options",
    [
        {"filter": "__import__('os').system('true')"},
        {"filter": "dnsmos > high"},
        {"filter": "a > 1 or b > 2"},
        {"filter": "text matches '('"},
        {"filter_audio": "loudness > 3"},
        {"text_replace": "a"},
        {"text_replace": r"a=>\2"},
        {"drop_overlap": "nowhere"},
    ],
)
def test_a_step_that_makes_no_sense_is_refused(corpus, options):
    with pytest.raises(melmill.Refused, match=next(iter(options)).removesuffix("_replace")):
        corpus.fill(1).run(**options)


def test_text_is_changed_and_its_original_kept(corpus, cli):
    corpus.add("a")["supervisions"][0]["text"] = original = "Ｔhe ﬁrst, <noise> café"
    corpus.run()
    flags = (
        "--text-unicode",
        "NFKC",
        "--text-case",
        "upper",
        "--text-replace",
        r"<\w+> =>",
        "--text-replace",
        r"(\w+),=>\1!",
    )
    assert (
        "1 reused" in cli("run", corpus.manifest, "-o", corpus.out, *flags, "--filter", "text contains É")[1]
    )
    run(corpus.out / "cuts.jsonl.gz", again := corpus.folder / "again", text_case="lower")
    for out, text in (corpus.out, "THE FIRST! CAFÉ"), (again, "the first! café"):
        (said,) = published(out)[0]["supervisions"]
        assert (said["text"], said["custom"]) == (text, {"original_text": original})


@pytest.fixture
def flawed(corpus):
    """Speech, and the same with each ordinary flaw."""
    noise = np.random.default_rng(0).normal
    for number, name in enumerate(["librispeech-1088-134315-0000.wav", "librispeech-2412-153948-0001.flac"]):
        speech = soundfile.read(shared(f"speech/{name}"), frames=96000)[0]
        speech *= 0.5 / np.abs(speech).max()
        corpus.add(f"clean{number}", samples=speech)
        corpus.add(f"clipped{number}", samples=np.clip(6 * speech, -0.97, 0.97))
        corpus.add(f"silent{number}", samples=np.append(speech[8000:24000], noise(0.002, 3e-4, 160000)))
        corpus.add(
            f"telephone{number}", samples=soxr.resample(soxr.resample(speech, 16000, 8000), 8000, 16000)
        )
    return corpus


@pytest.mark.parametrize("features", ["fbank", "mfcc"])
def test_a_new_threshold_computes_nothing(flawed, cli, features):
    flawed.run(features=features, filter_audio="clipping >= 0.001 and level < 1")
    for condition, flaw in (
        ("clipping < 0.001", "clipped"),
        ("silence < 0.8", "silent"),
        ("bandwidth > 5000", "telephone"),
    ):
        summary = flawed.run(features=features, filter_audio=condition)
        assert (summary.computed, summary.reused, summary.filters) == (0, 6, {"filter_audio": 2})
        assert list(filtered(flawed.out)) == [f"{flaw}0", f"{flaw}1"]
        assert cli("compact", flawed.out)[0] == 0
        assert shard_ids(flawed.out) == sorted(melmill.open(flawed.out))
    level = 10 * np.log10(np.mean(soundfile.read(flawed.audio / "clean0.flac")[0] ** 2))
    flawed.run(features=features, filter_audio=f"level > {level - 0.01} and level < {level + 0.01}")
    assert "clean0" in melmill.open(flawed.out) and len(melmill.open(flawed.out)) <= 2


def test_the_report_links_every_suspicious_cut(flawed, cli):
    for number in range(6):
        flawed.add(f"=quiet{number}", samples=np.zeros(8000))
    flawed.run()
    cli("report", flawed.out, "-o", flawed.folder / "a b.html")
    assert 'href="./a%20b-suspicious.csv"' in (flawed.folder / "a b.html").read_text()
    rows = csv.DictReader((flawed.folder / "a b-suspicious.csv").read_text("utf-8-sig").splitlines())
    expected = {f"'=quiet{number}": "silent" for number in range(6)}
    for name, kind in ("silent", "silent"), ("clipped", "clipped"), ("telephone", "band-limited"):
        expected |= {f"{name}0": kind, f"{name}1": kind}
    assert {row["id"]: row["kind"] for row in rows} == expected


def test_duplicates_and_a_test_set_that_leaks(corpus, partitioned):
    corpus.fill(9)
    samples = [soundfile.read(corpus.audio / f"cut{number}.flac")[0] for number in range(9)]
    corpus.add("copy", suffix="wav", samples=samples[2])
    soundfile.write(corpus.audio / "copy.wav", samples[2], 16000, "FLOAT")
    corpus.add("nearly", samples=np.append(samples[2][:-1], 0.25))
    test = Corpus(corpus.folder / "test")
    test.add("leak", samples=samples[7])
    test.run(features="whisper")
    summary = corpus.run(drop_duplicates=True, drop_overlap=test.out, shuffle=5)
    assert (summary.cuts, summary.filters) == (9, {"drop_duplicates": 1, "drop_overlap": 1})
    assert filtered(corpus.out) == {
        "copy": ("drop_duplicates", "it has the same audio as cut2"),
        "cut7": ("drop_overlap", f"{test.out} has the same audio, as leak"),
    }
    test.run(features="vocos", replace=True)
    assert corpus.run(drop_overlap=test.out).filters == {"drop_overlap": 1}
    shutil.rmtree(test.audio)
    assert corpus.run(drop_overlap=test.out).filters == {"drop_overlap": 1}
    with pytest.raises(melmill.Refused, match="must read the audio of 1 cut of .*leak"):
        corpus.run(drop_overlap=test.out, output=corpus.folder / "other")


def test_drop_overlap_reads_the_other_dataset_in_parts(corpus, partitioned, monkeypatch):
    monkeypatch.setattr("melmill.inputs.published.CHUNK_BYTES", 100)
    test = Corpus(corpus.folder / "test")
    test.fill(2, seconds=0.5).add("long", 30)
    test.add("last")
    options = {"set": {"frame_opts.frame_shift_ms": 0.25, "mel_opts.num_bins": 4}}  # The long cut has 4 rows.
    test.run(**options)
    corpus.seed = 100
    corpus.fill(3).cuts.extend(test.cuts[2:])
    corpus.run(drop_overlap=test.out, **options)
    assert list(filtered(corpus.out)) == ["long", "last"]


def test_rejects_leave_the_driver_as_they_come(corpus, partitioned, monkeypatch):
    monkeypatch.setattr("melmill.compute.failures.MOST_IN_THE_DRIVER", 2)
    bad = [cut["id"] for cut in corpus.fill(11).cuts[::2]]
    for cut_id in bad:
        (corpus.audio / f"{cut_id}.flac").write_bytes(b"no audio")
    assert corpus.run().rejects == {"undecodable": 6}
    assert list(rejects(corpus.out)) == bad


def test_rows_of_the_first_release_are_measured_before_they_are_judged(tmp_path, monkeypatch, request, cli):
    folder = shutil.copytree(FIXTURES / "format-1/faults", tmp_path / "faults")
    shutil.copy(folder / "audio/sound.mp3", folder / "twin.mp3")
    os.utime(folder / "audio/sound.mp3", (1, 1))
    monkeypatch.chdir(folder)
    options = {"set": {"mel_opts.num_bins": 10}, "drop_duplicates": True, "filter_audio": "silence < 0.5"}
    with pytest.raises(melmill.Refused, match="filter out every cut .drop_overlap"):
        run(folder / "twin.mp3", "other", drop_overlap="dataset")
    summary = run(
        [FIXED_FOLDER / "audio", FIXED_FOLDER / "twin.mp3"], out := FIXED_FOLDER / "dataset", **options
    )
    assert (summary.reused, list(filtered(out)), list(summary.warnings.values())) == (1, ["twin"], [])
    assert len({tuple(pq.read_schema(path).names) for path in out.glob("shards/*")}) == 1


def test_a_shuffle_follows_its_seed_and_not_the_partitions(corpus, monkeypatch, request):
    def order(seed):
        corpus.run(shuffle=seed)
        return list(melmill.open(corpus.out))

    monkeypatch.setattr("melmill.extractors.front_ends.base.ROW_FRAMES", 20)
    names = [cut["id"] for cut in corpus.fill(30, seconds=0.1).cuts]
    first = order(1)
    assert sorted(first) == sorted(names) and names != first != order(2)
    assert abs(np.corrcoef([names.index(name) for name in first], range(30))[0, 1]) < 0.5
    request.getfixturevalue("partitioned")
    corpus.add("new")
    assert [name for name in order(1) if name != "new"] == first
    corpus.cuts.sort(key=lambda cut: list(melmill.open(corpus.out)).index(cut["id"]))
    corpus.check()


def test_the_emilia_recipe(tmp_path):
    samples = emilia_samples([0, 2, 3, 4], kind="MP3", seconds=3.0, rate=24000)
    samples[1]["json"]["text"] = samples[3]["json"]["text"] = " Ａ longer line, as people say them "
    write_shard(tmp_path / "EN/EN-B0.tar", [*samples, samples[3] | {"__key__": "twin"}])
    summary = run(tmp_path / "EN", tmp_path / "out", config="emilia")
    assert summary.filters == {"filter": 2, "drop_duplicates": 1}
    for cut in melmill.open(tmp_path / "out").cuts():
        assert (cut.supervisions[0].text, cut.load_features().shape[1]) == (
            "A longer line, as people say them",
            100,
        )


def test_the_libritts_recipe(tmp_path):
    for split, seconds in ("train.clean.100", [0.5, 1.5]), ("test.clean", [2]):
        audio = [{"bytes": encoded(0, "WAV", length, 24000), "path": "x.wav"} for length in seconds]
        texts = {"text_normalized": "Mister", "text_original": "Mr.", "speaker_id": "19"}
        rows = [{"audio": one, "id": f"{split}_{n}", **texts} for n, one in enumerate(audio)]
        write_parquet(tmp_path / f"libritts/data/{split}/{split}-00000-of-00001.parquet", rows)
    run(tmp_path / "libritts", tmp_path / "out", config="libritts", split="train.clean.100")
    (cut,) = melmill.open(tmp_path / "out").cuts()
    assert (cut.id, cut.supervisions[0].text, cut.text_original) == ("train.clean.100_1", "Mister", "Mr.")
    assert (cut.load_audio().shape, cut.num_features) == ((1, 36000), 100)


def test_the_hugging_face_recipe(tmp_path):
    write_parquet(
        tmp_path / "set/train/0000.parquet", [*hub_rows(range(8)), hub_rows([8])[0] | {"sentence": ""}]
    )
    write_parquet(tmp_path / "set/test/0000.parquet", hub_rows([3, 9]))
    run(tmp_path / "set", tmp_path / "test", config="hf-asr", split="test")
    summary = run(
        tmp_path / "set", tmp_path / "train", config="hf-asr", split="train", drop_overlap=tmp_path / "test"
    )
    assert summary.filters == {"filter": 1, "drop_overlap": 1}
    assert list(melmill.open(tmp_path / "train")) != sorted(melmill.open(tmp_path / "train"))
