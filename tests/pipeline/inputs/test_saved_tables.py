"""Tables and folders as people save them give the clean result, or a message with the cause."""

import shutil
import subprocess
import unicodedata
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import melmill
from tests.material import babble
from tests.pipeline.support import MELMILL, RATE, call, published, rejects, run

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def read(corpus):
    """Writes some clips and some files into the audio folder, and returns the summary of a run on it."""

    def write_and_run(clips, files, named="", seconds=0.3, **options):
        for name in [*clips, *files]:
            (corpus.audio / name).parent.mkdir(parents=True, exist_ok=True)
        for name in clips:
            corpus.write(name, seconds, format="WAV")
        for name, content in files.items():
            (corpus.audio / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return run(corpus.audio / named, corpus.out, **options)

    return write_and_run


def said(corpus, field="text"):
    return {cut["id"]: cut["supervisions"][0].get(field) for cut in published(corpus.out)}


def spans(corpus):
    return {cut["id"]: (cut["start"], cut["duration"]) for cut in published(corpus.out)}


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("metadata.csv", "file_name,start,end,text\nt.wav,0,3,one\nt.wav,3,7.5,two\n"),
        ("metadata.csv", "file_name;Offset;Duration;text\nt.wav;;3;one\nt.wav;3;4,5;two\n"),
        (
            "all.tsv",
            "path\tstart_time\tend_time\ttext\nt.wav\t0:00\t0:03\tone\nt.wav\t0:00:03\t00:00:07,500\ttwo\n",
        ),
        (
            "metadata.jsonl",
            '{"file_name": "t.wav", "start": 0, "end": 3}\n'
            '{"file_name": "t.wav", "start": 3, "duration": 4.5}',
        ),
    ],
)
def test_a_table_s_times_make_the_cuts(corpus, read, name, table):
    summary = read(["t.wav"], {name: table}, seconds=12)
    assert spans(corpus) == {"t-00000000-00003000": (0, 3), "t-00003000-00007500": (3, 4.5)}
    assert "give each row its span" in str(summary)


def test_times_in_parquet_that_names_its_audio(corpus):
    corpus.write("t.wav", 5)
    rows = {"id": ["a", "b"], "path": ["t.wav"] * 2, "start": [0.0, 2.0], "end": [2.0, 3.5]}
    pq.write_table(pa.table(rows), corpus.audio / "rows.parquet")
    run(corpus.audio / "rows.parquet", corpus.out)
    assert spans(corpus) == {"a": (0, 2), "b": (2, 1.5)}


def test_a_clip_that_was_cut_before_stays_whole(corpus, read):
    table = "file_name,start,end\na.wav,0.5,2.52\nb.wav,61000,63000\nc.wav,32000,64000\nd.wav,5,9\n"
    read([f"{name}.wav" for name in "abcd"], {"metadata.csv": table}, seconds=2)
    assert spans(corpus) == dict.fromkeys("abc", (0, 2))
    assert published(corpus.out)[0]["custom"] == {"start": 0.5, "end": 2.52}
    assert rejects(corpus.out) == {"d-00005000-00009000": "past_end"}


@pytest.mark.parametrize(
    ("times", "words"), [("soon,3", "start must be a time"), ("2,1", "no audio between")]
)
def test_times_that_make_no_sense(read, times, words):
    with pytest.raises(melmill.Refused, match=f"metadata.csv, line 2: .*{words}"):
        read(["a.wav"], {"metadata.csv": f"file_name,start,end\na.wav,{times}\n"})


def test_folders_named_for_splits_need_a_choice(corpus, read):
    splits = "train-clean-100", "train-other-500", "test-clean"
    clips = [f"LibriTTS/{split}/{number}/{number}_1.wav" for number, split in enumerate(splits)]
    with pytest.raises(
        melmill.Refused, match="test-clean, train-clean-100, train-other-500: choose one with --split"
    ):
        read(clips, {})
    summary = read(clips, {}, split="train")
    assert list(spans(corpus)) == [name[:-4] for name in clips[:2]]
    assert "1 file of other splits, such as LibriTTS/test-clean" in str(summary)
    assert run(corpus.audio, corpus.out, split="all").cuts == 3


def test_folders_that_only_look_like_splits(read):
    assert read(["Val Kilmer/a.wav", "other/b.wav", "c.wav"], {}).cuts == 3


@pytest.mark.parametrize("table", ["metadata.csv", "lists/all.csv"])
def test_audio_that_the_table_leaves_out_is_named_as_unread(corpus, read, table):
    summary = read(["wavs/0.wav", "private/call.wav"], {table: "file_name,text\nwavs/0.wav,one\n"})
    assert said(corpus) == {"wavs/0": "one"}
    assert "does not list, such as private/call.wav" in str(summary)


@pytest.mark.parametrize(
    ("line", "column"),
    [
        ("speaker {speaker}|This is sentence {number}.", 3),
        ("This is sentence {number}.|speaker {speaker}", 2),
    ],
)
def test_a_list_that_could_be_read_in_two_ways(corpus, read, line, column):
    clips = [f"{number}.wav" for number in range(6)]
    text = "".join(f"{name}|{line.format(number=n, speaker=n % 5)}\n" for n, name in enumerate(clips))
    with pytest.raises(melmill.Refused, match="do not show which is the text"):
        read(clips, {"list.txt": text}, "list.txt")
    read(clips, {}, "list.txt", text_column=column)
    assert (said(corpus)["5"], said(corpus, "speaker")["5"]) == ("This is sentence 5.", "speaker 0")


def test_such_a_list_in_a_folder_is_not_passed_over(read):
    with pytest.raises(melmill.Refused, match="list.txt"):
        read(["0.wav"], {"list.txt": "0.wav|speaker 1|This is a sentence.\n"})


@pytest.mark.parametrize(
    ("name", "table", "texts"),
    [
        ("metadata.tsv", 'file_name\ttext\r\na.wav\t"Well, ""hi"""\r\nb.wav\tYes\r\n', ['Well, "hi"', "Yes"]),
        ("all.tsv", '"file_name"\t"text"\n"a.wav"\t"Well"\n"b.wav"\t"two\nlines"\n', ["Well", "two\nlines"]),
        ("metadata.csv", '"a"|"Well | hi"\n"b"|"Yes"\n', ["Well | hi", "Yes"]),
        ("metadata.csv", "id|transcription\na| Well, hi\nb | Yes\n", ["Well, hi", "Yes"]),
        ("list.txt", 'name|text\na.wav| "Well, hi"\nb.wav| Yes\n', ["Well, hi", "Yes"]),
        ("list.txt", "a.wav | Well, hi\nb.wav | Yes\n", ["Well, hi", "Yes"]),
        # In these, the quotation marks belong to the text.
        ("metadata.csv", 'a|"Well, hi."\nb|"Yes," he said\n', ['"Well, hi."', '"Yes," he said']),
        ("metadata.csv", 'a|"Well, hi\nb|and so on."\n', ['"Well, hi', 'and so on."']),
        ("all.tsv", 'path\tsentence\na.wav\t"Hi there."\nb.wav\tYes\n', ['"Hi there."', "Yes"]),
    ],
)
def test_quotes_headers_and_spaces(corpus, read, name, table, texts):
    read(["a.wav", "b.wav"], {name: table})
    assert said(corpus) == dict(zip("ab", texts))


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.csv": "file_name,text\nwavs/é.wav,one\nWAVS/b.wav,two\n"},
        {"metadata.csv": "é|one\nb|two\n"},
        {"transcripts.txt": "é one\nb two\n"},
        {"wavs/é.txt": "one", "wavs/b.txt": "two"},
    ],
)
def test_names_in_another_case_or_unicode_form(corpus, read, files):
    read([unicodedata.normalize("NFD", "wavs/é.wav"), "wavs/B.WAV"], files)
    assert said(corpus) == {unicodedata.normalize("NFD", "wavs/é"): "one", "wavs/B": "two"}


def test_names_that_differ_only_in_case_keep_their_own_texts(corpus, read):
    read(["a.wav", "A.wav"], {"a.txt": "small", "A.txt": "large"})
    assert said(corpus) == {"a": "small", "A": "large"}


def workbook(folder):
    with zipfile.ZipFile(path := folder / "made.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", "a.wav Café au lait" * 9)
    return path.read_bytes()


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("train.txt", "a.wav|Café au lait\r\n".encode("utf-16"), "UTF-16"),
        ("train.txt", "a.wav|Café au lait\r\n".encode("cp1252"), "not UTF-8"),
        ("texts.xlsx", workbook, "spreadsheet's own format"),
        ("metadata.csv", workbook, "spreadsheet's own format"),
        ("train.txt", "C:\\data\\a.wav|Café au lait\n", "line 1: .*Windows drive"),
        ("metadata.csv", "file_name,text\nD:/data/a.wav,Café au lait\n", "line 2: .*Windows drive"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused_with_the_cause(corpus, read, is_named, name, content, cause):
    content = content(corpus.folder) if callable(content) else content
    with pytest.raises(melmill.Refused, match=f"{name}.*{cause}"):
        read(["a.wav"], {name: content}, name if is_named else "")


def ffmpeg(*arguments):
    call("ffmpeg", "-v", "error", *arguments, check=True)


def test_videos_are_read_unless_their_audio_lies_beside_them(corpus, read):
    shutil.move(corpus.write("sound.wav"), sound := corpus.folder / "sound.wav")
    for name in "a.mkv", "b.mov", "c.mkv":
        ffmpeg(
            "-f",
            "lavfi",
            "-i",
            "color=s=32x32:d=1",
            "-i",
            sound,
            "-c:v",
            "mpeg4",
            "-c:a",
            "aac",
            corpus.audio / name,
        )
    summary = read(["c.wav"], {"d.mpg": "unknown"})
    assert list(spans(corpus)) == list("abc")
    assert "same name, such as c.mkv" in str(summary) and "other kinds, such as d.mpg" in str(summary)


@pytest.mark.parametrize("defaults", [("default", "default"), ("0", "default")])
def test_both_decoders_take_the_track_that_ffmpeg_takes(corpus, monkeypatch, defaults):
    tracks = [option for name in "ab" for option in ("-i", corpus.write(f"{name}.wav", 2))]
    marks = ["-disposition:a:0", defaults[0], "-disposition:a:1", defaults[1]]
    rates = ["-c:a", "aac", "-b:a:0", "32k", "-b:a:1", "64k"]
    ffmpeg(*tracks, "-map", 0, "-map", 1, *rates, *marks, video := corpus.folder / "two.mp4")
    ffmpeg("-i", video, chosen := corpus.folder / "chosen.wav")
    run(chosen, corpus.out)
    for name in "program", "program", "library":
        if name == "library":
            monkeypatch.setenv("PATH", "")
        assert "all audio tracks but the default one" in str(run(video, corpus.folder / name))
        difference = (
            melmill.open(corpus.folder / name)["two"][:190] - melmill.open(corpus.out)["chosen"][:190]
        )
        assert np.abs(difference).mean() < 0.05


@pytest.mark.parametrize("change", [("-ar", 22050), ("-ac", 2), ("-c:a", "libopus")])
def test_a_joined_ogg_file_whose_form_changes(corpus, change):
    for name, options in ("a", ()), ("b", change):
        tone = 0.3 * np.sin(2 * np.pi * (300 if name == "a" else 900) * np.arange(2 * RATE) / RATE)
        ffmpeg("-i", corpus.write(f"{name}.wav", samples=tone), *options, corpus.folder / f"{name}.ogg")
    (both := corpus.folder / "both.ogg").write_bytes(
        b"".join((corpus.folder / f"{one}.ogg").read_bytes() for one in "ab")
    )
    run(both, corpus.out, fields={"audio": "waveform"})
    samples = melmill.open(corpus.out).field("audio")["both"][:, 0]
    assert len(samples) == pytest.approx(4 * RATE, abs=600)
    seconds = samples[RATE // 2 :][:RATE], samples[5 * RATE // 2 :][:RATE]
    assert [np.abs(np.fft.rfft(one)).argmax() for one in seconds] == [300, 900]


def test_silence_and_opposite_phase_are_named_as_the_cause(corpus):
    corpus.add("silence", samples=np.zeros(RATE))
    corpus.add("sound")
    corpus.run(normalize_loudness=-23)
    (reject,) = pq.read_table(corpus.out / "rejects.parquet").to_pylist()
    assert reject["reason"] == "silent" and "loudness cannot be measured" in reject["message"]

    both = {"channels": 2, "channel": [0, 1]}
    corpus.add("opposite", samples=np.stack([babble(RATE), -babble(RATE)], 1), **both)
    corpus.add("faint", samples=np.stack([babble(RATE, 1), babble(RATE, 2)], 1) / 30, **both)
    corpus.run(channels="mean", output=corpus.folder / "mean")
    (reject,) = pq.read_table(corpus.folder / "mean/rejects.parquet").to_pylist()
    assert reject["id"] == "opposite" and "opposite phase" in reject["message"]


def test_a_reader_of_the_output_that_leaves_early(corpus):
    command = [*MELMILL, "run", corpus.fill(2).save(), "-o", corpus.out, "--json"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    process.stdout.close()
    assert process.wait() == 0
    corpus.check()
