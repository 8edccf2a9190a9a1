"""Corpora as they are published give their transcripts, or a refusal that names the flag to settle it."""

import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.material import shared
from tests.pipeline.inputs.test_containers import write_tar
from tests.pipeline.support import call, published, run

pytestmark = pytest.mark.usefixtures("inline")
ONE, TWO = "Hello there.", "Good morning to you."


def labels(out, key="text"):
    return [" ".join(one.get(key, "") for one in cut["supervisions"]) for cut in published(out)]


def lay_out(corpus, files):
    """A file with no content is audio."""
    for name, content in files.items():
        (path := corpus.audio / name).parent.mkdir(parents=True, exist_ok=True)
        corpus.write(name, 0.2, format="WAV") if content is None else path.write_bytes(content.encode())
    return corpus.audio


def test_the_ten_layouts_that_0_2_misread(tmp_path, cli, monkeypatch):
    call(sys.executable, shared("tools/make_layouts.py"), tmp_path, check=True)
    monkeypatch.chdir(tmp_path)
    refused = []
    for name, case in json.loads((tmp_path / "layouts.json").read_text()).items():
        status, _, errors = cli("run", *case["arguments"], "-o", out := tmp_path / f"{name}.out")
        if status:
            assert status == 2 and all(words in errors for words in case["or refuse naming"] or [None]), (
                errors
            )
            refused.append(name)
        else:
            assert sorted(labels(out)) == sorted(case["transcripts"]), name
    assert refused == ["two_configs", "scores_from_a_spreadsheet"]
    assert run("two_configs", "clean", split="test", subset="clean").cuts == 2
    assert run("scores_from_a_spreadsheet", "scored", filter="DNSMOS >= 3").cuts == 1


FOLDERS = {
    "LibriSpeech": {
        "dev/19/198/19-198-0.flac": None,
        "dev/19/198/19-198-1.flac": None,
        "dev/19/198/19-198.trans.txt": f"19-198-0 {ONE}\n19-198-1 {TWO}\n",
    },
    "LibriTTS": {
        "1_1.wav": None,
        "1_1.original.txt": "no",
        "1_1.normalized.txt": ONE,
        "1_2.wav": None,
        "1.trans.tsv": f"1_2\tno\t{TWO}\n",
        "1.book.tsv": "1_1\tsome more words",
    },
    "VCTK": {
        "wav48/p1/p1_001_mic1.flac": None,
        "wav48/p2/p2_001_mic2.flac": None,
        "txt/p1/p1_001.txt": f"\ufeff{ONE}\r\n",
        "txt/p2/p2_001.txt": TWO,
        "README.txt": "Read me.",
    },
    "TIMIT": {
        "A/SA1.WAV": None,
        "B/SA1.WAV": None,
        "A/SA1.TXT": f"0 3200 {ONE}\n",
        "B/SA1.TXT": f"0 3200 {TWO}\n",
    },
    "MFA": {"a.wav": None, "b.wav": None, "a.lab": ONE, "b.lab": TWO},
    "THCHS-30": {
        "A1.wav": None,
        "A2.wav": None,
        "A1.wav.trn": f"{ONE}\nni3 hao3\n",
        "A2.wav.trn": f"{TWO}\nzao3\n",
    },
    "Emilia": {
        "a.wav": None,
        "b.wav": None,
        "a.json": json.dumps({"text": ONE}),
        "b.json": json.dumps({"text": TWO}),
    },
    "MLS": {
        "train/audio/1/1_1_0.flac": None,
        "train/audio/1/1_1_1.flac": None,
        "train/transcripts.txt": f"1_1_0\t{ONE}\n1_1_1\t{TWO}\n",
    },
    "AISHELL": {
        "wav/train/S1/B1.wav": None,
        "wav/train/S2/B2.wav": None,
        "transcript/aishell_transcript_v0.8.txt": f"B1 {ONE}\nB2 {TWO}\nB3 gone\n",
    },
    "CMU Arctic": {
        "wav/a1.wav": None,
        "wav/a2.wav": None,
        "etc/txt.done.data": f'( a1 "{ONE}" )\n( a2 "{TWO}" )\n',
    },
    "JVS": {
        "j1/wav/V1.wav": None,
        "j2/wav/V1.wav": None,
        "j1/transcripts_utf8.txt": f"V1:{ONE}\n",
        "j2/transcripts_utf8.txt": f"V1:{TWO}\n",
    },
    "OpenSLR": {"a.wav": None, "b.wav": None, "line_index.csv": f"1, a, {ONE}\n2, b, {TWO}\n"},
    "FLEURS": {
        "audio/dev/7.wav": None,
        "audio/dev/8.wav": None,
        "dev.tsv": f"1\t7.wav\tx\t{ONE}\tx\t9\tMALE\n2\t8.wav\tx\t{TWO}\tx\t9\tMALE\n",
    },
    "VoxForge": {"wav/a.wav": None, "wav/b.wav": None, "etc/PROMPTS": f"me/mfc/a {ONE}\nme/mfc/b {TWO}\n"},
    "VITS": {
        "wavs/a.wav": None,
        "wavs/b.wav": None,
        "filelists/train.txt": f"wavs/a.wav|0|{ONE}\nwavs/b.wav|1|{TWO}\n",
    },
    "StyleTTS 2": {
        "wavs/a.wav": None,
        "wavs/b.wav": None,
        "train_list.txt": f"a.wav|{ONE}|0\nb.wav|{TWO}|0\n",
    },
    "GPT-SoVITS": {"a.wav": None, "b.wav": None, "my.list": f"a.wav|ann|EN|{ONE}\nb.wav|ann|EN|{TWO}\n"},
    "CSS10": {
        "x/a.wav": None,
        "x/b.wav": None,
        "transcript.txt": f"x/a.wav|{ONE}|{ONE}|0.2\nx/b.wav|{TWO}|{TWO}|0.2\n",
    },
    "Piper": {"wavs/a.flac": None, "wavs/b.flac": None, "metadata.csv": f"a|Ann Lee|{ONE}\nb|Bo Ek|{TWO}\n"},
    "a table of any name": {
        "a.wav": None,
        "b.wav": None,
        "said.csv": f"path,sentence\na.wav,{ONE}\nb.wav,{TWO}\n",
    },
    "Excel": {
        "a.wav": None,
        "b.wav": None,
        "metadata.csv": f"sep=;\r\nMy corpus;\r\n\r\nfile_name;text\r\na.wav;{ONE}\r\nb.wav;{TWO}\r\n",
    },
}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_gives_its_transcripts(corpus, name):
    summary = run(lay_out(corpus, FOLDERS[name]), corpus.out)
    assert (labels(corpus.out), summary.with_text, summary.rejected) == ([ONE, TWO], 2, 0)


def test_marks_that_are_not_spoken_and_doubled_quotes(corpus):
    files = {"wav/S1.wav": None, "content.txt": "S1.wav\t你 ni3 好 hao3\n"}
    run(lay_out(corpus, files), corpus.out)
    assert labels(corpus.out) == ["你好"]
    sentences = {
        '"""Hi,"" he said."': '"Hi," he said.',
        'Say ""no""': 'Say "no"',
        '"Bare" marks': '"Bare" marks',
    }
    rows = "".join(f"clips/{number}.wav\t{text}\n" for number, text in enumerate(sentences))
    lay_out(
        corpus, {"cv/train.tsv": f"path\tsentence\n{rows}", **{f"cv/clips/{n}.wav": None for n in range(3)}}
    )
    run(corpus.audio / "cv", corpus.folder / "cv")
    assert labels(corpus.folder / "cv") == list(sentences.values())


def test_a_clip_does_not_get_the_text_of_its_namesake(corpus):
    run(
        lay_out(corpus, {"a/1.wav": None, "a/1.txt": ONE, "a/2.txt": TWO, "b/1.wav": None, "b/2.wav": None}),
        corpus.out,
    )
    assert labels(corpus.out) == [ONE, "", ""]


@pytest.mark.parametrize(
    ("files", "flag", "cuts"),
    [
        ({"notes.lst": f"[a] {ONE}\n[b] {TWO}\n"}, "--text-column none", 2),
        ({"manifest.json": json.dumps({"audio_filepath": "a.wav", "text": "hi"})}, "--text-column none", 2),
        ({"metadata.csv": "a|ann|yes\nb|bo|no\n"}, "--text-column 3", 2),
        ({"more/c.wav": None, "more/metadata.csv": "file_name,text\nc.wav,hi\n"}, "--take tables", 1),
        ({"train.txt": f"a.wav|{ONE}\n", "val.txt": f"b.wav|{TWO}\n"}, "--split train", 1),
    ],
)
def test_what_could_change_the_result_is_refused_with_its_flag(corpus, cli, files, flag, cuts):
    job = "run", lay_out(corpus, {"a.wav": None, "b.wav": None} | files), "-o", corpus.out
    status, _, errors = cli(*job)
    assert (status, flag.removesuffix(" train") in errors) == (2, True), errors
    assert (cli(*job, *flag.split())[0], len(published(corpus.out))) == (0, cuts)


def test_audio_beside_shards(corpus, cli):
    lay_out(corpus, {"clips/a.wav": None, "labels.csv": "path,label\nclips/a.wav,3\n"})
    content = (corpus.audio / "clips/a.wav").read_bytes()
    write_tar(corpus.audio / "download.tar", {"clips/a.wav": content})
    pq.write_table(pa.table({"speaker": ["ann"]}), corpus.audio / "speakers.parquet")
    assert "left unread: shards such as download.tar" in run(corpus.audio, corpus.out).notes
    write_tar(corpus.audio / "more.tar", {"Mr. Smith.wav": content, "Mr. Smith.txt": ONE.encode()})
    assert "--take shards or --take audio" in cli("run", corpus.audio, "-o", corpus.out)[2]
    run(corpus.audio / "more.tar", out := corpus.folder / "tar")
    assert ([cut["id"] for cut in published(out)], labels(out)) == (["Mr. Smith"], [ONE])


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_a_run_says_what_it_understood(corpus, cli, flags):
    table = f"file_name,sentence,client_id\na.wav,,x\nb.wav,{TWO},y\n"
    folder = lay_out(corpus, {"a.wav": None, "b.wav": None, "metadata.csv": table})
    output = cli("run", folder, "-o", corpus.out, "--channels", "mix", *flags)[1]
    assert "read as tables: metadata.csv" in output
    assert "file_name for the audio, sentence for the text, client_id for the speaker" in output
    assert f"1 of 2 cuts has text. For example, b is {folder}/b.wav, with '{TWO}'" in output
    assert "--channels has no effect" in output
