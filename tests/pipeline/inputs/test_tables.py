"""Tables beside audio files, as their owners publish them and as spreadsheets save them."""

import pytest

import melmill
from tests.pipeline.containers import assert_is_cut, encoded, write_lines
from tests.pipeline.support import published, rejects, run

pytestmark = pytest.mark.usefixtures("inline")
COMMON_VOICE = "client_id\tpath\tsentence_id\tsentence\tup_votes\tage\tgender\tlocale\n"


def write_audio(folder, names):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(encoded(number, "WAV"))


def texts(out):
    return {cut["id"]: [said.get("text") for said in cut["supervisions"]] for cut in published(out)}


def test_common_voice(tmp_path):
    write_audio(root := tmp_path / "en", [f"clips/cv_{n}.mp3" for n in range(3)])
    rows = [
        '007\tcv_0.mp3\ts0\t"Quoted," he said.\t2\t\tfemale\ten\n',
        '008\tcv_1.mp3\ts1\t"Never closed\t3\t\t\ten\n',
    ]
    (root / "train.tsv").write_text(COMMON_VOICE + "".join(rows) + "009\tgone.mp3\ts2\tx\t0\t\t\ten\n")
    (root / "test.tsv").write_text(COMMON_VOICE + "010\tcv_2.mp3\ts3\t42\t2\t\t\ten\n")
    (root / "clip_durations.tsv").write_text("clip\tduration[ms]\ncv_0.mp3\t500\n")
    run(root / "train.tsv", out := tmp_path / "out")
    assert (texts(out), rejects(out)) == (
        {"cv_0": ['"Quoted," he said.'], "cv_1": ['"Never closed']},
        {"gone": "missing"},
    )
    cut = next(iter(melmill.open(out).cuts()))
    assert (cut.supervisions[0].speaker, cut.supervisions[0].gender, cut.supervisions[0].language) == (
        "007",
        "female",
        "en",
    )
    assert cut.custom == {"sentence_id": "s0", "up_votes": 2}
    assert_is_cut(cut, 0)
    with pytest.raises(melmill.Refused, match="has the splits test, train"):
        run(root, out)
    run(root, out, split="test", replace=True)
    assert texts(out) == {"clips/cv_2": ["42"]}


def test_ljspeech(tmp_path):
    write_audio(root := tmp_path / "LJSpeech-1.1", ["wavs/LJ001-0001.wav", "wavs/LJ001-0002.wav"])
    run(root, out := tmp_path / "out")
    (root / "metadata.csv").write_text(
        'LJ001-0001|"In 1455, a; b|"In fourteen fifty-five, a; b\nLJ001-0002|Two.|Two.\n'
    )
    assert run(root, out).reused == 2
    assert texts(out) == {"wavs/LJ001-0001": ['"In 1455, a; b'], "wavs/LJ001-0002": ["Two."]}
    assert run(root / "metadata.csv", out).reused == 2
    first = published(out)[0]
    assert (first["id"], first["custom"]) == (
        "LJ001-0001",
        {"normalized_text": '"In fourteen fifty-five, a; b'},
    )


SAVED = {
    "plain": 'file_name,transcription\na b/ü.wav,"one, ""two""\nthree"\nc.wav,four\n',
    "by Excel": '\ufeffFile_Name;Text;\r\na b\\ü.wav;"one, ""two""\nthree";\r\nc.wav;four;\r\n;;\r\n',
    "by hand": '\nfile_name , transcription\r./a b/ü.wav,"one, ""two""\nthree"\r\r c.wav ,four',
}


@pytest.mark.parametrize("form", [*SAVED, "JSON lines"])
def test_a_folder_keeps_its_ids_when_it_gets_a_table(tmp_path, form):
    write_audio(root := tmp_path / "set", ["a b/ü.wav", "c.wav", "unlisted.wav"])
    run(root, out := tmp_path / "out")
    if form in SAVED:
        (root / "metadata.csv").write_bytes(SAVED[form].encode())
    else:
        said = {"a b/ü.wav": 'one, "two"\nthree', "c.wav": "four"}
        write_lines(
            root / "metadata.jsonl", [{"file_name": name, "id": 1, "text": said[name]} for name in said]
        )
    assert run(root, out).reused == 2
    assert texts(out) == {"a b/ü": ['one, "two"\nthree'], "c": ["four"]}


@pytest.mark.parametrize("tables", [["metadata.csv"], ["train/metadata.csv", "test/metadata.csv"]])
def test_splits_in_folders(tmp_path, tables):
    write_audio(root := tmp_path / "set", ["train/a.wav", "test/a.wav"])
    for name in tables:
        (root / name).write_text(
            "file_name,text\n" + ("a.wav,x\n" if "/" in name else "train/a.wav,x\ntest/a.wav,y\n")
        )
    with pytest.raises(melmill.Refused, match="has the splits test, train"):
        run(root, tmp_path / "out")
    run(root, tmp_path / "out", split="train")
    assert texts(tmp_path / "out") == {"train/a": ["x"]}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("file_name,text\na.wav,é\n".encode("cp1252"), "line 2: not UTF-8"),
        ("file_name\ttext\na.wav\tx\n".encode("utf-16"), "line 1: not UTF-8"),
        (b"file_name,text\na.wav,one, two\n", "line 2: 3 fields, where there are 2"),
        (b'file_name,text\na.wav,"open\nb.wav,x\n', "line 3: unexpected end"),
        (b"file_name,text,text\na.wav,x,y\n", "two columns are named 'text'"),
        (b"recording,text\na.wav,x\n", "--audio-column"),
    ],
)
def test_a_table_that_cannot_be_read(tmp_path, content, words):
    write_audio(tmp_path, ["a.wav"])
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(melmill.Refused, match=words):
        run(tmp_path / "list.csv", tmp_path / "out")
    if words == "--audio-column":
        assert run(tmp_path / "list.csv", tmp_path / "out", audio_column="recording").computed == 1


def test_a_table_typed_with_a_space_after_each_comma(corpus, inline):
    corpus.write("a.flac")
    (path := corpus.audio / "list.csv").write_text('text, speaker, path, score\n"a, b", s1, a.flac, 3.5\n')
    run(path, corpus.out)
    (cut,) = melmill.open(corpus.out).cuts()
    assert (cut.supervisions[0].text, cut.supervisions[0].speaker, cut.score) == ("a, b", "s1", 3.5)
