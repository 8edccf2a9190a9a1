"""Subtitles, TextGrids and NIST's lists become supervisions."""

import numpy as np
import pysubs2
import pytest
from lhotse import SupervisionSet
from praatio import textgrid

import melmill
from tests.pipeline.support import RATE, call, published, run

pytestmark = pytest.mark.usefixtures("inline")
CUES = [(0.5, 1.5, "It was 10:30:00.5 & late."), (2.0, 3.25, "1984")]
SRT = """1
00:00:00,500 --> 00:00:01,500
{\\an8}<i>It was 10:30:00.5</i>
& late.

2
0:00:02.0 --> 00:00:03,250
1984
"""
VTT = """WEBVTT
Kind: captions

NOTE a comment

first
00:00.500 --> 00:01.500 align:start
<v.loud Ann Lee>It<00:00:00.700><c> was</c> 10:30:00.5 &amp; late.

STYLE
::cue { color: red }

second
00:00:02.000 --> 00:00:03.250
<v Bo>1984</v>
"""
ROLLING = """WEBVTT

00:00.500 --> 00:01.490
\x20
so<00:00.700><c> here</c>

00:01.490 --> 00:01.500
so here
\x20

00:01.500 --> 00:02.490
so here
we<00:01.700><c> are</c>

00:02.490 --> 00:02.500
we are
\x20

00:02.500 --> 00:03.500
we are
now
"""


def folder_with(corpus, files, channels=1):
    corpus.write("talk.wav", 4, channels=channels)
    for name, text in files.items():
        (corpus.audio / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return corpus.audio


def cues_in(out, *names):
    found = [one for cut in published(out) for one in cut["supervisions"]]
    return [
        (one["start"], round(one["start"] + one["duration"], 6), *map(one.get, names or ["text"]))
        for one in found
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_srt_as_editors_save_it(corpus, encoding):
    summary = run(folder_with(corpus, {"Talk.SRT": SRT.replace("\n", "\r\n").encode(encoding)}), corpus.out)
    assert cues_in(corpus.out) == CUES and "the times come from 1 timed file" in str(summary)
    run(corpus.audio, corpus.out, trim_to_supervisions=True)
    assert [
        (cut["start"], cut["start"] + cut["duration"], cut["supervisions"][0]["text"])
        for cut in published(corpus.out)
    ] == CUES


def test_webvtt_has_voices_and_a_language_and_may_be_named_alone(corpus):
    run(folder_with(corpus, {"talk.en-GB.vtt": VTT}) / "talk.en-GB.vtt", corpus.out)
    assert cues_in(corpus.out, "text", "speaker", "language") == [
        (*CUES[0], "Ann Lee", "en-GB"),
        (*CUES[1], "Bo", "en-GB"),
    ]


def test_rolling_captions_are_taken_once_and_a_true_repeat_twice(corpus):
    run(folder_with(corpus, {"talk.vtt": ROLLING}), corpus.out)
    assert cues_in(corpus.out) == [(0.5, 1.49, "so here"), (1.5, 2.49, "we are"), (2.5, 3.5, "now")]
    run(
        folder_with(
            corpus, {"talk.vtt": "WEBVTT\n\n00:00.500 --> 00:01.000\nNo.\n\n00:01.000 --> 00:02.000\nNo.\n"}
        ),
        corpus.out,
    )
    assert [cue[2] for cue in cues_in(corpus.out)] == ["No.", "No."]


def test_ass_without_comments_and_drawings(corpus):
    file = pysubs2.SSAFile()
    file.events = [
        pysubs2.SSAEvent(500, 1500, r"{\i1}It was 10:30:00.5\N& late.", name="Ann"),
        pysubs2.SSAEvent(600, 900, "a comment", type="Comment"),
        pysubs2.SSAEvent(600, 900, r"{\p1}m 0 0 l 100 0"),
        pysubs2.SSAEvent(2000, 3250, "1984"),
    ]
    run(folder_with(corpus, {"talk.ass": file.to_string("ass")}), corpus.out)
    assert cues_in(corpus.out, "text", "speaker") == [(*CUES[0], "Ann"), (*CUES[1], None)]


def test_several_languages_are_refused_until_one_is_chosen(corpus):
    folder = folder_with(corpus, {"talk.en.srt": SRT, "talk.de.srt": SRT.replace("late", "spät")})
    with pytest.raises(
        melmill.Refused, match=r"talk.de.srt, talk.en.srt. Choose one, as with --text-column en"
    ):
        run(folder, corpus.out)
    for inputs, options in (folder, {"text_column": "German"}), ([folder, folder / "talk.de.srt"], {}):
        assert "left unread: 1 timed file such as talk.en.srt" in str(run(inputs, corpus.out, **options))
        assert "spät" in cues_in(corpus.out)[0][2]
    assert run(folder, corpus.out, text_column="none").with_text == 0


def save_textgrid(path, tiers, form="long_textgrid"):
    grid = textgrid.Textgrid()
    for name, entries in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, entries, 0, 4))
    grid.save(str(path), form, includeBlankSpaces=True)


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
def test_textgrid_tiers(corpus, form):
    words = [(2.0, 2.5, "nineteen"), (2.5, 3.25, "eighty-four")]
    path = folder_with(corpus, {}) / "talk.TextGrid"
    save_textgrid(path, {"Ann": CUES[:1], "Bo": CUES[1:], "words": words}, form)
    with pytest.raises(melmill.Refused, match="has the tiers 'Ann', 'Bo'"):
        run(corpus.audio, corpus.out)
    run(corpus.audio, corpus.out, text_column="bo")
    alignment = {"word": [[word, start, end - start, None] for start, end, word in words]}
    assert cues_in(corpus.out, "text", "alignment") == [(*CUES[1], alignment)]
    run(corpus.audio, corpus.out, text_column="all")
    assert [cue[2] for cue in cues_in(corpus.out, "speaker")] == ["Ann", "Bo"]
    path.with_suffix(".lab").write_text("Nineteen eighty-four")
    run(corpus.audio, corpus.out)
    assert cues_in(corpus.out, "text", "alignment") == [(0, 4, "Nineteen eighty-four", alignment)]


def test_one_rttm_file_covers_many_recordings_as_in_lhotse(corpus):
    turns = ("talk", 0.5, 1.5, "ann"), ("talk", 1.5, 2, "bo"), ("zebra", 0, 1, "ann")
    text = "".join("SPEAKER {} 1 {} {} <NA> <NA> {} <NA> <NA>\n".format(*one) for one in turns)
    corpus.write("zebra.flac")
    run(folder_with(corpus, {"all.rttm": text}), corpus.out)
    expected = [
        (one.start, one.end, one.speaker) for one in SupervisionSet.from_rttm(corpus.audio / "all.rttm")
    ]
    assert cues_in(corpus.out, "speaker") == expected


def test_stm_and_ctm_name_channels(corpus):
    stm = ";; a comment\ntalk A ann 0.5 1.5 <o,f0,female> hello there\ntalk B bo 1 2 yes\n"
    stm += "talk A gap 2 3 IGNORE_TIME_SEGMENT_IN_SCORING\n"
    ctm = "talk A 0.5 0.5 hello 0.9\ntalk A 1.0 0.5 there\ntalk B 1.1 0.5 yes\n"
    run(folder_with(corpus, {"ref.stm": stm, "ref.ctm": ctm}, channels=2), corpus.out, channels="split")
    assert cues_in(corpus.out, "speaker", "channel", "alignment") == [
        (0.5, 1.5, "ann", 0, {"word": [["hello", 0.5, 0.5, 0.9], ["there", 1.0, 0.5, None]]}),
        (1, 2, "bo", 1, {"word": [["yes", 1.1, 0.5, None]]}),
    ]
    (corpus.audio / "ref.stm").unlink()
    run(corpus.audio, corpus.out, channels="split")
    assert cues_in(corpus.out) == [(0.5, 1.5, "hello there"), (1.1, 1.6, "yes")]


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("talk.srt", SRT.replace("00:00:03,250", "00:00:0x,250"), 7),
        ("talk.srt", SRT.replace("00:00:03,250", "00:00:01,250"), 7),
        ("talk.srt", SRT.replace("late", "spät").encode("latin-1"), 4),
        ("talk.srt", "<html>Not found</html>", 1),
        ("talk.vtt", VTT.replace("00:00:02.000 --> 00:00:03.250\n", ""), 13),
        ("talk.ass", "[Events]\nDialogue: 0,0:00:01.00,soon,Default,,0,0,0,,Hi\n", 2),
        ("talk.rttm", "SPEAKER talk 1 0 1 <NA> <NA> a\nSPEAKER talk 1 one 1 <NA> <NA> a\n", 2),
        ("talk.ctm", "\ntalk 1 0.5\n", 2),
        ("talk.TextGrid", 'File type = "ooTextFile"\nxmin = soon\n', 2),
    ],
)
def test_a_broken_file_is_refused_with_its_line(corpus, name, text, line):
    with pytest.raises(melmill.Refused, match=f"{name}, line {line}: "):
        run(folder_with(corpus, {name: text}), corpus.out)


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
def test_times_count_from_the_picture_s_start(corpus, suffix):
    """The sound starts a second after the picture, and has a beep from its second 1 to its second 2."""
    time = np.arange(3 * RATE) / RATE
    sound = corpus.write("../sound.wav", samples=0.5 * np.sin(2000 * time) * (time // 1 == 1))
    picture = "-f", "lavfi", "-i", "color=s=32x32:d=4"
    call(
        "ffmpeg",
        *picture,
        "-itsoffset",
        1,
        "-i",
        sound,
        "-c:v",
        "mpeg4",
        corpus.audio / f"film.{suffix}",
        check=True,
    )
    (corpus.audio / "film.srt").write_text("1\n00:00:02,000 --> 00:00:03,000\nbeep\n")
    run(corpus.audio, corpus.out, trim_to_supervisions=True, fields={"audio": "waveform"})
    (cut,) = melmill.open(corpus.out).cuts()
    assert cut.load_audio().reshape(50, -1).std(1).min() > 0.2


def test_segment_refuses_a_text_without_times_before_any_model_runs(corpus):
    with pytest.raises(
        melmill.Refused, match="talk has a text without times.*--segment-text.*--text-column none"
    ):
        run(folder_with(corpus, {"talk.txt": "A whole chapter."}), corpus.out, segment=True)
    assert not (corpus.out / "labels").exists()
