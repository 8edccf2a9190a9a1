"""An export holds nothing that a step has removed, and with its audio no path of the user's machine."""

import gzip
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
from lhotse import CutSet

import melmill
from melmill.maintain.export import FORMATS
from tests.pipeline import release_3
from tests.pipeline.inputs.test_containers import write_tar
from tests.pipeline.support import as_lhotse, published, run, save

pytestmark = pytest.mark.usefixtures("inline")


def everything_in(folder):
    def content(path):
        if path.suffix == ".parquet":
            return str(pq.read_table(path).to_pylist())
        data = path.read_bytes()
        return (gzip.decompress(data) if path.suffix == ".gz" else data).decode(errors="replace")

    return "".join(content(path) for path in sorted(folder.rglob("*")) if path.is_file())


@pytest.fixture
def export(cli, tmp_path_factory):
    def call(dataset, to, *flags):
        folder = tmp_path_factory.mktemp("export")
        status, _, errors = cli("export", dataset, "--to", to, "-o", folder, *flags)
        assert status == 0, errors
        return folder

    return call


def lines_of(folder):
    return [json.loads(line) for line in (folder / "manifest.json").read_text().splitlines()]


def timed(*words, first=0.0):
    return {"word": [[word, first + number / 5, 0.1] for number, word in enumerate(words)]}


@pytest.mark.parametrize("to", FORMATS)
def test_no_replaced_text_and_no_value_of_a_condition(corpus, export, to):
    told, heard, withdrawn = corpus.fill(3).cuts
    alignment = timed("Call", "555", "0142", "now") | {"phone": [["FAYV", 0.2, 0.1]]}
    told["supervisions"][0] |= {"text": "Call 555-0142 now", "alignment": alignment}
    told["custom"] = {"asr_text": "call quintuple five", "normalized_text": "Call 555-0142 now"}
    heard["custom"] = {"asr_text": "It is 555-0142"}
    withdrawn["supervisions"][0]["speaker"] = "withdrawn7"
    corpus.run(text_replace="555-0142=>[CODE]", filter="speaker != withdrawn7")
    content = everything_in(export(corpus.out, to))
    assert "Call [CODE] now" in content
    assert not [
        secret for secret in ("555", "0142", "quintuple", "FAYV", "withdrawn7") if secret in words(content)
    ]
    if to != "kaldi":
        assert "It is [CODE]" in content
        assert "Call 555-0142 now" in everything_in(export(corpus.out, to, "--original-text"))


def words(content):
    return set("".join(one if one.isalnum() or one == "." else " " for one in content).split())


def test_the_aligned_words_follow_a_replacement(corpus, export):
    said = corpus.add("a", 2)["supervisions"][0]
    said |= {
        "text": "Ann Lee saw Ann, in colour",
        "alignment": timed("Ann", "Lee", "saw", "Ann,", "in", "colour"),
    }
    corpus.run(text_replace=["Ann Lee=>[NAME]", "colour=>color"], cut_into_windows=0.6)
    lines = lines_of(export(corpus.out, "nemo"))
    assert [line["text"] for line in lines] == ["saw", "Ann, in color", "", ""]
    assert [(word["word"], word["start"]) for word in lines[0]["words"]] == [("saw", 0.4)]


@pytest.mark.parametrize("to", ["shar", "lilcom"])
def test_a_window_has_neither_the_audio_nor_the_text_of_a_filtered_one(corpus, export, to):
    samples = soundfile.read(path := corpus.write("long.wav", 3))[0]
    write_tar(tar := corpus.folder / "x.tar", {"long.wav": path.read_bytes()})
    run(tar, corpus.folder / "whole")
    (cut,) = published(corpus.folder / "whole")
    said = {"id": "said", "recording_id": "long", "start": 0, "duration": 3, "text": "hidden kept hidden"}
    cut["supervisions"] = [
        said | {"alignment": {"word": [["hidden", 0.5, 0.1], ["kept", 1.5, 0.1], ["hidden", 2.5, 0.1]]}}
    ]
    cut["custom"] = {"other": cut["recording"]}
    run(save(corpus.manifest, [cut]), corpus.out, cut_into_windows=1, filter="id == long-1")
    folder = export(corpus.out, to)
    assert "hidden" not in everything_in(folder)
    assert {soundfile.info(path).duration for path in folder.glob("cuts.linked*/*")} == {1.0}
    (window,) = (
        CutSet.from_shar(in_dir=folder) if to == "shar" else CutSet.from_file(folder / "cuts.jsonl.gz")
    )
    for audio in window.load_audio(), window.load_other():
        np.testing.assert_array_equal(audio[0], samples[16000:32000])
    assert window.supervisions[0].text == "kept"
    assert window.supervisions[0].alignment["word"][0].start == pytest.approx(0.5)


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("form", ["list", "nemo"])
def test_no_path_of_this_machine(corpus, export, to, form):
    (corpus.audio / "secret-project").mkdir()
    paths = [corpus.write("secret-project/0.wav"), corpus.write("0.wav")]
    if form == "list":
        (listing := corpus.folder / "train.txt").write_text("".join(f"{one}|Some words.\n" for one in paths))
    else:
        (corpus.folder / "lists").mkdir()
        lines = [{"audio_filepath": str(one), "text": "Some words.", "copy": str(one)} for one in paths]
        listing = save(corpus.folder / "lists/train.jsonl", lines)
    run(listing, corpus.out, fields={"audio": "waveform"}, perturb_speed=[0.9])
    assert all(corpus.folder.name in cut_id for cut_id in melmill.open(corpus.out))
    folder = export(corpus.out, to)
    content = everything_in(folder)
    assert "secret-project" not in content and corpus.folder.name not in content
    if to == "nemo":
        assert len({line["id"] for line in lines_of(folder)}) == 4


def test_shar_with_audio_holds_the_corpus_s_own_arrays_and_recordings(corpus, export):
    from lhotse import NumpyFilesWriter, Recording

    cut = as_lhotse(corpus.add("a", 2, start=1.0))
    cut.other = Recording.from_file(corpus.write("other.wav", 2))
    cut.curve = NumpyFilesWriter(corpus.folder).store_array("curve", np.arange(20.0), 0.1, 0)
    run([cut, as_lhotse(corpus.add("b"))], corpus.out)
    folder = export(corpus.out, "shar", "--audio", "flac", "--shard-hours", 1 / 3600)
    assert corpus.folder.name not in everything_in(folder)
    expected = cut.load_other()
    shutil.rmtree(corpus.audio)
    exported, _ = CutSet.from_shar(in_dir=folder)
    np.testing.assert_array_equal(exported.load_other(), expected)
    assert exported.load_curve().tolist() == list(range(10, 20))


@pytest.mark.parametrize("fields", [{}, {"audio": "waveform"}])
@pytest.mark.parametrize(("channels", "source"), [("mean", [0, 1]), ("mix", [0, 1]), ("1", 1)])
def test_the_origin_and_the_word_times_of_a_stereo_cut(corpus, export, fields, channels, source):
    cut = corpus.add("a", 8, channels=2, channel=[0, 1], start=4.0, duration=2.0)
    cut["supervisions"][0] |= {"text": "hi", "language": "en", "alignment": timed("hi", first=5.0)}
    corpus.run(channels=channels, fields=fields, perturb_speed=[0.8])
    for line, speed in zip(lines_of(export(corpus.out, "nemo")), [1, 0.8], strict=True):
        assert (line["source_recording"], line["source_offset"], line["source_channel"]) == ("a", 4.0, source)
        assert (line["lang"], line["words"][0]["start"]) == ("en", pytest.approx(1 / speed))


def test_the_word_times_of_a_mix(corpus, export):
    for name, start in ("a", 1.0), ("b", 2.0):
        cut = corpus.add(name, 3, start=start, duration=1.0)
        cut["supervisions"][0] |= {"text": name, "alignment": timed(name, first=start + 0.25)}
    first, second = map(as_lhotse, corpus.cuts)
    run([first.mix(second, offset_other_by=1.5, allow_padding=True).pad(4, direction="left")], corpus.out)
    (line,) = lines_of(export(corpus.out, "nemo"))
    assert [word["start"] for word in line["words"]] == [1.75, 3.25]


def test_the_word_times_of_a_sum_that_0_3_published(tmp_path, monkeypatch, export, cli):
    monkeypatch.chdir(tmp_path)
    dataset = release_3.copy_of("fields")
    for _ in range(2):
        assert lines_of(export(dataset, "nemo"))[-1]["words"] == [{"word": "hi", "start": 0.1, "end": 0.3}]
        assert cli("compact", dataset)[0] == 0


@pytest.mark.parametrize("to", FORMATS)
def test_a_url_in_a_transcript_stays_and_one_in_a_field_loses_its_secret(corpus, export, to):
    text = "see https://example.org/watch?part=5&key=intro now"
    corpus.add("a")["supervisions"][0]["text"] = text
    corpus.cuts[0]["custom"] = {"page": "https://example.org/?token=hunter2"}
    corpus.run()
    dataset = melmill.open(corpus.out)
    assert [next(iter(dataset.to_torch(fields=own)))["text"] for own in ([], ["page"])] == [text, text]
    content = everything_in(export(corpus.out, to))
    assert text in content and "hunter2" not in content


@pytest.mark.parametrize(
    "options", [{"fields": {"audio": "waveform"}, "channels": "0"}, {"channels": "mean"}]
)
@pytest.mark.parametrize("is_aligned", [True, False])
def test_a_window_with_a_recording_of_its_own_has_only_its_own_words(corpus, export, options, is_aligned):
    said = corpus.add("a", 1.2, channels=2, channel=[0, 1])["supervisions"][0]
    said |= {"text": "a b c d e f"} | ({"alignment": timed(*"abcdef")} if is_aligned else {})
    corpus.run(cut_into_windows=0.8, **options)
    expected = ["a b c d", "e f"] if is_aligned else ["", ""]
    assert [item["text"] for item in melmill.open(corpus.out).to_torch(shuffle=False)] == expected
    assert [line["text"] for line in lines_of(export(corpus.out, "nemo"))] == expected
